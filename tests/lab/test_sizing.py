"""Sizing on a real OVS-DPDK. DPDK's null device stands in for a NIC: it has many queues."""

import json
import re
import socket
import threading
from contextlib import suppress

import pytest

from sfc_nfp import chainfile
from sfc_nfp.cli.main import main
from sfc_nfp.lab.namespace import Namespace
from sfc_nfp.lab.vswitch import BRIDGE, Cable, vswitch
from sfc_nfp.plugin.apps import PORT
from sfc_nfp.sizing import advice, ports, set_up_ports
from sfc_nfp.sizing.needs import Queues
from sfc_nfp.switch import bridge
from sfc_nfp.switch.apply import apply, delete
from sfc_nfp.switch.client import SwitchError

FRAME = bytes.fromhex(
    "020000000002 020000000001 0800 4500001c00000000401166cf 0a000001 0a000002 0400040000080000"
).ljust(60, b"\0")
DEVICES = {
    "nic-in": "net_null0,no-rx=1",
    "nic-out": "net_null1,no-rx=1",
    "pairs": "net_af_packet_pairs,iface=pairs0,qpairs=2",
}


@pytest.fixture(scope="module")
def host():
    with Namespace("host") as namespace:
        yield namespace


@pytest.fixture(scope="module")
def running(host):
    with vswitch() as made:
        host.sysctl({"ipv6/conf/default/disable_ipv6": 1})
        made.connect(Cable(name, host, name) for name in ("left", "right"))
        made.namespace.ip([f"link add pairs0 up type veth peer name pairs netns {host.thread_id}"])
        host.ip(["link set pairs up"])
        kinds = {
            name: ("type=dpdk", f"options:dpdk-devargs={each}") for name, each in DEVICES.items()
        }
        kinds["guest"] = "type=dpdkvhostuserclient", f"options:vhost-server-path={made.folder}/vm"
        for name, settings in kinds.items():
            made.switch.vsctl("add-port", BRIDGE, name, "--", "set", "Interface", name, *settings)
        yield made


@pytest.fixture
def switch(running, monkeypatch, tmp_path):
    monkeypatch.setenv("OVS_RUNDIR", str(running.folder))
    monkeypatch.setenv("OS_SFC_NFP__STATE_PATH", str(tmp_path / "state"))
    yield running.switch
    for name in bridge.read(running.switch).records:
        delete(running.switch, name)
    options = ("options", "n_rxq", "n_rxq_desc", "n_txq_desc")
    running.switch.vsctl(
        *(w for name in DEVICES for w in ("--", "remove", "Interface", name, *options))
    )


@pytest.fixture
def write(tmp_path):
    def write(ends=("left", "right"), own=("nic-in", "nic-out"), rate=100_000, more=""):
        (tmp_path / "chain.yaml").write_text(
            f"name: c\nports: {{ingress: {ends[0]}, egress: {ends[1]}}}\n{more}\nfunctions:\n"
            f"  - {{name: f, kind: ips, service_rate: {rate},\n"
            f"     ports: {{ingress: {own[0]}, egress: {own[1]}}}}}\n"
        )
        return tmp_path / "chain.yaml"

    return write


@pytest.fixture
def size(capsys):
    def run(*options):
        assert main(["size", *map(str, options), "--format", "json"]) == 0
        out, err = capsys.readouterr()
        return json.loads(out), err

    return run


def polled(switch, port):
    """The cores that poll each of a port's queues."""
    threads = switch.appctl("dpif-netdev/pmd-rxq-show").split("core_id ")[1:]
    return [int(x.split(":")[0]) for x in threads for _ in re.findall(f"port: {port} ", x)]


def descriptors(switch, port):
    line = rf"{port} .*(?:configured_rxq_descriptors|n_rxq_desc)=(\d+)"
    return int(re.findall(line, switch.appctl("dpif/show"))[0])


def carries(switch, host, to="right"):
    """Whether a frame gets from left to another port."""
    left, right = (bridge.read(switch).ports[each].number for each in ("left", to))
    switch.ofctl("add-flow", f"priority=65535,in_port={left},actions=output:{right}")
    switch.settle()
    try:
        with host.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
            host.call(lambda: wire.bind((to, 0x0800)))
            wire.settimeout(20)
            host.call(lambda: wire.sendto(FRAME, ("left", 0x0800)))
            return wire.recv(100) == FRAME
    finally:
        switch.ofctl("del-flows", f"in_port={left}")


def test_size_apply_sets_what_each_port_can_take(switch, write, size, host):
    chain = write(ends=("left", "pairs"), own=("nic-in", "guest"))
    sized, warnings = size(chain, "--arrival-rate", 140_000, "--apply")
    assert sized["applied"] == ["nic-in: n_rxq=3", "pairs: n_rxq=2"]
    assert [len(polled(switch, each)) for each in ("nic-in", "pairs", "left", PORT)] == [3, 2, 1, 1]
    assert "left needs 3 queues and takes 1; `qpairs`" in warnings
    assert re.search(
        "guest gets .*rx_queue_size=256.*multiqueue_enabled=true and 3 vCPUs", warnings
    )
    assert "core_budget allows 1" in warnings
    assert carries(switch, host) and carries(switch, host, "pairs")

    assert size(chain, "--arrival-rate", 10, "--apply")[0]["applied"] == []
    size(chain, "--arrival-rate", 10, "--apply", "--shrink")
    assert (len(polled(switch, "nic-in")), descriptors(switch, "nic-in")) == (1, 64)
    assert len(polled(switch, "pairs")) == 2
    size(chain, "--arrival-rate", 99_700, "--servers", 1, "--apply")
    assert descriptors(switch, "nic-in") == 4096


def test_threads_stay_inside_the_budget(switch, write, size, monkeypatch, host):
    numbers = bridge.read(switch).ports
    for budget in (2, 1):
        monkeypatch.setenv("OS_SFC_NFP__CORE_BUDGET", str(budget))
        size(write(), "--arrival-rate", 190_000, "--apply")
        assert len(set(polled(switch, "nic-in") + polled(switch, "nic-out"))) == budget
        assert len(polled(switch, PORT)) == 1 and bridge.read(switch).ports == numbers
        assert carries(switch, host)


@pytest.fixture
def full(switch):
    """Ports take the switch's memory, until one more of the usual size does not fit."""
    added = []
    for mtu in (9000, 1500):
        fits = True
        while fits:
            added.append(name := f"filler{len(added)}")
            device = f"options:dpdk-devargs=net_null_{name},no-rx=1"
            with suppress(SwitchError):
                settings = ("type=dpdk", device, f"mtu_request={mtu}")
                switch.vsctl("add-port", BRIDGE, name, "--", "set", "Interface", name, *settings)
            fits = bool(polled(switch, name))
        switch.vsctl("del-port", name)
    yield
    switch.vsctl(*(w for name in added for w in ("--", "--if-exists", "del-port", name)))


def test_a_change_that_stops_a_port_is_undone(switch, full):
    """The switch halves a pool that does not fit, so this one is too small to be halved."""
    tuning = ports.propose(switch, {"nic-in": Queues(2, 2048), PORT: Queues(2, 64)}, 0)
    assert [each.port for each in tuning.steps] == ["nic-in"]
    undone = ports.carry_out(switch, tuning.steps)
    assert undone == {str(tuning.steps[0]): "nic-in did not start again"}
    assert len(polled(switch, "nic-in")) == 1 and "nic-in" in bridge.read(switch).ports
    assert "n_rxq" not in switch.vsctl("get", "Interface", "nic-in", "options")


def test_only_new_ports_are_set_up_and_the_rest_are_advised(switch, write):
    chain = chainfile.load(write(more="arrival_rate: 140000"))
    notes = set_up_ports(switch, chain, {"nic-out"}, 2)
    assert [len(polled(switch, each)) for each in ("nic-in", "nic-out")] == [3, 1]
    assert len(set(polled(switch, "nic-in"))) == 1
    assert any("left for `size --apply`: the switch: pmd-cpu-mask" in each for each in notes)

    apply(switch, chainfile.load(write()))
    record = bridge.read(switch).records["c"]
    assert advice(switch, record, 0) == []
    lines = "\n".join(advice(switch, record, 0, rate=140_000))
    assert "f is overloaded" in lines and "would set nic-out: n_rxq=3." in lines
    assert len(polled(switch, "nic-out")) == 1


def test_apply_sizes_ports_once(switch, write):
    for rate in (140_000, 400_000):
        apply(switch, chainfile.load(write(more=f"arrival_rate: {rate}")))
        assert [len(polled(switch, each)) for each in ("nic-in", "nic-out")] == [3, 3]
    assert "nic-in: n_rxq=8" in "".join(advice(switch, bridge.read(switch).records["c"], 0))


def test_the_rate_comes_from_the_counters(switch, write, size, host):
    chain = write(rate=1)
    apply(switch, chainfile.load(chain))
    done = threading.Event()

    def send(wire):
        while not done.wait(0.01):
            wire.send(FRAME)

    with host.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        host.call(lambda: wire.bind(("left", 0)))
        sender = threading.Thread(target=send, args=[wire])
        sender.start()
        try:
            sized, warnings = size(chain, "--interval", 1)
        finally:
            done.set()
            sender.join()
    assert sized["arrival_rate_from"] == "counters" and "f is overloaded" in warnings
    assert 1 < sized["arrival_rate"] < 200
    assert sized["functions"][0]["arrival_rate"] == pytest.approx(sized["arrival_rate"], rel=0.5)
    assert "f is overloaded" in advice(switch, bridge.read(switch).records["c"], 0)[0]
