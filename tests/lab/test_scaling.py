"""The supervisor scales a real firewall under real connections, and is killed on the way."""

import subprocess
import sys
from contextlib import ExitStack
from itertools import count

import pytest
from test_graphs_in_switch import Patient, passed
from wire import ACK, CLIENT, SERVER, SYN, segment

from nfp_analyzer.fields import Protocol
from sfc_nfp import chainfile
from sfc_nfp.lab import launcher
from sfc_nfp.lab.bench.ramp import NAME, ramp
from sfc_nfp.lab.supervised import command, supervise
from sfc_nfp.lab.verify import packets
from sfc_nfp.supervisor import presence
from sfc_nfp.switch import bridge, instances, launched
from sfc_nfp.switch.client import Switch

SORTED = """\
name: sorted
ports: {{ingress: client, egress: server}}
functions:
  - name: sorter
    kind: ids
    outputs: [safe, unsafe]
    ports: {{ingress: sorter-in, safe: sorter-out, unsafe: sorter-unsafe-out}}
    service_rate: 10
    scale: {{max: 2, every: 1, calm: 600, url: "{url}"}}
    lab: {{command: [{python}, {program}]}}
  - {{name: scrub, kind: ips, ports: {{ingress: scrub-in, egress: scrub-out}}}}
edges:
  - {{from: ingress, to: sorter}}
  - {{from: sorter/safe, to: egress}}
  - {{from: sorter/unsafe, to: scrub}}
  - {{from: scrub, to: egress}}
"""


@pytest.fixture(scope="module")
def run():
    with ramp(40) as running:
        yield running


def noted(run):
    return launched.decode(instances.external_ids(run.lab.switch), NAME)


def restart(run):
    run.supervisor.stop()
    run.supervisor = supervise(run.lab, [run.path])


def sfc_nfp(run, *words):
    return subprocess.run(command(run.lab, *words), capture_output=True, text=True)


def test_a_launch_that_fails_is_told_and_cleaned_up(run, monkeypatch):
    obey, asked = run.launcher.obey, []

    def half_done(request):
        obey(request)
        asked.append((request["action"], request["name"]))
        if request["action"] == "start":
            raise ConnectionError("the launcher fails after it has made the instance")

    def problems():
        return presence.read(run.lab.switch)["chains"].get(NAME, {}).get("problems", {})

    monkeypatch.setattr(run.launcher, "obey", half_done)
    run.callers.held = 2
    run.load(2)
    run.supervisor.wait_until(lambda: "did not start" in problems().get("scaling of fw", ""))
    run.load(1)
    run.supervisor.wait_until(lambda: not (noted(run) or problems()))
    assert asked[:2] == [("start", asked[0][1]), ("stop", asked[0][1])]
    assert not run.launcher.running and run.states() == ["up"]


def test_an_instance_that_was_starting_when_the_supervisor_died_is_adopted(run, monkeypatch):
    obey, first = run.launcher.obey, run.supervisor

    def fatal(request):
        first.stop()
        obey(request)

    monkeypatch.setattr(run.launcher, "obey", fatal)
    run.load(2)
    first.wait_until(lambda: run.launcher.running, may_end=True)
    [name] = run.launcher.running
    restart(run)
    run.reach("up", "up")
    assert name in run.launcher.running


def test_new_connections_spread_and_apply_keeps_what_was_launched(run):
    before = run.packets()
    run.callers.held = 16
    run.supervisor.wait_until(
        lambda: all(now > then + 300 for now, then in zip(run.packets(), before, strict=False))
    )
    assert "unchanged" in sfc_nfp(run, "apply", run.path).stdout
    other = run.path.with_name("unscaled.yaml")
    other.write_text(run.path.read_text().partition("    scale:")[0])
    refused = sfc_nfp(run, "apply", other)
    assert refused.returncode == 2 and "nothing would stop ramp-fw-" in refused.stderr


def test_an_instance_drains_before_it_goes_even_across_a_restart(run, monkeypatch):
    run.callers.rate = 0
    run.reach("draining", "up")
    restart(run)
    [going] = noted(run)
    with monkeypatch.context() as patch:
        # A listing that misses its connections must not pass for their end.
        appctl, lossy = Switch.appctl, [""]
        patch.setattr(Switch, "appctl", lambda *words: lossy.pop() if lossy else appctl(*words))
        assert instances.survey(run.lab.switch, NAME, "fw", going.ports[0])[1] > 0
        assert not lossy
    run.load(2)
    run.reach("up", "up")
    assert [each.name for each in noted(run)] == [going.name]
    run.load(1)
    run.reach("draining", "up")
    run.callers.held = 2
    run.reach("up")
    run.supervisor.wait_until(lambda: not noted(run))
    assert going.ports[0] not in run.lab.switch.vsctl("list-ports", run.lab.switch.bridge)
    run.callers.finish()
    assert run.callers.broken == 0 and run.callers.completed > 100


def test_a_launched_instance_has_all_its_functions_outputs(start_lab, examples, tmp_path):
    path, program = tmp_path / "chain.yaml", examples / "pipelet/ids.py"
    path.write_text(SORTED.format(url=launcher.URL, python=sys.executable, program=program))
    lab = start_lab(chainfile.load(path), client=[str(CLIENT)], server=[str(SERVER)])
    ports = count(2000)

    def call(payload):
        """The sorter keeps a connection unsafe only if it saw the signature itself."""
        flows = [packets.Flow(CLIENT, SERVER, Protocol.TCP, next(ports), 80) for _ in range(32)]
        wire.out(*(packets.whole(f, packets.tcp(f, SYN, 100, 0, payload), 1) for f in flows))
        wire.back(*(segment(each.answer(), SYN | ACK, 500, 101) for each in flows))
        wire.out(*(segment(each, ACK, 101, 501) for each in flows))

    def counts():
        lab.switch.settle()
        loads = instances.loads(lab.switch, bridge.read(lab.switch).records["sorted"])
        sorters = (loads[each.name].packets for each in lab.instances["sorter"])
        return passed(lab).get("scrub", 0), *sorters

    def serving():
        call(b"")
        found = launched.decode(instances.external_ids(lab.switch), "sorted")
        return [each.phase for each in found] == [launched.Phase.SERVING]

    with ExitStack() as stack:
        stack.enter_context(launcher.Launcher(lab).serving())
        supervisor, wire = supervise(lab, [path]), Patient(lab, stack)
        stack.callback(supervisor.stop)
        supervisor.wait_until(serving)
        for payload, scrubbed in (b"", 0), (b"/etc/passwd", 96):
            before = counts()
            call(payload)
            scrub, *loads = (now - then for now, then in zip(counts(), before, strict=True))
            assert (scrub, sum(loads), len(loads)) == (scrubbed, 96, 2) and min(loads) > 0
