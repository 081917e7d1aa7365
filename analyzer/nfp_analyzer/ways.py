"""The ways through a policy: its runs, which are planned like chains, and its whole paths."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from nfp_analyzer.classes import describe
from nfp_analyzer.fields import Direction, Field
from nfp_analyzer.function import Function
from nfp_analyzer.graph import SINKS, Edge
from nfp_analyzer.junctions import taken
from nfp_analyzer.plan import Host, Policy, TrafficClass
from nfp_analyzer.regions import Treatment
from nfp_analyzer.space import Headers, Space

MAX_PATHS = 64


def classes(
    space: Space,
    line: Sequence[Treatment],
    direction: Direction,
    entering: Headers,
    policy: Policy,
    host: Host,
) -> Iterator[TrafficClass]:
    """Those of each of the first paths, the busiest first. `line` has all the functions."""
    if (graph := policy.graph) is None:
        yield from describe(space, line, direction, entering, policy, host)
        return
    treatments = {each.function.name: each for each in line}
    sets = {
        id(edge): headers
        for edges in graph.outlets.values()
        for edge, headers in zip(edges, taken(space, edges), strict=True)
    }
    ways: dict[tuple[str, ...], tuple[tuple[Edge, ...], Headers]] = {}
    for path in sorted(islice(graph.paths(), MAX_PATHS), key=_rate, reverse=True):
        way = (*(str(edge.source) for edge in path), path[-1].target)
        headers = _fitting(space, path, sets, treatments, direction)
        ways[way] = path, headers | ways[way][1] if way in ways else headers
    for way, (path, headers) in ways.items():
        if direction is Direction.FORWARD or way[-1] not in SINKS:
            step = 1 if direction is Direction.FORWARD else -1
            met = [treatments[edge.target] for edge in path[:-1]][::step]
            for each in describe(space, met, direction, entering & headers, policy, host):
                yield replace(each, way=way[::step])


def _rate(path: Sequence[Edge]) -> float:
    return min((edge.rate for edge in path if edge.rate is not None), default=0)


def _fitting(
    space: Space,
    path: Sequence[Edge],
    sets: Mapping[int, Headers],
    treatments: Mapping[str, Treatment],
    direction: Direction,
) -> Headers:
    """The packets that fit all its filters. Replies are shown as each filter sees them."""
    headers = space.all
    for edge in reversed(path):
        headers &= sets[id(edge)]
        earlier = treatments.get(edge.source.node)
        if earlier and earlier.outcomes and direction is Direction.FORWARD:
            headers = space.whatever(earlier.outcomes.before(headers), [Field.CT_STATE])
    return headers if direction is Direction.FORWARD else space.replies(headers)


def longest(policy: Policy) -> list[Function]:
    """The functions of a path that has the most."""
    graph, functions = policy.shape, {each.name: each for each in policy.functions}
    found: dict[str, list[Function]] = {}
    for node in graph.order:
        before = (found[each] for each in graph.neighbours(node, Direction.REVERSE))
        met = max(before, key=len, default=[])
        found[node] = [*met, functions[node]] if node in functions else met
    return max(found.values(), key=len)
