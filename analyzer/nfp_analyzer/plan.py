"""A plan: what happens to which packets at each function, and why."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from nfp_analyzer.behaviour import Translate
from nfp_analyzer.cover import Cover
from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import Direction, Family
from nfp_analyzer.flatten import FlatTable
from nfp_analyzer.function import Function
from nfp_analyzer.graph import Entry, Graph, Junction, line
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
    reorder: bool = False
    shadow: bool = False
    recirculations: int = 0
    """How many a packet needs on its way out of the chain. With any, it needs one on the way in."""
    graph: Graph | None = None
    """None for a chain. Otherwise each of `functions` comes after all that lead to it."""
    tenant: str = ""
    """Only chains of one tenant can share a cluster."""

    @property
    def shape(self) -> Graph:
        """Its graph, even if it is a chain."""
        return self.graph or line({f.name: f.origin for f in self.functions}, Origin(self.name))

    def adjoins(self, one: str, other: str) -> bool:
        """Whether two functions that follow each other in `functions` have no junction between."""
        return not self.graph or not self.graph.neighbouring.isdisjoint(
            [(one, other), (other, one)]
        )

    def runs(self) -> list[Policy]:
        """The chains that it is made of. Any traffic may reach those of a graph."""
        if self.graph is None:
            return [self]
        runs: list[tuple[Function, ...]] = []
        for each in self.functions:
            follows = runs and self.adjoins(runs[-1][-1].name, each.name)
            runs.append((*runs.pop(), each) if follows else (each,))
        return [replace(self, functions=run, classifier=({},), graph=None) for run in runs]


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
    core_budget: int = 0
    """How many cores the switch may poll on. 0: those that it has."""
    watcher_cpu: float = 1.0
    """The share of a core above which a shadow's watcher samples less."""
    carried: frozenset[str] = frozenset()
    """The functions that have open connections whose state is in the switch."""
    untracked: frozenset[str] = frozenset()
    """The functions that may have open connections which the switch has not seen."""
    modules: frozenset[str] = frozenset()
    """Those that the operator allows. Rules are offloaded to no other."""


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
    way: tuple[str, ...] = ()
    """In a graph, its path from end to end."""

    def moved(self, move: Move) -> tuple[str, ...]:
        return tuple(reason.function for reason in self.reasons if reason.move is move)


@dataclass(frozen=True, slots=True)
class Citation:
    function: str
    origin: Origin
    rule: str = ""
    via: tuple[Citation, ...] = field(default=(), compare=False)
    """The jumps that lead to it, innermost first."""


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    function: str
    origin: Origin
    message: str
    rule: str = ""
    """The text at `origin`, where that is a rule."""
    others: tuple[Citation, ...] = ()
    """The rules that bring it about. The first is the one that `packet` meets."""
    packet: str | None = None
    """An example as it enters the chain, for `trace`."""


@dataclass(frozen=True, slots=True)
class Swap:
    """A better place for a function that looks into the payload."""

    inspector: str
    passed: str
    ahead: bool
    """It goes just ahead of `passed`, a VPN; otherwise just behind it, a firewall."""
    obstacle: str | None = None
    """Why the switch cannot safely do it."""


@dataclass(frozen=True, slots=True)
class Offload:
    """The rules that the switch runs in a function's place."""

    tables: tuple[FlatTable, ...]
    families: frozenset[Family]
    stateful: bool = False
    unheld: tuple[Cover, ...] = ((), ())
    """By direction: first packets of connections that stay with the function even if accepted."""
    opens: bool = True
    """The switch judges first packets. If not, it only carries what the function has accepted."""
    shortcut: bool = False
    """It carries the rest of a connection whose first packet the function has let through."""

    @property
    def draining(self) -> bool:
        """The switch takes no more connections, and gives back those that it can."""
        return not (self.opens or self.shortcut)

    @property
    def translations(self) -> tuple[tuple[Family, Translate], ...]:
        found = (
            (Family(flat.table.family or 0), entry.result)
            for flat in self.tables
            for entry in flat.entries
            if isinstance(entry.result, Translate)
        )
        return tuple(dict.fromkeys(found))

    @property
    def picks_ports(self) -> bool:
        return any(translation.source for _, translation in self.translations)

    @property
    def notes_openings(self) -> bool:
        """It has a second table, of first packets."""
        return self.shortcut or self.picks_ports

    @property
    def files(self) -> tuple[str, ...]:
        origins = (entry.rule.origin for flat in self.tables for entry in flat.entries)
        return tuple(dict.fromkeys(origin.file for origin in origins))

    @property
    def recirculations(self) -> int:
        """The most that a packet needs, to look its connection up and to translate it."""
        return self.stateful + bool(self.translations)

    @property
    def surcharge(self) -> int:
        """How many more one needs that leaves the real function."""
        return self.notes_openings + bool(self.translations)


@dataclass(frozen=True, slots=True)
class Branch:
    function: str
    writes: frozenset[str]
    returns: Cover
    """Which of the packets that leave the function are copies."""
    speaks: bool = False
    """Those include packets of its own, which only the plug-in can tell apart."""


@dataclass(frozen=True, slots=True)
class Hop:
    """A node of the plan's graph: one function on one host, met in one direction."""

    function: Function
    direction: Direction
    host: str
    next: str | None
    """The function that follows in this direction; None at the end of a chain or run."""
    moves: tuple[Move, ...] = ()
    dispatch: Cover = ()
    """Indexes `moves`, for packets as they reach this hop."""
    rest: Move | None = None
    """The move for all other frames. None: they visit the function."""
    copies: Cover = ()
    """Which of the packets that leave a function are copies, when only some are mirrored to it."""
    offload: Offload | None = None
    branches: tuple[Branch, ...] = ()
    """Of the join that this hop opens, itself first."""
    used: frozenset[Move] = frozenset()
    """Every move that some traffic takes at this function."""


@dataclass(frozen=True, slots=True)
class Claim:
    """The traffic that enters a chain at one of its ends."""

    own: tuple[Match, ...] = ()
    """What the classifier names, or replies to it."""
    related: tuple[Match, ...] = ()
    """What may belong to the same connections, such as fragments and ICMP errors."""


@dataclass(frozen=True, slots=True)
class Plan:
    policy: Policy
    host: Host
    claims: tuple[Claim, Claim]
    """By direction."""
    hops: tuple[Hop, ...]
    """Each direction's, in the order in which it meets them."""
    dependencies: tuple[Dependency, ...]
    classes: tuple[TrafficClass, ...]
    """Forward first, and within a direction the one with most ordinary traffic first."""
    findings: tuple[Finding, ...]
    """Those that cost nothing to find. `findings.review` adds the ones that compare rules."""
    gives_up: tuple[str, ...]
    """One sentence for each setting that relaxes the promise."""
    written: Policy
    """The chain as the operator wrote it. `policy` has the order that `reorder` gave it."""
    junctions: tuple[Junction, ...] = ()
    entries: Mapping[str, Entry] = field(default_factory=dict)
    """For each end of a graph."""
