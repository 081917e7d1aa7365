"""Pipelets: reading, planning, tracing and cutting them."""

import ctypes
import re
from collections import Counter
from dataclasses import replace
from ipaddress import ip_address
from itertools import pairwise, product
from pathlib import Path
from random import Random

import pytest

from graph_twin import CALLS, crossings, onward, random_edges
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction, Family, Field
from nfp_analyzer.match import fits
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.passage import turned
from nfp_analyzer.pcap_syntax import parse_filter
from nfp_analyzer.plan import Move
from nfp_analyzer.planner import plan
from nfp_analyzer.shares import shares
from nfp_analyzer.trace import trace
from pipelets import FILTER, HERE, chosen, edge, met, way_out
from sfc_nfp import chainfile
from sfc_nfp.cli.main import main
from sfc_nfp.cut import cut
from sfc_nfp.lab.verify import packets
from sfc_nfp.neutron import service_graph
from sfc_nfp.neutron.description import Classifier, Group, PortChain
from sfc_nfp.openflow import stations
from sfc_nfp.remote import bundle

EXAMPLES = Path(__file__).parents[3] / "examples"
FIREWALL = {"kind": "iptables", "rules": "fw.rules", "mode": "bridged", "authoritative": True}


@pytest.mark.parametrize(
    ("edges", "line", "cause"),
    [
        (["ingress a", "a b", "b a: tcp", "b egress"], 5, "form a cycle: "),
        (["ingress a", "a bb", "b egress"], 4, "no function or end 'bb'; the nearest is 'b'"),
        (["ingress a", "a b", "b egress", "egress a"], 6, "packets end at egress"),
        (["ingress a", "a b", "b ingress"], 5, "packets start at ingress"),
        (["ingress a", "a egress", "b egress"], 8, "no edge leads to b"),
        (["ingress a", "a egress", "a b: tcp"], 8, "no edge leaves b"),
        (
            ["ingress a", "a b", "a egress", "b egress"],
            5,
            "a -> b on line 4 already takes the rest",
        ),
        (["ingress a", "a/x b", "b egress"], 4, "a has no `outputs`"),
        (["ingress a", "a b", "b block: tcp", "b egress"], 5, "only one of a function's `outputs`"),
        (["ingress a", "a b: tcp and udp", "b egress"], 4, "no packet fits its filter"),
        (["ingress a", "a b: tcp[13] = 2", "b egress"], 4, "is none of"),
        (["ingress a", "a b: port http", "b egress"], 4, "expected a number"),
        (["ingress a", "a b", "b drop"], 3, "no edge starts or stops at the end egress"),
        (
            ["ingress a", {**edge("a b"), "match": "tcp,tcp_flags=+syn"}, "b egress"],
            4,
            "tcp_flags differs among a connection's packets",
        ),
        (
            ["ingress a", "a b: tcp dst port 80", "a egress: dst net 10.1.0.0/16", "b egress"],
            5,
            "overlaps that of a -> b on line 4: both take tcp,nw_dst=10.1.0.0,tp_dst=80",
        ),
    ],
)
def test_an_unsound_graph_is_refused_at_its_line(load, edges, line, cause):
    with pytest.raises(InputError, match=re.escape(cause)) as raised:
        load("ab", edges)
    assert raised.value.origin.line == line


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"kind": "nat"}, "may rewrite addresses"),
        ({"kind": "ids", "mode": "routed", "instances": [{}, {}]}, "cannot be routed in several"),
        ({"kind": "ids", "on_failure": "bypass"}, "cannot be bypassed"),
    ],
)
def test_what_a_function_with_outputs_cannot_be(load, keys, cause):
    with pytest.raises(InputError, match=cause):
        load({"a": {**keys, "outputs": ["x", "y"]}}, ["ingress a", "a/x egress", "a/y block"])


def test_filters_take_what_libpcap_takes():
    pcap, draw = ctypes.CDLL("libpcap.so.0.8"), Random(1)
    pcap.pcap_open_dead.restype = ctypes.c_void_p
    handle = ctypes.c_void_p(pcap.pcap_open_dead(1, 2048))
    hosts = [ip_address(each) for each in ("10.0.0.1", "10.1.0.2", "fd00::1", "fd01::2")]
    frames = []
    for _ in range(60):
        source, destination = draw.choices(draw.choice([hosts[:2], hosts[2:]]), k=2)
        protocol, ports = draw.choice([1, 6, 17, 58, 132]), draw.choices([53, 80, 443], k=2)
        flow = packets.Flow(source, destination, protocol, *ports)
        header = {Field.FAMILY: flow.family, Field.NW_PROTO: protocol}
        header |= {flow.family.source: int(source), flow.family.destination: int(destination)}
        header |= {Field.TP_SRC: ports[0], Field.TP_DST: ports[1]}
        body = packets.udp(flow, b"", checksum=False)
        kind = b"\x08\x00" if flow.family is Family.IPV4 else b"\x86\xdd"
        frames.append((header, bytes(12) + kind + packets.whole(flow, body, 1)))
    words = ["tcp", "udp", "sctp", "icmp", "icmp6", "ip", "ip6", "ip proto 6", "proto 17"]
    words += ["port 80", "tcp dst port 80", "udp src port 53", "portrange 50-100", "port 53 or 443"]
    words += ["host 10.0.0.1", "src fd00::1", "dst net 10.1.0.0/16", "src and dst net fd00::/16"]

    def expression(depth):
        if not depth or draw.random() < 0.2:
            return draw.choice(["", "", "not ", "! "]) + draw.choice(words)
        text = f" {draw.choice(['and', 'or', '&&', '||'])} ".join(
            expression(depth - 1) for _ in "ab"
        )
        return draw.choice(["{}", "({})", "not ({})"]).format(text)

    taken = 0
    for text in (expression(2) for _ in range(120)):
        program, matches = (ctypes.c_void_p * 2)(), parse_filter(text, HERE)
        assert pcap.pcap_compile(handle, program, text.encode(), 0, 0) == 0, text
        for header, frame in frames:
            about = (ctypes.c_uint32 * 6)(0, 0, 0, 0, len(frame), len(frame))
            takes = bool(pcap.pcap_offline_filter(program, about, frame))
            assert any(fits(each, header) for each in matches) == takes, (text, header)
            taken += takes
    assert 1000 < taken < 6000


def test_a_chain_written_as_a_graph_has_the_same_plan(load):
    functions = {"fw": FIREWALL, "a": FILTER, "b": FILTER, "ids": {}}
    chain = plan(load(functions).policy)
    graph = plan(load(functions, ["ingress fw", "fw a", "a b", "b ids", "ids egress"]).policy)

    def moves(planned):
        hops = [replace(each, function=each.function.name) for each in planned.hops]
        return hops, [replace(each, way=()) for each in planned.classes], planned.dependencies

    assert moves(graph) == moves(chain)
    assert {Move.OFFLOAD, Move.JOIN, Move.MIRROR} <= set().union(*(h.used for h in graph.hops))
    assert not graph.junctions


def test_a_chains_functions_may_have_the_names_that_a_graph_keeps(load):
    planned = plan(load(["egress", "drop", "ingress"]).policy)
    assert [hop.next for hop in planned.hops[:3]] == ["drop", "ingress", None]


def test_functions_join_and_depend_only_along_a_path(load):
    edges = ["ingress a", "a b: tcp", "b c", "c egress", "a d", "d egress"]
    planned = plan(load(dict.fromkeys("abcd", FILTER), edges).policy)
    joins = {tuple(each.function for each in hop.branches) for hop in planned.hops}
    assert joins == {(), ("b", "c"), ("c", "b")}
    assert {e.first + e.second for e in planned.dependencies} == {"ab", "ac", "ad", "bc"}


def test_reorder_moves_an_ids_within_its_run(load):
    edges = ["ingress ids: tcp", "ids fw", "fw egress", "ingress egress"]
    planned = plan(load({"ids": {}, "fw": FIREWALL}, edges, reorder=True).policy)
    ways = {each.way for each in planned.classes if each.direction is Direction.FORWARD}
    assert ways == {("ingress", "fw", "ids", "egress"), ("ingress", "egress")}


@pytest.mark.parametrize(
    ("kind", "words", "recalls", "reassembles"),
    [
        ("ids", "dst net 10.1.0.0/16", False, False),
        ("ids", "tcp dst port 80", False, True),
        ("nat", "tcp dst port 80", True, True),
    ],
)
def test_replies_are_recalled_only_where_headers_cannot_tell(
    load, kind, words, recalls, reassembles
):
    edges = [f"ingress a: {words}", "ingress b", "a egress", "b egress"]
    split, merge = plan(load({"a": {"kind": kind}, "b": {}}, edges).policy).junctions
    assert (split.doubtful, merge.doubtful, merge.reassembles) == (False, recalls, reassembles)


@pytest.mark.parametrize("seed", range(16))
def test_junctions_send_a_packet_only_where_its_connection_can_have_gone(load, seed):
    draw = Random(seed)
    chooser, renamer = draw.sample("abcdef", 2)
    functions = {name: {} for name in "abcd"}
    for name, keys in (chooser, {"outputs": ["x", "y"]}), (renamer, {"writes": ["tp_dst"]}):
        functions |= {name: {**FILTER, **keys}} if name in functions else {}
    edges = random_edges(draw, "abcd", [chooser])
    crossed = set().union(*(crossings(edges, call, renamers=[renamer]) for call in CALLS))
    junctions = plan(load(functions, edges).policy, explain=False).junctions
    assert junctions
    for junction, call in product(junctions, CALLS):
        if junction.direction is Direction.FORWARD:
            link = way_out(junction, f"{call.protocol},nw_src={call.source},tp_dst={call.port}")
            assert (link and link.target) == onward(edges, junction.name, call)
            continue
        came = [(outlet, c) for outlet, target, c in crossed if target == junction.name]
        to, outlets = f"nw_dst={call.source}", {outlet for outlet, c in came if c == call}
        reply = f"direction=reverse,{call.protocol},{to},tp_src={call.port}"
        reply += ",tcp_flags=ack" * (call.protocol == "tcp")
        if link := way_out(junction, reply):
            assert outlets <= {str(link.source)}, reply
        else:
            assert not outlets or chosen(junction.recalled, reply) == 0, reply
        if link := way_out(junction, f"{call.protocol},{to},ip_frag=later"):
            assert {outlet for outlet, c in came if c[:2] == call[:2]} <= {str(link.source)}
        if link := way_out(junction, f"icmp,{to},icmp_type=3"):
            straight = {"ingress"} if junction.name == "egress" else set()
            about = {outlet for outlet, c in came if c.source == call.source}
            assert about <= {str(link.source), *straight}


def test_what_no_connection_explains_passes_a_choice_only_if_it_opens_one(load):
    nat = {"kind": "nat", "interfaces": {"egress": {"name": "wan", "address": "192.0.2.1/24"}}}
    functions = {"a": {"kind": "ids", "outputs": ["x", "y"]}, "b": {}, "n": nat}
    policy = load(functions, ["ingress a", "a/x b", "a/y n", "b egress", "n egress"]).policy
    (junction,) = plan(policy, explain=False).junctions
    for text, branch in {
        "tcp,tcp_flags=syn": "b",
        "icmp,icmp_type=8": "b",
        "udp,nw_dst=192.0.2.1": "n",
        "udp": None,
        "tcp,tcp_flags=ack,ct_state=+new": None,
    }.items():
        link = way_out(junction, text := f"direction=reverse,{text}")
        assert (link and link.source.node) == branch, text
        steps = trace(policy, parse_packet(text, HERE)).steps
        assert next((e.function for e in steps if e.function in functions), None) == branch, text
    for text in ("icmp,icmp_type=0", "icmp,ip_frag=later", "icmp,icmp_type=3"):
        assert way_out(junction, text) is None


def test_junctions_count_against_the_recirculations(load):
    names = [f"f{n}" for n in range(5)]
    edges = [f"{a} {b}: port 80" for a, b in pairwise(["ingress", *names, "egress"])]
    hops = plan(load(dict.fromkeys(names, FIREWALL), edges).policy).hops[:5]
    assert [bool(hop.offload) for hop in hops] == [True, True, False, True, True]


def test_trace_follows_filters_both_ways(load):
    edges = ["ingress a: tcp dst port 80", "ingress b: udp", "a egress", "b egress"]
    policy = load("ab", edges).policy
    assert met(policy, "tcp,tp_dst=80") == met(policy, "direction=reverse,tcp,tp_src=80") == ["a"]
    assert met(policy, "udp") == ["b"]
    for packet in ("tcp,tp_dst=81", "direction=reverse,tcp,tp_dst=80"):
        assert trace(policy, parse_packet(packet, HERE)).verdict == "drop"


@pytest.mark.parametrize("seed", range(4))
def test_a_captures_shares_follow_the_edges(load, seed):
    edges = random_edges(Random(seed), "abcd")
    captured, reached = [], Counter()
    for n, call in enumerate(each for each in CALLS if each.protocol == "udp"):
        first = parse_packet(f"udp,nw_src={call.source},tp_src=999,tp_dst={call.port}", HERE)
        met = {target for _, target, _ in crossings(edges, call)}
        sent = [first, turned(first) if "egress" in met else first] * 2**n
        captured += sent
        reached.update(dict.fromkeys(met - {"egress"}, len(sent)))
    found = shares(plan(load("abcd", edges).policy), captured)
    assert {each.name: each.reached for each in found.functions if each.reached} == reached
    assert found.entered == len(captured)


@pytest.mark.parametrize("example", ["pipelet", "tenants"])
@pytest.mark.parametrize("form", ["table", "json", "dot", "html"])
def test_plan_shows_every_edge(capsys, example, form):
    assert main(["plan", str(EXAMPLES / example / "chain.yaml"), "--format", form]) == 0
    shown = capsys.readouterr().out
    assert {"pipelet": "tcp dst port 80", "tenants": "unclassified"}[example] in shown


@pytest.mark.parametrize("authoritative", [True, False])
def test_a_nat_leaves_in_doubt_only_what_its_rules_can_send(load, nat, authoritative):
    own = nat("POSTROUTING -j SNAT --to-source 192.0.2.1", authoritative=authoritative)
    edges = ["ingress n: src net 10.1.0.0/16", "ingress b: src net 10.2.0.0/16"]
    planned = plan(load({"n": own, "b": {}}, [*edges, "n egress", "b egress"]).policy)
    for text in ("udp", "sctp", "icmp,ip_frag=later"):
        links = [
            way_out(planned.junctions[1], f"{text},nw_dst={to}") for to in ("10.2.0.1", "192.0.2.1")
        ]
        assert [link and link.source.node for link in links] == [
            "b" if authoritative else None,
            "n",
        ]
    assert any("several links fit" in each for each in planned.gives_up) != authoritative


def test_plan_says_what_a_graph_cannot_carry_back(load):
    def said(words):
        edges = ["ingress a", "a/x egress", f"a/y b: {words}", "b egress"]
        return plan(
            load({"a": {"kind": "ids", "outputs": ["x", "y"]}, "b": {}}, edges).policy
        ).gives_up

    assert said("tcp") == ()
    assert said("udp dst port 53 and ip") == (
        "leaving egress in reverse, UDP that the egress side opens is dropped, since several "
        "links fit udp,tp_src=53; filters or `writes` that leave one link would carry it",
    )
    assert "SCTP that the egress side opens, and any fragmented ping, is" in said("ip")[0]


def test_a_cut_keeps_what_a_junction_knows_of_its_links(load):
    hosts = {"a": {"kind": "ids", "host": "one"}, "b": {"kind": "ids", "host": "one"}}
    edges = ["ingress a: port 80", "ingress b", "a egress", "b egress"]
    chain = load(hosts, edges, ends={"ingress": {"host": "one"}, "egress": {"host": "two"}})
    parts = cut(chain, lambda host, crossing: crossing.name)
    assert set(parts["one"].ends) == set(parts["two"].ends)
    assert [len(each.policy.functions) for each in parts.values()] == [2, 0]
    (there,), (_, whole) = plan(parts["two"].policy).junctions, plan(chain.policy).junctions
    assert (there.choice, there.doubtful) == (whole.choice, False)


def test_links_keep_their_numbers_through_an_update(load):
    edges = ["ingress a: tcp", "ingress b", "a egress", "b egress"]
    old = stations.number(load("ab", edges).policy.graph, {}, HERE)
    new = stations.number(load("cb", [e.replace("a", "c") for e in edges]).policy.graph, old, HERE)
    newer = stations.number(
        load("db", [e.replace("a", "d") for e in edges]).policy.graph, new, HERE
    )
    assert old.items() < new.items() < newer.items(), "old connections still hold the numbers"
    assert len(set(newer.values())) == len(newer)


def test_the_numbers_of_links_that_have_gone_are_used_again_when_no_other_is_free(load):
    old = {f"gone{slot}": slot for slot in stations.LINK_SLOTS}
    new = stations.number(load("a", ["ingress a", "a egress"]).policy.graph, old, HERE)
    assert sorted(new.values()) == sorted(old.values())
    assert new.keys() - old.keys() == {"ingress -> a", "a -> egress"}


def port_chain(name, match):
    groups = (Group(f"{name}1", "fw", ()), Group(f"{name}2", name, ()))
    return PortChain(name, name, "", 1, (Classifier(name, (match,), None),), groups)


def test_a_service_graph_is_a_pipelet():
    chains = [port_chain("top", "ip"), port_chain("web", "tcp,tp_dst=80"), port_chain("dns", "udp")]
    branches = {"top": ["web", "dns"]}
    loaded = chainfile.load(bundle.PATH, files=service_graph.files("g", branches, chains))
    assert [[each.target for each in path] for path in loaded.policy.graph.paths()] == [
        ["fw", "top", "fw-2", "web", "egress"],
        ["fw", "top", "fw-3", "dns", "egress"],
        ["fw", "top", "egress"],
    ]
    assert service_graph.refusal(branches, chains) is None
    assert service_graph.refusal(branches, [*chains[:2], port_chain("dns", "tcp")]) == (
        "edge top -> dns: its filter overlaps that of top -> web: both take tcp,tp_dst=80"
    )
