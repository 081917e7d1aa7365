"""nftables, as text or JSON: the chains that a forwarded packet meets, in the kernel's order.

`nft` cannot parse a file without the kernel's help, and so without privileges. Both syntaxes are
read here into one tree of rules, which is lowered in one way.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from nfp_analyzer.behaviour import Behaviour, Table
from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import PAYLOAD, Family
from nfp_analyzer.footprint import Footprint
from nfp_analyzer.formats.includes import Includes
from nfp_analyzer.formats.iptables import only_translates
from nfp_analyzer.formats.iptables.placement import Placement
from nfp_analyzer.formats.nftables import document, jumps
from nfp_analyzer.formats.nftables.includes import Piece, is_json, pieces
from nfp_analyzer.formats.nftables.lowering import Budget
from nfp_analyzer.formats.nftables.route import Route
from nfp_analyzer.formats.nftables.ruleset import Ruleset
from nfp_analyzer.formats.nftables.script import Script
from nfp_analyzer.formats.nftables.tree import Assign, Compare, Does, Simple
from nfp_analyzer.function import Mode, Sides

_PAYLOAD = re.compile(r"@(?:ih|th|nh),|\b(?:meta|ip6?|udp) length\b|\btcp option\b")
_CONNECTIONS = re.compile(r"\bct (?:\w+ )?(?:count|bytes|packets|avgpkt|expiration)\b")


def read(paths: Sequence[Path], sides: Sides, mode: Mode) -> Behaviour:
    ruleset = load(scripts(paths))
    for table in ruleset.tables.values():
        jumps.check(table)
    budget = Budget()
    routes = [Route([*ruleset.tables.values()], Placement(sides, mode, f), budget) for f in Family]
    tables: list[Table] = [table for route in routes for table in route.lower()]
    reached = {chain for route in routes for chain in route.reached}
    asked = [
        (line.origin, str(each))
        for family, name, chain in sorted(reached)
        for line in ruleset.tables[family, name].chains[chain].rules
        for each in line.statements
        if isinstance(each, Compare) or (isinstance(each, Simple) and each.does is Does.METER)
    ]
    for route in routes:
        route.check_unreached(reached)
    reads_payload = any(_PAYLOAD.search(text) for _, text in asked)
    return Behaviour(
        "nftables",
        "nat" if only_translates(tables) else "firewall",
        sum(1 for _ in ruleset.lines()),
        frozenset(route.placement.family for route in routes if route.tables),
        tuple(tables),
        Footprint(reads=frozenset({PAYLOAD})) if reads_payload else Footprint(),
        next(_helpers(ruleset), None),
        next((origin for origin, text in asked if _CONNECTIONS.search(text)), None),
        untracked=max(route.tracking.untracked for route in routes),
    )


def scripts(paths: Sequence[Path]) -> list[list[Piece]]:
    """Each file with those that it includes. Each is a run of `nft -f`, with its own variables."""
    includes = Includes()
    return [list(pieces(includes, path)) for path in paths]


def load(runs: Sequence[Sequence[Piece]]) -> Ruleset:
    ruleset = Ruleset()
    for run in runs:
        if is_json(run[0].text):
            document.replay(ruleset, run[0].origin.file, run[0].text)
        else:
            Script(ruleset, run).replay()
    return ruleset


def _helpers(ruleset: Ruleset) -> Iterator[Origin]:
    for line in ruleset.lines():
        for each in line.statements:
            if isinstance(each, Assign) and each.key.name in ("ct helper", "ct expectation"):
                yield line.origin
