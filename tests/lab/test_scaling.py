"""The supervisor scales a real firewall under real connections, and is killed on the way."""

import subprocess

import pytest

from sfc_nfp.lab.bench.ramp import NAME, ramp
from sfc_nfp.lab.supervised import command, supervise
from sfc_nfp.supervisor import presence
from sfc_nfp.switch import instances, launched
from sfc_nfp.switch.client import Switch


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
