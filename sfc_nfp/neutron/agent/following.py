"""With `backend = odl`: the server has OpenDaylight write the programs, and the agent waits."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

from sfc_nfp.chain import Chain
from sfc_nfp.neutron.agent import programs
from sfc_nfp.neutron.agent.prepared import Prepared
from sfc_nfp.neutron.agent.programs import Outcome
from sfc_nfp.neutron.description import Handover
from sfc_nfp.odl import link
from sfc_nfp.odl.client import Client
from sfc_nfp.odl.follower import Follower
from sfc_nfp.remote import bundle
from sfc_nfp.settings import Settings
from sfc_nfp.switch.apply import Change, delete
from sfc_nfp.switch.client import Switch


class Following:
    """The `Programs` of such a host. Use as a context manager, and call it holding `changing`."""

    def __init__(
        self,
        host: str,
        switch: Switch,
        settings: Settings,
        changing: threading.Lock,
        wake: Callable[[], None],
    ) -> None:
        self._switch, self._wake = switch, wake
        self._slower: dict[str, str] = {}
        self._handovers: dict[str, tuple[Prepared, Handover]] = {}
        named = replace(settings, odl_switch=settings.odl_switch or host)
        self._follower = Follower(
            switch, named, Client.of(settings), changing=changing, applied=self._applied
        )

    def __enter__(self) -> Self:
        self._follower.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._follower.__exit__()

    def apply(self, new: Sequence[Prepared], updates: Sequence[Prepared]) -> dict[str, Outcome]:
        committed = link.revisions(self._switch)
        return {
            each.id: Outcome(slower=self._slower.get(each.name, ""))
            for each in (*new, *updates)
            if committed.get(each.name) == each.revision
        }

    def handover(self, chain: Prepared) -> Handover:
        if chain.name not in self._handovers or self._handovers[chain.name][0] is not chain:
            self._handovers[chain.name] = chain, Handover(self._follower.name, document(chain))
        return self._handovers[chain.name][1]

    def release(self, name: str) -> None:
        self._slower.pop(name, None)
        self._handovers.pop(name, None)

    def delete(self, names: set[str]) -> set[str]:
        """Only a program from before the host followed OpenDaylight is the agent's to delete."""
        if own := names - link.revisions(self._switch).keys():
            delete(self._switch, *own)
        return own

    def down(self, name: str) -> set[str]:
        return programs.down(self._follower.supervisor, name)

    def _applied(self, change: Change) -> None:
        self._slower[change.plan.policy.name] = programs.slower(change)
        self._wake()


def document(prepared: Prepared) -> dict[str, Any]:
    """The chain file that gives `prepared.chain`, which has been cut down to its share."""
    assert prepared.chain, "only an anchored chain has a program"
    policy, written = prepared.chain.policy, prepared.layout.document()
    for key in ("classifier", "arrival_rate"):
        written.pop(key, None)
    written |= {"moves": sorted(each.value for each in policy.moves), "shadow": policy.shadow}
    written |= {"speculate": policy.speculate, "reorder": policy.reorder}
    written["functions"] = [_function(each, prepared.chain) for each in written["functions"]]
    return written


def _function(keys: dict[str, Any], chain: Chain) -> dict[str, Any]:
    name = keys["name"]
    table = keys.get("conntrack", {}) | {"size": chain.deployments[name].conntrack.size}
    return bundle.renamed(keys, lambda path: path.removeprefix(f"{name}/")) | {"conntrack": table}
