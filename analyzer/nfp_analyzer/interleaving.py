"""One graph for the traffic that two pipelets both take.

Each is cut at the functions that they share. A packet passes the first's stretch, the second's,
and then the shared function once, so it meets each pipelet's functions in that pipelet's order.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from nfp_analyzer.affinity import renames
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction
from nfp_analyzer.function import Function
from nfp_analyzer.graph import DROP, Edge, Graph
from nfp_analyzer.match import both
from nfp_analyzer.reorder import rewrites


def interleaved(one: Graph, other: Graph, functions: Mapping[str, Function]) -> Graph:
    """Raises, with words that go on from "both take this packet, and", if that is not safe."""
    ends = [[end.name for way in Direction for end in each.side(way)] for each in (one, other)]
    if ends[0] != ends[1] or len(ends[0]) > len(Direction):
        raise InputError("they do not have just the same two ends")
    start, stop = ends[0]
    shared = [node for node in one.order if node in functions and node in other.order]
    for name in shared:
        if functions[name].outputs or not all(_unavoidable(g, name, ends[0]) for g in (one, other)):
            cause = f"they share {name}, which must then be on all their paths and have one output"
            raise InputError(cause, functions[name].origin)
    if shared != [node for node in other.order if node in shared]:
        raise InputError(f"they have {' and '.join(shared)} in different orders")
    edges: list[Edge] = []
    for near, far in pairwise([start, *shared, stop]):
        stretches = [_stretch(each, near, far) for each in (one, other)]
        first, second = sorted(stretches, key=lambda each: bool(_rewriting(each, far, functions)))
        for stretch, ahead in ((first, True), (second, far != stop)):
            if ahead and (writer := _rewriting(stretch, far, functions)):
                cause = f"{writer.name} may rewrite it ahead of a function of the other's"
                raise InputError(cause, writer.origin)
        onward = [edge for edge in second if edge.source.node == near]
        for edge in first:
            edges += _spliced(edge, onward) if edge.target == far else [edge]
        edges += [edge for edge in second if edge.source.node != near]
    # Its packets are among those for which each pipelet has given a rate.
    return _reachable(replace(one, edges=tuple(edge._replace(rate=None) for edge in edges)), start)


def _reachable(graph: Graph, start: str) -> Graph:
    reached = graph.beyond([start], Direction.FORWARD)
    return replace(graph, edges=tuple(e for e in graph.edges if e.source.node in reached))


def _unavoidable(graph: Graph, name: str, ends: Sequence[str]) -> bool:
    around = replace(graph, edges=tuple(edge for edge in graph.edges if edge.target != name))
    start, stop = ends
    return stop in graph.beyond([name], Direction.FORWARD) and stop not in around.beyond(
        [start], Direction.FORWARD
    )


def _stretch(graph: Graph, near: str, far: str) -> list[Edge]:
    upto = replace(graph, edges=tuple(edge for edge in graph.edges if edge.source.node != far))
    return list(_reachable(upto, near).edges)


def _rewriting(
    edges: Sequence[Edge], far: str, functions: Mapping[str, Function]
) -> Function | None:
    own = (functions[e.target] for e in edges if e.target != far and e.target in functions)
    return next((each for each in own if renames(each) or rewrites(each)), None)


def _spliced(edge: Edge, onward: Sequence[Edge]) -> Iterator[Edge]:
    """The edge, with what it brings going straight on by the `onward` ones."""
    if edge.tag:
        raise InputError(f"the tag of {edge} would not reach its function", edge.origin)
    for each in onward:
        matches = edge.filter or each.filter
        if edge.filter and each.filter:
            matches = both(edge.filter, each.filter)
        text = " and ".join(filter(None, [edge.text, each.text]))
        if matches != ():
            yield each._replace(source=edge.source, filter=matches, text=text)
    if onward[-1].filter is not None:
        yield edge._replace(target=DROP)
