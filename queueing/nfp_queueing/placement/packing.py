"""A first placement: merge the units that talk most into clusters, then pack the clusters.

A cluster remembers the two that it was made of. One that fits on no host comes apart there, which
is at its weakest seam.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from nfp_queueing.placement.board import Board
from nfp_queueing.placement.units import Room, Units, link_load, plus, room_of, within


@dataclass(slots=True)
class _Cluster:
    units: list[int]
    needs: Room
    cut: float
    surplus: float
    halves: "tuple[_Cluster, _Cluster] | None" = None

    @property
    def cores(self) -> float:
        return self.needs[0]


def pack(units: Units, chance: Random | None = None) -> Board:
    """With `chance`, each call merges in another order."""
    board = Board(units)
    waiting = [_entry(each) for each in _clusters(units, chance)]
    heapq.heapify(waiting)
    open_hosts = list(range(len(units.hosts)))
    if chance:
        chance.shuffle(open_hosts)
    least = min((units.needs[unit][0] for unit in units.loose), default=0)
    while waiting:
        cluster = heapq.heappop(waiting)[-1]
        host = _best_host(board, cluster, open_hosts)
        if host is None and cluster.halves:
            for half in cluster.halves:
                heapq.heappush(waiting, _entry(half))
            continue
        if host is None:
            host = max(range(len(units.hosts)), key=lambda h: _room(board, cluster, h))
        for unit in cluster.units:
            board.put(unit, host)
        if board.left[host][0] < least and host in open_hosts:
            open_hosts.remove(host)
    return board


def _entry(cluster: _Cluster) -> tuple[float, float, int, _Cluster]:
    """The largest comes first."""
    return -cluster.cores, -cluster.needs[1], cluster.units[0], cluster


def _room(board: Board, cluster: _Cluster, host: int) -> float:
    pairs = zip(board.left[host], cluster.needs, strict=True)
    return min((left + 1) / (needed + 1) for left, needed in pairs)


def _best_host(board: Board, cluster: _Cluster, hosts: list[int]) -> int | None:
    """Of those with room: the least overload, the most traffic kept inside, the tightest fit."""
    ties: dict[int, float] = {}
    for unit in cluster.units:
        for host, rate in board.ties[unit].items():
            ties[host] = ties.get(host, 0) + rate
    left, needs = board.left, cluster.needs
    best, chosen = None, None
    for host in [h for h in hosts if within(needs, left[h])]:
        tie = ties.get(host, 0)
        more = board.excess(host, cluster.cut - 2 * tie, cluster.surplus) - board.excess(host)
        if best is None or (more, -tie, left[host]) < best:
            best, chosen = (more, -tie, left[host]), host
    return chosen


def _clusters(units: Units, chance: Random | None) -> Iterator[_Cluster]:
    """The pair with most traffic for its size merges first, for as long as a host could take it."""
    usable = [each for each in units.hosts if each.cores] or units.hosts
    largest = chance.choice(usable) if chance else max(usable)
    clusters = {
        u: _Cluster([u], units.needs[u], units.degree[u], units.surplus[u]) for u in units.loose
    }
    near = {u: {v: w for v, w in units.neighbours[u].items() if v in clusters} for u in clusters}

    def rating(one: int, other: int, rate: float) -> float:
        size = clusters[one].cores + clusters[other].cores + 1
        return -rate / size * (chance.uniform(0.3, 1) if chance else 1)

    pairs = [(rating(u, v, w), u, v, w) for u in near for v, w in near[u].items() if u < v]
    heapq.heapify(pairs)
    fresh = len(units)
    while pairs:
        _, one, other, rate = heapq.heappop(pairs)
        if one not in clusters or other not in clusters:
            continue
        a, b = clusters[one], clusters[other]
        cut, surplus = a.cut + b.cut - 2 * rate, a.surplus + b.surplus
        load, needs = link_load(cut, surplus), plus(a.needs, b.needs)
        if not within(needs, room_of(largest)):
            continue
        if load > largest.bandwidth and cut > max(a.cut, b.cut):
            continue
        del clusters[one], clusters[other]
        clusters[fresh] = _Cluster(a.units + b.units, needs, cut, surplus, (a, b))
        joint = near[fresh] = {}
        for neighbour, each in (*near.pop(one).items(), *near.pop(other).items()):
            if neighbour in clusters:
                joint[neighbour] = joint.get(neighbour, 0) + each
        for neighbour, each in joint.items():
            near[neighbour][fresh] = each
            if needs[0] + clusters[neighbour].cores <= largest.cores:
                heapq.heappush(pairs, (rating(neighbour, fresh, each), neighbour, fresh, each))
        fresh += 1
    yield from clusters.values()
