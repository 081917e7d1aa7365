"""Puts the nodes of a graph on hosts, within their limits, so that little traffic crosses hosts.

This is graph partitioning, which is NP-hard. `packing` builds a placement, `search` improves it,
and `exact` settles small problems. Effort is counted in steps, never in time, so the same problem
always gets the same answer.
"""

import math
from random import Random

from nfp_queueing.placement import exact
from nfp_queueing.placement.board import Board
from nfp_queueing.placement.packing import grow, pack
from nfp_queueing.placement.problem import Placement, Problem, Resource, Shortage
from nfp_queueing.placement.search import improve
from nfp_queueing.placement.units import ROOM, Units

EXACT_UNITS = 20
_EFFORT, _EFFORT_TO_FIT = 2_000, 4_000
"""Divided by the square of the units, and by the units: how many placements are tried."""
_MOST_TRIES = 40


def place(problem: Problem, *, exhaust: bool = True) -> Placement:
    """Raises Shortage or Separated. Without `exhaust`, a small problem gets no exact search."""
    units = Units.of(problem)
    _refuse_the_impossible(units)
    board = _best_try(units)
    *faults, crossing = board.cost()
    at, settled = None if any(faults) else board.at, False
    if exhaust and len(units.loose) <= EXACT_UNITS:
        better, settled = exact.solve(units, math.inf if at is None else crossing)
        at = better or at
    if at is None:
        raise _shortage(problem, Placement.of(problem, units.by_node(board.at)), settled)
    return Placement.of(problem, units.by_node(at), optimal=settled)


def _best_try(units: Units) -> Board:
    count, chance = len(units.loose) + 1, Random(0)
    best = _improved(min(pack(units), grow(units), key=Board.cost))
    for done in range(1, _MOST_TRIES):
        if done >= (_EFFORT_TO_FIT / count if any(best.cost()[:2]) else _EFFORT / count**2):
            break
        best = min(best, _improved(pack(units, chance)), key=Board.cost)
    return best


def _improved(board: Board) -> Board:
    improve(board)
    return board


def _refuse_the_impossible(units: Units) -> None:
    for index, resource in enumerate(ROOM):
        needs = [each[index] for each in units.needs]
        has = [resource.of(each) for each in units.hosts]
        left, largest = list(has), has.index(max(has))
        for unit, pin in enumerate(units.pins):
            if pin is not None:
                left[pin] -= needs[unit]
            elif needs[unit] > has[largest]:
                raise Shortage(resource, needs[unit], has[largest], units.members[unit], largest)
        for host in (host for host, each in enumerate(left) if each < 0):
            tied = [n for u, pin in enumerate(units.pins) if pin == host for n in units.members[u]]
            raise Shortage(resource, has[host] - left[host], has[host], tied, host)
        if sum(needs) > sum(has):
            everyone = [node for each in units.members for node in each]
            raise Shortage(resource, sum(needs), sum(has), everyone, None)


def _shortage(problem: Problem, best: Placement, certain: bool) -> Shortage:
    for resource in Resource:
        pairs = zip(best.used, problem.hosts, strict=True)
        amounts = [(resource.of(used), resource.of(limits)) for used, limits in pairs]
        needed, available = worst = max(amounts, key=lambda each: each[0] - each[1])
        if needed > available:
            break
    host = amounts.index(worst)
    nodes = [node for node, its in enumerate(best.hosts) if its == host]
    return Shortage(resource, needed, available, nodes, host, certain)
