"""Whether the switch can run a function's rules itself, and for which connections.

The switch holds a connection only if it can judge every packet that may follow the first, in both
directions, ICMP errors included. Any other connection stays with the real function from its first
packet to its last, so neither of them ever needs state that the other has.
"""

from dataclasses import dataclass, replace

from nfp_analyzer import traffic
from nfp_analyzer.behaviour import Behaviour
from nfp_analyzer.cover import TooComplexError, cover
from nfp_analyzer.effects import inspects, tracks
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import DESTINATION, SOURCE, TCP_FLAG, Family, Field, State
from nfp_analyzer.flatten import FlatTable, Undecided, flatten
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.match import one_of
from nfp_analyzer.outcomes import Fate, Outcomes
from nfp_analyzer.plan import Offload
from nfp_analyzer.routing import has_plain_sides
from nfp_analyzer.space import Headers, Space

# nat_packet_ipv6() adjusts a TCP or UDP checksum in the ICMPv6 error itself. That corrupts the MTU
# of a "packet too big", or the address that the error quotes.
NO_IPV6_NAT = "Open vSwitch corrupts the ICMPv6 errors of a connection that it translates"
_MAX_UNHELD_CUBES = 4096
_UNDECIDED = (Fate.OBSERVED, Fate.UNFORESEEN, Fate.OPAQUE, Fate.ANSWERED)
_TRANSLATED = (Fate.SOURCE_TRANSLATED, Fate.DESTINATION_TRANSLATED)
PER_PACKET = (
    frozenset(Field) - SOURCE - DESTINATION - {Field.DIRECTION, Field.FAMILY, Field.NW_PROTO}
)
"""The fields that may differ between two packets that go the same way in one connection."""


class NotOffloadedError(Exception):
    def __init__(self, text: str, origin: Origin | None = None) -> None:
        super().__init__(text)
        self.origin = origin


@dataclass(frozen=True)
class Candidate:
    offload: Offload
    taken: Headers
    """What the switch judges, replies included."""
    left: Headers
    """What it would judge, but for `culprit` and rules like it."""
    culprit: Origin | None


def consider(function: Function, outcomes: Outcomes) -> Candidate:
    space, behaviour = outcomes.space, outcomes.behaviour
    tables = _tables(function, behaviour)
    families = behaviour.families
    if any(flat.table.translates and flat.table.family is Family.IPV6 for flat in tables):
        families -= {Family.IPV6}
        tables = tuple(flat for flat in tables if flat.table.family is not Family.IPV6)
        if not families:
            raise NotOffloadedError(NO_IPV6_NAT)
    stateful = tracks(behaviour)
    kinds = traffic.TRANSPORT if stateful else traffic.TRANSPORT + traffic.ERRORS + traffic.ECHOES
    eligible = space.matching(kinds) & space.having(Field.FAMILY, *families)
    doubts = [each for flat in tables for each in flat.entries if each.result == Undecided()]
    if not doubts:
        offload = Offload(tables, families, stateful)
        return Candidate(offload, eligible, space.none, None)

    unheld = _unheld(outcomes) if stateful else space.none
    try:
        listed = cover(space, [unheld], _MAX_UNHELD_CUBES)
    except TooComplexError:
        unheld, listed = space.all, (((), 0),)
    first = space.given(outcomes.may(*_UNDECIDED), Field.CT_STATE, one_of(State.NEW))
    first = space.given(first, Field.TCP_FLAGS, one_of(TCP_FLAG["syn"]))
    left = eligible & (space.whatever(first, {Field.NW_TTL, Field.NW_TOS}) | unheld)
    hits = (each for each in doubts if (space.matching([each.match]) & left).satisfiable())
    culprit = next(hits, doubts[0]).rule.origin
    if not (eligible & ~left).satisfiable():
        raise NotOffloadedError("a rule that only it can run meets every connection", culprit)
    if stateful:
        # Shown to people as the traffic of connections opened forward, which most traffic is.
        opened = eligible & ~left & space.having(Field.DIRECTION, 0)
        left &= ~space.replies(opened)
    offload = Offload(tables, families, stateful, listed)
    return Candidate(offload, eligible & ~left, left, culprit)


def _tables(function: Function, behaviour: Behaviour) -> tuple[FlatTable, ...]:
    if inspects(behaviour):
        raise NotOffloadedError("it inspects packets beyond its rules' headers")
    if behaviour.helper:
        cause = "a connection helper relates connections by their payload"
        raise NotOffloadedError(cause, behaviour.helper)
    if function.mode is Mode.ROUTED and not has_plain_sides(function):
        raise NotOffloadedError("it routes between VLANs, or more than two interfaces")
    try:
        tables = tuple(flat for flat in map(flatten, behaviour.tables) if flat.entries)
    except InputError as error:
        raise NotOffloadedError(error.cause, error.origin) from error
    if function.mode is not Mode.ROUTED and any(flat.table.translates for flat in tables):
        raise NotOffloadedError("a bridge that translates addresses also routes")
    return tables


def _unheld(outcomes: Outcomes) -> Headers:
    """First packets of the connections in which a later packet may be undecided."""
    space, behaviour = outcomes.space, outcomes.behaviour
    filters = tuple(table for table in behaviour.tables if not table.translates)
    translates = len(filters) < len(behaviour.tables)
    judged = Outcomes(space, replace(behaviour, tables=filters)) if translates else outcomes
    undecided = judged.may(*_UNDECIDED) & space.having(Field.FAMILY, *behaviour.families)
    later = _in_state(space, undecided & space.matching(traffic.TRACKABLE), State.ESTABLISHED)
    errors = _in_state(space, undecided & space.matching(traffic.ERRORS), State.RELATED)
    unheld = later | space.whatever(errors, SOURCE | {Field.NW_PROTO})
    unheld |= space.replies(unheld)
    if translates:
        # The filters see these connections under other addresses.
        unheld |= outcomes.may(*_TRANSLATED) & space.whatever(unheld, SOURCE | DESTINATION)
    return space.whatever(unheld, PER_PACKET) & space.matching(traffic.TRANSPORT)


def _in_state(space: Space, headers: Headers, state: State) -> Headers:
    return space.whatever(headers & space.having(Field.CT_STATE, state), PER_PACKET)
