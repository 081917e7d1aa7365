"""A tapped frame, in the terms in which two are compared."""

import struct
from typing import NamedTuple

from nfp_analyzer.capture import read_headers
from nfp_analyzer.fields import (
    HEADER,
    PAYLOAD,
    PORT_PROTOCOLS,
    TCP_FLAG,
    Direction,
    Family,
    Field,
    Protocol,
)
from nfp_analyzer.match import Packet

_TAG = (b"\x81\x00", b"\x88\xa8")
_IP = (b"\x08\x00", b"\x86\xdd")
_COUNTED_FLAGS = TCP_FLAG["syn"], TCP_FLAG["fin"]
_COMPARED = sorted(HEADER | {Field.NW_TTL})


class Frame(NamedTuple):
    packet: Packet
    to_mac: bytes
    from_mac: bytes
    length: int
    """Of the IP packet."""
    plain: bool
    """It is whole, and has no IP options or extension headers."""
    ident: bytes
    """The IP ID and DF, or the flow label."""
    payload: int
    """A digest of what lies behind the transport header."""
    sequence: int = 0
    acknowledged: int = 0
    end: int = 0
    """The sequence number that follows it."""
    options: bytes = b""
    """TCP's, with its window."""

    @property
    def content(self) -> tuple[int, ...]:
        """What neither a router nor a NAT changes."""
        kind = (self.packet[f] for f in (Field.DIRECTION, Field.FAMILY, Field.NW_PROTO))
        return *kind, self.payload, self.sequence, self.acknowledged


def read(data: bytes, direction: Direction) -> Frame | None:
    """None unless it is IP, under at most one tag."""
    tagged = data[12:14] in _TAG
    start = 18 if tagged else 14
    vlan = int.from_bytes(data[14:16]) & Field.VLAN.top if tagged else 0
    ip = data[start:]
    headers = read_headers(ip, vlan) if data[start - 2 : start] in _IP else None
    if headers is None:
        return None
    packet = {**headers, Field.DIRECTION: direction}
    protocol = packet[Field.NW_PROTO]
    if packet[Field.FAMILY] == Family.IPV4:
        length, ident, body, plain = int.from_bytes(ip[2:4]), ip[4:8], 20, ip[0] == 0x45
    else:
        length, ident = 40 + int.from_bytes(ip[4:6]), bytes([ip[1] & 15]) + ip[2:4]
        body, plain = 40, ip[6] == protocol
    transport = ip[body:length]
    plain = plain and not packet[Field.FRAGMENT] and length <= len(ip)
    frame = Frame(packet, data[:6], data[6:12], length, plain, ident, 0)
    if protocol != Protocol.TCP:
        return frame._replace(payload=hash(transport[_unsummed(packet) :]))
    if len(transport) < 20:
        return frame._replace(plain=False)
    sequence, acknowledged, offset, flags = struct.unpack_from("!4xIIBB", transport)
    payload = transport[(offset >> 4) * 4 :]
    end = sequence + len(payload) + sum(bool(flags & each) for each in _COUNTED_FLAGS)
    return frame._replace(
        payload=hash(payload),
        sequence=sequence,
        acknowledged=acknowledged,
        end=end % 2**32,
        options=transport[14:16] + transport[18 : (offset >> 4) * 4],
    )


def _unsummed(packet: Packet) -> int:
    """Where the bytes begin that follow the ports, or an echo's id, and the checksum."""
    if packet[Field.NW_PROTO] in PORT_PROTOCOLS:
        return 8 if packet[Field.NW_PROTO] == Protocol.UDP else 12
    return 6 if Field.ICMP_TYPE in packet else 0


def changes(entered: Frame, expected: Packet, left: Frame) -> set[str]:
    """How `left` differs from `entered` with the header of `expected`."""
    differs = {
        PAYLOAD: entered.payload != left.payload,
        "ip_id": entered.ident != left.ident,
        "tcp_seq": (entered.sequence, entered.acknowledged) != (left.sequence, left.acknowledged),
        "tcp_options": entered.options != left.options,
    }
    fields = {f for f in _COMPARED if expected.get(Field(f)) != left.packet.get(Field(f))}
    return fields | {name for name, so in differs.items() if so}
