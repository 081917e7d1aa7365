"""`trace` against the real netfilter, in a namespace whose four veth ends lead only to itself."""

import select
import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from ipaddress import ip_interface
from pathlib import Path
from random import Random

import pytest

from nfp_analyzer.capture import read_packets
from nfp_analyzer.fields import Direction, Field
from nfp_analyzer.function import Function, Interface, Sides
from nfp_analyzer.match import Packet
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.plan import Policy
from nfp_analyzer.trace import Verdict, trace
from random_rules import Dialect, boundary_packets, random_rules
from sfc_nfp.lab.namespace import Namespace
from traced import HERE, frame, function, write_pcap

ADDRESSES = (("192.0.2.1/25", "fd00:a::1/64"), ("192.0.2.129/25", "fd00:b::1/64"))
NEIGHBOURS = (("192.0.2.2", "fd00:a::2"), ("192.0.2.130", "fd00:b::2"))
NETWORKS = (("10.1.0.0/16", "fd00:1::/112"), ("10.2.0.0/16", "fd00:2::/112"))
SIDES = Sides(
    *((Interface(f"eth{n:d}", tuple(map(ip_interface, ADDRESSES[n]))),) for n in Direction)
)
TABLES = ("raw", "mangle", "nat", "filter")
FLUSH_CONNTRACK = struct.pack("=IHHII4x", 20, 0x102, 5, 0, 0)
MARK = b"traced:"


class Router:
    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self.folder = folder
        self.space = space = stack.enter_context(Namespace("router"))
        space.sysctl(
            {
                "ipv4/ip_forward": 1,
                "ipv6/conf/all/forwarding": 1,
                "ipv6/conf/default/accept_dad": 0,
                "ipv4/conf/all/rp_filter": 0,
                "ipv4/conf/default/rp_filter": 0,
            }
        )
        for n in range(2):
            space.ip(
                [
                    f"link add eth{n} address 02:00:00:00:00:01 type veth peer name wire{n}",
                    f"link set wire{n} up",
                    f"link set eth{n} up",
                ]
            )
            for address, hop, network in zip(ADDRESSES[n], NEIGHBOURS[n], NETWORKS[n], strict=True):
                space.ip(
                    [
                        f"address add {address} dev eth{n}",
                        f"neighbour add {hop} lladdr 02:00:00:00:00:02 dev eth{n}",
                        f"route add {network} via {hop}",
                    ]
                )
        self.wires = [stack.enter_context(space.socket(socket.AF_PACKET, 3)) for _ in range(2)]
        for n, wire in enumerate(self.wires):
            wire.bind((f"wire{n}", 3))
        self.netlink = stack.enter_context(space.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12))
        self.sent = 0

    def load(self, text: str, version: int) -> str:
        """Returns the rules as the kernel saves them."""
        program = "ip6tables" if version == 6 else "iptables"
        emptied = "*filter\n:FORWARD ACCEPT\nCOMMIT\n" + "".join(f"*{t}\nCOMMIT\n" for t in TABLES)
        self.space.run(f"{program}-restore", stdin=emptied)
        self.space.run(f"{program}-restore", stdin=text)
        return self.space.run(f"{program}-save", "--counters")

    def forward(self, packets: Sequence[Packet], *, flush: bool = True) -> list[Packet | None]:
        """What comes out on the far side for each packet."""
        arrived: dict[int, bytes] = {}
        numbers = range(self.sent, self.sent + len(packets))
        self.sent += len(packets)
        for number, packet in zip(numbers, packets, strict=True):
            if flush:
                self.netlink.send(FLUSH_CONNTRACK)
                assert self.netlink.recv(4096)[16:20] == bytes(4)
            near, far = self.wires[:: -1 if packet[Field.DIRECTION] else 1]
            near.send(frame(packet, MARK + number.to_bytes(4)))
            while select.select([far], [], [], 0.02 if number == numbers[-1] else 0)[0]:
                data = far.recv(2048)
                if data[:6] == b"\x02\0\0\0\0\x02" and data.count(MARK) and len(data) < 100:
                    arrived[int.from_bytes(data[-4:])] = data
            while select.select([near], [], [], 0)[0]:
                near.recv(2048)
        capture = write_pcap(self.folder / "out.pcap", list(arrived.values()))
        parsed = dict(zip(arrived, read_packets(capture), strict=True))
        return [parsed.get(number) for number in numbers]


@pytest.fixture(scope="module")
def router(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Router]:
    with ExitStack() as stack:
        yield Router(stack, tmp_path_factory.mktemp("router"))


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


@pytest.mark.parametrize("direction", Direction)
@pytest.mark.parametrize("version", [4, 6])
def test_random_rule_sets(
    router: Router, tmp_path: Path, version: int, direction: Direction
) -> None:
    near, far = (NETWORKS[side][version == 6] for side in (direction, direction.opposite))
    dialect = Dialect(version, TABLES, effects=True, source_network=near, destination_network=far)
    seen = {"dropped": 0, "passed": 0, "translated": 0}
    for seed in range(20):
        rng = Random(f"{version} {direction} {seed}")
        rules = random_rules(rng, dialect)
        saved = router.load(rules.text, version)
        readings = [function(tmp_path, text, sides=SIDES) for text in (rules.text, saved)]
        lines = boundary_packets(rng, rules, 60)
        packets = [{**parse_packet(line, HERE), Field.DIRECTION: direction} for line in lines]
        for line, sent, came in zip(lines, packets, router.forward(packets), strict=True):
            for reading in readings:
                assert predicted(reading, sent) == header(came), f"{seed}: {line}\n{saved}"
            same = came and header({**came, Field.NW_TTL: sent[Field.NW_TTL]}) == header(sent)
            seen["passed" if same else "translated" if came else "dropped"] += 1
    assert min(seen.values()) > 60, seen


SPELLINGS = """\
*mangle
-A PREROUTING -p udp --dport 1 -j TOS --set-tos Minimize-Delay
-A PREROUTING -p udp --dport 2 -j DSCP --set-dscp-class AF21
-A PREROUTING -p udp --dport 3 -j TOS --or-tos 0x40
-A PREROUTING -p udp --dport 4 -j TOS --and-tos 0x0f
COMMIT
*nat
-A PREROUTING -p udp --dport 5:7 -j DNAT --to 10.2.0.9:6-7
-A PREROUTING -p udp --dport 9 -j DNAT --to :99
-A PREROUTING -p udp --dport 10 -j DNAT --to-destination 192.0.2.1
-A POSTROUTING -p udp --dport 11 -j MASQUERADE
-A POSTROUTING -p udp --dport 12 -j MASQUERADE --to-ports 500-600
COMMIT
*filter
:seen - [0:0]
-A FORWARD --proto udp --destination-port 13 -j DROP
-A FORWARD -p 17 -m multiport --dport 14,15 --src 10.1/16 -j DROP
-A FORWARD -p udp --dport=16 -s 10.9.0.1,10.1.0.5 -j DROP
-A FORWARD -p udp --dport 17 -s 10.0.0.5/255.0.255.255 -j DROP
-A FORWARD -p udp --dport 18 -m limit --limit 1/s -j DROP
-A FORWARD -p udp --dport 19 -m recent --name a --rcheck -j DROP
-A FORWARD -p udp --dport 20 -m recent --name b --set
-A FORWARD -p udp --dport 20 -m recent --name b --update --hitcount 3 -j DROP
-A FORWARD -p udp --dport 21 -m connlimit --connlimit-above 0 -j DROP
-A FORWARD -p udp --dport 22 -m connlimit --connlimit-above 1 -j DROP
-A FORWARD -p udp --dport 23 -g seen
-A FORWARD -p udp --dport 23: -j DROP
COMMIT
"""


def test_spellings_targets_and_idle_matches(router: Router, tmp_path: Path) -> None:
    router.load(SPELLINGS, 4)
    reading = function(tmp_path, SPELLINGS, sides=SIDES)
    base = "udp,nw_src=10.1.0.5,nw_dst=10.2.0.5,tp_src=555,nw_tos=0x88"
    lines = [f"{base},tp_dst={port}" for port in range(1, 25) if port != 5]
    lines += [f"{base},tp_dst=8,nw_ttl={ttl}" for ttl in (1, 2)]
    packets = [parse_packet(line, HERE) for line in lines]
    for line, sent, came in zip(lines, packets, router.forward(packets), strict=True):
        assert predicted(reading, sent, idle=True) == header(came), line


def test_a_reply_is_translated_back(router: Router, tmp_path: Path) -> None:
    rules = (
        "*nat\n-A POSTROUTING -s 10.1.0.5 -o eth1 -j MASQUERADE\nCOMMIT\n*filter\n:FORWARD DROP\n"
        "-A FORWARD -i eth0 -j ACCEPT\n"
        "-A FORWARD -d 10.1.0.5 -m state --state ESTABLISHED -j ACCEPT\nCOMMIT\n"
    )
    router.load(rules, 4)
    request = parse_packet("udp,nw_src=10.1.0.5,nw_dst=10.2.0.7,tp_src=700,tp_dst=53", HERE)
    reply = parse_packet(
        "udp,nw_src=10.2.0.7,nw_dst=192.0.2.129,tp_src=53,tp_dst=700,ct_state=est|rpl", HERE
    )
    router.forward([request])
    (came,) = router.forward([reply], flush=False)
    assert came is not None
    assert predicted(function(tmp_path, rules, sides=SIDES), reply) == header(came)
