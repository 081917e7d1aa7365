"""Plans a chain around its open connections, which stay with whoever holds their state."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from ipaddress import ip_address

from nfp_analyzer import planner
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction, Family, Field, Protocol
from nfp_analyzer.match import Match, both, one_of
from nfp_analyzer.plan import Host, Plan, Policy
from nfp_analyzer.space import Space
from sfc_nfp.openflow.pipeline import zone
from sfc_nfp.switch import bridge, conntrack, drain, splices
from sfc_nfp.switch.bridge import Bridge
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.record import Record

HAND_BACK_SECONDS = 0.3
_POLL = 0.02
_SERVER = re.compile(
    r"(?m)^(tcp|udp),.*reply=\(src=([^,]+),[^,]+,sport=(\d+)(?!\d|.*state=(?:TIME_WAIT|CLOSED))"
)
_plans: dict[str, tuple[Policy, dict[tuple[Host, bool], Plan]]] = {}
"""For the last policy of each name, so that a restarted switch gets its program at once."""


@dataclass
class Planner:
    """For the chains of one `apply`."""

    switch: Switch
    found: Bridge
    force: bool
    """Plan as for a chain with no connections."""
    explain: bool
    if_unused: set[str] = field(default_factory=set)
    """The chains whose plans are right only while no packet has entered them."""

    def plan(self, policy: Policy, host: Host, slots: Mapping[str, int]) -> Plan:
        fresh, old = self._planned(policy, host), self.found.records.get(policy.name)
        if old is None or self.force:
            return fresh
        before = {each.slot: each for each in old.functions.values()}
        zones = {each.number for each in old.zones}
        carried, untracked = set(), set()
        for name, offload in {hop.function.name: hop.offload for hop in fresh.hops}.items():
            function, number = before.get(slots[name]), zone(old.id, slots[name])
            if function and number in zones and not (offload and offload.stateful):
                if not function.draining or conntrack.carried(self.switch, self.found, number):
                    carried.add(name)
            elif function and number not in zones and offload and offload.picks_ports:
                untracked.add(name)
        if untracked and len(self.if_unused) < drain.MAX_HOLDS:
            self.switch.settle()
            if not drain.used(self.switch, old):
                untracked.clear()
                self.if_unused.add(policy.name)
        live = replace(host, carried=frozenset(carried), untracked=frozenset(untracked))
        return self._planned(policy, live)

    @cached_property
    def _space(self) -> Space:
        return Space()

    def _planned(self, policy: Policy, host: Host) -> Plan:
        known, plans = _plans.get(policy.name, (None, {}))
        if known is not policy:
            _, plans = _plans[policy.name] = policy, {}
        if (key := (host, self.explain)) not in plans:
            plans[key] = planner.plan(
                running(policy), host, explain=self.explain, space=self._space
            )
        return plans[key]


def refuse_lost_replies(
    switch: Switch, found: Bridge, policy: Policy, old: Record, new: Record
) -> None:
    """Replies that a chain no longer takes in would go past it, with their server's own address."""
    before, after = _replies(old), _replies(new)
    for function in policy.functions if before != after else ():
        if not (function.native and function.role == "load-balancer"):
            continue
        number = zone(new.id, new.functions[function.name].slot)
        servers = set()
        if any(use.code.module == splices.MODULE for use in function.native.uses):
            ends = set(splices.servers(switch, old, function.name))
            servers = {("tcp", str(ip_address(host)), str(port)) for host, port in ends}
        elif any(each.number == number for each in old.zones):
            servers = set(_SERVER.findall(conntrack.listing(switch, found, number)))
        for protocol, host, port in sorted(servers):
            address = ip_address(host)
            family = Family.of(address.version)
            reply: Match = {
                Field.FAMILY: one_of(family),
                Field.NW_PROTO: one_of(Protocol[protocol.upper()]),
                family.source: one_of(int(address)),
                Field.TP_SRC: one_of(int(port)),
            }
            if both([reply], before) and not both([reply], after):
                raise InputError(
                    f"{function.name} has connections to {host} port {port}, whose replies would "
                    "go past the chain; list that server with `weight: 0` until they have ended, "
                    "or use --force",
                    function.origin,
                )


def _replies(record: Record) -> list[Match]:
    ends = (each for each in record.entries if each.direction is Direction.REVERSE)
    return [match for each in ends for match in each.claim.own]


def running(policy: Policy) -> Policy:
    """A chain in shadow runs serially."""
    if policy.shadow:
        return replace(policy, moves=frozenset(), speculate=False, reorder=False)
    return policy


def remember(policy: Policy, plan: Plan) -> None:
    """Of `running(policy)`, made elsewhere, as under limits. `apply` then need not make it."""
    _plans[policy.name] = policy, {(plan.host, False): plan}


def forget(name: str) -> None:
    _plans.pop(name, None)


def await_hand_back(switch: Switch, old: Record | None, new: Record) -> dict[str, int]:
    """How many connections the switch has left, for each function that is draining."""
    zones = {name: zone(new.id, f.slot) for name, f in new.functions.items() if f.draining}
    if not zones:
        return {}
    found = bridge.read(switch)
    began = {f.slot for f in new.functions.values() if f.draining}
    began -= {f.slot for f in old.functions.values() if f.draining} if old else set()
    deadline = time.monotonic() + HAND_BACK_SECONDS * bool(began)
    if began:
        switch.settle()
    while True:
        left = {name: conntrack.carried(switch, found, number) for name, number in zones.items()}
        if not any(left.values()) or time.monotonic() >= deadline:
            return left
        time.sleep(_POLL)
