"""The latency that a chain adds, in series and for each class of its plan, by the queue model.

The switch's own work on a packet is not in the model, so a class that waits for nothing comes to 0.
A function that a class waits for is taken to get all the traffic that reaches its place.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from nfp_analyzer.errors import InputError
from nfp_analyzer.function import Function
from nfp_analyzer.joins import saving
from nfp_analyzer.plan import Move, Plan, TrafficClass
from nfp_analyzer.ways import longest
from nfp_queueing import delay
from nfp_queueing.delay import Delay
from nfp_queueing.models import ModelError
from nfp_queueing.sizing import Dispatch
from sfc_nfp.sizing import needs
from sfc_nfp.sizing.demand import Station, Traffic

ASSUMED_UTILISATION = 0.5
"""Of the slowest function, where the arrival rate is not given."""


@dataclass(frozen=True, slots=True)
class Visit:
    """Mean seconds, and the distribution of their sum."""

    hop: float
    work: float
    queue: float
    utilisation: float
    total: Delay


@dataclass(frozen=True, slots=True)
class Prediction:
    """Mean seconds, one way."""

    arrival_rate: float | None
    """None: no function has a service rate, so there are no queues."""
    visits: Mapping[str, Visit]
    serial: float
    classes: tuple[float, ...]
    way: tuple[str, ...]
    """The functions that `serial` waits for: in a graph, those of its longest path."""


class Loaded:
    """A plan's functions under one load. A way through one that is overloaded has no delay."""

    def __init__(
        self,
        plan: Plan,
        stations: Iterable[Station],
        traffic: Traffic,
        dispatch: Dispatch | None = None,
    ) -> None:
        self._host = plan.host
        self._traffic = traffic
        self._dispatch = dispatch
        self._random = np.random.default_rng(0)
        self._functions = {f.name: f for f in plan.written.functions if f.visited}
        self.way = tuple(f.name for f in longest(plan.written) if f.visited)
        self.visits: dict[str, Visit] = {}
        self.overloads: dict[str, ModelError] = {}
        rated = {each.name: each for each in stations}
        for name, function in self._functions.items():
            try:
                self.visits[name] = self._visit(function, rated.get(name))
            except ModelError as error:
                self.overloads[name] = error

    def serial(self) -> Delay | None:
        return self._through([(name,) for name in self.way])

    def planned(self, traffic: TrafficClass) -> Delay | None:
        """A reader behind a window adds nothing while it keeps up, and then paces the traffic."""
        behind = (name for name in traffic.moved(Move.MIRROR) if name in self.overloads)
        if any(not self._functions[name].best_effort for name in behind):
            return None
        return self._through(traffic.stages)

    def _through(self, stages: Iterable[tuple[str, ...]]) -> Delay | None:
        total = delay.fixed(0)
        for names in stages:
            if any(name in self.overloads for name in names):
                return None
            total += self._stage(names)
        return total

    def _stage(self, names: tuple[str, ...]) -> Delay:
        branches = [self.visits[name].total for name in names]
        if len(names) == 1:
            return branches[0]
        if self._host.shared_cores:
            saved = saving([self._functions[name] for name in names], self._host)
            return sum(branches, delay.fixed(-saved))
        utilisation = fmean(self.visits[name].utilisation for name in names)
        cost = delay.fixed(self._host.join_cost * len(names))
        return delay.fork_join(branches, utilisation) + cost

    def _visit(self, function: Function, station: Station | None) -> Visit:
        hop, held = self._host.hop_cost, function.latency or 0.0
        if station is None:
            return Visit(hop, held, 0.0, 0.0, delay.fixed(hop + held))
        whole = needs.load_of(station, self._traffic.at(station.name))
        dispatch = self._dispatch or needs.dispatch_of(station)
        # Instances of one weight behave alike.
        weights, total = sorted(set(station.weights), reverse=True), sum(station.weights)
        loads = [whole.part(each / total) for each in weights]
        states = [dispatch.state(each, station.workers) for each in loads]
        inside = delay.mixture(
            [delay.sojourn(*each, self._random) for each in zip(loads, states, strict=True)],
            [each * station.weights.count(each) for each in weights],
            self._random,
        )
        service = 1 / station.service_rate
        work = max(held, service)
        whole_visit = inside + delay.fixed(hop + work - service)
        return Visit(hop, work, inside.mean - service, states[0].utilisation, whole_visit)


def predict(
    plan: Plan, arrival_rate: float | None = None, stations: Iterable[Station] | None = None
) -> Prediction:
    """Without `stations`, each function has one worker, with exponential service."""
    functions = {each.name: each for each in plan.written.functions if each.visited}
    if stations is None:
        stations = (Station(k, f.service_rate) for k, f in functions.items() if f.service_rate)
    stations = [each for each in stations if each.name in functions]
    capacity = min((each.capacity for each in stations), default=None)
    arrival_rate = capacity and (arrival_rate or ASSUMED_UTILISATION * capacity)
    loaded = Loaded(plan, stations, Traffic(arrival_rate or 0))
    for name, error in loaded.overloads.items():
        raise InputError(f"{name}: {error}", functions[name].origin)
    delays = [loaded.serial(), *map(loaded.planned, plan.classes)]
    serial, *classes = (each.mean for each in delays if each)
    return Prediction(arrival_rate, loaded.visits, serial, tuple(classes), loaded.way)
