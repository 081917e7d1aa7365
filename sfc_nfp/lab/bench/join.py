"""`bench join`: the mirror's window at full speed, and the join."""

from collections.abc import Callable, Mapping
from functools import partial

from nfp_analyzer.plan import Move, Plan
from sfc_nfp.chain import Chain
from sfc_nfp.lab.bench import bulk, tools, ways, workloads
from sfc_nfp.lab.bench.latency import paced
from sfc_nfp.lab.bench.rig import Progress, Rig, rig
from sfc_nfp.lab.bench.samples import Result, Sample, in_turn, machine
from sfc_nfp.lab.bench.ways import AUTHORITATIVE, BARE, DEFAULT, SERIAL
from sfc_nfp.plugin.build import join_ns_per_copy

ROUNDS = 5
_STREAMS = {"1 TCP stream": 1, "32 TCP streams": 32}
_WAITING = "four waiting functions (synthetic)"
_FILTERING = "firewall and IPS, "
_JOINED = "joined"
_Tests = Mapping[str, Callable[[], Sample]]


def run(rounds: int, seed: int, progress: Progress) -> Result:
    result = Result("join", rounds, seed)
    _saturate(result, progress)
    _wait(result, progress)
    _filter(result, progress)
    progress("timing the join alone")
    result.figures["join_ns_per_copy"] = join_ns_per_copy()
    result.notes.append(
        f"With {result.machine['cores']} cores, one of them the switch's, the planner is told that "
        "functions share a core: those that burn CPU cannot overlap."
    )
    return result


def _saturate(result: Result, progress: Progress) -> None:
    with rig(partial(workloads.nat_firewall_ids, seed=result.seed), progress) as bench:
        lab = bench.lab
        result.machine = machine(lab)
        variants = {
            SERIAL: lab.serial(),
            DEFAULT: ways.default(lab),
            AUTHORITATIVE: ways.authoritative(lab),
        }
        tests: _Tests = {
            test: partial(bulk.measure, bench, streams, result.seed)
            for test, streams in _STREAMS.items()
        }
        interleave(result, bench, variants, lambda _: tests, progress)
    runs = [(test, way) for test in tests for way in (DEFAULT, AUTHORITATIVE)]
    result.figures["saturated_coverage"] = min(min(result.series[run].shares()) for run in runs)
    for figure, way in (("saturated_gain", AUTHORITATIVE), ("saturated_default_gain", DEFAULT)):
        result.figures[figure] = min(result.ratio(test, "mbit_s", way, SERIAL) for test in tests)


def _wait(result: Result, progress: Progress) -> None:
    with rig(workloads.waiting_functions, progress) as bench:
        variants = {
            BARE: ways.bare(bench.lab),
            SERIAL: bench.lab.serial(),
            _JOINED: bench.lab.chain,
        }

        def tests(chain: Chain) -> _Tests:
            return {_WAITING: tools.Sockperf(bench, chain, None).measure}

        plans = interleave(result, bench, variants, tests, progress)
    bare, serial, joined = (result.series[_WAITING, way].median("p50_us") for way in variants)
    result.figures["four_branch_gain"] = (serial - bare) / (joined - bare)
    result.notes.append(
        f"The waiting functions are synthetic: each holds a packet for {workloads.HOLD * 1e6:g} µs "
        f"without using the CPU. {_verdict(plans[_JOINED])}"
    )


def _filter(result: Result, progress: Progress) -> None:
    with rig(partial(workloads.firewall_ips, seed=result.seed), progress) as bench:
        variants = {SERIAL: bench.lab.serial(), DEFAULT: bench.lab.chain}
        tests = partial(paced, bench, label=_FILTERING)
        plans = interleave(result, bench, variants, tests, progress)
    names = {test for test, _ in result.series if test.startswith(_FILTERING)}
    gains = (result.ratio(test, "p50_us", SERIAL, DEFAULT) for test in names)
    result.figures["real_chain_gain"] = min(gains)
    result.notes.append(f"The firewall and the IPS are the real ones. {_verdict(plans[DEFAULT])}")


def interleave(
    result: Result,
    bench: Rig,
    variants: Mapping[str, Chain],
    prepare: Callable[[Chain], _Tests],
    progress: Progress,
) -> dict[str, Plan]:
    plans = {}
    names = " → ".join(bench.lab.functions)
    for number in range(result.rounds):
        prepared = {way: prepare(variants[way]) for way in in_turn(variants, number)}
        for way, tests in prepared.items():
            progress(f"{names}, round {number + 1} of {result.rounds}: {way}")
            plans[way] = bench.use(variants[way])
            for test, measure in tests.items():
                result.record(test, way, measure())
    bench.lab.check()
    return plans


def _verdict(plan: Plan) -> str:
    joined = any(traffic.moved(Move.JOIN) for traffic in plan.classes)
    return "The planner joins them." if joined else "The planner keeps them serial."
