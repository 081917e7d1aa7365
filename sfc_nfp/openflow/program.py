"""What goes into `emit`, besides the plan, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nfp_analyzer.fields import ETHERNET_MTU, Direction
from nfp_analyzer.notation import joined
from sfc_nfp.chain import Conntrack
from sfc_nfp.openflow.pipeline import Table
from sfc_nfp.plugin.apps import App

ABSENT = 0xFEFF
"""The number of both ports of an instance that has left the bridge. Nothing comes from it."""


class Port(NamedTuple):
    number: int
    mtu: int = ETHERNET_MTU


class Pair(NamedTuple):
    """The two ports of a function or a chain. A tap has the same one twice."""

    ingress: Port
    egress: Port

    def entering(self, direction: Direction) -> Port:
        return self[direction]

    def leaving(self, direction: Direction) -> Port:
        return self[direction.opposite]


class Member(NamedTuple):
    """One instance of a function. Its id, from 1, stays for as long as its ports do."""

    id: int
    ports: Pair
    weight: int = 1
    standby: bool = False
    outputs: tuple[Port, ...] = ()
    """Of its further outputs."""

    @property
    def present(self) -> bool:
        return self.ports.ingress.number != ABSENT


@dataclass(frozen=True, slots=True)
class Bindings:
    """Where a chain sits on one switch."""

    ends: Pair
    functions: Mapping[str, tuple[Member, ...]]
    conntrack: Mapping[str, Conntrack] = field(default_factory=dict)
    ring: Port | None = None
    redirects: Mapping[str, Port] = field(default_factory=dict)
    """The ports that functions inside the switch redirect to, by name."""
    graph_ends: Mapping[str, Port] = field(default_factory=dict)
    underlay: tuple[str, ...] = ()
    """As the chain's."""

    @property
    def largest_mtu(self) -> int:
        return max(self.mtus)

    @property
    def mtus(self) -> set[int]:
        pairs = (
            member.ports + member.outputs
            for members in self.functions.values()
            for member in members
        )
        ports = (self.ends, self.graph_ends.values(), *pairs)
        return {port.mtu for some in ports for port in some}


@dataclass(frozen=True, slots=True)
class Allocation:
    """The chain's share of the switch's numbers. It is saved, so that updates keep state."""

    chain: int
    slots: Mapping[str, int]
    gates: Mapping[str, int] = field(default_factory=dict)
    """The base of each app, under its name in `apps.wanted`."""
    stations: Mapping[str, int] = field(default_factory=dict)
    """The slots of a graph's junctions and links."""


class Flow(NamedTuple):
    table: Table
    priority: int
    match: str
    actions: str
    cookie: int

    def __str__(self) -> str:
        head = f"cookie={self.cookie:#x},table={self.table.value},priority={self.priority}"
        return joined(head, self.match, f"actions={self.actions or 'drop'}")


@dataclass(frozen=True, slots=True)
class Zone:
    number: int
    limit: int
    timeouts: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Program:
    flows: tuple[Flow, ...]
    groups: Mapping[int, str] = field(default_factory=dict)
    zones: tuple[Zone, ...] = ()
    apps: Mapping[str, App] = field(default_factory=dict)
    meters: Mapping[int, str] = field(default_factory=dict)
