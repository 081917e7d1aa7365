"""One graph for the traffic that two pipelets both take.

Each is cut at the functions that they share. A packet passes the first's stretch, the second's,
and then the shared function once, so it meets each pipelet's functions in that pipelet's order.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from nfp_analyzer.affinity import renames
from nfp_analyzer.carried import distinct
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction
from nfp_analyzer.footprint import Footprint
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.graph import DROP, SINKS, Edge, Graph, Outlet
from nfp_analyzer.match import both
from nfp_analyzer.native import Native
from nfp_analyzer.pcap_syntax import MAX_MATCHES
from nfp_analyzer.reorder import rewrites

WAYPOINT = "waypoint"
"""The kind of a function that does nothing. It joins m edges to n with m + n, not m × n."""
MAX_EDGES = 32_768
_FEW_EDGES = 2


def interleaved(one: Graph, other: Graph, functions: dict[str, Function]) -> Graph:
    """Adds its waypoints to `functions`.

    If it is not safe, raises with words that go on from "both take this packet, and".
    """
    ends = [[end.name for way in Direction for end in each.side(way)] for each in (one, other)]
    if ends[0] != ends[1] or len(ends[0]) > len(Direction):
        raise InputError("they do not have just the same two ends")
    start, stop = ends[0]
    common = functions.keys() & one.order & set(other.order)
    shared = [node for node in one.order if node in common]
    for each in (functions[name] for name in shared if functions[name].outputs):
        raise InputError(f"they share {each.name}, which has several outputs", each.origin)
    cuts = [start, *shared, stop]
    stretches = _stretches(one, cuts), _stretches(other, cuts)
    edges: list[Edge] = []
    for near, far, first, second in zip(cuts, cuts[1:], *stretches, strict=False):
        if far == stop and _rewriting(first, far, functions):
            first, second = second, first
        for stretch in (first,) if far == stop else (first, second):
            if writer := _rewriting(stretch, far, functions):
                cause = f"{writer.name} may rewrite it ahead of a function of the other's"
                raise InputError(cause, writer.origin)
        edges += islice(_in_turn(first, second, near, far, functions), MAX_EDGES + 1)
        if len(edges) > MAX_EDGES:
            raise InputError(f"its ways through both need more than {MAX_EDGES:,} edges")
    return replace(one, edges=tuple(edges))


def _stretches(graph: Graph, cuts: Sequence[str]) -> list[list[Edge]]:
    """The edges from each cut to the next."""
    places = {name: at for at, name in enumerate(cuts)}
    found: list[list[Edge]] = [[] for _ in cuts[1:]]
    passed = {cuts[0]: 0}
    for node in graph.order:
        for edge in graph.leaving[node] if node in passed else ():
            found[at := passed[node]].append(edge)
            beyond = at + (edge.target in places)
            agreed = passed.setdefault(edge.target, places.get(edge.target, beyond))
            if agreed != beyond and edge.target not in SINKS:
                names = ", ".join(cuts[1:-1])
                raise InputError(f"not every path passes {names}, in that order", edge.origin)
    if cuts[-1] not in passed:
        raise InputError(f"one of them lets nothing reach {cuts[-1]}")
    return found


def _rewriting(
    edges: Sequence[Edge], far: str, functions: Mapping[str, Function]
) -> Function | None:
    own = (functions[e.target] for e in edges if e.target != far and e.target in functions)
    return next((each for each in own if renames(each) or rewrites(each)), None)


def _in_turn(
    first: Sequence[Edge],
    second: Sequence[Edge],
    near: str,
    far: str,
    functions: dict[str, Function],
) -> Iterator[Edge]:
    """Two stretches from `near` to `far`, one after the other."""
    onward = [edge for edge in second if edge.source.node == near]
    arriving = [edge for edge in first if edge.target == far]
    for edge in (each for each in arriving if each.tag):
        raise InputError(f"the tag of {edge} would not reach its function", edge.origin)
    own = next(
        (functions[e.target] for e in onward if e.target != far and e.target in functions), None
    )
    if own and min(len(arriving), len(onward)) > _FEW_EDGES:
        point = _waypoint(own)
        functions[point.name] = point
        yield from (e._replace(target=point.name) if e.target == far else e for e in first)
        yield from (edge._replace(source=Outlet(point.name)) for edge in onward)
    else:
        for edge in first:
            yield from _spliced(edge, onward) if edge.target == far else [edge]
    yield from (edge for edge in second if edge.source.node != near)


def _waypoint(before: Function) -> Function:
    return Function(
        f"+{before.name}",
        before.origin,
        WAYPOINT,
        Mode.BRIDGED,
        "probe",
        declared=Footprint(),
        instances=0,
        authoritative=True,
        host=before.host,
        native=Native("hands packets from one pipelet to the next"),
    )


def _spliced(edge: Edge, onward: Sequence[Edge]) -> Iterator[Edge]:
    """The edge, with what it brings going straight on by the `onward` ones."""
    for each in onward:
        matches = edge.filter or each.filter
        if edge.filter and each.filter:
            matches = distinct(both(edge.filter, each.filter))
            if len(matches) > MAX_MATCHES:
                cause = f"their filters together come to more than {MAX_MATCHES} matches"
                raise InputError(cause, each.origin)
        text = " and ".join(filter(None, [edge.text, each.text]))
        if matches != ():
            yield each._replace(source=edge.source, filter=matches, text=text)
    if onward[-1].filter is not None:
        yield edge._replace(target=DROP)
