"""Whether the switch can run a function's rules itself, and for which connections.

The switch holds a connection only if it can judge every packet that may follow the first, in both
directions, ICMP errors included. Any other connection stays with the real function from its first
packet to its last, so neither of them ever needs state that the other has.

Under the shortcut the function judges a first packet and sees nothing more, not even the reply. Its
own entry for the connection then stays unanswered and soon expires, so another first packet with
the same addresses and ports is judged anew.
"""

from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from nfp_analyzer import traffic
from nfp_analyzer.behaviour import (
    Behaviour,
    Jump,
    Log,
    Opaque,
    Police,
    Return,
    Rule,
    SetMark,
    Translate,
)
from nfp_analyzer.cover import TooComplexError, cover
from nfp_analyzer.effects import inspects, tracks
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import (
    DESTINATION,
    ETHERNET_MTU,
    SOURCE,
    TCP_FLAG,
    Direction,
    Family,
    Field,
    State,
)
from nfp_analyzer.flatten import Entry, FlatTable, Undecided, flatten
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.match import Match, one_of
from nfp_analyzer.outcomes import Fate, Outcomes
from nfp_analyzer.plan import Move, Offload
from nfp_analyzer.routing import can_be_imitated
from nfp_analyzer.shared_sets import TOO_MANY_FLOWS, FlowBudget
from nfp_analyzer.space import Headers, Space

# nat_packet_ipv6() adjusts a TCP or UDP checksum in the ICMPv6 error itself. That corrupts the MTU
# of a "packet too big", or the address that the error quotes.
NO_IPV6_NAT = "Open vSwitch corrupts the ICMPv6 errors of a connection that it translates"
COULD_COLLIDE = (
    "the switch does not know which ports its open connections have, and could give them out "
    "again; `apply --force` moves the NAT at that risk"
)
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


class Held(NamedTuple):
    """Traffic that the switch does not judge, and the first rule that is to blame."""

    headers: Headers
    culprit: Origin | None = None


@dataclass(frozen=True)
class Candidate:
    offload: Offload
    taken: Headers
    """What the switch judges, replies included."""
    shortcut: Held
    left: Held


def consider(function: Function, outcomes: Outcomes, moves: Set[Move]) -> Candidate:
    space, behaviour = outcomes.space, outcomes.behaviour
    offload = switch_rules(function, behaviour)
    shortcut = Move.SHORTCUT in moves and offload.stateful and not behaviour.counts_connections
    if not shortcut and Move.OFFLOAD not in moves:
        raise NotOffloadedError("`moves` does not allow it", behaviour.counts_connections)
    offload = replace(offload, opens=Move.OFFLOAD in moves, shortcut=shortcut)
    kinds = traffic.TRANSPORT + (() if offload.stateful else traffic.ERRORS + traffic.ECHOES)
    eligible = space.matching(kinds) & space.having(Field.FAMILY, *offload.families)
    doubts = [e for flat in offload.tables for e in flat.entries if e.result == Undecided()]
    first = unheld = space.none
    if doubts:
        outcomes = _as_flattened(outcomes, doubts)
        first = outcomes.may(*_UNDECIDED, *[Fate.LOGGED] * (not function.logs))
        first = space.given(first, Field.CT_STATE, one_of(State.NEW))
        first = space.given(first, Field.TCP_FLAGS, one_of(TCP_FLAG["syn"]))
        first = eligible & space.whatever(first, {Field.NW_TTL, Field.NW_TOS})
    first = first if offload.opens else eligible
    if offload.stateful:
        unheld = _unheld(outcomes) if doubts or function.logs else space.none
        if offload.shortcut:
            unheld |= first & _translations_targets(space, behaviour)
        if function.mode is Mode.ROUTED and _narrows(function):
            unheld |= space.matching([traffic.UDP])
        unheld &= eligible
        try:
            ways = (space.given(unheld, Field.DIRECTION, one_of(each)) for each in Direction)
            listed = tuple(cover(space, [each], _MAX_UNHELD_CUBES) for each in ways)
            offload = replace(offload, unheld=listed)
        except TooComplexError:
            unheld = eligible
    carried = first & ~unheld if offload.shortcut else space.none
    if carried.satisfiable():
        # What the function translates or surely drops, it keeps.
        unchanged = outcomes.may(Fate.ACCEPTED) & ~outcomes.may(*_TRANSLATED)
        carried &= _in_state(space, unchanged, State.NEW)
    left = (first | unheld) & ~carried

    def held(headers: Headers) -> Held:
        hits = (each for each in doubts if (space.matching([each.match]) & headers).satisfiable())
        culprit = next(hits, None) or next(iter(doubts), None)
        return Held(headers, culprit.rule.origin if culprit else None)

    if left == eligible:
        cause = "a rule that only it can run meets every connection"
        raise NotOffloadedError(cause, held(left).culprit)
    if offload.stateful and (first | unheld).satisfiable():
        # People are shown replies with the connections opened forward, which most traffic is.
        forward = space.having(Field.DIRECTION, Direction.FORWARD)
        answered = space.replies(space.whatever(eligible & ~left & forward, [Field.VLAN]))
        replies = space.replies(space.whatever(carried & forward, [Field.VLAN]))
        left, carried = left & ~answered, (carried & ~answered) | replies
    return Candidate(offload, eligible & ~left & ~carried, held(carried), held(left))


def draining(function: Function) -> Offload | None:
    """What the switch needs to carry the connections that it already has, if it still may."""
    if function.authoritative and function.behaviour and tracks(function.behaviour):
        with suppress(NotOffloadedError):
            return replace(switch_rules(function, function.behaviour), opens=False)
    return None


def switch_rules(function: Function, behaviour: Behaviour) -> Offload:
    if inspects(behaviour):
        raise NotOffloadedError("it inspects packets beyond its rules' headers")
    if behaviour.helper:
        cause = "a connection helper relates connections by their payload"
        raise NotOffloadedError(cause, behaviour.helper)
    if function.mode is Mode.ROUTED and not can_be_imitated(function):
        raise NotOffloadedError("two of its interfaces share a port and a VLAN")
    try:
        flattened = [flatten(table, logs=function.logs) for table in behaviour.tables]
    except InputError as error:
        raise NotOffloadedError(error.cause, error.origin) from error
    if function.mode is not Mode.ROUTED and any(flat.translates for flat in flattened):
        raise NotOffloadedError("a bridge that translates addresses also routes")
    families = behaviour.families
    if any(flat.translates and flat.table.family is Family.IPV6 for flat in flattened):
        families -= {Family.IPV6}
        if not families:
            raise NotOffloadedError(NO_IPV6_NAT)
    tables = tuple(f for f in flattened if f.entries and f.table.family in (None, *families))
    _refuse_too_many_flows(tables)
    return Offload(tables, families, tracks(behaviour))


def _refuse_too_many_flows(tables: Sequence[FlatTable]) -> None:
    budget = FlowBudget()
    for flat in tables:
        position = budget.overdrawn_at(flat.shared, (each.match for each in flat.entries))
        if position is not None:
            raise NotOffloadedError(TOO_MANY_FLOWS, flat.entries[position].rule.origin)


def _as_flattened(outcomes: Outcomes, doubts: Sequence[Entry]) -> Outcomes:
    """Also unknown are the rules that flattening gave up on, as for lack of flags."""
    beyond = {
        id(entry.rule)
        for entry in doubts
        if not entry.rule.unknown
        and (
            isinstance(entry.rule.action, Jump | Return | SetMark | Log | Police)
            or entry.rule.marked
        )
    }
    if not beyond:
        return outcomes

    def doubted(chain: tuple[Rule, ...]) -> tuple[Rule, ...]:
        return tuple(replace(r, unknown=("flags",)) if id(r) in beyond else r for r in chain)

    tables = tuple(
        replace(table, chains={name: doubted(chain) for name, chain in table.chains.items()})
        for table in outcomes.behaviour.tables
    )
    return Outcomes(outcomes.space, replace(outcomes.behaviour, tables=tables))


def _translations_targets(space: Space, behaviour: Behaviour) -> Headers:
    """A packet that leaves the function with such a header may have entered with another."""
    targets: list[Match] = []
    for table in (each for each in behaviour.tables if each.translates):
        for action in {rule.action for chain in table.chains.values() for rule in chain}:
            family = Family(table.family or 0)
            target = {Field.FAMILY: one_of(family)}
            if isinstance(action, Translate) and action.addresses:
                target[family.source if action.source else family.destination] = (action.addresses,)
            targets += [target] * isinstance(action, Translate | Opaque)
    return space.matching(targets)


def _narrows(function: Function) -> bool:
    """The function may have to fragment a datagram, which it can judge only with its state."""
    mtus = {each.mtu for each in function.sides.ingress + function.sides.egress}
    return len({mtu or ETHERNET_MTU for mtu in mtus}) > 1


def _unheld(outcomes: Outcomes) -> Headers:
    """First packets of the connections in which a later packet may be undecided."""
    space, behaviour = outcomes.space, outcomes.behaviour
    filters = tuple(table for table in behaviour.tables if not table.translates)
    translates = len(filters) < len(behaviour.tables)
    judged = Outcomes(space, replace(behaviour, tables=filters)) if translates else outcomes
    # A log that the switch cannot write just then must be left to the function.
    undecided = judged.may(*_UNDECIDED, Fate.LOGGED) & space.having(
        Field.FAMILY, *behaviour.families
    )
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
