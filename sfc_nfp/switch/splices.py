"""The servers to which an HTTP balancer has open connections, by its module's state."""

import struct
from collections.abc import Iterator

from sfc_nfp.plugin import control, functions
from sfc_nfp.switch import natives
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.record import Record

MODULE = "l7-balancer"
_LAYOUT = 3
_ENTRY = struct.Struct("=8x 44x 16s H 9x B x B B 37x 18x H 4x")
"""As that module's saved.c writes it: a time, a `struct connection` and its key."""
_CONNECTING, _SPLICED, _BOTH_FINISHED = 1, 2, 3


def servers(switch: Switch, record: Record, function: str) -> Iterator[tuple[bytes, int]]:
    """An address and a port for each connection."""
    with control.connect(switch) as plugin:
        steps = natives.running(plugin, [record]).get((record.name, function), [])
        own = (each for each in steps if each.module == MODULE)
        pieces = [piece for step in own for piece in functions.pull(plugin, step)]
    entries = b"".join(each[:-1] for each in pieces if len(each) % 2 and each[-1] == _LAYOUT)
    for address, port, phase, finished, reset, ipv6 in _ENTRY.iter_unpack(entries):
        if phase in (_CONNECTING, _SPLICED) and finished != _BOTH_FINISHED and not reset:
            yield address if ipv6 else address[:4], port
