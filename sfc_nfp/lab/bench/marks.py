"""Packets that carry a number in their payload, and the times at which a socket saw each."""

import re
import socket
from contextlib import suppress
from itertools import count

from sfc_nfp.lab.bench import clock
from sfc_nfp.lab.namespace import Namespace

_MARK = re.compile(rb"~nfp(\d{10})")
_NUMBERS = count()
"""None is used twice, so a straggler from an earlier run is never taken for this one's."""
_EVERY_PROTOCOL = 3
_SOL_PACKET, _IGNORE_OUTGOING = 263, 23
_SO_RCVBUFFORCE = 33
_BUFFER_BYTES = 1 << 28
_READ_BYTES = 512


def new() -> tuple[int, bytes]:
    number = next(_NUMBERS)
    return number, b"~nfp%010d" % number


def record(wire: socket.socket) -> socket.socket:
    """Make the kernel stamp and keep a whole run, so that nothing need read while it lasts."""
    wire.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)
    clock.stamp_arrivals(wire)
    return wire


def tap(namespace: Namespace, device: str) -> socket.socket:
    """Records what a device receives."""
    wire = record(namespace.socket(socket.AF_PACKET, socket.SOCK_RAW))
    wire.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
    namespace.call(lambda: wire.bind((device, _EVERY_PROTOCOL)))
    return wire


def seen(wire: socket.socket) -> dict[int, float]:
    """When each packet that has come since the last call arrived, by its first mark."""
    times: dict[int, float] = {}
    wire.setblocking(False)
    with suppress(BlockingIOError):
        while True:
            data, arrived = clock.receive(wire, _READ_BYTES)
            if mark := _MARK.search(data):
                times.setdefault(int(mark[1]), arrived)
    return times
