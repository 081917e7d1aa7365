"""Puts a chain on a bridge, or takes it off, in one atomic bundle.

What the new flows need is made before the bundle and undone if it fails. What only the old flows
needed is removed after it.
"""

import fcntl
import json
import os
import re
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nfp_analyzer.fields import Direction
from nfp_analyzer.plan import Host, Plan
from nfp_analyzer.planner import plan as make_plan
from sfc_nfp.chain import Chain
from sfc_nfp.openflow import apps, pipeline
from sfc_nfp.openflow.emit import emit
from sfc_nfp.openflow.ends import End, closing_flow, shared_flows
from sfc_nfp.openflow.program import Bindings, Flow, Program
from sfc_nfp.plugin import control
from sfc_nfp.plugin.apps import PORT
from sfc_nfp.switch import allocate, bridge, conntrack, instances, logger
from sfc_nfp.switch.bridge import Bridge
from sfc_nfp.switch.client import Switch, SwitchError
from sfc_nfp.switch.describe import describe
from sfc_nfp.switch.record import KEY_PREFIX, Record

DRAIN_SECONDS = 0.2
_LONGEST_CLOSURE = 120
_LONGEST_ARGUMENT = 128_000


@dataclass(frozen=True, slots=True)
class Change:
    plan: Plan
    program: Program
    added: tuple[str, ...]
    removed: tuple[str, ...]
    """Flows, as the switch spells them."""
    changed: bool
    no_plugin: str | None
    """Why the plan does without the plug-in."""


def apply(
    switch: Switch, chain: Chain, *, host: Host | None = None, dry_run: bool = False
) -> Change:
    allocate.wiring(chain)
    with _only_writer(switch):
        found = bridge.read(switch)
        _refuse_foreign_flows(switch, found)
        bindings = allocate.bind(chain, found, switch.bridge)
        host = host or Host()
        no_plugin = (control.obstacle(switch) or _ring_too_small(bindings)) if host.plugin else None
        plan = make_plan(chain.policy, replace(host, plugin=host.plugin and not no_plugin))
        old = found.records.get(chain.policy.name)
        allocate.refuse_overlap(chain, plan, (r for r in found.records.values() if r is not old))
        allocation = allocate.allocate(chain, found, apps.wanted(plan, bindings))
        program = emit(plan, bindings, allocation)
        new = describe(chain, plan, bindings, allocation, program)

        flows = [*program.flows, *_shared(found, {**found.records, new.name: new}.values())]
        added, removed = _difference(switch, new.id, flows)
        changed = bool(added or removed) or not new.same_as(old)
        if not dry_run:
            with ExitStack() as undo:
                _prepare(switch, found, old, new, program, undo)
                if changed:
                    with (
                        _drained(switch, new.id) if _reroutes(old, new) else nullcontext(),
                        instances.held(switch, old, new) as groups,
                    ):
                        _commit(switch, old, new, added, removed, {**program.groups, **groups})
                undo.pop_all()
            _release(switch, found, old, new)
            logger.start(switch, new)
    return Change(plan, program, added, removed, changed, no_plugin)


def delete(switch: Switch, name: str) -> None:
    with _only_writer(switch):
        found = bridge.read(switch)
        old = find(found, switch, name)
        rest = [record for record in found.records.values() if record is not old]
        _commit(switch, old, None, *_difference(switch, old.id, _shared(found, rest)), {})
        _release(switch, found, old, None)
        _store(switch, found, old, None)
        instances.forget(switch, name)


def find(found: Bridge, switch: Switch, name: str) -> Record:
    if name not in found.records:
        raise SwitchError(f"bridge {switch.bridge} has no chain {name}")
    return found.records[name]


@contextmanager
def _only_writer(switch: Switch) -> Iterator[None]:
    switch.require()
    folder = os.open(switch.rundir, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def _flow_count(switch: Switch, *match: str) -> int:
    return int(re.findall(r"flow_count=(\d+)", switch.ofctl("dump-aggregate", *match))[0])


def _refuse_foreign_flows(switch: Switch, found: Bridge) -> None:
    foreign = _flow_count(switch) - _flow_count(switch, pipeline.ALL_COOKIES)
    if foreign and not found.secure:
        # The switch's own default, which goes when the bridge is made secure.
        foreign -= _flow_count(switch, "table=0,cookie=0/-1,out_port=NORMAL") == 1
    if foreign:
        raise SwitchError(
            f"bridge {switch.bridge} holds {foreign} flow(s) that sfc-nfp did not write; "
            "chains need a bridge of their own"
        )


def _ring_too_small(bindings: Bindings) -> str | None:
    if bindings.ring and bindings.ring.mtu <= bindings.largest_mtu:
        return f"{PORT} cannot carry an MTU of {bindings.largest_mtu}; run `sfc-nfp plugin install`"
    return None


def _shared(found: Bridge, records: Iterable[Record]) -> list[Flow]:
    numbers = {name: port.number for name, port in found.ports.items()}
    ends = [
        End(record.id, way, numbers[near], numbers.get(far), record.claims[way], record.routed)
        for record in sorted(records, key=lambda record: record.id)
        for way in Direction
        for near, far in [(record.ports[way], record.ports[way.opposite])]
        if near in numbers
    ]
    return shared_flows(ends, numbers.get(PORT))


def _difference(
    switch: Switch, chain: int, flows: Iterable[Flow]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The flows to add and to remove. Those that stay keep their counters."""
    cookies = map(pipeline.written_cookies, (chain, pipeline.SHARED))
    present = "".join(switch.ofctl("dump-flows", "--no-stats", each) for each in cookies)
    with tempfile.TemporaryDirectory() as folder:
        old, new = Path(folder, "old"), Path(folder, "new")
        old.write_text(present)
        new.write_text("".join(f"{flow}\n" for flow in flows))
        lines = switch.diff_flows(old, new)
    added, removed = (tuple(line[1:] for line in lines if line[0] == sign) for sign in "+-")
    return added, removed


def _store(switch: Switch, found: Bridge, old: Record | None, new: Record | None) -> None:
    commands = conntrack.timeout_commands(found, old.zones if old else (), new.zones if new else ())
    if new:
        entry = f"external_ids:{json.dumps(KEY_PREFIX + new.name)}={json.dumps(new.encode())}"
        if len(entry) > _LONGEST_ARGUMENT:
            raise SwitchError(f"the classifier of chain {new.name} is too long to record")
        switch.vsctl(*commands, "--", "set", "Bridge", switch.bridge, entry)
    elif old:
        key = json.dumps(KEY_PREFIX + old.name)
        switch.vsctl(*commands, "--", "remove", "Bridge", switch.bridge, "external_ids", key)


def _prepare(
    switch: Switch,
    found: Bridge,
    old: Record | None,
    new: Record,
    program: Program,
    undo: ExitStack,
) -> None:
    logger.check(new)
    if not found.secure:
        switch.vsctl("set-fail-mode", switch.bridge, "secure")
        undo.callback(switch.vsctl, "del-fail-mode", switch.bridge)
    if new.zones:
        conntrack.list_datapath(switch, found)
    if not new.same_as(old):
        _store(switch, found, old, new)
        undo.callback(_store, switch, found, new, old)
    undo.callback(conntrack.set_limits, switch, found, old.zones if old else ())
    undo.callback(_release, switch, found, new, old)
    conntrack.set_limits(switch, found, new.zones)
    if program.apps:
        with control.connect(switch) as plugin:
            for app in program.apps.values():
                plugin.create(app)


def _reroutes(old: Record | None, new: Record) -> bool:
    """Whether a packet that is inside a function would come out onto another way."""

    def way(record: Record) -> object:
        functions = [(name, each.ports) for name, each in record.functions.items()]
        return functions, record.copying

    return old is not None and way(old) != way(new)


@contextmanager
def _drained(switch: Switch, chain: int) -> Iterator[None]:
    """Drop what enters the chain, so that it is empty until the change has spread."""
    switch.ofctl("add-flow", closing_flow(chain, _LONGEST_CLOSURE))
    try:
        switch.await_revalidation()
        time.sleep(DRAIN_SECONDS)
        yield
        for _ in range(2):  # The first round may have begun before the change.
            switch.await_revalidation()
    finally:
        switch.ofctl(
            "del-flows", f"cookie={pipeline.transient_cookie(chain, pipeline.START):#x}/-1"
        )


def _commit(
    switch: Switch,
    old: Record | None,
    new: Record | None,
    added: Sequence[str],
    removed: Sequence[str],
    groups: Mapping[int, str],
) -> None:
    lines = [f"flow delete_strict {flow.partition(' cookie=')[0]}" for flow in removed]
    if old:
        lines += [
            f"flow delete cookie={pipeline.transient_cookie(old.id, function.slot):#x}/-1"
            for name, function in old.functions.items()
            if not (new and name in new.functions and new.functions[name].wiring == function.wiring)
        ]
        lines += [f"group delete group_id={each}" for each in old.groups if each not in groups]
    lines += [f"group add_or_mod group_id={number},{group}" for number, group in groups.items()]
    lines += [f"flow add {flow}" for flow in added]
    switch.ofctl("bundle", "-", stdin="\n".join(lines))


def _release(switch: Switch, found: Bridge, gone: Record | None, kept: Record | None) -> None:
    """Free what `gone` had and `kept` has not."""
    if gone is None:
        return
    logger.stop(switch, gone, kept)
    staying = _zone_owners(kept).items() if kept else set()
    lost = [zone for zone, owner in _zone_owners(gone).items() if (zone, owner) not in staying]
    conntrack.release(switch, found, lost)
    conntrack.set_limits(
        switch, found, [z for z in (kept.zones if kept else ()) if z.number in lost]
    )
    bases = {app.base for app in gone.apps.values()}
    bases -= {app.base for app in kept.apps.values()} if kept else set()
    if bases:
        # A plug-in that is no longer there has no instances either.
        with suppress(control.PluginError), control.connect(switch) as plugin:
            for base in bases:
                plugin.destroy(base)


def _zone_owners(record: Record) -> dict[int, str]:
    owners = {pipeline.zone(record.id, each.slot): name for name, each in record.functions.items()}
    return {zone.number: owners[zone.number & ~1] for zone in record.zones}
