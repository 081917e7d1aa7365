"""The largest chains that a file may hold, against what the switch allows one packet."""

import re

import pytest

from nfp_analyzer.plan import Move
from sfc_nfp.lab.vswitch import BRIDGE, vswitch
from sfc_nfp.switch.apply import apply, delete

PORTS = ["near", "far", *(f"{side}{n}" for n in range(16) for side in ("in", "out"))]


@pytest.fixture(scope="module")
def running():
    with vswitch() as made:
        adding = (f"-- add-port {BRIDGE} {n} -- set Interface {n} type=internal" for n in PORTS)
        made.switch.vsctl(*" ".join(adding).split())
        yield made


def rules(returns):
    """The test's packet returns from every one of the chains."""
    lines = ["*filter", *(f":c{n} -" for n in range(returns))]
    for n in range(returns):
        lines += [f"-A FORWARD -j c{n}", f"-A c{n} -p udp --dport 1:{100 + n} -j RETURN"]
        lines += [f"-A c{n} -p udp --sport {n + 1} -j DROP"]
    return "\n".join([*lines, "-A FORWARD -s 192.0.2.9 -j DROP", "COMMIT", ""])


def chain(count, forks):
    lines = ["name: long", "ports: {ingress: near, egress: far}", "functions:"]
    keys = "kind: iptables, rules: fw.rules, mode: bridged, authoritative: true"
    lines += [
        f"  - {{name: f{n}, {keys}, ports: {{ingress: in{n}, egress: out{n}}}}}"
        for n in range(count)
    ]
    if forks:
        lines += [
            "edges:",
            "  - {from: ingress, to: f0}",
            f"  - {{from: f{count - 1}, to: egress}}",
        ]
        for n in range(count - 1):
            lines += [f"  - {{from: f{n}, to: f{n + 1}, filter: not dst host 10.0.0.{n}}}"]
            lines += [f"  - {{from: f{n}, to: drop}}"]
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("count", "forks", "returns", "offloaded"),
    [(16, False, 32, True), (15, True, 11, True), (15, True, 32, False)],
)
def test_no_packet_runs_out_of_searches(running, write_chain, count, forks, returns, offloaded):
    change = apply(running.switch, write_chain(chain(count, forks), {"fw.rules": rules(returns)}))
    try:
        packet = "in_port=near,udp,nw_src=10.1.0.1,nw_dst=10.2.0.1,udp_src=999,udp_dst=53,nw_ttl=9"
        steps = running.switch.appctl("ofproto/trace", BRIDGE, packet)
    finally:
        delete(running.switch, "long")
    assert "Translation failed" not in steps
    outputs = re.findall(r"^ +output:(\d+)", steps, re.M)
    assert outputs == [str(running.ofport("far" if offloaded else "in0"))]
    assert {Move.OFFLOAD in hop.used for hop in change.plan.hops} == {offloaded}
