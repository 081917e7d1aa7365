"""The little of OpenFlow 1.5 that carries frames to a port and back: packet-out and packet-in."""

import socket
import struct
import time
from collections.abc import Iterator
from pathlib import Path

_VERSION = 6
_HELLO, _ERROR, _ECHO_REQUEST, _ECHO_REPLY = 0, 1, 2, 3
_SET_CONFIG, _PACKET_IN, _PACKET_OUT = 9, 10, 13
_HEADER = struct.Struct("!BBHI")
_NO_BUFFER = 0xFFFFFFFF
_WHOLE_PACKET = 0xFFFF
_FROM_CONTROLLER = struct.pack("!HHII4x", 1, 12, 0x80000004, 0xFFFFFFFD)
_PACKET_IN_MATCH = 16


class Channel:
    """A connection to a bridge's management socket. Failures are OSErrors."""

    def __init__(self, path: Path, timeout: float) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._received = b""
        try:
            self._socket.settimeout(timeout)
            self._socket.connect(str(path))
            self._send(_HELLO, b"")
            # A management connection gets no packet-in until it sets a length for them.
            self._send(_SET_CONFIG, struct.pack("!HH", 0, _WHOLE_PACKET))
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        self._socket.close()

    def packet_out(self, port: int, frame: bytes) -> None:
        output = struct.pack("!HHIH6x", 0, 16, port, 0)
        head = struct.pack("!IH2x", _NO_BUFFER, len(output))
        self._send(_PACKET_OUT, head + _FROM_CONTROLLER + output + frame)

    def packets_in(self, seconds: float) -> Iterator[bytes]:
        """The frames that arrive within that time."""
        deadline = time.monotonic() + seconds
        while message := self._next(deadline):
            _, kind, _, xid = _HEADER.unpack_from(message)
            body = message[_HEADER.size :]
            if kind == _PACKET_IN:
                (match_length,) = struct.unpack_from("!H", body, _PACKET_IN_MATCH + 2)
                yield body[_PACKET_IN_MATCH + (match_length + 7) // 8 * 8 + 2 :]
            elif kind == _ECHO_REQUEST:
                self._send(_ECHO_REPLY, body, xid)
            elif kind == _ERROR:
                raise ConnectionError(
                    "OpenFlow error {}.{}".format(*struct.unpack("!HH", body[:4]))
                )

    def _send(self, kind: int, body: bytes, xid: int = 0) -> None:
        self._socket.sendall(_HEADER.pack(_VERSION, kind, _HEADER.size + len(body), xid) + body)

    def _next(self, deadline: float) -> bytes | None:
        while True:
            length = max(int.from_bytes(self._received[2:4]), _HEADER.size)
            if len(self._received) >= length:
                message, self._received = self._received[:length], self._received[length:]
                return message
            left = deadline - time.monotonic()
            if left <= 0:
                return None
            self._socket.settimeout(left)
            try:
                data = self._socket.recv(65536)
            except TimeoutError:
                return None
            if not data:
                raise ConnectionResetError("the switch closed the connection")
            self._received += data
