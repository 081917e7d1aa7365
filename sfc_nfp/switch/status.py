"""The chains on a bridge: whether each is whole, and what its flows and apps have counted."""

import re
from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from sfc_nfp.openflow import pipeline
from sfc_nfp.openflow.pipeline import SHARED, START, Counter, RuleId, Table
from sfc_nfp.openflow.program import ABSENT
from sfc_nfp.plugin import control
from sfc_nfp.switch import bridge, bypass, instances, natives, owned
from sfc_nfp.switch.apply import find
from sfc_nfp.switch.bridge import Bridge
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
    Counter.NO_INSTANCE,
    Counter.COLLIDED,
    Counter.SETTLED,
    Counter.REDIRECTED,
    Counter.UNROUTED,
    Counter.BLOCKED,
)
LOST = "its flows are gone"
_APPS_LOST = "its apps are gone"
_CHAIN_BITS = 0xFFF << 40
_FLOW = re.compile(
    r"cookie=(0x\w+), duration=([\d.]+)s, table=(\d+), n_packets=(\d+), n_bytes=\d+,"
    r"(?: hard_timeout=(\d+),)?"
)


@dataclass
class _Flows:
    """One chain's."""

    count: int = 0
    packets: Tally[tuple[int, Counter | RuleId]] = field(default_factory=Tally)
    """By slot and counter."""
    leases: dict[int, float] = field(default_factory=dict)
    """The seconds left, by slot."""
    bypassed: set[int] = field(default_factory=set)


def status(switch: Switch, name: str | None = None) -> list[dict[str, Any]]:
    """A counter starts again when an update replaces its flow."""
    found = bridge.read(switch)
    records = [find(found, switch, name)] if name else list(found.records.values())
    switch.settle()
    flows = _flows(switch, _cookies(records[0].id) if name else pipeline.ALL_COOKIES)
    whole = {chain for chain, its in flows.items() if (START, Counter.ENTERED) in its.packets}
    states = instances.all_states(switch, records)
    shared = {c.name.lower(): _shared(switch, c) for c in (Counter.UNCLASSIFIED, Counter.AMBIGUOUS)}
    running: dict[int, control.Instance] = {}
    tso: dict[str, int] = {}
    modules: dict[tuple[str, str], dict[str, Any]] = {}
    bases = [app.base for record in records for app in record.apps.values()]
    if bases:
        with suppress(control.PluginError), control.connect(switch) as plugin:
            running = {instance.base: instance for instance in plugin.instances(bases)}
            tso = plugin.offload_counters()
            steps = natives.running(plugin, records)
            modules = {key: natives.report(plugin, its) for key, its in steps.items()}

    def chain(record: Record) -> dict[str, Any]:
        its = flows[record.id]
        apps = {n: running[a.base].counters for n, a in record.apps.items() if a.base in running}
        wrong = fault(found, record, whole) or (
            _APPS_LOST if len(apps) < len(record.apps) else None
        )
        return {
            "name": record.name,
            "state": "lost" if wrong in (LOST, _APPS_LOST) else "broken" if wrong else "active",
            "fault": wrong,
            "ports": dict(zip(("ingress", "egress"), record.ports, strict=True)),
            "flows": its.count,
            "entered": its.packets[START, Counter.ENTERED],
            "functions": [
                _function(n, f, its, states, modules.get((record.name, n), {}))
                for n, f in record.functions.items()
            ],
            **(_graph(record, its) if record.ends else {}),
            "apps": apps,
            "bridge": shared,
            **({"tso": tso} if tso.get("segment_mtu") else {}),
        }

    return [chain(record) for record in records]


def programmed(switch: Switch) -> set[int]:
    """The ids of the chains that have flows. A switch that restarts keeps only their records."""
    entries = pipeline.cookie(0, counter=Counter.ENTERED)
    match = f"table={Table.ONWARD.value},cookie={entries:#x}/{2**64 - 1 - _CHAIN_BITS:#x}"
    return set(_flows(switch, match))


def fault(found: Bridge, record: Record, with_flows: Container[int]) -> str | None:
    """Why the chain has to be applied again, if it has."""
    if record.id not in with_flows:
        return LOST
    for each in (each for function in record.functions.values() for each in function.instances):
        if record.numbers[each.name] == ABSENT and found.ports.keys() >= {*each.ports}:
            return f"the ports of {each.name} are back"
    for port, number in record.numbers.items():
        if number == ABSENT:
            continue
        if port not in found.ports:
            return f"port {port} is gone"
        if found.ports[port].number != number:
            return f"port {port} has another number"
    return None


def _cookies(chain: int) -> str:
    return f"cookie={pipeline.cookie(chain, 0):#x}/{0xFFFFFF << 40:#x}"


def _flows(switch: Switch, match: str) -> defaultdict[int, _Flows]:
    flows: defaultdict[int, _Flows] = defaultdict(_Flows)
    read_cookie = cache(lambda text: pipeline.read_cookie(int(text, 16)))
    for found in _FLOW.finditer(switch.ofctl("dump-flows", match)):
        cookie, age, table, packets, timeout = found.groups()
        chain, slot, counter = read_cookie(cookie)
        its = flows[chain]
        its.count += 1
        its.packets[slot, counter] += int(packets)
        if timeout and int(table) == Table.LEASE:
            its.leases[slot] = max(0.0, round(int(timeout) - float(age), 1))
        elif timeout and int(table) == bypass.TABLE:
            its.bypassed.add(slot)
    return flows


def _shared(switch: Switch, counter: Counter) -> int:
    match = f"cookie={pipeline.cookie(SHARED, counter=counter):#x}/-1"
    return switch.total("packet", match)


def _graph(record: Record, flows: _Flows) -> dict[str, Any]:
    """The forward packets on each edge, and what the junctions and links have dropped."""
    packets = Tally[Counter | RuleId]()
    for (slot, counter), count in flows.packets.items():
        packets[counter] += count * (slot >= pipeline.SLOTS)
    edges = enumerate(record.edges)
    return {
        "edges": [{"edge": text, "packets": packets[RuleId(0, n)]} for n, text in edges if text],
        **({"owners": owned.report(record.accounts, packets)} if record.accounts else {}),
        "junctions": {
            each.name.lower(): packets[each]
            for each in (Counter.UNROUTED, Counter.FRAGMENTS_DROPPED)
        },
    }


def _function(
    name: str,
    function: FunctionRecord,
    flows: _Flows,
    states: Mapping[str, instances.State],
    module: Mapping[str, Any],
) -> dict[str, Any]:
    slot = function.slot
    hits = {r: n for (at, r), n in flows.packets.items() if at == slot and isinstance(r, RuleId)}
    packets = {c.name.lower(): flows.packets[slot, c] for c in FUNCTION_COUNTERS}
    # Where a module only serves offloaded rules, their flows have counted its packets.
    if module and not function.files:
        packets = natives.with_fates(packets, module["counters"])
    return {
        "name": name,
        "moves": list(function.moves),
        "packets": packets,
        "rules": [
            {"file": function.files[rule.file], "line": rule.line, "packets": hits[rule]}
            for rule in sorted(hits)
            # An update may have come between reading the record and the flows.
            if rule.file < len(function.files)
        ],
        "instances": [
            {
                "name": each.name,
                "state": str(states.get(each.name, instances.State())),
                "weight": each.weight,
                "standby": each.standby,
            }
            for each in function.instances
        ],
        "lease_s": flows.leases.get(slot, 0.0) if function.leased else None,
        "bypassed": slot in flows.bypassed,
        **module,
    }
