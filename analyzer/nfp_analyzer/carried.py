"""Which connections each link of a graph carries, so that a reply can find its way back."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from nfp_analyzer import traffic
from nfp_analyzer.affinity import renames
from nfp_analyzer.behaviour import Effect, Opaque, Translate
from nfp_analyzer.effects import assumed_footprint, rule_footprint
from nfp_analyzer.fields import Direction, Field, Protocol
from nfp_analyzer.footprint import ORIGINATING
from nfp_analyzer.function import Function
from nfp_analyzer.graph import UNCLASSIFIED, Edge, Link
from nfp_analyzer.match import Match, both, complement, one_of, without
from nfp_analyzer.plan import Policy
from nfp_analyzer.routing import own_addresses

Matches = tuple[Match, ...]
_ALL: Matches = ({},)
_MOST = 512
SOURCE_ADDRESSES = frozenset[str]({Field.NW_SRC, Field.IPV6_SRC})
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
    """No other traffic of the policy's is ever there."""
    unowned: Matches = ()
    """What only passes straight. It gets the replies that no link's `possible` has asked for."""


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
                if edge.text == UNCLASSIFIED:
                    part = Carried((), (), (), part.possible)
                found[edge.link] = _union([found[edge.link], part]) if edge.link in found else part
    return found


def after(function: Function, matches: Matches) -> Matches:
    """All that the function may make of those connections, or open for them."""
    if _originates(function):
        return _ALL
    if not (written := rewritten(function)):
        return matches
    rest = distinct(less(match, written) for match in matches)
    if not function.authoritative or (sources := translated_sources(function)) is None:
        return rest
    kept = (less(match, written - SOURCE_ADDRESSES) for match in matches)
    return distinct((*kept, *both(rest, sources)))


def _originates(function: Function) -> bool:
    return function.role in ORIGINATING and not function.declared


def rewritten(function: Function) -> frozenset[str]:
    """The fields in which a connection may leave it with another name."""
    if _originates(function):
        return frozenset(Field)
    if not renames(function):
        return frozenset()
    if function.behaviour and not function.declared:
        return rule_footprint(function.behaviour, Direction.FORWARD).writes
    return assumed_footprint(function, Direction.FORWARD).writes


def less(match: Match, fields: Container[str]) -> Match:
    return {field: values for field, values in match.items() if field not in fields}


def translated_sources(function: Function) -> Matches | None:
    """The source addresses that its rules give forward packets, if they settle that."""
    behaviour = function.behaviour
    if behaviour is None or function.declared or _originates(function) or behaviour.beyond.writes:
        return None
    found: list[Match] = []
    for table in behaviour.tables:
        for rule in (rule for chain in table.chains.values() for rule in chain):
            match rule.action:
                case Opaque():
                    return None
                case Effect(writes=writes) if not writes.isdisjoint(SOURCE_ADDRESSES):
                    return None
                case Translate(source=source, addresses=addresses) if addresses:
                    # A connection that opens from the far side answers from where it was sent to.
                    opened = Direction.FORWARD if source else Direction.REVERSE
                    for each in both(rule.matches, [{Field.DIRECTION: one_of(opened)}]):
                        if (family := table.family) is None:
                            return None
                        values = (addresses,) if source else each.get(family.destination)
                        if values is None or not complement(family.source, values):
                            return None
                        found.append({Field.FAMILY: one_of(family), family.source: values})
    return distinct(found)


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
