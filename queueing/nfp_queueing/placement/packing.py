"""Two ways to a first placement.

`pack` merges the units that talk most into clusters, and packs those. A cluster remembers the two
that it was made of, and comes apart there if it fits on no host. That finds a graph's natural
parts, but cuts a long line of equal edges into halves of hosts. `grow` fills the hosts in turn.
"""

import heapq
from collections.abc import Iterable, Iterator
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
    halves: tuple[_Cluster, _Cluster] | None = None

    @property
    def cores(self) -> float:
        return self.needs[0]


def pack(units: Units, chance: Random | None = None) -> Board:
    """With `chance`, each call merges in another order."""
    return _packed(Board(units), _clusters(units, chance), chance)


def grow(units: Units) -> Board:
    """Next on a host is the unit that leaves least traffic crossing its edge."""
    board, rest = Board(units), dict.fromkeys(reversed(units.loose))
    # The last of `rest` is the one that was met most recently, and starts the next host.
    tied = {host: [u for u in rest if host in board.ties[u]] for host in {*units.pins} - {None}}

    def growth(unit: int, host: int) -> float:
        return units.degree[unit] - 2 * board.ties[unit].get(host, 0)

    def fits(unit: int, host: int) -> bool:
        after = board.excess(host, growth(unit, host), units.surplus[unit])
        return within(units.needs[unit], board.left[host]) and after <= board.excess(host)

    for host in sorted(
        range(len(units.hosts)), key=lambda h: (h not in tied, -units.hosts[h].cores)
    ):
        near = {unit for unit in tied.get(host, ()) if unit in rest}
        while rest:
            ranked = sorted(near, key=lambda unit: growth(unit, host))
            unit = next((u for u in (*ranked, next(reversed(rest))) if fits(u, host)), None)
            if unit is None:
                break
            board.put(unit, host)
            del rest[unit]
            near.discard(unit)
            for other in units.neighbours[unit].keys() & rest.keys():
                near.add(other)
                rest[other] = rest.pop(other)
    return _packed(board, (_alone(units, each) for each in rest), None)


def _alone(units: Units, unit: int) -> _Cluster:
    return _Cluster([unit], units.needs[unit], units.degree[unit], units.surplus[unit])


def _packed(board: Board, clusters: Iterable[_Cluster], chance: Random | None) -> Board:
    units, waiting = board.units, [_entry(each) for each in clusters]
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
    clusters = {unit: _alone(units, unit) for unit in units.loose}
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
