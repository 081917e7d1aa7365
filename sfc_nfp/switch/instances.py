"""Which instances of a chain's functions are up, draining or down.

The states are in the bridge's `external_ids`, beside the chain's record, and take effect through
groups alone. So a change needs no plan, and waits for an update only while that commits.
"""

import fcntl
import json
import re
from collections import Counter as Tally
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace

from sfc_nfp.openflow import pipeline, spread, steering
from sfc_nfp.openflow.pipeline import ID_MASK, INSTANCE, LONGEST_TIMEOUT, Counter, Errand, Table
from sfc_nfp.openflow.probe import FRAME
from sfc_nfp.openflow.program import ABSENT
from sfc_nfp.openflow.steering import Pin
from sfc_nfp.switch import bridge, conntrack, launched, probe
from sfc_nfp.switch.client import Switch, SwitchError
from sfc_nfp.switch.launched import Launched, Phase
from sfc_nfp.switch.record import KEY_PREFIX, FunctionRecord, Record, decode

_KEY_PREFIX = "sfc-nfp-instances-"
_FLOW = re.compile(
    r"cookie=(?P<cookie>0x\w+),.*? table=(?P<table>\d+), n_packets=(?P<packets>\d+),"
    rf"(.*?\b{INSTANCE.name}=(?P<chosen>\w+))?"
)
_LISTINGS = 2
_MARK = re.compile(r",mark=(\d+)")
_CLOSED = re.compile(r"(state_(orig|reply)=(FIN_WAIT_2|TIME_WAIT)\b,?){2}")


@dataclass(frozen=True, slots=True)
class State:
    """These are set apart, so that an instance that recovers stays drained."""

    drained: bool = False
    """The operator's word: it gets no new connections."""
    down: bool = False
    """The supervisor's word, or the bridge has lost its ports: it gets nothing."""
    idle: Phase | None = None
    """It was launched, and is in a phase in which it gets no new connections."""

    def __str__(self) -> str:
        return "down" if self.down else "draining" if self.drained else str(self.idle or "up")


@dataclass(frozen=True, slots=True)
class Load:
    packets: int
    """Sent to the instance."""
    connections: int | None
    """Open on it. The switch keeps none for a function's only instance."""


def states(switch: Switch, chain: str) -> dict[str, State]:
    """Of all the chain's instances, by name."""
    return _in_effect(*_read(switch, chain))


def all_states(switch: Switch, records: Iterable[Record]) -> dict[str, State]:
    """Of these chains' instances, by name, in one request."""
    entries = external_ids(switch)
    each = (_in_effect(record, _stored(record, entries)) for record in records)
    return {name: state for found in each for name, state in found.items()}


def sent(switch: Switch, record: Record, function: str) -> int:
    """The packets that have gone to any of its instances."""
    return _packets(switch, record)[record.functions[function].slot, None]


def loads(switch: Switch, record: Record) -> dict[str, Load]:
    """Of all the chain's instances, by name. This lists connections, so it is not quick."""
    packets = _packets(switch, record)
    functions = (each for each in record.functions.values() if each.instances)
    found = {each.instances[0].name: Load(packets[each.slot, None], None) for each in functions}
    for function in _several(record):
        opened = _connections(switch, record, function)
        for each in function.instances:
            found[each.name] = Load(packets[function.slot, each.id], opened[each.name])
    return found


def survey(
    switch: Switch, chain: str, function: str, instance: str
) -> tuple[dict[str, State], int]:
    """The states of a function's instances, and how many connections one of them has."""
    record, stored = _read(switch, chain)
    found, now = _with_siblings(record, function, instance), _in_effect(record, stored)
    siblings = {each.name: now[each.name] for each in found.instances}
    # A listing can miss an entry that the switch moves meanwhile, and at 0 an instance is stopped.
    counts = (_connections(switch, record, found)[instance] for _ in range(_LISTINGS))
    return siblings, next(filter(None, counts), 0)


def set_down(switch: Switch, chain: str, down: Mapping[str, bool]) -> dict[str, State]:
    """Take the named instances down or bring them up. Returns the states of all."""
    with _locked(switch):
        record, before = _read(switch, chain)
        if unknown := sorted(down.keys() - before.keys()):
            raise SwitchError(f"chain {chain} has no instance {unknown[0]}")
        after = {name: replace(s, down=down.get(name, s.down)) for name, s in before.items()}
        _change(switch, record, after)
    return _in_effect(record, after)


def set_drained(switch: Switch, chain: str, function: str, instance: str, drained: bool) -> None:
    with _locked(switch):
        record, stored = _read(switch, chain)
        _with_siblings(record, function, instance)
        _change(switch, record, {**stored, instance: replace(stored[instance], drained=drained)})


@contextmanager
def held(
    switch: Switch, updates: Sequence[tuple[Record | None, Record]]
) -> Iterator[Mapping[int, str]]:
    """Keeps the states still while an update commits these groups in place of its program's."""
    updates = [
        (old, new) for old, new in updates if _several(new) or (old and _names(old) != _names(new))
    ]
    if not updates:
        yield {}
        return
    with _locked(switch):
        entries = external_ids(switch)
        kept = [(new, _stored(new, entries)) for _, new in updates]
        switch.bundle(line for old, new in updates if old for line in _adoptions(old, new))
        yield {n: group for record, stored in kept for n, group in _groups(record, stored).items()}
        # The bundle is in, so a failure from here on must not undo the update.
        with suppress(OSError, SwitchError):
            _introduce(switch, [new for _, new in updates])
            _store(switch, {record.name: stored for record, stored in kept})


def note_launched(switch: Switch, chain: str, changes: Mapping[str, Launched | None]) -> None:
    """Add, change or remove launched instances by name, and have the groups follow their phases."""
    with _locked(switch):
        entries, key = external_ids(switch), launched.KEY_PREFIX + chain
        known = {**{each.name: each for each in launched.decode(entries, chain)}, **changes}
        _write(switch, {key: launched.encode(filter(None, known.values()))})
        if KEY_PREFIX + chain in entries:
            _change(switch, *_read(switch, chain))


def forget(switch: Switch, chain: str) -> None:
    _store(switch, {chain: {}})


def _packets(switch: Switch, record: Record) -> Tally[tuple[int, int | None]]:
    """By slot and instance. None stands for all of a slot's."""
    packets: Tally[tuple[int, int | None]] = Tally()
    for flow in _FLOW.finditer(switch.ofctl("dump-flows", pipeline.written_cookies(record.id))):
        _, slot, counter = pipeline.read_cookie(int(flow["cookie"], 16))
        if counter in (Counter.VISITED, Counter.MIRRORED, Counter.JOINED):
            packets[slot, None] += int(flow["packets"])
        chosen = int(flow["chosen"] or "0", 16)
        if int(flow["table"]) == Table.DELIVER and not chosen & Errand.PROXY:
            packets[slot, chosen & ID_MASK] += int(flow["packets"])
    return packets


def _names(record: Record) -> list[str]:
    return [each.name for function in record.functions.values() for each in function.instances]


def _several(record: Record) -> list[FunctionRecord]:
    return [each for each in record.functions.values() if len(each.instances) > 1]


def _with_siblings(record: Record, function: str, instance: str) -> FunctionRecord:
    if function not in record.functions:
        raise SwitchError(f"chain {record.name} has no function {function}")
    names = [each.name for each in record.functions[function].instances]
    if instance not in names:
        known = ", ".join(names)
        raise SwitchError(f"function {function} has no instance {instance}; it has {known}")
    if len(names) == 1:
        raise SwitchError(f"{instance} is the only instance of function {function}")
    return record.functions[function]


@contextmanager
def _locked(switch: Switch) -> Iterator[None]:
    switch.require()
    with (switch.rundir / "sfc-nfp-instances.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _row(switch: Switch) -> dict[str, object]:
    return {"table": "Bridge", "where": [["name", "==", switch.bridge]]}


def external_ids(switch: Switch) -> dict[str, str]:
    switch.require()
    [found] = switch.transact({"op": "select", **_row(switch), "columns": ["external_ids"]})
    if not found["rows"]:
        raise SwitchError(f"the switch has no bridge {switch.bridge}")
    return dict(found["rows"][0]["external_ids"][1])


def _read(switch: Switch, chain: str) -> tuple[Record, dict[str, State]]:
    entries, key = external_ids(switch), KEY_PREFIX + chain
    if key not in entries:
        raise SwitchError(f"bridge {switch.bridge} has no chain {chain}")
    record = decode(key, entries[key])
    return record, _stored(record, entries)


def _stored(record: Record, entries: Mapping[str, str]) -> dict[str, State]:
    key = _KEY_PREFIX + record.name
    try:
        known = {name: State(*flags) for name, flags in json.loads(entries.get(key, "{}")).items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise SwitchError(f"external_ids:{key} is damaged: {error}") from error
    others = launched.decode(entries, record.name)
    idle = {each.ports[0]: each.phase for each in others if each.phase is not Phase.SERVING}
    return {name: replace(known.get(name, State()), idle=idle.get(name)) for name in _names(record)}


def _in_effect(record: Record, stored: Mapping[str, State]) -> dict[str, State]:
    return {
        name: replace(state, down=state.down or record.numbers[name] == ABSENT)
        for name, state in stored.items()
    }


def _store(switch: Switch, chains: Mapping[str, Mapping[str, State]]) -> None:
    entries = {}
    for chain, now in chains.items():
        flags = {name: (s.drained, s.down) for name, s in now.items() if s.drained or s.down}
        entries[_KEY_PREFIX + chain] = json.dumps(flags) if flags else None
    _write(switch, entries)


def _write(switch: Switch, entries: Mapping[str, str | None]) -> None:
    written = [[key, text] for key, text in entries.items() if text]
    mutations = [
        ["external_ids", "delete", ["set", list(entries)]],
        ["external_ids", "insert", ["map", written]],
    ]
    switch.transact({"op": "mutate", **_row(switch), "mutations": mutations})


def _change(switch: Switch, record: Record, stored: Mapping[str, State]) -> None:
    groups = _groups(record, stored).items()
    switch.bundle(f"group add_or_mod group_id={number},{group}" for number, group in groups)
    _store(switch, {record.name: stored})


def _groups(record: Record, stored: Mapping[str, State]) -> dict[int, str]:
    groups: dict[int, str] = {}
    now = _in_effect(record, stored)
    for function in _several(record):
        down = [each.id for each in function.instances if now[each.name].down]
        drained = [each.id for each in function.instances if now[each.name] != State()]
        groups |= spread.groups(record.id, function.slot, function.instances, down, drained)
    return {number: groups[number] for number in record.groups if number in groups}


def _connections(switch: Switch, record: Record, function: FunctionRecord) -> dict[str, int]:
    zone = pipeline.instance_zone(record.id, function.slot)
    entries = conntrack.listing(switch, bridge.read(switch), zone, "--more").splitlines()
    marks = (_MARK.search(each) for each in entries if not _CLOSED.search(each))
    sides = Tally[int](int(mark[1]) & (ID_MASK | Pin.EMITTED) for mark in marks if mark)
    # A connection that the instance renames has an entry of each kind.
    return {e.name: max(sides[e.id], sides[e.id | Pin.EMITTED]) for e in function.instances}


def _adoptions(old: Record, new: Record) -> Iterator[str]:
    """Lines of a bundle, for the connections that a function's only instance had."""
    ids = {f.slot: {each.id for each in f.instances} for f in new.functions.values()}
    zones = {each.number: each for each in new.zones}
    for before in old.functions.values():
        slot, staying = before.slot, ids.get(before.slot, set())
        for each in before.instances:
            if each.id not in staying:
                yield f"flow delete {steering.adoption_match(old.id, slot, each.id)}"
            elif len(before.instances) == 1 < len(staying):
                idle = zones[pipeline.instance_zone(new.id, slot)].timeouts["udp_multiple"]
                flows = steering.adoption_flows(new.id, slot, each.id, min(idle, LONGEST_TIMEOUT))
                yield from (f"flow add {flow}" for flow in flows)


def _introduce(switch: Switch, records: Sequence[Record]) -> None:
    """Have each instance of a router speak, so that the switch learns its MACs."""
    targets = [
        probe.Target((record.numbers[each.ports[0]], record.numbers[each.ports[1]]), f.questions)
        for record in records
        for f in _several(record)
        if FRAME not in f.questions
        for each in f.instances
    ]
    if targets:
        with closing(probe.Prober(switch)) as prober:
            for target in targets:
                for side in target.sides:
                    prober.send(target, side)
