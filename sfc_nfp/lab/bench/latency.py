"""`bench latency`: one chain four ways, and with each move alone, on the same ports and cores."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from nfp_analyzer.plan import Move, Plan
from nfp_analyzer.planner import plan
from sfc_nfp import chainfile
from sfc_nfp.chain import Chain
from sfc_nfp.lab.bench import poisson, tools, ways, workloads
from sfc_nfp.lab.bench.rig import HOST, Progress, Rig, rig
from sfc_nfp.lab.bench.samples import Result, Sample, in_turn, machine
from sfc_nfp.lab.bench.ways import AUTHORITATIVE, BARE, DEFAULT, SERIAL

ROUNDS = 4
RATES = {f"sockperf {rate}/s": rate for rate in (2000, 10_000)}
LOADED, QPERF, IPERF = "poisson", "qperf", "iperf3"
_LOAD = 0.8


def run(chain: Path | None, rounds: int, seed: int, progress: Progress) -> Result:
    def make_chain(folder: Path) -> Chain:
        return chainfile.load(chain) if chain else workloads.nat_firewall_ids(folder, seed)

    result = Result("latency", rounds, seed)
    with rig(make_chain, progress) as bench:
        lab = bench.lab
        result.machine = machine(lab)
        main = {
            BARE: ways.bare(lab),
            SERIAL: lab.serial(),
            DEFAULT: ways.default(lab),
            AUTHORITATIVE: ways.authoritative(lab),
        }
        alone, measured_as = _moves_alone(bench, main)
        qperf, iperf = tools.Qperf(bench), tools.Iperf(bench)
        progress("finding the serial chain's loss-free rate")
        bench.use(main[SERIAL])
        loss_free = poisson.loss_free_rate(bench, seed, progress)

        every = main | alone
        for number in range(rounds):
            loaded = partial(poisson.measure, bench, _LOAD * loss_free, seed + number)
            others: dict[str, Callable[[], Sample]] = {LOADED: loaded}
            others |= {QPERF: qperf.measure, IPERF: iperf.measure}
            tests = {way: paced(bench, every[way]) for way in in_turn(every, number)}
            for way, own in tests.items():
                progress(f"round {number + 1} of {rounds}: {way}")
                bench.use(every[way])
                for test, measure in ({**own, **others} if way in main else own).items():
                    result.record(test, way, measure())
        lab.check()

    result.figures = _figures(result, measured_as) | {"serial_loss_free_rate": loss_free}
    for move, way in measured_as.items():
        if way in main:
            result.notes.append(f"With {move} alone the plan is the {way} one, and is run once.")
    return result


def paced(bench: Rig, chain: Chain, label: str = "") -> dict[str, Callable[[], Sample]]:
    return {
        label + test: tools.Sockperf(bench, chain, rate).measure for test, rate in RATES.items()
    }


def _moves_alone(bench: Rig, main: dict[str, Chain]) -> tuple[dict[str, Chain], dict[Move, str]]:
    """The further ways to run, and for each move that the planner uses, the way that shows it."""
    default = _treatments(plan(main[DEFAULT].policy, HOST))
    alone, measured_as = {}, {}
    for move in (each for each in Move if each in bench.lab.chain.policy.moves):
        variant = ways.authoritative(bench.lab, [move])
        planned = plan(variant.policy, HOST)
        if not any(traffic.moved(move) for traffic in planned.classes):
            continue
        if _treatments(planned) == default:
            measured_as[move] = DEFAULT
        else:
            measured_as[move] = f"{move} alone"
            alone[measured_as[move]] = variant
    return alone, measured_as


def _treatments(planned: Plan) -> set[object]:
    return {(each.direction, each.stages, *map(each.moved, Move)) for each in planned.classes}


def _figures(result: Result, measured_as: dict[Move, str]) -> dict[str, float]:
    def gain(way: str) -> float:
        return min(result.ratio(test, "p50_us", SERIAL, way) for test in RATES)

    figures = {
        "end_to_end_gain": gain(AUTHORITATIVE),
        "overhead": max(result.ratio(test, "p50_us", AUTHORITATIVE, BARE) for test in RATES),
        "default_gain": gain(DEFAULT),
        "loaded_gain": result.ratio(LOADED, "p50_us", SERIAL, AUTHORITATIVE),
    }
    timed = (series for (test, _), series in result.series.items() if test != IPERF)
    if shares := [share for series in timed for share in series.shares()]:
        figures["ids_coverage"] = min(shares)
    return figures | {f"{move}_gain": gain(way) for move, way in measured_as.items()}
