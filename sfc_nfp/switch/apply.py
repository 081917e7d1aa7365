"""Puts chains on a bridge, or takes them off, in one atomic bundle.

What the new flows need is made before the bundle and undone if it fails. What only the old flows
needed is removed after it, once they have drained.
"""

import time
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TypedDict, Unpack

from nfp_analyzer.errors import InputError
from nfp_analyzer.function import Mode
from nfp_analyzer.passes import NoPluginError
from nfp_analyzer.plan import Host, Plan
from sfc_nfp.chain import Chain
from sfc_nfp.openflow import apps, hold
from sfc_nfp.openflow.emit import emit
from sfc_nfp.openflow.ends import End, shared_flows
from sfc_nfp.openflow.pipeline import SHARED, Table
from sfc_nfp.openflow.program import Bindings, Flow, Program
from sfc_nfp.plugin import control
from sfc_nfp.plugin.apps import PORT
from sfc_nfp.shadow import process as shadow
from sfc_nfp.sizing import set_up_ports
from sfc_nfp.switch import (
    allocate,
    bridge,
    drain,
    fences,
    flows,
    handover,
    instances,
    logger,
    natives,
    resources,
    tunnels,
)
from sfc_nfp.switch.bridge import Bridge
from sfc_nfp.switch.client import Switch, SwitchError
from sfc_nfp.switch.describe import describe
from sfc_nfp.switch.flows import Difference
from sfc_nfp.switch.launched import with_launched
from sfc_nfp.switch.lock import only_writer
from sfc_nfp.switch.record import Record
from sfc_nfp.switch.update import Update, leftover_commands

_MANY_CHAINS = 100
_SHORTEST_CLOSURE, _CLOSURE_A_CHAIN = 30, 3
_FLOWS_A_SECOND = 1000
"""Far fewer than any switch takes, so that a closure never times out before its bundle is in."""


@dataclass(frozen=True, slots=True)
class Change:
    plan: Plan
    program: Program
    old: Record | None
    record: Record
    difference: Difference
    """The first chain's includes that of the flows which all chains share."""
    changed: bool
    no_plugin: str | None
    """Why the plan does without the plug-in."""
    notes: Sequence[str] = ()
    """Warnings about fragments, and from sizing its new ports."""
    draining: Mapping[str, int] = field(default_factory=dict)
    """Connections that the switch still carries for functions that are no longer offloaded."""


class Options(TypedDict, total=False):
    host: Host | None
    dry_run: bool
    force: bool
    """Go on where the switch cannot show that open connections and packets are safe."""
    explain: bool
    """Give the plans their classes."""
    fresh: Mapping[str, Collection[str]]
    """Each chain's functions whose rules have just been reread, which keep their leases."""


def apply(switch: Switch, chain: Chain, **options: Unpack[Options]) -> Change:
    return apply_all(switch, [chain], **options)[0]


def apply_all(switch: Switch, chains: Sequence[Chain], **options: Unpack[Options]) -> list[Change]:
    _refuse_repeats(chains)
    switch.refuse_old()
    dry_run = options.get("dry_run")
    with only_writer(switch), tunnels.provided(switch, () if dry_run else chains):
        changes = dict(enumerate(_step(switch, chains, options)))
        if dry_run:
            return list(changes.values())
        # A function that has got all its connections back can take its place in the plan.
        emptied = {}
        for at, change in changes.items():
            if carried := handover.await_hand_back(switch, change.old, change.record):
                changes[at] = replace(change, draining={f: n for f, n in carried.items() if n})
                if not all(carried.values()):
                    emptied[at] = chains[at]
        for at, last in zip(emptied, _step(switch, [*emptied.values()], options), strict=True):
            first = changes[at]
            difference = first.difference.then(last.difference)
            changes[at] = replace(
                last,
                old=first.old,
                difference=difference,
                changed=True,
                notes=first.notes,
                draining=first.draining,
            )
    return list(changes.values())


def delete(switch: Switch, *names: str) -> None:
    with only_writer(switch):
        found = bridge.read(switch)
        going = {name: find(found, switch, name) for name in names}
        rest = [record for name, record in found.records.items() if name not in going]
        programs = {**{old.id: () for old in going.values()}, SHARED: _shared(found, rest)}
        differences = flows.differences(switch, programs)
        removed = (flow for each in differences.values() for flow in each.removed)
        counters = {flow for flow in removed if flows.place(flow)[0] == Table.PARKED}
        commands = [c for each in differences.values() for c in each.commands(spared=counters)]
        lost = {old.id for old in going.values() if not differences[old.id].programmed}
        if counters or lost:
            switch.bundle(commands)
            fences.abandon(switch, [*going.values()], lost)
            commands = [*map(flows.deletion, counters)]
        left = (leftover_commands(old, None, found.leftovers.get(n)) for n, old in going.items())
        switch.bundle([*commands, *(command for each in left for command in each)])
        resources.remove(switch, found, [*going.values()])
        for name, old in going.items():
            shadow.stop(switch, old)
            instances.forget(switch, name)
            handover.forget(name)
        tunnels.remove_unused(switch, going)


def find(found: Bridge, switch: Switch, name: str) -> Record:
    if name not in found.records:
        raise SwitchError(f"bridge {switch.bridge} has no chain {name}")
    return found.records[name]


def _refuse_repeats(chains: Iterable[Chain]) -> None:
    first: dict[str, Chain] = {}
    for chain in chains:
        if chain.placement:
            raise InputError("this is the whole placement; apply this host's file", chain.origin)
        allocate.wiring(chain)
        name = chain.policy.name
        if name in first:
            raise InputError(f"the chain {name} is also in {first[name].origin}", chain.origin)
        first[name] = chain


class _UsedError(Exception):
    """A packet has entered a chain that was planned as unused."""


def _step(switch: Switch, chains: Sequence[Chain], options: Options) -> list[Change]:
    # A chain that has been used stays so, and the next attempt plans for that.
    while chains:
        with suppress(_UsedError):
            return _attempt(switch, chains, options)
    return []


def _attempt(switch: Switch, chains: Sequence[Chain], options: Options) -> list[Change]:
    dry_run = options.get("dry_run")
    found = tunnels.imagined(bridge.read(switch, lazily=True), chains if dry_run else ())
    updates = list(_updates(switch, found, chains, options))
    differences = flows.differences(switch, {u.new.id: u.program.flows for u in updates})
    updates = [each.given(differences[each.new.id]) for each in updates]
    shared = Difference()
    inside = all(map(_changes_inside, updates))
    crowded = len(found.records) > _MANY_CHAINS
    flows.refuse_foreign(switch, secure=found.secure, thorough=not (inside and crowded))
    records = found.records_with(each.new for each in updates)
    natives.refuse_split_clusters((each.plan.policy for each in updates), records)
    if not inside:
        allocate.refuse_overlap({each.new.name: each.chain for each in updates}, records)
        shared = flows.differences(switch, {SHARED: _shared(found, records.values())})[SHARED]
    if dry_run:
        notes = fences.needed(switch, [each for each in updates if each.changed]).warnings
    else:
        with resources.provided(switch, found, updates) as steps:
            notes = _commit(switch, found, updates, shared, steps, options)
        for each in updates:
            logger.start(switch, each.new)
            shadow.follow(switch, each.chain, each.plan.host, each.new)
            if each.chain.arrival_rate:
                used = {port for record in found.records.values() for port in record.numbers}
                budget = each.plan.host.core_budget
                notes[each.new.name] += set_up_ports(switch, each.chain, used, budget)
    extras = [shared, *[Difference()] * (len(updates) - 1)]
    return [
        Change(
            u.plan,
            u.program,
            u.old,
            u.new,
            u.difference.then(more),
            u.changed or bool(more),
            u.no_plugin,
            notes.get(u.new.name, ()),
        )
        for u, more in zip(updates, extras, strict=True)
    ]


def _updates(
    switch: Switch, found: Bridge, chains: Iterable[Chain], options: Options
) -> Iterator[Update]:
    host, force = options.get("host") or Host(), options.get("force", False)
    occupancy = allocate.Occupancy(found, switch.bridge)
    planner = handover.Planner(switch, found, force, options.get("explain", False))
    ring = found.ports.get(PORT)
    obstacle = cache(partial(control.obstacle, switch, ring.number if ring else None))
    for listed in chains:
        chain = with_launched(listed, found, force=force)
        old = found.records.get(chain.policy.name)
        slots = allocate.slots(chain, old)
        bindings = occupancy.bind(chain, slots)
        no_plugin = (
            (obstacle(min(bindings.mtus)) or _ring_too_small(bindings)) if host.plugin else None
        )
        here = replace(host, plugin=host.plugin and not no_plugin)
        try:
            plan = planner.plan(chain.policy, here, slots)
        except NoPluginError as error:
            raise InputError(
                ": ".join(filter(None, [error.cause, no_plugin])), error.origin
            ) from None
        allocation = occupancy.allocate(
            chain, slots, apps.wanted(plan, bindings), plan.policy.graph
        )
        program = emit(plan, bindings, allocation)
        new = describe(chain, plan, bindings, allocation, program)
        if old and not force:
            handover.refuse_lost_replies(switch, found, chain.policy, old, new)
        left, if_unused = found.leftovers.get(new.name), new.name in planner.if_unused
        yield Update(chain, plan, program, old, new, no_plugin, leftovers=left, if_unused=if_unused)


def _ring_too_small(bindings: Bindings) -> str | None:
    if bindings.ring and bindings.ring.mtu <= bindings.largest_mtu:
        return f"{PORT} cannot carry an MTU of {bindings.largest_mtu}; run `sfc-nfp plugin install`"
    return None


def _changes_inside(update: Update) -> bool:
    """The chain's ends stay as they are, so the other chains need not be looked at."""
    old, new, difference = update.old, update.new, update.difference
    return (
        old is not None
        and bool(difference and difference.programmed and not update.interrupted)
        and _ends(old) == _ends(new)
    )


def _ends(record: Record) -> object:
    ends = record.entries
    return ends, [record.numbers[each.port] for each in ends], record.resolution


def _shared(found: Bridge, records: Iterable[Record]) -> list[Flow]:
    numbers = {name: port.number for name, port in found.ports.items()}
    ends = [
        End(
            record.id,
            end.direction,
            numbers[end.port],
            numbers.get(end.far_port or ""),
            end.claim,
            end.routed,
            record.resolution[end.direction],
            end.start,
        )
        for record in sorted(records, key=lambda record: record.id)
        for end in record.entries
        if end.port in numbers
    ]
    return shared_flows(ends, numbers.get(PORT))


def _commit(
    switch: Switch,
    found: Bridge,
    updates: Sequence[Update],
    shared: Difference,
    steps: resources.Steps,
    options: Options,
) -> dict[str, list[str]]:
    """Returns each chain's warnings."""
    updates = [each for each in updates if each.changed]
    held = {each.new.name: each for each in updates if each.needs_hold()}
    retiring = {u.new.name: [] if u.new.name in held else u.old_generation() for u in updates}
    commands = shared.commands()
    for each in updates:
        commands += each.transient_commands(options.get("fresh", {}).get(each.new.name, ()))
        commands += each.difference.commands(spared=set(retiring[each.new.name]))
    with ExitStack() as stack:
        if held:
            closure = _SHORTEST_CLOSURE + _CLOSURE_A_CHAIN * (len(held) - 1)
            seconds = closure + len(commands) // _FLOWS_A_SECOND
            deadline = time.monotonic() + closure * 2 / 3
            closures = [one for each in held.values() for one in each.closures()]
            stack.enter_context(drain.closed(switch, found, closures, seconds))
            for each in held.values():
                _empty(switch, found, each, options.get("force", False))
                if time.monotonic() > deadline:
                    raise SwitchError("the chains took too long to empty, so nothing was changed")
        fenced = fences.needed(switch, updates)
        commands += fenced.commands
        steps.record()
        with instances.held(switch, [(each.old, each.new) for each in updates]) as live:
            groups = {n: group for each in updates for n, group in each.program.groups.items()}
            groups |= live
            switch.bundle(
                [*(f"group add_or_mod group_id={n},{g}" for n, g in groups.items()), *commands]
            )
        steps.keep()
    _retire(switch, found, updates, retiring, held)
    return fenced.warnings


def _empty(switch: Switch, found: Bridge, update: Update, force: bool) -> None:
    assert update.old, "only a running chain is held"
    if update.if_unused and drain.used(switch, update.old):
        raise _UsedError
    if not force and (unprobed := _unprobed(update)) and drain.used(switch, update.old):
        raise InputError(
            f"{unprobed} cannot be probed, and what it still holds could come out past another "
            "function; first apply the old order with an `address` on each of its `interfaces`, "
            "or use --force if it is empty",
            update.chain.origin,
        )
    if update.resolves:
        drain.flush(switch, found, update.old)
        switch.bundle(hold.resolved(update.old.id))
        switch.settle()
    silent = drain.flush(switch, found, update.old)
    staying = {port for each in update.new.functions.values() for port in each.ports}
    if not force and (stuck := [port for port in silent if port in staying]):
        raise InputError(
            f"the function on port {stuck[0]} does not answer, and what it still holds could come "
            "out past another function; repair it, or use --force if it is empty",
            update.chain.origin,
        )
    if update.plan.host.plugin:
        drain.forget_fragments(switch, found, update.old)


def _unprobed(update: Update) -> str | None:
    """A router that changes place, and has no address at which to ask whether it is empty."""
    assert update.old, "only a running chain is held"
    overtaken = update.overtaken()
    for function in update.plan.policy.functions:
        if function.mode is Mode.ROUTED and not function.readdressed:
            ports = overtaken.intersection(update.new.functions[function.name].ports)
            for old in update.old.functions.values():
                if ports.intersection(old.ports) and not all(old.questions):
                    return function.name
    return None


def _retire(
    switch: Switch,
    found: Bridge,
    updates: Sequence[Update],
    retiring: Mapping[str, Sequence[str]],
    held: Container[str],
) -> None:
    if any(retiring.values()):
        switch.settle()
    commands: list[str] = []
    for each in updates:
        if each.old:
            going = retiring[each.new.name]
            if any(flows.place(flow)[0] == Table.PORTS for flow in going):
                drain.flush(switch, found, each.old)
            commands += map(flows.deletion, going)
            commands += leftover_commands(each.old, each.new, each.leftovers)
    # Fragments have gone on entering these chains by the old way, until now.
    running = [u for u in updates if u.old and u.difference.programmed and u.new.name not in held]
    switch.bundle([*fences.needed(switch, running).commands, *commands])
