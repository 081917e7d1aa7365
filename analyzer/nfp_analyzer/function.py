"""A function as the analyzer sees it: its rules or role, and how it sits on the wire."""

from dataclasses import dataclass
from enum import StrEnum
from ipaddress import IPv4Interface, IPv4Network, IPv6Interface, IPv6Network

from nfp_analyzer.behaviour import Behaviour
from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import Direction
from nfp_analyzer.footprint import Footprint
from nfp_analyzer.match import Match
from nfp_analyzer.native import Native

DEFAULT_MAX_LAG = 1024


class Mode(StrEnum):
    ROUTED = "routed"
    BRIDGED = "bridged"
    TAP = "tap"


@dataclass(frozen=True, slots=True)
class Route:
    to: IPv4Network | IPv6Network
    mac: str | None = None
    """The next hop's. Without it, the switch learns it from what the function sends."""


@dataclass(frozen=True, slots=True)
class Interface:
    name: str | None = None
    addresses: tuple[IPv4Interface | IPv6Interface, ...] = ()
    mac: str | None = None
    vlan: int | None = None
    mtu: int | None = None
    routes: tuple[Route, ...] = ()


@dataclass(frozen=True, slots=True)
class Sides:
    """The interfaces on each side of a function. An empty side was not declared."""

    ingress: tuple[Interface, ...] = ()
    egress: tuple[Interface, ...] = ()

    def entering(self, direction: Direction) -> tuple[Interface, ...]:
        return self.ingress if direction is Direction.FORWARD else self.egress

    def leaving(self, direction: Direction) -> tuple[Interface, ...]:
        return self.entering(direction.opposite)

    @property
    def addresses(self) -> tuple[IPv4Interface | IPv6Interface, ...]:
        return tuple(each for side in self.ingress + self.egress for each in side.addresses)


@dataclass(frozen=True, slots=True)
class Output:
    """One of the ways by which forward packets leave a function."""

    name: str
    tag: int | None = None
    """It has no port of its own: the function sends them from the first, with this VLAN tag."""


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    origin: Origin
    kind: str
    mode: Mode
    role: str
    """A key of ROLES: the kind itself, or the role that its rules show."""
    behaviour: Behaviour | None = None
    declared: Footprint | None = None
    """The operator's word for its footprint, which takes the place of the role's."""
    watches: tuple[Match, ...] | None = None
    """The operator's word for all the traffic that it touches or looks at, in either direction."""
    sides: Sides = Sides()
    instances: int = 1
    """How many copies of it run, standbys included."""
    authoritative: bool = False
    logs: bool = False
    """The switch has somewhere to write what its logging rules would have logged."""
    refreshed: bool = False
    """Its rules change as it runs, so the switch follows them only while they are fresh."""
    readdressed: bool = False
    """Each frame gets its MAC on the way to it, so a router takes them all."""
    spread_by: tuple[str, ...] = ()
    """The fields that choose a new connection's instance, as networking-sfc's `lb_fields`."""
    best_effort: bool = False
    split_limits: bool = False
    """The switch may enforce its rules' limits, with allowances apart from the function's own."""
    bypass: bool = False
    """Traffic may go past it while it has no healthy instance."""
    max_lag: int = DEFAULT_MAX_LAG
    latency: float | None = None
    """Seconds for which it holds a packet."""
    service_rate: float | None = None
    """Packets per second per worker."""
    outputs: tuple[Output, ...] = ()
    """Empty if it has just the one. Otherwise it chooses among them as no rule file shows."""
    host: str | None = None
    native: Native | None = None
    """With this it runs inside the switch, and has no instances."""

    @property
    def visited(self) -> bool:
        """In the serial chain, packets leave the switch to go through it."""
        return self.mode is not Mode.TAP and not self.native
