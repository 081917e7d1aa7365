"""Installing and driving the plug-in, and what happens to it when the switch changes."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pytest
from plugin_rig import Rig, frame, numbered, rig_with

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import SOURCE
from sfc_nfp.cli.main import main
from sfc_nfp.lab.vswitch import SwitchOptions, VSwitch, vswitch
from sfc_nfp.plugin import apps, build, control, install
from sfc_nfp.plugin.apps import Branch, Hold, Join, Reassembly, Window
from sfc_nfp.plugin.control import PluginError

JUMBO = 9000


@pytest.fixture(scope="module")
def rig() -> Iterator[Rig]:
    with rig_with("left", "right", "b0", "b1", mtu=JUMBO) as made:
        yield made


def pass_through(rig: Rig, window: Window) -> list[str]:
    return [rig.feed("left", window.forward_in), rig.deliver(window.forward_out, "right")]


@pytest.fixture
def stock() -> Iterator[VSwitch]:
    with vswitch(SwitchOptions(plugin=False)) as running:
        yield running


def test_install_then_restart_loads_it(
    stock: VSwitch, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    switch = stock.switch
    monkeypatch.setenv("OVS_RUNDIR", str(switch.rundir))
    assert main(["plugin", "install", "--dry-run"]) == 0
    assert f"-d {install.lasting_place(build.build())}" in capsys.readouterr().out
    assert "has no port" in control.obstacle(switch)

    assert main(["plugin", "install", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["running"] is False
    stock.restart()
    assert main(["plugin", "install", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["running"] is True
    assert switch.vsctl("get", "Open_vSwitch", ".", "other_config").count(build.LIBRARY) == 1
    assert "actions" not in switch.ofctl("dump-flows")

    switch.vsctl("set", "Open_vSwitch", ".", "other_config:userspace-tso-enable=true")
    assert "segmentation" in control.obstacle(switch)
    assert main(["plugin", "install"]) == 0
    assert control.obstacle(switch) is None

    # TSO stays on until the restart, and so must the device.
    switch.vsctl("set", "Open_vSwitch", ".", "other_config:userspace-tso-enable=false")
    assert main(["plugin", "install"]) == 0
    assert install.port_takes_tso(switch)
    stock.restart()
    assert control.obstacle(switch) is None
    assert main(["plugin", "install"]) == 0
    assert install.DEVICE in switch.vsctl("get", "Interface", install.PORT, "options")
    # The ring has the port number that the other device had, and the callbacks that it left.
    assert control.obstacle(switch) is None


def test_a_world_writable_folder_is_refused(tmp_path: Path) -> None:
    tmp_path.chmod(0o777)
    with pytest.raises(InputError, match="world-writable"):
        build.build(tmp_path / "plugin")


def test_instances_are_made_listed_and_destroyed(rig: Rig) -> None:
    window = Window(base=100)
    wanted = [window, Join(base=0x1FFE, branches=(Branch(),) * 8), Reassembly(base=0x3FFD)]
    rig.program(window, pass_through(rig, window))
    rig.wires["left"].send(numbered(3))
    rig.wires["right"].take(3)
    with control.connect(rig.switch) as plugin:
        for app in wanted:
            plugin.create(app)
        found = plugin.instances()
        assert all(each.runs(app) for each, app in zip(found, wanted, strict=True))
        assert [each.gate_count for each in found] == [app.gate_count for app in wanted]
        assert found[0].counters["released"] == 3

        plugin.destroy(window.base + 1)
        assert plugin.counters(window.base)
        plugin.destroy(window.base)
        plugin.destroy(window.base)
        assert plugin.counters(window.base) is None
    rig.wires["left"].send(numbered(3))
    assert rig.wires["right"].drain() == []


@pytest.mark.parametrize(
    ("app", "cause"),
    [
        (Window(base=100, max_lag=5), "another instance"),
        (Window(base=98), "another instance"),
        (Window(base=103), "another instance"),
        (Window(base=apps.CONTROL), "out of range"),
        (Window(base=apps.GATE_LIMIT - 1), "out of range"),
        (Window(max_lag=0), "out of range"),
        (Window(max_lag=apps.MAX_LAG + 1), "out of range"),
        (Window(strikes=9), "out of range"),
        (Join(branches=(Branch(),)), "out of range"),
        (Join(branches=(Branch(),) * (apps.MAX_BRANCHES + 1)), "out of range"),
        (Join(branches=(Branch(writes=SOURCE),) * 2), "out of range"),
        (Reassembly(mtu=10), "out of range"),
        (Reassembly(exits=33), "out of range"),
        (Hold(memory_kib=0), "out of range"),
    ],
)
def test_a_bad_instance_is_refused(rig: Rig, app: apps.App, cause: str) -> None:
    with control.connect(rig.switch) as plugin:
        for old in plugin.instances():
            plugin.destroy(old.base)
        plugin.create(Window(base=100))
        with pytest.raises(PluginError, match=cause):
            plugin.create(app)
        assert [each.base for each in plugin.instances()] == [100]


def resident_kib(rig: Rig) -> int:
    status = Path(f"/proc/{rig.running.daemon.process.pid}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0])


def test_thousands_of_idle_instances_take_little_memory(rig: Rig) -> None:
    kinds = (Window, Reassembly, partial(Join, branches=(Branch(writes=SOURCE), Branch())))
    wanted = [kinds[number % 3](base=100 + 5 * number) for number in range(3000)]
    rig.program(wanted[0], [])
    before = resident_kib(rig)
    with control.connect(rig.switch) as plugin:
        plugin.create_all(wanted)
        assert resident_kib(rig) - before < 100 * len(wanted)
        found = plugin.instances([99, 101, *(app.base for app in wanted)])
        assert all(each.runs(app) for each, app in zip(found, wanted, strict=True))
        plugin.destroy(*(app.base for app in wanted))
        assert plugin.instances() == []


def test_a_hold_keeps_both_directions_until_it_is_opened(rig: Rig) -> None:
    hold, left, right = Hold(base=100), rig.wires["left"], rig.wires["right"]
    flows = [rig.feed("left", hold.forward_in), rig.deliver(hold.forward_out, "right")]
    flows += [rig.feed("right", hold.reverse_in), rig.deliver(hold.reverse_out, "left")]
    rig.program(hold, flows)
    packets = [*numbered(99), frame(bytes(JUMBO - 28)), *numbered(50, 100)]
    left.send(packets[:100])
    right.send(packets[:10])
    rig.counters(hold, lambda counters: counters["held"] == 110)
    with control.connect(rig.switch, port=rig.ring) as plugin:
        plugin.create(Window(base=200))
        for base in (99, 101, 200, 300):
            with pytest.raises(PluginError, match="no hold"):
                plugin.open(base)
        assert right.drain() == left.drain(0) == []
        plugin.open(hold.base)
        left.send(packets[100:])
        plugin.open(hold.base)
    assert right.take(150) == packets
    assert left.take(10) == packets[:10]
    assert rig.counters(hold) == {"held": 0, "released": 160, "table_full": 0, "open": 1}


def test_jumbo_frames_are_held_and_copied(rig: Rig) -> None:
    packets = [frame(bytes([number]) * (JUMBO - 28)) for number in range(4)]
    window = Window(max_lag=2, marker_interval_us=60_000_000)
    copies = rig.deliver(window.to_reader_ingress, "b0"), rig.feed("b0", window.from_reader_egress)
    rig.program(window, [*pass_through(rig, window), *copies])
    rig.wires["left"].send(packets)
    rig.wires["b0"].send(rig.wires["b0"].take(2))
    assert rig.wires["right"].take(4) == packets

    join = Join(branches=(Branch(writes=SOURCE), Branch()), mtu=JUMBO)
    flows = [rig.feed("left", join.fork), rig.deliver(join.release, "right")]
    for at in range(2):
        flows += [
            rig.deliver(join.to_branch(at), f"b{at}"),
            rig.feed(f"b{at}", join.from_branch(at)),
        ]
    rig.wires["b0"].take(2)
    rig.program(join, flows)
    for packet in packets:
        rig.wires["left"].send([packet])
        for branch in ("b0", "b1"):
            rig.wires[branch].send(rig.wires[branch].take(1))
        assert rig.wires["right"].take(1) == [packet]
    assert rig.counters(join)["forked"] == 3


def test_the_join_can_be_timed_alone() -> None:
    assert 1 < build.join_ns_per_copy() < 5000
