"""An IDS with two outputs, for the lab.

Fragments are unsafe, and so is a packet with the signature, and the rest of its TCP connection.
"""

import os
import select
import socket

SIGNATURE = b"/etc/passwd"
IPV4, IPV6 = b"\x08\x00", b"\x86\xdd"
TCP, IPV6_FRAGMENT, SYN = 6, 44, 2
ALL_PROTOCOLS, SO_RCVBUFFORCE = 3, 33

suspects: set[bytes] = set()


def wire(variable: str) -> socket.socket:
    opened = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    opened.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 23)
    opened.bind((os.environ[variable], ALL_PROTOCOLS))
    return opened


def is_unsafe(frame: bytes) -> bool:
    kind, packet = frame[12:14], frame[14:].ljust(80, b"\0")
    if kind == IPV4:
        protocol, addresses, transport = packet[9], packet[12:20], packet[packet[0] % 16 * 4 :]
        fragment = bool(int.from_bytes(packet[6:8]) & 0x3FFF)
    elif kind == IPV6:
        protocol, addresses, transport = packet[6], packet[8:40], packet[40:]
        fragment = protocol == IPV6_FRAGMENT
    else:
        return False
    if fragment or protocol != TCP:
        return fragment or SIGNATURE in packet
    connection = addresses + transport[:4]
    if transport[13] & SYN:
        suspects.discard(connection)
    if SIGNATURE in packet:
        suspects.add(connection)
    return connection in suspects


def main() -> None:
    ingress, safe, unsafe = map(wire, ("LAB_INGRESS", "LAB_OUTPUT_safe", "LAB_OUTPUT_unsafe"))
    while True:
        for each in select.select([ingress, safe, unsafe], [], [])[0]:
            frame = each.recv(1 << 16)
            (ingress if each is not ingress else unsafe if is_unsafe(frame) else safe).send(frame)


if __name__ == "__main__":
    main()
