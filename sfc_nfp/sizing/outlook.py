"""A chain's predicted latency, with the workers that it has and with those that it needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from nfp_analyzer.plan import Plan
from nfp_queueing.delay import Delay
from nfp_queueing.sizing import Dispatch
from sfc_nfp import chart
from sfc_nfp.prediction import Loaded
from sfc_nfp.sizing.demand import Station, Traffic
from sfc_nfp.sizing.needs import Need

AS_IT_IS, AS_SIZED = "as it is", "as sized"
_LOADS = [step / 100 for step in (*range(1, 80, 4), *range(80, 96))]
"""Shares of a capacity, closer together where the curve bends."""


@dataclass(frozen=True, slots=True)
class Outlook:
    plan: Plan
    needs: Sequence[Need]
    traffic: Traffic
    dispatch: Dispatch | None

    def loaded(self) -> dict[str, Loaded]:
        return {case: self._at(each, self.traffic.rate) for case, each in self._cases().items()}

    def plot(self) -> chart.Chart:
        """The plan's line is for its main class."""
        panels = [
            chart.Panel(case, [*self._lines(stations)], {"this load": self.traffic.rate})
            for case, stations in self._cases().items()
        ]
        title = f"Predicted latency of {self.plan.policy.name}"
        return chart.Chart(title, "packets a second", "µs in functions, one way", panels)

    def _cases(self) -> dict[str, list[Station]]:
        present = [each.station for each in self.needs]
        sized = [replace(each.station, workers=each.sizing.state.servers) for each in self.needs]
        return {AS_IT_IS: present} | ({AS_SIZED: sized} if sized != present else {})

    def _at(self, stations: list[Station], rate: float) -> Loaded:
        return Loaded(self.plan, stations, replace(self.traffic, rate=rate), self.dispatch)

    def _lines(self, stations: list[Station]) -> Iterator[chart.Line]:
        def way(loaded: Loaded, planned: bool) -> Delay | None:
            return loaded.planned(self.plan.classes[0]) if planned else loaded.serial()

        reached = {each: self.traffic.at(each.name) / self.traffic.rate for each in stations}
        limits = sorted({each.capacity / share for each, share in reached.items() if share})
        for name, colour, planned in (("serial", chart.SERIAL, False), ("plan", chart.PLAN, True)):
            if planned and not self.plan.classes:
                continue
            fatal = (x for x in limits if not way(self._at(stations, x * 1.001), planned))
            limit = next(fatal, max([self.traffic.rate, *limits]))
            delays = {
                share * limit: found
                for share in _LOADS
                if (found := way(self._at(stations, share * limit), planned))
            }
            means = {rate: each.mean * 1e6 for rate, each in delays.items()}
            tails = {rate: each.percentile(99) * 1e6 for rate, each in delays.items()}
            yield chart.Line(f"{name}, mean", means, colour)
            yield chart.Line(f"{name}, 99th percentile", tails, colour, dashed=True)
