"""Packets that wait in a router for their next hop while the chain's order changes."""

import socket
from contextlib import ExitStack
from dataclasses import replace

from sfc_nfp.lab.bench.scene import until
from sfc_nfp.lab.wiring import END_DEVICE
from sfc_nfp.switch import drain
from sfc_nfp.switch.apply import apply

CHAIN = """
    name: awaited
    moves: []
    functions:
      - {name: router, kind: firewall, mode: routed}
      - {name: fw, kind: iptables, mode: bridged, rules: fw.rules}
"""
RULES = {"fw.rules": "*filter\n-A FORWARD -p udp -m length --length 37 -j DROP\nCOMMIT\n"}


def test_an_answer_during_the_hold_lets_them_out_by_the_old_order(
    write_chain, start_lab, monkeypatch
):
    lab = start_lab(write_chain(CHAIN, RULES))
    lab.apply()
    router, flush, heard = lab.functions["router"].namespace, drain.flush, []
    patient = "for f in /proc/sys/net/ipv4/neigh/*/mcast_solicit; do echo 100 > $f; done"
    router.run("sh", "-c", patient)
    lab.server.namespace.ip([f"link set {END_DEVICE} arp off"])
    lab.forget_neighbours()
    with ExitStack() as stack:
        client, server = (
            stack.enter_context(end.namespace.socket(kind=socket.SOCK_DGRAM))
            for end in (lab.client, lab.server)
        )
        server.bind((str(lab.server.address()), 53))
        server.settimeout(15)
        for text in (b"forbidden", b"allowed"):
            client.sendto(text, server.getsockname())
        until(lambda: "INCOMPLETE" in router.run("ip", "-4", "neigh"), "the router does not ask")

        def answer_meanwhile(*arguments):
            if not heard:
                lab.server.namespace.ip([f"link set {END_DEVICE} arp on"])
                heard.append(server.recv(100))
            return flush(*arguments)

        monkeypatch.setattr(drain, "flush", answer_meanwhile)
        policy = lab.chain.policy
        turned = replace(lab.chain, policy=replace(policy, functions=policy.functions[::-1]))
        apply(lab.switch, turned, force=True)
        client.sendto(b"later", server.getsockname())
        assert [*heard, server.recv(100)] == [b"allowed", b"later"]
