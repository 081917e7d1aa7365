"""How much of a capture a plan would speed up, and which rules hold back the rest.

The capture is taken to be from the chain's ingress side. Packets that look alike within one
connection, at one stage of it, take the same way, so each way is worked out once.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from nfp_analyzer import traffic
from nfp_analyzer.course import Course
from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import DESTINATION, SOURCE, TCP_FLAG, Direction, Field, Protocol, State
from nfp_analyzer.match import Packet
from nfp_analyzer.passage import Cause, Passage, Post, fits_any, turned
from nfp_analyzer.plan import Move, Plan

_SYN, _ACK = TCP_FLAG["syn"], TCP_FLAG["ack"]
_CLOSING = TCP_FLAG["fin"] | TCP_FLAG["rst"]
_ENDS = SOURCE | DESTINATION

type _Way = tuple[tuple[str, Passage], ...] | None
"""Each function that a packet reaches. None: it does not enter the chain."""
type _Key = tuple[int | None, ...]


class Holdback(NamedTuple):
    function: str
    origin: Origin | None
    text: str
    """The rule, or the reason where no one rule is at fault."""
    packets: int


class FunctionShares(NamedTuple):
    name: str
    reached: int
    moves: Mapping[Move | None, int]
    """Adds up to `reached`. Under None are those that visit it."""
    denied: int
    """Those that the switch drops in its place."""


@dataclass(frozen=True, slots=True)
class Shares:
    """All in packets."""

    packets: int
    entered: int
    unhindered: int
    """Those that enter the chain and wait for no function."""
    functions: tuple[FunctionShares, ...]
    held_back: tuple[Holdback, ...]
    """Largest first. A packet counts once at each function for which it waits."""

    def document(self) -> dict[str, Any]:
        return {
            "packets": self.packets,
            "entered": self.entered,
            "unhindered": self.unhindered,
            "share": self.unhindered / (self.entered or 1),
            "functions": [
                {
                    "name": each.name,
                    "reached": each.reached,
                    "denied": each.denied,
                    "moves": {str(move or "serial"): n for move, n in each.moves.items()},
                }
                for each in self.functions
            ],
            "held_back": [
                {
                    "function": each.function,
                    "file": each.origin and each.origin.file,
                    "line": each.origin and each.origin.line,
                    "text": each.text,
                    "packets": each.packets,
                }
                for each in self.held_back
            ],
        }


def shares(plan: Plan, packets: Iterable[Packet | None]) -> Shares:
    """None stands for a frame that is not IP."""
    replay = _Replay(plan)
    counted = Counter(map(replay.number, packets))
    names = [function.name for function in plan.policy.functions]
    moves: dict[str, Counter[Move | None]] = {name: Counter() for name in names}
    denied: Counter[str] = Counter()
    causes: Counter[tuple[str, Cause]] = Counter()
    entered = unhindered = 0
    for way, number in replay.ways.items():
        count = counted[number]
        if way is None or not count:
            continue
        entered += count
        unhindered += count * all(passage.cause is None for _, passage in way)
        for name, passage in way:
            moves[name][passage.move] += count
            denied[name] += count * (passage.dropped and passage.cause is None)
            if passage.cause:
                causes[name, passage.cause] += count
    return Shares(
        counted.total(),
        entered,
        unhindered,
        tuple(FunctionShares(n, moves[n].total(), dict(moves[n]), denied[n]) for n in names),
        tuple(Holdback(n, c.origin, c.text, count) for (n, c), count in causes.most_common()),
    )


class _Connection:
    __slots__ = ("answered", "closed", "direction", "ends", "first", "known", "passages", "through")

    def __init__(self, direction: int) -> None:
        self.direction = direction
        self.ends: list[Packet] = []
        """The opener's addresses and ports before each function, and after the last."""
        self.passages: list[tuple[str, Passage]] = []
        self.through = False
        """Its first packet has reached an end."""
        self.first = 0
        self.answered = self.closed = False
        self.known: dict[_Key, int] = {}


class _Replay:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.posts = {each.name: Post(plan, each.name) for each in plan.policy.functions}
        self.course, self.graph = Course(plan), plan.policy.shape
        self.ways: dict[_Way, int] = {None: 0}
        self.connections: dict[_Key, tuple[_Connection, bool]] = {}
        """Under both of its keys, with whether that is the reply's."""
        self.between: dict[_Key, tuple[_Connection, bool]] = {}
        """The latest connection of two hosts."""
        self.datagrams: dict[_Key, int] = {}
        """The way of the latest first fragment."""

    def number(self, packet: Packet | None) -> int:
        """The number of the packet's way."""
        if packet is None:
            return 0
        key, variant = tuple(map(packet.get, _KEY)), tuple(map(packet.get, _VARIANT))
        flags, fragment, icmp_type = variant[:3]
        if fragment and key[-1] is None and icmp_type is None and key[:-2] in self.datagrams:
            return self.datagrams[key[:-2]]
        if icmp_type is not None and fits_any(traffic.ERRORS, packet):
            found = self.between.get(key[1:-2])
            return self._later(*found, packet, State.RELATED) if found else self._open(packet).first
        connection, reply = self.connections.get(key, (None, False))
        if connection is None or (connection.closed and (flags or 0) & (_SYN | _ACK) == _SYN):
            connection, reply, is_first = self._begin(packet)
        else:
            is_first = False
        if is_first:
            number = connection.first
        else:
            variant += (reply, connection.answered)
            if variant not in connection.known:
                state = State.ESTABLISHED if reply or connection.answered else State.NEW
                connection.known[variant] = self._later(connection, reply, packet, state)
            number = connection.known[variant]
            connection.answered |= reply
        if flags and flags & _CLOSING:
            connection.closed = True
        if fragment:
            self.datagrams[key[:-2]] = number
        return number

    def _begin(self, packet: Packet) -> tuple[_Connection, bool, bool]:
        """Its new connection, whether it is a reply, and whether it is the first packet."""
        flags = packet.get(Field.TCP_FLAGS)
        is_first = flags is None or flags & (_SYN | _ACK) == _SYN
        reply, opening = False, packet
        if flags is not None and not is_first:
            # It opened before the capture began, most likely from the higher port.
            reply = bool(flags & _SYN) or packet[Field.TP_SRC] < packet[Field.TP_DST]
            opening = {**(turned(packet) if reply else packet), Field.TCP_FLAGS: _SYN}
        connection = self._open(opening)
        connection.answered = not is_first and not (flags or 0) & _SYN
        for each, is_reply in ((turned(opening), True), (opening, False)):
            key = tuple(map(each.get, _KEY))
            self.connections[key] = connection, is_reply
            if key[0] in (Protocol.TCP, Protocol.UDP):
                self.between[key[1:-2]] = connection, is_reply
        return connection, reply, is_first

    def _open(self, packet: Packet) -> _Connection:
        own = self.plan.claims[Direction.FORWARD].own
        inbound = not fits_any(own, packet) and fits_any(own, turned(packet))
        connection = _Connection(int(inbound))
        packet = {**packet, Field.DIRECTION: connection.direction}
        connection.ends.append(_ends(packet))
        if not (inbound and self.plan.policy.symmetric) and not self._enters(packet):
            return connection
        node = self.course.starts[connection.direction]
        while (node := self.course.after(node, packet)) in self.posts:
            passage, packet = self.posts[node].first(packet)
            ends, before = _ends(packet), connection.ends[-1]
            connection.ends.append(before if ends == before else ends)
            connection.passages.append((node, passage))
            if passage.dropped:
                break
        connection.through = node in self.graph.end
        connection.first = self.ways.setdefault(tuple(connection.passages), len(self.ways))
        return connection

    def _enters(self, packet: Packet) -> bool:
        claim = self.plan.claims[packet[Field.DIRECTION]]
        return fits_any(claim.own + claim.related, packet)

    def _later(self, connection: _Connection, reply: bool, packet: Packet, state: State) -> int:
        passages = connection.passages
        if connection.first and not connection.through:
            return connection.first
        direction = connection.direction ^ reply
        packet = {**packet, Field.DIRECTION: direction, Field.CT_STATE: state}
        if not connection.first:
            return self._open(packet).first if packet.get(Field.FRAGMENT) else 0
        if direction == Direction.REVERSE and not self.plan.policy.symmetric:
            return 0
        views = [{**packet, **ends} for ends in connection.ends]
        if reply:
            views = [{**turned(view), Field.DIRECTION: direction} for view in reversed(views)]
            passages = passages[::-1]
        way = []
        for n, (name, first) in enumerate(passages):
            passage = self.posts[name].later(views[n], views[n + 1], first)
            way.append((name, passage))
            if passage.dropped:
                break
        return self.ways.setdefault(tuple(way), len(self.ways))


_KEY = (
    Field.NW_PROTO,
    Field.NW_SRC,
    Field.NW_DST,
    Field.IPV6_SRC,
    Field.IPV6_DST,
    Field.TP_SRC,
    Field.TP_DST,
)
_VARIANT = (
    Field.TCP_FLAGS,
    Field.FRAGMENT,
    Field.ICMP_TYPE,
    Field.NW_TOS,
    Field.NW_TTL,
    Field.VLAN,
)


def _ends(packet: Packet) -> Packet:
    return {field: value for field, value in packet.items() if field in _ENDS}
