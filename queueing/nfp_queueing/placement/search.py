"""Improves a placement by moving one unit, or swapping two, for as long as that helps.

A change must lower, in this order: the overfull hosts' want of room, the traffic that
the links cannot carry, and the traffic between hosts. So the search ends.
"""

from collections import deque
from collections.abc import Iterable

from nfp_queueing.placement.board import NOWHERE, Board
from nfp_queueing.placement.units import Room, plus

_REFUGES = 8
"""How many hosts that it has no traffic with a unit tries, when its own is overloaded."""
_VISITS_A_UNIT = 30
_Gain = tuple[float, float, float]


def improve(board: Board) -> None:
    units, at = board.units, board.at
    waiting = deque(units.loose)
    queued = set(waiting)
    search = _Search(board)
    for _ in range(_VISITS_A_UNIT * len(waiting)):
        if not waiting:
            return
        queued.remove(unit := waiting.popleft())
        home = at[unit]
        if not (change := search.best_change(unit)):
            continue
        host, partner = change
        board.put(unit, host)
        affected = [*board.loose[home], *board.loose[host], *units.neighbours[unit]]
        if partner != NOWHERE:
            board.put(partner, home)
            affected += units.neighbours[partner]
        for each in affected:
            if each not in queued and units.pins[each] is None:
                queued.add(each)
                waiting.append(each)


class _Search:
    def __init__(self, board: Board) -> None:
        self._board, self._noise = board, board.units.noise
        self._usable = [at for at, each in enumerate(board.units.hosts) if each.cores]
        self._turn = 0

    def best_change(self, unit: int) -> tuple[int, int] | None:
        """A host for the unit, and the unit that takes its place, if any does."""
        board, noise = self._board, self._noise
        home, ties = board.at[unit], board.ties[unit]
        urgent = board.overfull(home) or board.excess(home) > 0
        kept = ties.get(home, 0)
        # In a swap that helps, at least one of the two gains, and finds it from its side.
        hosts = [host for host, tie in ties.items() if urgent or tie > kept + noise]
        best: _Gain = (0, 0, noise)
        change = None
        for host in {*hosts, *self._refuges()} - {home} if urgent else hosts:
            for gain, partner in self._gains(unit, host, urgent):
                if gain > best:
                    best, change = gain, (host, partner)
        return change

    def _refuges(self) -> list[int]:
        if len(self._usable) <= _REFUGES:
            return self._usable
        self._turn += _REFUGES
        return [self._usable[(self._turn + n) % len(self._usable)] for n in range(_REFUGES)]

    def _gains(self, unit: int, host: int, urgent: bool) -> Iterable[tuple[_Gain, int]]:
        board, noise = self._board, self._noise
        units, home = board.units, board.at[unit]
        here, there = board.ties[unit].get(home, 0), board.ties[unit].get(host, 0)
        lack = _lack(board.left[home]) + _lack(board.left[host])
        excess = board.excess(home) + board.excess(host)
        for partner in (NOWHERE, *board.loose[host]):
            needs = units.needs[unit]
            degree, surplus = units.degree[unit], units.surplus[unit]
            lost, won = here, there
            if partner != NOWHERE:
                between, its = units.neighbours[unit].get(partner, 0), board.ties[partner]
                lost, won = lost + between - its.get(home, 0), won - between - its.get(host, 0)
                needs = plus(needs, units.needs[partner], -1)
                degree, surplus = degree - units.degree[partner], surplus - units.surplus[partner]
            if won - lost <= noise and not urgent:
                continue
            room = lack - _lack(plus(board.left[home], needs))
            room -= _lack(plus(board.left[host], needs, -1))
            if room < 0:
                continue
            relief = excess - board.excess(home, 2 * lost - degree, -surplus)
            relief -= board.excess(host, degree - 2 * won, surplus)
            yield (room, relief if abs(relief) > noise else 0, won - lost), partner


def _lack(left: Room) -> float:
    return -sum(each for each in left if each < 0)
