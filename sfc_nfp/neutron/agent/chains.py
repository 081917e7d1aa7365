"""Brings one host in line with the port chains that the server says it should have."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from oslo_log import log

from nfp_analyzer.errors import InputError
from nfp_analyzer.offload import COULD_COLLIDE
from nfp_analyzer.plan import Host
from sfc_nfp.neutron import sizing
from sfc_nfp.neutron.agent import ports
from sfc_nfp.neutron.agent.hooks import Steered
from sfc_nfp.neutron.agent.integration import Integration
from sfc_nfp.neutron.agent.layout import Layout
from sfc_nfp.neutron.agent.ports import Ports
from sfc_nfp.neutron.agent.prepared import Prepared, prepare
from sfc_nfp.neutron.description import PortChain, Report, State
from sfc_nfp.supervisor.supervisor import Supervisor
from sfc_nfp.switch import bridge, status
from sfc_nfp.switch.apply import delete
from sfc_nfp.switch.client import SwitchError

LOG = log.getLogger(__name__)

_RETRY_SECONDS = 5.0
_ETHERNET_MTU = 1500


class Chains:
    """For one thread."""

    def __init__(
        self, name: str, host: Host, integration: Integration, supervisor: Supervisor
    ) -> None:
        self._name, self._host = name, host
        self._integration, self._supervisor = integration, supervisor
        self._switch = supervisor.switch
        self._prepared: dict[str, Prepared] = {}
        self._running: dict[str, Prepared] = {}
        """Those whose programs the supervisor has."""
        self._failed: dict[str, tuple[str, float, str]] = {}
        """The revision, when to try again, and why."""
        self._slower: dict[str, str] = {}
        self._tidy = False
        self.ports = Ports({}, {}, {}, {})

    def sync(self, described: Mapping[str, PortChain]) -> None:
        """Programs come before the hooks that steer to them, and go after them."""
        self._prepare(described)
        self.ports = self._add_ports()
        if due := [each for each in self._anchored().values() if self._is_due(each)]:
            self._integration.widen([each.steered for each in due], self.ports)
            self._apply(due)
        self._integration.install([*self._steered()], self.ports)
        if not self._tidy:
            self._remove_the_rest()

    def _prepare(self, described: Mapping[str, PortChain]) -> None:
        kept = {
            i: p
            for i, p in self._prepared.items()
            if i in described and described[i].revision == p.revision
        }
        changed = {each.revision: Layout.of(each) for i, each in described.items() if i not in kept}
        self._tidy &= len(kept) == len(self._prepared)
        self._prepared = kept | {_id(each): each for each in prepare(changed, self._host)}

    def _anchored(self) -> dict[str, Prepared]:
        running = ((i, each) for i, each in self._prepared.items() if each.chain)
        return {i: each for i, each in running if each.steered.layout.anchor.host == self._name}

    def _patches(self) -> dict[str, int]:
        return {
            link.name: (link.port or layout.outlet or layout.anchor).network.mtu or _ETHERNET_MTU
            for each in self._anchored().values()
            for layout in [each.steered.layout]
            for link in layout.links
        }

    def _add_ports(self) -> Ports:
        switch = self._integration.switch
        found = ports.read(switch)
        tunnel = any(len(each.steered.layout.chain.hosts) > 1 for each in self._prepared.values())
        if self._prepared and ports.add(
            self._switch, switch, found, self._patches(), tunnel=tunnel
        ):
            return ports.read(switch)
        return found

    def _is_due(self, each: Prepared) -> bool:
        revision, retry_at, _ = self._failed.get(_id(each), ("", 0.0, ""))
        waits = revision == each.revision and time.monotonic() < retry_at
        return self._running.get(_id(each)) is not each and not waits

    def _apply(self, due: Sequence[Prepared]) -> None:
        try:
            changes = self._supervisor.add([each.chain for each in due if each.chain], watch=False)
        except InputError as error:
            if len(due) > 1:
                for each in due:
                    self._apply([each])
            else:
                LOG.error("port chain %s: %s", _id(due[0]), error)
                # The switch's own words may name its paths and other tenants' chains.
                cause = "the switch refused it" if isinstance(error, SwitchError) else error.cause
                retry_at = time.monotonic() + _RETRY_SECONDS
                self._failed[_id(due[0])] = due[0].revision, retry_at, cause
            return
        for each, change in zip(due, changes, strict=True):
            self._running[_id(each)] = each
            self._failed.pop(_id(each), None)
            costs = (
                f"{f.function}: {f.message}" for f in change.plan.findings if f.kind == "no-plugin"
            )
            kept = (
                f"{name} is not offloaded: {COULD_COLLIDE}" for name in change.plan.host.untracked
            )
            self._slower[_id(each)] = "; ".join([*costs, *kept])

    def _failure(self, each: Prepared) -> str | None:
        revision, _, cause = self._failed.get(_id(each), ("", 0.0, ""))
        return each.problem if each.chain is None else cause if revision == each.revision else None

    def _steered(self) -> Iterator[Steered]:
        for _, each in sorted(self._prepared.items()):
            yield replace(each.steered, modes=None) if self._failure(each) else each.steered

    def _remove_the_rest(self) -> None:
        anchored = self._anchored()
        for identity in self._running.keys() - anchored.keys():
            self._supervisor.remove(self._running.pop(identity).steered.layout.chain.name)
        for known in (self._failed, self._slower):
            for identity in known.keys() - anchored.keys():
                del known[identity]
        names = {each.steered.layout.chain.name for each in anchored.values()}
        records = bridge.read(self._switch).records
        for name in [*records]:
            if name not in names and records[name].ports[0] in self.ports.rows:
                delete(self._switch, name)
        # A program that could not be replaced still has its old ports.
        used = {*self._patches(), *(p for n in names & records.keys() for p in records[n].numbers)}
        used |= {ports.OUTLET.removesuffix("-int"), ports.TUNNEL} if self._prepared else set()
        stale = (
            row for name, row in self.ports.rows.items() if name.removesuffix("-int") not in used
        )
        ports.remove(self._switch, self._integration.switch, stale)
        self._tidy = not self._failed

    def states(self) -> dict[str, Report]:
        """Without counters, so it is cheap."""
        return {identity: self._state(each) for identity, each in self._prepared.items()}

    def _state(self, each: Prepared) -> Report:
        layout = each.steered.layout
        if failure := self._failure(each):
            return Report(
                _id(each), each.revision, State.ERROR, f"{failure}; its traffic is dropped"
            )
        idle = {
            link.port.id: link.group
            for link in layout.links
            if link.port
            and link.group
            and link.port.host == self._name
            and link.port.id not in self.ports.vlans
        }
        reasons = [f"port {port} of {group.name} is not up" for port, group in idle.items()]
        cut = any(not group.tap and len(group.pairs) == 1 for group in idle.values())
        reasons += filter(None, (each.problem, self._slower.get(_id(each))))
        state = State.ERROR if cut else State.DEGRADED if reasons else State.ACTIVE
        anchored = _id(each) in self._running
        if anchored and layout.serial_because:
            reasons.append(f"it runs serially, since {layout.serial_because}")
        return Report(
            _id(each), each.revision, state, "; ".join(reasons), each.plan if anchored else None
        )

    def with_counters(self, reports: Mapping[str, Report]) -> Iterator[Report]:
        counted = (
            {each["name"]: each for each in status.status(self._switch)} if self._running else {}
        )
        for identity, report in reports.items():
            chain = self._running[identity].chain if identity in self._running else None
            found = counted.get(chain.policy.name) if chain else None
            if chain and found:
                report = replace(report, sizing=sizing.of(chain), counters=_counters(found))
                if report.state is State.ACTIVE and (down := _down(found)):
                    report = replace(report, state=State.DEGRADED, reason=down)
            yield report


def _id(prepared: Prepared) -> str:
    return prepared.steered.layout.chain.id


def _counters(found: Mapping[str, Any]) -> dict[str, Any]:
    functions = {each["name"]: each["packets"] for each in found["functions"]}
    return {"entered": found["entered"], "functions": functions}


def _down(found: Mapping[str, Any]) -> str:
    failing = (
        f["name"] for f in found["functions"] if any(i["state"] == "down" for i in f["instances"])
    )
    return "; ".join(f"a port pair of {name} does not answer" for name in failing)
