"""An IDS with two outputs, for the lab. From the signature on, a connection is unsafe."""

import os
import select
import socket

SIGNATURE = b"/etc/passwd"
ALL_PROTOCOLS = 3


def wire(variable: str) -> socket.socket:
    opened = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
    opened.bind((os.environ[variable], ALL_PROTOCOLS))
    return opened


def connection(frame: bytes) -> bytes:
    """Its addresses and ports, if it has no IP options."""
    return frame[26:38] if frame[12:14] == b"\x08\x00" else frame[22:58]


def main() -> None:
    ingress, safe, unsafe = map(wire, ("LAB_INGRESS", "LAB_OUTPUT_safe", "LAB_OUTPUT_unsafe"))
    suspects = set()
    while True:
        for each in select.select([ingress, safe, unsafe], [], [])[0]:
            frame = each.recv(1 << 16)
            if each is not ingress:
                ingress.send(frame)
                continue
            if SIGNATURE in frame:
                suspects.add(connection(frame))
            (unsafe if connection(frame) in suspects else safe).send(frame)


if __name__ == "__main__":
    main()
