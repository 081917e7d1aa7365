"""`bench policy`: two owners' functions chained, against their pipelets merged in the switch."""

import time
from functools import partial
from pathlib import Path
from random import Random

from nfp_analyzer.merging import merge
from sfc_nfp.chain import Chain
from sfc_nfp.lab.bench import pipelets, placing, tools, ways, workloads
from sfc_nfp.lab.bench.latency import RATES
from sfc_nfp.lab.bench.rig import Progress, rig
from sfc_nfp.lab.bench.samples import Result, Sample, in_turn, machine
from sfc_nfp.lab.bench.signatures import Coverage

ROUNDS = 3
EDGES = 5000
CHAINED, MERGED = "chained", "merged"
_FIREWALLS, _WITH_IPS, _MERGING = "firewall, firewall", "firewall, IPS", f"merging {EDGES:,} edges"
_TUNED = f"{_FIREWALLS}, by their first rules"
"""Netfilter searches its rules in order, so this is its best case, as the other is its worst."""
_RATE = min(RATES.values())


def run(rounds: int, seed: int, progress: Progress) -> Result:
    result = Result("policy", rounds, seed)
    progress(_MERGING)
    time_merges(result)
    for pair in (_FIREWALLS, _TUNED, _WITH_IPS):
        compare(result, pair, progress)
    gain = partial(result.ratio, name="p50_us", first=CHAINED, second=MERGED)
    speedup = partial(result.ratio, name="mbit_s", first=MERGED, second=CHAINED)
    result.figures = {
        "fw_fw_throughput_gain": speedup(f"{_FIREWALLS}: iperf3"),
        "fw_fw_latency_gain": gain(f"{_FIREWALLS}: sockperf"),
        "fw_fw_throughput_gain_first_rules": speedup(f"{_TUNED}: iperf3"),
        "fw_fw_latency_gain_first_rules": gain(f"{_TUNED}: sockperf"),
        "fw_ips_latency_gain": gain(f"{_WITH_IPS}: sockperf"),
        "ids_coverage": min(share for each in result.series.values() for share in each.shares()),
        "merge_5000_s": max(
            result.series[_MERGING, shape].median("wall_ms") / 1000 for shape in pipelets.SHAPES
        ),
        **placing.measure(rounds, seed, progress),
    }
    return result


def time_merges(result: Result) -> None:
    for shape, make in pipelets.SHAPES.items():
        for number in range(result.rounds):
            given = make(EDGES, Random(result.seed + number))
            wall, cpu = time.perf_counter(), time.process_time()
            merge("merged", given)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            values = {"wall_ms": wall * 1000, "cpu_ms": cpu * 1000}
            result.record(_MERGING, shape, Sample(values, Coverage()))


def compare(result: Result, pair: str, progress: Progress) -> None:
    def make_chain(folder: Path) -> Chain:
        return workloads.two_owners(
            folder, result.seed, ips=pair == _WITH_IPS, early=pair == _TUNED
        )

    with rig(make_chain, progress) as bench:
        result.machine = machine(bench.lab)
        both = {CHAINED: bench.lab.serial(), MERGED: ways.authoritative(bench.lab)}
        iperf = tools.Iperf(bench) if pair != _WITH_IPS else None
        for number in range(result.rounds):
            clients = {
                way: tools.Sockperf(bench, both[way], _RATE) for way in in_turn(both, number)
            }
            for way, sockperf in clients.items():
                progress(f"round {number + 1} of {result.rounds}: {pair}, {way}")
                bench.use(both[way])
                result.record(f"{pair}: sockperf", way, sockperf.measure())
                if iperf:
                    result.record(f"{pair}: iperf3", way, iperf.measure())
        bench.lab.check()
