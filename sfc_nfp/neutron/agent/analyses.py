"""Prepares the chains, so that no project's rules hold up another's chains or harm the agent."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from nfp_analyzer.plan import Host
from sfc_nfp.neutron import confine
from sfc_nfp.neutron.agent.prepared import Prepared, blocked, prepare
from sfc_nfp.neutron.description import PortChain

SECONDS, MEMORY_MIB = 60, 2048
_WORKERS = 2
_FEW_MATCHES = 64
_RETRY_SECONDS = 600
_IDLE_SECONDS = 2


class Analyses:
    """For one thread. `wake` is called from another, when a chain has become ready."""

    def __init__(self, name: str, host: Host, wake: Callable[[], None]) -> None:
        self._name, self._host, self._wake = name, host, wake
        self._workers = ThreadPoolExecutor(_WORKERS, "sfc-nfp-analysis")
        self._jobs: dict[str, Future[list[Prepared]]] = {}
        """Each project has one at a time."""
        self._ready: dict[str, Prepared] = {}
        self._retries: dict[str, float] = {}
        """By revision. A limit of time may have been passed only because the host was busy."""
        self._waiting: confine.Child | None = None
        self._busy_at = time.monotonic()

    def ready(self, described: Mapping[str, PortChain]) -> Mapping[str, Prepared]:
        """Those of the chains that are. The rest are under way."""
        for project in [project for project, job in self._jobs.items() if job.done()]:
            self._ready |= {each.id: each for each in self._jobs.pop(project).result()}
        revisions = {each.revision for each in described.values()}
        self._ready = {i: each for i, each in self._ready.items() if each.revision in revisions}
        projects: dict[str, list[PortChain]] = {}
        for chain in described.values():
            now = time.monotonic()
            if chain.id in self._ready and now <= self._retries.get(chain.revision, now):
                continue
            self._busy_at = now
            if _is_slight(chain):
                [self._ready[chain.id]] = prepare([chain], self._name, self._host)
            elif chain.project_id not in self._jobs:
                self._retries.pop(chain.revision, None)
                projects.setdefault(chain.project_id, []).append(chain)
        for project, chains in projects.items():
            child, self._waiting = self._waiting, None
            self._jobs[project] = self._workers.submit(self._confined, chains, child)
            self._jobs[project].add_done_callback(lambda _: self._wake())
        if not self._waiting and time.monotonic() > self._busy_at + _IDLE_SECONDS:
            self._waiting = confine.Child(prepare.__module__)
        return self._ready

    def _confined(
        self, chains: Sequence[PortChain], waiting: confine.Child | None = None
    ) -> list[Prepared]:
        child = waiting if waiting and waiting.alive else confine.Child()
        try:
            return child.call(
                prepare, chains, self._name, self._host, seconds=SECONDS, memory=MEMORY_MIB
            )
        except confine.Failed as error:
            if len(chains) > 1:
                return [each for chain in chains for each in self._confined([chain])]
            self._retries[chains[0].revision] = time.monotonic() + _RETRY_SECONDS
            return [blocked(chains[0], str(error))]


def _is_slight(chain: PortChain) -> bool:
    """Whether the work for it has a small bound."""
    for group in chain.groups:
        if group.profile and (group.profile.files or "watches" in group.profile.settings):
            return False
        if any("port" in key for side in group.n_tuple_mapping.values() for key in side):
            return False
    return sum(len(each.matches) for each in chain.classifiers) <= _FEW_MATCHES
