"""`apply`, `status` and `delete` as an operator runs them, on a switch with bare ports."""

import json
import os
import re
import subprocess
import sys

import pytest

from sfc_nfp import chainfile
from sfc_nfp.lab.vswitch import vswitch
from sfc_nfp.openflow.pipeline import Table
from sfc_nfp.switch.apply import apply
from sfc_nfp.switch.client import SwitchError

PORTS = ["up", "web", "db", *(f"{name}-{side}" for name in "abc" for side in ("in", "out"))]
FIREWALL = (
    "*filter\n:FORWARD DROP [0:0]\n-A FORWARD -m state --state NEW -p udp -j ACCEPT\nCOMMIT\n"
)


@pytest.fixture(scope="module")
def running():
    with vswitch() as made:
        for name in PORTS:
            made.switch.vsctl(
                "add-port", "br-nfp", name, "--", "set", "Interface", name, "type=internal"
            )
        yield made


class Operator:
    def __init__(self, running, folder):
        self.switch, self.folder = running.switch, folder
        self.names = {running.ofport(name): name for name in [*PORTS, "nfp-ring"]}
        (folder / "fw.rules").write_text(FIREWALL)

    def chain(self, name, *functions, ends="up, egress: web", keys=""):
        lines = [f"name: {name}", f"ports: {{ingress: {ends}}}", keys, "functions:"]
        for each in functions:
            place, _, more = each.partition(" ")
            ports = f"ports: {{ingress: {place}-in, egress: {place}-out}}"
            lines.append(f"  - {{name: {place}, {ports}, {more}}}")
        path = self.folder / f"{name}.yaml"
        path.write_text("\n".join(lines))
        return path

    def run(self, *args, rundir=None):
        environment = {**os.environ, "OVS_RUNDIR": str(rundir or self.switch.rundir)}
        command = [sys.executable, "-m", "sfc_nfp", *map(str, args)]
        return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)

    def json(self, *args):
        done = self.run(*args, "--format", "json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def refused(self, *args, rundir=None):
        before = self.state()
        done = self.run(*args, rundir=rundir)
        assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
        assert self.state() == before
        return done.stderr

    def state(self):
        return (
            sorted(self.switch.ofctl("dump-flows", "--no-stats").splitlines()),
            self.switch.ofctl("dump-groups").splitlines()[1:],
            self.switch.vsctl("--columns=external_ids,fail_mode", "list", "Bridge"),
            self.switch.vsctl("list", "CT_Zone"),
            self.switch.appctl("dpctl/ct-get-limits"),
        )

    def way(self, port, packet):
        steps = self.switch.appctl("ofproto/trace", "br-nfp", f"in_port={port},{packet}")
        return [self.names[int(each)] for each in re.findall(r"^ +output:(\d+)", steps, re.M)]


@pytest.fixture
def operator(running, tmp_path):
    made = Operator(running, tmp_path)
    empty = made.state()
    yield made
    for chain in json.loads(made.run("status", "--format", "json").stdout)["chains"]:
        made.json("delete", chain["name"])
    assert made.state() == empty, "`delete` leaves nothing behind"


OFFLOADED = "a kind: iptables, rules: fw.rules, mode: bridged, authoritative: true"


def test_apply_is_idempotent_and_shows_what_changes(operator):
    path = operator.chain("one", OFFLOADED, "b kind: ids, best_effort: true", "c kind: ids")
    empty = operator.state()
    dry = operator.json("apply", path, "--dry-run")
    assert operator.state() == empty
    assert operator.way("up", "tcp") == []
    assert operator.json("apply", path)["added"] == dry["added"] != []
    assert operator.json("apply", path)["changed"] is False
    (operator.folder / "fw.rules").write_text(FIREWALL.replace("-p udp", "-p udp --dport 53"))
    change = operator.json("apply", path)
    assert [len(change[key]) for key in ("added", "removed")] == [1, 1]
    assert "tp_dst=53" in change["added"][0]
    [state] = operator.json("status")["chains"]
    assert state["state"] == "active"
    assert [each["moves"] for each in state["functions"]] == [["offload"], ["mirror"], ["mirror"]]
    assert state["apps"]["c/window"]["lag"] == 0


def test_the_serial_chain_and_what_passes_it_by(operator):
    keys = "classifier: tcp,nw_dst=10.1.0.0/24,tp_dst=80"
    operator.json("apply", operator.chain("one", "a kind: ips", "b kind: opaque", keys=keys))
    there, back = "tcp,nw_dst=10.1.0.5,tcp_dst=80", "tcp,nw_src=10.1.0.5,tcp_src=80"
    assert [operator.way(p, there) for p in ("up", "a-out", "b-out")] == [
        ["a-in"],
        ["b-in"],
        ["web"],
    ]
    assert [operator.way(p, back) for p in ("web", "b-in", "a-in")] == [
        ["b-out"],
        ["a-out"],
        ["up"],
    ]
    for companion in ("tcp,nw_dst=10.1.0.5,nw_frag=later", "icmp,nw_dst=10.1.0.5,icmp_type=3"):
        assert operator.way("up", companion) == ["a-in"]
    assert operator.way("up", "dl_type=0x88a8") == ["a-in"]
    for other in ("tcp,nw_dst=10.1.0.5,tcp_dst=81", "arp", "udp6"):
        assert operator.way("up", other) == ["web"]
    assert operator.way("db", there) == []


def test_chains_share_a_port_and_go_one_by_one(operator):
    for name, function, port in (("one", "a kind: ips", 80), ("two", "b kind: firewall", 443)):
        keys = f"classifier: tcp,tp_dst={port}"
        operator.json("apply", operator.chain(name, function, keys=keys))
    ways = {"tcp,tcp_dst=80": ["a-in"], "tcp,tcp_dst=443": ["b-in"], "tcp,tcp_dst=22": ["web"]}
    assert {packet: operator.way("up", packet) for packet in ways} == ways
    assert "b-in" in operator.way("up", "arp"), "a router must hear ARP"
    assert operator.way("up", "tcp,nw_frag=later") == [], "it could be for either firewall"

    overlapping = operator.chain("three", "c kind: ips", keys="classifier: tcp,nw_src=10.0.0.0/8")
    assert "already takes tcp" in operator.refused("apply", overlapping)
    sharing = operator.chain("three", "a kind: ips", keys="classifier: udp")
    assert "belongs to function a of chain one" in operator.refused("apply", sharing)

    operator.json("delete", "one")
    assert [operator.way("up", each) for each in ways] == [["web"], ["b-in"], ["web"]]
    assert operator.way("up", "tcp,nw_frag=later") == ["b-in"]
    assert operator.way("a-out", "tcp") == []


def test_a_fragment_is_no_chains_own_by_its_port_of_0(operator):
    for name, function, port in (
        ("one", "a kind: ips", "5060"),
        ("two", "b kind: ips", "0/0xfc00"),
    ):
        operator.json(
            "apply", operator.chain(name, function, keys=f"classifier: udp,tp_dst={port}")
        )
    assert operator.way("up", "udp,udp_dst=5060,nw_frag=first") == []


def test_a_long_classifier(operator):
    matches = [f"tcp,nw_dst=10.{n // 256}.{n % 256}.1,tp_dst=443" for n in range(1000)]
    operator.json("apply", operator.chain("one", "a kind: ips", keys=f"classifier: {matches}"))
    assert operator.way("up", "tcp,nw_dst=10.3.7.1,tcp_dst=443") == ["a-in"]


def test_bad_input_changes_nothing(operator, tmp_path):
    path = operator.chain("one", "a kind: ips")
    operator.json("apply", path)
    assert "not running" in operator.refused("apply", path, rundir=tmp_path)
    assert "no bridge br-x" in operator.refused("apply", path, "--bridge", "br-x")
    assert "no chain two" in operator.refused("delete", "two")
    assert "no chain two" in operator.refused("status", "two")
    missing = operator.refused("apply", operator.chain("one", "z kind: ips"))
    assert re.search(r"one\.yaml:5: .* no working port z-in", missing)
    path.write_text("name: one\nfunctions: [{name: a}]")
    assert "needs `ports`" in operator.refused("apply", path)


def test_a_release_that_is_too_old_is_refused(operator, monkeypatch):
    monkeypatch.setattr("sfc_nfp.switch.client.OLDEST_RELEASE", (99, 0))
    with pytest.raises(SwitchError, match=r"Open vSwitch 99\.0 or later, and this is \d"):
        apply(operator.switch, chainfile.load(operator.chain("one", "a kind: ips")))
    assert operator.switch.total("flow") == 0


def test_someone_elses_flows_are_left_alone(operator):
    operator.switch.ofctl("add-flow", "actions=NORMAL")
    assert "did not write" in operator.refused("apply", operator.chain("one", "a kind: ips"))
    operator.switch.ofctl("del-flows")


def test_a_new_bridge_is_made_secure(operator):
    operator.switch.vsctl("del-fail-mode", "br-nfp")
    assert operator.way("up", "tcp") == [] and "NORMAL" in operator.switch.ofctl("dump-flows")
    operator.json("apply", operator.chain("one", "a kind: ips"))
    assert operator.switch.vsctl("get-fail-mode", "br-nfp") == "secure\n"


def test_a_bundle_that_the_switch_refuses_leaves_it_as_it_was(operator):
    operator.json("apply", operator.chain("one", "a kind: ips"))
    limit = "--", "--id=@t", "create", "Flow_Table", "flow_limit=1", "overflow_policy=refuse"
    operator.switch.vsctl(*limit, "--", "set", "Bridge", "br-nfp", f"flow_tables:{Table.GATE}=@t")
    try:
        assert "TABLE_FULL" in operator.refused(
            "apply", operator.chain("one", OFFLOADED, "b kind: ids")
        )
    finally:
        operator.switch.vsctl("clear", "Bridge", "br-nfp", "flow_tables")
    assert operator.way("up", "tcp") == ["a-in"]


def test_after_a_restart_a_chain_passes_nothing_until_it_is_applied_again(operator, running):
    one = operator.chain("one", OFFLOADED, "b kind: ids", keys="classifier: udp")
    two = operator.chain("two", "c kind: ips", keys="classifier: tcp")
    for path in (one, two):
        operator.json("apply", path)
    running.restart()
    operator.names = {running.ofport(name): name for name in operator.names.values()}
    assert operator.way("up", "tcp") == []
    lost = operator.run("status")
    assert (lost.returncode, lost.stdout.count("lost")) == (1, 2)
    operator.json("apply", one)
    assert operator.json("status", "one")["chains"][0]["state"] == "active"
    assert operator.way("up", "tcp") == []
    operator.json("apply", two)
    assert operator.way("up", "tcp") == ["c-in"]


def test_without_root_the_message_says_so(operator):
    chain = chainfile.load(operator.chain("one", "a kind: ips"))
    if (child := os.fork()) == 0:
        os.setuid(65534)
        try:
            apply(operator.switch, chain)
        except SwitchError as error:
            os._exit("run as root" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
