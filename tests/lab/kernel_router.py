"""A namespace that routes or bridges frames under real netfilter rules, one packet at a time.

Each VLAN is a veth of its own, which is the same to netfilter and needs no 802.1Q support.
"""

import select
import socket
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from nfp_analyzer.capture import stream_packets
from nfp_analyzer.fields import Direction, Field
from nfp_analyzer.function import Function, Sides
from nfp_analyzer.match import Packet
from nfp_analyzer.plan import Policy
from nfp_analyzer.trace import Verdict, trace
from sfc_nfp.lab.namespace import Namespace
from traced import frame, write_pcap

TABLES = ("raw", "mangle", "nat", "filter")
_FLUSH_CONNTRACK = struct.pack("=IHHII4x", 20, 0x102, 5, 0, 0)
_RECENT = Path("/proc/thread-self/net/xt_recent")
_TAG = b"traced:"
_NEIGHBOUR = b"\x02\0\0\0\0\x02"
_EVERY_PROTOCOL = 3


class Router:
    """Its interfaces are those of `sides`. Every neighbour has one MAC address."""

    def __init__(self, stack: ExitStack, folder: Path, sides: Sides, bridged: bool = False) -> None:
        self.folder, self.sides, self.bridged = folder, sides, bridged
        self.space = space = stack.enter_context(Namespace("router"))
        space.sysctl(
            {
                "ipv4/ip_forward": 1,
                "ipv4/icmp_echo_ignore_all": 1,
                "ipv6/icmp/echo_ignore_all": 1,
                "ipv6/conf/all/forwarding": 1,
                "ipv6/conf/default/accept_dad": 0,
                "ipv4/conf/all/rp_filter": 0,
                "ipv4/conf/default/rp_filter": 0,
            }
        )
        commands = ["link add br0 up type bridge"] * bridged
        wires: dict[tuple[Direction, int], str] = {}
        for direction in Direction:
            for each in sides.entering(direction):
                wire = wires[direction, each.vlan or 0] = f"wire{len(wires)}"
                own = "master br0" if bridged else "address 02:00:00:00:00:01"
                commands += [
                    f"link add {each.name} {own} type veth peer name {wire}",
                    f"link set {wire} arp off up",
                    f"link set {each.name} up",
                    *(f"address add {address} dev {each.name}" for address in each.addresses),
                ]
                # A next hop for the connected networks too, so that nothing waits for ARP.
                via = f"via inet6 fe80::2 dev {each.name}"
                commands.append(f"neighbour add fe80::2 lladdr 02:00:00:00:00:02 dev {each.name}")
                networks = [route.to for route in each.routes]
                networks += [address.network for address in each.addresses]
                for to in networks:
                    commands.append(f"route replace {to} {via} metric {to.version // 6}")
        space.ip(commands)
        space.sysctl({f"ipv4/conf/{wire}/forwarding": 0 for wire in wires.values()})
        space.sysctl({f"ipv6/conf/{wire}/disable_ipv6": 1 for wire in wires.values()})
        self.wires = {}
        for key, wire in wires.items():
            self.wires[key] = stack.enter_context(space.socket(socket.AF_PACKET, socket.SOCK_RAW))
            self.wires[key].bind((wire, _EVERY_PROTOCOL))
        self.netlink = stack.enter_context(space.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12))
        self.sent = 0

    def load(self, text: str, version: int, ipsets: str = "") -> str:
        """Returns the rules as the kernel saves them."""
        program = "ip6tables" if version == 6 else "iptables"
        emptied = "*filter\n:FORWARD ACCEPT\nCOMMIT\n" + "".join(f"*{t}\nCOMMIT\n" for t in TABLES)
        self.space.run(f"{program}-restore", stdin=emptied)
        if ipsets:
            self.space.run("ipset", "restore", stdin=ipsets)
        self.space.run(f"{program}-restore", stdin=text)
        return self.space.run(f"{program}-save", "--counters")

    def forward(self, packets: Sequence[Packet], *, flush: bool = True) -> list[Packet | None]:
        """What comes out on the far side for each packet. `flush`: each is the first ever."""
        arrived: dict[int, tuple[bytes, int]] = {}
        awaited: dict[int, tuple[int, int]] = {}
        first, self.sent = self.sent, self.sent + len(packets)
        places = {wire: key for key, wire in self.wires.items()}
        lists = self.space.call(lambda: list(_RECENT.glob("*")))
        for number, packet in enumerate(packets, first):
            if flush and lists:
                self.space.call(lambda: [each.write_text("/") for each in lists])
            if flush:
                self.netlink.send(_FLUSH_CONNTRACK)
                assert self.netlink.recv(4096)[16:20] == bytes(4)
            data = frame(packet, _TAG + number.to_bytes(4))
            awaited[number] = len(data), 1 - packet[Field.DIRECTION]
            if self.bridged:
                data = _NEIGHBOUR + b"\x02\0\0\0\0\x03" + data[12:]
            self.wires[Direction(packet[Field.DIRECTION]), packet.get(Field.VLAN, 0)].send(data)
            wait = 0.02 if number == self.sent - 1 else 0
            while ready := select.select(list(places), [], [], wait)[0]:
                data, (side, vlan) = ready[0].recv(2048), places[ready[0]]
                which = int.from_bytes(data[-4:])
                # An ICMP error that quotes the packet is longer.
                if (
                    data[:6] == _NEIGHBOUR
                    and _TAG in data
                    and awaited.get(which) == (len(data), side)
                ):
                    arrived[which] = data, vlan
        capture = write_pcap(self.folder / "out.pcap", [data for data, _ in arrived.values()])
        parsed: dict[int, Packet] = {
            number: {**(packet or {}), Field.VLAN: vlan}
            for (number, (_, vlan)), packet in zip(
                arrived.items(), stream_packets(capture), strict=True
            )
        }
        return [parsed.get(number) for number in range(first, self.sent)]


def header(packet: Packet | None) -> dict[Field, int] | None:
    hidden = (Field.DIRECTION, Field.CT_STATE)
    return (
        {f: value for f, value in packet.items() if value and f not in hidden} if packet else None
    )


def predicted(reading: Function, packet: Packet, idle: bool = False) -> dict[Field, int] | None:
    traced = trace(Policy("chain", (reading,)), packet, idle=idle)
    assert traced.verdict is not Verdict.UNKNOWN, traced
    assert not traced.unsettled
    return header(traced.packet) if traced.verdict is Verdict.ACCEPT else None
