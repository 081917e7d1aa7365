"""The little of OpenFlow 1.5 that finds a port, and carries frames to it and back."""

import struct
import time
from collections.abc import Iterator
from pathlib import Path

from sfc_nfp.switch.sockets import connect

_VERSION = 6
_HELLO, _ERROR, _ECHO_REQUEST, _ECHO_REPLY = 0, 1, 2, 3
_SET_CONFIG, _PACKET_IN, _PACKET_OUT = 9, 10, 13
_MULTIPART_REQUEST, _MULTIPART_REPLY = 18, 19
_FLOW_DESCRIPTION, _PORT_DESCRIPTION = 1, 13
_MULTIPART = struct.Struct("!HH4x")
_MORE = 1
_HEADER = struct.Struct("!BBHI")
_NO_BUFFER = _ANY = 0xFFFFFFFF
_CONTROLLER = 0xFFFFFFFD
_IN_PORT, _VLAN_VID, _VLAN_PCP = 0x80000004, 0x80000C02, 0x80000E01
_WHOLE_PACKET = 0xFFFF
_FROM_CONTROLLER = struct.pack("!HHII4x", 1, 12, _IN_PORT, _CONTROLLER)
_PACKET_IN_MATCH = 16


class Channel:
    """A connection to a bridge's management socket. Failures are OSErrors."""

    def __init__(self, path: Path, timeout: float) -> None:
        self._socket = connect(path, timeout)
        self._received = b""
        self._timeout = timeout
        try:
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
        for body in self._bodies(_PACKET_IN, seconds):
            (match_length,) = struct.unpack_from("!H", body, _PACKET_IN_MATCH + 2)
            yield body[_PACKET_IN_MATCH + (match_length + 7) // 8 * 8 + 2 :]

    def port_number(self, name: str) -> int | None:
        # A port's name is cut to 15 bytes here.
        ports = self._describe(_PORT_DESCRIPTION, struct.pack("!I4x", _ANY), length_at=4)
        wanted = struct.pack("16s", name.encode())
        return next((int.from_bytes(port[:4]) for port in ports if port[16:32] == wanted), None)

    def brings_back(self, port: int, vlan_tci: int) -> bool:
        """Whether a flow of table 0 with no timeout makes packet-ins of that port and tag."""
        tag = _VLAN_VID, vlan_tci & 0x1FFF, _VLAN_PCP, vlan_tci >> 13
        match = struct.pack("!HHIIIHIBx", 1, 23, _IN_PORT, port, *tag)
        request = struct.pack("!4xII20x", _CONTROLLER, _ANY) + match
        flows = self._describe(_FLOW_DESCRIPTION, request, length_at=0)
        return any(flow[8:12] == bytes(4) for flow in flows)

    def _describe(self, kind: int, request: bytes, length_at: int) -> list[bytes]:
        """Packet-ins that come meanwhile are lost."""
        self._send(_MULTIPART_REQUEST, _MULTIPART.pack(kind, 0) + request)
        entries = []
        for body in self._bodies(_MULTIPART_REPLY, self._timeout):
            at = _MULTIPART.size
            while length := int.from_bytes(body[at + length_at : at + length_at + 2]):
                entries.append(body[at : at + length])
                at += length
            if not _MULTIPART.unpack_from(body)[1] & _MORE:
                return entries
        raise TimeoutError("the switch does not answer")

    def _bodies(self, wanted: int, seconds: float) -> Iterator[bytes]:
        deadline = time.monotonic() + seconds
        while message := self._next(deadline):
            _, kind, _, xid = _HEADER.unpack_from(message)
            body = message[_HEADER.size :]
            if kind == wanted:
                yield body
            elif kind == _ECHO_REQUEST:
                self._send(_ECHO_REPLY, body, xid)
            elif kind == _ERROR:
                raise ConnectionError(
                    "OpenFlow error {}.{}".format(*struct.unpack("!HH", body[:4]))
                )

    def _send(self, kind: int, body: bytes, xid: int = 0) -> None:
        self._socket.settimeout(self._timeout)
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
