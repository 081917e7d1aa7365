"""What is to be placed, on what, and why it may not fit. Nodes and hosts go by their index."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class Node(NamedTuple):
    cores: int = 1
    flows: int = 0
    slots: int = 0
    host: int | None = None
    """Where it must be."""


class Edge(NamedTuple):
    source: int
    target: int
    rate: float


class Host(NamedTuple):
    cores: int
    bandwidth: float = math.inf
    """Of its link to the other hosts, in each direction and in the unit of the edges."""
    flows: float = math.inf
    slots: float = math.inf
    """Places in its switch's pipeline."""


@dataclass(frozen=True, slots=True)
class Problem:
    nodes: Sequence[Node]
    edges: Sequence[Edge]
    hosts: Sequence[Host]
    together: Sequence[Sequence[int]] = ()
    """Groups of nodes that must share a host."""


@dataclass(frozen=True, slots=True)
class Placement:
    hosts: tuple[int, ...]
    """Of each node."""
    used: tuple[Host, ...]
    """Of each host. Its bandwidth is that of the busier direction."""
    crossing: float
    """The sum of the edges whose ends are on different hosts."""
    optimal: bool = False
    """Every other placement has been ruled out."""

    @staticmethod
    def of(problem: Problem, hosts: Sequence[int], *, optimal: bool = False) -> Placement:
        count = len(problem.hosts)
        cores, flows, slots = [0] * count, [0] * count, [0] * count
        sent, received = [0.0] * count, [0.0] * count
        for node, host in zip(problem.nodes, hosts, strict=True):
            cores[host] += node.cores
            flows[host] += node.flows
            slots[host] += node.slots
        for source, target, rate in problem.edges:
            if hosts[source] != hosts[target]:
                sent[hosts[source]] += rate
                received[hosts[target]] += rate
        carried = map(max, sent, received, strict=True)
        used = tuple(map(Host, cores, carried, flows, slots, strict=True))
        return Placement(tuple(hosts), used, sum(sent), optimal)


class Resource(StrEnum):
    """The values are fields of `Host`."""

    CORES = "cores"
    FLOWS = "flows"
    SLOTS = "slots"
    BANDWIDTH = "bandwidth"

    def of(self, holder: Host | Node) -> float:
        amount: float = getattr(holder, self.value)
        return amount


@dataclass
class Shortage(Exception):
    """No placement was found. This is what the best attempt lacked."""

    resource: Resource
    needed: float
    available: float
    nodes: Sequence[int]
    """Those that need it."""
    host: int | None
    """None: all hosts together."""
    certain: bool = True
    """If not, the search gave up, and some placement may still fit."""


@dataclass
class Separated(Exception):
    """Two nodes must share a host, and are tied to different ones."""

    nodes: tuple[int, int]
