"""A firewall with `-m recent` before every accept, of which the switch can decide next to nothing.

The shortcut must still keep nearly all the packets of ordinary transfers away from it.
"""

import os
import re
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import pytest

from nfp_analyzer.plan import Move
from sfc_nfp.chain import Chain
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.verify.report import verify
from sfc_nfp.switch.status import status

CORPUS = Path(os.environ.get("SFC_NFP_CORPUS", ""))
CLIENT, SERVER, PORT = "203.0.113.10", "131.159.14.36", 80
CHAIN = """
name: campus
functions:
  - name: fw
    kind: iptables
    rules: fw.rules
    interfaces: {ingress: eth1.110, egress: eth1.96}
    authoritative: true
"""
DOWNLOADS = (2_000, 20_000, 20_000, 100_000, 100_000, 500_000) * 4
"""Bytes in the reply of each connection."""


def generated() -> str:
    rng = Random(1)
    opening = "-m state --state NEW -m tcp --tcp-flags FIN,SYN,RST,ACK SYN"
    vlans = range(96, 126)
    lines = ["*raw", "-A PREROUTING -s 131.159.14.197 -i eth1.96 -j NOTRACK"]
    for end in ("-i eth1.96 -s", "-d"):
        for port in ("--sport", "--dport"):
            lines.append(f"-A PREROUTING {end} 131.159.14.47 -p udp {port} 53 -j NOTRACK")
    lines += ["COMMIT", "*filter", ":FORWARD ACCEPT [0:0]", ":LOG_DROP - [0:0]"]
    lines += [f":{kind}_{vlan} - [0:0]" for kind in ("ranges", "filter") for vlan in vlans]
    lines += [
        "-A FORWARD -m state --state RELATED,ESTABLISHED,UNTRACKED -j ACCEPT",
        "-A FORWARD -m recent --update --seconds 60 --name banned -j LOG_DROP",
        f"-A FORWARD -p tcp {opening} --dport 22 -m recent --update --hitcount 20 -j LOG_DROP",
        f"-A FORWARD -p tcp {opening} --dport 22 -m recent --set",
    ]
    for vlan in vlans:
        network = f"131.159.{vlan - 82}"
        lines += [
            f"-A FORWARD -i eth1.{vlan} -j ranges_{vlan}",
            f"-A ranges_{vlan} -s {network}.0/24 -j RETURN",
            f"-A ranges_{vlan} -j LOG_DROP",
            f"-A FORWARD -d {network}.0/24 -o eth1.{vlan} -j filter_{vlan}",
        ]
        ports = (22, 22, *rng.choices((25, 80, 443), k=38))
        services = [(rng.randrange(2, 250), port) for port in ports]
        lines += [
            f"-A filter_{vlan} -d {network}.{host} -p tcp {opening} --dport {port} -j ACCEPT"
            for host, port in [*services, (36, PORT)]
        ]
    lines += [
        "-A FORWARD -o eth1.110 -j ACCEPT",
        "-A FORWARD -m limit --limit 100/min -j REJECT",
        "-A FORWARD -j LOG_DROP",
        '-A LOG_DROP -m limit --limit 100/min -j LOG --log-prefix "dropped: "',
        "-A LOG_DROP -j DROP",
    ]
    return "\n".join([*lines, "COMMIT\n"])


def tum_2015() -> str:
    if not CORPUS.name:
        pytest.skip("SFC_NFP_CORPUS is not set")
    text = (CORPUS / "iptables/tum-2015.rules").read_text()
    return re.sub(r"XX(:XX){5}", "02:00:00:00:00:99", text)


def download(lab: Lab) -> None:
    def serve(listener: socket.socket) -> None:
        for size in DOWNLOADS:
            with listener.accept()[0] as connection:
                connection.settimeout(10)
                connection.recv(100)
                connection.sendall(bytes(size))

    with (
        lab.server.namespace.socket(socket.AF_INET, socket.SOCK_STREAM) as listener,
        ThreadPoolExecutor(1) as pool,
    ):
        listener.settimeout(10)
        listener.bind((SERVER, PORT))
        listener.listen()
        served = pool.submit(serve, listener)
        for size in DOWNLOADS:
            with lab.client.namespace.socket(socket.AF_INET, socket.SOCK_STREAM) as client:
                client.settimeout(10)
                client.connect((SERVER, PORT))
                client.sendall(b"GET / HTTP/1.0\r\n\r\n")
                with client.makefile("rb") as reply:
                    assert len(reply.read()) == size
        served.result()


def received(lab: Lab) -> int:
    """IPv4 packets, as the firewall itself counts them."""
    snmp = lab.functions["fw"].namespace.run("cat", "/proc/net/snmp").split("\n")
    return int(dict(zip(snmp[0].split(), snmp[1].split(), strict=True))["InReceives"])


@pytest.mark.parametrize("rules", [generated, tum_2015])
def test_transfers_pass_it_by(
    rules: Callable[[], str], write_chain: Callable[..., Chain], start_lab: Callable[..., Lab]
) -> None:
    lab = start_lab(write_chain(CHAIN, {"fw.rules": rules()}), client=[CLIENT], server=[SERVER])
    lab.apply()
    before = received(lab)
    download(lab)
    (chain,) = status(lab.switch)
    visited, entered = received(lab) - before, chain["entered"]
    print(f"{visited} of {entered} packets visited it; {1 - visited / entered:.1%} did not")
    assert len(DOWNLOADS) <= visited <= entered / 10

    report = verify(lab)
    assert (report.packet_differences, report.differences) == ([], 0)
    assert report.serial.run.delivered > 20
    assert report.moves[Move.SHORTCUT] > 0
