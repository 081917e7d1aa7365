"""The mirror's window in a real switch with two poll-mode threads."""

from collections.abc import Iterator

import pytest
from plugin_rig import LEFT_MAC, RIGHT_MAC, Rig, frame, numbered, rig_with, tagged

from sfc_nfp.lab.vswitch import Cable
from sfc_nfp.plugin import apps, control, install
from sfc_nfp.plugin.apps import Window

REPLY = {
    "source": "10.0.1.1",
    "destination": "10.0.0.1",
    "ports": (80, 4000),
    "macs": (RIGHT_MAC, LEFT_MAC),
}


@pytest.fixture(scope="module")
def rig() -> Iterator[Rig]:
    with rig_with("left", "right", "reader-in", "reader-out", threads=2) as made:
        yield made


def mirror(rig: Rig, window: Window, reader: str = "reader") -> Window:
    flows = [
        rig.feed("left", window.forward_in),
        rig.feed("right", window.reverse_in),
        rig.feed(f"{reader}-out", window.from_reader_egress),
        rig.feed(f"{reader}-in", window.from_reader_ingress),
        rig.deliver(window.forward_out, "right"),
        rig.deliver(window.reverse_out, "left"),
        rig.deliver(window.to_reader_ingress, f"{reader}-in"),
        rig.deliver(window.to_reader_egress, f"{reader}-out"),
    ]
    rig.program(window, flows)
    return window


def is_marker(each: bytes) -> bool:
    return int.from_bytes(each[12:14]) == apps.MARKER_ETH_TYPE


def read(rig: Rig, count: int) -> list[bytes]:
    """The next copies that reach the reader. Markers are lost."""
    copies: list[bytes] = []
    while len(copies) < count:
        copies += [each for each in rig.wires["reader-in"].take(1) if not is_marker(each)]
    return copies


def test_the_reader_gets_both_directions_in_their_order(rig: Rig) -> None:
    window = mirror(rig, Window())
    sent = []
    for request, reply in zip(numbered(100), numbered(100, **REPLY), strict=True):
        rig.wires["left"].send([request])
        sent += rig.wires["right"].take(1)
        rig.wires["right"].send([reply])
        sent += rig.wires["left"].take(1)
        assert sent[-2:] == [request, reply]
    assert read(rig, 200) == sent
    rig.wires["reader-out"].send(sent)
    assert rig.counters(window, lambda now: now["lag"] == 0)["returned"] == 200


def test_only_returned_copies_give_credit(rig: Rig) -> None:
    window = mirror(rig, Window(max_lag=16, max_held=30))
    packets = numbered(50)
    rig.wires["left"].send(packets)
    assert rig.wires["right"].take(16) == read(rig, 16) == packets[:16]

    rig.wires["reader-out"].send(numbered(20, start=900))
    rig.wires["reader-in"].send(packets[:16])
    assert rig.wires["right"].drain() == []
    counters = rig.counters(window, lambda now: now["unmatched"] == 36)
    assert (counters["lag"], counters["held"], counters["table_full"]) == (16, 30, 4)

    rig.wires["reader-out"].send(packets[:5] + packets[:5])
    assert rig.wires["right"].take(5) + rig.wires["right"].drain() == packets[16:21]


def test_a_tenants_tag_is_never_a_gate(rig: Rig) -> None:
    window = mirror(rig, Window(max_lag=8))
    gates = (apps.CONTROL, window.from_reader_egress, window.forward_out, window.reverse_out)
    packets = [
        tagged(each, apps.vlan_tci(gate) & ~0x1000)
        for gate in gates
        for each in (frame(), frame(source="fd00::1", destination="fd00::2"))
    ]
    rig.wires["left"].send(packets + packets)
    assert sorted(rig.wires["right"].take(8) + rig.wires["right"].drain()) == sorted(packets)
    assert rig.wires["left"].drain(0) == []
    rig.wires["reader-out"].send(read(rig, 8))
    assert sorted(rig.wires["right"].take(8)) == sorted(packets)


@pytest.mark.parametrize("fault", ["dropped", "changed"])
def test_a_reader_that_is_not_one_goes_in_line(rig: Rig, fault: str) -> None:
    window = mirror(rig, Window(strikes=1, marker_interval_us=20_000))
    wires = rig.wires
    wires["left"].send([frame(b"attack")])
    assert wires["right"].take(1) == wires["reader-in"].take(1)
    changed = [frame(b"------")] if fault == "changed" else []
    wires["reader-out"].send(changed + wires["reader-in"].take(1))
    assert rig.counters(window, lambda now: now["in_line"])[fault] == 1

    wires["left"].send([frame(b"attack")])
    wires["right"].send([frame(**REPLY)])
    assert read(rig, 1) == [frame(b"attack")]
    assert wires["reader-out"].take(1) == [frame(**REPLY)]
    assert wires["right"].drain() == wires["left"].drain(0) == []
    wires["reader-out"].send([frame(b"------")])
    wires["reader-in"].send([frame(**REPLY)])
    assert wires["right"].take(1) == [frame(b"------")]
    assert wires["left"].take(1) == [frame(**REPLY)]


def test_copies_and_markers_cross_a_linux_bridge(rig: Rig) -> None:
    inside = rig.namespace("bridge")
    rig.running.connect(Cable(f"bridge-{side}", inside, side) for side in ("in", "out"))
    window = mirror(rig, Window(max_lag=8), "bridge")
    rig.wires["left"].send(numbered(8))
    rig.wires["right"].take(8)
    rig.counters(window, lambda now: now["markers"] >= 2)
    # With both directions on one port, a bridge that learned addresses would forward neither.
    inside.ip(
        [
            "link add br0 type bridge mcast_snooping 0",
            "link set dev in master br0",
            "link set dev out master br0",
            "link set dev in type bridge_slave learning off",
            "link set br0 up",
        ]
    )
    rig.wires["left"].send(numbered(100))
    rig.wires["right"].send(numbered(100, **REPLY))
    assert rig.wires["right"].take(100) == numbered(100)
    counters = rig.counters(window, lambda now: now["returned"] == 200)
    assert (counters["swallowed"], counters["dropped"], counters["in_line"]) == (8, 0, 0)


def test_held_packets_outlive_changes_to_threads_and_ports(rig: Rig) -> None:
    """Last, since it leaves the switch with one thread."""
    window = mirror(rig, Window(max_lag=1, marker_interval_us=60_000_000))
    rig.wires["left"].send(numbered(5))
    copy = read(rig, 1)

    mask = 1 << rig.running.poll_cores[0]
    rig.switch.vsctl("set", "Open_vSwitch", ".", f"other_config:pmd-cpu-mask={mask:#x}")
    rig.switch.vsctl("set", "Interface", "left", "mtu_request=1400")
    rig.switch.vsctl("set", "Interface", apps.PORT, "options:n_rxq=3")
    assert "n_rxq=1" in control.obstacle(rig.switch)
    ring = rig.ring
    flows = rig.switch.ofctl("dump-flows").split("\n", 1)[1]
    rig.switch.vsctl("del-port", apps.PORT)
    rig.switch.vsctl(*install.port_commands(rig.switch.bridge), f"ofport_request={ring}")
    rig.switch.ofctl("replace-flows", "-", stdin=flows)
    rig.running.drop_cached_flows()
    assert rig.counters(window)["held"] == 4

    for _ in range(4):
        rig.wires["reader-out"].send(copy)
        copy = read(rig, 1)
    assert rig.wires["right"].take(5) == numbered(5)
