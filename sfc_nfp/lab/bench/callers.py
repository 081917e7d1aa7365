"""TCP connections through a lab at a rate that can be changed, and a count of those that break.

One thread plays both ends on plain sockets. asyncio would take most of a core at these rates.
"""

import heapq
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from random import Random
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector

from sfc_nfp.lab.lab import Lab

PORTS = range(7100, 7108)
PACKETS_A_CALL = 16
"""Roughly: 3 to open, 3 to close, and 3 or 4 for each exchange."""
_EXCHANGES, _MEAN_GAP, _HELD_GAP = 3, 0.1, 1.0
_PATIENCE = 20
_MOST_OPEN = 400
"""Each takes two descriptors, and a process often has 1,024."""
_TICK = 0.01
_WORD = b"?"


@dataclass(order=True)
class _Call:
    due: float
    """When it next speaks, or else when it has waited too long."""
    wire: socket.socket = field(compare=False)
    rank: int | None = field(compare=False)
    """With one, it lasts for as long as more than that many are held."""
    exchanges: int = field(default=0, compare=False)


class Callers:
    """Any thread may set `rate`, in new connections a second, and `held`, a number of long ones."""

    def __init__(self, lab: Lab, seed: int) -> None:
        self.rate = 0.0
        self.held = 0
        self.completed = self.broken = 0
        self._lab, self._chance, self._ports = lab, Random(seed), cycle(PORTS)
        self._target = str(lab.target())
        self._resting: list[_Call] = []
        self._waiting: dict[socket.socket, _Call] = {}
        """Oldest first."""
        self._thread = threading.Thread(target=self._run)
        self._stopped = False

    @contextmanager
    def running(self) -> Iterator[Callers]:
        with ExitStack() as stack:
            self._selector = stack.enter_context(DefaultSelector())
            stack.callback(self._close_all)
            for port in PORTS:
                listener = self._lab.server.namespace.socket()
                self._selector.register(listener, EVENT_READ, partial(self._accept, listener))
                listener.bind(("", port))
                listener.listen(1024)
            # A thread is in the namespace of the one that started it.
            self._lab.client.namespace.call(self._thread.start)
            stack.callback(self.finish)
            yield self

    def finish(self) -> None:
        """Open no more, and see every connection through."""
        self.rate, self.held, self._stopped = 0, 0, True
        self._thread.join()

    def _run(self) -> None:
        owed, holding, now = 0.0, 0, time.monotonic()
        while not self._stopped or self._resting or self._waiting:
            for key, _ in self._selector.select(_TICK):
                key.data()
            before, now, held = now, time.monotonic(), self.held
            count, owed = divmod(min(owed + (now - before) * self.rate, self.rate), 1)
            count = min(count, _MOST_OPEN - len(self._resting) - len(self._waiting))
            for rank in (*[None] * int(count), *range(holding, held)):
                self._open(rank)
            holding = held
            while self._resting and self._resting[0].due <= now:
                self._speak(heapq.heappop(self._resting))
            while self._waiting and (oldest := next(iter(self._waiting.values()))).due < now:
                self._heard(oldest, well=False)

    def _open(self, rank: int | None) -> None:
        call = _Call(0, socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK), rank)
        call.wire.connect_ex((self._target, next(self._ports)))
        self._await(call, EVENT_WRITE)

    def _speak(self, call: _Call) -> None:
        with suppress(OSError):  # Reading the answer fails too.
            call.wire.send(_WORD)
        call.exchanges += 1
        self._await(call, EVENT_READ)

    def _await(self, call: _Call, event: int) -> None:
        def ready() -> None:
            failed = call.wire.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            self._heard(call, not failed and (event == EVENT_WRITE or _read(call.wire) == _WORD))

        call.due = time.monotonic() + _PATIENCE
        self._waiting[call.wire] = call
        self._selector.register(call.wire, event, ready)

    def _heard(self, call: _Call, well: bool) -> None:
        self._selector.unregister(self._waiting.pop(call.wire).wire)
        held = call.rank is not None and call.rank < self.held
        if well and (held or call.exchanges < _EXCHANGES):
            gap = _HELD_GAP if held else self._chance.expovariate(1 / _MEAN_GAP)
            call.due = time.monotonic() + gap
            heapq.heappush(self._resting, call)
            return
        call.wire.close()
        self.completed += well
        self.broken += not well

    def _accept(self, listener: socket.socket) -> None:
        wire, _ = listener.accept()
        self._selector.register(wire, EVENT_READ, partial(self._echo, wire))

    def _echo(self, wire: socket.socket) -> None:
        if data := _read(wire):
            with suppress(OSError):
                wire.send(data)
        else:
            self._selector.unregister(wire)
            wire.close()

    def _close_all(self) -> None:
        for key in self._selector.get_map().values():
            assert isinstance(key.fileobj, socket.socket)
            key.fileobj.close()


def _read(wire: socket.socket) -> bytes:
    try:
        return wire.recv(64)
    except OSError:
        return b""
