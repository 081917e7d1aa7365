"""Sends signatures beside a measurement, in datagrams and inside one TCP stream."""

import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sfc_nfp.lab.bench import signatures
from sfc_nfp.lab.bench.rig import Rig
from sfc_nfp.lab.bench.signatures import Coverage

MESSAGE_BYTES = 256
HEADER = struct.Struct("!QHI")
"""sockperf's: sequence number, flags and length."""

_FROM_CLIENT_WANTS_REPLY = 3
_LAST_REPLY = 0.3


def echo_request(sequence: int, body: bytes = b"") -> bytes:
    header = HEADER.pack(sequence, _FROM_CLIENT_WANTS_REPLY, MESSAGE_BYTES)
    return (header + body).ljust(MESSAGE_BYTES, b".")


class Planter:
    """Made by `planter`. Nothing waits for a reply until `finish`."""

    def __init__(
        self, rig: Rig, datagrams: socket.socket, client: socket.socket, server: socket.socket
    ) -> None:
        self._rig = rig
        self._datagrams, self._client, self._server = datagrams, client, server
        self._sent = 0

    def plant(self) -> None:
        self._sent += 1
        datagram, segment = next(self._rig.udp_sids), next(self._rig.tcp_sids)
        self._datagrams.send(echo_request(self._sent, signatures.payload(datagram)))
        self._client.sendall(signatures.payload(segment).ljust(MESSAGE_BYTES, b"."))

    def finish(self, others: set[int] | None = None) -> Coverage:
        """`others` were planted, and seen to arrive, by the measurement itself."""
        received = bytearray()
        self._client.shutdown(socket.SHUT_WR)
        try:
            while data := self._server.recv(1 << 16):
                received += data
        except OSError as error:
            raise self._rig.failure(f"a TCP stream broke ({error})") from error
        # An IDS holds the end of a stream back until the connection closes.
        self._server.close()
        self._datagrams.settimeout(_LAST_REPLY)
        with suppress(TimeoutError):
            for _ in range(self._sent):
                received += self._datagrams.recv(MESSAGE_BYTES)
        return self._rig.coverage(signatures.found_in(received) | (others or set()))


@contextmanager
def planter(rig: Rig) -> Iterator[Planter]:
    with rig.datagrams() as datagrams, rig.stream() as (client, server):
        yield Planter(rig, datagrams, client, server)
