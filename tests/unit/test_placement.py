"""Placement against its slow twin, which tries every placement."""

import math
from dataclasses import replace
from random import Random

import pytest

from nfp_queueing.placement import place
from nfp_queueing.placement.problem import Edge, Host, Node, Problem, Resource, Separated, Shortage
from sfc_nfp.lab.bench import rack
from sfc_nfp.lab.bench.placement import lower_reading, optimum


def small(chance: Random) -> Problem:
    hosts = [
        Host(chance.randint(2, 7), chance.choice([math.inf, chance.uniform(5, 20)]), 200, 3)
        for _ in range(3)
    ]
    nodes = [
        Node(chance.randint(0, 3), chance.randint(0, 100), chance.randint(0, 1)) for _ in range(7)
    ]
    nodes[0] = nodes[0]._replace(host=chance.choice([None, 0, 2]))
    edges = [Edge(*chance.sample(range(7), 2), chance.uniform(0, 8)) for _ in range(10)]
    return Problem(nodes, edges, hosts, [chance.sample(range(7), 2)] * chance.randint(0, 1))


def assert_fits(problem: Problem, hosts: tuple[int, ...]) -> None:
    for at, limits in enumerate(problem.hosts):
        here = [node for node, host in zip(problem.nodes, hosts, strict=True) if host == at]
        assert sum(each.cores for each in here) <= limits.cores
        assert sum(each.flows for each in here) <= limits.flows
        assert sum(each.slots for each in here) <= limits.slots
        for side in (0, 1):
            crossing = (e.rate for e in problem.edges if hosts[e[side]] == at != hosts[e[1 - side]])
            assert sum(crossing) <= limits.bandwidth * 1.000001
    assert all(node.host in (None, host) for node, host in zip(problem.nodes, hosts, strict=True))
    assert all(len({hosts[node] for node in group}) == 1 for group in problem.together)


def test_small_problems_get_the_optimum_or_a_true_shortage() -> None:
    chance, refused = Random(1), 0
    for _ in range(60):
        least = optimum(problem := small(chance))
        try:
            found = place(problem)
        except Shortage as shortage:
            assert least == math.inf and shortage.certain and shortage.needed > shortage.available
            refused += 1
        else:
            assert_fits(problem, found.hosts)
            assert found.optimal and found.crossing == pytest.approx(least)
    assert 5 < refused < 45


@pytest.mark.parametrize("shape", [rack.line(), rack.random_graph(Random(1))])
def test_a_full_rack_fits_where_a_random_placement_does_not(shape: rack.Shape) -> None:
    problem = rack.instances(shape, rack.load_for(shape, rack.SERVERS * rack.SERVER.cores))
    found = place(problem)
    assert_fits(problem, found.hosts)
    assert not found.optimal and found == place(problem)
    at_random = rack.on_any_free_core(problem, Random(1))
    assert rack.headroom(problem, at_random) < 0.8


def test_the_gain_is_that_of_the_reading_that_flatters_least() -> None:
    low, high = {"placement_gain": 2, "bound": 4}, {"placement_gain": 3, "bound": 3}
    wanted = low | {"placement_gain_other_reading": 3}
    assert lower_reading([low, high]) == lower_reading([high, low]) == wanted


def test_long_lines_are_cut_once_for_each_host() -> None:
    edges = [Edge(n, n + 1, 1) for n in range(299) if n % 30 != 29]
    assert place(Problem([Node()] * 300, edges, [Host(15)] * 24)).crossing == 10


def test_a_new_node_joins_its_neighbour_and_moves_no_other() -> None:
    nodes = [Node(host=0), Node(host=1), Node(host=0), Node()]
    problem = Problem(nodes, [Edge(0, 1, 9), Edge(1, 3, 2), Edge(3, 2, 1)], [Host(4)] * 2)
    assert place(problem).hosts == (0, 1, 0, 1)
    assert place(replace(problem, hosts=[Host(4), Host(1)])).hosts == (0, 1, 0, 0)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([Node(5), Node()], (Resource.CORES, 5, 4, 1)),
        ([Node(3), Node(3), Node(3)], (Resource.CORES, 9, 7, None)),
        ([Node(2, host=0), Node(2, host=0)], (Resource.CORES, 4, 3, 0)),
        ([Node(flows=101), Node()], (Resource.FLOWS, 101, 100, 0)),
        ([Node(3), Node(3)], (Resource.BANDWIDTH, 8, 5, 0)),
    ],
)
def test_a_shortage_says_what_and_where(nodes: list[Node], expected: tuple[object, ...]) -> None:
    with pytest.raises(Shortage) as raised:
        place(Problem(nodes, [Edge(0, 1, 8)], [Host(3, 5, 100), Host(4, 10, 100)]))
    found = raised.value
    assert (found.resource, found.needed, found.available, found.host) == expected


def test_groups_that_overlap_are_one() -> None:
    nodes = [Node(host=0), Node(), Node(host=1)]
    with pytest.raises(Separated) as raised:
        place(Problem(nodes, [], [Host(4)] * 2, [(0, 1), (1, 2)]))
    assert raised.value.nodes == (0, 2)
