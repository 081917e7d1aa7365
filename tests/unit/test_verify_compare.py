"""What `verify` lets differ between two runs, and above all what it does not."""

from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path
from random import Random

import dpkt
import pytest

from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import Direction, Field, Protocol
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.plan import Policy
from sfc_nfp import chainfile
from sfc_nfp.lab.ids import Alert
from sfc_nfp.lab.verify import packets
from sfc_nfp.lab.verify.compare import Comparison, Freedom
from sfc_nfp.lab.verify.packets import Flow, Header
from sfc_nfp.lab.verify.player import Arrival, Run, Transcript
from sfc_nfp.lab.verify.signatures import Bait, bait
from sfc_nfp.lab.verify.voice import Peer, Voice, conversation_of

SENT = Flow(ip_address("10.1.0.10"), ip_address("198.51.100.10"), Protocol.UDP, 20000, 53)
SENT6 = replace(SENT, source=ip_address("fd00:1::10"), destination=ip_address("2001:db8:2::10"))
IDENT = 7


@pytest.fixture(scope="module")
def freedom(tmp_path_factory: pytest.TempPathFactory) -> Freedom:
    folder: Path = tmp_path_factory.mktemp("nat")
    (folder / "nat.rules").write_text(
        "*nat\n"
        "-A POSTROUTING -p udp --dport 123 -j SNAT --to-source 192.0.2.2:4000-4999\n"
        "-A POSTROUTING -j SNAT --to-source 192.0.2.1\n"
        "COMMIT\n"
    )
    chain = folder / "chain.yaml"
    chain.write_text("{name: c, functions: [{name: nat, kind: iptables, rules: nat.rules}]}")
    return Freedom(chainfile.load(chain).policy)


def datagram(
    port: int = 20000,
    source: str = "192.0.2.1",
    payload: bytes = b"data",
    ident: int = IDENT,
    to: int = 53,
) -> bytes:
    flow = replace(SENT, source=ip_address(source), source_port=port, destination_port=to)
    return packets.whole(flow, packets.udp(flow, payload), ident)


def run_of(*arrived: bytes | Arrival, alerts: tuple[Alert, ...] = ()) -> Run:
    transcript = Transcript([datagram(source=str(SENT.source))], idents={IDENT})
    transcript.arrivals[Direction.FORWARD].extend(
        Arrival(each) if isinstance(each, bytes) else each for each in arrived
    )
    return Run([Transcript(), transcript], list(alerts))


def flipped(packet: bytes, at: int, bit: int = 1) -> bytes:
    return packet[:at] + bytes([packet[at] ^ bit]) + packet[at + 1 :]


def pieces(ident: int) -> list[bytes]:
    return packets.fragments(SENT6, packets.udp(SENT6, bytes(range(60))), ident, 24)


A, B = datagram(payload=b"aaaa"), datagram(payload=b"bbbb")
CASES: dict[str, tuple[list[bytes], list[bytes | Arrival], list[str]]] = {
    "the same": ([A, B], [A, B], []),
    "lost": ([A, B], [B], ["missing"]),
    "duplicated": ([A], [A, A], ["extra"]),
    "swapped": ([A, B], [B, A], ["reordered"]),
    "sent to another MAC": ([A], [Arrival(A, "another host's MAC address")], ["changed"]),
    "a taken port, replaced by another": ([datagram(61000)], [datagram(20001)], []),
    "a free port, not kept": ([datagram(20000)], [datagram(20001)], ["changed"]),
    "a port within the rule's range": (
        [datagram(4001, "192.0.2.2")],
        [datagram(4999, "192.0.2.2")],
        [],
    ),
    "a port outside the rule's range": (
        [datagram(4001, "192.0.2.2")],
        [datagram(5000, "192.0.2.2")],
        ["changed"],
    ),
    "the responder's port": ([datagram(to=5353)], [datagram(to=5354)], ["changed"]),
    "two hosts on one port": (
        [datagram(20000), datagram(61000)],
        [datagram(20000)] * 2,
        ["changed"],
    ),
    "a port that changes midway": (
        [datagram(61000)] * 2,
        [datagram(20001), datagram(20002)],
        ["changed"],
    ),
    "our IP ID changed": ([datagram()], [datagram(ident=8)], ["changed"]),
    "a function's own IP ID": ([datagram(ident=500)], [datagram(ident=600)], []),
    "fragments numbered by a function": (pieces(500), [*pieces(600)[::-1]], []),
    "fragments that do not fit together": (
        pieces(500),
        [*pieces(600)[:2], pieces(601)[2]],
        ["changed"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_differences(case: str, freedom: Freedom) -> None:
    serial, planned, kinds = CASES[case]
    found = Comparison(run_of(*serial), run_of(*planned), freedom).differences
    assert [each.kind for each in found] == kinds


def test_no_bit_hides_behind_another_port_and_ip_id(freedom: Freedom) -> None:
    serial, planned = datagram(61000, ident=500), datagram(20001, ident=600)
    assert not Comparison(run_of(serial), run_of(planned), freedom).differences
    for at in range(len(planned)):
        for bit in range(8):
            damaged = run_of(flipped(planned, at, 1 << bit))
            assert Comparison(run_of(serial), damaged, freedom).differences, (at, bit)


def test_a_range_binds_only_the_protocol_of_its_rule(freedom: Freedom) -> None:
    address = ip_address("192.0.2.2")
    assert not freedom.allows(address, Protocol.UDP, 4500, 61000, was_taken=True)
    assert freedom.allows(address, Protocol.ICMP, 4500, 61000, was_taken=True)


def test_with_no_nat_no_port_may_differ() -> None:
    serial, planned = run_of(datagram(61000)), run_of(datagram(20001))
    assert Comparison(serial, planned, Freedom(Policy("c", ()))).differences


def test_lost_fragments_are_excused_but_leaked_ones_are_not(freedom: Freedom) -> None:
    assert not Comparison(run_of(A), run_of(), freedom, may_be_lost={1}).differences
    assert Comparison(run_of(), run_of(A), freedom, may_be_lost={1}).differences


def test_alerts_follow_the_port_that_the_nat_chose(freedom: Freedom) -> None:
    alert = Alert("ids", 1, "udp", "192.0.2.1", 61000, "198.51.100.10", 53)
    moved, other = alert._replace(source_port=20001), alert._replace(sid=2)
    serial = run_of(datagram(61000), alerts=(alert, alert))
    compared = Comparison(serial, run_of(datagram(20001), alerts=(moved, other)), freedom)
    assert (compared.missing_alerts, compared.extra_alerts) == ({alert: 1}, {other: 1})


@pytest.mark.parametrize("base", [SENT, SENT6], ids=["IPv4", "IPv6"])
def test_packets_agree_with_dpkt_and_keep_their_mark(base: Flow) -> None:
    random = Random(1)
    for _ in range(100):
        protocol = random.choice((Protocol.TCP, Protocol.UDP, base.family.icmp))
        port = random.randrange(65536)
        flow = Flow(base.source, base.destination, protocol, port, port, random.randrange(256), 9)
        voice, payload = Voice(random.randint(1, 20_000)), random.randbytes(random.randrange(99))
        packet = voice.datagram(flow, payload)
        if protocol == Protocol.TCP:
            packet = Peer(voice, flow, opener=random.random() < 0.5).segment("ack", payload)
        twin = (dpkt.ip.IP if base is SENT else dpkt.ip6.IP6)(packet)
        twin.sum = twin.data.sum = 0
        assert bytes(twin) == packet
        header = Header(packet)
        assert (header.flow, conversation_of(header)) == (flow, voice.number)
        assert parse_packet(str(header), Origin("shown"))[
            Field.NW_TOS if flow.tos else Field.NW_TTL
        ] == (flow.tos or 9)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (r'content:"a|20 3B|b\"c";', Bait(b'a ;b"c', False)),
        ('flow:from_server; content:"x"; offset:2; content:"y"; distance:1;', Bait(b"..x.y", True)),
        ('content:"x",offset 1; content:!"y";', Bait(b".x", False)),
        ('content:"x"; offset:99999999999;', None),
        ("dsize:>100;", None),
    ],
)
def test_bait(options: str, expected: Bait | None) -> None:
    assert bait(f"alert tcp any any -> any any ({options} sid:1;)") == expected
