"""Changing a chain under traffic."""

import os
import select
import signal
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import plugin_rig
import pytest
from wire import CLIENT, OTHER, SERVER, Wire, datagram, pieces, udp

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Field, Protocol
from nfp_analyzer.match import one_of
from nfp_analyzer.plan import Host, Move
from sfc_nfp import chainfile
from sfc_nfp.chain import Deployment
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.verify.packets import Header
from sfc_nfp.lab.wiring import END_DEVICE
from sfc_nfp.openflow import hold
from sfc_nfp.plugin import control
from sfc_nfp.switch import apply as apply_module
from sfc_nfp.switch import bridge, drain
from sfc_nfp.switch.apply import apply, apply_all, delete
from sfc_nfp.switch.client import SwitchError

CHAIN = """\
name: swap
moves: []
functions:
  - {name: fw, kind: iptables, mode: bridged, rules: fw.rules, authoritative: true}
  - {name: other, kind: ids}
"""
RULES = "*filter\n-A FORWARD -p udp --dport 69 -j DROP\nCOMMIT\n"
SO_RCVBUFFORCE = 33


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("update")
    (folder / "chain.yaml").write_text(CHAIN)
    (folder / "fw.rules").write_text(RULES)
    chain = chainfile.load(folder / "chain.yaml")
    with Lab(chain, client=[str(CLIENT)], server=[str(SERVER)]) as running:
        yield running


@pytest.fixture
def wire(lab):
    lab.apply()
    with ExitStack() as stack:
        yield Wire(lab, stack)


def swapped(chain):
    return replace(chain, policy=replace(chain.policy, functions=chain.policy.functions[::-1]))


def state(lab):
    with control.connect(lab.switch) as plugin:
        apps = [each.kind for each in plugin.instances()]
    flows = sorted(lab.switch.ofctl("dump-flows", "--no-stats").splitlines())
    groups = sorted(lab.switch.ofctl("dump-groups").splitlines()[1:])
    found = bridge.read(lab.switch)
    return flows, groups, apps, dict(found.records), found.leftovers


@contextmanager
def traffic(wire):
    """Gives the allowed packets that are sent, and all that arrive, as (port, source port)."""
    sent, arrived, done = [], [], threading.Event()
    client, server = wire.sockets
    server.setsockopt(1, SO_RCVBUFFORCE, 1 << 26)
    forbidden, to = datagram(udp(port=69)), (END_DEVICE, 0x800, 0, 0, bytes(5) + b"\2")

    def send():
        for number in range(1, 60_000):
            for each in (forbidden, datagram(udp(source_port=number)), forbidden):
                client.sendto(each, to)
            sent.append((53, number))
            if done.wait(0.001):
                return

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield sent, arrived
    finally:
        done.set()
        sender.join()
    while select.select([server], [], [], 0.2 if len(arrived) >= len(sent) else 2)[0]:
        flow = Header(server.recv(2048)).flow
        arrived.append((flow.destination_port, flow.source_port))


def test_no_packet_is_lost_repeated_or_let_past_the_firewall(lab, wire):
    serial, before = lab.chain, state(lab)
    mirrored, offloaded = (lab.variant(moves=[each]) for each in (Move.MIRROR, Move.OFFLOAD))
    shorter = lab.variant(only=["fw"])
    with traffic(wire) as (sent, arrived):
        for each in (swapped(serial), mirrored, swapped(mirrored), offloaded, shorter, serial):
            assert apply(lab.switch, each).changed
    assert sorted(arrived) == sent
    assert state(lab) == before


def test_no_datagram_takes_both_orders(lab, wire, monkeypatch):
    """Its first fragment could wait in one function, and get past another that goes ahead."""
    (first, *rest), whole = pieces(udp()), pieces(udp(OTHER))
    closing, flush = hold.closing, drain.flush

    def just_before(*arguments, early):
        assert early or len(wire.out(first)) == 1
        return closing(*arguments, early=early)

    def meanwhile(*arguments):
        assert not wire.out(*rest, *whole)
        return flush(*arguments)

    monkeypatch.setattr(hold, "closing", just_before)
    monkeypatch.setattr(drain, "flush", meanwhile)
    apply(lab.switch, swapped(lab.chain))
    assert [each.source for each in wire.out()] == [OTHER] * len(whole)


def test_without_the_plugin_a_new_order_loses_packets_and_lets_none_past(lab, wire):
    with traffic(wire) as (sent, arrived):
        for each in (swapped(lab.chain), lab.chain) * 2:
            apply(lab.switch, each, host=Host(plugin=False))
            time.sleep(0.05)
    assert set() < set(arrived) < set(sent)


def test_a_function_that_may_hold_packets_does_not_change_place(lab, wire, monkeypatch):
    monkeypatch.setattr(drain, "PATIENCE", 0.5)
    assert wire.out(datagram(udp()))
    before, other = state(lab), lab.functions["other"]
    other.hang()
    try:
        with pytest.raises(InputError, match="does not answer"):
            apply(lab.switch, swapped(lab.chain))
        assert state(lab) == before
        assert apply(lab.switch, swapped(lab.chain), force=True).changed
    finally:
        other.revive()


def kill_in_hold(switch, *chains, at=(drain, "flush")):
    if (child := os.fork()) == 0:
        setattr(*at, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        try:
            apply_all(switch, chains)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL


def test_an_update_that_was_killed_is_put_right_by_the_next(lab, wire):
    before = state(lab)
    kill_in_hold(lab.switch, swapped(lab.variant(moves=[Move.MIRROR])))
    assert wire.out(datagram(udp())) == [], "the chain is closed"
    [record] = bridge.read(lab.switch).records.values()
    assert [*record.functions] == ["fw", "other"], "the record is of the program that runs"
    apply(lab.switch, lab.chain)
    assert wire.out(datagram(udp()))
    assert state(lab) == before


def test_deleting_a_chain_whose_update_was_killed_leaves_no_app(lab, wire):
    kill_in_hold(lab.switch, swapped(lab.variant(moves=[Move.MIRROR])))
    delete(lab.switch, "swap")
    left = state(lab)
    apply(lab.switch, lab.chain)
    assert left == ([], [], [], {}, {})


@pytest.mark.parametrize("deleted", [False, True])
def test_an_update_that_was_killed_after_its_bundle_leaves_no_group(lab, wire, deleted):
    before = state(lab)
    apply(lab.switch, lab.variant(moves=[Move.MIRROR]))
    assert state(lab)[1]
    kill_in_hold(lab.switch, lab.chain, at=(apply_module, "_retire"))
    if deleted:
        delete(lab.switch, "swap")
        assert state(lab) == ([], [], [], {}, {})
    apply(lab.switch, lab.chain)
    assert state(lab) == before


def part(lab, name, function, *ports, moves=()):
    """A chain of one of the lab's functions, for UDP to these ports."""
    chain = lab.variant(only=[function], moves=moves)
    match = {Field.NW_PROTO: one_of(Protocol.UDP), Field.TP_DST: one_of(*ports)}
    return replace(chain, policy=replace(chain.policy, name=name, classifier=(match,)))


@pytest.fixture
def two_chains(lab, wire):
    """Port 69 is the firewall's, and 53 is the reader's."""
    apply(lab.switch, part(lab, "swap", "fw", 69))
    apply(lab.switch, part(lab, "second", "other", 53))
    yield
    delete(lab.switch, "second")


def during_the_hold(monkeypatch, action):
    flush = drain.flush

    def acting(*arguments):
        action()
        return flush(*arguments)

    monkeypatch.setattr(drain, "flush", acting)


def test_a_killed_update_sends_nothing_into_another_chains_hold(lab, wire, two_chains, monkeypatch):
    guarded = part(lab, "swap", "fw", 69)
    deployment = guarded.deployments["fw"]
    [one] = deployment.instances
    turned = replace(one, ports=replace(one.ports, ingress="fw-out", egress="fw-in"))
    kill_in_hold(
        lab.switch, replace(guarded, deployments={"fw": replace(deployment, instances=(turned,))})
    )
    during_the_hold(monkeypatch, lambda: wire.out(datagram(udp(port=69)), datagram(udp())))
    apply(lab.switch, part(lab, "second", "other", 53, moves=[Move.MIRROR]))
    assert [each.flow.destination_port for each in wire.out()] == [53]


def test_what_waits_in_a_hold_goes_by_the_new_classifiers(lab, wire, monkeypatch):
    """Before and after, port 69 belongs to a chain with the firewall."""
    apply(lab.switch, part(lab, "swap", "fw", 53, 54, 69))
    during_the_hold(monkeypatch, lambda: wire.out(*(datagram(udp(port=n)) for n in (53, 54, 69))))
    assert wire.out(datagram(udp()))
    guarded = part(lab, "second", "fw", 54, 69, moves=[Move.OFFLOAD])
    [one] = guarded.deployments["fw"].instances
    spare = replace(one, ports=replace(one.ports, ingress="spare-in", egress="spare-out"))
    guarded = replace(guarded, deployments={"fw": Deployment((spare,))})
    for port in ("spare-in", "spare-out"):
        lab.switch.vsctl(
            "add-port", lab.switch.bridge, port, "--", "set", "interface", port, "type=patch",
            f"options:peer={'spare-out' if port == 'spare-in' else 'spare-in'}",
        )  # fmt: skip
    try:
        apply_all(lab.switch, [part(lab, "swap", "other", 53), guarded])
        assert sorted(each.flow.destination_port for each in wire.out()) == [53, 54]
    finally:
        delete(lab.switch, "second")
        lab.switch.vsctl("del-port", "spare-in", "--", "del-port", "spare-out")


def test_an_update_does_not_go_in_once_its_hold_may_have_ended(lab, wire, monkeypatch):
    monkeypatch.setattr(apply_module, "_SHORTEST_CLOSURE", 1)
    before = state(lab)
    during_the_hold(monkeypatch, lambda: time.sleep(1.1))
    with pytest.raises(SwitchError, match="took too long"):
        apply(lab.switch, swapped(lab.chain))
    assert state(lab) == before


@pytest.mark.parametrize("reclassified", [False, True])
def test_tagged_and_ipv6_frames_leave_a_hold_as_they_came(lab, wire, monkeypatch, reclassified):
    ipv6 = {"source": "fd00::1", "destination": "fd01::1"}
    frames = [plugin_rig.frame(b"held", ports=(1000, 9), **each) for each in ({}, ipv6)]
    frames += [plugin_rig.tagged(each, 5) for each in frames]
    frames += [plugin_rig.tagged(frames[-1], 6)]
    chain = swapped(lab.chain)
    if reclassified:
        udp_only = ({Field.NW_PROTO: one_of(Protocol.UDP)},)
        chain = replace(chain, policy=replace(chain.policy, classifier=udp_only))
    near, far = (plugin_rig.Wire(end.namespace, END_DEVICE) for end in (lab.client, lab.server))
    with near.socket, far.socket:
        during_the_hold(monkeypatch, lambda: near.send(frames))
        apply(lab.switch, chain)
        assert sorted(far.take(len(frames)) + far.drain()) == sorted(frames)
