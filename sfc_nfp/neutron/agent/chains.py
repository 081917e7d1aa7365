"""Brings one host in line with the port chains that the server says it should have.

Links come before the program that uses them, and a program before the hooks that steer to it. They
go in the opposite order. Hosts do not hear from each other, so between them only time keeps it.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nfp_analyzer.fields import ETHERNET_MTU
from sfc_nfp.neutron.agent import ports
from sfc_nfp.neutron.agent.analyses import Analyses
from sfc_nfp.neutron.agent.hooks import Steering
from sfc_nfp.neutron.agent.integration import Integration
from sfc_nfp.neutron.agent.layout import Layout
from sfc_nfp.neutron.agent.prepared import Prepared
from sfc_nfp.neutron.agent.programs import Outcome, Programs
from sfc_nfp.neutron.agent.strays import Strays
from sfc_nfp.neutron.description import PortChain, Report, State
from sfc_nfp.switch import bridge
from sfc_nfp.switch.client import Switch

HEAD_START = 1.0
"""Seconds that other hosts get to add their links, before a running chain uses them."""
LINGER = 10.0
"""Seconds for which links outlast their revision, since the anchor may still run it."""
QUIET = 2.0
"""Seconds without a change, or else `LINGER`, before a deleted chain's program and links go.

The switch answers nobody while they do, and a chain is often deleted to be created anew.
"""
_FIRST_RETRY, _LAST_RETRY = 5.0, 60.0
_CLASH = (
    "some of its traffic is dropped as it leaves a function, since its headers fit "
    "another port chain or the other direction"
)
_UNEXPLAINED = "it runs, and its rules are being searched for findings"
_STRAYS = (
    "sends packets that fit none of its port chains, or several, and they are dropped; "
    "if a function translates, give its group a profile with its rules or a ppg_n_tuple_mapping"
)


class _Failure(NamedTuple):
    cause: str
    wait: float
    retry_at: float


class Chains:
    """For one thread. Its mappings are by chain id."""

    def __init__(
        self,
        name: str,
        switch: Switch,
        analyses: Analyses,
        integration: Integration,
        programs: Programs,
        quiet: float = QUIET,
    ) -> None:
        self._name, self._switch, self._analyses = name, switch, analyses
        self._integration, self._programs = integration, programs
        kept = (Prepared(each, provisional=True) for each in integration.steered())
        self._steered = {each.id: each for each in kept}
        self._remembered = integration.remembered() - self._steered.keys()
        self._running = {i: each for i, each in self._steered.items() if each.anchored}
        """Those whose programs the switch has."""
        self._kept = {each.revision for each in self._steered.values()}
        """They run on, so the first round is for what has changed while the agent was away."""
        self._described: Mapping[str, PortChain] = {}
        self._layouts: dict[str, Layout] = {}
        self._starts: dict[str, float] = {}
        """Both by revision."""
        self._waiting: dict[str, Prepared] = {}
        self._lingering: list[tuple[float, Prepared]] = []
        self._failed: dict[str, _Failure] = {}
        self._slower: dict[str, str] = {}
        self._strays = Strays(integration.switch)
        self._tidied = False
        self._quiet, self._quiet_at, self._tidy_by = quiet, 0.0, 0.0
        self._ports = ports.Ports({}, {}, {}, {})

    def sync(self, described: Mapping[str, PortChain]) -> bool:
        """False while the hooks of the agent's last run have to stay as they are."""
        self._ports = self._integration.ports.read()
        later, self._kept = self._kept, set()
        ready = self._analyses.ready(described, plugin=self._ports.ring, later=later)
        if self._remembered & described.keys() - ready.keys():
            return False
        self._remembered, self._described = set(), described
        self._layouts = {
            each.revision: self._layouts.get(each.revision) or Layout.of(each.with_files({}))
            for each in described.values()
        }
        deleted = self._steered.keys() - described.keys()
        for identity in deleted:
            self._retire(identity)
        self._lingering = [each for each in self._lingering if each[0] > time.monotonic()]
        coming = [each for i, each in ready.items() if self._steered.get(i) is not each]
        self._starts = {each.revision: self._start_of(each) for each in coming}
        self._add_ports(coming)
        self._advance(coming)
        coming = [each for each in coming if self._steered.get(each.id) is not each]
        self._install(coming)
        if deleted or self._starts:
            self._quiet_at = time.monotonic() + self._quiet
        if deleted and not self._tidy_by:
            self._tidy_by = time.monotonic() + LINGER
        self._remove_the_rest(coming)
        return True

    def _advance(self, coming: Sequence[Prepared]) -> None:
        now = time.monotonic()
        due = {i: self._steered[i] for i, each in self._failed.items() if each.retry_at <= now}
        due |= {each.id: each for each in coming if self._starts[each.revision] <= now}
        anchored = [each for each in due.values() if each.anchored]
        updates = {each.id: each for each in anchored if self._replaces(each)}
        if updates:
            self._install(coming)
        new = [each for each in anchored if each.id not in updates]
        outcomes = self._programs.apply(new, [*updates.values()]) if anchored else {}
        self._waiting = {each.id: each for each in anchored if each.id not in outcomes}
        for identity, each in due.items():
            if identity not in self._waiting:
                self._adopt(each, outcomes.get(identity, Outcome()))
            elif identity not in self._steered:
                closed = replace(each.steered, closed=True)
                self._steered[identity] = Prepared(closed, provisional=True)

    def _replaces(self, new: Prepared) -> bool:
        """Whether the switch may have another program for it."""
        old = self._running.get(new.id)
        return old is not None and (old.revision != new.revision or old.steered.closed)

    def _adopt(self, new: Prepared, outcome: Outcome) -> None:
        before = self._failed.get(new.id) if self._steered.get(new.id) is new else None
        self._retire(new.id)
        self._steered[new.id] = new
        if outcome.failure:
            wait = min(2 * before.wait, _LAST_RETRY) if before else _FIRST_RETRY
            self._failed[new.id] = _Failure(outcome.failure, wait, time.monotonic() + wait)
        elif new.anchored:
            self._running[new.id], self._slower[new.id] = new, outcome.slower

    def hooked(self, port: str) -> bool:
        """Whether the port has the hooks of all its chains."""
        return port in self._ports.plugged and all(
            identity in self._steered and self._steered[identity].revision == each.revision
            for identity, each in self._described.items()
            if any(port == its.id for its in each.ports())
        )

    def _retire(self, identity: str) -> None:
        self._failed.pop(identity, None)
        self._slower.pop(identity, None)
        old = self._steered.pop(identity, None)
        if old and not old.blocked and not old.anchored:
            self._lingering.insert(0, (time.monotonic() + LINGER, old))

    def _start_of(self, new: Prepared) -> float:
        old, now = self._steered.get(new.id), time.monotonic()
        if old is None or old.blocked or new.blocked or (new.anchored and not old.anchored):
            return now
        before, after = (
            {(link.name, far, each.layout.anchor.host) for link, far in each.layout.crossings}
            for each in (old, new)
        )
        return self._starts.get(new.revision, now + HEAD_START * bool(after - before))

    def _with_links(self, coming: Sequence[Prepared]) -> list[Prepared]:
        """A program that could not be replaced still has its old links."""
        stuck = [self._running[i] for i in self._failed.keys() & self._running.keys()]
        return [*coming, *stuck, *(each for _, each in self._lingering)]

    def _install(self, coming: Sequence[Prepared]) -> None:
        steering = Steering(
            [
                replace(each.steered, closed=True) if identity in self._failed else each.steered
                for identity, each in sorted(self._steered.items())
            ],
            [each.steered for each in self._with_links(coming) if not each.blocked],
            [*self._layouts.values()],
        )
        self._integration.install(steering)

    def _needs(self, coming: Sequence[Prepared]) -> tuple[dict[str, int], bool]:
        """Each patch with its MTU, and whether the tunnel is."""
        every = [*self._steered.values(), *self._with_links(coming)]
        patches = {
            link.name: (link.port or layout.outlet or layout.anchor).network.mtu or ETHERNET_MTU
            for layout in (each.layout for each in every if each.anchored)
            for link in layout.links
        }
        patches |= {ports.OUTLET.removesuffix("-int"): 0} if every else {}
        return patches, any(each.layout.crossings for each in every)

    def _add_ports(self, coming: Sequence[Prepared]) -> None:
        switch, (patches, tunnel) = self._integration.switch, self._needs(coming)
        if ports.add(self._switch, switch, self._ports, patches, tunnel=tunnel):
            self._ports = self._integration.ports.read()

    def _remove_the_rest(self, coming: Sequence[Prepared]) -> None:
        anchored = {i: each.name for i, each in self._steered.items() if each.anchored}
        patches, tunnel = self._needs(coming)
        used = {*patches, *[ports.TUNNEL] * tunnel}
        rows = self._ports.rows
        stale = [name for name in rows if name.removesuffix("-int") not in used]
        released = self._running.keys() - anchored.keys()
        for identity in released:
            self._programs.release(self._running.pop(identity).name)
        self._tidied &= not (stale or released)
        # A chain that still exists may come back, and must not find its old program then.
        if not released & self._described.keys() and time.monotonic() < min(
            self._quiet_at, self._tidy_by
        ):
            return
        self._tidy_by = 0.0
        if self._tidied:
            return
        records = bridge.read(self._switch).records
        unwanted = records.keys() - {*anchored.values(), *(e.name for e in coming if e.anchored)}
        ours = {name for name in unwanted if records[name].ports[0] in rows}
        stuck = ours - self._programs.delete(ours) if ours else set()
        # A program of the agent's last run that has not been replaced still has its old ports.
        unsettled = (i for i in anchored if i in self._failed or self._steered[i].provisional)
        stuck |= {anchored[i] for i in unsettled} & records.keys()
        kept = {port for name in stuck for port in records[name].numbers}
        going = (rows[name] for name in sorted(stale) if name.removesuffix("-int") not in kept)
        ports.remove(self._switch, self._integration.switch, going)
        self._tidied = True

    def states(self) -> dict[str, Report]:
        """Without counters, so it is cheap."""
        hooks = self._integration.hooks
        strays = {*self._strays.ports()} if hooks.telling_apart else set()
        states = {i: self._state(e, strays) for i, e in self._steered.items() if not e.provisional}
        plans = self._analyses.plans()
        for identity, report in [*states.items()]:
            if report.plan or not self._steered[identity].anchored:
                continue
            if report.revision in plans:
                states[identity] = replace(report, plan=plans[report.revision])
            elif report.state is not State.ERROR:
                states[identity] = replace(report, state=State.PENDING, reason=_UNEXPLAINED)
        for identity, each in self._waiting.items():
            if handover := self._programs.handover(each):
                states[identity] = Report(identity, each.revision, State.PENDING, handover=handover)
        return states

    def _state(self, each: Prepared, strays: set[int]) -> Report:
        if each.blocked or each.id in self._failed:
            cause = each.problem if each.blocked else self._failed[each.id].cause
            return Report(each.id, each.revision, State.ERROR, f"{cause}; its traffic is dropped")
        idle = {
            link.port.id: link.group
            for link in each.layout.links
            if link.port
            and link.group
            and link.port.host == self._name
            and link.port.id not in self._ports.vlans
        }
        reasons = [f"port {port} of {group.name} is not up" for port, group in idle.items()]
        cut = any(not group.tap and len(group.pairs) == 1 for group in idle.values())
        reasons += filter(None, self._troubles(each, strays))
        state = State.ERROR if cut else State.DEGRADED if reasons else State.ACTIVE
        if each.anchored and each.layout.serial_because:
            reasons.append(f"it runs serially, since {each.layout.serial_because}")
        handover = self._programs.handover(each) if each.anchored else None
        reason = "; ".join(reasons)
        return Report(
            each.id, each.revision, state, reason, each.plan, each.sizing, handover=handover
        )

    def _troubles(self, each: Prepared, strays: set[int]) -> Iterator[str]:
        yield from (each.problem, self._slower.get(each.id, ""))
        if each.id in self._integration.hooks.clashing:
            yield _CLASH
        straying = (
            link.group.name
            for link in each.layout.links
            if link.port and link.group and self._ports.plugged.get(link.port.id) in strays
        )
        yield from (f"{name} {_STRAYS}" for name in dict.fromkeys(straying))
        down = self._programs.down(each.name) if each.anchored else ()
        yield from (f"a port pair of {function} does not answer" for function in sorted(down))
