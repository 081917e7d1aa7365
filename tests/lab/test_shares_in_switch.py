"""What `plan --traffic` predicts from a capture, against what the switch counted."""

import select
import socket
from contextlib import ExitStack

import pytest

from nfp_analyzer.capture import stream_packets
from nfp_analyzer.plan import Move
from nfp_analyzer.shares import shares
from sfc_nfp.lab.wiring import END_DEVICE
from sfc_nfp.switch.status import status
from traced import write_pcap

CHAIN = """
name: counted
moves: [{moves}]
functions:
  - name: nat
    kind: iptables
    rules: nat.rules
    interfaces: {{ingress: lan, egress: {{name: wan, address: 192.0.2.1/24}}}}
    authoritative: true
  - name: fw
    kind: iptables
    rules: fw.rules
    interfaces: {{ingress: lan, egress: wan}}
    authoritative: true
"""
FILES = {
    "nat.rules": "*nat\n-A POSTROUTING -o wan -j MASQUERADE\nCOMMIT\n",
    "fw.rules": """
        *filter
        :FORWARD DROP [0:0]
        -A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
        -A FORWARD -p tcp --dport 22 -m recent --rcheck -j DROP
        -A FORWARD -s 192.0.2.1 -p tcp -j ACCEPT
        -A FORWARD -p udp --dport 69 -j DROP
        -A FORWARD ! -p tcp -m ttl --ttl-gt 5 -j ACCEPT
        COMMIT
    """,
}


def converse(lab, stack):
    def opened(end, kind):
        made = stack.enter_context(end.namespace.socket(socket.AF_INET, kind))
        made.settimeout(3)
        return made

    target = str(lab.target())
    for port in (80, 22):
        listener, client = (opened(end, socket.SOCK_STREAM) for end in (lab.server, lab.client))
        listener.bind(("", port))
        listener.listen()
        client.connect((target, port))
        with listener.accept()[0] as server, client:
            for _ in range(port // 4):
                client.send(b"question")
                server.send(server.recv(100))
                assert client.recv(100) == b"question"
    server, client = (opened(end, socket.SOCK_DGRAM) for end in (lab.server, lab.client))
    server.bind(("", 53))
    for port in (53, 69, 53, 69, 53):
        client.sendto(b"question", (target, port))
        if port == 53:
            server.sendto(*server.recvfrom(100))
            assert client.recv(100) == b"question"


@pytest.mark.parametrize("moves", ["offload", "offload, shortcut"])
def test_the_switch_counts_what_was_predicted(write_chain, start_lab, tmp_path, moves):
    lab = start_lab(write_chain(CHAIN.format(moves=moves), FILES))
    planned, frames = lab.apply().plan, []
    with ExitStack() as stack:
        tap = stack.enter_context(lab.client.namespace.socket(socket.AF_PACKET, socket.SOCK_RAW))
        tap.bind((END_DEVICE, 3))
        converse(lab, stack)
        while select.select([tap], [], [], 0.3)[0]:
            frames.append(tap.recv(2048))
    predicted = shares(planned, stream_packets(write_pcap(tmp_path / "client.pcap", frames)))
    lab.vswitch.drop_cached_flows()
    (counted,) = status(lab.switch)

    assert predicted.entered == counted["entered"] > 60
    for expected, function in zip(predicted.functions, counted["functions"], strict=True):
        packets = function["packets"]
        assert expected.moves.get(None, 0) == packets["visited"]
        assert expected.denied == packets["denied"]
        assert expected.moves[Move.OFFLOAD] - expected.denied == packets["offloaded"]
        assert expected.moves.get(Move.SHORTCUT, 0) == packets.get("shortcut", 0)
    assert [(each.function, each.origin.line) for each in predicted.held_back] == [("fw", 4)]
    assert predicted.functions[1].denied == 2
