"""Each owner's counters at the functions of a merged graph, from its record to `status`."""

import base64
import json
import zlib
from collections import Counter as Tally
from collections.abc import Mapping
from itertools import product
from typing import Any

from nfp_analyzer.accounts import accounts
from nfp_analyzer.fields import Direction
from nfp_analyzer.plan import Plan
from sfc_nfp.openflow.accounts import line
from sfc_nfp.openflow.pipeline import Counter, RuleId


def encode(plan: Plan) -> str:
    rows = [
        ("+".join(each.functions), each.owners, (each.before is not None, each.after is not None))
        for each in accounts(plan)
    ]
    return base64.b64encode(zlib.compress(json.dumps(rows).encode())).decode() if rows else ""


def report(stored: str, packets: Mapping[Counter | RuleId, int]) -> list[dict[str, Any]]:
    """A packet counts for each of its owners. None stands where headers do not tell whose it is."""
    rows: dict[tuple[str, str, Direction], dict[str, Any]] = {}
    counted = Tally[int]()
    for counter, count in packets.items():
        if isinstance(counter, RuleId) and counter.file:
            counted[counter.line] += count
    listed = json.loads(zlib.decompress(base64.b64decode(stored)))
    for number, (function, owners, told) in enumerate(listed):
        for owner, direction in product(owners, Direction):
            names = {"owner": owner, "function": function, "direction": direction.name.lower()}
            row = rows.setdefault((owner, function, direction), names | {"in": 0, "out": 0})
            for leaving, key in ((False, "in"), (True, "out")):
                known = told[direction ^ leaving] and row[key] is not None
                row[key] = row[key] + counted[line(number, direction, leaving)] if known else None
    for row in rows.values():
        known = None not in (row["in"], row["out"])
        row["dropped"] = max(row["in"] - row["out"], 0) if known else None
    return sorted(rows.values(), key=lambda row: row["owner"])
