"""Crafted IP packets between the ends of a lab, one step at a time."""

import re
import select
import socket
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from nfp_analyzer.fields import TCP_FLAG, Protocol
from sfc_nfp.lab.verify import packets
from sfc_nfp.lab.verify.packets import Flow, Header
from sfc_nfp.lab.wiring import END_DEVICE
from sfc_nfp.switch.status import status

CLIENT, OTHER, SERVER = map(ip_address, ("10.1.0.10", "10.1.0.11", "198.51.100.10"))
SYN, ACK, FIN, RST = (TCP_FLAG[each] for each in ("syn", "ack", "fin", "rst"))
IDLE_ROUNDS = 50
IN_KERNEL = 0.04
"""Patience enough for netfilter, which runs as the switch sends."""


def rounds(vswitch):
    """How often the slowest poll-mode thread has slept, which it does after each quiet round."""
    counts = []
    for path in Path(f"/proc/{vswitch.daemon.process.pid}/task").glob("*/status"):
        with suppress(OSError):
            counts += re.findall(r"(?s)^Name:\tpmd-.*\nvoluntary_\w+:\t(\d+)", path.read_text())
    return min(map(int, counts))


class Wire:
    def __init__(self, lab, stack, patience=0.15, ipv6=False):
        """`patience`: the seconds for which a function may hold a packet."""
        self.lab, self.ends, self.patience = lab, (lab.client, lab.server), patience
        self.type, tables = (0x86DD, "ip6tables") if ipv6 else (0x800, "iptables")
        for end in self.ends:
            # Only the test speaks for the ends.
            end.namespace.run(tables, "-t", "raw", "-A", "PREROUTING", "-j", "DROP")
        kind = socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(self.type)
        self.sockets = [stack.enter_context(end.namespace.socket(*kind)) for end in self.ends]

    def send(self, side, *datagrams):
        """What then arrives at the client, and at the server."""
        gateway = bytes.fromhex(self.ends[side].gateway.mac.replace(":", ""))
        for each in datagrams:
            self.sockets[side].sendto(each, (END_DEVICE, self.type, 0, 0, gateway))
        arrived = [], []
        while ready := self._next_arrivals():
            for each in ready:
                arrived[self.sockets.index(each)].append(Header(each.recv(2048)))
        return arrived

    def _next_arrivals(self):
        """Silence counts only while the switch gets to run, so a busy machine loses nothing."""
        vswitch, wait = self.lab.vswitch, self.patience
        enough = rounds(vswitch) + IDLE_ROUNDS * (not vswitch.options.busy)
        while not (ready := select.select(self.sockets, [], [], wait)[0]):
            if rounds(vswitch) >= enough:
                return select.select(self.sockets, [], [], 0)[0]
            wait = 0.01
            vswitch.daemon.check()
        return ready

    def out(self, *datagrams):
        return self.send(0, *datagrams)[1]

    def back(self, *datagrams):
        return self.send(1, *datagrams)[0]

    def counted(self, name):
        return status(self.lab.switch)[0]["functions"][0]["packets"][name]


def udp(source=CLIENT, port=53, source_port=5000, ttl=64):
    return Flow(source, SERVER, Protocol.UDP, source_port, port, ttl=ttl)


def datagram(flow, size=8):
    return packets.whole(flow, packets.udp(flow, bytes(size)), 1)


def segment(flow, flags, sequence=100, acknowledged=0):
    return packets.whole(flow, packets.tcp(flow, flags, sequence, acknowledged), 1)


def pieces(flow, size=400):
    return packets.fragments(flow, packets.udp(flow, bytes(1000)), 7, size)
