"""Plans the places where a graph branches. Between them it is made of chains.

The invariant: all packets of a connection cross a junction on one link, in both directions. The
packets on one wire are each other's mirror images, whatever a NAT does elsewhere, so each junction
settles this alone. Going forward it chooses by its filters. Going back it chooses by headers where
only one link can have carried the connection, and otherwise recalls the link by which it last came.
A fragment has no ports and an ICMP error has other addresses, so where those would matter, the one
is reassembled and the other recalled. Where there is nothing to recall, a guess could take a packet
past a function, so it is dropped unless only one link can be right or it opens a connection.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from nfp_analyzer import traffic
from nfp_analyzer.carried import OPENING, Carried, carried, claimants
from nfp_analyzer.classes import spelled
from nfp_analyzer.cover import Cover, TooComplexError, cover
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import TRANSPORT_FIELDS, Direction, Family, Field, Protocol
from nfp_analyzer.function import Mode
from nfp_analyzer.graph import SINKS, Edge, Graph, Junction, Link
from nfp_analyzer.match import one_of
from nfp_analyzer.plan import Policy
from nfp_analyzer.space import Headers, Space

MAX_CUBES = 8192
_PAST_THE_ADDRESSES = TRANSPORT_FIELDS | {Field.NW_PROTO}
_BUT_THE_RECEIVER = _PAST_THE_ADDRESSES | {Field.NW_SRC, Field.IPV6_SRC}


def junctions(space: Space, policy: Policy) -> Iterator[Junction]:
    if (graph := policy.graph) is None:
        return
    found = carried(policy)
    for direction, name, edges in graph.forks:
        try:
            if direction is Direction.FORWARD:
                junction = _split(space, graph, name, edges)
            else:
                junction = _merge(space, graph, name, edges, found)
        except TooComplexError:
            cause = f"the filters at {name} need more than {MAX_CUBES:,} flows"
            raise InputError(cause, edges[0].origin) from None
        yield replace(junction, flooded=_flooded(policy, graph, junction))


def taken(space: Space, edges: Sequence[Edge]) -> list[Headers]:
    """The packets that each of an outlet's edges takes."""
    return _apart(space, [space.matching(e.filter) if e.filter else space.all for e in edges])


def _apart(space: Space, sets: Sequence[Headers]) -> list[Headers]:
    rest, found = space.all, []
    for each in sets:
        found.append(each & rest)
        rest &= ~each
    return found


def _by_link(space: Space, links: Sequence[Link], sets: Sequence[Headers]) -> dict[Link, Headers]:
    found = dict.fromkeys(links, space.none)
    for link, headers in zip(links, sets, strict=True):
        found[link] |= headers
    return found


def _split(space: Space, graph: Graph, name: str, edges: Sequence[Edge]) -> Junction:
    sets = taken(space, edges)
    linked = _by_link(space, [edge.link for edge in edges], sets)
    junction = _junction(space, graph, name, Direction.FORWARD, edges, sets, space.none)
    exempt = space.matching(traffic.ERRORS + traffic.ADDRESS_RESOLUTION + traffic.LINK_NOTICES)
    refused = {}
    for link, headers in linked.items():
        replies = space.replies(headers)
        parts = space.whatever(replies, _PAST_THE_ADDRESSES) & space.matching(traffic.FRAGMENTS)
        refused[link] = _listed(space, [~(replies | parts | exempt)])
    return replace(junction, refused=refused)


def _merge(
    space: Space, graph: Graph, name: str, edges: Sequence[Edge], found: Mapping[Link, Carried]
) -> Junction:
    possible = {edge.link: space.matching(found[edge.link].possible) for edge in edges}
    doubtful = _in_several(space, possible.values())
    own = [space.matching(found[link].own) & each for link, each in possible.items()]
    addressed = reduce(or_, own) & ~_in_several(space, own)
    settled = space.replies(~doubtful | addressed) | space.matching(OPENING)
    claims = claimants(list(possible), found)
    carries = {link: each | space.matching(found[link].unowned) for link, each in possible.items()}
    claimed = [space.matching(matches) & carries[link] for link, matches in claims]
    sets = _by_link(space, [link for link, _ in claims], _apart(space, claimed)).values()
    turned = [space.replies(each) & settled for each in sets]
    recalled = space.replies(doubtful)
    junction = _junction(space, graph, name, Direction.REVERSE, edges, turned, recalled)
    # What is sent to a client on another link may come back, and has that connection's entry.
    clients = doubtful & space.whatever(~doubtful, [Field.NW_SRC, Field.IPV6_SRC])
    turning = space.replies(clients) & ~doubtful
    unnoted: dict[Link | None, Headers] = {
        link: turning & each | (~each if graph.holdings else space.none)
        for link, each in (possible.items() if junction.recalled else ())
    }
    if turning.satisfiable():
        unnoted[None] = space.replies(turning)
    return replace(
        junction,
        unnoted={link: _listed(space, [each]) for link, each in unnoted.items()},
        strands=_strands(space, name, space.replies(doubtful & ~addressed)),
    )


def _strands(space: Space, name: str, unsettled: Headers) -> str:
    """TCP loses nothing, since a SYN shows that it is no reply."""

    def having(*protocols: Protocol) -> Headers:
        return unsettled & space.matching([{Field.NW_PROTO: one_of(*protocols)}])

    rest = unsettled & ~having(Protocol.TCP)
    opening = [each.name for each in (Protocol.UDP, Protocol.SCTP) if having(each).satisfiable()]
    lost = [f"{' or '.join(opening)} that the egress side opens"] * bool(opening)
    lost += ["any fragmented ping"] * having(Protocol.ICMP, Protocol.ICMPV6).satisfiable()
    if not lost:
        return ""
    matches, excepted, abridged = spelled(space, rest)
    where = " or ".join(matches) + f", but not {' or '.join(excepted)}" * bool(excepted)
    return (
        f"leaving {name} in reverse, {', and '.join(lost)}{',' * (len(lost) > 1)} is dropped, "
        f"since several links fit {'some of ' * abridged}{where}; filters or `writes` that leave "
        "one link would carry it"
    )


def _in_several(space: Space, sets: Iterable[Headers]) -> Headers:
    seen = again = space.none
    for each in sets:
        again, seen = again | seen & each, seen | each
    return again


def _junction(
    space: Space,
    graph: Graph,
    name: str,
    direction: Direction,
    edges: Sequence[Edge],
    sets: Sequence[Headers],
    doubtful: Headers,
) -> Junction:
    """`sets` are apart, and have each edge's packets where there is nothing to recall."""
    linked = _by_link(space, [edge.link for edge in edges], sets)

    def depends(fields: frozenset[Field]) -> bool:
        return doubtful.satisfiable() or any(
            space.whatever(each, fields) != each for each in linked.values()
        )

    whole, errors = space.matching([traffic.WHOLE]), space.matching(traffic.ERRORS)
    receivers = _receivers(space, graph, linked)
    listed = []
    for edge, headers in zip(edges, sets, strict=True):
        sure = _blind(space, headers) | _blind(space, linked[edge.link]) & space.whatever(
            headers, _PAST_THE_ADDRESSES
        )
        counted = headers | space.whatever(headers, _BUT_THE_RECEIVER) & ~linked[edge.link]
        reports = errors & receivers[edge.link] & counted
        listed.append(headers & whole & ~errors | reports | sure & ~whole)
    remembers = depends(_BUT_THE_RECEIVER)
    recalled = _listed(space, [doubtful & whole | errors if remembers else space.none])
    reassembles = depends(_PAST_THE_ADDRESSES)
    choice = _listed(space, listed)
    return Junction(
        name, direction, tuple(edges), choice, recalled, reassembles, doubtful.satisfiable()
    )


def _receivers(space: Space, graph: Graph, linked: Mapping[Link, Headers]) -> dict[Link, Headers]:
    """Those whose ICMP errors each link takes, whatever connection they are about.

    A link straight across the graph has no function to get past, so it gives way to another.
    """
    straight = reduce(or_, (linked[each] for each in linked if graph.is_straight(each)), space.none)
    return {
        link: ~space.whatever(
            ~(own if graph.is_straight(link) else own | straight), _BUT_THE_RECEIVER
        )
        & space.whatever(own, _BUT_THE_RECEIVER)
        for link, own in linked.items()
    }


def _blind(space: Space, headers: Headers) -> Headers:
    """The fragments that are in the set whatever their ports.

    In IPv6 only the first shows its protocol. The others follow ICMP, and are harmless without it.
    """
    sure = ~space.whatever(~headers, TRANSPORT_FIELDS)
    later = space.having(Field.FAMILY, Family.IPV6)
    later &= space.having(Field.NW_PROTO, Protocol.IPV6_FRAGMENT)
    return sure & ~later | space.given(sure, Field.NW_PROTO, one_of(Protocol.ICMPV6)) & later


def _listed(space: Space, sets: Sequence[Headers]) -> Cover:
    return cover(space, sets, MAX_CUBES)


def _flooded(policy: Policy, graph: Graph, junction: Junction) -> tuple[Link, ...]:
    """As few links as take a frame to every router and end that is next beyond the junction."""
    routers = {each.name for each in policy.functions if each.mode is Mode.ROUTED}
    direction, hearers = junction.direction, dict[str, set[str]]()
    for node in graph.order[:: -1 if direction is Direction.FORWARD else 1]:
        beyond = (hearers[each] for each in graph.neighbours(node, direction))
        hearers[node] = {node} if node in routers or node in graph.end else set().union(*beyond)
    links = [each for each in junction.links[::-1] if each.target not in SINKS]
    heard, found = set[str](), []
    for link in sorted(links, key=lambda each: -len(hearers[each.head(direction)])):
        if not heard.issuperset(reached := hearers[link.head(direction)]):
            heard |= reached
            found.append(link)
    return tuple(found)
