"""Microsecond timing from Python: the kernel's arrival stamps, and sleeps that end on time."""

import socket
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SO_TIMESTAMPNS = 35
_TIMESPEC = struct.Struct("ll")
_CONTROL_BYTES = socket.CMSG_SPACE(_TIMESPEC.size)
_SLACK = Path("/proc/self/timerslack_ns")


def stamp_arrivals(wire: socket.socket) -> None:
    wire.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)


def receive(wire: socket.socket, size: int) -> tuple[bytes, float]:
    """A message, and the `time.time()` at which it arrived."""
    data, [(_, _, stamp)], _, _ = wire.recvmsg(size, _CONTROL_BYTES)
    seconds, nanoseconds = _TIMESPEC.unpack(stamp)
    return data, seconds + nanoseconds / 1e9


def sleep_until(moment: float) -> None:
    if (left := moment - time.time()) > 0:
        time.sleep(left)


@contextmanager
def exact_sleeps() -> Iterator[None]:
    """Linux lets a sleep run 50 µs over. Affects the main thread and those that it starts."""
    before = _SLACK.read_text()
    _SLACK.write_text("1")
    try:
        yield
    finally:
        _SLACK.write_text(before)
