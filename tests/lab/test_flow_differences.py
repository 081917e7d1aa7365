"""An update hands ovs-ofctl only the rules' flows that may differ, and so does a deletion."""

import pytest

from sfc_nfp.lab.vswitch import BRIDGE, SwitchOptions, vswitch
from sfc_nfp.switch.apply import apply, delete
from sfc_nfp.switch.client import Switch

CHAIN = """
name: {0}
ports: {{ingress: {0}-near, egress: {0}-far}}
moves: [offload]
functions:
  - name: fw
    kind: iptables
    mode: bridged
    rules: fw.rules
    ipsets: fw.ipset
    authoritative: true
    ports: {{ingress: {0}-in, egress: {0}-out}}
"""
RULES = """
-A FORWARD -p tcp --dport 22 -m set ! --match-set listed src -j DROP
-A FORWARD -p tcp --dport 80 -m set --match-set listed src -j {}
-A FORWARD -p tcp --dport 81 -j DROP
"""


@pytest.fixture(scope="module")
def switch():
    with vswitch(SwitchOptions(plugin=False)) as made:
        names = (f"{chain}-{port}" for chain in "ab" for port in ("near", "far", "in", "out"))
        adding = (f"-- add-port {BRIDGE} {n} -- set Interface {n} type=internal" for n in names)
        made.switch.vsctl(*" ".join(adding).split())
        yield made.switch


def passes(switch, source, port):
    packet = f"in_port=a-near,tcp,nw_src={source},nw_dst=192.0.2.1,tcp_dst={port},nw_ttl=9"
    steps = switch.appctl("ofproto/trace", BRIDGE, f"{packet},tcp_flags=syn")
    return "Datapath actions: drop" not in steps


def test_a_long_set_is_updated_and_deleted(switch, write_chain, monkeypatch):
    def applied(name, first, verdict):
        members = (f"add listed 10.{n // 100}.{n % 100}.1\n" for n in range(first, first + 2000))
        files = {"fw.ipset": "create listed hash:ip\n" + "".join(members)}
        chain = write_chain(CHAIN.format(name), files | {"fw.rules": RULES.format(verdict)})
        return apply(switch, chain).difference

    applied("b", 0, "DROP")
    others = switch.total("flow")
    applied("a", 0, "DROP")
    sources = "10.0.0.1", "10.20.0.1"
    assert [passes(switch, s, p) for s in sources for p in (22, 80)] == [True, False, False, True]

    compared, diff_flows = [], Switch.diff_flows

    def counting(self, *paths):
        compared.extend(path.read_text().count("\n") for path in paths)
        return diff_flows(self, *paths)

    monkeypatch.setattr(Switch, "diff_flows", counting)
    assert not applied("a", 0, "DROP")
    moved = applied("a", 1, "DROP")
    assert (len(moved.added), len(moved.removed)) == (1, 1)
    assert [passes(switch, s, p) for s in sources for p in (22, 80)] == [False, True, True, False]
    assert len(applied("a", 1, "ACCEPT").added) == 1
    assert passes(switch, "10.20.0.1", 80)
    delete(switch, "a")
    assert switch.total("flow") == others
    assert 0 < max(compared) < 500
