"""A problem as the searches want it: each group that must stay together is one unit.

What a host sends less what it receives is the sum of its units' `surplus`, wherever the other units
are. So the busier direction of its link follows from that and its cut, and edges need no direction.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from nfp_queueing.placement.problem import Host, Node, Problem, Resource, Separated

ROUNDING = 1e-9
"""Sums of rates that differ by less than this share are equal."""
type Room = tuple[float, float, float]
ROOM = (Resource.CORES, Resource.FLOWS, Resource.SLOTS)
NOTHING: Room = (0, 0, 0)


def room_of(holder: Host | Node) -> Room:
    return holder.cores, holder.flows, holder.slots


def plus(one: Room, other: Room, times: int = 1) -> Room:
    return one[0] + times * other[0], one[1] + times * other[1], one[2] + times * other[2]


def within(needs: Room, room: Room) -> bool:
    return needs[0] <= room[0] and needs[1] <= room[1] and needs[2] <= room[2]


def link_load(cut: float, surplus: float) -> float:
    return (cut + abs(surplus)) / 2


@dataclass(frozen=True, slots=True)
class Units:
    """Each list but `hosts` is by unit."""

    members: list[list[int]]
    needs: list[Room]
    pins: list[int | None]
    neighbours: list[dict[int, float]]
    degree: list[float]
    surplus: list[float]
    hosts: list[Host]

    def __len__(self) -> int:
        return len(self.members)

    @property
    def loose(self) -> list[int]:
        return [unit for unit, pin in enumerate(self.pins) if pin is None]

    @property
    def noise(self) -> float:
        return sum(self.degree) * ROUNDING / 1000

    def by_node(self, at: list[int]) -> list[int]:
        hosts = [0] * sum(map(len, self.members))
        for members, host in zip(self.members, at, strict=True):
            for node in members:
                hosts[node] = host
        return hosts

    @staticmethod
    def of(problem: Problem) -> Units:
        nodes, members = problem.nodes, list(_groups(problem))
        count = len(members)
        unit_of, needs = [0] * len(nodes), [NOTHING] * count
        pinned: dict[int, int] = {}
        for unit, group in enumerate(members):
            for node in group:
                unit_of[node] = unit
                needs[unit] = plus(needs[unit], room_of(nodes[node]))
                host = nodes[node].host
                if host is not None and nodes[pinned.setdefault(unit, node)].host != host:
                    raise Separated((pinned[unit], node))
        neighbours: list[dict[int, float]] = [{} for _ in members]
        surplus = [0.0] * count
        for source, target, rate in problem.edges:
            one, other = unit_of[source], unit_of[target]
            if one != other and rate:
                near = neighbours[one]
                near[other] = neighbours[other][one] = near.get(other, 0) + rate
                surplus[one] += rate
                surplus[other] -= rate
        return Units(
            members,
            needs,
            [nodes[pinned[unit]].host if unit in pinned else None for unit in range(count)],
            neighbours,
            [sum(each.values()) for each in neighbours],
            surplus,
            [h._replace(bandwidth=h.bandwidth * (1 + ROUNDING)) for h in problem.hosts],
        )


def _groups(problem: Problem) -> Iterator[list[int]]:
    group_of: dict[int, set[int]] = {}
    for together in problem.together:
        merged = set(together).union(*(group_of.get(node, ()) for node in together))
        group_of |= dict.fromkeys(merged, merged)
    for node in range(len(problem.nodes)):
        if node not in group_of:
            yield [node]
        elif node == min(group_of[node]):
            yield sorted(group_of[node])
