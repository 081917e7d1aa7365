"""Placement on a simulated rack: against random placement, the exact optimum and the clock."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from random import Random
from statistics import fmean, median

import numpy as np

from nfp_queueing.placement import place
from nfp_queueing.placement.problem import Edge, Host, Node, Problem, Shortage
from sfc_nfp.lab.bench import rack

_GRAPHS, _DRAWS, _SMALL_CASES = 5, 101, 40


def measure(rounds: int, seed: int, progress: Callable[[str], None]) -> dict[str, float]:
    chance = Random(seed)
    graphs = [rack.random_graph(chance) for _ in range(_GRAPHS)]
    progress("placing on a simulated rack")
    figures = lower_reading([_at(r, graphs, chance) for r in (rack.MEAN_RATE, rack.PEAK_RATE)])

    progress("comparing with every possible placement")
    cases = list(islice(small_cases(chance), _SMALL_CASES))
    figures["placement_gap"] = max(_gap(*each, exhaust=True) for each in cases)
    figures["placement_gap_heuristic"] = fmean(_gap(*each, exhaust=False) for each in cases)

    progress("timing placement")
    hundred = [_seconds(each, 100) for _ in range(rounds) for each in (rack.line(), *graphs)]
    figures["place_100_ms"] = 1000 * median(hundred)
    figures["place_10000_s"] = max(_seconds(each, 10_000) for each in (rack.line(), graphs[0]))
    return figures


def lower_reading(readings: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The paper allows each, so the one that flatters least counts."""
    lower, *_, higher = sorted(readings, key=lambda each: each["placement_gain"])
    return {**lower, "placement_gain_other_reading": higher["placement_gain"]}


def small_cases(chance: Random, nodes: int = 10) -> Iterator[tuple[Problem, float]]:
    """Problems that need several hosts, each with its least crossing traffic."""
    while True:
        shape = rack.random_graph(chance, nodes)
        edges = [Edge(a - 1, b - 1, rate) for a, b, rate in shape if rack.OUTSIDE not in (a, b)]
        sizes = [Node(chance.randint(1, 3), chance.randint(1, 100)) for _ in range(nodes)]
        cores, flows = sum(each.cores for each in sizes), sum(each.flows for each in sizes)
        hosts = [
            Host(
                math.ceil(cores / 3 * chance.uniform(0.9, 1.4)),
                chance.uniform(0.6, 1.5),
                flows // 2,
            )
            for _ in range(3)
        ]
        problem = Problem(sizes, edges, hosts, [chance.sample(range(nodes), 2)])
        if 0 < (least := optimum(problem)) < math.inf:
            yield problem, least


def optimum(problem: Problem) -> float:
    """The least crossing traffic, by trying every placement. Infinite if none fits."""
    at = np.indices([len(problem.hosts)] * len(problem.nodes), np.int8).reshape(
        len(problem.nodes), -1
    )
    for group in problem.together:
        at = at[:, (at[list(group)] == at[group[0]]).all(axis=0)]
    for index, node in enumerate(problem.nodes):
        at = at if node.host is None else at[:, at[index] == node.host]
    needs = np.array([[each.cores, each.flows, each.slots] for each in problem.nodes]).T
    for host, limits in enumerate(problem.hosts):
        cores, flows, slots = needs @ (at == host)
        at = at[:, (cores <= limits.cores) & (flows <= limits.flows) & (slots <= limits.slots)]
    sources = at[[each.source for each in problem.edges]]
    targets = at[[each.target for each in problem.edges]]
    rates, cut = np.array([each.rate for each in problem.edges]), sources != targets
    fits = np.ones(at.shape[1], bool)
    for host, limits in enumerate(problem.hosts):
        for end in (sources, targets):
            fits &= rates @ (cut & (end == host)) <= limits.bandwidth
    return float((rates @ cut)[fits].min(initial=math.inf))


def _gap(problem: Problem, least: float, *, exhaust: bool) -> float:
    try:
        return max(0, round(place(problem, exhaust=exhaust).crossing / least - 1, 9))
    except Shortage:
        return 1


def _at(rate: float, graphs: Sequence[rack.Shape], chance: Random) -> dict[str, float]:
    """`rate` is an instance's."""
    line, *others = (_gains(shape, rate, chance) for shape in (rack.line(), *graphs))
    mixed = {name: fmean(each[name] for each in others) for name in line}
    figures = {f"placement_{name}": min(line[name], mixed[name]) for name in line}
    return figures | {"placement_gain_line": line["gain"], "placement_gain_graph": mixed["gain"]}


def _gains(shape: rack.Shape, rate: float, chance: Random) -> dict[str, float]:
    """A load is sustained if the instances that it needs can be placed with nothing saturated."""

    def by_chance(strawman: Callable[[Problem, Random], list[int]]) -> float:
        def mostly_sustained(load: float) -> bool:
            problem = rack.instances(shape, load, rate=rate)
            draws = (strawman(problem, chance) for _ in range(_DRAWS))
            return median(rack.headroom(problem, each) for each in draws) >= 1

        return rack.highest(mostly_sustained, top)

    def sustained(load: float) -> bool:
        problem = rack.instances(shape, load, rate=rate)
        try:
            return rack.headroom(problem, place(problem).hosts) >= 1
        except Shortage:
            return False

    top = rack.load_for(shape, rack.SERVERS * rack.SERVER.cores, rate)
    ours = rack.highest(sustained, top)
    random = by_chance(rack.on_any_server)
    return {
        "gain": ours / random,
        "gain_bound": top / random,
        "gain_free_cores": ours / by_chance(rack.on_any_free_core),
    }


def _seconds(shape: rack.Shape, instances: int) -> float:
    """On a rack that they fill to nine tenths."""
    servers = math.ceil(instances / rack.SERVER.cores / 0.9)
    problem = rack.instances(shape, rack.load_for(shape, instances), servers)
    start = time.perf_counter()
    place(problem)
    return time.perf_counter() - start
