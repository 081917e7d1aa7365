"""One packet's way through the serial chain: accept, drop, or unknown."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property, partial

from nfp_analyzer.behaviour import (
    Accept,
    Action,
    Behaviour,
    Drop,
    Effect,
    Jump,
    Log,
    Opaque,
    Return,
    Rule,
    SetMark,
    Table,
    Translate,
)
from nfp_analyzer.claims import Claims, claims
from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import (
    PORT_PROTOCOLS,
    TCP_FLAG,
    TRANSPORT_FIELDS,
    Direction,
    Family,
    Field,
    Protocol,
    State,
)
from nfp_analyzer.footprint import ROLES
from nfp_analyzer.forwarding import Router
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.graph import SINKS, Edge
from nfp_analyzer.match import Packet, Range, overlap
from nfp_analyzer.plan import Policy
from nfp_analyzer.walk import (
    Bounds,
    Shortlists,
    Walk,
    bears,
    bound,
    capped,
    changed,
    end_fields,
    fit,
    forget,
    hull,
)
from nfp_analyzer.walk_graph import GraphWalk

_ENDS = (
    (Field.NW_SRC, Field.NW_DST),
    (Field.IPV6_SRC, Field.IPV6_DST),
    (Field.TP_SRC, Field.TP_DST),
)
_ZERO = ((0, 0),) * len(Field)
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


def trace(
    policy: Policy, packet: Packet, *, idle: bool = False, start_at: str | None = None
) -> Trace:
    """`idle` takes dynamic lists as empty and rate limits as not reached.

    `start_at` is one of a graph's ends.
    """
    return _trace(_Setting(policy, idle, start_at, None), packet)


def tracer(
    policy: Policy, *, idle: bool = False, start_at: str | None = None
) -> Callable[[Packet], Trace]:
    """`trace` for many packets. It indexes the rules, and leaves them out of the steps."""
    return partial(_trace, _Setting(policy, idle, start_at, Shortlists()))


@dataclass(frozen=True)
class _Setting:
    """What one packet's trace shares with the next."""

    policy: Policy
    idle: bool
    start_at: str | None
    shortlists: Shortlists | None

    @cached_property
    def ends(self) -> Claims:
        return claims(self.policy)

    @cached_property
    def _routers(self) -> dict[Hashable, Router]:
        return {}

    def router(self, function: Function, packet: Packet) -> Router:
        key = id(function), Router.kind(packet)
        if key not in self._routers:
            self._routers[key] = Router(function.sides, packet)
        return self._routers[key]


def _trace(setting: _Setting, packet: Packet) -> Trace:
    policy = setting.policy
    reverse = packet.get(Field.DIRECTION) == Direction.REVERSE
    start = _bounds(packet)
    enters = _enters(setting, start, reverse)
    steps: dict[Step, None] = {}
    if not enters:
        step = Step("", "", None, "outside the chain's classifier", "accept", enters is False)
        steps[step] = None
    live, may_drop = (set[Bounds]() if enters is False else {start}), False
    tagged = Field.VLAN in packet

    def through(function: Function, live: set[Bounds]) -> set[Bounds]:
        nonlocal tagged, may_drop
        if live:
            visit = _Visit(setting, function, packet, steps)
            live = visit.run(live, tagged)
            may_drop |= visit.may_drop
        if function.mode is Mode.ROUTED:
            tagged = bool(function.sides.leaving(Direction(reverse)))
        return live

    if policy.graph:
        walk = GraphWalk(policy, Direction(reverse), partial(_note_edge, steps))
        first = setting.start_at or policy.graph.side(Direction(reverse))[0].name
        live = walk.run(first, live, through)
        may_drop |= walk.may_drop
    else:
        for function in policy.functions[:: -1 if reverse else 1]:
            live = through(function, live)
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


def _note_edge(steps: dict[Step, None], node: str, edge: Edge | None, sure: bool) -> None:
    if edge is None:
        steps[Step(node, "", None, "no edge takes it", "drop", sure)] = None
        return
    action = edge.target if edge.target in SINKS else "follow"
    text = f"{edge.link}: {edge.text}" if edge.text else str(edge.link)
    steps[Step(node, "", edge.origin, text, action, sure)] = None


def _writable(packet: Packet) -> list[Field]:
    family = Family(packet.get(Field.FAMILY, 0))
    ports = [Field.TP_SRC, Field.TP_DST] * (packet.get(Field.NW_PROTO) in PORT_PROTOCOLS)
    return [family.source, family.destination, *ports, Field.NW_TOS, Field.NW_TTL, Field.VLAN]


def _bounds(packet: Packet) -> Bounds:
    bounds = changed(_ZERO, {field: (value, value) for field, value in packet.items()})
    if packet.get(Field.FRAGMENT) and packet.keys().isdisjoint(TRANSPORT_FIELDS):
        return forget(bounds, (*TRANSPORT_FIELDS, Field.CT_STATE))
    return forget(bounds, (Field.CT_STATE,)) if _is_discovery(packet) else bounds


def _is_discovery(packet: Packet) -> bool:
    is_icmpv6 = packet.get(Field.NW_PROTO) == Protocol.ICMPV6
    return is_icmpv6 and packet.get(Field.ICMP_TYPE) in _UNTRACKED_ICMPV6


def _turned(packet: Bounds) -> Bounds:
    """With its two ends swapped."""
    swaps = {a: bound(packet, b) for ends in _ENDS for a, b in (ends, ends[::-1])}
    return changed(packet, swaps)


def _enters(setting: _Setting, packet: Bounds, reverse: bool) -> bool | None:
    whole = not bound(packet, Field.FRAGMENT)[0]
    if whole and not reverse and fit(setting.policy.classifier, packet):
        return True
    claim = setting.ends[reverse]
    return fit(claim.own + claim.related, packet)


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
        case Log():
            return "log"
        case SetMark():
            return "mark"
        case Opaque():
            return "unknown"
    return "count"


class _Visit:
    """One function's part in a trace."""

    def __init__(
        self, setting: _Setting, function: Function, packet: Packet, steps: dict[Step, None]
    ) -> None:
        self.function, self.steps = function, steps
        self.family = Family(packet.get(Field.FAMILY, 0))
        self.state = State(packet.get(Field.CT_STATE, 0))
        self.reverse = packet.get(Field.DIRECTION) == Direction.REVERSE
        self.idle, self.discovery = setting.idle, _is_discovery(packet)
        self.router, self.shortlists = setting.router(function, packet), setting.shortlists
        self.walk = Walk(self.idle, None if self.shortlists else self._note_rule, self.shortlists)
        self.may_drop = False

    def run(self, live: set[Bounds], tagged: bool) -> set[Bounds]:
        """`tagged`: the packets' VLAN is known, if only to be none."""
        behaviour, routed = self.function.behaviour, self.function.mode is Mode.ROUTED
        if self.function.mode is Mode.TAP:
            if behaviour:
                self._through(behaviour, live)
            self.may_drop = False
            self._note("a tap only gets a copy", "accept")
            return live
        if self.router.has_vlans and not tagged:
            live = capped({each for packet in live for each in self.router.tagged(packet)})
        elif self.router.has_vlans and routed:
            text = "no interface takes its VLAN"
            live = {p for p in live if self._passes({text: _negated(self.router.receives(p))})}
        if behaviour and self.family in behaviour.families:
            live = self._through(behaviour, live)
        elif live:
            live = self._route(self._unruled(live))
        if not routed:
            return live
        return capped({each for packet in live for each in self.router.sent(packet)})

    def _note(self, text: str, action: str, sure: bool = True) -> None:
        self.steps[Step(self.function.name, "", self.function.origin, text, action, sure)] = None

    def _note_rule(self, table: Table, rule: Rule, sure: bool) -> None:
        unknown = () if sure else rule.unknown or ("a field whose value is not known",)
        verb = _verb(rule.action)
        step = Step(self.function.name, table.name, rule.origin, rule.text, verb, sure, unknown)
        # A rule such as NOTRACK is read as an effect and a mark, and shown once.
        if verb != "mark" or replace(step, action="observe") not in self.steps:
            self.steps[step] = None

    def _unruled(self, live: set[Bounds]) -> set[Bounds]:
        function = self.function
        footprint = function.declared or ROLES[function.role]
        if function.watches is not None and all(
            fit(function.watches, seen) is False for each in live for seen in (each, _turned(each))
        ):
            self._note("outside the traffic that it watches", "accept")
        elif function.native and not footprint.writes:
            watched = Direction(self.reverse) in function.native.directions
            unsure = footprint.drops and watched and not self.idle
            self.may_drop |= unsure
            self._note(f"it {function.native.summary}", "drop" if unsure else "accept", not unsure)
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
        tables.sort(key=lambda table: not table.before_routing)
        entered = live
        for before_routing in (True, False):
            for index, table in enumerate(tables):
                if table.before_routing is not before_routing:
                    continue
                if self.discovery and table.name != "raw":
                    live = {_with_mark(each, behaviour.untracked) for each in live}
                if not table.translates or self.state is State.NEW:
                    live = self._table(table, live)
                elif self.state is State.ESTABLISHED and not self.reverse:
                    tests = any(rule.marked for chain in table.chains.values() for rule in chain)
                    mark = self._opening_mark(tables[:index], entered) if tests else None
                    live = self._as_opened(table, live, mark)
            untracked = ((behaviour.untracked, behaviour.untracked, False),)
            tracked = {p: not behaviour.untracked or bears(untracked, p) for p in live}
            followers = {p for p in live if tracked[p] is not False}
            live = {p for p in live if not tracked[p]}
            live |= self._follow(tables, followers, source=not before_routing)
            if before_routing:
                live = self._route(live)
        return {changed(each, {Field.MARK: (0, 0)}) for each in live}

    @property
    def _follows(self) -> bool:
        """Whether NAT treats it as the connection table says, which the packet alone does not."""
        return self.state is State.RELATED or (self.reverse and self.state is State.ESTABLISHED)

    def _table(self, table: Table, live: set[Bounds]) -> set[Bounds]:
        passed: set[Bounds] = set()
        for packet in live:
            leaving, may_drop = self.walk.table(table, packet)
            passed |= leaving
            self.may_drop |= may_drop
        return capped(passed)

    def _as_opened(self, table: Table, live: set[Bounds], mark: Range | None) -> set[Bounds]:
        """NAT does to these packets what it did to their connection's first, which had `mark`."""
        passed: set[Bounds] = set()
        for packet in live:
            kept = {field: bound(packet, field) for field in (*_OPENING, Field.MARK)}
            opening = changed(packet, {**_OPENING, Field.MARK: mark or kept[Field.MARK]})
            passed |= {changed(each, kept) for each in self._table(table, {opening})}
        return capped(passed)

    def _opening_mark(self, tables: list[Table], entered: set[Bounds]) -> Range | None:
        """The mark that `tables` gave the connection's first packet."""
        walk = Walk(self.idle, None, self.shortlists)
        live = {changed(each, _OPENING) for each in entered}
        for table in tables:
            live = capped({each for packet in live for each in walk.table(table, packet)[0]})
        return bound(hull(live), Field.MARK) if live else None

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
        # An address that the files leave open is one that NAT picked, so it is routable.
        field = self.family.destination
        return {
            packet
            for packet in live
            if self._passes(
                self.router.obstacles(
                    packet, routable=self._follows and bound(packet, field) == (0, field.top)
                )
            )
        }

    def _passes(self, obstacles: Mapping[str, bool | None]) -> bool:
        for text, stops in obstacles.items():
            if stops is not False:
                self.may_drop = True
                self._note(text, "drop", bool(stops))
            if stops:
                return False
        return True


def _negated(answer: bool | None) -> bool | None:
    return None if answer is None else not answer


def _with_mark(packet: Bounds, bits: int) -> Bounds:
    low, high = bound(packet, Field.MARK)
    return changed(packet, {Field.MARK: (low | bits, high | bits)}) if low == high else packet
