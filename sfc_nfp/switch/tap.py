"""Copies of the packets that reach and leave a chain's hops, from a switch as it runs.

A tap's flow sits above the program's. It copies the packet through a meter, sets a bit of its own,
and searches the same table again, so the packet meets what it would have met. The meter counts
every copy, which tells exactly how many were lost on the way here.

Flows time out, but meters do not. So a second process holds each tap's lock, and clears up when the
first is done or dead.
"""

import fcntl
import os
import queue
import socket
import struct
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from sfc_nfp.openflow import tap as flows
from sfc_nfp.openflow.tap import TAPS, Place, Point, Side
from sfc_nfp.plugin.channel import Channel
from sfc_nfp.switch.client import Switch, SwitchError

LEASE_SECONDS = 6
_BURST = 512
"""Half of what the switch queues for its main thread, so that others' packet-ins still fit."""
_BACKLOG = 8192
_OWNED = "external_ids:sfc-nfp=tap"

_ECHO_REQUEST, _ECHO_REPLY, _EXPERIMENTER, _PACKET_IN, _FLOW_REMOVED = 2, 3, 4, 10, 11
_MULTIPART_REQUEST, _MULTIPART_REPLY, _METER_STATISTICS = 18, 19, 9
_SET_CONTROLLER_ID = 0x2320, 20
_XREG7 = 0x80010E08, 0x80010F10
"""Without a mask, and with one. OpenFlow 1.5 reports reg15 as its lower half."""


class Copy(NamedTuple):
    hop: int
    side: Side
    frame: bytes
    time: float
    """When it arrived here, by the monotonic clock."""


class Audit(NamedTuple):
    """The tap's totals. Every copy that it counts as received comes before it."""

    refused: int
    """By the meter."""
    missing: int
    """Lost behind the meter, or still on their way."""
    lapses: int
    """Flows that timed out or were deleted, so that packets went by uncounted."""
    time: float
    """Not after the count was taken."""


class _Line(Channel):
    """Gets the packet-ins of one tap, which no other connection gets."""

    def __init__(self, switch: Switch, place: Place) -> None:
        super().__init__(switch.rundir / f"{switch.bridge}.mgmt", switch.timeout)
        self._place = place
        self.aiming = False
        self._asked: deque[float] = deque()
        self.events: queue.SimpleQueue[Copy | Audit | None] = queue.SimpleQueue()
        self._send(_EXPERIMENTER, struct.pack("!II6xH", *_SET_CONTROLLER_ID, place.id))
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        super().close()

    def ask(self) -> None:
        self._asked.append(time.monotonic())
        self._send(_MULTIPART_REQUEST, struct.pack("!H6xI4x", _METER_STATISTICS, self._place.id))

    def _read(self) -> None:
        received = lapses = 0
        with suppress(OSError, struct.error):
            while True:
                message = self._next(time.monotonic() + LEASE_SECONDS) or bytes(2)
                kind = message[1]
                if kind == _PACKET_IN and self.events.qsize() < _BACKLOG:
                    received += 1
                    self.events.put(_copy(message))
                elif kind == _MULTIPART_REPLY:
                    offered, refused = struct.unpack_from("!Q16xQ", message, 32)
                    missing = offered - refused - received
                    self.events.put(Audit(refused, missing, lapses, self._asked.popleft()))
                elif kind == _FLOW_REMOVED and not self.aiming:
                    lapses += int.from_bytes(message[16:24]) == self._place.cookie
                elif kind == _ECHO_REQUEST:
                    self._send(_ECHO_REPLY, message[8:], int.from_bytes(message[4:8]))
        self.events.put(None)


def _copy(message: bytes) -> Copy:
    at, end = 28, 24 + int.from_bytes(message[26:28])
    while int.from_bytes(message[at : at + 4]) not in _XREG7 and at < end:
        at += 4 + message[at + 3]
    hop, side = flows.read_label(int.from_bytes(message[at + 8 : at + 12]))
    return Copy(hop, side, message[(end + 7) // 8 * 8 + 2 :], time.monotonic())


@dataclass
class Tap:
    """Made by `tapping`."""

    switch: Switch
    place: Place
    stamped: bool
    _line: _Line
    _writing: threading.Lock
    _flows: tuple[str, ...] = ()

    def aim(self, points: Iterable[Point]) -> None:
        """Returns when cached flows copy at these points and no others."""
        wanted = flows.write(self.place, points, LEASE_SECONDS, stamped=self.stamped)
        self._line.aiming = True
        with self._writing:
            self._flows = tuple(f"flow add {each}" for each in wanted)
            self.switch.bundle([f"flow delete cookie={self.place.cookie:#x}/-1", *self._flows])
        self.switch.settle()
        self._line.aiming = False

    def ask(self) -> None:
        """An Audit will follow."""
        with suppress(OSError):
            self._line.ask()

    def next(self, seconds: float) -> Copy | Audit | None:
        """None if nothing comes in that time."""
        try:
            event = self._line.events.get(timeout=max(seconds, 0))
        except queue.Empty:
            return None
        if event is None:
            raise SwitchError("the switch has stopped")
        return event

    def audit(self) -> tuple[list[Copy], Audit]:
        """The copies that are waiting, and the totals now."""
        copies, asked = [], time.monotonic()
        self.ask()
        while event := self.next(self.switch.timeout):
            if isinstance(event, Copy):
                copies.append(event)
            elif event.time >= asked:
                return copies, event
        raise SwitchError(f"the switch did not answer within {self.switch.timeout} s")

    def _renew(self, done: threading.Event) -> None:
        while not done.wait(LEASE_SECONDS / 3):
            with self._writing, suppress(SwitchError):
                self.switch.bundle(self._flows, renewal=True)


@contextmanager
def tapping(switch: Switch, chain: int, rate: int, stamps: str | None = None) -> Iterator[Tap]:
    """At most `rate` copies a second. `stamps` is an ADDRESS:PORT for IPFIX records of them."""
    with ExitStack() as stack:
        place, lock = _claim(switch, chain)
        words = switch.rundir.absolute(), switch.bridge, place.chain, place.number
        with closing(lock):
            keeper = subprocess.Popen(
                [sys.executable, "-m", __name__, *map(str, words)],
                stdin=subprocess.PIPE,
                stdout=lock,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        stack.callback(keeper.communicate)
        _clear(switch, place)
        limit = f"band=type=drop,rate={rate},burst_size={min(rate, _BURST)}"
        for meter in place.meters:
            switch.ofctl("add-meter", f"meter={meter},pktps,burst,stats,{limit}")
        if stamps:
            _export(switch, place, stamps)
        line = stack.enter_context(closing(_Line(switch, place)))
        tap, done = Tap(switch, place, bool(stamps), line, threading.Lock()), threading.Event()
        renewer = threading.Thread(target=tap._renew, args=(done,), daemon=True)
        renewer.start()
        stack.callback(renewer.join)
        stack.callback(done.set)
        yield tap


def _lock_file(switch: Switch, place: Place) -> Path:
    return switch.rundir / f"sfc-nfp-tap-{place.chain}-{place.number}.lock"


def _claim(switch: Switch, chain: int) -> tuple[Place, FileIO]:
    for number in range(TAPS):
        place = Place(chain, number)
        path = _lock_file(switch, place)
        lock = FileIO(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600), "w")
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(lock.fileno()).st_nlink:
                return place, lock
        lock.close()
    raise SwitchError(f"a chain takes at most {TAPS} captures at once, its shadow included")


def _export(switch: Switch, place: Place, target: str) -> None:
    switch.vsctl(
        *("--", "--id=@bridge", "get", "Bridge", switch.bridge),
        *("--", "--id=@ipfix", "create", "IPFIX", f'targets="{target}"'),
        *("--", "create", "Flow_Sample_Collector_Set", f"id={place.id}", _OWNED),
        *("bridge=@bridge", "ipfix=@ipfix"),
    )


def _clear(switch: Switch, place: Place) -> None:
    table = "Flow_Sample_Collector_Set"
    rows = switch.vsctl("--bare", "--columns=_uuid", "find", table, f"id={place.id}", _OWNED)
    if rows.strip():
        switch.vsctl("--no-wait", "destroy", table, *rows.split())
    if f"meter={place.id}" in switch.ofctl("dump-meters").split():
        switch.ofctl("del-flows", f"cookie={place.cookie:#x}/-1")
        switch.settle()  # A cached flow whose meter is gone would copy without limit.
        for meter in reversed(place.meters):
            switch.ofctl("del-meters", f"meter={meter}")


def _keep(switch: Switch, place: Place) -> None:
    """Standard output is the lock."""
    sys.stdin.read()
    with suppress(SwitchError):
        _clear(switch, place)
    _lock_file(switch, place).unlink(missing_ok=True)


if __name__ == "__main__":
    rundir, bridge, *numbers = sys.argv[1:]
    _keep(Switch(Path(rundir), bridge), Place(*map(int, numbers)))
