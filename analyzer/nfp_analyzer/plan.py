"""A plan: what happens to which packets at each function, and why."""

from dataclasses import dataclass
from enum import StrEnum

from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import Direction
from nfp_analyzer.function import Function
from nfp_analyzer.match import Match


class Move(StrEnum):
    MIRROR = "mirror"
    JOIN = "join"
    OFFLOAD = "offload"
    SHORTCUT = "shortcut"
    SKIP = "skip"
    REORDER = "reorder"


@dataclass(frozen=True, slots=True)
class Policy:
    """What the operator asked for: a serial chain, and how far it may be changed."""

    name: str
    functions: tuple[Function, ...]
    classifier: tuple[Match, ...] = ({},)
    symmetric: bool = True
    moves: frozenset[Move] = frozenset(Move)
    speculate: bool = False


@dataclass(frozen=True, slots=True)
class Host:
    """What the planner knows of the switch. Times are in seconds."""

    name: str = "local"
    plugin: bool = True
    hop_cost: float = 15e-6
    """A trip from the switch to a function and back."""
    join_cost: float = 3e-6
    """What a join adds for each of its branches."""
    shared_cores: bool = False
    """The functions compete for one core, so only their waiting can overlap."""


@dataclass(frozen=True, slots=True)
class Dependency:
    first: str
    second: str
    hazards: tuple[str, ...]
    fields: tuple[str, ...]
    """Those behind its RAW and WAW hazards, or else behind the others."""


@dataclass(frozen=True, slots=True)
class Reason:
    """Why a function has its place in a class."""

    function: str
    move: Move | None
    """None: the packet visits it in turn."""
    text: str
    origin: Origin | None = None


@dataclass(frozen=True, slots=True)
class TrafficClass:
    direction: Direction
    match: tuple[str, ...]
    excepted: tuple[str, ...]
    """Both in Open vSwitch syntax, as packets enter the chain; a summary when `abridged`."""
    abridged: bool
    stages: tuple[tuple[str, ...], ...]
    """The functions that a packet waits for."""
    reasons: tuple[Reason, ...]
    """One for each function, in the order in which this direction meets them."""
    dependencies: tuple[Dependency, ...]

    def moved(self, move: Move) -> tuple[str, ...]:
        return tuple(reason.function for reason in self.reasons if reason.move is move)


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    function: str
    origin: Origin
    message: str


@dataclass(frozen=True, slots=True)
class Plan:
    policy: Policy
    host: Host
    dependencies: tuple[Dependency, ...]
    classes: tuple[TrafficClass, ...]
    """Forward first, and within a direction the one with most ordinary traffic first."""
    findings: tuple[Finding, ...]
    gives_up: tuple[str, ...]
    """One sentence for each setting that relaxes the promise."""
