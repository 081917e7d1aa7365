"""`kind: conntrack`, on crafted packets."""

from contextlib import ExitStack
from dataclasses import replace

import pytest
from wire import ACK, CLIENT, FIN, IN_KERNEL, RST, SERVER, SYN, Wire, datagram, pieces, segment, udp

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Protocol
from sfc_nfp import chainfile
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.verify import packets
from sfc_nfp.lab.verify.packets import Flow

CHAIN = """
name: tracked
functions:
  - name: filter
    kind: conntrack
    params: {forward: [tcp, "udp,tp_dst=53", icmp, "ip,nw_proto=47"], reverse: "tcp,tp_dst=22"}
"""


@pytest.fixture(scope="module")
def wire(tmp_path_factory):
    path = tmp_path_factory.mktemp("conntrack") / "chain.yaml"
    path.write_text(CHAIN)
    with Lab(chainfile.load(path)) as lab, ExitStack() as stack:
        lab.apply()
        yield Wire(lab, stack, IN_KERNEL)


def icmp(flow, kind, rest=0, quote=b""):
    flow = flow.as_icmp()
    return packets.whole(flow, packets.icmp(flow, kind, 0, rest, quote), 1)


def test_only_a_syn_opens_a_connection(wire):
    there = replace(udp(port=80), protocol=Protocol.TCP)
    back = there.answer()
    assert not wire.out(*(segment(there, each) for each in (ACK, ACK, RST, SYN | FIN, SYN | ACK)))
    assert not wire.back(segment(back, SYN | ACK, 500, 101), segment(back, SYN))
    assert wire.out(segment(there, SYN))
    assert wire.back(segment(back, SYN | ACK, 500, 101))
    assert not wire.out(segment(there, 0, 101), segment(there, ACK, 101, 10**9))
    assert wire.out(segment(there, ACK, 101, 501))
    assert wire.back(segment(replace(back, destination_port=22), SYN))


def test_fragments_are_judged_as_their_datagram(wire):
    assert not wire.out(*pieces(udp(port=54)), datagram(udp(port=54)))
    assert not wire.back(*pieces(udp().answer()))
    assert len(wire.out(*pieces(udp()))) == 3
    assert len(wire.back(*pieces(udp().answer()))) == 3


def test_an_error_needs_its_connection(wire):
    flow = udp(source_port=5001)
    error = icmp(flow.answer(), 3, quote=datagram(flow))
    assert not wire.back(error)
    assert wire.out(datagram(flow))
    assert wire.back(error)


def test_sctp_is_not_known_by_its_ports(write_chain):
    write_chain(CHAIN.replace("udp,tp_dst=53", "sctp"))
    with pytest.raises(InputError, match=r"chain.yaml:5: .*SCTP"):
        write_chain(CHAIN.replace("udp,tp_dst=53", "sctp,tp_dst=2905"))


def test_pings_and_other_protocols(wire):
    there, back = Flow(CLIENT, SERVER, 47), Flow(SERVER, CLIENT, 47)
    assert not wire.back(icmp(back, 8, 1 << 16), icmp(back, 0, 1 << 16))
    assert wire.out(icmp(there, 8, 1 << 16))
    assert len(wire.back(icmp(back, 0, 2 << 16), icmp(back, 0, 1 << 16))) == 1
    assert not wire.back(packets.whole(back, bytes(8), 1))
    assert not wire.out(packets.whole(replace(there, protocol=50), bytes(8), 1))
    assert wire.out(packets.whole(there, bytes(8), 1))
    assert wire.back(packets.whole(back, bytes(8), 1))
