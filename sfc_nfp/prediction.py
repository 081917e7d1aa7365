"""The latency that a chain adds, in series and for each class of its plan, by the cost model.

The switch's own work on a packet is not in the model, so a class that waits for nothing comes to 0.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from nfp_analyzer.errors import InputError
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.joins import saving
from nfp_analyzer.plan import Plan
from nfp_queueing.models import Load, ModelError, mmc

ASSUMED_UTILISATION = 0.5
"""Of the slowest function, where the arrival rate is not given."""


@dataclass(frozen=True, slots=True)
class Visit:
    """Seconds."""

    hop: float
    work: float
    queue: float

    @property
    def total(self) -> float:
        return self.hop + self.work + self.queue


@dataclass(frozen=True, slots=True)
class Prediction:
    """Mean seconds, one way."""

    arrival_rate: float | None
    """None: no function has a service rate, so there are no queues."""
    visits: Mapping[str, Visit]
    serial: float
    classes: tuple[float, ...]


def predict(plan: Plan, arrival_rate: float | None = None) -> Prediction:
    functions = {each.name: each for each in plan.written.functions if each.mode is not Mode.TAP}
    rates = [each.service_rate for each in functions.values() if each.service_rate]
    arrival_rate = (arrival_rate or ASSUMED_UTILISATION * min(rates)) if rates else None
    visits = {name: _visit(each, plan, arrival_rate) for name, each in functions.items()}

    def stage(names: tuple[str, ...]) -> float:
        saved = saving([functions[name] for name in names], plan.host) if len(names) > 1 else 0
        in_turn = sum(visits[name].hop + visits[name].work for name in names)
        return in_turn - saved + max(visits[name].queue for name in names)

    return Prediction(
        arrival_rate,
        visits,
        sum(each.total for each in visits.values()),
        tuple(sum(map(stage, traffic.stages)) for traffic in plan.classes),
    )


def _visit(function: Function, plan: Plan, arrival_rate: float | None) -> Visit:
    busy = queue = 0.0
    if function.service_rate and arrival_rate:
        busy = 1 / function.service_rate
        try:
            queue = mmc(Load(arrival_rate, function.service_rate), 1).mean_wait_s
        except ModelError as error:
            raise InputError(f"{function.name}: {error}", function.origin) from error
    return Visit(plan.host.hop_cost, max(function.latency or 0.0, busy), queue)
