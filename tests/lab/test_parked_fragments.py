"""Fragments that wait in a function's kernel while the chain changes around them."""

import re
from contextlib import ExitStack
from dataclasses import replace
from itertools import count

import pytest
from wire import CLIENT, IN_KERNEL, SERVER, Wire, datagram, udp

from nfp_analyzer.fields import Family
from sfc_nfp import chainfile
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.verify import packets
from sfc_nfp.openflow import parking
from sfc_nfp.switch.apply import apply, delete

CHAIN = """\
name: parked
moves: []
functions:
  - {name: tracker, kind: iptables, mode: bridged, rules: tracker.rules}
  - {name: fw, kind: iptables, mode: bridged, rules: fw.rules, authoritative: true}
  - {name: twin, kind: iptables, mode: bridged, rules: fw.rules, authoritative: true}
"""
FILES = {
    "chain.yaml": CHAIN,
    "tracker.rules": "*filter\n-A FORWARD -m conntrack --ctstate INVALID -j DROP\nCOMMIT\n",
    "fw.rules": "*filter\n-A FORWARD -p udp --dport 69 -j DROP\nCOMMIT\n",
}
IDS = count(1)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parked")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    chain = chainfile.load(folder / "chain.yaml")
    with Lab(chain, client=[str(CLIENT)], server=[str(SERVER)]) as running:
        yield running


@pytest.fixture
def wire(lab):
    lab.apply(line(lab, "tracker fw"))
    with ExitStack() as stack:
        yield Wire(lab, stack, IN_KERNEL)


def line(lab, names):
    functions = {each.name: each for each in lab.chain.policy.functions}
    chain = lab.variant(only=names.split())
    ordered = tuple(functions[name] for name in names.split())
    return replace(chain, policy=replace(chain.policy, functions=ordered))


def pieces(port=53, ident=None):
    flow = udp(port=port)
    return packets.fragments(flow, packets.udp(flow, bytes(1000)), ident or next(IDS), 400)


def park(wire):
    """Leaves a forbidden first fragment in the tracker. Returns a whole, harmless datagram whose
    other fragments would complete it.
    """
    ident = next(IDS)
    assert not wire.out(pieces(69, ident)[0])
    return pieces(53, ident)


@pytest.mark.parametrize(
    "steps",
    [
        ["fw tracker"],
        ["twin tracker fw", "twin tracker"],
        ["fw", "fw tracker"],
        ["fw tracker", "lost", "fw tracker"],
        ["lost", "fw tracker"],
        ["deleted", "fw tracker"],
        ["lost", "deleted", "fw tracker"],
        ["fw tracker", "deleted", "fw tracker"],
        ["deleted", "twin tracker fw", "twin tracker"],
    ],
    ids=", ".join,
)
def test_what_waits_in_a_kernel_does_not_get_past_the_firewall(lab, wire, steps):
    harmless = park(wire)
    for each in steps:
        if each == "lost":
            lab.switch.ofctl("del-flows")
        elif each == "deleted":
            delete(lab.switch, "parked")
        else:
            change = apply(lab.switch, line(lab, each))
    assert not wire.out(*harmless)
    assert wire.out(datagram(udp()))
    assert change.notes[0].startswith("tracker gets no IPv4 fragments for ")
    delete(lab.switch, "parked")
    left = lab.switch.ofctl("dump-flows", "--no-stats")
    apply(lab.switch, lab.chain)
    assert left == ""


@pytest.mark.parametrize("after", ["twin tracker fw", "tracker fw twin", "tracker twin"])
def test_fragments_go_on_where_only_one_side_changes(lab, wire, after):
    park(wire)
    assert not apply(lab.switch, line(lab, after)).notes
    assert len(wire.out(*pieces())) == 3


def test_fragments_go_on_in_a_chain_that_comes_back_as_it_was(lab, wire):
    park(wire)
    delete(lab.switch, "parked")
    assert not apply(lab.switch, line(lab, "tracker fw")).notes
    assert len(wire.out(*pieces())) == 3


def test_fragments_go_on_where_none_can_be_waiting(lab, wire, monkeypatch):
    assert wire.out(datagram(udp()))
    apply(lab.switch, line(lab, "fw tracker"))
    assert len(wire.out(*pieces())) == 3
    monkeypatch.setitem(parking.SECONDS, Family.IPV4, 0)
    apply(lab.switch, line(lab, "tracker fw"))
    assert len(wire.out(*pieces())) == 3


def test_a_fence_is_foretold_and_ends_by_itself(lab, wire):
    park(wire)
    assert apply(lab.switch, line(lab, "fw tracker"), dry_run=True).notes
    apply(lab.switch, line(lab, "fw tracker"))
    timed = re.findall(r"hard_timeout=(\d+).*frag", lab.switch.ofctl("dump-flows"))
    assert len(timed) == 1 and 0 < int(timed[0]) <= parking.SECONDS[Family.IPV4]
