"""What the queue model says of a lab's chain, from calibration alone."""

from collections.abc import Mapping
from dataclasses import replace

from nfp_analyzer.plan import Host
from nfp_analyzer.planner import plan
from nfp_queueing.sizing import Dispatch
from sfc_nfp.chain import Chain
from sfc_nfp.lab.bench.calibration import Calibration
from sfc_nfp.lab.bench.samples import Sample
from sfc_nfp.lab.bench.signatures import Coverage
from sfc_nfp.prediction import Loaded
from sfc_nfp.sizing.demand import Station, Traffic


class Model:
    """Of a chain's main class. The time with no functions is measured, and added."""

    def __init__(self, chain: Chain, measured: Mapping[str, Calibration], bare_us: float) -> None:
        functions = chain.policy.functions
        self._measured = {each.name: measured[each.name] for each in functions}
        timed = tuple(replace(each, latency=measured[each.name].latency) for each in functions)
        host = Host(hop_cost=sum(x.hop_cost for x in self._measured.values()) / len(functions))
        # The moves must be those that the lab ran, whatever these times would make the planner do.
        planned = plan(chain.policy, replace(host, shared_cores=True))
        self._plan = replace(planned, written=replace(planned.written, functions=timed))
        self._bare_us = bare_us

    def at(self, rate: float, workers: int = 1, *, exponential: bool = False) -> Sample | None:
        """None: overloaded."""
        stations = [
            Station(name, each.service_rate, 1 if exponential else each.variability, workers)
            for name, each in self._measured.items()
        ]
        loaded = Loaded(self._plan, stations, Traffic(rate), Dispatch.SHARED)
        if not (delay := loaded.planned(self._plan.classes[0])):
            return None
        times = {"mean": delay.mean, "p50": delay.percentile(50), "p99": delay.percentile(99)}
        values = {f"{name}_us": self._bare_us + each * 1e6 for name, each in times.items()}
        return Sample(values, Coverage())
