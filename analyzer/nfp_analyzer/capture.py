"""Reads packets from a text file, one to a line, or from a pcap or pcapng capture."""

import io
import struct
from collections.abc import Iterator, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import PORT_PROTOCOLS, Direction, Family, Field, Protocol
from nfp_analyzer.match import Packet
from nfp_analyzer.match_syntax import first_state, parse_packet
from nfp_analyzer.source import decode, opened, read_rest

_PCAP = (0xA1B2C3D4, 0xA1B23C4D)
_PCAPNG = b"\x0a\x0d\x0d\x0a"
_RAW_IP = (12, 14, 101, 228, 229)
# By link type: where the EtherType is, and where the header ends.
_LINKS = {1: (12, 14), 113: (14, 16), 276: (0, 20)}
_VLAN_TYPES = (b"\x81\x00", b"\x88\xa8", b"\x91\x00")
_IP_TYPES = (b"\x08\x00", b"\x86\xdd")
_IPV6_OPTIONS = (0, 43, 60)


def stream_packets(path: Path, ports: Sequence[str | None] = ()) -> Iterator[Packet | None]:
    """Each as the first of a connection, going forward, unless a line of text says otherwise.

    None stands for a frame that is not IP, or whose headers are cut short. A capture is never in
    memory as a whole, and may be of any size. The file is read once, so it may be a pipe.
    """
    with opened(path) as stream:
        if _is_capture(magic := stream.peek(4)[:4]):
            yield from starmap(read_headers, _datagrams(stream, magic, Origin(str(path))))
            return
        text = decode(read_rest(stream, path), path)
    lines = (line.partition("#")[0].strip() for line in text.split("\n"))
    numbered = [(n, line) for n, line in enumerate(lines, 1) if line]
    if not numbered:
        raise InputError("it holds no packets", Origin(str(path)))
    for number, line in numbered:
        yield parse_packet(line, Origin(str(path), number), ports)


def _is_capture(data: bytes) -> bool:
    is_pcap = any(int.from_bytes(data[:4], order) in _PCAP for order in ("big", "little"))
    return is_pcap or data.startswith(_PCAPNG)


def _datagrams(
    stream: io.BufferedIOBase, magic: bytes, origin: Origin
) -> Iterator[tuple[bytes, int]]:
    """Each with its frame's outer VLAN, or 0."""
    import dpkt

    try:
        reader: Any = (dpkt.pcapng if magic == _PCAPNG else dpkt.pcap).Reader(stream)
        link = reader.datalink()
        if link in _RAW_IP:
            yield from ((frame, 0) for _, frame in reader)
            return
        if link not in _LINKS:
            raise InputError(f"link type {link} is not Ethernet, raw IP or Linux cooked", origin)
        for _, frame in reader:
            at, end = _LINKS[link]
            tag = frame[end : end + 2] if frame[at : at + 2] in _VLAN_TYPES else b""
            while frame[at : at + 2] in _VLAN_TYPES:
                at, end = end + 2, end + 4
            datagram = frame[end:] if frame[at : at + 2] in _IP_TYPES else b""
            yield datagram, int.from_bytes(tag) & Field.VLAN.top
    except (dpkt.Error, ValueError, struct.error, MemoryError) as error:
        raise InputError(f"the capture is damaged or cut off ({error!r})", origin) from None


def read_headers(datagram: bytes, vlan: int) -> Packet | None:
    """Only headers are read, so a capture with a short snap length serves as well as any."""
    try:
        packet, transport = {4: _ipv4, 6: _ipv6}[datagram[0] >> 4](datagram)
        protocol = packet[Field.NW_PROTO]
        if transport is not None and protocol in PORT_PROTOCOLS:
            packet[Field.TP_SRC], packet[Field.TP_DST] = struct.unpack_from("!HH", transport)
            if protocol == Protocol.TCP:
                packet[Field.TCP_FLAGS] = transport[13]
        elif transport is not None and protocol == Family(packet[Field.FAMILY]).icmp:
            packet[Field.ICMP_TYPE], packet[Field.ICMP_CODE] = transport[0], transport[1]
    except LookupError, struct.error:
        return None
    if vlan:
        packet[Field.VLAN] = vlan
    return packet | {Field.DIRECTION: Direction.FORWARD, Field.CT_STATE: first_state(packet)}


def _ipv4(data: bytes) -> tuple[dict[Field, int], bytes | None]:
    tos, fragment, ttl, protocol, source, destination = struct.unpack_from("!xB4xHBB2xII", data)
    packet = {
        Field.FAMILY: Family.IPV4,
        Field.NW_PROTO: protocol,
        Field.FRAGMENT: int(fragment & 0x3FFF != 0),
        Field.NW_SRC: source,
        Field.NW_DST: destination,
        Field.NW_TOS: tos,
        Field.NW_TTL: ttl,
    }
    return packet, None if fragment & 0x1FFF else data[(data[0] & 15) * 4 :]


def _ipv6(data: bytes) -> tuple[dict[Field, int], bytes | None]:
    first, protocol, ttl, source, destination = struct.unpack_from("!I2xBB16s16s", data)
    at, fragment, later = 40, False, False
    while protocol in (*_IPV6_OPTIONS, Protocol.IPV6_FRAGMENT) and not later:
        following, length, offset = struct.unpack_from("!BBH", data, at)
        if protocol == Protocol.IPV6_FRAGMENT:
            fragment, later, length = True, offset >> 3 != 0, 0
        protocol, at = following, at + (length + 1) * 8
    packet = {
        Field.FAMILY: Family.IPV6,
        Field.NW_PROTO: protocol,
        Field.FRAGMENT: int(fragment),
        Field.IPV6_SRC: int.from_bytes(source),
        Field.IPV6_DST: int.from_bytes(destination),
        Field.NW_TOS: first >> 20 & 0xFF,
        Field.NW_TTL: ttl,
    }
    return packet, None if later else data[at:]
