"""What all functions inside the switch have in common, with modules of the tests' own."""

import json
import os
import re
import shlex
import socket
import subprocess
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
import yaml
from wire import ACK, FIN, IN_KERNEL, SYN, Wire, udp

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Protocol
from sfc_nfp import chainfile
from sfc_nfp.lab.bench.scene import until
from sfc_nfp.lab.bench.witness import Stream, witness
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.supervised import command, supervise
from sfc_nfp.lab.verify import packets
from sfc_nfp.lab.verify.report import verify
from sfc_nfp.plugin import alerts, build, control, leave
from sfc_nfp.plugin.channel import Channel
from sfc_nfp.switch import bridge
from sfc_nfp.switch.apply import apply, apply_all, delete
from sfc_nfp.switch.status import status

HOW_TO = Path(__file__).parents[2] / "docs/apps/own.md"
PORTS = count(6000)


def signal(name, **params):
    function = {"name": name, "kind": "module", "params": {"name": "signal", **params}}
    return function | {"reads": "payload", "writes": [], "drops": False, "answers": False}


def says(word, flow=None):
    flow = flow or udp(source_port=next(PORTS))
    return packets.whole(flow, packets.udp(flow, word), 1)


class Site:
    def __init__(self, lab, stack, folder):
        self.lab, self.folder, self.wire = lab, folder, Wire(lab, stack, IN_KERNEL)
        kind = socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(0x800)
        self.honeypot = stack.enter_context(lab.redirects["honeypot"].socket(*kind))
        self.honeypot.settimeout(30)

    def apply(self, *functions, **keys):
        return apply(self.lab.switch, written(self.folder, *functions, **keys))

    def function(self, name, chain="apps"):
        return next(f for f in status(self.lab.switch, chain)[0]["functions"] if f["name"] == name)

    def cli(self, *words):
        environment = os.environ | {leave.VARIABLE: str(self.lab.vswitch.apps)}
        options = {"env": environment, "cwd": self.folder, "capture_output": True, "text": True}
        return subprocess.run(command(self.lab, *words), **options)

    def loaded(self, module):
        maps = Path(f"/proc/{self.lab.vswitch.daemon.process.pid}/maps").read_text()
        return f"/{module}.so" in maps


def written(folder, *functions, name="apps", **keys):
    ports = {"ingress": "client", "egress": "server"}
    path = folder / f"{name}.yaml"
    path.write_text(yaml.dump({"name": name, "ports": ports, "functions": [*functions], **keys}))
    return chainfile.load(path)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("apps")
    with ExitStack() as stack:
        lab = stack.enter_context(Lab(written(folder, signal("a", redirect="honeypot"))))
        apps = lab.vswitch.apps
        build.compile_module(Path(__file__).with_name("signal.c"), apps)
        leave.write(apps, [*leave.allowed(apps), "signal"])
        yield Site(lab, stack, folder)
        lab.check()


@pytest.fixture
def site(running):
    yield running
    for name in bridge.read(running.lab.switch).records:
        delete(running.lab.switch, name)
    with control.connect(running.lab.switch) as plugin:
        assert not plugin.instances()
    assert not running.loaded("signal")


def test_the_how_to_builds_a_module_whose_state_can_be_moved(site):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", HOW_TO.read_text(), re.DOTALL))
    (site.folder / "quota.c").write_text(blocks["c"])
    (site.folder / "metered.yaml").write_text(blocks["yaml"])
    compiling, allowing = (shlex.split(line)[1:] for line in blocks["sh"].splitlines())
    assert site.cli(*compiling).returncode == 0
    refused = site.cli("apply", "metered.yaml")
    assert (refused.returncode, "plugin allow quota" in refused.stderr) == (2, True)
    assert not site.loaded("quota") and not status(site.lab.switch)

    assert site.cli(*allowing).returncode == 0
    assert not site.loaded("quota")
    chain = chainfile.load(site.folder / "metered.yaml")
    apply(site.lab.switch, chain)
    assert len(site.wire.out(*[says(b"x")] * 103)) == 100
    assert site.function("quota", "metered")["counters"]["sources"] == 1
    (site.folder / "state").write_text(site.cli("plugin", "pull", "metered", "quota").stdout)

    delete(site.lab.switch, "metered")
    assert not site.loaded("quota")
    apply(site.lab.switch, chain)
    assert site.wire.out(says(b"x"))
    assert site.cli("plugin", "push", "metered", "quota", "state").returncode == 0
    assert not site.wire.out(says(b"x"))


@pytest.mark.parametrize("spoiled", ["signal.so", "allowed", ".", ".."])
def test_nothing_is_loaded_that_others_could_have_changed(site, spoiled):
    path = site.lab.vswitch.apps / spoiled
    mode = path.stat().st_mode
    for owner, bits in ((0, 0o020), (12345, 0)):
        os.chown(path, owner, -1)
        path.chmod(mode | bits)
        try:
            with pytest.raises(InputError, match="could change it"):
                site.apply(signal("a"))
        finally:
            os.chown(path, 0, -1)
            path.chmod(mode)


def test_a_refused_update_leaves_the_chain_as_it_was(site):
    site.apply(signal("a", policy="discard"))
    with pytest.raises(InputError, match="function b of chain apps cannot load the module other"):
        site.apply(signal("a"), {"name": "b", "kind": "module", "params": {"name": "other"}})
    assert len(site.wire.out(says(b"D"), says(b"x"))) == 1


def test_a_drop_ends_the_pass_but_a_redirect_overrides_a_discard(site):
    three = signal("a"), signal("b", policy="discard"), signal("c")
    assert [*site.apply(*three).program.apps] == ["a/pass/c"]
    assert len(site.wire.out(says(b"D"), says(b"x"))) == 1
    assert [site.function(each)["counters"]["packets"] for each in "abc"] == [2, 2, 1]
    packets = [site.function(each)["packets"] for each in "abc"]
    assert [(each["offloaded"], each["denied"]) for each in packets] == [(2, 0), (1, 1), (1, 0)]

    site.apply(*three, signal("d", redirect="honeypot"))
    detected = says(b"D")
    assert not site.wire.out(detected)
    assert site.honeypot.recv(2048).startswith(detected)
    counters = {each: site.function(each)["counters"] for each in "bcd"}
    assert (counters["b"]["detected"], counters["b"]["discarded"]) == (2, 1)
    assert (counters["c"]["packets"], counters["d"]["redirected"]) == (1, 1)


def test_a_modules_own_packet_meets_the_functions_on_its_way(site):
    site.apply(signal("a", direction="reverse"), signal("b"), signal("c"))
    back, onward = site.wire.send(0, says(b"A"))
    assert (len(back), len(onward)) == (1, 0)
    assert [site.function(each)["counters"]["packets"] for each in "abc"] == [1, 1, 0]


def test_a_final_verdict_keeps_a_connection_from_the_plug_in(site):
    both = [signal(each, settles=True, policy="discard") for each in "ab"]
    site.apply(*both)
    good, bad = (udp(source_port=next(PORTS)) for _ in range(2))
    assert site.wire.out(says(b"F", good)) and not site.wire.out(says(b"B", bad))
    assert site.wire.out(says(b"D", good)) and site.wire.back(says(b"D", good.answer()))
    assert not site.wire.out(says(b"x", bad)) and not site.wire.back(says(b"x", bad.answer()))
    assert site.function("a")["counters"]["packets"] == 2
    assert site.function("a")["packets"]["settled"] == 1

    site.apply(both[0])
    assert not site.wire.out(says(b"D", good))


@pytest.mark.parametrize("flag", [SYN, FIN | ACK])
def test_a_connection_that_closes_or_reopens_is_judged_anew(site, flag):
    site.apply(signal("a", settles=True, policy="discard"))
    flow = replace(udp(source_port=next(PORTS)), protocol=Protocol.TCP)

    def passes(flags, sequence, word=b""):
        return site.wire.out(packets.whole(flow, packets.tcp(flow, flags, sequence, 1, word), 1))

    assert passes(ACK, 100, b"F") and passes(ACK, 101, b"D")
    assert passes(flag, 900_000_000)
    assert not passes(ACK, 102, b"D")


def test_fragments_are_judged_as_their_datagram(site):
    site.apply(signal("a", policy="discard"))
    flow = udp()
    good, bad = (packets.fragments(flow, packets.udp(flow, w * 3000), 7, 800) for w in (b"x", b"D"))
    assert len(site.wire.out(*reversed(good))) == len(good)
    assert not site.wire.out(*reversed(bad))
    assert site.function("a")["counters"]["longest"] == 3000


def test_readers_share_one_stream_in_both_directions(site):
    site.apply(signal("a", stream=True), signal("b", stream=True))
    flow = replace(udp(), protocol=Protocol.TCP)
    back = flow.answer()
    assert site.wire.out(packets.whole(flow, packets.tcp(flow, ACK, 1, 1, b"x"), 1))
    assert site.wire.back(packets.whole(back, packets.tcp(back, ACK, 1, 2, b"x"), 1))
    assert [site.function(each)["counters"]["streamed"] for each in "ab"] == [2, 2]


def test_they_run_in_a_graph_too(site):
    hops = ("ingress", "a", "udp"), ("ingress", "c", None), ("a", "b", None), ("b", "c", None)
    edges = [{"from": a, "to": b} | ({"filter": f} if f else {}) for a, b, f in hops]
    functions = signal("a"), signal("b", policy="discard"), signal("c")
    change = site.apply(*functions, edges=[*edges, {"from": "c", "to": "egress"}])
    assert {"a/pass/b", "c/pass/c"} <= change.program.apps.keys()
    tcp = replace(udp(), protocol=Protocol.TCP)
    segment = packets.whole(tcp, packets.tcp(tcp, ACK, 1, 1, b"D"), 1)
    assert len(site.wire.out(says(b"D"), says(b"x"), segment)) == 2
    assert site.wire.back(says(b"x", udp().answer()))
    assert [site.function(each)["counters"]["packets"] for each in "abc"] == [3, 3, 3]


def test_clusters_span_chains_of_one_tenant(site):
    def member(port, tenant="t", **params):
        keys = {"name": f"c{port}", "classifier": f"udp,tp_dst={port}", "tenant": tenant}
        return written(site.folder, signal("a", policy="discard", **params), **keys)

    def passing(port, packets):
        return len(site.wire.out(*[says(b"x", udp(port=port))] * packets))

    chains = (
        member(1, rule=[10], cluster=10),
        member(2, rule=[5], cluster=[10, 20]),
        member(3, rule=[50], cluster=[{"id": 10, "rule": [13]}, 30]),
        member(4, "another", rule=[2], cluster=10),
    )
    apply_all(site.lab.switch, chains)
    assert [passing(1, 4), passing(2, 6), passing(1, 1)] == [4, 5, 0]
    assert [passing(3, 4), passing(4, 3)] == [2, 2]
    with pytest.raises(InputError, match="share the signal cluster 10"):
        apply(site.lab.switch, member(5, rule=[1], setup=[1], cluster=10))


def dpx_flows(site, kind, *params):
    """A chain for each, which takes the UDP from source port 1, 2 and so on."""
    chains = [
        written(
            site.folder,
            {"name": "f", "kind": kind, "params": {"policy": "discard", **each}},
            name=f"flow{port}",
            classifier=f"udp,tp_src={port}",
            symmetric=False,
        )
        for port, each in enumerate(params, 1)
    ]
    apply_all(site.lab.switch, chains)


def test_dpxs_example_of_differing_parameters(site):
    """Its windows are ten times as long here, so that a slow machine gives the same counts."""
    a, b = {"ports": 1000, "time": 50, "cluster": 10}, {"ports": 500, "time": 30, "cluster": 10}
    dpx_flows(site, "vscan", a, b)
    for first in range(1000, 1900, 300):
        probes = [says(b"x", udp(port=port, source_port=1)) for port in range(first, first + 300)]
        assert sum(len(site.wire.out(*probes[at : at + 100])) for at in (0, 100, 200)) == 300
    assert not site.wire.out(says(b"x", udp(port=2000, source_port=2)))
    assert site.wire.out(says(b"x", udp(port=2001, source_port=1)))


def test_dpxs_example_of_several_clusters(site):
    """At a ten-thousandth of its rates, a window holds 100 of these packets, or 50."""
    a, b = {"mbps": 0.1, "cluster": 10}, {"mbps": 0.05, "cluster": [10, 20]}
    dpx_flows(site, "dos", a | {"time": 10}, b | {"time": 10})

    def passing(source_port, packets):
        return len(site.wire.out(*[says(bytes(1210), udp(source_port=source_port))] * packets))

    assert [passing(1, 58), passing(2, 38)] == [58, 38]
    assert [passing(2, 8), passing(1, 1)] == [8, 0]
    assert passing(2, 10) < 6


def test_a_controller_gets_an_alert_as_a_packet_in(site):
    site.apply(signal("a", policy="discard"))
    switch, detected = site.lab.switch, says(b"D")
    with closing(Channel(switch.rundir / f"{switch.bridge}.mgmt", 30)) as controller:
        # Its answer shows that the switch has taken the connection's settings.
        assert controller.port_number("client")
        assert not site.wire.out(detected)
        frame = next(each for each in controller.packets_in(30) if each.startswith(bytes(12)))
    alert = alerts.Alert.decode(frame[-alerts.LAYOUT.size :])
    assert (alert.label[:2], alert.policy, alert.quoted) == (("apps", "a"), "discard", detected)


def test_the_supervisor_logs_alerts_and_restores_the_functions(site):
    written(site.folder, signal("a", policy="discard"))
    daemon = supervise(site.lab, [site.folder / "apps.yaml"])
    try:
        assert not site.wire.out(*[says(b"D", udp())] * 200)
        line = "apps: alert from a: signal (1), udp 10.1.0.10:5000 > 198.51.100.10:53: discard"
        until(lambda: line in daemon.output(), "no alert was logged")
        function = json.loads(site.cli("status", "--format", "json").stdout)["chains"][0][
            "functions"
        ][0]
        assert function["counters"]["detected"] == 200
        assert 10 <= function["counters"]["alerts"] == function["alerts"][-1]["number"] < 100
        address = re.search(r"http://\S+", daemon.output())[0]
        metrics = site.lab.vswitch.namespace.run("curl", "-s", address)
        assert 'sfc_nfp_detected_packets_total{chain="apps",function="a"} 200' in metrics

        site.lab.vswitch.restart()
        until(lambda: len(site.wire.out(says(b"D"), says(b"x"))) == 1, "it was not restored")
    finally:
        daemon.stop()


def test_updates_lose_nothing_and_verify_runs_them(tmp_path):
    def dos(name, mbps=1000):
        return {"name": name, "kind": "dos", "params": {"mbps": mbps}}

    scans = {"name": "b", "kind": "vscan", "params": {"policy": "discard", "ports": 1000}}
    outside = {"name": "x", "ports": {"ingress": "x-in", "egress": "x-out"}}
    steps = [
        [dos("a"), scans, dos("c")],
        [dos("a", 900), outside, scans, dos("c")],
        [dos("a"), scans, dos("c")],
        [scans, dos("c")],
    ]
    with Lab(written(tmp_path, dos("a"), outside, scans)) as lab:
        report = verify(lab)
        assert report.serial.run.delivered and not report.differences
        lab.apply(written(tmp_path, dos("c")))
        streams = [Stream(7000, allowed=True), Stream(7001, allowed=True, forward=False)]
        with witness(lab, streams, 1000, connections=0) as seen:
            for functions in steps:
                apply(lab.switch, written(tmp_path, *functions))
            tally = seen.tally(30)
        assert tally.sent and not tally.lost
        assert status(lab.switch)[0]["functions"][-1]["counters"]["packets"] >= tally.sent
