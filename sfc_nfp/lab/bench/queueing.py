"""`bench queueing`: the model against the delay and the loss of real queues.

Each round calibrates a function with bursts, and then predicts Poisson runs from that alone.
"""

import sys
from pathlib import Path
from statistics import median

import yaml

from nfp_analyzer.fields import Protocol
from nfp_queueing.models import Load, mmck_loss
from nfp_queueing.sizing import Dispatch, size
from sfc_nfp import chainfile, chart
from sfc_nfp.chain import Chain
from sfc_nfp.lab.bench import oneway, services, ways
from sfc_nfp.lab.bench.calibration import Calibration, calibrate
from sfc_nfp.lab.bench.predicted import Model
from sfc_nfp.lab.bench.rig import Progress
from sfc_nfp.lab.bench.samples import Result, Sample, machine
from sfc_nfp.lab.bench.timing import timing_lab
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.lifetime import scratch_folder

ROUNDS = 3
LOADS = (0.3, 0.5, 0.7, 0.85)
SECONDS = 2.0
"""Of one run. Calibration and the rings take multiples of it."""
LOSS = 1e-4

_SERVICE = 250e-6
_AMPLE_RING = 4096
_SMALL_RING = 16
_VARIABILITIES = {"exponential": 1, "constant": 0}
_TITLES = {name: f"{name} service (synthetic)" for name in _VARIABILITIES}
_RING = size(Load(max(LOADS), 1), Dispatch.SHARED, servers=1, loss=LOSS).ring_size
_RINGS = {"ring": (_RING, 5.0), "small_ring": (_SMALL_RING, 1.0)}
"""Frames, and the length of a run. The small one shows that a full ring does drop."""
_RING_TEST = f"rings at {max(LOADS):.0%} load (synthetic)"


def run(rounds: int, seed: int, progress: Progress) -> Result:
    result = Result("queueing", rounds, seed)
    with scratch_folder() as folder, timing_lab(_chain(folder, seed), progress) as lab:
        result.machine = machine(lab)
        [port] = services.open_ports(lab, Protocol.UDP, 1)
        for number in range(rounds):
            lab.apply(ways.bare(lab))
            bare = _run(lab, port, 2000, SECONDS / 4, seed + number)
            measured = {}
            for name in _TITLES:
                progress(f"round {number + 1} of {rounds}: {_TITLES[name]}")
                measured[name] = calibrate(lab, name, 1.5 * SECONDS)
                _delays(result, lab, port, name, measured[name], bare, seed + number)
            progress(f"round {number + 1} of {rounds}: {_RING_TEST}")
            rate = max(LOADS) * measured["exponential"].service_rate
            for name, (frames, length) in _RINGS.items():
                lab.apply(lab.variant(moves=(), only=[name]))
                sample = _run(lab, port, rate, length * SECONDS, seed + number)
                result.record(_RING_TEST, f"{frames} frames", sample)
        lab.check()

    result.figures = {
        "model_error": median(_errors(result, "mean_us")),
        "worst_model_error": max(_errors(result, "mean_us")),
        "p99_model_error": median(_errors(result, "p99_us")),
    }
    for name, (frames, _) in _RINGS.items():
        counts = result.series[_RING_TEST, f"{frames} frames"].rounds()
        result.figures |= {
            f"{name}_size": frames,
            f"{name}_loss": sum(counts["lost"]) / sum(counts["sent"]),
            f"{name}_loss_predicted": mmck_loss(Load(max(LOADS), 1), 1, frames),
        }
    result.notes += [
        f"The synthetic functions sleep {_SERVICE * 1e6:g} µs a packet on average, behind a real "
        "receive ring. `bench paper` sets the model beside real functions.",
    ]
    return result


def plot(result: Result) -> chart.Chart:
    def line(test: str, way: str, colour: int) -> chart.Line:
        points = {100 * x: result.series[test, _way(x, way)].median("mean_us") for x in LOADS}
        return chart.Line(way, points, colour, way == "predicted", way == "measured")

    panels = [
        chart.Panel(test, [line(test, "measured", chart.PLAN), line(test, "predicted", chart.GREY)])
        for test in _TITLES.values()
    ]
    return chart.Chart("The queue model in the lab", "load, %", "mean µs, one way", panels)


def _delays(
    result: Result, lab: Lab, port: int, name: str, found: Calibration, bare: Sample, seed: int
) -> None:
    alone = lab.variant(moves=(), only=[name])
    lab.apply(alone)
    model = Model(alone, {name: found}, bare.values["p50_us"])
    for load in LOADS:
        rate = load * found.service_rate
        predicted = model.at(rate)
        assert predicted
        measured = _run(lab, port, rate, SECONDS, seed)
        result.record(_TITLES[name], _way(load, "measured"), measured)
        result.record(_TITLES[name], _way(load, "predicted"), predicted)


def _run(lab: Lab, port: int, rate: float, seconds: float, seed: int) -> Sample:
    with oneway.flows(lab, str(lab.target()), port) as over:
        return oneway.measure(over, rate, seconds, seed, plant=False)


def _way(load: float, way: str) -> str:
    return f"{load:.0%} {way}"


def _errors(result: Result, value: str) -> list[float]:
    """For each function and load, as a share of the measured value."""
    return [
        abs(result.ratio(_TITLES[name], value, _way(x, "predicted"), _way(x, "measured")) - 1)
        for name in _TITLES
        for x in LOADS
    ]


def _chain(folder: Path, seed: int) -> Chain:
    def worker(name: str, variability: int, frames: int) -> dict[str, object]:
        arguments = map(str, (_SERVICE, variability, frames, f"{seed}{frames}"))
        command = [sys.executable, "-m", "sfc_nfp.lab.bench.worker", *arguments]
        return {"name": name, "kind": "probe", "lab": {"command": command}}

    functions = [worker(name, each, _AMPLE_RING) for name, each in _VARIABILITIES.items()]
    functions += (worker(name, 1, frames) for name, (frames, _) in _RINGS.items())
    (folder / "chain.yaml").write_text(yaml.safe_dump({"name": "bench", "functions": functions}))
    return chainfile.load(folder / "chain.yaml")
