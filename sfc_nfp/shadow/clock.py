"""How long each function holds packets.

A packet-in can be stamped only once it has crossed two threads, and the switch's own IPFIX stamps
are whole milliseconds. But with no cache its exporter sends each record at once, from the poll-mode
thread, and the kernel stamps that datagram within the call.
"""

import ctypes
import os
import socket
import struct
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from statistics import median
from typing import NamedTuple

from sfc_nfp.openflow.tap import DRY_RUN, Side, read_label
from sfc_nfp.switch.client import Switch

KEPT = 4096
"""The latest holds of each function."""
_LONGEST_NS = 10**9
_DISTURBED = 0.1
"""A hold is left out if the stamps of other packets take more of it than this."""
_MAX_RUNS = 16_384
_NAP_SECONDS = 0.02
_SO_RCVBUFFORCE, _SO_TIMESTAMPNS = 33, 35
_TIMESPEC = struct.Struct("@ll")
_TEMPLATE_SET, _VARIABLE, _ENTERPRISE = 2, 0xFFFF, 0x8000
# Information elements, by their numbers in IANA's IPFIX registry.
_OCTETS, _PROTOCOL, _SOURCE_PORT, _DESTINATION_PORT, _POINT = 1, 4, 7, 11, 138
_ALIKE = (_OCTETS, _PROTOCOL, _SOURCE_PORT, _DESTINATION_PORT)
_READ = frozenset({*_ALIKE, _POINT})


class _Stamp(NamedTuple):
    ns: int
    number: int
    cost: int = 0


@dataclass(slots=True)
class _Run:
    """Packets that look alike. They pair off in order only if as many leave as have entered."""

    begun: int
    dry_run: int | None = None
    entered: list[_Stamp] = field(default_factory=list)
    left: list[_Stamp] = field(default_factory=list)


def listen(switch: Switch) -> socket.socket:
    """On the loopback of the switch's network namespace."""
    with socket.socket(socket.AF_UNIX) as peer:
        peer.connect(str(switch.rundir / f"{switch.bridge}.mgmt"))
        pid, *_ = struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))

    def inside() -> socket.socket:
        with open(f"/proc/{pid}/ns/net") as namespace:
            apart = not os.path.samefile(namespace.name, "/proc/self/ns/net")
            if apart and ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return socket.socket(type=socket.SOCK_DGRAM)

    with ThreadPoolExecutor(1) as thread:
        collector = thread.submit(inside).result()
    try:
        collector.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        with suppress(PermissionError):
            collector.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 1 << 22)
        collector.bind(("127.0.0.1", 0))
        # An address can be bound while its device is down.
        collector.sendto(b"", collector.getsockname())
    except OSError:
        collector.close()
        raise
    return collector


class Clock:
    def __init__(self, functions: Mapping[int, str]) -> None:
        """`functions` by hop."""
        self._functions = functions
        self._templates: dict[int, list[tuple[int, int]]] = {}
        self._runs: dict[object, _Run] = {}
        self._holds: dict[str, deque[int]] = defaultdict(lambda: deque(maxlen=KEPT))
        self._costs: deque[int] = deque(maxlen=KEPT)
        self._numbers = count()
        self._lock = threading.Lock()

    def serve(self, collector: socket.socket) -> None:
        while True:
            try:
                message, [(*_, stamp)], *_ = collector.recvmsg(65_535, 64, socket.MSG_DONTWAIT)
            except BlockingIOError:
                time.sleep(_NAP_SECONDS)  # Waking a reader would cost the switch time.
                continue
            seconds, nanoseconds = _TIMESPEC.unpack(stamp)
            with self._lock, suppress(struct.error, LookupError):
                for record in self._records(message):
                    alike = tuple(map(record.get, _ALIKE))
                    self.note(record[_POINT], alike, seconds * 10**9 + nanoseconds)

    def holds(self) -> dict[str, tuple[float, int]]:
        """Each function's median in seconds, and the number of packets behind it."""
        with self._lock:
            cost = median(self._costs or [0])
            return {n: (max(median(ns) - cost, 0) / 1e9, len(ns)) for n, ns in self._holds.items()}

    def note(self, label: int, alike: object, ns: int) -> None:
        (hop, side), stamp = read_label(label), _Stamp(ns, next(self._numbers))
        run = self._runs.pop((hop, alike), None)
        if run is None or ns > run.begun + _LONGEST_NS:
            run = _Run(ns)
        if label & DRY_RUN:
            run.dry_run = ns
        elif side is Side.ENTERING:
            if run.dry_run is not None:
                stamp, run.dry_run = stamp._replace(cost=ns - run.dry_run), None
                self._costs.append(stamp.cost)
            run.entered.append(stamp)
        elif len(run.left) + 1 < len(run.entered):
            run.left.append(stamp)
        else:
            for entered, left in zip(run.entered, [*run.left, stamp], strict=False):
                hold, others = left.ns - entered.ns, left.number - entered.number - 1
                if others * entered.cost <= _DISTURBED * hold:
                    self._holds[self._functions[hop]].append(hold)
            return
        self._runs[hop, alike] = run
        if len(self._runs) > _MAX_RUNS:
            del self._runs[next(iter(self._runs))]

    def _records(self, message: bytes) -> Iterator[dict[int, int]]:
        """Open vSwitch puts one set in a message, and one record in a data set."""
        number, length = struct.unpack_from("!HH", message, 16)
        body, at = message[20 : 16 + length], 0
        while number == _TEMPLATE_SET and at < len(body):
            template, count = struct.unpack_from("!HH", body, at)
            at, self._templates[template] = at + 4, []
            for _ in range(count):
                element, size = struct.unpack_from("!HH", body, at)
                self._templates[template].append((element, size))
                at += 8 if element & _ENTERPRISE else 4
        if number in self._templates:
            record = {}
            for element, size in self._templates[number]:
                if size == _VARIABLE:
                    at, size = at + 1, body[at]
                if element in _READ:
                    record[element] = int.from_bytes(body[at : at + size])
                at += size
            yield record
