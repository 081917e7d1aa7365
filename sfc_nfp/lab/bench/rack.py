"""E2's simulated rack, its two graph shapes, and the placements that it compares with.

From the paper (Palkar et al., SOSP 2015): 24 servers and 24 external ports on one switch, 10 Gb/s
links, 16 cores a server of which the software switch takes one, and 2,048 flows. It publishes
neither the simulation's random graph, so several are drawn, nor the rate of an instance. Its
whole-system test, 12.3 Gb/s through 4 functions, can be read to give two. Rates here are in Gb/s.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from random import Random

from nfp_queueing.placement.problem import Edge, Host, Node, Placement, Problem

SERVERS = 24
SERVER = Host(cores=15, bandwidth=10, flows=2048)
MEAN_RATE = 12.3 * 4 / 56
"""The mean load of that test's 56 instances."""
PEAK_RATE = 12.3 * 4 / (60 / 1.227)
"""That of a saturated core, if its 60 cores were 22.7 % more than the optimum, as on average."""
OUTSIDE = 0
"""The node, and the host, that stands for the external ports."""
_INSTANCE = Node(cores=1, flows=32)
_PRECISION = 0.005

Shape = Sequence[Edge]
"""Functions count from 1, and each edge has its share of the load."""


def line(functions: int = 5) -> Shape:
    return [Edge(each, (each + 1) % (functions + 1), 1) for each in range(functions + 1)]


def random_graph(chance: Random, functions: int = 10) -> Shape:
    """Each function follows one or two earlier ones, and splits its traffic at random."""
    followers: dict[int, list[int]] = {each: [] for each in range(1, functions + 1)}
    for later in range(2, functions + 1):
        for earlier in chance.sample(range(1, later), min(later - 1, chance.randint(1, 2))):
            followers[earlier].append(later)
    edges = [Edge(OUTSIDE, 1, 1)]
    for function, its in followers.items():
        weights = {each: chance.uniform(0.2, 1) for each in its or [OUTSIDE]}
        share = _loads(edges)[function] / sum(weights.values())
        edges += [Edge(function, each, share * weight) for each, weight in weights.items()]
    return edges


def instances(
    shape: Shape, load: float, servers: int = SERVERS, rate: float = PEAK_RATE
) -> Problem:
    """E2's instance graph. Each instance has an equal range of the flows' hashes."""
    nodes, numbers = [Node(cores=0, host=OUTSIDE)], {OUTSIDE: range(1)}
    for function, share in _loads(shape).items():
        if function != OUTSIDE:
            count = math.ceil(load * share / rate)
            numbers[function] = range(len(nodes), len(nodes) + count)
            nodes += [_INSTANCE] * count
    edges = [
        Edge(one, other, load * share * common)
        for source, target, share in shape
        for one, other, common in _overlaps(numbers[source], numbers[target])
    ]
    return Problem(nodes, edges, [Host(0, servers * SERVER.bandwidth, 0), *[SERVER] * servers])


def load_for(shape: Shape, cores: int, rate: float = PEAK_RATE) -> float:
    """The most that so many instances can serve."""
    shares = [share for function, share in _loads(shape).items() if function != OUTSIDE]

    def served(load: float) -> bool:
        return sum(math.ceil(load * each / rate) for each in shares) <= cores

    return highest(served, cores * rate, _PRECISION / 100)


def highest(holds: Callable[[float], bool], top: float, precision: float = _PRECISION) -> float:
    low, high = (top, top) if holds(top) else (0.0, top)
    while high - low > precision * high:
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def headroom(problem: Problem, hosts: Sequence[int]) -> float:
    """By what the traffic could be multiplied before a link saturates."""
    pairs = zip(problem.hosts, Placement.of(problem, hosts).used, strict=True)
    return min(limits.bandwidth / used.bandwidth for limits, used in pairs if used.bandwidth)


def on_any_server(problem: Problem, chance: Random) -> list[int]:
    """E2's baseline. A server's link saturates before its cores do, so they are not counted."""
    return [OUTSIDE, *(chance.randrange(1, len(problem.hosts)) for _ in problem.nodes[1:])]


def on_any_free_core(problem: Problem, chance: Random) -> list[int]:
    """A stronger baseline, since it spreads the instances more evenly."""
    cores = [at for at, host in enumerate(problem.hosts) for _ in range(host.cores)]
    return [OUTSIDE, *chance.sample(cores, len(problem.nodes) - 1)]


def _loads(shape: Shape) -> dict[int, float]:
    loads: dict[int, float] = {}
    for _, target, share in shape:
        loads[target] = loads.get(target, 0) + share
    return loads


def _overlaps(senders: range, receivers: range) -> Iterator[tuple[int, int, float]]:
    """The pairs whose ranges meet, and the share of all hashes that they have in common."""
    n, m = len(senders), len(receivers)
    for i, sender in enumerate(senders):
        for j in range(i * m // n, -(-(i + 1) * m // n)):
            yield sender, receivers[j], (min((i + 1) * m, (j + 1) * n) - max(i * m, j * n)) / n / m
