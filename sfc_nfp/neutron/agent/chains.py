"""Brings one host in line with the port chains that the server says it should have.

Links come before the program that uses them, and a program before the hooks that steer to it. They
go in the opposite order. Hosts do not hear from each other, so between them only time keeps it.
"""

import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from oslo_log import log

from nfp_analyzer.errors import InputError
from sfc_nfp.neutron.agent import ports
from sfc_nfp.neutron.agent.analyses import Analyses
from sfc_nfp.neutron.agent.hooks import Steering
from sfc_nfp.neutron.agent.integration import Integration
from sfc_nfp.neutron.agent.ports import Ports
from sfc_nfp.neutron.agent.prepared import Prepared
from sfc_nfp.neutron.description import PortChain, Report, State
from sfc_nfp.supervisor.supervisor import Supervisor
from sfc_nfp.switch import bridge
from sfc_nfp.switch.apply import delete
from sfc_nfp.switch.client import SwitchError

LOG = log.getLogger(__name__)

HEAD_START = 1.0
"""Seconds that other hosts get to add their links, before a running chain uses them."""
LINGER = 10.0
"""Seconds for which links outlast their revision, since the anchor may still run it."""
_RETRY_SECONDS = 5.0
_ETHERNET_MTU = 1500
_NAT_STAYS = (
    "is not offloaded, since the switch does not know which ports its open connections have; "
    "to move it, delete the port chain and create it again"
)


class _Failure(NamedTuple):
    cause: str
    retry_at: float


class Chains:
    """For one thread. Its mappings are by chain id."""

    def __init__(
        self, name: str, analyses: Analyses, integration: Integration, supervisor: Supervisor
    ) -> None:
        self._name, self._analyses = name, analyses
        self._integration, self._supervisor = integration, supervisor
        self._switch = supervisor.switch
        self._remembered = integration.remembered()
        self._described: Mapping[str, PortChain] = {}
        self._steered: dict[str, Prepared] = {}
        self._running: dict[str, Prepared] = {}
        """Those whose programs the supervisor has."""
        self._starts: dict[str, float] = {}
        """By revision."""
        self._lingering: list[tuple[float, Prepared]] = []
        self._failed: dict[str, _Failure] = {}
        self._slower: dict[str, str] = {}
        self._tidied = False
        self._ports = Ports({}, {}, {}, {})

    def sync(self, described: Mapping[str, PortChain]) -> bool:
        """False while the hooks of the agent's last run have to stay as they are."""
        ready = self._analyses.ready(described)
        if self._remembered & described.keys() - ready.keys():
            return False
        self._remembered, self._described = set(), described
        for identity in self._steered.keys() - described.keys():
            self._retire(identity)
        self._lingering = [each for each in self._lingering if each[0] > time.monotonic()]
        coming = [each for i, each in ready.items() if self._steered.get(i) is not each]
        self._starts = {each.revision: self._start_of(each) for each in coming}
        ripe = [each for each in coming if self._starts[each.revision] <= time.monotonic()]
        self._add_ports(coming)
        again = [i for i, each in self._failed.items() if each.retry_at <= time.monotonic()]
        due = {i: self._steered[i] for i in again} | {each.id: each for each in ripe}
        if any(each.chain and i in self._running for i, each in due.items()):
            self._install(coming)
        failed = self._apply([each for each in due.values() if each.chain])
        for each in ripe:
            self._retire(each.id)
            self._steered[each.id] = each
        self._failed = {i: each for i, each in self._failed.items() if i not in due} | failed
        coming = [each for each in coming if self._steered.get(each.id) is not each]
        self._install(coming)
        self._remove_the_rest(coming)
        return True

    def hooked(self, port: str) -> bool:
        """Whether the port has the hooks of all its chains."""
        return port in self._ports.plugged and all(
            identity in self._steered and self._steered[identity].revision == each.revision
            for identity, each in self._described.items()
            if any(port == its.id for its in each.ports())
        )

    def _retire(self, identity: str) -> None:
        self._failed.pop(identity, None)
        old = self._steered.pop(identity, None)
        if old and not old.blocked and not old.chain:
            self._lingering.insert(0, (time.monotonic() + LINGER, old))

    def _start_of(self, new: Prepared) -> float:
        old, now = self._steered.get(new.id), time.monotonic()
        if old is None or old.blocked or new.blocked or (new.chain and not old.chain):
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
        )
        self._integration.install(steering, self._ports)

    def _needs(self, coming: Sequence[Prepared]) -> tuple[dict[str, int], bool]:
        """Each patch with its MTU, and whether the tunnel is."""
        every = [*self._steered.values(), *self._with_links(coming)]
        patches = {
            link.name: (link.port or layout.outlet or layout.anchor).network.mtu or _ETHERNET_MTU
            for layout in (each.layout for each in every if each.chain)
            for link in layout.links
        }
        patches |= {ports.OUTLET.removesuffix("-int"): 0} if every else {}
        return patches, any(each.layout.crossings for each in every)

    def _add_ports(self, coming: Sequence[Prepared]) -> None:
        switch, (patches, tunnel) = self._integration.switch, self._needs(coming)
        self._ports = ports.read(switch)
        if ports.add(self._switch, switch, self._ports, patches, tunnel=tunnel):
            self._ports = ports.read(switch)

    def _apply(self, due: Sequence[Prepared]) -> dict[str, _Failure]:
        chains = [each.chain for each in due if each.chain]
        try:
            changes = self._supervisor.add(chains, watch=False) if chains else []
        except InputError as error:
            if len(due) > 1:
                return {i: why for each in due for i, why in self._apply([each]).items()}
            LOG.error("port chain %s: %s", due[0].id, error)
            # The switch's own words may name its paths and other tenants' chains.
            cause = "the switch refused it" if isinstance(error, SwitchError) else error.cause
            return {due[0].id: _Failure(cause, time.monotonic() + _RETRY_SECONDS)}
        for each, change in zip(due, changes, strict=True):
            self._running[each.id] = each
            costs = (
                f"{f.function}: {f.message}" for f in change.plan.findings if f.kind == "no-plugin"
            )
            kept = (f"{name} {_NAT_STAYS}" for name in sorted(change.plan.host.untracked))
            self._slower[each.id] = "; ".join([*costs, *kept])
        return {}

    def _remove_the_rest(self, coming: Sequence[Prepared]) -> None:
        anchored = {i: each.layout.chain.name for i, each in self._steered.items() if each.chain}
        patches, tunnel = self._needs(coming)
        used = {*patches, *[ports.TUNNEL] * tunnel}
        rows = self._ports.rows
        stale = [name for name in rows if name.removesuffix("-int") not in used]
        if self._tidied and not stale and self._running.keys() <= anchored.keys():
            return
        for identity in self._running.keys() - anchored.keys():
            self._supervisor.remove(self._running.pop(identity).layout.chain.name)
            del self._slower[identity]
        self._tidied = False
        records = bridge.read(self._switch).records
        for name in records.keys() - set(anchored.values()):
            if records[name].ports[0] in rows:
                delete(self._switch, name)
                folder = self._supervisor.events.history.journal(name).folder
                shutil.rmtree(folder, ignore_errors=True)
        # A program of the agent's last run that could not be replaced still has its old ports.
        stuck = {anchored[i] for i in self._failed} & records.keys()
        kept = {port for name in stuck for port in records[name].numbers}
        going = (rows[name] for name in stale if name.removesuffix("-int") not in kept)
        ports.remove(self._switch, self._integration.switch, going)
        self._tidied = True

    def states(self) -> dict[str, Report]:
        """Without counters, so it is cheap."""
        return {identity: self._state(each) for identity, each in self._steered.items()}

    def _state(self, each: Prepared) -> Report:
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
        reasons += filter(None, self._troubles(each))
        state = State.ERROR if cut else State.DEGRADED if reasons else State.ACTIVE
        if each.chain and each.layout.serial_because:
            reasons.append(f"it runs serially, since {each.layout.serial_because}")
        return Report(each.id, each.revision, state, "; ".join(reasons), each.plan, each.sizing)

    def _troubles(self, each: Prepared) -> Iterator[str]:
        yield from (each.problem, self._slower.get(each.id, ""))
        if each.id in self._integration.hooks.clashing:
            yield (
                "some of its traffic is dropped as it leaves a function, since its headers fit "
                "another port chain or the other direction"
            )
        name = each.layout.chain.name
        down = {v.function for v in self._supervisor.verdicts if v.chain == name and v.down}
        yield from (f"a port pair of {function} does not answer" for function in sorted(down))
