"""One packet's way through the serial chain: accept, drop, or unknown."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from ipaddress import ip_network

from nfp_analyzer.behaviour import (
    Accept,
    Action,
    Behaviour,
    Drop,
    Effect,
    Jump,
    Opaque,
    Return,
    Rule,
    Table,
    Translate,
)
from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import (
    DESTINATION,
    PORT_PROTOCOLS,
    SOURCE,
    TCP_FLAG,
    WRITABLE_HEADER,
    Direction,
    Family,
    Field,
    Protocol,
    State,
)
from nfp_analyzer.footprint import ROLES
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.match import Match, Packet, network_range, one_of, overlap, ranges
from nfp_analyzer.plan import Policy
from nfp_analyzer.walk import Bounds, Walk, bound, capped, changed, end_fields, fit, forget, hull

_TRANSPORT = (Field.TP_SRC, Field.TP_DST, Field.TCP_FLAGS, Field.ICMP_TYPE, Field.ICMP_CODE)
_ENDS = (
    (Field.NW_SRC, Field.NW_DST),
    (Field.IPV6_SRC, Field.IPV6_DST),
    (Field.TP_SRC, Field.TP_DST),
)
# NAT decided on the connection's first packet.
_OPENING = {
    Field.CT_STATE: (State.NEW.value, State.NEW.value),
    Field.TCP_FLAGS: (TCP_FLAG["syn"], TCP_FLAG["syn"]),
}
# Neighbour and multicast discovery, which conntrack leaves alone.
_UNTRACKED_ICMPV6 = (*range(130, 137), 143, 151, 152)


class Verdict(StrEnum):
    ACCEPT = "accept"
    DROP = "drop"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Step:
    function: str
    table: str
    origin: Origin | None
    text: str
    action: str
    sure: bool = True
    """Otherwise a packet that gets this far may or may not meet the action."""
    unknown: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Trace:
    verdict: Verdict
    packet: Packet
    """As it leaves the chain, if it may; else as it came. Without the `unsettled` fields."""
    steps: tuple[Step, ...]
    unsettled: frozenset[Field] = frozenset()
    """Fields that may be rewritten to a value which the files do not give."""


def trace(policy: Policy, packet: Packet, *, idle: bool = False, explain: bool = True) -> Trace:
    """`idle` takes dynamic lists as empty and rate limits as not reached.

    Without `explain` the steps leave out the rules, which is much quicker for an IDS.
    """
    reverse = packet.get(Field.DIRECTION) == Direction.REVERSE
    start = _bounds(packet)
    enters = _enters(policy, start, reverse)
    steps: dict[Step, None] = {}
    if not enters:
        step = Step("", "", None, "outside the chain's classifier", "accept", enters is False)
        steps[step] = None
    live, may_drop = (set[Bounds]() if enters is False else {start}), False
    for function in policy.functions[:: -1 if reverse else 1]:
        visit = _Visit(function, packet, idle, explain, steps)
        live = visit.run(live)
        may_drop |= visit.may_drop
    if not enters:
        live.add(start)
    if not live:
        return Trace(Verdict.DROP, packet, tuple(steps))
    verdict = Verdict.UNKNOWN if may_drop else Verdict.ACCEPT
    end, leaving, unsettled = hull(live), dict(packet), set()
    for field in _writable(packet):
        low, high = bound(end, field)
        if low != high and (low, high) != bound(start, field):
            unsettled.add(field)
            leaving.pop(field, None)
        elif (low, high) != bound(start, field):
            leaving[field] = low
    return Trace(verdict, leaving, tuple(steps), frozenset(unsettled))


def _writable(packet: Packet) -> list[Field]:
    family = Family(packet.get(Field.FAMILY, 0))
    ports = [Field.TP_SRC, Field.TP_DST] * (packet.get(Field.NW_PROTO) in PORT_PROTOCOLS)
    return [family.source, family.destination, *ports, Field.NW_TOS, Field.NW_TTL]


def _bounds(packet: Packet) -> Bounds:
    bounds = tuple((packet.get(field, 0), packet.get(field, 0)) for field in Field)
    if packet.get(Field.FRAGMENT) and packet.keys().isdisjoint(_TRANSPORT):
        return forget(bounds, (*_TRANSPORT, Field.CT_STATE))
    is_icmpv6 = packet.get(Field.NW_PROTO) == Protocol.ICMPV6
    if is_icmpv6 and packet.get(Field.ICMP_TYPE) in _UNTRACKED_ICMPV6:
        return forget(bounds, (Field.CT_STATE,))
    return bounds


def _turned(packet: Bounds) -> Bounds:
    """With its two ends swapped."""
    swaps = {a: bound(packet, b) for ends in _ENDS for a, b in (ends, ends[::-1])}
    return changed(packet, swaps)


def _enters(policy: Policy, packet: Bounds, reverse: bool) -> bool | None:
    classifier = policy.classifier
    if bound(packet, Field.FRAGMENT)[0]:
        classifier = tuple({f: v for f, v in m.items() if f not in _TRANSPORT} for m in classifier)
    if not reverse:
        return fit(classifier, packet)
    if not policy.symmetric:
        return False
    # The classifier describes the request, and does so before any function has rewritten it.
    request = forget(_turned(packet), set(_TRANSPORT) - SOURCE - DESTINATION)
    rewritten = {field for function in policy.functions for field in _rewrites(function)}
    return fit(classifier, request) or fit(classifier, forget(request, rewritten))


def _rewrites(function: Function) -> Iterator[str]:
    if function.behaviour is None:
        yield from (function.declared or ROLES[function.role]).writes
        return
    for rule in function.behaviour.rules():
        if isinstance(rule.action, Translate):
            yield from SOURCE if rule.action.source else DESTINATION
        elif isinstance(rule.action, Opaque):
            yield from WRITABLE_HEADER


def _verb(action: Action) -> str:
    match action:
        case Accept() | Return():
            return type(action).__name__.lower()
        case Drop(answers=answers):
            return "reject" if answers else "drop"
        case Jump(goto=goto):
            return "goto" if goto else "jump"
        case Translate(source=source):
            return "snat" if source else "dnat"
        case Effect(writes=writes):
            return "rewrite" if writes else "observe"
        case Opaque():
            return "unknown"
    return "count"


def _among(family: Family, field: Field, *networks: str) -> Match:
    values = ranges(network_range(ip_network(each)) for each in networks)
    return {Field.FAMILY: one_of(family), field: values}


_MARTIANS = (
    _among(Family.IPV4, Field.NW_SRC, "127.0.0.0/8", "224.0.0.0/4", "255.255.255.255"),
    _among(Family.IPV4, Field.NW_DST, "127.0.0.0/8", "224.0.0.0/24", "255.255.255.255"),
    _among(Family.IPV6, Field.IPV6_SRC, "::1", "fe80::/10", "ff00::/8"),
    _among(Family.IPV6, Field.IPV6_DST, "::1", "fe80::/10", "ff02::/16"),
)
_MULTICAST = (
    _among(Family.IPV4, Field.NW_DST, "224.0.0.0/4"),
    _among(Family.IPV6, Field.IPV6_DST, "ff00::/8"),
)
_EXPIRING: tuple[Match, ...] = ({Field.NW_TTL: ((0, 1),)},)


class _Visit:
    """One function's part in a trace."""

    def __init__(
        self, function: Function, packet: Packet, idle: bool, explain: bool, steps: dict[Step, None]
    ) -> None:
        self.function, self.steps = function, steps
        self.family = Family(packet.get(Field.FAMILY, 0))
        self.state = State(packet.get(Field.CT_STATE, 0))
        self.reverse = packet.get(Field.DIRECTION) == Direction.REVERSE
        self.walk = Walk(idle, self._note_rule if explain else None)
        self.may_drop = False

    def run(self, live: set[Bounds]) -> set[Bounds]:
        behaviour = self.function.behaviour
        if not live:
            return live
        if self.function.mode is Mode.TAP:
            if behaviour:
                self._through(behaviour, live)
            self.may_drop = False
            self._note("a tap only gets a copy", "accept")
            return live
        if behaviour and self.family in behaviour.families:
            live = self._through(behaviour, live)
        else:
            live = self._route(self._unruled(live))
        if self.function.mode is not Mode.ROUTED:
            return live
        ttls = {each: bound(each, Field.NW_TTL) for each in live}
        return {
            changed(each, {Field.NW_TTL: (max(low - 1, 1), max(high - 1, 1))})
            for each, (low, high) in ttls.items()
        }

    def _note(self, text: str, action: str, sure: bool = True) -> None:
        self.steps[Step(self.function.name, "", self.function.origin, text, action, sure)] = None

    def _note_rule(self, table: Table, rule: Rule, sure: bool) -> None:
        unknown = () if sure else rule.unknown or ("a field whose value is not known",)
        verb = _verb(rule.action)
        step = Step(self.function.name, table.name, rule.origin, rule.text, verb, sure, unknown)
        self.steps[step] = None

    def _unruled(self, live: set[Bounds]) -> set[Bounds]:
        function = self.function
        footprint = function.declared or ROLES[function.role]
        if function.watches is not None and all(
            fit(function.watches, seen) is False for each in live for seen in (each, _turned(each))
        ):
            self._note("outside the traffic that it watches", "accept")
        elif footprint.drops or footprint.writes:
            self.may_drop = True
            version = "IPv4" if self.family is Family.IPV4 else "IPv6"
            self._note(f"it has no {version} rules, and may drop or rewrite", "unknown", False)
            return {forget(each, footprint.writes) for each in live}
        else:
            self._note("it neither drops nor rewrites", "accept")
        return live

    def _through(self, behaviour: Behaviour, live: set[Bounds]) -> set[Bounds]:
        tables = [table for table in behaviour.tables if table.family in (None, self.family)]
        for before_routing in (True, False):
            for table in tables:
                if table.before_routing is before_routing:
                    live = self._table(table, live)
            live = self._follow(tables, live, source=not before_routing)
            if before_routing:
                live = self._route(live)
        return live

    @property
    def _follows(self) -> bool:
        """Whether NAT treats it as the connection table says, which the packet alone does not."""
        return self.state is State.RELATED or (self.reverse and self.state is State.ESTABLISHED)

    def _table(self, table: Table, live: set[Bounds]) -> set[Bounds]:
        if table.translates and (self._follows or self.state is State.INVALID):
            return live
        first = table.translates and self.state is State.ESTABLISHED
        passed: set[Bounds] = set()
        for packet in live:
            kept = {field: bound(packet, field) for field in _OPENING}
            opening = changed(packet, _OPENING)
            leaving, may_drop = self.walk.table(table, opening if first else packet)
            passed |= {changed(each, kept) for each in leaving} if first else leaving
            self.may_drop |= may_drop
        return capped(passed)

    def _follow(self, tables: list[Table], live: set[Bounds], source: bool) -> set[Bounds]:
        """Rewrites one end of a packet that follows its connection's translation."""
        if not self._follows:
            return live
        rules = [
            (table, rule)
            for table in tables
            if table.translates
            for chain in table.chains.values()
            for rule in chain
        ]
        leaving: set[Bounds] = set()
        for packet in live:
            forks, untranslated = set(), True
            for table, rule in rules:
                if fork := self._followed(rule, packet, source):
                    self._note_rule(table, rule, False)
                    forks.add(fork)
                    # Traffic for a NAT's outside address has no other way through.
                    action = rule.action
                    if isinstance(action, Translate) and action.source and not source:
                        untranslated &= action.addresses != bound(packet, self.family.destination)
            leaving |= forks | ({packet} if untranslated else set())
        return capped(leaving)

    def _followed(self, rule: Rule, packet: Bounds, source: bool) -> Bounds | None:
        action = rule.action
        address, port = end_fields(packet, source)
        if not rule.matches or not isinstance(action, Translate | Opaque):
            return None
        if isinstance(action, Opaque) or (not self.reverse and action.source is source):
            return forget(packet, (address, port))
        if not self.reverse or action.source is source:
            return None
        if action.addresses and not overlap((action.addresses,), (bound(packet, address),)):
            return None
        # A reply gets back the end that the rule matched in the request.
        restored = [address, port] if action.ports or action.random else [address]
        matched = end_fields(packet, action.source)
        spans = {}
        for field, original in zip(restored, matched, strict=False):
            values = [p for each in rule.matches for p in each.get(original, ((0, field.top),))]
            spans[field] = (min(values)[0], max(high for _, high in values))
        return changed(packet, spans)

    def _route(self, live: set[Bounds]) -> set[Bounds]:
        if self.function.mode is not Mode.ROUTED:
            return live
        own = [
            each for each in self.function.sides.addresses if Family.of(each.version) is self.family
        ]
        local = one_of(*(int(each.ip) for each in own))
        for_itself: tuple[Match, ...] = ({self.family.destination: local},)
        routed = set()
        for packet in live:
            # An address that the files leave open is one that NAT picked, so it is routable.
            span = bound(packet, self.family.destination)
            is_open = self._follows and span == (0, self.family.destination.top)
            obstacles = {
                "it is for the function itself": not is_open and fit(for_itself, packet),
                "no router forwards this address": bool(fit(_MARTIANS, packet)),
                "it needs a multicast route": None if fit(_MULTICAST, packet) else False,
                "its TTL runs out": fit(_EXPIRING, packet),
            }
            for text, stops in obstacles.items():
                if stops is not False:
                    self.may_drop = True
                    self._note(text, "drop", bool(stops))
                if stops:
                    break
            else:
                routed.add(packet)
        return routed
