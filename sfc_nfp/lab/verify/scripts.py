"""Conversations between the two ends. Each answer is built from the packet that really arrived.

A script yields a step and is resumed with what reached the other end: nothing, if the chain
dropped it. The opener is the client or the server, as the conversation says.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nfp_analyzer.fields import TCP_FLAG, Direction, Family, Field, Protocol
from nfp_analyzer.match import Packet
from sfc_nfp.lab.endpoints import next_door
from sfc_nfp.lab.verify import packets
from sfc_nfp.lab.verify.packets import Flow, Header
from sfc_nfp.lab.verify.voice import Peer, Voice

_PORT_UNREACHABLE = {Family.IPV4: (3, 3), Family.IPV6: (1, 4)}
_QUOTED_BYTES = 512
_FRAGMENT_BYTES = 1232


class Step(NamedTuple):
    by_opener: bool
    packets: Sequence[bytes]


type Script = Generator[Step, list[Header]]
type _Opening = Generator[Step, list[Header], tuple[Peer, Peer] | None]


@dataclass(frozen=True, slots=True)
class Conversation:
    title: str
    direction: Direction
    """That of its first packet."""
    script: Callable[[Voice], Script]
    numbered: bool = True
    has_fragments: bool = False
    counted: bool = False
    """A rule counts it with others, so its fate depends on which of them come first."""


def _opener(*sent: bytes) -> Step:
    return Step(True, sent)


def _responder(*sent: bytes) -> Step:
    return Step(False, sent)


_PAUSE = _opener()
"""A step with no packets ends when the whole lab is silent, for all who wait at once."""


def _handshake(voice: Voice, flow: Flow) -> _Opening:
    near = Peer(voice, flow, opener=True)
    if seen := (yield _opener(near.segment("syn"))):
        far = Peer(voice, seen[0].flow.answer(), opener=False)
        if (yield _responder(far.segment("syn ack"))) and (yield _opener(near.segment("ack"))):
            return near, far
    return None


def brief(flow: Flow, voice: Voice, payload: bytes = b"", reply: bytes = b"") -> Script:
    """A handshake, or three datagrams."""
    if flow.protocol == Protocol.TCP:
        yield from _handshake(voice, flow)
    elif (seen := (yield _opener(voice.datagram(flow, payload)))) and (
        yield _responder(voice.datagram(seen[0].flow.answer(), reply, reply=True))
    ):
        yield _opener(voice.datagram(flow))


def in_turn(flow: Flow, voice: Voice, direction: Direction) -> Script:
    """For a flow with no port of its own, which may share its connection with another's.

    All such packets under way go in one direction, so that none races another to a function.
    """
    for _ in range(2 * direction):
        yield _PAUSE
    if seen := (yield _opener(_first(flow, voice))):
        yield _PAUSE
        yield _responder(_answer(seen[0], voice))


def session(
    flow: Flow, voice: Voice, request: Sequence[bytes], response: Sequence[bytes], ending: str
) -> Script:
    """A whole TCP connection. It ends by `fin`, `reset` or `far reset`."""
    if not (peers := (yield from _handshake(voice, flow))):
        return
    near, far = peers
    for speaker, listener, parts in ((near, far, request), (far, near, response)):
        segments = [speaker.heard(listener).segment("psh ack", each) for each in parts]
        # No real end acknowledges data that an IPS kept from it.
        if len((yield Step(speaker is near, segments))) < len(segments):
            return
    yield _opener(near.heard(far).segment("ack"))
    if ending == "reset":
        yield _opener(near.segment("rst"))
    elif ending == "far reset":
        yield _responder(far.segment("rst ack"))
    else:
        yield _opener(near.segment("fin ack"))
        yield _responder(far.heard(near).segment("fin ack"))
        yield _opener(near.heard(far).segment("ack"))


def repeats(flow: Flow, voice: Voice) -> Script:
    """Retransmissions and duplicate acknowledgements: packets that look alike."""
    if peers := (yield from _handshake(voice, flow)):
        near, far = peers
        yield _opener(*[near.segment("psh ack", voice.filler())] * 3)
        yield _responder(*[far.heard(near).segment("ack")] * 4)


def refused(flow: Flow, voice: Voice) -> Script:
    if seen := (yield _opener(Peer(voice, flow, opener=True).segment("syn"))):
        yield _responder(Peer(voice, seen[0].flow.answer(), opener=False).segment("rst ack"))


def stray(flow: Flow, voice: Voice, flags: str) -> Script:
    """Two segments of a connection that nobody opened, and an answer."""
    near = Peer(voice, flow, opener=True)
    yield _opener(near.segment(flags))
    if seen := (yield _opener(near.segment("ack"))):
        far = Peer(voice, seen[0].flow.answer(), opener=False)
        yield _responder(far.heard(near).segment("ack"))


def burst(flow: Flow, voice: Voice, sizes: Sequence[int]) -> Script:
    """Datagrams back to back in each direction, to show their order."""

    def train(way: Flow, reply: bool) -> list[bytes]:
        return [voice.whole(way, voice.body(way, voice.filler(n), reply=reply)) for n in sizes]

    if seen := (yield _opener(*train(flow, reply=False))):
        yield _responder(*train(seen[0].flow.answer(), reply=True))


def unsummed(flow: Flow, voice: Voice) -> Script:
    """UDP over IPv4 may go without a checksum, and a NAT must not give it one."""
    yield _opener(voice.whole(flow, packets.udp(flow, voice.filler(), checksum=False)))


def errors(flow: Flow, voice: Voice) -> Script:
    """Each end reports a packet of the other's as unreachable."""
    if not (seen := (yield _opener(_first(flow, voice)))):
        return
    yield _responder(_unreachable(seen[0], voice))
    if answered := (yield _responder(_answer(seen[0], voice))):
        yield _opener(_unreachable(answered[0], voice))


def unrelated_error(flow: Flow, voice: Voice) -> Script:
    yield _opener(_unreachable(Header(_first(flow.answer(), voice)), voice))


def unasked_reply(flow: Flow, voice: Voice) -> Script:
    yield _opener(voice.datagram(flow, reply=True))


def rivals(flow: Flow, voice: Voice) -> Script:
    """Two hosts use the same port or echo identifier, and a NAT must keep them apart."""
    arrived = []
    for source in (flow.source, next_door(flow.source)):
        arrived += yield _opener(_first(replace(flow, source=source), voice))
    for seen in arrived:
        yield _responder(_answer(seen, voice))


def fragmented(
    flow: Flow, voice: Voice, payload: bytes = b"", *, backwards: bool = False
) -> Script:
    def pieces(way: Flow, reply: bool) -> list[bytes]:
        body = voice.body(way, voice.filler(2400) + payload + voice.filler(600), reply=reply)
        return voice.fragments(way, body, _FRAGMENT_BYTES)[:: -1 if backwards else 1]

    seen = yield _opener(*pieces(flow, reply=False))
    if first := [each for each in seen if not each.offset]:
        yield _responder(*pieces(first[0].flow.answer(), reply=True))


def expiring(flow: Flow, voice: Voice, ttl: int) -> Script:
    """A traceroute's probe: the first packet of its connection."""
    yield _opener(_first(replace(flow, ttl=ttl), voice))


def expiring_later(flow: Flow, voice: Voice, ttl: int) -> Script:
    """The TTL runs out within an open connection, once in each direction."""
    if flow.protocol == Protocol.TCP:
        if peers := (yield from _handshake(voice, flow)):
            yield _opener(peers[0].segment("ack", ttl=ttl))
            yield _responder(peers[1].segment("ack", ttl=ttl))
    elif seen := (yield _opener(voice.datagram(flow))):
        yield _responder(voice.datagram(replace(seen[0].flow.answer(), ttl=ttl), reply=True))
        yield _opener(voice.datagram(replace(flow, ttl=ttl)))


def given(voice: Voice, described: Sequence[tuple[Flow, Packet]]) -> Script:
    """Exactly these packets, with no answer. Replies wait for any requests among the others."""
    if described[0][1].get(Field.DIRECTION):
        yield _PAUSE
    yield _opener(*(_described(flow, packet, voice) for flow, packet in described))


def _described(flow: Flow, packet: Packet, voice: Voice) -> bytes:
    filler = voice.filler(32)
    if flow.protocol == Protocol.TCP:
        flags = packet.get(Field.TCP_FLAGS, TCP_FLAG["syn"])
        numbers = voice.first_sequence(opener=True), voice.first_sequence(opener=False)
        body = packets.tcp(flow, flags, *numbers, filler * packet.get(Field.FRAGMENT, 0))
    elif Field.ICMP_TYPE in packet:
        kind, code = packet[Field.ICMP_TYPE], packet.get(Field.ICMP_CODE, 0)
        body = packets.icmp(flow, kind, code, flow.source_port << 16, filler)
    else:
        body = voice.body(flow, filler)
    if not packet.get(Field.FRAGMENT):
        return voice.whole(flow, body)
    is_first = Field.TP_DST in packet or Field.ICMP_TYPE in packet
    return voice.fragments(flow, body, 24)[0 if is_first else 1]


def _first(flow: Flow, voice: Voice) -> bytes:
    if flow.protocol == Protocol.TCP:
        return Peer(voice, flow, opener=True).segment("syn")
    return voice.datagram(flow)


def _answer(seen: Header, voice: Voice) -> bytes:
    if seen.protocol == Protocol.TCP:
        return Peer(voice, seen.flow.answer(), opener=False).segment("syn ack")
    return voice.datagram(seen.flow.answer(), reply=True)


def _unreachable(seen: Header, voice: Voice) -> bytes:
    flow = seen.flow.answer().as_icmp()
    kind, code = _PORT_UNREACHABLE[flow.family]
    return voice.whole(flow, packets.icmp(flow, kind, code, 0, seen.data[:_QUOTED_BYTES]))
