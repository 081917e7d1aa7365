"""A policy's shape: ends and functions, and the edges between them. A chain is the simplest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from nfp_analyzer.cover import Cover
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import Direction
from nfp_analyzer.match import Match

INGRESS, EGRESS = "ingress", "egress"
DROP, BLOCK = "drop", "block"
SINKS = (DROP, BLOCK)
"""Targets in the switch itself. BLOCK drops the rest of the packet's connection too."""
UNCLASSIFIED = "unclassified"
"""The text of a merged graph's edge for what enters and turns out to be no owner's."""


class Outlet(NamedTuple):
    """Where forward packets come from: an end, or one output of a function."""

    node: str
    output: str = ""
    """Empty unless the function names its outputs."""

    def __str__(self) -> str:
        return f"{self.node}/{self.output}" if self.output else self.node


class Link(NamedTuple):
    """The wire that an edge takes. Edges that differ only in their filters share one."""

    source: Outlet
    target: str
    tag: int | None = None

    def head(self, direction: Direction) -> str:
        """The node at which it delivers packets of that direction."""
        return self.target if direction is Direction.FORWARD else self.source.node

    def __str__(self) -> str:
        return f"{self.source} -> {self.target}" + f" with tag {self.tag}" * bool(self.tag)


class Edge(NamedTuple):
    source: Outlet
    target: str
    origin: Origin
    filter: tuple[Match, ...] | None = None
    """On addresses, protocol and ports, as packets leave the source. None takes all."""
    text: str = ""
    """The filter, for people."""
    rate: float | None = None
    """Expected packets a second, both directions together."""
    tag: int | None = None
    """With which the target gets the edge's packets."""
    owners: tuple[str, ...] = ()
    """In a merged graph, the pipelets whose traffic it carries."""

    @property
    def link(self) -> Link:
        return Link(self.source, self.target, self.tag)

    def __str__(self) -> str:
        return f"{self.source} -> {self.target}"


class Entry(NamedTuple):
    """What enters at an end: the two parts of a `Claim`, and whether ARP does."""

    own: tuple[Match, ...]
    related: tuple[Match, ...]
    routed: bool


@dataclass(frozen=True, slots=True)
class End:
    name: str
    direction: Direction
    """Of the packets that enter there."""
    opposite: str | None = None
    """The end to which traffic outside the classifier passes."""
    mac: str | None = None
    """The next hop's beyond it."""
    host: str | None = None
    classifier: tuple[Match, ...] | None = None
    """In the place of the policy's."""
    entry: Entry | None = None
    """Given where the graph is only a part of one, and so cannot tell."""
    carried: tuple[tuple[Match, ...], ...] = ()
    """What is known of the forward traffic that enters there: the fields of a `Carried`."""
    straight: bool = False
    """It stands for a link that goes straight across the whole graph."""


@dataclass(frozen=True, slots=True)
class Junction:
    """Where packets of one direction have a choice of links, and those of the other come in."""

    name: str
    direction: Direction
    edges: tuple[Edge, ...]
    choice: Cover
    """Indexes `edges`. A packet that is in none is dropped."""
    recalled: Cover
    """The packets that go by their connection's link, if it has one. Empty if none do."""
    reassembles: bool
    doubtful: bool
    """Not only ICMP errors are recalled."""
    refused: Mapping[Link, Cover] = field(default_factory=dict)
    """What may not come in by a link, since the replies to it would leave by another."""
    unnoted: Mapping[Link | None, Cover] = field(default_factory=dict)
    """What may have another sender's entry, and so is not noted: by each link, or as it leaves."""
    flooded: tuple[Link, ...] = ()
    """Those that get ARP and neighbour discovery."""
    strands: str = ""
    """For people: what a chain would carry, and it drops for want of a link."""

    @property
    def links(self) -> list[Link]:
        return list(dict.fromkeys(edge.link for edge in self.edges))


class Sender(NamedTuple):
    """Some of an owner's forward packets, at one place."""

    match: Match
    giver: str = ""
    """The function that gave them their source address, if one did."""
    past: str = ""
    """The last that could have given them another, and did not."""
    known: bool = True
    """If not, the giver's addresses may be any."""

    @property
    def key(self) -> object:
        return frozenset(self.match.items()), self.giver, self.past


class Holding(NamedTuple):
    """In a merged graph, the traffic that belongs to exactly these pipelets."""

    owners: tuple[str, ...]
    nodes: Mapping[str, tuple[str, ...]]
    """Those that it leaves, each with the owners whose own pipelets have that node."""
    senders: tuple[Sender, ...]
    changed: Mapping[str, tuple[tuple[Sender, ...], tuple[Sender, ...]]]
    """Before and after each node where they differ from `senders`."""

    def around(self, node: str) -> tuple[tuple[Sender, ...], tuple[Sender, ...]]:
        return self.changed.get(node, (self.senders, self.senders))


@dataclass(frozen=True)
class Graph:
    ends: tuple[End, ...]
    edges: tuple[Edge, ...]
    """A packet takes the first edge from its outlet that it fits, and is dropped if none does."""
    readdressing: bool = False
    """A sender cannot know its next router, so the switch gives each frame that one's MAC."""
    holdings: tuple[Holding, ...] = ()

    @cached_property
    def end(self) -> Mapping[str, End]:
        return {each.name: each for each in self.ends}

    @cached_property
    def outlets(self) -> Mapping[Outlet, Sequence[Edge]]:
        found = defaultdict(list)
        for edge in self.edges:
            found[edge.source].append(edge)
        return dict(found)

    @cached_property
    def leaving(self) -> Mapping[str, Sequence[Edge]]:
        """By node, like `entering`. One without such edges has an empty list."""
        found = defaultdict(list)
        for edge in self.edges:
            found[edge.source.node].append(edge)
        return found

    @cached_property
    def entering(self) -> Mapping[str, Sequence[Edge]]:
        found = defaultdict(list)
        for edge in self.edges:
            found[edge.target].append(edge)
        return found

    @cached_property
    def order(self) -> tuple[str, ...]:
        """The nodes, each after all that lead to it and a run's together. Raises for a cycle."""
        waiting = {node: len(edges) for node, edges in self.entering.items() if edges}
        sources = dict.fromkeys(edge.source.node for edge in self.edges)
        ready, order = [node for node in reversed(sources) if node not in waiting], []
        while ready:
            order.append(node := ready.pop())
            for edge in reversed(self.leaving[node]):
                waiting[edge.target] -= 1
                if not waiting[edge.target]:
                    del waiting[edge.target]
                    ready.append(edge.target)
        if waiting:
            raise self._cycle(waiting)
        return tuple(order)

    def _cycle(self, stuck: Mapping[str, int]) -> InputError:
        node, back = next(iter(stuck)), dict[str, Edge]()
        while node not in back:
            back[node] = next(each for each in self.entering[node] if each.source.node in stuck)
            node = back[node].source.node
        edges = list(back.values())[list(back).index(node) :][::-1]
        names = " -> ".join([edges[0].source.node, *(each.target for each in edges)])
        owners = " and ".join(dict.fromkeys(owner for each in edges for owner in each.owners))
        cause = f"the edges{f' of {owners}' * bool(owners)} form a cycle: {names}"
        return InputError(cause, max(edges, key=self.edges.index).origin)

    @cached_property
    def forks(self) -> Sequence[tuple[Direction, str, Sequence[Edge]]]:
        """Each junction's direction, name and edges."""
        found: list[tuple[Direction, str, Sequence[Edge]]] = [
            (Direction.FORWARD, str(outlet), edges)
            for outlet, edges in self.outlets.items()
            if len(edges) > 1 or edges[0].filter is not None
        ]
        for node in self.order:
            edges = list({edge.link: edge for edge in self.entering[node]}.values())
            if len(edges) > 1 and node not in SINKS:
                found.append((Direction.REVERSE, node, edges))
        return found

    @cached_property
    def neighbouring(self) -> frozenset[tuple[str, str]]:
        """The pairs of functions that are next to each other in a run, as they are in a chain."""
        apart = {*self.end, *SINKS}
        apart.update(edge.source.node for edge in self.edges if edge.source.output)
        apart.update(edge.target for edge in self.edges if edge.tag)
        return frozenset(
            (edge.source.node, edge.target)
            for edge in self.edges
            if edge.filter is None and apart.isdisjoint((edge.source.node, edge.target))
            if len(self.leaving[edge.source.node]) == len(self.entering[edge.target]) == 1
        )

    def renamed(self, names: Mapping[str, str]) -> Graph:
        """With the edges of some nodes given to others."""
        edges = (
            each._replace(
                source=each.source._replace(node=names.get(each.source.node, each.source.node)),
                target=names.get(each.target, each.target),
            )
            for each in self.edges
        )
        return replace(self, edges=tuple(edges))

    def links(self, node: str, direction: Direction) -> list[Link]:
        """Those by which packets of that direction leave the node."""
        edges = self.leaving if direction is Direction.FORWARD else self.entering
        return list(dict.fromkeys(edge.link for edge in edges[node]))

    def is_straight(self, link: Link) -> bool:
        """Whether it goes the way of the traffic outside the classifier."""
        near, far = self.end.get(link.source.node), self.end.get(link.target)
        return bool(near and far and (near.opposite == far.name or near.straight or far.straight))

    def side(self, direction: Direction) -> list[End]:
        """The ends at which packets of that direction enter."""
        return [each for each in self.ends if each.direction is direction]

    def beyond(self, nodes: Iterable[str], direction: Direction) -> set[str]:
        """The nodes, and all that a packet from one of them may reach."""
        found = set(nodes)
        for node in self.order[:: 1 if direction is Direction.FORWARD else -1]:
            if node in found:
                found.update(self.neighbours(node, direction))
        return found

    def neighbours(self, node: str, direction: Direction) -> list[str]:
        if direction is Direction.FORWARD:
            return [edge.target for edge in self.leaving[node]]
        return [edge.source.node for edge in self.entering[node]]

    def paths(self) -> Iterator[tuple[Edge, ...]]:
        """From each end to an end or a sink. There may be very many."""
        starts = self.side(Direction.FORWARD)
        paths: list[tuple[Edge, ...]] = [(e,) for end in starts for e in self.leaving[end.name]]
        paths.reverse()
        while paths:
            path = paths.pop()
            onward = self.leaving[path[-1].target]
            paths += [(*path, edge) for edge in reversed(onward)]
            if not onward:
                yield path


def line(places: Mapping[str, Origin], origin: Origin) -> Graph:
    """A chain's graph. Unlike a graph's, its functions may have the usual names of the ends."""
    first, last = (f"({each})" if each in places else each for each in (INGRESS, EGRESS))
    ends = End(first, Direction.FORWARD, last), End(last, Direction.REVERSE, first)
    edges = (
        Edge(Outlet(near), far, places.get(far) or places.get(near, origin))
        for near, far in pairwise((first, *places, last))
    )
    return Graph(ends, tuple(edges))
