"""One chain's way from the program that the switch has to the next, and what that way needs.

A bundle is atomic in the tables, but a packet inside a function does not know which program sent it
there: it takes the old program up to that function and the new one after it. That is as good as one
of the two if the chain changes in one place only. Then the old generation's flows stay beside the
new until it has drained. Any other update holds new packets back while the chain empties.
"""

import re
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from nfp_analyzer.fields import Direction
from nfp_analyzer.plan import Plan
from sfc_nfp.chain import Chain
from sfc_nfp.openflow import hold, owners, parking
from sfc_nfp.openflow.hold import Closure
from sfc_nfp.openflow.pipeline import (
    FACTS,
    INSTANCE,
    LONGEST_TIMEOUT,
    Errand,
    Fact,
    Table,
    read_cookie,
    transient_cookie,
    zone,
)
from sfc_nfp.openflow.program import Program
from sfc_nfp.switch import flows
from sfc_nfp.switch.flows import Difference
from sfc_nfp.switch.record import FunctionRecord, Holdings, Record

_KEYED_BY_ARRIVAL = (Table.PORTS, Table.RECEIVED)
_PROXY_BITS = (FACTS, Fact.PROXY), (INSTANCE, Errand.PROXY)
_REGISTER = re.compile(r"(reg\d+)=(\w+)")


class Way(NamedTuple):
    """Where the packets go that enter a function by one port. Functions are named by slot."""

    slot: int
    ahead: frozenset[int]
    behind: frozenset[int]


@dataclass(frozen=True, slots=True)
class Update:
    chain: Chain
    plan: Plan
    program: Program
    old: Record | None
    new: Record
    no_plugin: str | None
    """Why the plan does without the plug-in."""
    difference: Difference = field(default_factory=Difference)
    leftovers: Holdings | None = None
    """Of an earlier update that never ended."""
    if_unused: bool = False
    """The plan is right only while no packet has entered the chain."""

    @property
    def interrupted(self) -> bool:
        """`old` may not be what the switch runs."""
        return self.leftovers is not None

    def given(self, difference: Difference) -> Update:
        restored = self.old is not None and (
            self.old.restored or not difference.programmed or not _ends(self.old) <= _ends(self.new)
        )
        known = replace(self, difference=difference)
        rerouted = (time.time() if known.reroutes else self.old.rerouted) if self.old else 0.0
        return replace(known, new=replace(self.new, restored=restored, rerouted=rerouted))

    @property
    def ways(self) -> tuple[dict[str, Way], dict[str, Way]]:
        """By port: the old, and the new."""
        return ways_of(self.old) if self.old else {}, ways_of(self.new)

    @property
    def rewired(self) -> bool:
        """The ways may differ by more than they show."""
        edges = self.old is not None and self.old.wiring != self.new.wiring
        return edges or (self.interrupted and bool(self.difference))

    @property
    def reroutes(self) -> bool:
        before, after = self.ways
        return self.rewired or before != after

    @property
    def changed(self) -> bool:
        return bool(self.difference) or self.interrupted or not self.new.same_as(self.old)

    def needs_hold(self) -> bool:
        if self.old is None or not self.difference.programmed:
            return False
        if self.interrupted or not self.difference:
            return self.interrupted
        if self.if_unused:
            return True
        old, new = _by_slot(self.old), _by_slot(self.new)
        kept = [slot for slot in old if slot in new]
        before, after = _roles(self.old), _roles(self.new)
        places = _stretches(new, kept) + _stretches(old, kept)
        places += self.old.claims[Direction.FORWARD].own != self.new.claims[Direction.FORWARD].own
        places += sum(slot in old and old[slot].carried for slot in self._rules_changed())
        return (
            places > 1
            or kept != [slot for slot in new if slot in old]
            or any(before[port] != after[port] for port in before.keys() & after.keys())
            or _copying(self.old) != _copying(self.new)
            or self.old.wiring != self.new.wiring
        )

    def overtaken(self) -> set[str]:
        """The ports whose packets would miss functions of both the old order and the new."""
        before, after = self.ways
        return {
            port
            for port in before.keys() & after.keys()
            if after[port].ahead - before[port].ahead and before[port].behind - after[port].behind
        }

    @property
    def resolves(self) -> bool:
        """A packet that waits in a router for its next hop must get out before the change."""
        return self.old is not None and self.old.routed and (self.rewired or bool(self.overtaken()))

    def closures(self) -> Iterator[Closure]:
        """What waits in a hold has been classified by the old program, and goes on in the new."""
        assert self.old, "only a running chain is held"
        before, after = self.old.entries, self.new.entries
        for start in dict.fromkeys(each.start for each in (*before, *after)):
            old, new = ([each for each in ends if each.start == start] for ends in (before, after))
            # A hold does not note a packet's port, so it could hand one tenant's to another.
            stay = {(e.port, e.direction) for e in old} <= {(e.port, e.direction) for e in new}
            ends: tuple[int, ...] = ()
            if new and [each.claim for each in old] != [each.claim for each in new]:
                ends = self.new.numbers[new[0].port], self.new.numbers[new[-1].port]
            yield Closure(self.new.id, self.plan.host.plugin and stay, ends, start, self.resolves)

    def _rules_changed(self) -> set[int]:
        """The slots of the offloaded functions whose rules' flows differ."""
        places = map(flows.place, [*self.difference.added, *self.difference.removed])
        running = {slot for slot, each in _by_slot(self.new).items() if each.carried}
        return {slot for table, slot in places if table == Table.RULES} & running

    def old_generation(self) -> list[str]:
        """The removed flows that only a packet already on its way can reach."""
        if not self.difference.removed:
            return []
        used = {(flow.table, read_cookie(flow.cookie)[1]) for flow in self.program.flows}
        replaced = set(map(flows.key, self.difference.added))
        return [
            flow
            for flow in self.difference.removed
            for place in [flows.place(flow)]
            if flows.key(flow) not in replaced and (place not in used or _on_the_way(flow))
        ]

    def transient_commands(self, fresh: Collection[str]) -> Iterator[str]:
        """For the flows that are not the program's. `fresh` names functions just reread."""
        if not self.difference.programmed:
            return
        old, chain = _by_slot(self.old) if self.old else {}, self.new.id
        ruled = self._rules_changed()
        stateful = {each.number for each in self.old.zones} if self.old else set()
        zones = {each.number: each for each in self.new.zones}
        for name, function in self.new.functions.items():
            slot, cookie = function.slot, f"cookie={transient_cookie(chain, function.slot):#x}/-1"
            abandoned = slot not in old and self.leftovers and slot in self.leftovers.slots
            if abandoned or (slot in old and not old[slot].same_wiring(function)):
                yield f"flow delete {cookie}"
            elif slot in ruled and name not in fresh:
                yield f"flow delete table={Table.LEASE.value},{cookie}"
            number = zone(chain, slot)
            if slot in old and number in zones and number not in stateful:
                seconds = min(zones[number].timeouts["udp_multiple"], LONGEST_TIMEOUT)
                yield from (f"flow add {flow}" for flow in owners.grace(chain, slot, seconds))


def leftover_commands(old: Record, new: Record | None, more: Holdings | None) -> Iterator[str]:
    """Remove the groups and learned flows that only `old`, or a killed update, has a use for."""
    had, kept = Holdings.of(old) | (more or Holdings()), Holdings.of(new) if new else Holdings()
    for slot in had.slots - kept.slots:
        yield f"flow delete cookie={transient_cookie(old.id, slot):#x}/-1"
        yield parking.removal(old.id, slot)
    for group in had.groups - kept.groups:
        yield f"group delete group_id={group}"
    if new is None:
        yield from (*hold.removal(old.id), parking.removal(old.id))
        for slot in old.stations.values():
            yield f"flow delete cookie={transient_cookie(old.id, slot):#x}/-1"


def _for_proxies(flow: str) -> bool:
    """Without such a flow, a proxy would leave the switch in the place of its datagram."""
    found = dict(_REGISTER.findall(flows.key(flow)))
    return any(int(found.get(register.name, "0"), 16) & bit for register, bit in _PROXY_BITS)


def _on_the_way(flow: str) -> bool:
    return flows.place(flow)[0] in _KEYED_BY_ARRIVAL or _for_proxies(flow) or _leads_on(flow)


def _leads_on(flow: str) -> bool:
    """It is a hop's default way in or out. A hop loses those as it moves into a pass."""
    return flows.place(flow)[0] in (Table.DISPATCH, Table.ONWARD) and "priority=0," in flows.key(
        flow
    )


def _by_slot(record: Record) -> dict[int, FunctionRecord]:
    return {function.slot: function for function in record.functions.values()}


def _ends(record: Record) -> set[tuple[int, Direction]]:
    return {(each.start, each.direction) for each in record.entries}


def ways_of(record: Record) -> dict[str, Way]:
    slots = [each.slot for each in record.functions.values()]
    ways: dict[str, Way] = {}
    for at, function in enumerate(record.functions.values()):
        near, far = frozenset(slots[:at]), frozenset(slots[at + 1 :])
        ways |= dict.fromkeys(function.ports, Way(function.slot, far, near))
        ways |= {each.name: Way(function.slot, near, far) for each in function.instances}
    return ways


def _stretches(slots: Iterable[int], kept: Collection[int]) -> int:
    """How many runs of neighbours are not kept."""
    return sum(not stays for stays, _ in groupby(slots, kept.__contains__))


def _roles(record: Record) -> dict[str, tuple[int | None, int]]:
    """For each port, its function's slot and its side."""
    pairs = [
        (None, record.ports),
        *((f.slot, each.ports) for f in record.functions.values() for each in f.instances),
    ]
    return {port: (slot, side) for slot, ports in pairs for side, port in enumerate(ports)}


def _copying(record: Record) -> object:
    """Which packets that leave the functions are copies, and which apps wait for them."""
    waiting = (name for name in record.apps if "/reassembly" not in name and "/pass" not in name)
    return record.copying, {record.apps[name] for name in waiting}
