"""One JSON-RPC call to the switch's database or control socket. Failures are OSErrors.

Open vSwitch's tools download whole tables first, which a bridge with thousands of ports makes slow.
"""

import json
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sfc_nfp.switch.sockets import connect


@contextmanager
def request(
    path: Path, method: str, params: Sequence[Any], timeout: float
) -> Iterator[socket.socket]:
    """The socket is readable once the answer comes."""
    with connect(path, timeout) as connection:
        connection.sendall(json.dumps({"id": 0, "method": method, "params": params}).encode())
        yield connection


def answer(connection: socket.socket) -> dict[str, Any]:
    """Messages have no framing: one has ended when it parses."""
    received = bytearray()
    while data := connection.recv(1 << 20):
        received += data
        if received.endswith(b"}"):
            with suppress(json.JSONDecodeError):
                return dict(json.loads(received))
    raise ConnectionResetError("the switch closed the connection")
