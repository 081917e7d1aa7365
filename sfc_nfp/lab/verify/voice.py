"""Marks each packet with its conversation, in a place that no NAT or router changes.

TCP carries the number in its sequence numbers, which a reset acknowledges too. Everything else
carries it in the payload, over and over, so that each fragment and each ICMP error holds it.
"""

import re
from dataclasses import replace

from nfp_analyzer.fields import TCP_FLAG, Protocol
from sfc_nfp.lab.verify import packets
from sfc_nfp.lab.verify.packets import Flow, Header

UNKNOWN = 0
"""The conversation of a packet that bears no mark."""
_NUMBER_SHIFT = 15
_RESPONDER = 1 << 31
_MARK = re.compile(rb"nfp#([0-9a-f]{4})")
_IDENTS_EACH = 16


def conversation_of(header: Header) -> int:
    for number in (header.quoted or header).tcp_numbers:
        if found := (number & ~_RESPONDER) >> _NUMBER_SHIFT:
            return found
    mark = _MARK.search(header.data)
    return int(mark[1], 16) if mark else UNKNOWN


class Voice:
    """Builds the packets of one conversation, the same in every run."""

    def __init__(self, number: int, *, numbered: bool = True) -> None:
        """Unless `numbered`, whole packets have IP ID or flow label 0, and so can look alike."""
        self.number = number
        self.idents: set[int] = set()
        """Those that it has used. A packet with another was made by a function."""
        self._numbered = numbered
        self._count = 0

    def filler(self, size: int = 16) -> bytes:
        return (b"nfp#%04x" % self.number * (size // 8 + 1))[:size]

    def first_sequence(self, *, opener: bool) -> int:
        return self.number << _NUMBER_SHIFT | (0 if opener else _RESPONDER)

    def whole(self, flow: Flow, body: bytes) -> bytes:
        return packets.whole(flow, body, self._ident(self._numbered))

    def fragments(self, flow: Flow, body: bytes, size: int) -> list[bytes]:
        return packets.fragments(flow, body, self._ident(numbered=True), size)

    def body(self, flow: Flow, payload: bytes, *, reply: bool = False) -> bytes:
        """What follows the IP header in a datagram of any protocol but TCP."""
        if flow.protocol == Protocol.UDP:
            return packets.udp(flow, payload)
        if flow.protocol == Protocol.SCTP:
            return packets.sctp_init(flow, payload)
        if flow.protocol == flow.family.icmp:
            kind = (packets.ECHO_REPLY if reply else packets.ECHO_REQUEST)[flow.family]
            return packets.icmp(flow, kind, 0, flow.source_port << 16 | 1, payload)
        return payload

    def datagram(self, flow: Flow, payload: bytes = b"", *, reply: bool = False) -> bytes:
        return self.whole(flow, self.body(flow, payload + self.filler(), reply=reply))

    def _ident(self, numbered: bool) -> int:
        self._count += 1
        ident = (self.number * _IDENTS_EACH + self._count) % 0xFFFF + 1 if numbered else 0
        self.idents.add(ident)
        return ident


class Peer:
    """One end of a TCP connection."""

    def __init__(self, voice: Voice, flow: Flow, *, opener: bool) -> None:
        self.voice, self.flow = voice, flow
        self.sequence = voice.first_sequence(opener=opener)
        self.acknowledged = voice.first_sequence(opener=not opener) + 1

    def segment(self, flags: str | int, payload: bytes = b"", *, ttl: int | None = None) -> bytes:
        """With a `ttl` it is not expected to arrive, so it takes no sequence space."""
        bits = flags if isinstance(flags, int) else sum(TCP_FLAG[each] for each in flags.split())
        acknowledged = self.acknowledged if bits & TCP_FLAG["ack"] else 0
        body = packets.tcp(self.flow, bits, self.sequence, acknowledged, payload)
        if ttl is not None:
            return self.voice.whole(replace(self.flow, ttl=ttl), body)
        self.sequence += len(payload) + bool(bits & (TCP_FLAG["syn"] | TCP_FLAG["fin"]))
        return self.voice.whole(self.flow, body)

    def heard(self, other: Peer) -> Peer:
        """Acknowledge all that `other` has sent."""
        self.acknowledged = other.sequence
        return self
