"""Which connections each link of a graph carries, so that a reply can find its way back."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from nfp_analyzer import traffic
from nfp_analyzer.affinity import renames
from nfp_analyzer.effects import assumed_footprint, rule_footprint
from nfp_analyzer.fields import Direction, Field, Protocol
from nfp_analyzer.footprint import ORIGINATING
from nfp_analyzer.function import Function
from nfp_analyzer.graph import Edge, Link
from nfp_analyzer.match import Match, both, one_of, without
from nfp_analyzer.plan import Policy
from nfp_analyzer.routing import own_addresses

Matches = tuple[Match, ...]
_ALL: Matches = ({},)
_MOST = 512
_SENDER = Field.FAMILY, Field.NW_SRC, Field.IPV6_SRC
OPENING: Matches = (
    *both(traffic.OPENING, [{Field.NW_PROTO: one_of(Protocol.TCP)}]),
    *both(traffic.ECHOES, [{Field.ICMP_TYPE: one_of(8, 128)}]),
)
"""What is surely no reply: a SYN or an echo request. UDP does not show it."""


class Carried(NamedTuple):
    """Forward packets, as they are on a link. From the surest claim to the widest."""

    own: Matches = ()
    """From the addresses of the functions that lead to it."""
    usual: Matches = _ALL
    """What the filters send there while no function renames a connection."""
    possible: Matches = _ALL
    """Nothing else is ever there."""


def carried(policy: Policy) -> dict[Link, Carried]:
    graph, functions = policy.shape, {each.name: each for each in policy.functions}
    found: dict[Link, Carried] = {}
    for node in graph.order:
        if node in functions:
            entering = _union(found[link] for link in graph.links(node, Direction.REVERSE))
            own = traffic.addressed(own_addresses(functions[node]), source=True)
            possible = after(functions[node], entering.possible)
            earlier = entering.own
            if possible is not entering.possible:
                earlier = distinct({f: each[f] for f in _SENDER if f in each} for each in earlier)
            leaving = Carried(earlier + own, entering.usual, possible + own)
        else:
            leaving = Carried(*graph.end[node].carried) if node in graph.end else Carried()
        for outlet in dict.fromkeys(edge.source for edge in graph.leaving[node]):
            edges = graph.outlets[outlet]
            for position, edge in enumerate(edges):
                part = Carried(*(_taken(each, edge, edges[:position]) for each in leaving))
                found[edge.link] = _union([found[edge.link], part]) if edge.link in found else part
    return found


def after(function: Function, matches: Matches) -> Matches:
    """All that the function may make of those connections, or open for them."""
    if function.role in ORIGINATING and not function.declared:
        return _ALL
    if not renames(function):
        return matches
    written = assumed_footprint(function, Direction.FORWARD).writes
    if function.behaviour and not function.declared:
        written = rule_footprint(function.behaviour, Direction.FORWARD).writes
    return distinct({f: v for f, v in match.items() if f not in written} for match in matches)


def claimants(links: Sequence[Link], found: Mapping[Link, Carried]) -> list[tuple[Link, Matches]]:
    """For a connection that opens from the far side: the first that it fits takes it."""
    return [(link, found[link][rank]) for rank in range(len(Carried._fields)) for link in links]


def _taken(matches: Matches, edge: Edge, earlier: Sequence[Edge]) -> Matches:
    """Too much, where the exact answer would be long."""
    if edge.filter is not None:
        if len(matches) * len(edge.filter) > _MOST**2:
            return edge.filter
        matches = both(matches, edge.filter)
    for other in earlier:
        if edge.filter is None or not set(edge.owners).isdisjoint(other.owners):
            for match in other.filter or ():
                matches = without(matches, [match]) if len(matches) < _MOST else matches
    return matches


def _union(parts: Iterable[Carried]) -> Carried:
    ranks = zip(*parts, strict=True)
    return Carried(*(distinct(match for each in rank for match in each) for rank in ranks))


def distinct(matches: Iterable[Match]) -> Matches:
    found: dict[frozenset[tuple[Field, object]], Match] = {
        frozenset(match.items()): match for match in matches
    }
    return _ALL if frozenset() in found else tuple(found.values())
