"""Graphs on the real switch: which functions each packet meets, there and back."""

import socket
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import replace
from ipaddress import ip_address
from itertools import count
from random import Random

import pytest
import yaml
from test_update import traffic
from wire import ACK, CLIENT, SERVER, SYN, Wire, datagram, pieces, segment, udp

from graph_twin import CALLS, crossings, random_edges
from nfp_analyzer.fields import FIVE_TUPLE, Protocol
from nfp_analyzer.footprint import Footprint
from nfp_analyzer.graph import Edge
from nfp_analyzer.plan import Move
from sfc_nfp import chainfile
from sfc_nfp.lab import wiring
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.verify import packets
from sfc_nfp.lab.verify.packets import Flow, Header
from sfc_nfp.lab.verify.report import verify
from sfc_nfp.shadow import process as shadow
from sfc_nfp.supervisor import metrics
from sfc_nfp.switch import bridge, instances
from sfc_nfp.switch.apply import apply, delete
from sfc_nfp.switch.status import status

GRAPH = f"""\
name: graph
ends: {{side: {{}}}}
functions:
  - name: sorter
    kind: ids
    outputs: [clean, suspect, {{name: marked, tag: 7}}, {{name: evil, tag: 9}}]
    instances: [{{}}, {{}}]
    lab: {{command: [{sys.executable}, function.py]}}
  - name: nat
    kind: iptables
    rules: nat.rules
    authoritative: true
    interfaces: {{ingress: lan, egress: {{name: wan, address: 192.0.2.1/24}}}}
  - {{name: fw, kind: iptables, mode: bridged, rules: fw.rules, authoritative: true}}
  - {{name: scrub, kind: iptables, mode: bridged, rules: fw.rules}}
  - {{name: reader, kind: ids, lab: {{command: [{sys.executable}, function.py]}}}}
edges:
  - {{from: ingress, to: sorter}}
  - {{from: sorter/clean, to: nat, filter: udp dst port 123}}
  - {{from: sorter/clean, to: side, filter: udp dst port 22}}
  - {{from: sorter/clean, to: fw}}
  - {{from: sorter/suspect, to: scrub}}
  - {{from: sorter/marked, to: reader, tag: 5}}
  - {{from: sorter/evil, to: block}}
  - {{from: nat, to: egress}}
  - {{from: fw, to: egress}}
  - {{from: scrub, to: egress}}
  - {{from: reader, to: egress}}
"""
FIREWALL = """\
*filter
:FORWARD DROP
-A FORWARD -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT
-A FORWARD -p udp --dport 69 -j DROP
-A FORWARD -s 10.1.0.0/24 -j ACCEPT
COMMIT
"""
NAT = "*nat\n-A POSTROUTING -o wan -j SNAT --to-source 192.0.2.1\nCOMMIT\n"
# It goes by a packet's TTL, and writes the tag that it is given into the frame's source.
FUNCTION = """\
import os, select, socket, struct

def wire(name):
    opened = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    opened.setsockopt(263, 8, 1)
    opened.setsockopt(1, 33, 1 << 25)
    opened.bind((os.environ[name], 3))
    return opened

ingress, egress = wire("LAB_INGRESS"), wire("LAB_EGRESS")
others = [wire(name) for name in os.environ if name == "LAB_OUTPUT_suspect"]
while True:
    for each in select.select([ingress, egress, *others], [], [])[0]:
        frame, notes, _, _ = each.recvmsg(1 << 16, 64)
        ttl = frame[22] * (frame[12:14] == b"\\x08\\x00")
        if each is not ingress:
            ingress.send(frame[:11] + b"w" + frame[12:] if each in others else frame)
        elif tag := struct.unpack_from("16xH", notes[0][2])[0]:
            egress.send(frame[:11] + bytes([tag]) + frame[12:])
        elif others and ttl in (107, 109):
            egress.send(frame[:12] + struct.pack("!HH", 0x8100, ttl - 100) + frame[12:])
        else:
            (others[0] if others and ttl == 101 else egress).send(frame)
"""
SUSPECT, MARKED, EVIL = 101, 107, 109


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    files = {"chain.yaml": GRAPH, "fw.rules": FIREWALL, "nat.rules": NAT, "function.py": FUNCTION}
    for name, text in files.items():
        (folder / name).write_text(text)
    chain = chainfile.load(folder / "chain.yaml")
    with Lab(chain, client=[str(CLIENT)], server=[str(SERVER)]) as running:
        yield running


class Patient(Wire):
    """A function that is a process may be kept waiting for longer than any silence."""

    def out(self, *datagrams, count=None):
        return self._until(0, datagrams, count)

    def back(self, *datagrams, count=None):
        return self._until(1, datagrams, count)

    def _until(self, side, datagrams, count):
        """`count` arrive; by default, as many as are sent."""
        arrived, deadline = self.send(side, *datagrams)[1 - side], time.monotonic() + 30
        while len(arrived) < (len(datagrams) if count is None else count):
            assert time.monotonic() < deadline, f"only {len(arrived)} arrived"
            arrived += self.send(side)[1 - side]
        return arrived


def with_sorter(chain, count, **keys):
    sorter = chain.deployments["sorter"]
    chain = chain.having(
        {**chain.deployments, "sorter": replace(sorter, instances=sorter.instances[:count])}
    )
    functions = (replace(f, **keys) if f.name == "sorter" else f for f in chain.policy.functions)
    return replace(chain, policy=replace(chain.policy, functions=tuple(functions)))


@pytest.fixture
def wire(lab):
    lab.apply(with_sorter(lab.chain, 1))
    with ExitStack() as stack:
        yield Patient(lab, stack)


def passed(lab):
    """How many packets each function has judged, itself or in the switch."""
    counters = ("visited", "offloaded", "denied")
    (state,) = status(lab.switch)
    counts = {f["name"]: sum(f["packets"][c] for c in counters) for f in state["functions"]}
    return {name: count for name, count in counts.items() if count and name != "sorter"}


def error_about(header, ttl=64):
    flow = replace(header.flow.answer().as_icmp(), ttl=ttl)
    return packets.whole(flow, packets.icmp(flow, 3, 3, 0, header.data[:28]), 1)


@pytest.mark.parametrize(
    ("flow", "function"),
    [
        (udp(source_port=1001), "fw"),
        (udp(source_port=1002, ttl=SUSPECT), "scrub"),
        (udp(source_port=1003, port=123), "nat"),
    ],
    ids=["by filter", "by output", "behind a NAT"],
)
def test_a_whole_connection_keeps_to_its_branch(lab, wire, flow, function):
    """The others would drop its replies, or leave them untranslated."""
    first, *rest = wire.out(*pieces(flow)[::-1])
    arrived = next(each for each in (first, *rest) if not each.offset)
    assert (len(rest), str(arrived.source) == "192.0.2.1") == (2, function == "nat")
    answer = arrived.flow.answer()
    back = wire.back(datagram(answer), *pieces(answer))
    assert [each.destination for each in back] == [CLIENT] * 4
    (again,) = wire.out(datagram(flow))
    (error,) = wire.back(error_about(again))
    assert error.quoted.source == CLIENT
    reply = next(each for each in back if not (each.offset or each.more))
    assert [each.quoted.source for each in wire.out(error_about(reply, flow.ttl))] == [SERVER]
    assert passed(lab).keys() == {function}


def test_replies_follow_a_connection_that_turns_suspect(lab, wire):
    flow = Flow(CLIENT, SERVER, Protocol.TCP, 1004, 80)
    assert wire.out(segment(flow, SYN))
    assert wire.back(segment(flow.answer(), SYN | ACK, 500, 101))
    assert passed(lab) == {"fw": 2}
    assert wire.out(segment(replace(flow, ttl=SUSPECT), ACK, 101, 501))
    with lab.client.namespace.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(0x800)) as raw:
        assert wire.back(segment(flow.answer(), ACK, 501, 101))
        assert raw.recv(2048)[11] == ord("w"), "it came back through the sorter's second port"
    assert passed(lab) == {"fw": 2, "scrub": 2}


def test_a_reply_that_the_switch_cannot_place_is_dropped_and_counted(lab, wire):
    suspect = udp(source_port=1008, ttl=SUSPECT)
    (arrived,) = wire.out(datagram(suspect))
    lab.switch.appctl("dpctl/flush-conntrack")
    ping = suspect.answer().as_icmp()
    lost = [datagram(suspect.answer()), error_about(arrived)]
    lost += packets.fragments(ping, packets.icmp(ping, 0, 0, 1, bytes(600)), 9, 400)
    assert not wire.back(*lost, count=0)
    assert wire.out(datagram(suspect))
    assert [each.flow.source_port for each in wire.back(datagram(suspect.answer()))] == [53]
    assert passed(lab) == {"scrub": 3}
    assert status(lab.switch)[0]["junctions"]["unrouted"] == len(lost)


def test_each_sctp_association_gets_its_replies_by_its_own_branch(lab, wire):
    def association(flow):
        return packets.whole(flow, packets.udp(flow, bytes(8), checksum=False), 1)

    marked, stray = (Flow(CLIENT, SERVER, Protocol.SCTP, p, 80, ttl=MARKED) for p in (1010, 1011))
    suspect = replace(marked, source_port=1009, ttl=SUSPECT)
    assert not wire.back(association(stray.answer()), count=0)
    cached = lab.switch.appctl("dpctl/dump-flows")
    assert "sctp(src=80,dst=1011)" in cached, "a wider flow would drop others' first replies"
    assert wire.out(association(marked))
    assert wire.out(association(suspect))
    lab.switch.settle()
    # The scrubber's kernel takes none of these for a reply.
    answers = (association(each.answer()) for each in (suspect, suspect, stray, marked))
    assert len(wire.back(*answers, count=1)) == 1
    assert passed(lab) == {"scrub": 3, "reader": 2}
    assert status(lab.switch)[0]["junctions"]["unrouted"] == 2
    delete(lab.switch, "graph")
    left = lab.switch.ofctl("dump-flows")
    apply(lab.switch, lab.chain)
    assert "sctp" not in left


@pytest.mark.parametrize("renames", [False, True])
def test_a_connection_keeps_to_one_instance_and_to_its_output(lab, renames):
    """The plug-in takes fragments on their way in, and from a function that renames, out too."""
    declared = Footprint(FIVE_TUPLE, frozenset(["tp_src"] * renames), stateful=True)
    chain = with_sorter(lab.chain, 2, declared=declared)
    graph = chain.policy.graph
    edges = (e._replace(target="drop") if e.target == "block" else e for e in graph.edges)
    lab.apply(
        replace(chain, policy=replace(chain.policy, graph=replace(graph, edges=tuple(edges))))
    )
    record = bridge.read(lab.switch).records["graph"]

    def loads():
        lab.switch.settle()
        found = instances.loads(lab.switch, record)
        return [found[each.name].packets for each in lab.instances["sorter"]]

    def both_sizes(flows):
        for n, flow in enumerate(flows):
            yield datagram(flow)
            yield from packets.fragments(flow, packets.udp(flow, bytes(100)), 10 + n, 80)

    with ExitStack() as stack:
        wire, kind = Patient(lab, stack), (socket.AF_PACKET, socket.SOCK_RAW, socket.htons(0x800))
        for ttl, function in ((SUSPECT, "scrub"), (MARKED, "reader"), (64, "fw")):
            flows = [udp(source_port=100 * ttl + n, ttl=ttl) for n in range(24)]
            before = loads()
            sent = len(wire.out(*both_sizes(flows)))
            there = loads()
            with lab.client.namespace.socket(*kind) as raw:
                assert len(wire.back(*both_sizes(each.answer() for each in flows))) == sent
                assert {raw.recv(2048)[11] == ord("w") for _ in range(sent)} == {ttl == SUSPECT}
            for earlier, half, whole in zip(before, there, loads(), strict=True):
                assert whole - half == half - earlier > 0
            assert function in passed(lab)


def test_a_graph_in_shadow_is_compared_function_by_function(lab, wire):
    chain = with_sorter(lab.chain, 1)
    record = lab.apply(replace(chain, policy=replace(chain.policy, shadow=True))).record
    ports = count(7000)

    def report():
        for port in (53, 54):
            wire.out(datagram(udp(port=port, source_port=next(ports))), count=0)
        wire.out(datagram(udp(ttl=MARKED)))
        return shadow.report(lab.switch, record)

    rule = "FORWARD", "-p", "udp", "--dport", "54", "-j", "DROP"
    lab.functions["fw"].namespace.run("iptables", "-I", *rule)
    try:
        deadline = time.monotonic() + 120
        while not (found := report()).get("examples"):
            assert time.monotonic() < deadline, found
    finally:
        lab.functions["fw"].reset_netfilter()
    assert [(each["function"], each["kind"]) for each in found["examples"]] == [("fw", "dropped")]
    compared = {each["name"] for each in found["functions"] if each["compared"]}
    assert compared == {"sorter", "fw", "reader"}


@pytest.mark.parametrize("seed", range(3))
def test_random_graphs_take_each_connection_where_their_twin_does(lab, tmp_path, seed):
    """Each connection has its own power of two of packets, so a sum tells who passed."""
    names, draw = ["fw", "scrub", "reader"], Random(seed)
    edges, calls = random_edges(draw, names), [each for each in CALLS if each.protocol == "udp"]
    functions = [{"name": name, "kind": "ids"} for name in names]
    (path := tmp_path / "g").write_text(
        yaml.safe_dump({"name": "g", "functions": functions, "edges": edges})
    )
    graph, chain = chainfile.load(path).policy.graph, lab.variant(only=names, moves=[Move.OFFLOAD])
    named = {each.name: each for each in chain.policy.functions}
    ordered = tuple(named[node] for node in graph.order if node in named)
    policy = replace(chain.policy, functions=ordered, graph=graph)
    lab.apply(replace(chain, policy=policy, ends={end: lab.chain.ends[end] for end in graph.end}))

    sent, through, visits = [], [], Counter()
    for n, call in enumerate(calls):
        flows = [udp(ip_address(call.source), call.port, 3000 + seed)] * 2**n
        met = {target for _, target, _ in crossings(edges, call)}
        sent, through = sent + flows, through + flows * ("egress" in met)
        visits.update(dict.fromkeys(met - {"egress"}, len(flows) * (1 + ("egress" in met))))
    assert through
    with ExitStack() as stack:
        wire = Patient(lab, stack)
        arrived = wire.out(*map(datagram, sent), count=len(through))
        assert Counter(each.flow for each in arrived) == Counter(through)
        assert len(wire.back(*(datagram(each.answer()) for each in through))) == len(through)
    assert passed(lab) == visits


def test_an_end_takes_only_its_own_connections(lab, wire):
    device, kind = lab.server.further["side"], (socket.AF_PACKET, socket.SOCK_DGRAM)
    with lab.server.namespace.socket(*kind) as side:
        lab.server.namespace.call(lambda: side.bind((device, 0x800)))
        assert wire.out(datagram(udp(port=22)))
        assert Header(side.recv(2048)).flow.destination_port == 22
        for port in (23, 22):
            side.sendto(datagram(udp(port=port).answer()), (device, 0x800, 0, 0, bytes(5) + b"\2"))
        assert [each.flow.source_port for each in wire.back(count=1)] == [22]
    (state,) = status(lab.switch)
    assert state["junctions"]["unrouted"] == 1
    assert [each["edge"] for each in state["edges"] if each["packets"]] == [
        "ingress -> sorter",
        "sorter/clean -> side: udp dst port 22",
    ]


def test_a_tag_chooses_an_output_and_reaches_the_next_function(lab, wire):
    kind = socket.AF_PACKET, socket.SOCK_RAW, socket.htons(0x800)
    with lab.server.namespace.socket(*kind) as raw, lab.client.namespace.socket(*kind) as forger:
        assert len(wire.out(datagram(udp(ttl=MARKED)))) == 1
        assert raw.recv(2048)[11] == 5
        forged = bytes(5) + b"\2" + bytes(6) + b"\x81\0\0\7\x08\0" + datagram(udp(port=69))
        forger.sendto(forged, (wiring.END_DEVICE, 0x8100))
        assert not wire.out()
    assert passed(lab) == {"reader": 1}


def test_a_function_has_the_switch_block_one_connection(wire):
    bad, good = udp(source_port=1005), udp(source_port=1006)
    assert len(wire.out(datagram(bad), datagram(good))) == 2
    # The sorter keeps their order, so the first is blocked once the second has arrived.
    (arrived,) = wire.out(datagram(replace(bad, ttl=EVIL)), datagram(good), count=1)
    assert arrived.flow == good
    before = wire.counted("blocked")
    assert [each.flow for each in wire.out(datagram(bad), datagram(good), count=1)] == [good]
    answers = datagram(bad.answer()), datagram(good.answer())
    assert [each.flow for each in wire.back(*answers, count=1)] == [good.answer()]
    assert wire.counted("blocked") == before + 2


def test_edges_change_under_traffic_with_no_packet_lost_or_let_past(lab, wire):
    serial, suspect = with_sorter(lab.serial(), 1), udp(source_port=1007, port=54, ttl=SUSPECT)
    graph = serial.policy.graph

    def swapped(edge: Edge) -> Edge:
        return edge._replace(target={"fw": "scrub", "scrub": "fw"}.get(edge.target, edge.target))

    edges = tuple(swapped(each) for each in graph.edges)
    other = replace(serial, policy=replace(serial.policy, graph=replace(graph, edges=edges)))
    lab.apply(serial)
    assert wire.out(datagram(suspect))
    with traffic(wire) as (sent, arrived):
        for each in (other, serial):
            assert apply(lab.switch, each).changed
    assert sorted(arrived) == sent
    assert wire.back(datagram(suspect.answer())), "the junction still knows its way back"
    assert not apply(lab.switch, serial).changed


def test_the_e2_pipelet_does_what_its_unplanned_graph_does(start_lab, examples):
    report = verify(start_lab(chainfile.load(examples / "pipelet/chain.yaml")))
    assert (report.differences, [*report.blind_spots()]) == (0, [])
    assert all(each["visited"] for each in report.serial.counters.values())


def test_tenants_share_a_firewall_and_keep_their_own_verdicts(start_lab, examples):
    chain = chainfile.load(examples / "tenants/chain.yaml")
    lab = start_lab(chain, client=[str(CLIENT)], server=[str(SERVER)])
    lab.apply()
    shop, office, stranger = (CLIENT + n for n in (0, 1 << 16, 1 << 24))
    with ExitStack() as stack:
        wire = Patient(lab, stack)
        flows = [
            Flow(source, SERVER, Protocol.TCP, 2000, port)
            for source in (shop, office, stranger)
            for port in (23, 25, 80)
        ]
        arrived = {each.flow for each in wire.out(*(segment(each, SYN) for each in flows), count=6)}
        assert arrived == set(flows) - {flows[0], flows[1], flows[3]}
        answers = [segment(each.answer(), SYN | ACK, 500, 101) for each in arrived]
        assert {each.flow.answer() for each in wire.back(*answers)} == arrived
    (state,) = status(lab.switch)
    counts = {each["edge"]: each["packets"] for each in state["edges"]}
    owners = ("shop", "shop, operator", "office", "office, operator", "operator")
    assert [counts[f"ingress -> fw ({each})"] for each in owners] == [2, 1, 2, 1, 0]
    assert passed(lab)["fw"] == 6 + 3
    assert state["functions"][-1]["packets"]["mirrored"] == 2 + 2
    owned = defaultdict(list)
    for row in state["owners"]:
        owned[row["owner"], row["function"]].append((row["in"], row["out"], row["dropped"]))
    assert owned == {
        ("shop", "fw"): [(3, 2, 1), (1, 1, 0)],
        ("shop", "shop-acl"): [(2, 1, 1), (1, 1, 0)],
        ("office", "fw"): [(3, 2, 1), (2, 2, 0)],
        ("office", "meter"): [(2, 2, 0)] * 2,
        ("operator", "fw"): [(2, 2, 0)] * 2,
        ("operator", "ids"): [(2, 2, 0)] * 2,
    }
    samples = {(name, labels): value for name, labels, value in metrics._chain(state)}
    assert samples["owner_dropped", ("tenants", "office", "fw", "forward")] == 1
