"""JSON-RPC with the switch's database or control socket. Failures are OSErrors.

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
        send(connection, method, params)
        yield connection


def send(connection: socket.socket, method: str, params: Sequence[Any]) -> None:
    connection.sendall(json.dumps({"id": 0, "method": method, "params": params}).encode())


def answer(connection: socket.socket) -> dict[str, Any]:
    return next(messages(connection))


def messages(connection: socket.socket) -> Iterator[dict[str, Any]]:
    """They have no framing: one has ended when it parses."""
    received = bytearray()
    while data := connection.recv(1 << 20):
        received += data
        if received.endswith(b"}"):
            text, at = received.decode(), 0
            with suppress(json.JSONDecodeError):
                while at < len(text):
                    message, at = json.JSONDecoder().raw_decode(text, at)
                    yield message
            received = bytearray(text[at:].encode())
    raise ConnectionResetError("the switch closed the connection")
