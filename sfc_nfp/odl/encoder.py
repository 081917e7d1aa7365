"""OpenFlow 1.3 messages to and from Open vSwitch's text, by `ovs-ofctl` and with no switch."""

import socket
import struct
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from sfc_nfp.switch.client import Switch

PROTOCOL = "OpenFlow13"
_HEADER = struct.Struct("!BBHI")
_HELLO = _HEADER.pack(4, 0, _HEADER.size, 0)
_EXPERIMENTER, _BARRIER = 4, 20
_CONTROL, _ADD = (struct.pack("!II", 0x4F4E4600, kind) for kind in (2300, 2301))
_REQUEST, _ENVELOPE = 21, 24
_LONGEST_QUOTE = 300


def encode(text: str, timeout: int) -> bytes:
    """The messages that `ovs-ofctl bundle` would put in the bundle, end to end."""
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX) as listener,
        ThreadPoolExecutor(1, "encoder") as thread,
    ):
        listener.bind(f"{folder}/encoder.mgmt")
        listener.listen()
        heard = thread.submit(_hear, listener)
        try:
            Switch(Path(folder), "encoder", timeout, PROTOCOL).ofctl("bundle", "-", stdin=text)
        finally:
            listener.shutdown(socket.SHUT_RDWR)
        return heard.result()


def describe(error: bytes) -> str:
    """An error message on one line, with the message that it is about."""
    said = subprocess.run(
        ["ovs-ofctl", "--no-names", "ofp-print", "-"],
        input=error.hex(),
        capture_output=True,
        text=True,
        check=False,
    ).stdout
    code, *quoted = (line.partition("): ")[2] or line for line in said.splitlines() or [""])
    return f"{code} for {quoted[-1][:_LONGEST_QUOTE]}" if quoted else code


def _hear(listener: socket.socket) -> bytes:
    """Plays a switch that takes everything."""
    messages = []
    with suppress(OSError), listener.accept()[0] as peer, peer.makefile("rb") as stream:
        peer.sendall(_HELLO)
        while len(header := stream.read(_HEADER.size)) == _HEADER.size:
            version, kind, length, xid = _HEADER.unpack(header)
            message = header + stream.read(length - _HEADER.size)
            if kind == _BARRIER:
                peer.sendall(_HEADER.pack(version, _BARRIER + 1, _HEADER.size, xid))
            elif kind == _EXPERIMENTER and message.startswith(_ADD, _HEADER.size):
                messages.append(message[_ENVELOPE:])
            elif kind == _EXPERIMENTER and message.startswith(_CONTROL, _HEADER.size):
                reply = bytearray(message)
                reply[_REQUEST] += 1
                peer.sendall(reply)
    return b"".join(messages)
