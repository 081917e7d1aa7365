"""One policy on several switches, with VXLAN between them."""

import json
import re
import shutil
import socket
import subprocess
from collections import Counter
from contextlib import ExitStack
from itertools import product

import pytest
from instance_scene import SERVER, Scene, converse, silent, until

from sfc_nfp import chainfile
from sfc_nfp.cli.main import main
from sfc_nfp.lab.hosts import MTU, Cluster
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.supervised import command, supervise
from sfc_nfp.lab.verify.report import verify
from sfc_nfp.lab.vswitch import UNDERLAY_BRIDGE, SwitchOptions
from sfc_nfp.openflow.pipeline import written_cookies
from sfc_nfp.switch import instances
from sfc_nfp.switch.status import status
from sfc_nfp.switch.tunnels import UDP_PORT

OPTIONS = SwitchOptions(mtu=MTU)
FILES = {
    "chain.yaml": """
name: wide
ports: {ingress: client, egress: server}
functions:
  - name: nat
    kind: iptables
    rules: nat.rules
    interfaces:
      ingress: {name: lan, address: 10.1.0.1/24}
      egress: {name: wan, address: 192.0.2.1/24}
    ports: {ingress: nat-in, egress: nat-out}
  - name: fw
    kind: iptables
    mode: bridged
    rules: fw.rules
    instances:
      - ports: {ingress: fw-in, egress: fw-out}
      - ports: {ingress: fw-in2, egress: fw-out2}
""",
    "nat.rules": "*nat\n-A POSTROUTING -o wan -j SNAT --to-source 192.0.2.1\nCOMMIT\n",
    "fw.rules": """*filter
:FORWARD DROP [0:0]
-A FORWARD -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT
-A FORWARD -s 192.0.2.1 -m conntrack --ctstate NEW -j ACCEPT
COMMIT
""",
    "placement.yaml": f"""
policy: chain.yaml
mtu: {MTU}
hosts: {{a: 198.18.0.1, b: 198.18.0.2, c: 198.18.0.3}}
ends: {{ingress: a, egress: b}}
functions: {{nat: {{nat-in: a}}, fw: {{fw-in: b, fw-in2: c}}}}
""",
    **{f"{host}.yaml": f"placement: placement.yaml\nhost: {host}\n" for host in "abc"},
}


def test_figure_2_on_two_switches_agrees_with_the_plain_graph_on_one(examples, tmp_path):
    policy, hosts = (str(examples / "pipelet" / name) for name in ("chain.yaml", "hosts.yaml"))
    assert main(["place", policy, hosts, "--write", str(tmp_path)]) == 0
    chain = chainfile.load(tmp_path / "placement.yaml")
    with Cluster(chain, OPTIONS) as lab, Lab(chain, OPTIONS) as reference:
        report = verify(lab, reference=reference)
        assert [len(each.policy.functions) for each in lab.parts().values()] == [2, 2]
    assert report.differences == 0 and report.serial.run.alerts
    assert report.planned.run.delivered > 1000
    assert all(sum(each.values()) for each in report.planned.counters.values())


class Site(Scene):
    """Its hosts are programmed by the commands, each from its own file."""

    def __init__(self, lab, stack, folder):
        super().__init__(lab, stack)
        self.folder = folder

    def run(self, host, *words):
        line = command(self.lab, *words, vswitch=self.lab.hosts[host])
        done = subprocess.run(line, capture_output=True, text=True, cwd=self.folder)
        # A NAT that has had fragments gets none for a while after its edges change.
        said = [each for each in done.stderr.splitlines() if "gets no IPv4 fragments" not in each]
        assert (done.returncode, said) == (0, [])
        self.lab.hosts[host].switch.settle()
        return done.stdout

    def tunnels(self, host):
        switch = self.lab.hosts[host].switch
        return {port for port in switch.vsctl("list-ports", switch.bridge).split() if "@" in port}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    chain = chainfile.load(folder / "placement.yaml")
    with (
        Cluster(chain, OPTIONS, client=["10.1.0.10"], server=["198.51.100.10"]) as lab,
        ExitStack() as stack,
    ):
        yield Site(lab, stack, folder)


def test_a_dry_run_makes_no_tunnel(site):
    assert "dry run" in site.run("a", "apply", "a.yaml", "--dry-run")
    assert not site.tunnels("a")


def test_connections_cross_three_hosts_and_stay_on_their_instance(site):
    for host in "abc":
        site.run(host, "apply", f"{host}.yaml")
    site.lab.forget_neighbours()
    talks = site.mixed(16)
    converse(talks)
    converse(talks[:16], size=4000)
    near, far = site.holders("fw", talks)
    assert near and far and len(near) + len(far) == len(talks)
    assert "unchanged" in site.run("b", "apply", "b.yaml")
    [state] = json.loads(site.run("c", "status", "--format", "json"))["chains"]
    assert state["state"] == "active"


def test_what_crosses_between_hosts_is_what_place_predicts(site, tmp_path, capsys):
    total, addresses = 400, site.lab.placement.addresses
    folder = shutil.copytree(site.folder, tmp_path / "copy")
    listed = [{"name": name, "address": each, "cores": 4} for name, each in addresses.items()]
    (folder / "hosts.yaml").write_text(json.dumps({"hosts": listed}))
    files = str(folder / "chain.yaml"), str(folder / "hosts.yaml"), "--write", str(folder)
    assert main(["place", *files, "--arrival-rate", str(total), "--format", "json"]) == 0
    said = json.loads(capsys.readouterr().out)
    hosts = {each["name"]: each["host"] for each in said["instances"]}
    predicted = {(hosts[e["from"]], hosts[e["to"]]): e["rate"] for e in said["crossings"]}

    for each in said["hosts"]:
        written = site.lab.hosts[each["name"]].switch.total("flow", written_cookies(None))
        assert each["flows"]["used"] == written, each["name"]

    def crossed():
        """By the uplinks, which are what `bandwidth` limits."""
        found = Counter()
        for host, each in site.lab.hosts.items():
            shown = each.namespace.run("ip", "-json", "-stats", "link", "show", each.veth("uplink"))
            counted = json.loads(shown)[0]["stats64"]
            found.update({(host, way): counted[way]["packets"] for way in ("tx", "rx")})
        return found

    server, before = site.open(site.lab.server, socket.SOCK_DGRAM, ("", 7100)), crossed()
    for port in range(total):
        with site.open(site.lab.client, socket.SOCK_DGRAM, ("", 30_000 + port)) as client:
            client.sendto(b"one way", (SERVER, 7100))
            assert server.recv(64) == b"one way"
    measured = crossed() - before
    assert predicted == {("a", "b"): total, ("b", "c"): total / 2, ("c", "b"): total / 2}
    # A hash shares the connections out: this is six standard deviations.
    for host, (side, way) in product("abc", enumerate(("tx", "rx"))):
        expected = sum(rate for pair, rate in predicted.items() if pair[side] == host)
        assert measured[host, way] == pytest.approx(expected, abs=60), (host, way)


def test_no_packet_of_the_policy_is_taken_for_one_of_a_tunnel(site):
    """Its ends might have a route to a host's address."""
    host, talk = site.lab.placement.addresses["c"], site.udp()

    def unrouted():
        return status(site.lab.hosts["a"].switch)[0]["junctions"]["unrouted"]

    before, client = unrouted(), site.open(site.lab.client, socket.SOCK_DGRAM, ("", 0))
    for address, port in ((host, UDP_PORT), (host, UDP_PORT + 1), (SERVER, UDP_PORT)):
        client.sendto(b"any key", (address, port))
    converse([talk])
    until(lambda: unrouted() > before)
    assert unrouted() == before + 1


def test_a_tunnel_takes_nothing_from_an_address_that_is_not_its_peers(site):
    talk, stranger = site.udp(), "198.18.0.101"
    near, far = (site.lab.hosts[each] for each in "ab")

    def send_from(address):
        for port in site.tunnels("a"):
            near.switch.vsctl("set", "Interface", port, f"options:local_ip={address}")
        near.drop_cached_flows()

    near.namespace.ip([f"address add {stranger}/24 dev {UNDERLAY_BRIDGE}"])
    until(lambda: stranger in near.switch.appctl("tnl/ports/show", "-v"))
    send_from(stranger)
    try:
        talk.client.send(b"astray")
        until(lambda: re.search(rf"tunnel port not found.*tun_src={stranger}", far.daemon.output()))
    finally:
        send_from(site.lab.placement.addresses["a"])
    converse([talk])


def test_a_tunnel_takes_nothing_that_is_sent_to_another_address_of_its_host(site):
    talk, other = site.udp(), "198.18.0.102"
    near, far = (site.lab.hosts[each] for each in "ab")
    far.namespace.ip([f"address add {other}/24 dev {UNDERLAY_BRIDGE}"])
    until(lambda: other in far.switch.appctl("tnl/ports/show", "-v"))
    mac = far.switch.vsctl("get", "Interface", UNDERLAY_BRIDGE, "mac_in_use").strip('"\n')
    near.switch.appctl("tnl/neigh/set", UNDERLAY_BRIDGE, other, mac)

    def aim(address):
        for port in site.tunnels("a"):
            near.switch.vsctl("set", "Interface", port, f"options:remote_ip={address}")
        near.drop_cached_flows()

    def refused():
        return re.search(rf"tunnel port not found.*tun_dst={other}", far.daemon.output())

    aim(other)
    try:
        talk.client.send(b"astray")
        until(refused)
    finally:
        aim(site.lab.placement.addresses["b"])
    converse([talk])


def test_an_instance_on_a_host_that_dies_is_failed_over_and_comes_back(site):
    home, away = site.lab.hosts["b"], site.lab.hosts["c"]

    def down():
        return instances.states(home.switch, "wide")["fw-in2@c"].down

    with ExitStack() as stack:
        for host, each in (("b", home), ("c", away)):
            stack.callback(supervise(site.lab, [site.folder / f"{host}.yaml"], each).stop)
        until(lambda: "sfc-nfp-answered" in home.switch.vsctl("list", "Interface", "fw-in2@c"))
        away.daemon.stop()
        until(down)
        converse(site.mixed(8))
        away.restart()
        until(lambda: not down())


def test_hosts_that_disagree_about_the_graph_pass_nothing(site):
    talk, before = site.udp(), site.tunnels("a")
    policy = site.folder / "chain.yaml"
    policy.write_text(f"classifier: ip\n{policy.read_text()}")
    site.run("a", "apply", "a.yaml")
    assert len(site.tunnels("a")) == len(before) and site.tunnels("a").isdisjoint(before)
    talk.client.send(b"between generations")
    site.run("b", "apply", "b.yaml")
    assert silent(talk.server)
    converse([talk])


def test_delete_takes_the_tunnels_away(site):
    assert site.tunnels("b")
    site.run("b", "delete", "wide")
    assert not site.tunnels("b")
