"""The lab builds what a chain file says: real sockets talk through each kind of function."""

import socket
import sys
from collections.abc import Callable
from ipaddress import ip_address

import pytest

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Family
from nfp_analyzer.plan import Move
from sfc_nfp.chain import Chain
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.vswitch import SwitchOptions

ADDRESS_FAMILY = {Family.IPV4: socket.AF_INET, Family.IPV6: socket.AF_INET6}
SIGNATURE = 'alert udp any any -> any any (msg:"x"; content:"bait"; sid:7;)\n'
StartLab = Callable[..., Lab]
WriteChain = Callable[..., Chain]


def exchange(
    lab: Lab, port: int, family: Family = Family.IPV4, payload: bytes = b"bait", wait: float = 5
) -> str | None:
    """Echo a datagram. Returns the address from which the server saw it come, if it did."""
    kind = ADDRESS_FAMILY[family], socket.SOCK_DGRAM
    with lab.server.namespace.socket(*kind) as server, lab.client.namespace.socket(*kind) as client:
        server.bind((str(lab.server.address(family)), port))
        server.settimeout(wait)
        client.settimeout(wait)
        client.connect((str(lab.target(family)), port))
        client.send(payload)
        try:
            received, sender = server.recvfrom(65536)
        except TimeoutError:
            return None
        server.sendto(received, sender)
        assert client.recv(65536) == payload
        return str(sender[0])


@pytest.mark.parametrize("moves", [(), tuple(Move)], ids=["serial", "plan"])
def test_neighbours_are_found_across_the_chain(edge_lab: Lab, moves: tuple[Move, ...]) -> None:
    edge_lab.apply(edge_lab.variant(moves=moves))
    edge_lab.forget_neighbours()
    assert exchange(edge_lab, 53) == "192.0.2.1"
    assert exchange(edge_lab, 53, Family.IPV6) == "2001:db8:1::1"
    assert exchange(edge_lab, 54, wait=0.2) is None
    neighbours = edge_lab.client.namespace.run("ip", "neighbour")
    assert "10.1.0.1 " in neighbours and "PERMANENT" not in neighbours


def test_reset_forgets_connections_and_alerts(edge_lab: Lab) -> None:
    edge_lab.apply(edge_lab.serial())
    edge_lab.reset()
    firewall = edge_lab.functions["fw"].namespace
    assert exchange(edge_lab, 53, payload=b"\x07malware\x07example\x00")
    (alert,) = edge_lab.alerts(final=True)
    assert (alert.sid, alert.source, alert.destination_port) == (1000005, "192.0.2.1", 53)
    assert "dport=53" in firewall.run("conntrack", "-L")
    edge_lab.reset()
    assert (edge_lab.alerts(), firewall.run("conntrack", "-L")) == ([], "")


def test_a_variant_may_leave_functions_out(edge_lab: Lab) -> None:
    edge_lab.apply(edge_lab.variant(only=()))
    assert exchange(edge_lab, 54) == "10.1.0.10"
    edge_lab.apply(edge_lab.variant(only=["nat"], moves=()))
    assert exchange(edge_lab, 54) == "192.0.2.1"


def test_ends_get_addresses_that_the_rules_admit(
    start_lab: StartLab, write_chain: WriteChain
) -> None:
    chain = write_chain(
        """
        name: published
        classifier: ip,nw_src=172.16.5.0/24
        functions:
          - {name: nat, kind: iptables, rules: nat.sh, interfaces: {ingress: up, egress: down}}
        """,
        {
            "nat.sh": """
            iptables -P FORWARD DROP
            iptables -w -t nat -A PREROUTING -i up -d 203.0.113.7 -j DNAT --to-destination 10.9.0.5
            iptables -t nat -A POSTROUTING -o down -j MASQUERADE
            iptables -A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT
            iptables -A FORWARD -d 10.9.0.5 -p udp --dport 7 -m comment --comment 'a b' -j ACCEPT
            """
        },
    )
    lab = start_lab(chain)
    ends = lab.client.address(), lab.target(), lab.server.address()
    assert tuple(map(str, ends)) == ("172.16.5.10", "203.0.113.7", "10.9.0.5")
    lab.apply(lab.serial())
    assert exchange(lab, 7) == str(lab.chain.policy.functions[0].sides.egress[0].addresses[0].ip)
    assert exchange(lab, 8, wait=0.2) is None
    assert Lab(chain, client=["172.16.5.99"]).endpoints[Family.IPV4].client == ip_address(
        "172.16.5.99"
    )
    with pytest.raises(InputError, match="unicast"):
        Lab(chain, server=["224.0.0.1"])


def test_every_kind_of_function_with_jumbo_frames(
    start_lab: StartLab, write_chain: WriteChain
) -> None:
    chain = write_chain(
        f"""
        name: zoo
        moves: []
        functions:
          - {{name: tap, kind: snort, rules: ids.rules, mode: tap}}
          - {{name: router, kind: snort, rules: ids.rules, mode: routed}}
          - {{name: wire, kind: dpi}}
          - name: fw
            kind: iptables
            rules: fw.rules
            mode: bridged
            interfaces: {{ingress: br5, egress: br5}}
          - {{name: own, lab: {{command: [{sys.executable}, relay.py]}}}}
        """,
        {
            "ids.rules": SIGNATURE,
            "fw.rules": "*filter\r\n-A FORWARD -i br5 -p udp --dport 9 -j DROP\r\nCOMMIT",
            "relay.py": """
            import os, select, socket
            ports = [socket.socket(socket.AF_PACKET, socket.SOCK_RAW) for _ in range(2)]
            for port, side in zip(ports, ("LAB_INGRESS", "LAB_EGRESS")):
                port.bind((os.environ[side], 3))
            while True:
                for port in select.select(ports, [], [])[0]:
                    ports[port is ports[0]].send(port.recv(65536))
            """,
        },
    )
    lab = start_lab(chain, SwitchOptions(mtu=9000))
    lab.apply()
    for family in Family:
        assert exchange(lab, 7, family, b"bait".ljust(8900)) == str(lab.client.address(family))
    assert exchange(lab, 9, payload=b"plain", wait=0.3) is None
    assert sorted(each.function for each in lab.alerts(final=True)) == ["router"] * 4 + ["tap"] * 4


def test_rules_that_the_kernel_refuses_name_their_file(write_chain: WriteChain) -> None:
    chain = write_chain(
        "{name: c, functions: [{name: fw, kind: iptables, rules: fw.rules}]}",
        {"fw.rules": "*filter\n-A FORWARD -m set --match-set absent src -j DROP\nCOMMIT\n"},
    )
    with pytest.raises(InputError, match=r"fw\.rules: .*absent"), Lab(chain):
        pass
