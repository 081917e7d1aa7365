"""TCP connections through a lab at a rate that can be changed, and a count of those that break."""

import asyncio
import socket
import threading
from collections.abc import Coroutine, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from random import Random

from sfc_nfp.lab.lab import Lab

PORTS = range(7100, 7108)
PACKETS_A_CALL = 16
"""Roughly: 3 to open, 3 to close, and 3 or 4 for each exchange."""
_EXCHANGES, _MEAN_GAP, _HELD_GAP = 3, 0.2, 0.5
_PATIENCE = 20
_TICK = 0.01


class Callers:
    """Any thread may set `rate`, in new connections a second, and `held`, a number of long ones."""

    def __init__(self, lab: Lab, seed: int) -> None:
        self.rate = 0.0
        self.held = 0
        self.completed = self.broken = 0
        self._lab, self._chance, self._ports = lab, Random(seed), cycle(PORTS)
        self._calls: set[asyncio.Task[None]] = set()
        self._holding = 0
        self._stopped = False

    @contextmanager
    def running(self) -> Iterator["Callers"]:
        with ExitStack() as stack:
            listeners = [stack.enter_context(self._lab.server.namespace.socket()) for _ in PORTS]
            for listener, port in zip(listeners, PORTS, strict=True):
                listener.bind(("", port))
                listener.listen(1024)
                listener.setblocking(False)
            # A thread is in the namespace of the one that started it.
            self._thread = threading.Thread(target=lambda: asyncio.run(self._run(listeners)))
            self._lab.client.namespace.call(self._thread.start)
            stack.callback(self.finish)
            yield self

    def finish(self) -> None:
        """Open no more, and see every connection through."""
        self.held, self._stopped = 0, True
        self._thread.join()

    async def _run(self, listeners: list[socket.socket]) -> None:
        loop = asyncio.get_running_loop()
        servers = [asyncio.create_task(self._serve(each)) for each in listeners]
        owed, before = 0.0, loop.time()
        while not self._stopped:
            await asyncio.sleep(_TICK)
            owed, before = min(owed + (loop.time() - before) * self.rate, self.rate), loop.time()
            while owed >= 1:
                owed -= 1
                self._spawn(self._call(None))
            while self._holding < self.held:
                self._spawn(self._call(self._holding))
                self._holding += 1
            self._holding = self.held
        if self._calls:
            await asyncio.wait(self._calls)
        for each in servers:
            each.cancel()

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        self._calls.add(task := asyncio.create_task(work))
        task.add_done_callback(self._calls.discard)

    async def _serve(self, listener: socket.socket) -> None:
        while True:
            self._spawn(_echo((await asyncio.get_running_loop().sock_accept(listener))[0]))

    async def _call(self, rank: int | None) -> None:
        """One with a rank lasts for as long as more than that many are `held`."""
        loop, exchanges = asyncio.get_running_loop(), 0
        with socket.socket() as wire:
            wire.setblocking(False)
            try:
                async with asyncio.timeout(_PATIENCE):
                    await loop.sock_connect(wire, (str(self._lab.target()), next(self._ports)))
                while exchanges < _EXCHANGES or (rank is not None and rank < self.held):
                    gap = self._chance.expovariate(1 / _MEAN_GAP) if rank is None else _HELD_GAP
                    await asyncio.sleep(gap)
                    await loop.sock_sendall(wire, b"?")
                    async with asyncio.timeout(_PATIENCE):
                        if await loop.sock_recv(wire, 1) != b"?":
                            raise ConnectionError
                    exchanges += 1
            except OSError:
                self.broken += 1
            else:
                self.completed += 1


async def _echo(wire: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    with wire, suppress(OSError):
        while data := await asyncio.wait_for(loop.sock_recv(wire, 64), _PATIENCE):
            await loop.sock_sendall(wire, data)
