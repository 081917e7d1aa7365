"""Checks a graph as it was written, whether in a file or through an API."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import chain

from nfp_analyzer.affinity import renames
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import FIVE_TUPLE, Direction, Field
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.graph import BLOCK, EGRESS, INGRESS, SINKS, Edge, Graph, Outlet
from nfp_analyzer.match import Match
from nfp_analyzer.notation import spell_matches
from nfp_analyzer.overlaps import overlaps
from nfp_analyzer.plan import Policy

CONNECTION_FIELDS = FIVE_TUPLE | {Field.FAMILY}


def with_graph(policy: Policy, graph: Graph) -> Policy:
    """The policy, with its functions in the graph's order. Raises if the graph is not sound.

    Filters from one outlet may not overlap, and an edge without one takes what they leave.
    """
    functions = {each.name: each for each in policy.functions}
    refuse_reserved_names(replace(policy, graph=graph))
    for edge in graph.edges:
        _check_source(edge, graph, functions)
        _check_target(edge, graph, functions)
        _check_filter(edge)
    for edges in graph.outlets.values():
        _refuse_overlap(edges)
    ranked = (sorted(edges, key=lambda e: e.filter is None) for edges in graph.outlets.values())
    return arranged(policy, replace(graph, edges=tuple(chain.from_iterable(ranked))))


def arranged(policy: Policy, graph: Graph) -> Policy:
    """Like `with_graph`, for edges that are each known to be sound, and are in their order."""
    functions = {each.name: each for each in policy.functions}
    ordered = tuple(functions[name] for name in graph.order if name in functions)
    for function in policy.functions:
        _check_function(function, graph)
    if _has_detour(graph, [each.name for each in ordered if each.mode is Mode.ROUTED]):
        graph = replace(graph, readdressing=True)
    return replace(policy, functions=ordered, graph=graph)


def _has_detour(graph: Graph, routers: Sequence[str]) -> bool:
    """Whether some path from end to end leaves out one of the routers."""
    if not routers:
        return False
    routing, fewest = set(routers), dict[str, int]()
    for node in graph.order:
        before = (fewest[edge.source.node] for edge in graph.entering[node])
        fewest[node] = min(before, default=0) + (node in routing)
    return any(fewest.get(e.name, 0) < len(routers) for e in graph.side(Direction.REVERSE))


def refuse_reserved_names(policy: Policy) -> None:
    reserved = {INGRESS, EGRESS, *SINKS, *policy.shape.end}
    for each in (each for each in policy.functions if each.name in reserved):
        raise InputError(f"in a graph, {each.name!r} cannot name a function", each.origin)


def example(match: Match) -> str:
    """One of its packets, for `trace`."""
    return spell_matches([{field: ((v[0][0], v[0][0]),) for field, v in match.items()}])[0]


def _unknown(edge: Edge, name: str, known: Iterable[str]) -> InputError:
    nearest = get_close_matches(name, list(known), n=1, cutoff=0)[0]
    cause = f"edge {edge}: there is no function or end {name!r}; the nearest is {nearest!r}"
    return InputError(cause, edge.origin)


def _check_source(edge: Edge, graph: Graph, functions: Mapping[str, Function]) -> None:
    node, output = edge.source
    starts = [each.name for each in graph.side(Direction.FORWARD)]
    if node in SINKS or (node in graph.end and node not in starts):
        raise InputError(f"edge {edge}: packets end at {node}, so none starts there", edge.origin)
    if node not in functions and node not in starts:
        raise _unknown(edge, node, [*functions, *starts])
    outputs = [each.name for each in functions[node].outputs] if node in functions else []
    if output not in (outputs or [""]):
        choice = " or ".join(str(Outlet(node, each)) for each in outputs)
        cause = f"start it at {choice}" if outputs else f"{node} has no `outputs`"
        raise InputError(f"edge {edge}: {cause}", edge.origin)


def _check_target(edge: Edge, graph: Graph, functions: Mapping[str, Function]) -> None:
    end, cause = graph.end.get(edge.target), None
    if not (end or edge.target in functions or edge.target in SINKS):
        raise _unknown(edge, edge.target, [*functions, *graph.end, *SINKS])
    if end and end.direction is Direction.FORWARD:
        cause = f"packets start at {end.name}, so none leads there"
    elif edge.tag and edge.target not in functions:
        cause = "only a function can be given a tag"
    elif edge.target == BLOCK and not edge.source.output:
        cause = "only one of a function's `outputs` can block a connection"
    elif edge.target == BLOCK and renames(functions[edge.source.node]):
        cause = (
            f"{edge.source.node} may rewrite addresses or ports, so the switch could not tell "
            "which connection to block; if it does not, declare its `writes`"
        )
    if cause:
        raise InputError(f"edge {edge}: {cause}", edge.origin)


def _check_filter(edge: Edge) -> None:
    if edge.filter == ():
        raise InputError(f"edge {edge}: no packet fits its filter", edge.origin)
    if others := {field for match in edge.filter or () for field in match} - CONNECTION_FIELDS:
        raise InputError(
            f"edge {edge}: {min(others)} differs among a connection's packets, which would then "
            "meet different functions; filter by addresses, protocol and ports",
            edge.origin,
        )


def _refuse_overlap(edges: Sequence[Edge]) -> None:
    unfiltered = [each for each in edges if each.filter is None]
    if len(unfiltered) > 1:
        first, second = unfiltered[:2]
        cause = f"edge {second}: {_cited(first)} already takes the rest; give one a filter"
        raise InputError(cause, second.origin)
    for found in overlaps([each.filter or () for each in edges]):
        first, second = edges[found.owner], edges[found.rival]
        cause = f"its filter overlaps that of {_cited(first)}: both take {example(found.shared)}"
        raise InputError(f"edge {second}: {cause}", second.origin)


def _cited(edge: Edge) -> str:
    return f"{edge} on line {edge.origin.line}" if edge.origin.line else str(edge)


def _check_function(function: Function, graph: Graph) -> None:
    name = function.name
    if not graph.entering[name]:
        raise InputError(f"no edge leads to {name}", function.origin)
    for output in [each.name for each in function.outputs] or [""]:
        if (outlet := Outlet(name, output)) not in graph.outlets:
            cause = f"no edge leaves {outlet}; to discard its packets, add one to `drop`"
            raise InputError(cause, function.origin)
    if why := steered(function, graph):
        sides = function.sides.ingress + function.sides.egress
        for unfit, what in (
            (function.mode is Mode.TAP, "be a tap"),
            (function.native is not None, "run inside the switch"),
            (function.bypass, "be bypassed"),
            (uses_tags(function, graph) and any(each.vlan for each in sides), "have a `vlan`"),
            (function.instances > 1 and alone(function, graph), "be routed in several instances"),
        ):
            if unfit:
                raise InputError(f"{name} cannot {what}, since {why}", function.origin)


def steered(function: Function, graph: Graph) -> str | None:
    """Why every packet must visit the function itself, if it must."""
    if function.outputs:
        return "it chooses each packet's output"
    return "it reads tags" if any(edge.tag for edge in graph.entering[function.name]) else None


def alone(function: Function, graph: Graph) -> bool:
    """Whether it must be one instance. The switch learns a router's MACs by side and VLAN."""
    return function.mode is Mode.ROUTED and steered(function, graph) is not None


def uses_tags(function: Function, graph: Graph) -> bool:
    return any(e.tag for e in function.outputs) or any(e.tag for e in graph.entering[function.name])
