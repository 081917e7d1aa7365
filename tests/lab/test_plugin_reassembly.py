"""Reassembly ahead of the switch's own NAT, against Linux forwarding the same fragments."""

import random
import struct
from collections.abc import Callable, Iterator
from contextlib import closing

import dpkt
import pytest
from plugin_rig import LEFT_MAC, PATIENCE, RIGHT_MAC, Rig, frame, rig_with, tagged

from sfc_nfp.lab.vswitch import Cable
from sfc_nfp.plugin import apps
from sfc_nfp.plugin.apps import Reassembly
from sfc_nfp.plugin.channel import Channel

OUT_MACS = ("02:00:00:00:02:01", "02:00:00:00:02:02")
V6 = {"source": "fd00::1", "destination": "fd01::1"}
PUBLIC = {"ip": "10.0.1.254", "ipv6": "fd01::254"}
DENIED, UNDECIDED, MTU = 23, 24, 1400


@pytest.fixture(scope="module")
def rig() -> Iterator[Rig]:
    with rig_with("left", "right", "function", threads=2) as made:
        inside = made.namespace("nat")
        inside.sysctl({"ipv6/conf/default/disable_ipv6": 0, "ipv6/conf/default/accept_dad": 0})
        inside.sysctl({"ipv4/ip_forward": 1, "ipv6/conf/all/forwarding": 1})
        made.running.connect(
            [Cable("nat-in", inside, "in", RIGHT_MAC), Cable("nat-out", inside, "out", OUT_MACS[0])]
        )
        commands = [f"link set dev out mtu {MTU}"]
        for net, (device, neighbour) in enumerate((("in", LEFT_MAC), ("out", OUT_MACS[1]))):
            for prefix, length in ((f"10.0.{net}.", 24), (f"fd0{net}::", 64)):
                commands.append(f"address add {prefix}254/{length} dev {device}")
                commands.append(f"neighbour add {prefix}1 lladdr {neighbour} dev {device}")
        inside.ip(commands)
        rules = f"*filter\n-A FORWARD -p udp --dport {DENIED} -j DROP\nCOMMIT\n"
        rules += "*nat\n-A POSTROUTING -o out -j MASQUERADE\nCOMMIT\n"
        for program in ("iptables-restore", "ip6tables-restore"):
            inside.run(program, stdin=rules)
        yield made


def from_nat(rig: Rig) -> list[str]:
    out, right = rig.running.ofport("nat-out"), rig.running.ofport("right")
    return [f"in_port={out},{family},ip_frag=yes,actions={right}" for family in PUBLIC]


def offload(rig: Rig, app: Reassembly, function: str = "function") -> Reassembly:
    ring = rig.ring
    route = f"dec_ttl,set_field:{OUT_MACS[0]}->eth_src,set_field:{OUT_MACS[1]}->eth_dst"
    flows = [
        rig.feed("left", app.fragment),
        rig.deliver(app.onward, "right"),
        rig.deliver(app.to_function, function),
        *from_nat(rig),
        f"{apps.receive(app.proxy, ring)},actions=pop_vlan,goto_table:1",
    ]
    for (family, public), udp in zip(PUBLIC.items(), ("udp", "udp6"), strict=True):
        flows += [
            f"table=1,priority=2,{udp},tp_dst={DENIED},actions=drop",
            f"table=1,priority=2,{udp},tp_dst={UNDECIDED},"
            f"actions={apps.send(app.resume_to_function, ring)}",
            f"table=1,priority=1,{family},actions=ct(commit,zone=1,nat(src={public}),table=2)",
            f"table=2,{family},ct_state=+trk-inv,"
            f"actions={route},{apps.send(app.resume_onward, ring)}",
        ]
    rig.program(app, flows)
    return app


def piece(whole: bytes, start: int, end: int, identity: int, ecn: int = 0, df: int = 0) -> bytes:
    if whole[12:14] == b"\x08\0":
        header, data = dpkt.ip.IP(whole[14:34]), whole[34:]
        header.id, header.tos, header.sum, header.data = identity, ecn, 0, b""
        header.df, header.mf, header.offset = df, end < len(data), start // 8
        fields = bytearray(header.pack_hdr())
        fields[2:4] = struct.pack("!H", 20 + len(data[start:end]))
        fields[10:12] = struct.pack("!H", dpkt.in_cksum(bytes(fields)))
        return whole[:14] + bytes(fields) + data[start:end]
    data = whole[54:]
    first = struct.pack("!IHB", 6 << 28 | ecn << 20, 8 + len(data[start:end]), 44)
    extension = struct.pack("!BxHI", whole[20], start | (end < len(data)), identity)
    return whole[:14] + first + whole[21:54] + extension + data[start:end]


def cut(whole: bytes, size: int, identity: int = 1) -> list[bytes]:
    length = len(whole) - (34 if whole[12:14] == b"\x08\0" else 54)
    return [piece(whole, at, at + size, identity) for at in range(0, length, size)]


def random_fragments(chance: random.Random, number: int) -> list[bytes]:
    ipv6 = chance.random() < 0.5
    length = chance.choice((100, 1500, 3000, 3000, 20000)) + chance.randrange(50)
    ports = (10000 + number, chance.choice((80, 80, 80, DENIED)))
    whole = frame(chance.randbytes(length - 8), ports=ports, **(V6 if ipv6 else {}))
    df = chance.random() < 0.2
    sizes = (400, 1000, 1344) if ipv6 or df else (400, 1000, 1472)
    edges = [0]
    while edges[-1] < length:
        edges.append(edges[-1] + (48 if length < 200 else chance.choice(sizes)))
    spans = [(edges[at], edges[at + 1]) for at in range(len(edges) - 1)]
    if chance.random() < 0.5:
        chance.shuffle(spans)
    fault = chance.choice(("none", "none", "duplicate", "overlap", "missing", "unaligned", "ecn"))
    start, end = chance.choice(spans)
    if fault == "missing":
        spans.remove((start, end))
    elif fault in ("duplicate", "overlap", "unaligned"):
        extra = {"duplicate": (start, end), "overlap": (start + 8, end + 8)}
        spans.insert(chance.randrange(len(spans)), extra.get(fault, (start, end + 3)))
    marks = chance.choice(((2, 3), (2, 2, 2, 0), (1, 2))) if fault == "ecn" else (0,)
    return [piece(whole, *span, number + 1, chance.choice(marks), df) for span in spans]


def without_ipv6_id(fragment: bytes) -> bytes:
    """Both sides draw a new one."""
    return fragment if fragment[12:14] == b"\x08\0" else fragment[:58] + fragment[62:]


def test_linux_and_the_switch_forward_the_same_fragments(rig: Rig) -> None:
    chance = random.Random(1)
    datagrams = [random_fragments(chance, number) for number in range(300)]
    datagrams.append(cut(frame(bytes(65000), ports=(9000, 80)), 1376, 9000))

    def observe(port: int, wrap: Callable[[bytes], bytes]) -> list[bytes]:
        # Packet-outs keep their order. From a port, the switch may reorder a datagram's fragments.
        seen = []
        with closing(Channel(rig.switch.rundir / f"{rig.switch.bridge}.mgmt", PATIENCE)) as channel:
            for fragments in datagrams:
                for each in fragments:
                    channel.packet_out(port, wrap(each))
                seen += rig.wires["right"].drain(0.003)
            return sorted(map(without_ipv6_id, seen + rig.wires["right"].drain(1)))

    rig.program(None, from_nat(rig))
    expected = observe(rig.running.ofport("nat-in"), bytes)

    app = offload(rig, Reassembly(mtu=MTU, ticket_timeout_us=2_000_000), "nat-in")
    assert observe(rig.ring, lambda each: tagged(each, app.fragment)) == expected
    counters = rig.counters(app, lambda now: now["denied"] + now["resumed"] == now["proxied"])
    assert 100 < counters["resumed"] < 250
    assert min(counters[name] for name in ("denied", "duplicates", "invalid")) > 5
    assert counters["passed"] == 0


@pytest.mark.parametrize("family", [{}, V6], ids=["IPv4", "IPv6"])
def test_what_the_flows_cannot_judge_reaches_the_function_unchanged(rig: Rig, family: dict) -> None:
    offload(rig, Reassembly())
    whole = frame(bytes(3000), **family)
    protocol_at = 20 if family else 23
    for datagram in (
        frame(bytes(3000), ports=(4000, UNDECIDED), **family),
        whole[:-1] + b"!",
        whole[:protocol_at] + b"\x2f" + whole[protocol_at + 1 :],
    ):
        rig.wires["left"].send(cut(datagram, 1200)[::-1])
        assert sorted(rig.wires["function"].take(3)) == sorted(cut(datagram, 1200))
    assert rig.wires["right"].drain() == []


def test_fragments_leave_by_the_exit_that_their_proxy_took(rig: Rig) -> None:
    app, fragments = Reassembly(exits=2), cut(frame(bytes(3000)), 1200)
    back = apps.send(app.resume_to_exit(1), rig.ring)
    flows = [rig.feed("left", app.fragment), rig.deliver(app.to_exit(1), "function")]
    rig.program(app, [*flows, f"{apps.receive(app.proxy, rig.ring)},actions=pop_vlan,{back}"])
    rig.wires["left"].send(fragments)
    assert sorted(rig.wires["function"].take(3)) == sorted(fragments)


def test_a_full_table_drops_until_its_datagrams_time_out(rig: Rig) -> None:
    app = offload(rig, Reassembly(max_datagrams=4, ipv4_timeout_us=1_000_000))
    whole = frame(bytes(2000))
    rig.wires["left"].send([cut(whole, 1200, identity)[0] for identity in range(6)])
    assert rig.counters(app, lambda now: now["timed_out"] == 4)["table_full"] == 2
    assert rig.wires["right"].drain(0) == []
    rig.wires["left"].send(cut(whole, 1200, 9))
    assert len(rig.wires["right"].take(2)) == 2
