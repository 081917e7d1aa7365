"""Branch and bound, for problems small enough. It gives up after a fixed number of steps."""

import math

from nfp_queueing.placement.board import NOWHERE, Board
from nfp_queueing.placement.units import Units, within

STEPS = 20_000


def solve(units: Units, ceiling: float = math.inf) -> tuple[list[int] | None, bool]:
    """A placement with less crossing traffic than `ceiling`, and whether none is better."""
    tree = _Tree(units, ceiling)
    board = tree.board
    pinned = (unit for unit, host in enumerate(board.at) if host != NOWHERE)
    tree.descend(0, sum(_crossing(board, unit, board.at[unit]) for unit in pinned) / 2)
    return tree.best, tree.steps >= 0


def _crossing(board: Board, unit: int, host: int) -> float:
    return sum(board.ties[unit].values()) - board.ties[unit].get(host, 0)


class _Tree:
    def __init__(self, units: Units, ceiling: float) -> None:
        self.board, self.steps = Board(units), STEPS
        self.best: list[int] | None = None
        self._units, self._noise, self._ceiling = units, units.noise, ceiling
        self._order = _order(units)
        self._pinned = set(units.pins)

    def descend(self, depth: int, crossing: float) -> None:
        board, rest = self.board, self._order[depth:]
        self.steps -= 1
        if self.steps < 0 or crossing + self._least_more(rest) >= self._ceiling - self._noise:
            return
        if not rest:
            if board.cost()[:2] == (0, 0):
                self.best, self._ceiling = list(board.at), crossing
            return
        unit = rest[0]
        for host in sorted(self._hosts(unit), key=lambda each: -board.ties[unit].get(each, 0)):
            more = _crossing(board, unit, host)
            board.put(unit, host)
            self.descend(depth + 1, crossing + more)
            board.put(unit, NOWHERE)

    def _fits(self, unit: int, host: int) -> bool:
        return within(self._units.needs[unit], self.board.left[host])

    def _hosts(self, unit: int) -> list[int]:
        """Of empty hosts that are alike, one stands for all."""
        kinds: dict[object, int] = {}
        for host, limits in enumerate(self._units.hosts):
            if self._fits(unit, host):
                used = self.board.loose[host] or host in self._pinned
                kinds.setdefault(host if used else limits, host)
        return list(kinds.values())

    def _least_more(self, rest: list[int]) -> float:
        """Each unit still to come is cut from all but one of the hosts that it has traffic with."""
        least = 0.0
        for unit in rest:
            if ties := self.board.ties[unit]:
                kept = [tie for host, tie in ties.items() if self._fits(unit, host)]
                least += sum(ties.values()) - max(kept, default=0)
        return least


def _order(units: Units) -> list[int]:
    """Next is the unit with most traffic to those before it, so that the bound bites early."""
    rest = {
        unit: sum(w for other, w in units.neighbours[unit].items() if units.pins[other] is not None)
        for unit in units.loose
    }
    order = []
    while rest:
        order.append(unit := max(rest, key=lambda each: (rest[each], units.degree[each])))
        del rest[unit]
        for other in units.neighbours[unit].keys() & rest.keys():
            rest[other] += units.neighbours[unit][other]
    return order
