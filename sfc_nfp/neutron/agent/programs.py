"""Puts the programs of the chains that this host anchors into its switch."""

import shutil
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from oslo_log import log

from nfp_analyzer.errors import InputError
from sfc_nfp.neutron.agent.prepared import Prepared
from sfc_nfp.neutron.description import Handover
from sfc_nfp.supervisor.supervisor import Supervisor
from sfc_nfp.switch import handover
from sfc_nfp.switch.apply import Change, delete
from sfc_nfp.switch.client import SwitchError

LOG = log.getLogger(__name__)

_NAT_STAYS = (
    "is not offloaded, since the switch does not know which ports its open connections have; "
    "to move it all the same, set the plan's move_nat"
)


class Outcome(NamedTuple):
    failure: str = ""
    slower: str = ""
    """Why it runs, but not as planned."""


class Programs(Protocol):
    """For one thread. Names are those in the switch."""

    def apply(self, new: Sequence[Prepared], updates: Sequence[Prepared]) -> dict[str, Outcome]:
        """By id. Those left out have to wait, and are given again."""

    def handover(self, chain: Prepared) -> Handover | None:
        """What the server needs, if it is the server that has the program written."""

    def release(self, name: str) -> None:
        """The host no longer runs it."""

    def delete(self, names: set[str]) -> set[str]:
        """Of released chains, as one change, since new chains wait for it. Those that have gone."""

    def down(self, name: str) -> set[str]:
        """Its functions that have a pair which does not answer."""


class Direct:
    """The agent writes them itself.

    An update may wait for a tenant's functions to empty, and holds the traffic of all that go in
    with it. So projects take turns, and a chain that may have spoilt a batch goes in alone.
    """

    def __init__(self, supervisor: Supervisor, wake: Callable[[], None]) -> None:
        self._supervisor, self._wake = supervisor, wake
        self._supervised: set[str] = set()
        self._suspects: set[str] = set()
        self._served: dict[str, float] = {}

    def apply(self, new: Sequence[Prepared], updates: Sequence[Prepared]) -> dict[str, Outcome]:
        outcomes = self._batch([each for each in new if each.name not in self._suspects])
        waiting = [*updates, *(each for each in new if each.id not in outcomes)]
        outcomes |= self._batch(self._turn(waiting))
        if len(outcomes) < len(new) + len(updates):
            self._wake()
        return outcomes

    def _turn(self, waiting: Sequence[Prepared]) -> list[Prepared]:
        if not waiting:
            return []
        project = min(map(_project, waiting), key=lambda each: self._served.get(each, 0))
        self._served[project] = time.monotonic()
        its = [each for each in waiting if _project(each) == project]
        return [each for each in its if each.name not in self._suspects] or its[:1]

    def _batch(self, due: Sequence[Prepared]) -> dict[str, Outcome]:
        try:
            changes = self._add(due) if due else []
        except Exception as error:
            self._suspects |= {each.name for each in due}
            return {due[0].id: Outcome(_cause(due[0], error))} if len(due) == 1 else {}
        self._suspects -= {each.name for each in due}
        return {e.id: Outcome(slower=slower(c)) for e, c in zip(due, changes, strict=True)}

    def _add(self, due: Sequence[Prepared]) -> list[Change]:
        chains = []
        for each in due:
            assert each.chain and each.running, "only an anchored chain has a program"
            handover.remember(each.chain.policy, each.running)
            chains.append(each.chain)
        changes = self._supervisor.add(chains, watch=False)
        self._supervised |= {each.name for each in due}
        for at, each in enumerate(due):
            # Only now, since `force` would also have gone past a function that is not empty.
            if changes[at].plan.host.untracked and each.layout.chain.plan.move_nat:
                [changes[at]] = self._supervisor.add([chains[at]], watch=False, force=True)
        return changes

    def handover(self, chain: Prepared) -> None:
        return None

    def release(self, name: str) -> None:
        self._suspects.discard(name)
        if name in self._supervised:
            self._supervised.remove(name)
            self._supervisor.remove(name)

    def delete(self, names: set[str]) -> set[str]:
        delete(self._supervisor.switch, *names)
        for name in names:
            shutil.rmtree(self._supervisor.events.history.journal(name).folder, ignore_errors=True)
        return names

    def down(self, name: str) -> set[str]:
        return down(self._supervisor, name)


def _project(chain: Prepared) -> str:
    return chain.layout.chain.project_id


def _cause(chain: Prepared, error: Exception) -> str:
    """For its tenant. The switch's own words may name its paths and other tenants' chains."""
    expected = isinstance(error, InputError)
    LOG.error("port chain %s: %s", chain.id, error, exc_info=not expected)
    if isinstance(error, InputError):
        return "the switch refused it" if isinstance(error, SwitchError) else error.cause
    return "it could not be applied; the agent's log has the cause"


def down(supervisor: Supervisor, name: str) -> set[str]:
    return {v.function for v in supervisor.verdicts if v.chain == name and v.down}


def slower(change: Change) -> str:
    costs = (f"{f.function}: {f.message}" for f in change.plan.findings if f.kind == "no-plugin")
    kept = (f"{name} {_NAT_STAYS}" for name in sorted(change.plan.host.untracked))
    return "; ".join([*costs, *kept])
