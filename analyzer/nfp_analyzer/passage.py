"""What a plan does with one packet at one hop: the switch's program, restated for single packets.

Where only the real function could tell, the packet is taken to get through, as it did when it was
captured.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

from nfp_analyzer import traffic
from nfp_analyzer.behaviour import Accept, Drop, Rule, SetMark, Translate
from nfp_analyzer.cover import Cover
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import DESTINATION, Direction, Family, Field, State
from nfp_analyzer.flatten import FlatTable, Raise, Undecided, flatten
from nfp_analyzer.function import Mode
from nfp_analyzer.match import Match, Packet, fits
from nfp_analyzer.match_index import MatchIndex, members
from nfp_analyzer.plan import Hop, Move, Plan
from nfp_analyzer.routing import next_hops, own_addresses


class Owner(Enum):
    """Who has a connection's state at one function."""

    FUNCTION = auto()
    SWITCH = auto()
    SHORTCUT = auto()
    """The switch, once the function has let the first packet through."""


class Cause(NamedTuple):
    text: str
    origin: Origin | None = None


class Passage(NamedTuple):
    move: Move | None
    cause: Cause | None = None
    """Why the packet waits for the function, if it does."""
    dropped: bool = False
    owner: Owner = Owner.FUNCTION


class Judgement(NamedTuple):
    packet: Packet
    dropped: bool = False
    undecided: Rule | None = None


_OTHER_KIND = Cause("the switch leaves this kind of packet to it")
_NOT_OPENING = Cause("the switch takes only connections that open with a TCP SYN, or are UDP")
_UNLEARNED = Cause("`routes` gives no MAC for a next hop, and the switch has yet to learn it")
_ONLY_CARRIES = Cause("it judges the first packet of every connection")
_BOTH_ENDS = Cause("it translates both ends of these connections")
_FRAGMENT = Cause("the switch judges no fragments for it")
_TRACKED = traffic.TRACKABLE + traffic.ERRORS
_EXPIRING: Match = {Field.NW_TTL: ((0, 1),)}


def fits_any(matches: Iterable[Match], packet: Packet) -> bool:
    return any(map(fits, matches, repeat(packet)))


def look_up(cover: Cover, packet: Packet) -> int | None:
    for cube, index in cover:
        if all(packet.get(field, 0) & mask == value for field, value, mask in cube):
            return index
    return None


def _translated(packet: Packet, translation: Translate) -> Packet:
    family, changed = Family(packet[Field.FAMILY]), dict(packet)
    if translation.addresses:
        address = family.source if translation.source else family.destination
        changed[address] = translation.addresses[0]
    port, ports = Field.TP_SRC if translation.source else Field.TP_DST, translation.ports
    if ports and port in packet and not ports[0] <= packet[port] <= ports[1]:
        changed[port] = ports[0]
    return changed


class Rules:
    """A function's flat tables, searched as the switch searches them."""

    def __init__(self, tables: Iterable[FlatTable]) -> None:
        self._tables = [(t, MatchIndex([entry.match for entry in t.entries])) for t in tables]

    def judge(self, packet: Packet, leaving: Packet | None = None) -> Judgement:
        """`leaving` is a later packet as its connection's translation will leave it."""
        doubt, mark = None, 0
        for flat, index in self._tables:
            if leaving and flat.table.translates:
                continue
            if leaving and not flat.table.before_routing:
                packet = {**packet, **{f: leaving[f] for f in DESTINATION if f in leaving}}
            raised = 0
            for position in members(index.at(packet)):
                entry = flat.entries[position]
                if entry.down & raised or not fits(entry.match, packet):
                    continue
                if not any(mark & mask == value for value, mask in entry.marks):
                    continue
                result, action = entry.result, entry.rule.action
                if isinstance(result, Raise):
                    if isinstance(result.doing, SetMark):
                        mark = mark & ~result.doing.clear ^ result.doing.flip
                    raised |= result.flag
                    continue
                if isinstance(result, Drop):
                    return Judgement(packet, True, doubt)
                if isinstance(result, Undecided):
                    doubt = doubt or entry.rule
                    if isinstance(action, Drop) and not entry.rule.unknown:
                        return Judgement(packet, True, doubt)
                    if not isinstance(action, Accept | Translate):
                        continue
                if isinstance(action, Translate):
                    packet = _translated(packet, action)
                break
        return Judgement(packet, False, doubt)

    def undecided(self, match: Match) -> Iterator[Rule]:
        """The rules that only the function can run, and whose bounds meet the match."""
        for flat, index in self._tables:
            entries = (flat.entries[position] for position in members(index.meeting(match)))
            yield from (entry.rule for entry in entries if isinstance(entry.result, Undecided))


class Post:
    """One function's two hops, and what the switch has learned there so far."""

    def __init__(self, plan: Plan, name: str) -> None:
        self._hops = {hop.direction: hop for hop in plan.hops if hop.function.name == name}
        self._plan = plan
        self.function = function = self._hops[Direction.FORWARD].function
        self._offload = self._hops[Direction.FORWARD].offload
        self._translates = bool(self._offload and self._offload.translations)
        self._routed = function.mode is Mode.ROUTED
        self._learned: set[tuple[int, int, int]] = set()
        own = own_addresses(function)
        self._for_itself = traffic.addressed(own, source=False)
        self._special = traffic.addressed([*traffic.UNROUTABLE, *own], source=True)
        self._special += traffic.addressed(traffic.UNROUTABLE, source=False)
        self._special += (_EXPIRING,) if self._routed else self._for_itself

    @cached_property
    def _real_rules(self) -> Rules:
        behaviour, tables = self.function.behaviour, []
        if behaviour and self.function.mode is not Mode.TAP:
            with suppress(InputError):
                tables = [flatten(table, verdicts_only=True) for table in behaviour.tables]
        return Rules(flat for flat in tables if flat.entries)

    @cached_property
    def _switch_rules(self) -> Rules:
        return Rules(self._offload.tables if self._offload else ())

    @cached_property
    def _routes(self) -> list[list[tuple[Match, bool]]]:
        return [
            [
                (traffic.addressed([route.to], source=False)[0], bool(route.mac))
                for route in next_hops(self.function, direction)
            ]
            for direction in Direction
        ]

    def first(self, packet: Packet) -> tuple[Passage, Packet]:
        """A connection's first packet, and what leaves."""
        passage, judged = self._dispatched(packet), None
        if passage is None:
            judged = self._switch_rules.judge(packet)
            passage = self._opening(packet, judged)
        if passage.cause or judged is None:
            judged = self._real_rules.judge(packet)
            ends_here = self._routed and fits_any(self._for_itself, judged.packet)
            passage = passage._replace(dropped=passage.dropped or judged.dropped or ends_here)
        if passage.cause and not passage.dropped and self._offload:
            self._learned.add(neighbour(judged.packet))
            known = not self._routed or self._knows(turned(packet))
            if not known or judged.packet != packet:
                passage = passage._replace(owner=Owner.FUNCTION)
        return passage, judged.packet

    def later(self, packet: Packet, leaving: Packet, first: Passage) -> Passage:
        """`leaving` is the packet as its connection's translation leaves it."""
        passage = self._dispatched(packet)
        if passage is None:
            assert self._offload
            if not self._offload.stateful:
                return self.first(packet)[0]
            if first.owner is not Owner.FUNCTION:
                judged = self._switch_rules.judge(packet, leaving)
                if judged.undecided and packet[Field.CT_STATE] == State.NEW:
                    return Passage(None, _blamed(judged.undecided))
                move = Move.OFFLOAD if first.owner is Owner.SWITCH else Move.SHORTCUT
                return Passage(move, None, judged.dropped or bool(judged.undecided))
            passage = Passage(None, first.cause or _NOT_OPENING)
        if passage.cause and self._offload:
            self._learned.add(neighbour(leaving))
        return passage

    def _dispatched(self, packet: Packet) -> Passage | None:
        """None if the packet reaches the rules that the switch runs."""
        if self.function.native:
            return Passage(Move.OFFLOAD)
        hop = self._hops[Direction(packet[Field.DIRECTION])]
        if any(opener.joins(self.function.name, packet) for opener in self._joins[hop.direction]):
            return Passage(Move.JOIN, self._planned(hop.direction, Move.JOIN))
        index = look_up(hop.dispatch, packet)
        move = hop.rest if index is None else hop.moves[index]
        if move in (Move.SKIP, Move.MIRROR):
            return Passage(move)
        if move is None or hop.offload is None:
            return Passage(None, self._planned(hop.direction, None))
        stateful = hop.offload.stateful
        if packet[Field.FAMILY] not in hop.offload.families:
            return Passage(None, Cause("the switch does not run its rules of this address family"))
        if packet.get(Field.FRAGMENT):
            if not stateful:
                return Passage(None, _FRAGMENT)
            if not self._plan.host.plugin:
                return Passage(Move.OFFLOAD, dropped=True)
            packet = {**packet, Field.FRAGMENT: 0}
        kinds = _TRACKED if stateful else _TRACKED + traffic.ECHOES
        if fits_any(self._special, packet) or not fits_any(kinds, packet):
            return Passage(None, _OTHER_KIND)
        return None

    def _opening(self, packet: Packet, judged: Judgement) -> Passage:
        offload = self._offload
        assert offload
        if offload.stateful and not fits_any(traffic.OPENING, {**packet, Field.FRAGMENT: 0}):
            return Passage(None, _NOT_OPENING)
        unheld = look_up(offload.unheld[packet[Field.DIRECTION]], packet) is not None
        shortcut = offload.shortcut and not unheld and not packet.get(Field.FRAGMENT)
        owner = Owner.SHORTCUT if shortcut else Owner.FUNCTION
        if judged.undecided:
            return Passage(None, _blamed(judged.undecided), owner=owner)
        if not offload.opens:
            return Passage(None, _ONLY_CARRIES, owner=owner)
        if self._translates:
            owner = Owner.FUNCTION
        if unheld and not judged.dropped:
            return Passage(None, self._later_doubt(judged.packet))
        if self._routed and not self._knows(judged.packet):
            return Passage(None, _UNLEARNED, owner=owner)
        if judged.dropped:
            return Passage(Move.OFFLOAD, dropped=True)
        if self._routed and offload.stateful and not self._knows(turned(packet)):
            return Passage(None, _UNLEARNED)
        changed = {field for field, value in judged.packet.items() if value != packet.get(field)}
        if changed & DESTINATION and changed - DESTINATION:
            return Passage(None, _BOTH_ENDS)
        return Passage(Move.OFFLOAD, owner=Owner.SWITCH)

    @cached_property
    def _joins(self) -> list[list[_Fork]]:
        forks = [_Fork(hop) for hop in self._plan.hops if hop.branches]
        return [[each for each in forks if each.hop.direction is way] for way in Direction]

    def _knows(self, packet: Packet) -> bool:
        routes = self._routes[packet[Field.DIRECTION]]
        given = next((mac for match, mac in routes if fits(match, packet)), False)
        return given or neighbour(packet) in self._learned

    def _later_doubt(self, packet: Packet) -> Cause:
        later = {**packet, Field.CT_STATE: State.ESTABLISHED}
        for each in (later, turned(later)):
            if rule := self._switch_rules.judge(each, each).undecided:
                return _blamed(rule)
        states = {Field.CT_STATE: ((State.ESTABLISHED.value, State.RELATED.value),)}
        return next(map(_blamed, self._switch_rules.undecided(states)), _OTHER_KIND)

    def _planned(self, direction: Direction, move: Move | None) -> Cause:
        """The plan's reason, from the class with most ordinary traffic."""
        reasons = (
            Cause(reason.text, reason.origin)
            for each in self._plan.classes
            if each.direction is direction
            for reason in each.reasons
            if reason.function == self.function.name and reason.move is move
        )
        return next(reasons, _OTHER_KIND)


class _Fork(NamedTuple):
    hop: Hop

    def joins(self, function: str, packet: Packet) -> bool:
        index = look_up(self.hop.dispatch, packet)
        forked = index is not None and self.hop.moves[index] is Move.JOIN
        return forked and any(branch.function == function for branch in self.hop.branches)


def _blamed(rule: Rule) -> Cause:
    return Cause(rule.text, rule.origin)


def neighbour(packet: Packet) -> tuple[int, int, int]:
    family = packet[Field.FAMILY]
    return packet[Field.DIRECTION], family, packet[Family(family).destination]


OTHER_END = {
    one: other
    for ends in (
        (Field.NW_SRC, Field.NW_DST),
        (Field.IPV6_SRC, Field.IPV6_DST),
        (Field.TP_SRC, Field.TP_DST),
    )
    for one, other in (ends, ends[::-1])
}


def turned(packet: Packet) -> dict[Field, int]:
    """With its ends and its direction exchanged."""
    reply = {OTHER_END.get(field, field): value for field, value in packet.items()}
    reply[Field.DIRECTION] = 1 - packet[Field.DIRECTION]
    return reply
