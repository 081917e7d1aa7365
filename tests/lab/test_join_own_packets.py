"""A NAT in a join can speak for itself, and no copy can pass for its own packet."""

import socket
from contextlib import ExitStack

import pytest
from wire import CLIENT, IN_KERNEL, SERVER, Wire, datagram, udp

from sfc_nfp.switch.status import status

CHAIN = """
    name: joined
    moves: [join]
    functions:
      - {name: reader, kind: probe, max_lag: 0}
      - name: nat
        KEYS
        interfaces: {egress: {name: eth1, address: 192.0.2.1/24}}
"""
RULES = {"nat.rules": "*nat\n-A POSTROUTING -o eth1 -j SNAT --to-source 192.0.2.1\nCOMMIT\n"}
KNOWN = {"rules": "kind: iptables\n        rules: nat.rules\n        authoritative: true"}
KNOWN["role"] = "kind: nat"


@pytest.mark.parametrize(("known_by", "forkable"), [("rules", 3), ("role", 4)])
def test_a_nat_in_a_join_is_heard(write_chain, start_lab, known_by, forkable):
    chain = write_chain(CHAIN.replace("KEYS", KNOWN[known_by]), RULES)
    lab = start_lab(chain, client=[str(CLIENT)], server=[str(SERVER)])
    plan = lab.apply().plan
    assert [each.speaks for each in plan.hops[0].branches] == [False, known_by == "role"]
    with ExitStack() as stack:
        own = stack.enter_context(
            lab.functions["nat"].namespace.socket(socket.AF_INET, socket.SOCK_DGRAM)
        )
        server = stack.enter_context(lab.server.namespace.socket(socket.AF_INET, socket.SOCK_DGRAM))
        server.bind((str(SERVER), 53))
        for each in (own, server):
            each.settimeout(30)
        own.sendto(b"question", server.getsockname())
        server.sendto(b"answer", server.recvfrom(100)[1])
        assert own.recv(100) == b"answer"

        wire = Wire(lab, stack, IN_KERNEL)
        for ttl in (63, 64, 65, 66):
            sent = datagram(udp(ttl=ttl))
            [arrived] = wire.out(sent)
            assert (arrived.data[4:6], arrived.data[8]) == (sent[4:6], ttl - 1)
    join = status(lab.switch)[0]["apps"]["reader/join/forward"]
    assert (join["released"], join["unmatched"]) == (forkable, 0)
