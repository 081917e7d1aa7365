"""Changing a chain under traffic."""

import os
import select
import signal
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pytest
from wire import CLIENT, SERVER, Wire, datagram, udp

from nfp_analyzer.errors import InputError
from nfp_analyzer.plan import Host, Move
from sfc_nfp import chainfile
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.verify.packets import Header
from sfc_nfp.lab.wiring import END_DEVICE
from sfc_nfp.plugin import control
from sfc_nfp.switch import bridge, drain
from sfc_nfp.switch.apply import apply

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


def test_an_update_that_was_killed_is_put_right_by_the_next(lab, wire):
    before = state(lab)
    if (child := os.fork()) == 0:
        drain.flush = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        try:
            apply(lab.switch, swapped(lab.variant(moves=[Move.MIRROR])))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    assert wire.out(datagram(udp())) == [], "the chain is closed"
    apply(lab.switch, lab.chain)
    assert wire.out(datagram(udp()))
    assert state(lab) == before
