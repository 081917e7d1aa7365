"""The chains on a bridge, and what their flows and apps have counted."""

import re
from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sfc_nfp.openflow import pipeline
from sfc_nfp.openflow.pipeline import SHARED, START, Counter, RuleId
from sfc_nfp.plugin import control
from sfc_nfp.switch import bridge
from sfc_nfp.switch.apply import find
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.record import FunctionRecord, Record

FUNCTION_COUNTERS = (
    Counter.VISITED,
    Counter.MIRRORED,
    Counter.JOINED,
    Counter.SKIPPED,
    Counter.OFFLOADED,
    Counter.SHORTCUT,
    Counter.DENIED,
    Counter.FRAGMENTS_DROPPED,
    Counter.UNJUDGED,
)
_FLOW = re.compile(r"cookie=(0x\w+),.*? n_packets=(\d+),")

_Counted = Tally[tuple[int, Counter | RuleId]]
_Packets = Mapping[int, _Counted]


def status(switch: Switch, name: str | None = None) -> list[dict[str, Any]]:
    """A counter starts again when an update replaces its flow."""
    found = bridge.read(switch)
    records = [find(found, switch, name)] if name else list(found.records.values())
    switch.settle()
    flows: Tally[int] = Tally()
    packets: _Packets = defaultdict(Tally)
    for cookie, counted in _FLOW.findall(switch.ofctl("dump-flows", pipeline.ALL_COOKIES)):
        chain, slot, counter = pipeline.read_cookie(int(cookie, 16))
        flows[chain] += 1
        packets[chain][slot, counter] += int(counted)
    instances: dict[int, control.Instance] = {}
    if any(record.apps for record in records):
        with suppress(control.PluginError), control.connect(switch) as plugin:
            instances = {instance.base: instance for instance in plugin.instances()}
    return [_chain(record, flows[record.id], packets, instances) for record in records]


def _rules(function: FunctionRecord, counted: _Counted) -> list[dict[str, Any]]:
    hits = {
        r: n for (slot, r), n in counted.items() if slot == function.slot and isinstance(r, RuleId)
    }
    return [
        {"file": function.files[rule.file], "line": rule.line, "packets": hits[rule]}
        for rule in sorted(hits)
    ]


def _chain(
    record: Record, flows: int, packets: _Packets, instances: Mapping[int, control.Instance]
) -> dict[str, Any]:
    counted = packets[record.id]
    running = {name: instances[a.base] for name, a in record.apps.items() if a.base in instances}
    return {
        "name": record.name,
        # A switch that restarts keeps its database, and loses its flows.
        "state": "active" if flows and len(running) == len(record.apps) else "lost",
        "ports": dict(zip(("ingress", "egress"), record.ports, strict=True)),
        "flows": flows,
        "entered": counted[START, Counter.ENTERED],
        "functions": [
            {
                "name": name,
                "moves": list(function.moves),
                "packets": {c.name.lower(): counted[function.slot, c] for c in FUNCTION_COUNTERS},
                "rules": _rules(function, counted),
            }
            for name, function in record.functions.items()
        ],
        "apps": {name: instance.counters for name, instance in running.items()},
        "bridge": {
            counter.name.lower(): packets[SHARED][START, counter]
            for counter in (Counter.UNCLASSIFIED, Counter.AMBIGUOUS)
        },
    }
