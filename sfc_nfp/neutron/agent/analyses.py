"""Prepares the chains, so that no project's rules hold up another's chains or harm the agent."""

import json
import time
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from oslo_log import log

from nfp_analyzer.errors import InputError
from nfp_analyzer.plan import Host
from sfc_nfp.neutron.agent import share, traffic
from sfc_nfp.neutron.agent.prepared import Order, Prepared, blocked, explain, prepare
from sfc_nfp.neutron.description import PortChain
from sfc_nfp.remote import confine

LOG = log.getLogger(__name__)

SECONDS, MEMORY_MIB = 60, 2048
_WORKERS = 2
_FEW_MATCHES = _FEW_ADDRESSES = 64
_SHORT_SETTINGS = 1024
_RETRY_SECONDS = 600
_IDLE_SECONDS = 2

_Terms = tuple[str, bool, bool]
"""The revision, whether the host has the plug-in, and whether the chain may have a watcher."""


class Analyses:
    """For one thread. `wake` is called from another, when a chain has become ready."""

    def __init__(
        self, name: str, host: Host, wake: Callable[[], None], *, zones: bool = True
    ) -> None:
        self._zones = zones
        self._name, self._host, self._wake = name, host, wake
        self._workers = ThreadPoolExecutor(_WORKERS, "sfc-nfp-analysis")
        self._jobs: dict[str, tuple[list[Order], Future[list[Prepared]]]] = {}
        """Each project has one at a time."""
        self._ready: dict[_Terms, Prepared] = {}
        self._plans: dict[_Terms, Future[Mapping[str, Any] | None]] = {}
        """Of those that are ready without one."""
        self._explainer = ThreadPoolExecutor(1, "sfc-nfp-findings")
        self._retries: dict[str, float] = {}
        """By revision. A limit of time may have been passed only because the host was busy."""
        self._waiting: confine.Child | None = None
        self._busy_at = time.monotonic()

    def ready(
        self, described: Mapping[str, PortChain], *, plugin: bool, later: Container[str] = ()
    ) -> Mapping[str, Prepared]:
        """Those of the chains that are, by id. The rest are under way.

        The revisions in `later` are left for the next call.
        """
        for project in [project for project, (_, job) in self._jobs.items() if job.done()]:
            given, job = self._jobs.pop(project)
            self._ready |= zip(map(_terms, given), job.result(), strict=True)
        orders = {_terms(each): each for each in self._orders(described, plugin)}
        self._ready = {terms: each for terms, each in self._ready.items() if terms in orders}
        slight: list[Order] = []
        projects: dict[str, list[Order]] = {}
        for terms, order in orders.items():
            chain, now = order.chain, time.monotonic()
            if terms in self._ready and now <= self._retries.get(chain.revision, now):
                continue
            self._busy_at = now
            if chain.revision in later:
                self._wake()
            elif _is_slight(chain):
                slight.append(order)
            elif chain.project_id not in self._jobs:
                self._retries.pop(chain.revision, None)
                projects.setdefault(chain.project_id, []).append(order)
        for project, given in projects.items():
            child, self._waiting = self._waiting, None
            job = self._workers.submit(self._confined, given, child)
            job.add_done_callback(lambda _: self._wake())
            self._jobs[project] = given, job
        if slight:
            self._ready |= zip(map(_terms, slight), prepare(slight, self._name), strict=True)
        self._explain(orders)
        if not self._waiting and time.monotonic() > self._busy_at + _IDLE_SECONDS:
            self._waiting = confine.Child(prepare.__module__)
        return {each.id: each for each in self._ready.values()}

    def plans(self) -> dict[str, Mapping[str, Any] | None]:
        """By revision, those that have come after their chains. None where that has failed."""
        return {terms[0]: job.result() for terms, job in self._plans.items() if job.done()}

    def _explain(self, orders: Mapping[_Terms, Order]) -> None:
        """Projects take turns."""
        for terms in self._plans.keys() - orders.keys():
            self._plans.pop(terms).cancel()
        busy = {orders[t].chain.project_id for t, job in self._plans.items() if not job.done()}
        for terms, each in self._ready.items():
            project = orders[terms].chain.project_id
            if each.anchored and not each.plan and terms not in self._plans and project not in busy:
                busy.add(project)
                self._plans[terms] = job = self._explainer.submit(_explained, orders[terms])
                job.add_done_callback(lambda _: self._wake())

    def _orders(self, described: Mapping[str, PortChain], plugin: bool) -> Iterator[Order]:
        host, shadows = replace(self._host, plugin=plugin), Counter[str]()
        for chain in sorted(described.values(), key=lambda chain: chain.number):
            shadows[chain.project_id] += chain.plan.shadow
            unwatched = chain.plan.shadow and shadows[chain.project_id] > share.MAX_WATCHERS
            yield Order(chain, host, not unwatched, self._zones)

    def _confined(
        self, orders: Sequence[Order], waiting: confine.Child | None = None
    ) -> list[Prepared]:
        child = waiting if waiting and waiting.alive else confine.Child()
        try:
            return child.call(prepare, orders, self._name, seconds=SECONDS, memory=MEMORY_MIB)
        except confine.Failed as error:
            if len(orders) > 1:
                return [each for order in orders for each in self._confined([order])]
            self._retries[orders[0].chain.revision] = time.monotonic() + _RETRY_SECONDS
            return [blocked(orders[0].chain, str(error))]


def _explained(order: Order) -> Mapping[str, Any] | None:
    try:
        return confine.call(explain, order, seconds=SECONDS, memory=MEMORY_MIB)
    except (InputError, OSError) as error:
        LOG.warning("port chain %s: its plan cannot be shown: %s", order.chain.id, error)
        return None


def _terms(order: Order) -> _Terms:
    return order.chain.revision, order.host.plugin, order.watched


def _is_slight(chain: PortChain) -> bool:
    """Whether the work for it has a small bound."""
    for group in chain.groups:
        if (profile := group.profile) and (
            profile.files
            or profile.settings.keys() & {"watches", "params"}
            or len(json.dumps(profile.settings)) > _SHORT_SETTINGS
        ):
            return False
        if any("port" in key for side in group.n_tuple_mapping.values() for key in side):
            return False
    matches = sum(len(each.matches) for each in chain.classifiers)
    return matches <= _FEW_MATCHES and traffic.address_count(chain) <= _FEW_ADDRESSES
