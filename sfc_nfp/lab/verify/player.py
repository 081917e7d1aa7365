"""Plays conversations through the lab, all at once, and records what reaches each end."""

import select
import socket
import struct
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from nfp_analyzer.fields import Direction, Family
from sfc_nfp.lab.ids import Alert
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.namespace import LabError
from sfc_nfp.lab.network import End, keep_fragments
from sfc_nfp.lab.verify.packets import Header
from sfc_nfp.lab.verify.scripts import Conversation, Script
from sfc_nfp.lab.verify.voice import UNKNOWN, Voice, conversation_of

PATIENCE = 0.3
"""Seconds of silence, with every IDS idle, after which packets on their way count as dropped."""
PACKETS_A_SECOND = 4000
_LONGEST_RUN = 600
_SLICE = 16
_HEAD_START = 0.02

_ETHER_TYPES = {Family.IPV4: b"\x08\x00", Family.IPV6: b"\x86\xdd"}
_ARP = b"\x08\x06"
_DISCOVERY = (*range(130, 137), 143)
_ETH_P_ALL, _SOL_PACKET, _PACKET_STATISTICS, _PACKET_AUXDATA = 3, 263, 6, 8
_SO_RCVBUFFORCE, _TP_STATUS_VLAN_VALID = 33, 0x10


class Arrival(NamedTuple):
    data: bytes
    """From the IP header on, or the whole frame if it is not IP."""
    fault: str = ""
    """Why the host would not take the frame, whatever it holds."""
    end: str = ""
    """Where it came out, if that is one of a graph's further ends."""


@dataclass(slots=True)
class Transcript:
    """One conversation in one run. `arrivals` is indexed by the direction of travel."""

    sent: list[bytes] = field(default_factory=list)
    arrivals: tuple[list[Arrival], list[Arrival]] = field(default_factory=lambda: ([], []))
    idents: set[int] = field(default_factory=set)
    delivered: int = 0
    opening: Direction = Direction.FORWARD


@dataclass(slots=True)
class Run:
    transcripts: list[Transcript]
    """By conversation number, from 1. At UNKNOWN are the packets that belong to none."""
    alerts: list[Alert] = field(default_factory=list)

    @property
    def sent(self) -> int:
        return sum(len(each.sent) for each in self.transcripts)

    @property
    def delivered(self) -> int:
        return sum(each.delivered for each in self.transcripts)


@dataclass(slots=True)
class _Wait:
    """A step on its way."""

    direction: Direction
    protocol: int | None
    count: int
    seen: list[Header] = field(default_factory=list)


def play(lab: Lab, conversations: Sequence[Conversation]) -> Run:
    """Each IDS is ended to get its last alerts, so `lab.reset` must follow."""
    for instance in lab.all_instances:
        keep_fragments(instance.namespace)
    with ExitStack() as stack:
        ends = lab.client, lab.server
        wires = [stack.enter_context(_wire(end, str(end.interface.name))) for end in ends]
        further = {
            stack.enter_context(_wire(end, device)): (way.opposite, name)
            for way, end in zip(Direction, ends, strict=True)
            for name, device in end.further.items()
        }
        run = _Player(lab, wires, further, conversations).play()
    lab.check()
    run.alerts = lab.alerts(final=True)
    return run


@contextmanager
def _wire(end: End, device: str) -> Iterator[socket.socket]:
    """The end's device, with its own stack kept from answering."""
    with ExitStack() as stack:
        for program in ("iptables", "ip6tables"):
            rule = ("PREROUTING", "-t", "raw", "-j", "DROP")
            end.namespace.run(program, "-I", *rule)
            stack.callback(end.namespace.run, program, "-D", *rule)
        wire = stack.enter_context(end.namespace.socket(socket.AF_PACKET, socket.SOCK_RAW))
        wire.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 32 << 20)
        wire.setsockopt(_SOL_PACKET, _PACKET_AUXDATA, 1)
        end.namespace.call(lambda: wire.bind((device, _ETH_P_ALL)))
        yield wire
        _, lost = struct.unpack("II", wire.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, 8))
        if lost:
            raise LabError(f"the lab's {end.namespace.name} was too slow to record {lost} packets")


class _Player:
    def __init__(
        self,
        lab: Lab,
        wires: list[socket.socket],
        further: Mapping[socket.socket, tuple[Direction, str]],
        conversations: Sequence[Conversation],
    ) -> None:
        """`further` has a graph's other ends, each with the direction of what arrives there."""
        self._lab, self._wires = lab, wires
        self._ends = {wires[way]: (way.opposite, "") for way in Direction} | dict(further)
        self._answering: dict[tuple[int, Direction], socket.socket] = {}
        self._conversations = dict(enumerate(conversations, 1))
        self._macs = [
            bytes.fromhex(f"{end.gateway.mac}{end.interface.mac}".replace(":", ""))
            for end in (lab.client, lab.server)
        ]
        self._run = Run([Transcript()])
        self._scripts: dict[int, Script] = {}
        for number, conversation in self._conversations.items():
            voice = Voice(number, numbered=conversation.numbered)
            self._scripts[number] = conversation.script(voice)
            self._run.transcripts.append(
                Transcript(idents=voice.idents, opening=conversation.direction)
            )
        self._ready: deque[tuple[int, list[Header] | None]] = deque(
            (n, None) for n in self._scripts
        )
        self._waiting: dict[int, _Wait] = {}

    def play(self) -> Run:
        deadline = time.monotonic() + _LONGEST_RUN
        while time.monotonic() < deadline:
            sent = 0
            while self._ready and sent < _SLICE:
                number, seen = self._ready.popleft()
                sent += self._advance(number, seen)
                if seen is None and self._conversations[number].counted:
                    self._let_pass(number)
            time.sleep(sent / PACKETS_A_SECOND)
            if self._receive(0) or self._ready or not self._is_silent():
                continue
            if not self._waiting:
                return self._run
            for number in list(self._waiting):
                self._resume(number)
        raise LabError(f"the chain was still sending packets after {_LONGEST_RUN} s")

    def _let_pass(self, number: int) -> None:
        """The switch keeps no order between connections whose packets it gets in one batch."""
        deadline = time.monotonic() + _HEAD_START
        while number in self._waiting and (left := deadline - time.monotonic()) > 0:
            self._receive(left)

    def _is_silent(self) -> bool:
        if self._receive(PATIENCE):
            return False
        return all(engine.is_idle() for engine in self._lab.engines) and not self._receive(0.02)

    def _advance(self, number: int, seen: list[Header] | None) -> int:
        script = self._scripts[number]
        try:
            step = next(script) if seen is None else script.send(seen)
        except StopIteration:
            return 0
        opening = self._conversations[number].direction
        direction = opening if step.by_opener else opening.opposite
        if not step.packets:
            self._waiting[number] = _Wait(direction, protocol=None, count=0)
            return 0
        first = Header(step.packets[0])
        for packet in step.packets:
            frame = self._macs[direction] + _ETHER_TYPES[first.family] + packet
            self._answering.get((number, direction), self._wires[direction]).send(frame)
        self._run.transcripts[number].sent += step.packets
        self._waiting[number] = _Wait(direction, first.protocol, len(step.packets))
        return len(step.packets)

    def _resume(self, number: int) -> None:
        seen = self._waiting.pop(number).seen
        self._run.transcripts[number].delivered += len(seen)
        self._ready.append((number, seen))

    def _receive(self, timeout: float) -> bool:
        """Take in all that has arrived. Tells whether there was any."""
        readable, _, _ = select.select(list(self._ends), [], [], timeout)
        for wire in readable:
            while True:
                try:
                    frame, notes, _, address = wire.recvmsg(1 << 16, 64, socket.MSG_DONTWAIT)
                except BlockingIOError:
                    break
                if address[2] == socket.PACKET_OUTGOING or frame[12:14] == _ARP:
                    continue
                fault = "another host's MAC address" * (address[2] == socket.PACKET_OTHERHOST)
                if struct.unpack_from("I", notes[0][2])[0] & _TP_STATUS_VLAN_VALID:
                    fault = "a VLAN tag"
                self._record(wire, frame, fault)
        return bool(readable)

    def _record(self, wire: socket.socket, frame: bytes, fault: str) -> None:
        direction, end = self._ends[wire]
        transcripts = self._run.transcripts
        header = _ip_packet(frame)
        if header is None:
            transcripts[UNKNOWN].arrivals[direction].append(Arrival(frame, "no IP packet"))
            return
        number = conversation_of(header)
        if number not in self._scripts:
            if header.icmp_type in _DISCOVERY:
                return
            number = UNKNOWN
        transcripts[number].arrivals[direction].append(Arrival(header.data, fault, end))
        self._answering[number, direction.opposite] = wire
        wait = self._waiting.get(number)
        if wait and (wait.direction, wait.protocol) == (direction, header.protocol):
            wait.seen.append(header)
            if len(wait.seen) == wait.count:
                self._resume(number)


def _ip_packet(frame: bytes) -> Header | None:
    """Without Ethernet's padding."""
    if frame[12:14] not in _ETHER_TYPES.values():
        return None
    try:
        return Header(frame[14 : 14 + Header(frame[14:]).length])
    except ValueError:
        return None
