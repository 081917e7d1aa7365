"""IP packets as bytes: building them, and finding the fields of those that arrive."""

import struct
from dataclasses import dataclass, replace
from ipaddress import ip_address

import dpkt
from dpkt import crc32c

from nfp_analyzer.fields import ICMP_ERRORS, PORT_PROTOCOLS, TCP_FLAG, Family, Protocol
from nfp_analyzer.match_syntax import DEFAULT_TTL
from nfp_analyzer.notation import protocol_text
from sfc_nfp.lab.wiring import Address

HEADER_BYTES = {Family.IPV4: 20, Family.IPV6: 40}
ECHO_REQUEST = {Family.IPV4: 8, Family.IPV6: 128}
ECHO_REPLY = {Family.IPV4: 0, Family.IPV6: 129}
_DONT_FRAGMENT, _MORE_FRAGMENTS = 0x4000, 0x2000
_IPV6_OPTIONS = (0, 43, 60)
_CHECKSUM_AT: dict[int, int] = {
    Protocol.TCP: 16,
    Protocol.UDP: 6,
    Protocol.ICMP: 2,
    Protocol.ICMPV6: 2,
}


@dataclass(frozen=True, slots=True)
class Flow:
    """One direction of a connection. An echo has its identifier in both ports."""

    source: Address
    destination: Address
    protocol: int
    source_port: int = 0
    destination_port: int = 0
    tos: int = 0
    ttl: int = DEFAULT_TTL

    @property
    def family(self) -> Family:
        return Family.of(self.source.version)

    def answer(self) -> Flow:
        ports = self.destination_port, self.source_port
        return Flow(self.destination, self.source, self.protocol, *ports)

    def as_icmp(self) -> Flow:
        return replace(self, protocol=self.family.icmp)


def tcp(flow: Flow, flags: int, sequence: int, acknowledged: int, payload: bytes = b"") -> bytes:
    ports = flow.source_port, flow.destination_port
    header = struct.pack("!HHIIBBHI", *ports, sequence, acknowledged, 5 << 4, flags, 65535, 0)
    return _summed(flow, header + payload)


def udp(flow: Flow, payload: bytes, *, checksum: bool = True) -> bytes:
    header = struct.pack("!HHHH", flow.source_port, flow.destination_port, 8 + len(payload), 0)
    return _summed(flow, header + payload) if checksum else header + payload


def icmp(flow: Flow, kind: int, code: int, rest: int, payload: bytes) -> bytes:
    return _summed(flow, struct.pack("!BBHI", kind, code, 0, rest) + payload)


def sctp_init(flow: Flow, payload: bytes) -> bytes:
    """The payload rides in a parameter that a receiver skips."""
    parameter = struct.pack("!HH", 0x8FFF, 4 + len(payload)) + payload
    chunk = struct.pack("!BBHIIHHI", 1, 0, 20 + len(parameter), 1, 65535, 1, 1, 1) + parameter
    start = struct.pack("!HHI", flow.source_port, flow.destination_port, 0)
    return start + struct.pack("!I", crc32c.cksum(start + bytes(4) + chunk)) + chunk


def whole(flow: Flow, body: bytes, ident: int) -> bytes:
    """`ident` is the IP ID or the flow label."""
    return _ip(flow, flow.protocol, body, ident, _DONT_FRAGMENT)


def fragments(flow: Flow, body: bytes, ident: int, size: int) -> list[bytes]:
    """Pieces that each carry `size` bytes, a multiple of 8."""
    pieces = []
    for offset in range(0, len(body), size):
        piece, more = body[offset : offset + size], offset + size < len(body)
        if flow.family is Family.IPV4:
            pieces.append(
                _ip(flow, flow.protocol, piece, ident, offset // 8 | more * _MORE_FRAGMENTS)
            )
        else:
            header = struct.pack("!BxHI", flow.protocol, offset | more, ident)
            pieces.append(_ip(flow, Protocol.IPV6_FRAGMENT, header + piece, ident, 0))
    return pieces


def _ip(flow: Flow, protocol: int, body: bytes, ident: int, fragment: int) -> bytes:
    addresses = flow.source.packed + flow.destination.packed
    if flow.family is Family.IPV6:
        first = 6 << 28 | flow.tos << 20 | ident
        return struct.pack("!IHBB", first, len(body), protocol, flow.ttl) + addresses + body
    fields = (0x45, flow.tos, 20 + len(body), ident, fragment, flow.ttl, protocol)
    start = struct.pack("!BBHHHBB", *fields)
    return start + struct.pack("!H", dpkt.in_cksum(start + addresses)) + addresses + body


def _summed(flow: Flow, body: bytes) -> bytes:
    pseudo = flow.source.packed + flow.destination.packed
    pseudo += struct.pack("!HH", flow.protocol, len(body))
    checksum: int = dpkt.in_cksum(body if flow.protocol == Protocol.ICMP else pseudo + body)
    if flow.protocol == Protocol.UDP:
        checksum = checksum or 0xFFFF
    at = _CHECKSUM_AT[flow.protocol]
    return body[:at] + checksum.to_bytes(2) + body[at + 2 :]


@dataclass(frozen=True, slots=True)
class Slot:
    """Where a number lies in a packet, and the checksum that covers it."""

    at: int
    size: int = 2
    checksum_at: int | None = None
    mask: int = 0xFFFF

    def read(self, data: bytes) -> int:
        return int.from_bytes(data[self.at : self.at + self.size]) & self.mask

    def write(self, data: bytes, value: int) -> bytes:
        """The checksum moves by the same amount, so a wrong one stays wrong."""
        old, result = self.read(data), bytearray(data)
        word = int.from_bytes(data[self.at : self.at + self.size]) & ~self.mask | value
        result[self.at : self.at + self.size] = word.to_bytes(self.size)
        if (at := self.checksum_at) is not None and old != value:
            checksum = (int.from_bytes(data[at : at + 2]) + old - value) % 0xFFFF
            result[at : at + 2] = checksum.to_bytes(2)
        return bytes(result)


class Header:
    """The IP packet at `start` in `data`. Raises ValueError when there is none."""

    def __init__(self, data: bytes, start: int = 0) -> None:
        self.data, self.start = data, start
        version = self._number(start, 1) >> 4
        if version not in (4, 6):
            raise ValueError("not an IP packet")
        self.family = Family.of(version)
        if len(data) < start + HEADER_BYTES[self.family]:
            raise ValueError("the IP header is cut off")
        self.idents: list[Slot] = []
        """The IP ID, or the flow label and any fragment header's identification."""
        self.offset, self.more = 0, False
        if self.family is Family.IPV4:
            self._read_ipv4()
        else:
            self._read_ipv6()

    def _read_ipv4(self) -> None:
        data, start = self.data, self.start
        self.tos, self.ttl, self.protocol = data[start + 1], data[start + 8], data[start + 9]
        self.length = self._number(start + 2, 2)
        self.source, self.destination = (ip_address(data[start + at :][:4]) for at in (12, 16))
        self.body = start + 4 * (data[start] & 15)
        self.idents.append(Slot(start + 4, checksum_at=start + 10))
        word = self._number(start + 6, 2)
        self.offset, self.more = 8 * (word & 0x1FFF), bool(word & _MORE_FRAGMENTS)

    def _read_ipv6(self) -> None:
        data, start = self.data, self.start
        self.tos = self._number(start, 2) >> 4 & 0xFF
        self.ttl, self.protocol = data[start + 7], data[start + 6]
        self.length = 40 + self._number(start + 4, 2)
        self.source, self.destination = (ip_address(data[start + at :][:16]) for at in (8, 24))
        self.body = start + 40
        self.idents.append(Slot(start + 1, size=3, mask=0xFFFFF))
        while not self.offset and self.body + 8 <= len(data):
            if self.protocol == Protocol.IPV6_FRAGMENT:
                word, size = self._number(self.body + 2, 2), 8
                self.offset, self.more = word & ~7, bool(word & 1)
                self.idents.append(Slot(self.body + 4, size=4, mask=0xFFFFFFFF))
            elif self.protocol in _IPV6_OPTIONS:
                size = 8 + 8 * data[self.body + 1]
            else:
                break
            self.protocol, self.body = data[self.body], self.body + size

    def _number(self, at: int, size: int) -> int:
        return int.from_bytes(self.data[at : at + size])

    @property
    def _has_transport(self) -> bool:
        return not self.offset and self.body + 8 <= len(self.data)

    @property
    def icmp_type(self) -> int | None:
        is_icmp = self._has_transport and self.protocol == self.family.icmp
        return self.data[self.body] if is_icmp else None

    @property
    def tcp_numbers(self) -> tuple[int, ...]:
        """The sequence and acknowledgement numbers."""
        if self.protocol != Protocol.TCP or not self._has_transport:
            return ()
        return self._number(self.body + 4, 4), self._number(self.body + 8, 4)

    @property
    def ports(self) -> tuple[Slot, ...]:
        """Source and destination. Both are an echo's identifier."""
        at: int | None = None
        if self.protocol in _CHECKSUM_AT:
            at = self.body + _CHECKSUM_AT[self.protocol]
            absent = self.protocol == Protocol.UDP and not self._number(at, 2)
            at = None if absent or at + 2 > len(self.data) else at
        if self.icmp_type in (ECHO_REQUEST[self.family], ECHO_REPLY[self.family]):
            return (Slot(self.body + 4, checksum_at=at),) * 2
        if self._has_transport and self.protocol in PORT_PROTOCOLS:
            return Slot(self.body, checksum_at=at), Slot(self.body + 2, checksum_at=at)
        return ()

    @property
    def quoted(self) -> Header | None:
        """The packet that an ICMP error is about."""
        if self.start or self.icmp_type not in ICMP_ERRORS[self.family]:
            return None
        try:
            return Header(self.data, self.body + 8)
        except ValueError:
            return None

    @property
    def flow(self) -> Flow:
        source_port, destination_port = [slot.read(self.data) for slot in self.ports] or (0, 0)
        ends = self.source, self.destination
        return Flow(*ends, self.protocol, source_port, destination_port, self.tos, self.ttl)

    def __str__(self) -> str:
        """In Open vSwitch's syntax, as `trace --packet` takes it."""
        family, flow = self.family, self.flow
        terms = [
            protocol_text(family, self.protocol),
            f"{family.source}={self.source}",
            f"{family.destination}={self.destination}",
        ]
        if self.icmp_type is not None:
            terms += [f"icmp_type={self.icmp_type}", f"icmp_code={self.data[self.body + 1]}"]
        elif self.ports:
            terms += [f"tp_src={flow.source_port}", f"tp_dst={flow.destination_port}"]
        if self.tcp_numbers:
            flags = self._number(self.body + 13, 1)
            names = "|".join(name for name, bit in TCP_FLAG.items() if flags & bit)
            terms.append(f"tcp_flags={names or 0}")
        if self.offset or self.more:
            terms.append(f"ip_frag={'later' if self.offset else 'first'}")
        terms += [f"nw_tos={self.tos & ~3}"] * bool(self.tos & ~3)
        terms += [f"nw_ecn={self.tos & 3}"] * bool(self.tos & 3)
        return ",".join([*terms, f"nw_ttl={self.ttl}"])
