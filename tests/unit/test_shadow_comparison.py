"""What counts as a disagreement, given the frames at one function; and the clock's pairing."""

from dataclasses import replace
from ipaddress import ip_address
from random import Random

import pytest

from nfp_analyzer.fields import TCP_FLAG, Direction, Family, Protocol
from nfp_analyzer.planner import plan
from sfc_nfp import chainfile
from sfc_nfp.lab.verify import packets
from sfc_nfp.lab.verify.packets import Flow
from sfc_nfp.openflow.tap import DRY_RUN
from sfc_nfp.shadow import connections
from sfc_nfp.shadow.clock import Clock
from sfc_nfp.shadow.comparison import HOLD_SECONDS, Comparison
from sfc_nfp.shadow.forecast import Forecaster
from sfc_nfp.shadow.sample import Sample

RULES = """\
*nat
-A POSTROUTING -o wan -j SNAT --to-source 192.0.2.1
COMMIT
*filter
:FORWARD DROP [0:0]
-A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -s 10.0.0.13 -j DROP
-A FORWARD -i lan -j ACCEPT
COMMIT
"""
CHAIN = """\
name: one
functions:
  - name: fw
    kind: iptables
    rules: fw.rules
    authoritative: true
    interfaces:
      ingress: {name: lan, mac: "02:00:00:00:00:01", routes: [{to: 10.0.0.0/8, mac: "2:0:0:0:0:3"}]}
      egress:
        name: wan
        address: 192.0.2.1/24
        mac: "02:00:00:00:00:02"
        routes: [{to: 0.0.0.0/0, mac: "2:0:0:0:0:3"}]
""".replace("2:0:0:0:0:3", "02:00:00:00:00:03")
CLIENT, BANNED, PUBLIC, SERVER = map(
    ip_address, ("10.0.0.10", "10.0.0.13", "192.0.2.1", "198.51.100.10")
)
QUERY = Flow(CLIENT, SERVER, Protocol.UDP, 5000, 53)
WEB = Flow(CLIENT, SERVER, Protocol.TCP, 5000, 80)
SYN, ACK = TCP_FLAG["syn"], TCP_FLAG["ack"]
SETTLED = 200
WHOLE = Sample()


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    (folder / "fw.rules").write_text(RULES)
    (folder / "chain.yaml").write_text(CHAIN)
    return plan(chainfile.load(folder / "chain.yaml").policy)


class Function:
    def __init__(self, planned, now=SETTLED, sample=WHOLE):
        self.comparison = Comparison(Forecaster(planned, "fw", 1500, {}), sample, 0)
        self.now, self.compared = now, 0

    def show(self, side, flow, *segment):
        assert flow.family is Family.IPV4
        direction = Direction(flow.source == SERVER)
        body = packets.tcp(flow, *segment) if segment else packets.udp(flow, b"alike")
        ethernet = bytes([2, 0, 0, 0, 0, 1 + direction]) + bytes(6) + b"\x08\x00"
        side(ethernet + packets.whole(flow, body, 0), direction, self.now)

    def enters(self, flow, *segment):
        self.show(self.comparison.entering, flow, *segment)

    def leaves(self, flow, *segment):
        self.show(self.comparison.leaving, replace(flow, ttl=flow.ttl - 1), *segment)

    def passes(self, entering, leaving, *segment):
        self.enters(entering, *segment)
        self.leaves(leaving, *segment)

    def differences(self):
        self.now += HOLD_SECONDS + 1
        outcomes = self.comparison.settle(self.now)
        self.compared = len(outcomes)
        return [(d.kind, *d.fields) for _, d in outcomes if d]


def public(flow, **changes):
    return replace(flow, source=PUBLIC, **changes)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("sharing", [1, 2], ids=["ports-kept", "ports-collide"])
def test_packets_that_look_alike_are_not_mistaken_for_each_other(planned, seed, sharing):
    random, function = Random(seed), Function(planned)
    flows = [
        replace(QUERY, source=CLIENT + n % 8, source_port=5000 + n // sharing) for n in range(64)
    ]
    random.shuffle(flows)
    given, taken = {}, set()
    for flow in flows:
        function.enters(flow)
        if flow.source != BANNED:
            port = 9000 + len(taken) if flow.source_port in taken else flow.source_port
            taken.add(port)
            given[flow] = public(flow, source_port=port)
    for flow in random.sample(list(given.values()), len(given)):
        function.leaves(flow)
    for flow, outside in random.sample(list(given.items()), len(given)):
        function.enters(replace(flow, source_port=1).answer())
        function.passes(outside.answer(), flow.answer())
    assert function.differences() == []
    assert sharing > 1 or function.compared == len(flows) + 2 * len(given)


def test_a_reply_may_belong_to_a_connection_that_is_older_than_the_tap(planned):
    for now, expected in ((1, []), (SETTLED, [("delivered",)])):
        function = Function(planned, now)
        function.passes(QUERY.answer(), QUERY.answer())
        assert function.differences() == expected


def test_a_connection_that_may_have_expired_is_not_compared(planned):
    for idle, expected in ((5, [("dropped",)]), (29, [])):
        function = Function(planned)
        function.passes(QUERY, public(QUERY))
        function.now += idle
        function.enters(public(QUERY).answer())
        assert function.differences() == expected


def test_a_full_table_forgets_without_inventing_a_disagreement(planned, monkeypatch):
    monkeypatch.setattr(connections, "MAX_KEYS", 4)
    function = Function(planned)
    for port in range(5000, 5004):
        flow = replace(QUERY, source_port=port)
        function.passes(flow, public(flow))
    function.passes(QUERY.answer(), QUERY.answer())
    assert (function.differences(), function.compared) == ([], 4)


def test_only_a_segment_that_must_be_valid_is_missed(planned):
    for sequence, expected in ((101, [("dropped",)]), (9_000_000, [])):
        function = Function(planned)
        function.passes(WEB, public(WEB), SYN, 100, 0)
        function.passes(public(WEB).answer(), WEB.answer(), SYN | ACK, 700, 101)
        function.enters(WEB, ACK, sequence, 701)
        assert function.differences() == expected


def test_a_nat_may_pick_the_port_but_not_the_address_nor_a_second_port(planned):
    function = Function(planned)
    function.passes(QUERY, public(QUERY, source_port=7000))
    function.passes(QUERY, public(QUERY, source_port=7000))
    assert (function.differences(), function.compared) == ([], 2)
    function.passes(QUERY, public(QUERY, source_port=7001))
    function.passes(WEB, WEB, SYN, 100, 0)
    assert function.differences() == [("rewrote", "tp_src"), ("rewrote", "nw_src")]


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        (Sample(2, 2, Direction.FORWARD), []),
        (Sample(2, 0, Direction.FORWARD, by_port=True), []),
        (Sample(2, 2, Direction.REVERSE), [("dropped",)]),
    ],
)
def test_a_packet_that_may_have_left_the_sample_was_not_dropped(planned, sample, expected):
    function = Function(planned, sample=sample)
    function.enters(WEB, SYN, 100, 0)
    assert function.differences() == expected


def test_the_clock_pairs_in_order_and_takes_off_its_own_cost():
    clock, entering, leaving = Clock({1: "fw"}), 2, 3

    def enters(alike, ns):
        clock.note(DRY_RUN | entering, alike, ns - 3000)
        clock.note(entering, alike, ns)

    for start in (10_000, 20_000):
        enters("overlapping", start)
    for start in (10_000, 20_000):
        clock.note(leaving, "overlapping", start + 203_000)
    for start in (0, 500_000):
        enters("one is dropped", start)
    clock.note(leaving, "one is dropped", 553_000)
    clock.note(leaving, "its own", 600_000)
    enters("quick, but in a burst", 700_000)
    enters("the next of that burst", 706_000)
    clock.note(leaving, "quick, but in a burst", 712_000)
    assert clock.holds() == {"fw": (200e-6, 2)}
