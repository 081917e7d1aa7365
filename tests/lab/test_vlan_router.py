"""An offloaded router with tagged interfaces. The test plays the router's own frames."""

import socket
from contextlib import ExitStack

import pytest
from wire import CLIENT, SERVER, datagram, udp

from sfc_nfp.lab.namespace import Namespace
from sfc_nfp.lab.vswitch import Cable
from sfc_nfp.switch.apply import apply

HOST, GATEWAY, ROUTER = (bytes([2, 0, 0, 0, 0, n]) for n in (1, 2, 3))
PACKET_AUXDATA = 263, 8
CHAIN = """
    name: vlans
    ports: {ingress: in, egress: out}
    functions:
      - name: fw
        kind: iptables
        rules: fw.rules
        authoritative: true
        ports: {ingress: fw-in, egress: fw-out}
        interfaces:
          ingress:
            - {name: lan.10, vlan: 10, routes: [10.1.0.0/24]}
            - {name: lan.20, vlan: 20, routes: [10.2.0.0/24]}
          egress:
            - {name: wan, routes: [203.0.113.0/24]}
            - {name: wan.30, vlan: 30, routes: [198.51.100.0/24]}
"""
RULES = """
    *filter
    :FORWARD DROP [0:0]
    -A FORWARD -m state --state ESTABLISHED -j ACCEPT
    -A FORWARD -i lan.10 -o wan.30 -j ACCEPT
    COMMIT
"""


@pytest.fixture
def send(bare_switch, write_chain):
    with ExitStack() as stack:
        space = stack.enter_context(Namespace("ends"))
        space.sysctl({"ipv6/conf/default/disable_ipv6": 1})
        names = "in", "out", "fw-in", "fw-out"
        bare_switch.connect(Cable(name, space, name) for name in names)
        apply(bare_switch.switch, write_chain(CHAIN, {"fw.rules": RULES}))
        wire = stack.enter_context(space.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3)))
        wire.setsockopt(*PACKET_AUXDATA, 1)
        wire.settimeout(0.3)

        def sent(port, to, source, vlans, packet):
            """Where it comes out: port, VLAN, MACs and TTL."""
            bare_switch.drop_cached_flows()
            tags = b"".join(b"\x81\x00" + each.to_bytes(2) for each in vlans)
            wire.sendto(to + source + tags + b"\x08\x00" + packet, (port, 0))
            try:
                frame, [(_, _, aux)], _, (device, *_) = wire.recvmsg(2048, 64)
            except TimeoutError:
                return None
            return device, int.from_bytes(aux[16:18], "little"), frame[:6], frame[6:12], frame[22]

        yield sent


def test_tags_are_learned_matched_and_changed(send):
    assert udp().source == CLIENT and udp().destination == SERVER
    first, second = udp(source_port=1), udp(source_port=2)
    assert send("in", ROUTER, HOST, [10], datagram(first))[:2] == ("fw-in", 10)
    assert send("fw-out", GATEWAY, ROUTER, [30], datagram(first))[:2] == ("out", 30)
    assert send("fw-in", HOST, ROUTER, [10], datagram(first.answer()))[:2] == ("in", 10)
    send("fw-in", HOST, ROUTER, [20], datagram(udp(CLIENT + 65536).answer()))

    assert send("in", ROUTER, HOST, [10], datagram(second)) == ("out", 30, GATEWAY, ROUTER, 63)
    assert send("out", ROUTER, GATEWAY, [30], datagram(second.answer())) == (
        "in",
        10,
        HOST,
        ROUTER,
        63,
    )
    assert send("in", ROUTER, HOST, [20], datagram(udp(source_port=3))) is None
    assert send("in", ROUTER, HOST, [10, 99], datagram(udp(source_port=4)))[:2] == ("fw-in", 10)
    assert send("in", ROUTER, HOST, [11], datagram(udp(source_port=5)))[:2] == ("fw-in", 11)
