"""Where a traced packet goes in a graph."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

from nfp_analyzer.carried import OPENING, Matches, carried, claimants
from nfp_analyzer.claims import replies
from nfp_analyzer.fields import Direction, Field, State
from nfp_analyzer.function import Function
from nfp_analyzer.graph import SINKS, Edge, Graph
from nfp_analyzer.match import without
from nfp_analyzer.plan import Policy
from nfp_analyzer.walk import Bounds, bound, fit


class GraphWalk:
    """`note` is told of each edge taken, or with None that none fits, and whether that is sure."""

    def __init__(
        self,
        policy: Policy,
        direction: Direction,
        note: Callable[[str, Edge | None, bool], None],
    ) -> None:
        self._graph: Graph = policy.shape
        self._functions = {each.name: each for each in policy.functions}
        self._direction, self._note = direction, note
        self._carried = cache(partial(carried, policy))
        self.may_drop = False

    def run(
        self, end: str, live: set[Bounds], visit: Callable[[Function, set[Bounds]], set[Bounds]]
    ) -> set[Bounds]:
        """What leaves by any end."""
        forward = self._direction is Direction.FORWARD
        reached: dict[str, set[Bounds]] = defaultdict(set, {end: live})
        sure, left = True, set[Bounds]()
        for node in self._graph.order[:: 1 if forward else -1]:
            packets = reached[node]
            if packets and node in self._functions:
                packets = visit(self._functions[node], packets)
            elif node != end:
                self.may_drop |= bool(packets) and node in SINKS
                left |= packets if node in self._graph.end else set()
                continue
            for packet in packets:
                ways = [*(self._onward if forward else self._back)(node, packet)]
                sure &= len(ways) == 1
                for edge in ways:
                    self._note(node, edge, sure)
                    self.may_drop |= edge is None
                    if edge:
                        reached[edge.link.head(self._direction)].add(packet)
        return left

    def _onward(self, node: str, packet: Bounds) -> Iterator[Edge | None]:
        for outlet in dict.fromkeys(edge.source for edge in self._graph.leaving[node]):
            edges = self._graph.outlets[outlet]
            yield from _first(((each, each.filter or ({},)) for each in edges), packet)

    def _back(self, node: str, packet: Bounds) -> Iterator[Edge | None]:
        edges = {edge.link: edge for edge in self._graph.entering[node]}
        ways: Iterable[Edge | None] = edges.values()
        if len(edges) > 1:
            found = self._carried()
            able = [k for k in edges if fit(replies(found[k].possible), packet) is not False]
            ways = [edges[link] for link in able]
            if len(able) > 1 and bound(packet, Field.CT_STATE) == (State.NEW, State.NEW):
                claims = claimants(able, found)
                fitting = _first(((edges[link], replies(each)) for link, each in claims), packet)
                addressed = [link for link in able if fit(replies(found[link].own), packet)]
                settled = len(addressed) == 1 or fit(OPENING, packet) is not False
                ways = {id(each): each for each in fitting}.values() if settled else []
            if not able:
                ways = [*_first(((edges[k], replies(found[k].unowned)) for k in edges), packet)]
        for edge in ways or [None]:
            admitted = edge and fit(replies(self._taken(edge)), packet)
            yield from [edge] * (admitted is not False) + [None] * (
                edge is not None and not admitted
            )

    def _taken(self, edge: Edge) -> Matches:
        """By all the edges of its link."""
        found: Matches = ()
        for each in reversed(self._graph.outlets[edge.source]):
            matches = each.filter or ({},)
            found = found + matches if each.link == edge.link else without(found, matches)
        return found


def _first(choices: Iterable[tuple[Edge, Matches]], packet: Bounds) -> Iterator[Edge | None]:
    """Each that may be the first to fit, and None if none may."""
    for edge, matches in choices:
        if (fits := fit(matches, packet)) is not False:
            yield edge
        if fits:
            return
    yield None
