"""Allowed and forbidden traffic through a lab, with an account of every packet.

One process holds the sockets of both ends, so that whatever is measured cannot stall it.
"""

import multiprocessing
import socket
import struct
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

from sfc_nfp.lab.bench import clock
from sfc_nfp.lab.lab import Lab

DSCP = 10
"""What a function of the chain writes into every UDP packet."""
TCP_PORT = 5000
_SO_RCVBUFFORCE = 33
_BUFFER_BYTES = 1 << 26
_PACKET = struct.Struct("!Q56x")
_LONGEST_BURST = 20
"""Turns. After a longer stall of its own it skips, since no sender would flood a ring so."""
_TCP_SECONDS = 0.02
_CHUNK = 200


@dataclass(frozen=True, slots=True)
class Stream:
    """UDP between one port of the client and the same port of the server."""

    port: int
    allowed: bool
    forward: bool = True
    client: str = ""
    """The client's address, if it is not its usual one."""
    size: int = _PACKET.size
    """Of its datagrams, which may be more than fits a frame."""


@dataclass(slots=True)
class Tally:
    """Since the one before. Times are `time.time()`."""

    sent: int = 0
    seconds: float = 0.0
    bypassed: list[float] = field(default_factory=list)
    """When each forbidden, unmarked or damaged packet arrived."""
    astray: set[str] = field(default_factory=set)
    """What those were."""
    delivered: Counter[Stream] = field(default_factory=Counter)
    """Datagrams, of each allowed stream."""
    lost: list[float] = field(default_factory=list)
    """When each allowed packet was sent that did not arrive."""
    broken: list[float] = field(default_factory=list)
    """When each TCP connection last spoke that has been reset or has fallen silent."""
    silences: dict[Stream, tuple[float, float]] = field(default_factory=dict)
    """The start and end of each allowed stream's longest."""


@dataclass
class _Flow:
    stream: Stream
    sender: socket.socket
    receiver: socket.socket
    serial: int = 0
    away: dict[int, float] = field(default_factory=dict)
    heard: float = field(default_factory=time.time)

    def send(self, now: float) -> None:
        self.serial += 1
        if self.stream.allowed:
            self.away[self.serial] = now
        self.sender.send(_PACKET.pack(self.serial).ljust(self.stream.size))

    def receive(self, tally: Tally) -> None:
        with suppress(BlockingIOError):
            while True:
                data, [(_, _, tos)], _, _ = self.receiver.recvmsg(self.stream.size + 1, 64)
                now = time.time()
                whole = len(data) == self.stream.size
                if not (whole and self.stream.allowed and tos[0] >> 2 == DSCP):
                    tally.bypassed.append(now)
                    tally.astray.add(f"{len(data)} bytes to {self.stream.port}, DSCP {tos[0] >> 2}")
                if whole and self.away.pop(_PACKET.unpack_from(data)[0], 0):
                    tally.delivered[self.stream] += 1
                    self.end_silence(tally, now)

    def end_silence(self, tally: Tally, now: float) -> None:
        start, end = tally.silences.get(self.stream, (0, 0))
        if now - self.heard > end - start:
            tally.silences[self.stream] = self.heard, now
        self.heard = now


@dataclass
class _Conversation:
    """The client sends a chunk whenever the server has echoed the last."""

    client: socket.socket
    server: socket.socket | None = None
    turns: int = 0
    awaited: bytes = b""
    failed: bool = False
    spoke: float = field(default_factory=time.time)

    def step(self) -> None:
        try:
            with suppress(BlockingIOError):
                if self.server and not self.server.send(self.server.recv(_CHUNK)):
                    raise ConnectionResetError
            with suppress(BlockingIOError):
                if self.server and not self.awaited:
                    self.turns, self.spoke = self.turns + 1, time.time()
                    self.awaited = self.turns.to_bytes(4) * (_CHUNK // 4)
                    self.client.send(self.awaited)
                data = self.client.recv(_CHUNK)
                self.failed |= not data or not self.awaited.startswith(data)
                self.awaited = self.awaited[len(data) :]
        except OSError:
            self.failed = True


class _Traffic:
    def __init__(
        self, flows: list[_Flow], listener: socket.socket, spare: list[socket.socket], rate: int
    ) -> None:
        self._flows, self._listener, self._spare = flows, listener, spare
        self._period = len(flows) / rate
        self._conversations: dict[int, _Conversation] = {}
        self._tally = Tally()
        self._began = self._due = self._talk_at = time.time()

    def serve(self, parent: Connection) -> None:
        with suppress(EOFError, BrokenPipeError):
            while True:
                self._turn()
                match parent.recv() if parent.poll() else None:
                    case ("connect", str(address)):
                        client = self._spare.pop()
                        client.connect_ex((address, TCP_PORT))
                        self._conversations[client.getsockname()[1]] = _Conversation(client)
                    case ("tally", float(patience)):
                        parent.send(self._close_tally(patience))
                    case ("flowing", float(since)):
                        parent.send([f.stream for f in self._flows if f.heard > since])

    def _turn(self) -> None:
        clock.sleep_until(self._due)
        now = time.time()
        self._due = max(self._due, now - _LONGEST_BURST * self._period)
        while self._due <= now:
            self._due += self._period
            self._tally.sent += len(self._flows)
            for flow in self._flows:
                flow.send(now)
        self._receive()

    def _receive(self) -> None:
        for flow in self._flows:
            flow.receive(self._tally)
        if time.time() > self._talk_at:
            self._talk_at = time.time() + _TCP_SECONDS
            with suppress(BlockingIOError):
                server, (_, port) = self._listener.accept()
                server.setblocking(False)
                self._conversations[port].server = server
            for each in self._conversations.values():
                each.step()

    def _close_tally(self, patience: float) -> Tally:
        """Sends no UDP while it waits for what is under way, and for each connection to speak."""
        tally, now = self._tally, time.time()
        tally.seconds = now - self._began
        for flow in self._flows:
            if flow.stream.allowed:
                flow.end_silence(tally, now)
        silences = dict(tally.silences)
        turns = {port: each.turns for port, each in self._conversations.items()}

        def silent() -> list[int]:
            return [p for p, each in self._conversations.items() if each.turns < turns[p] + 2]

        while (silent() or any(f.away for f in self._flows)) and time.time() < now + patience:
            time.sleep(0.002)
            self._receive()
        broken = {port for port, each in self._conversations.items() if each.failed}
        broken.update(silent() if patience else ())
        tally.broken = [self._conversations[port].spoke for port in broken]
        tally.silences = silences
        self._conversations = {p: c for p, c in self._conversations.items() if p not in broken}
        self._tally, self._began = Tally(), time.time()
        self._due = self._began
        for flow in self._flows:
            tally.lost += flow.away.values()
            flow.away, flow.heard = {}, self._began
        return tally


def _serve(parent: Connection, traffic: _Traffic) -> None:
    traffic.serve(parent)


class Witness:
    """Made by `witness`."""

    def __init__(self, child: Connection, target: str) -> None:
        self._child, self._target = child, target

    def connect(self) -> None:
        """Open one more TCP connection, which then stays open."""
        self._child.send(("connect", self._target))

    def tally(self, patience: float) -> Tally:
        """What has not arrived after so many seconds is lost."""
        self._child.send(("tally", float(patience)))
        tally: Tally = self._child.recv()
        return tally

    def flowing(self, since: float) -> list[Stream]:
        """The allowed streams of which a packet has arrived since then."""
        self._child.send(("flowing", since))
        streams: list[Stream] = self._child.recv()
        return streams


@contextmanager
def witness(lab: Lab, streams: Sequence[Stream], rate: int, connections: int) -> Iterator[Witness]:
    """The streams share `rate` packets a second equally."""
    client, server = str(lab.client.address()), str(lab.server.address())
    with ExitStack() as stack:
        pairs: dict[int, list[socket.socket]] = defaultdict(list)
        for each in streams:
            ends = each.client or client, server
            for at, end in enumerate((lab.client, lab.server) if each.port not in pairs else ()):
                wire = stack.enter_context(end.namespace.socket(kind=socket.SOCK_DGRAM))
                wire.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)
                wire.setsockopt(socket.IPPROTO_IP, socket.IP_RECVTOS, 1)
                wire.bind((ends[at], each.port))
                wire.connect((ends[1 - at], each.port))
                pairs[each.port].append(wire)
        listener = stack.enter_context(lab.server.namespace.socket())
        listener.bind((server, TCP_PORT))
        listener.listen(connections)
        spare = [stack.enter_context(lab.client.namespace.socket()) for _ in range(connections)]
        for wire in (listener, *spare, *(wire for pair in pairs.values() for wire in pair)):
            wire.setblocking(False)
        flows = [_Flow(s, pairs[s.port][not s.forward], pairs[s.port][s.forward]) for s in streams]
        context = multiprocessing.get_context("spawn")
        ours, theirs = map(stack.enter_context, context.Pipe())
        traffic = _Traffic(flows, listener, spare, rate)
        process = context.Process(target=_serve, args=(theirs, traffic), daemon=True)
        process.start()
        theirs.close()
        stack.callback(process.join)
        stack.callback(process.kill)
        yield Witness(ours, server)
