"""`run` and `status` as an operator uses them, beside a real switch and real functions."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sfc_nfp import chainfile
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.supervised import command, supervise
from sfc_nfp.supervisor import presence
from sfc_nfp.switch.status import status

CHAIN = f"""
name: kept
ports: {{ingress: client, egress: server}}
functions:
  - name: fw
    kind: iptables
    mode: bridged
    rules: fw.rules
    authoritative: true
    log: fw.log
    ports: {{ingress: fw-in, egress: fw-out}}
  - name: live
    kind: iptables
    mode: bridged
    rules: live.rules
    authoritative: true
    refresh: {{command: cat live.out, every: 0.2, max_age: 3}}
    ports: {{ingress: live-in, egress: live-out}}
  - name: optional
    on_failure: bypass
    lab: {{command: [{sys.executable}, -m, sfc_nfp.lab.bench.hold, "0"]}}
    ports: {{ingress: optional-in, egress: optional-out}}
  - name: mute
    kind: iptables
    mode: bridged
    rules: mute.rules
    on_failure: bypass
    ports: {{ingress: mute-in, egress: mute-out}}
"""
LOGGING = "-A FORWARD -p udp --dport 514 -j LOG\n"
IP_ONLY = """table bridge only_ip { chain c {
    type filter hook forward priority 0; ether type != { ip, ip6, arp } drop; }; }"""


def dropping(*ports, more=""):
    rules = "".join(f"-A FORWARD -p udp --dport {port} -j DROP\n" for port in ports)
    return f"*filter\n{rules}{more}COMMIT\n"


def until(done):
    deadline = time.monotonic() + 60
    while not (result := done()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


class Site:
    def __init__(self, lab, folder):
        self.lab, self.folder, self.sources = lab, folder, count(20_000)
        self.start()

    def start(self):
        self.supervisor = supervise(self.lab, [self.folder / "chain.yaml"])

    def write(self, name, text):
        (self.folder / "draft").write_text(text)
        (self.folder / "draft").replace(self.folder / name)

    def run(self, *words):
        return subprocess.run(
            command(self.lab, *words), capture_output=True, text=True, check=False
        )

    def passes(self, port):
        ends = self.lab.client, self.lab.server
        client, server = (each.namespace.socket(kind=socket.SOCK_DGRAM) for each in ends)
        with client, server:
            server.bind(("", port))
            server.settimeout(0.2)
            client.bind(("", next(self.sources)))
            client.sendto(b"?", (str(self.lab.target()), port))
            try:
                return server.recv(1) == b"?"
            except TimeoutError:
                return False

    def denies(self, function, port):
        """The switch itself drops it."""
        before = self.function(function)["packets"]["denied"]
        return not self.passes(port) and self.function(function)["packets"]["denied"] > before

    def function(self, name):
        return next(
            each for each in status(self.lab.switch)[0]["functions"] if each["name"] == name
        )

    def report(self):
        return presence.read(self.lab.switch)["chains"].get("kept")

    def says(self, text):
        until(lambda: text in self.supervisor.output())

    def monitor(self):
        """The process id of the child that probes."""
        children = Path(f"/proc/{self.supervisor.process.pid}/task").glob("*/children")
        for pid in (pid for each in children for pid in each.read_text().split()):
            if "monitor" in Path(f"/proc/{pid}/cmdline").read_text():
                return int(pid)
        return None


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    files = {
        "chain.yaml": CHAIN,
        "fw.rules": dropping(69, more=LOGGING),
        "live.rules": dropping(70),
        "live.out": dropping(70, 71),
        "mute.rules": dropping(72),
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    with Lab(chainfile.load(folder / "chain.yaml")) as lab:
        lab.functions["mute"].namespace.run("nft", "-f", "-", stdin=IP_ONLY)
        made = Site(lab, folder)
        yield made
        made.supervisor.stop(signal.SIGTERM)
        assert made.supervisor.process.returncode == 0
        assert "Traceback" not in made.supervisor.output()
        assert presence.read(lab.switch) is None
        until(lambda: made.passes(53))


@pytest.fixture(autouse=True)
def show_log(site):
    yield
    print(site.supervisor.output())


def test_status_and_metrics_tell_how_each_instance_is_checked(site):
    checks = {"fw-in": "probe", "live-in": "probe", "optional-in": "probe", "mute-in": "link"}
    until(lambda: (site.report() or {}).get("checks") == checks and site.passes(53))
    shown = site.run("status").stdout
    assert f"Supervisor: process {site.supervisor.process.pid}" in shown
    assert re.search(r"mute-in +up +link only", shown)
    assert "live: its refreshed rules hold" in shown

    port = int(re.findall(r"127.0.0.1:(\d+)/metrics", site.supervisor.output())[0])
    with site.lab.vswitch.namespace.socket() as scrape:
        scrape.connect(("127.0.0.1", port))
        scrape.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        text = scrape.makefile().read().partition("\n\n")[2]
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
    assert [each.value for each in samples if each.name == "sfc_nfp_instance_up"] == [1] * 4
    assert any(each.value for each in samples if each.name == "sfc_nfp_entered_packets_total")

    words = command(site.lab, "status", "kept", "--watch", "--format", "json")
    with subprocess.Popen(words, stdout=subprocess.PIPE) as watch:
        _, second = (json.loads(watch.stdout.readline()) for _ in range(2))
        watch.terminate()
    assert second["chains"][0]["rate"] >= 0
    assert watch.returncode == 0


def test_a_bridge_has_one_supervisor(site):
    second = site.run("run", site.folder / "chain.yaml")
    assert second.returncode == 2
    assert f"already has a supervisor, process {site.supervisor.process.pid}" in second.stderr


def test_refreshed_rules_reach_the_switch_and_lapse_when_the_output_is_damaged(site):
    until(lambda: site.denies("live", 71))
    site.write("live.out", dropping(70, 73))
    until(lambda: site.denies("live", 73) and site.passes(71))
    site.write("live.out", "*filter\n-A FORWARD -j ACC")
    site.says("refresh of live failed")
    site.says("so traffic visits it")
    # The real function never had that rule.
    until(lambda: site.passes(73))
    assert not site.passes(70)
    site.write("live.out", dropping(70, 73))
    until(lambda: site.denies("live", 73) and not site.report()["problems"])


def test_only_whole_files_are_reloaded(site):
    with (site.folder / "fw.rules").open("w") as half:
        half.write("-A FORWARD -p udp --dport 74 -j DROP\n")
        half.flush()
        site.supervisor.process.send_signal(signal.SIGHUP)
        site.says("fw.rules: it is still being written")
        half.write("-A FORWARD --no-such")
    site.write("chain.yaml", CHAIN + "colour: red\n")
    site.says("colour")
    until(lambda: site.denies("fw", 69) and site.passes(74))
    site.write("chain.yaml", CHAIN)
    site.write("fw.rules", dropping(69, 74, more=LOGGING))
    until(lambda: site.denies("fw", 74) and not site.report()["problems"])


def test_it_follows_an_operator(site):
    site.write("other.yaml", CHAIN.replace("name: kept", "name: kept\nmoves: []"))
    assert site.run("apply", site.folder / "other.yaml").returncode == 0
    site.says("following version")
    assert site.function("fw")["moves"] == []
    assert site.run("delete", "kept").returncode == 0
    site.says("it was deleted")
    assert status(site.lab.switch) == []
    site.supervisor.process.send_signal(signal.SIGHUP)
    until(lambda: status(site.lab.switch) and site.report() and site.denies("fw", 69))


def test_a_function_is_bypassed_only_while_it_is_down(site):
    until(lambda: site.report()["checks"].get("optional-in") == "probe")
    instance = site.lab.functions["optional"]
    with ExitStack() as stack:
        instance.hang()
        stack.callback(instance.revive)
        until(lambda: site.function("optional")["bypassed"] and site.passes(53))
        assert not site.passes(72)
    until(lambda: not site.function("optional")["bypassed"])
    visits = site.function("optional")["packets"]["visited"]
    until(lambda: site.passes(53) and site.function("optional")["packets"]["visited"] > visits)
    assert "mute-in is down" not in site.supervisor.output()


def test_a_stall_of_the_switch_or_the_monitor_is_no_evidence(site):
    for pid in (site.lab.vswitch.daemon.process.pid, site.monitor()):
        os.kill(pid, signal.SIGSTOP)
        time.sleep(0.6)
        os.kill(pid, signal.SIGCONT)
        until(lambda: site.passes(53))
    assert "fw-in is down" not in site.supervisor.output()


def test_its_own_processes_are_started_again(site):
    [pid_file] = site.lab.vswitch.folder.glob("sfc-nfp-logger-*.pid")
    logger, monitor = pid_file.read_text(), site.monitor()
    os.killpg(int(logger), signal.SIGKILL)
    os.kill(monitor, signal.SIGKILL)
    until(lambda: pid_file.read_text() not in (logger, ""))
    until(lambda: site.passes(514) and "tp_dst=514" in (site.folder / "fw.log").read_text())
    site.says("the health monitor has ended")
    until(lambda: site.monitor() not in (monitor, None))


def test_a_restart_changes_nothing_and_notices_what_failed_meanwhile(site):
    until(lambda: site.denies("live", next(p for p in (73, 71) if str(p) in live(site))))
    monitor = site.monitor()
    site.supervisor.stop()
    until(lambda: not runs(monitor))
    assert json.loads(site.run("status", "--format", "json").stdout)["supervisor"] is None
    instance = site.lab.functions["optional"]
    with ExitStack() as stack:
        instance.hang()
        stack.callback(instance.revive)
        site.start()
        site.says("already in the switch: 0 flows added, 0 removed")
        site.says("optional-in is down")
    site.says("optional-in is up again")


def live(site):
    return (site.folder / "live.out").read_text()


def runs(pid):
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_text())
    except OSError:
        return False


def test_lost_flows_and_a_renumbered_port_are_repaired(site):
    switch = site.lab.switch
    switch.ofctl("del-flows")
    site.says("applied again, since its flows are gone")
    until(lambda: site.passes(53))
    site.supervisor.process.send_signal(signal.SIGSTOP)
    try:
        switch.vsctl("set", "Interface", "optional-out", "ofport_request=99")
        broken = site.run("status")
    finally:
        site.supervisor.process.send_signal(signal.SIGCONT)
    assert broken.returncode == 1
    assert "port optional-out has another number" in broken.stdout
    until(lambda: status(switch)[0]["state"] == "active")
    until(lambda: not site.function("optional")["bypassed"] and site.passes(53))
