"""A policy's shape: ends and functions, and the edges between them. A chain is the simplest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import Direction
from nfp_analyzer.match import Match

INGRESS, EGRESS = "ingress", "egress"
DROP, BLOCK = "drop", "block"
SINKS = (DROP, BLOCK)
"""Targets in the switch itself. BLOCK drops the rest of the packet's connection too."""


class Outlet(NamedTuple):
    """Where forward packets come from: an end, or one output of a function."""

    node: str
    output: str = ""
    """Empty unless the function names its outputs."""

    def __str__(self) -> str:
        return f"{self.node}/{self.output}" if self.output else self.node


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

    def __str__(self) -> str:
        return f"{self.source} -> {self.target}"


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
    usual: tuple[Match, ...] = ({},)
    possible: tuple[Match, ...] = ({},)
    """The forward traffic that enters there, as `junctions.Carried` has it."""


@dataclass(frozen=True)
class Graph:
    ends: tuple[End, ...]
    edges: tuple[Edge, ...]
    """A packet takes the first edge from its outlet that it fits, and is dropped if none does."""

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
        """The nodes, each after all that lead to it. Raises for a cycle."""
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


PAIR = (End(INGRESS, Direction.FORWARD, EGRESS), End(EGRESS, Direction.REVERSE, INGRESS))


def line(names: Sequence[str], origin: Origin) -> Graph:
    """A chain's graph."""
    nodes = (INGRESS, *names, EGRESS)
    return Graph(PAIR, tuple(Edge(Outlet(near), far, origin) for near, far in pairwise(nodes)))
