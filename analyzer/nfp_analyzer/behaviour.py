"""What a function does to the packets that pass through it, whatever its rule language.

A packet walks the tables in order. Within a table the first matching rule with a terminal action
decides. Nothing is guessed: what a reader cannot express is kept as `Rule.unknown` or `Opaque`.
In every table, a match on the TTL means the TTL with which the packet entered the function.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import Family
from nfp_analyzer.footprint import Footprint
from nfp_analyzer.limits import Limit
from nfp_analyzer.match import Match, Range


@dataclass(frozen=True, slots=True)
class Accept:
    """Go on to the next table."""


@dataclass(frozen=True, slots=True)
class Drop:
    answers: bool = False
    """The function tells the sender, with an ICMP error or a reset."""


@dataclass(frozen=True, slots=True)
class Jump:
    chain: str
    goto: bool = False
    """A return from `chain` is also a return from the chain that holds this rule."""


@dataclass(frozen=True, slots=True)
class Return:
    """Go on after the jump that led here; in a table's entry chain, take its policy."""


@dataclass(frozen=True, slots=True)
class Count:
    """Nothing but the rule's own counter changes. Go on to the next rule."""


@dataclass(frozen=True, slots=True)
class Police(Count):
    """Drop what is beyond the limit. Only `policing` makes these, for the switch to run."""

    limit: Limit
    number: int
    """They rise along a packet's way."""


@dataclass(frozen=True, slots=True)
class Effect:
    """Log, alert, mark or the like, which only the real function can do. Go on to the next rule."""

    writes: frozenset[str] = frozenset()
    """What it changes in the packet. A reader makes later matches on these fields unknown."""
    tos: tuple[int, int] | None = None
    """Where the rule gives the new TOS byte: the bits to clear, then the bits to flip."""


@dataclass(frozen=True, slots=True)
class Log:
    """Write a line about the packet, and go on to the next rule."""

    prefix: str = ""


@dataclass(frozen=True, slots=True)
class SetMark:
    """Change Field.MARK, and go on to the next rule."""

    clear: int
    flip: int
    """The bits to clear, then the bits to flip."""


@dataclass(frozen=True, slots=True)
class Translate:
    """NAT one end of the connection, then go on to the next table. Its rule has one family."""

    source: bool
    addresses: Range | None
    """None keeps the address. More than one address means that the files do not say which."""
    ports: Range | None = None
    """None keeps the port, and so does a range that holds it, unless the port is taken."""
    random: bool = False
    """The new port cannot be foreseen."""


@dataclass(frozen=True, slots=True)
class Opaque:
    """An action that is not understood: the packet may be dropped, changed or passed."""


type Action = Accept | Drop | Jump | Return | Count | Effect | Log | SetMark | Translate | Opaque


@dataclass(frozen=True, slots=True)
class Idle:
    """What a rule's unknown conditions come to while lists are empty and no limit is reached."""

    holds: bool | None = None
    adds: tuple[str, ...] = ()
    """The lists in which the rule enters the packet."""
    checks: tuple[tuple[str, int], ...] = ()
    """`holds` is void once the packet itself has been entered in such a list so many times."""


@dataclass(frozen=True, slots=True)
class Rule:
    origin: Origin
    text: str
    matches: tuple[Match, ...]
    """The rule can only match packets that fit one of these. Empty: it never matches."""
    action: Action
    unknown: tuple[str, ...] = ()
    """Conditions that the files do not settle. With any, a packet that fits may not match."""
    idle: Idle = Idle()
    marked: tuple[tuple[int, int, bool], ...] = ()
    """Value, mask, and whether Field.MARK must equal the value under the mask or differ from it."""
    limit: Limit | None = None
    """Its only unknown condition, if that is a limit which counts just the packets that fit."""


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    family: Family | None
    """Packets of another family pass the table by. None: it sees both."""
    entry: str
    chains: Mapping[str, tuple[Rule, ...]]
    """The entry chain and those that it reaches. Jumps form no loop."""
    policy: Rule
    """Accept or Drop, for a packet that leaves the entry chain undecided."""
    translates: bool = False
    """A NAT table: it sees a connection's first packet, and the rest follow that one."""
    before_routing: bool = False
    """It runs before the function knows whether the packet is for itself, and before any DNAT."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Where a proxy or a VPN listens, what it connects to, or a network that it reaches."""

    origin: Origin
    use: str
    """One of listener, upstream, service (a log server or the like), network and pushed."""
    address: str
    """An address, a prefix, a host name, or `*` for any of either family."""
    protocol: str | None = None
    ports: Range | None = None


@dataclass(frozen=True, slots=True)
class Behaviour:
    kind: str
    role: str
    """The role whose footprint the function has at least, unless its rules are authoritative."""
    rule_count: int
    """All rules in the files, those off the forwarding path included."""
    families: frozenset[Family]
    """The files say nothing of other families, so their verdict is unknown."""
    tables: tuple[Table, ...]
    beyond: Footprint = Footprint()
    """What it does to every packet whatever the tables say: Snort reads all, and keeps state."""
    helper: Origin | None = None
    """A rule that attaches a connection helper, which makes other connections RELATED."""
    counts_connections: Origin | None = None
    """A rule whose outcome depends on the connection table beyond a packet's own state."""
    touches: tuple[Match, ...] | None = None
    """All the traffic that it acts on or looks at, where its files say so. The rest it forwards."""
    untracked: int = 0
    """The bit of Field.MARK that its rules set on a packet which they keep from conntrack."""
    endpoints: tuple[Endpoint, ...] = ()

    def rules(self) -> Iterator[Rule]:
        """Each rule on the forwarding path, then each table's policy."""
        for table in self.tables:
            for chain in table.chains.values():
                yield from chain
            yield table.policy
