"""What a function's connection table must hold, going by the packets that were seen at it."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field

from nfp_analyzer.fields import DESTINATION, SOURCE, TCP_FLAG, Field, Protocol
from nfp_analyzer.match import Packet
from nfp_analyzer.passage import Passage, turned
from sfc_nfp.shadow.frames import Frame

MAX_KEYS = 65_536
ENDS = SOURCE | DESTINATION
_KEY = (Field.DIRECTION, Field.NW_PROTO, *map(Field, sorted(ENDS)))
_SYN, _ACK, _FIN, _RST = (TCP_FLAG[each] for each in ("syn", "ack", "fin", "rst"))
_OLDEST_ACK = 66_000
"""Netfilter takes an acknowledgement for valid at least so far back."""
_LARGEST_GAP = 1 << 24
_SLACK = 1.25

type Key = tuple[int | None, ...]


def key(packet: Packet) -> Key:
    return tuple(map(packet.get, _KEY))


def ends(packet: Packet) -> Packet:
    return {name: value for name, value in packet.items() if name in ENDS}


@dataclass(slots=True)
class Connection:
    first: Passage | None
    """What the plan did with its first packet. None: its state is in doubt."""
    direction: int
    leaving: tuple[Packet, Packet]
    """The ends with which the opener's packets, and the replies, leave the function."""
    used: float
    sure: bool = False
    """It is known not to have been open before the tap was."""
    answered: bool = False
    closing: bool = False
    expected: list[int | None] = field(default_factory=lambda: [None, None])
    """The next TCP sequence number of the opener, and of the other end."""

    def follow(self, frame: Frame) -> bool:
        """Notes a later packet. Returns whether the function must take it for valid."""
        reply = frame.packet[Field.DIRECTION] != self.direction
        self.answered |= reply
        flags = frame.packet.get(Field.TCP_FLAGS)
        if flags is None:
            return True
        ours, theirs = self.expected[reply], self.expected[not reply]
        if ours is None:
            in_order = flags & _SYN and frame.acknowledged == theirs
        else:
            in_order = frame.sequence == ours and not flags & _SYN
        recent = theirs is not None and (theirs - frame.acknowledged) % 2**32 < _OLDEST_ACK
        valid = bool(in_order and recent and flags & _ACK and not (self.closing or flags & _RST))
        if valid or (ours is not None and (frame.end - ours) % 2**32 < _LARGEST_GAP):
            self.expected[reply] = frame.end
        self.closing |= bool(flags & (_FIN | _RST))
        return valid


class Connections:
    """`timeouts` are those of the chain file, and times are seconds."""

    def __init__(self, timeouts: Mapping[str, int], now: float) -> None:
        udp = timeouts.get("udp_timeout", 30), timeouts.get("udp_timeout_stream", 120)
        tcp = timeouts.get("tcp_timeout_established", max(udp))
        self._held = {Protocol.UDP: min(udp) / _SLACK, Protocol.TCP: tcp / _SLACK}
        """For so long after a packet the function surely has its connection."""
        self._gone = max(udp) * _SLACK
        self._blind_until = now
        self._known: OrderedDict[Key, Connection] = OrderedDict()

    def complete(self, now: float) -> bool:
        """Whether a UDP connection that is not here cannot be in the function either."""
        return now > self._blind_until + self._gone

    def find(self, packet: Packet, now: float) -> Connection | None:
        found = self._known.get(key(packet))
        if found is None or now > found.used + self._gone:
            return None
        self._known.move_to_end(key(packet))
        if now > found.used + self._held.get(Protocol(packet[Field.NW_PROTO]), 0):
            found.first = None
        found.used = now
        return found

    def add(
        self, entered: Frame, left: Frame, first: Passage | None, sure: bool, now: float
    ) -> None:
        leaving = ends(left.packet), ends(turned(entered.packet))
        connection = Connection(first, entered.packet[Field.DIRECTION], leaving, now, sure)
        connection.expected[0] = entered.end
        for each in (key(entered.packet), key(turned(left.packet))):
            self._known[each] = connection
            self._known.move_to_end(each)
        while len(self._known) > MAX_KEYS:
            self._blind_until = max(self._blind_until, self._known.popitem(last=False)[1].used)
