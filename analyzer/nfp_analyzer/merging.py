"""Merges pipelets into one graph, in which a function or an end that they share is one node.

The invariant: a packet goes on from a shared node as its own pipelet says. Where the pipelets agree
on the way on, they share its edges and filters. Where they differ, each one's edges take only its
own traffic, which must then be told from the others' by its headers at that place.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from nfp_analyzer.affinity import renames
from nfp_analyzer.carried import Matches, after, distinct
from nfp_analyzer.claims import claims
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction
from nfp_analyzer.function import Function
from nfp_analyzer.graph import DROP, UNCLASSIFIED, Edge, End, Graph, Holding, Outlet, Sender
from nfp_analyzer.interleaving import interleaved
from nfp_analyzer.match import both, without
from nfp_analyzer.overlaps import overlaps
from nfp_analyzer.passes import clusters
from nfp_analyzer.pipelet import CONNECTION_FIELDS, arranged, example
from nfp_analyzer.plan import Policy
from nfp_analyzer.rivals import Arrival, impostors
from nfp_analyzer.senders import Senders, beyond, distinct_senders

MAX_CLASSES = 256
"""Into which classifiers that overlap may divide their traffic."""
MAX_MATCHES = 1024
"""Of one such class."""


class _Class(NamedTuple):
    """The traffic that belongs to exactly these pipelets."""

    owners: tuple[str, ...]
    traffic: Matches
    graph: Graph


class _Use(NamedTuple):
    """One class at one outlet."""

    of: _Class
    traffic: Matches
    edges: Sequence[Edge]


def merge(name: str, pipelets: Sequence[Policy]) -> Policy:
    """Functions and ends of one name are the same. A setting holds only if all allow it."""
    functions = {each.name: each for policy in pipelets[::-1] for each in policy.functions}
    changing = {k: f for k, f in functions.items() if renames(f) or after(f, ())}
    ends = _ends(pipelets)
    uses: dict[Outlet, list[_Use]] = defaultdict(list)
    classes = list(_classes(pipelets, functions, changing))
    for each in classes:
        leaving = _leaving(each, changing)
        for outlet, edges in each.graph.outlets.items():
            uses[outlet].append(_Use(each, leaving.get(outlet.node, each.traffic), edges))
    shapes = {each.name: each.shape for each in pipelets}
    holdings = tuple(_holding(each, changing, shapes) for each in classes)
    starts = sum(each.direction is Direction.FORWARD for each in ends.values())
    dropped: Mapping[str, Matches] = {}
    if pipelets[0].symmetric and (changing or starts > 1):
        dropped = impostors(
            chain.from_iterable(map(_arrivals, classes, holdings, strict=True)), functions
        )
    merged: list[Edge] = []
    for outlet, its in uses.items():
        if outlet.node in dropped:
            merged.append(_guard(outlet, its, dropped[outlet.node]))
        merged += _from_end(its) if outlet.node in ends else _from_function(outlet, its)
    merged += (edge for end in ends.values() for edge in _straight(end, uses[Outlet(end.name)]))
    policy = Policy(
        name,
        tuple(functions.values()),
        distinct(match for each in pipelets for match in each.classifier),
        pipelets[0].symmetric,
        frozenset.intersection(*(each.moves for each in pipelets)),
        all(each.speculate for each in pipelets),
        all(each.reorder for each in pipelets),
        any(each.shadow for each in pipelets),
        recirculations=max(each.recirculations for each in pipelets),
        tenant=_tenant(pipelets),
    )
    graph = Graph(tuple(ends.values()), tuple(merged), holdings=holdings)
    for idle in (each for each in functions.values() if not graph.entering[each.name]):
        cause = f"no packet of its pipelet's classifier fits an edge to {idle.name}"
        raise InputError(cause, idle.origin)
    return arranged(policy, graph)


def _tenant(pipelets: Sequence[Policy]) -> str:
    """A graph has one, so two tenants' clusters of one name would share their state."""
    found = [(each.tenant, function) for each in pipelets for _, _, function in clusters(each)]
    for tenant, function in found:
        if tenant != found[0][0]:
            cause = f"{function.name} and {found[0][1].name} are in clusters of different tenants"
            raise InputError(f"{cause}, so their pipelets cannot be merged", function.origin)
    return found[0][0] if found else pipelets[0].tenant


def _ends(pipelets: Iterable[Policy]) -> dict[str, End]:
    found: dict[str, End] = {}
    classifiers = defaultdict(list)
    for policy in pipelets:
        for end in policy.shape.ends:
            found.setdefault(end.name, end)
            classifiers[end.name].append(policy.classifier)
    return {k: replace(e, classifier=distinct(chain(*classifiers[k]))) for k, e in found.items()}


def _traffic(policy: Policy, changing: Mapping[str, Function]) -> Matches:
    """Whole connections, with the replies to those that a NAT lets open from the far end."""
    own = policy.classifier
    if any(each.behaviour and each.name in changing for each in policy.functions):
        own = claims(policy)[Direction.FORWARD].own
    return distinct({f: v for f, v in match.items() if f in CONNECTION_FIELDS} for match in own)


def _starts(graph: Graph) -> list[str]:
    return [end.name for end in graph.side(Direction.FORWARD)]


def _classes(
    pipelets: Sequence[Policy], functions: dict[str, Function], changing: Mapping[str, Function]
) -> Iterator[_Class]:
    alone = [_Class((each.name,), _traffic(each, changing), each.shape) for each in pipelets]
    by_start = defaultdict(list)
    for each in alone:
        for start in _starts(each.graph):
            by_start[start].append(each)
    overlapping = {
        sharing[found.owner].owners
        for sharing in by_start.values()
        for found in overlaps([each.traffic for each in sharing])
    }
    for policy in (each for each in pipelets if (each.name,) in overlapping):
        if others := {field for match in policy.classifier for field in match} - CONNECTION_FIELDS:
            raise InputError(
                f"the classifier of {policy.name} names {min(others)}, and overlaps another's "
                "without it; only addresses, protocol and ports tell pipelets' packets apart",
                policy.shape.edges[0].origin,
            )
    yield from (each for each in alone if each.owners not in overlapping)
    divided: list[_Class] = []
    for each in (each for each in alone if each.owners in overlapping):
        divided = _divided(divided, each, functions)
    yield from divided


def _divided(
    classes: Iterable[_Class], new: _Class, functions: dict[str, Function]
) -> list[_Class]:
    found, rest, origin = [], new.traffic, new.graph.edges[0].origin
    for old in classes:
        meet = not set(_starts(old.graph)).isdisjoint(_starts(new.graph))
        if not (meet and (shared := both(old.traffic, new.traffic))):
            found.append(old)
            continue
        owners, left = old.owners + new.owners, without(old.traffic, shared)
        rest = without(rest, old.traffic)
        try:
            graph = interleaved(_part(old.graph, left), _part(new.graph, rest), functions)
        except InputError as error:
            cause = f"{' and '.join(owners)} both take {example(shared[0])}, and {error.cause}"
            raise InputError(f"{cause}; narrow a classifier", error.origin or origin) from None
        found += [_Class(owners, shared, graph), old._replace(traffic=left)]
        if len(found) > MAX_CLASSES or max(len(rest), len(found[-1].traffic)) > MAX_MATCHES:
            raise InputError(f"the classifier of {new.owners[0]} overlaps too many others", origin)
    return [each for each in (*found, new._replace(traffic=rest)) if each.traffic]


def _part(graph: Graph, rest: Matches) -> Graph:
    """For some of its traffic. Its rates count once: with the rest, if there is any."""
    if not rest:
        return graph
    return replace(graph, edges=tuple(e._replace(rate=None) if e.rate else e for e in graph.edges))


def _downstream(graph: Graph, changing: Mapping[str, Function]) -> Iterator[tuple[str, list[str]]]:
    """Each node at or beyond a function that changes connections, with those that lead to it."""
    if changing and not changing.keys().isdisjoint(edge.target for edge in graph.edges):
        reached = graph.beyond(changing.keys() & graph.order, Direction.FORWARD)
        for node in (each for each in graph.order if each in reached):
            yield node, graph.neighbours(node, Direction.REVERSE)


def _leaving(of: _Class, changing: Mapping[str, Function]) -> dict[str, Matches]:
    """All that its traffic may be as it leaves those nodes."""
    found: dict[str, Matches] = {}
    for node, sources in _downstream(of.graph, changing):
        entering = distinct(chain(*(found.get(each, of.traffic) for each in sources)))
        found[node] = after(changing[node], entering) if node in changing else entering
    return found


def _holding(of: _Class, changing: Mapping[str, Function], shapes: Mapping[str, Graph]) -> Holding:
    changed: dict[str, tuple[Senders, Senders]] = {}
    nodes = dict.fromkeys((outlet.node for outlet in of.graph.outlets), of.owners)
    if len(of.owners) > 1:
        own = {name: {outlet.node for outlet in shapes[name].outlets} for name in of.owners}
        nodes = {node: tuple([name for name in own if node in own[name]]) for node in nodes}
    holding = Holding(of.owners, nodes, tuple(map(Sender, of.traffic)), changed)
    for node, sources in _downstream(of.graph, changing):
        entering = distinct_senders([s for each in sources for s in holding.around(each)[1]])
        changed[node] = entering, beyond(changing[node], entering) if node in changing else entering
    return holding


def _arrivals(of: _Class, holding: Holding) -> Iterator[Arrival]:
    starts = tuple(_starts(of.graph))
    for edge in of.graph.edges:
        for sender in holding.around(edge.source.node)[1]:
            yield Arrival(of.owners, starts, edge, sender)


def _guard(outlet: Outlet, uses: Sequence[_Use], matches: Matches) -> Edge:
    owners = tuple(dict.fromkeys(owner for use in uses for owner in use.of.owners))
    text = f"another owner's source, such as {example(matches[0])}"
    return Edge(outlet, DROP, uses[0].edges[0].origin, matches, text, rate=0, owners=owners)


def _from_end(uses: Sequence[_Use]) -> Iterator[Edge]:
    """Each class has edges of its own here, and so its own counters."""
    for use in uses:
        last = use.edges[-1]
        rest = [] if last.filter is None else [Edge(last.source, DROP, last.origin, rate=0)]
        yield from _shared([use._replace(edges=[*use.edges, *rest])], use.traffic)


def _straight(end: End, uses: Sequence[_Use]) -> Iterator[Edge]:
    """A fragment or a reply may enter that turns out to be no pipelet's."""
    if end.opposite and uses and all(use.traffic != ({},) for use in uses):
        origin = uses[0].edges[0].origin
        yield Edge(Outlet(end.name), end.opposite, origin, text=UNCLASSIFIED, rate=0)


def _from_function(outlet: Outlet, uses: Sequence[_Use]) -> Iterable[Edge]:
    alike: dict[object, list[_Use]] = defaultdict(list)
    for use in uses:
        alike[None if len(uses) == 1 else tuple(map(_essence, use.edges))].append(use)
    groups = list(alike.values())
    if len(groups) == 1:
        return _shared(uses, None)
    traffic = [tuple(match for use in group for match in use.traffic) for group in groups]
    first = _starts(uses[0].of.graph)
    if any(use.traffic is not use.of.traffic or _starts(use.of.graph) != first for use in uses):
        for found in overlaps(traffic):
            one, other = (groups[at][0] for at in (found.owner, found.rival))
            raise InputError(
                f"{one.of.owners[-1]} and {other.of.owners[-1]} part after {outlet}, where "
                f"{example(found.shared)} could be either's; a function that may rewrite them "
                "hides their classifiers, unless it declares its `writes`",
                other.edges[0].origin,
            )
    return chain.from_iterable(map(_shared, groups, traffic, strict=True))


def _essence(edge: Edge) -> object:
    return edge.target, edge.tag, *(frozenset(each.items()) for each in edge.filter or ())


def _shared(uses: Sequence[_Use], traffic: Matches | None) -> Iterator[Edge]:
    """The edges that the uses have alike, for that traffic alone if it is given."""
    owners = uses[0].of.owners
    if len(uses) > 1:
        owners = tuple(dict.fromkeys(owner for use in uses for owner in use.of.owners))
    for at, (source, target, origin, matches, text, rate, tag, _) in enumerate(uses[0].edges):
        if len(uses) > 1:
            rates = [each for use in uses if (each := use.edges[at].rate) is not None]
            rate = sum(rates) if rates else None
        if traffic not in (None, ({},)):
            assert traffic
            matches = traffic if matches is None else both(traffic, matches)
        if matches != ():
            yield Edge(source, target, origin, matches, text, rate, tag, owners)
