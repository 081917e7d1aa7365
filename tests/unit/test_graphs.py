"""Pipelets: reading, planning, tracing, merging and cutting them."""

import ctypes
import json
import re
from collections import Counter
from dataclasses import replace
from ipaddress import ip_address
from itertools import pairwise, product
from pathlib import Path
from random import Random

import pytest
import yaml

from graph_twin import CALLS, crossings, onward, random_edges
from nfp_analyzer.accounts import accounts
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import Direction, Family, Field
from nfp_analyzer.match import fits
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.notation import spell_matches
from nfp_analyzer.passage import look_up, turned
from nfp_analyzer.pcap_syntax import parse_filter
from nfp_analyzer.plan import Move
from nfp_analyzer.planner import plan
from nfp_analyzer.shares import shares
from nfp_analyzer.trace import trace
from sfc_nfp import chainfile
from sfc_nfp.cli.main import main
from sfc_nfp.cut import cut
from sfc_nfp.lab.verify import packets
from sfc_nfp.neutron import service_graph
from sfc_nfp.neutron.description import Classifier, Group, PortChain
from sfc_nfp.openflow import stations
from sfc_nfp.remote import bundle

EXAMPLES = Path(__file__).parents[2] / "examples"
HERE = Origin("here")
STATEFUL = "*filter\n:FORWARD DROP\n-A FORWARD -m state --state ESTABLISHED -j ACCEPT\n"
STATEFUL += "-A FORWARD -s 10.0.0.0/8 -j ACCEPT\nCOMMIT\n"
FILTER = {"reads": "header", "writes": [], "drops": True, "stateful": False, "latency": 1e-3}
FIREWALL = {"kind": "iptables", "rules": "fw.rules", "mode": "bridged", "authoritative": True}


def edge(text):
    """`a b` or `a b: FILTER`."""
    ends, _, words = text.partition(": ")
    return dict(zip(("from", "to"), ends.split(), strict=True)) | (
        {"filter": words} if words else {}
    )


@pytest.fixture
def write(tmp_path):
    (tmp_path / "fw.rules").write_text(STATEFUL)

    def write(name, functions, edges=None, **keys):
        """Each edge and function is on a line of its own, the edges from line 3."""
        listed = {"edges": [e if isinstance(e, dict) else edge(e) for e in edges]} if edges else {}
        kinds = functions if isinstance(functions, dict) else dict.fromkeys(functions)
        listed["functions"] = [{"name": k, **(v or {"kind": "ids"})} for k, v in kinds.items()]
        lines = [f"name: {name}"]
        for key, items in listed.items():
            lines += [f"{key}:", *(f"  - {json.dumps(each)}" for each in items)]
        lines += [f"{key}: {json.dumps(value)}" for key, value in keys.items()]
        (tmp_path / name).write_text("\n".join(lines))
        return tmp_path / name

    return write


@pytest.fixture
def load(write):
    return lambda *given, **keys: chainfile.load(write("g", *given, **keys))


def merged(*paths):
    whole = paths[0].with_name("merged")
    whole.write_text(yaml.safe_dump({"name": "m", "pipelets": [each.name for each in paths]}))
    return chainfile.load(whole)


def met(policy, packet):
    """The functions that `trace` takes a packet through."""
    packet = parse_packet(packet, HERE) if isinstance(packet, str) else packet
    steps = trace(policy, packet).steps
    return [each.function for each in steps if each.function and each.action == "accept"]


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


def chosen(cover, text):
    return look_up(cover, parse_packet(text, HERE))


def way_out(junction, text):
    """With nothing to recall."""
    index = chosen(junction.choice, text)
    return None if index is None else junction.edges[index].link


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


def test_an_error_about_no_known_connection_meets_the_one_owner_that_it_may_have(write):
    owners = {"a": "tcp,nw_src=10.1.0.0/16", "b": "tcp,nw_src=10.2.0.0/16"}
    owners["c"] = "udp,nw_src=10.2.0.0/16"
    policy = merged(*(write(f"p{k}", k, classifier=v) for k, v in owners.items())).policy
    _, back = plan(policy, explain=False).junctions
    links = [way_out(back, f"icmp,icmp_type=3,nw_dst=10.{n}.0.1") for n in (1, 2, 3)]
    assert [link and link.source.node for link in links] == ["a", None, "ingress"]


@pytest.mark.parametrize("far", ["here", "there"])
def test_such_an_error_meets_its_owner_at_any_port_and_on_any_host(write, far):
    ends = {"ingress": {"host": "here"}, "egress": {"host": far}}
    pipelets = (
        write(
            f"p{k}",
            {k: {"kind": "ids", "host": "here"}},
            [f"ingress {k}", f"{k} egress"],
            classifier=f"tcp,nw_src=10.{n}.0.0/16",
            ports={"ingress": k, "egress": "out"},
            ends=ends,
        )
        for n, k in enumerate("ab", 1)
    )
    parts = cut(merged(*pipelets), lambda _, crossing: crossing.name).values()
    junctions = {e.name: e for part in parts for e in plan(part.policy, explain=False).junctions}
    for name, owner in ("ingress", "a"), ("pb.ingress", "b"):
        assert way_out(junctions[name], "icmp,icmp_type=3").target == owner
    assert way_out(junctions["egress"], "icmp,icmp_type=3,nw_dst=10.2.0.1").source.node[0] == "b"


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


def random_pipelet(write, draw, name, classifier):
    """Shared functions in one order, with branches of its own between them."""
    count = 3 if name == "c" else draw.randint(1, 3)
    hubs = ["ingress", *sorted(draw.sample(["s1", "s2", "s3"], count)), "egress"]
    functions, edges = hubs[1:-1], []
    for near, far in pairwise(hubs):
        ports = draw.sample([22, 53, 80, 443], draw.choice([0, 0, 1, 3]))
        for port in ports:
            functions.append(own := f"{name}-{near}-{port}")
            edges += [f"{near} {own}: dst port {port}", f"{own} {far}"]
        edges += [f"{near} {far}"] * (not ports or draw.random() < 0.8)
    return write(name, functions, edges, classifier=classifier)


@pytest.mark.parametrize("seed", range(12))
def test_a_merged_graph_takes_a_packet_through_each_owners_functions_once(write, seed):
    draw = Random(seed)
    classifiers = {"a": "ip,nw_src=10.1.0.0/16", "b": "ip,nw_src=10.2.0.0/16", "c": "udp"}
    paths = [random_pipelet(write, draw, *each) for each in classifiers.items()]
    alone, whole = [chainfile.load(each).policy for each in paths], merged(*paths).policy
    for source in ("10.1.0.1", "10.2.0.1", "10.3.0.1"):
        for text in (
            f"{p},nw_src={source},tp_dst={n}" for p in ("tcp", "udp") for n in (22, 80, 9)
        ):
            packet = parse_packet(text, HERE)
            dropped = any(trace(each, packet).verdict == "drop" for each in alone)
            assert (trace(whole, packet).verdict == "drop") == dropped, text
            way = [name for name in met(whole, packet) if not name.startswith("+")]
            for own in () if dropped else (met(each, packet) for each in alone):
                assert [name for name in way if name in own] == own, text
            assert dropped or set(way) == {name for each in alone for name in met(each, packet)}


def test_owners_that_agree_share_their_edges_and_add_their_rates(write):
    edges = ["ingress s", {**edge("s t: port 80"), "rate": 5}, "s egress", "t egress"]
    paths = [write(f"p{n}", "st", edges, classifier=f"ip,nw_src=10.{n}.0.0/16") for n in range(3)]
    first, rest = merged(*paths).policy.graph.leaving["s"]
    assert (first.owners, first.rate, len(first.filter)) == (("p0", "p1", "p2"), 15, 2)
    assert rest.filter is None


@pytest.mark.parametrize(
    ("one", "other", "classifier", "cause"),
    [
        ("ab", "ba", "ip,nw_src=10.2.0.0/16", "the edges of . and . form a cycle"),
        ("ab", "ba", "tcp", "x and y both take tcp,nw_src=10.1.0.0, and not every path passes"),
        ({"n": {"kind": "nat"}, "a": {}}, "ba", "tcp", "n may rewrite it ahead"),
        ("a", "b", "ip,ip_dscp=46", "the classifier of y names nw_tos, and overlaps another's"),
        ({"a": FILTER}, "a", "ipv6", "a is another function in .*x:3"),
        (
            {"n": {"kind": "nat"}, "a": {}},
            {"n": {"kind": "nat"}, "b": {}},
            "ip,nw_src=10.2.0.0/16",
            "x and y part after n, where ip could be either's",
        ),
    ],
)
def test_pipelets_that_cannot_be_merged_safely_are_refused(write, one, other, classifier, cause):
    first = write("x", one, classifier="ip,nw_src=10.1.0.0/16")
    with pytest.raises(InputError, match=cause):
        merged(first, write("y", other, classifier=classifier))


def test_owners_on_different_ports_cannot_take_each_others_replies(write):
    def pair(*classifiers, first="a"):
        ports = ({"ingress": name, "egress": "out"} for name in "xy")
        given = zip("xy", (first, "b"), classifiers, ports, strict=True)
        return merged(*(write(name, f, classifier=c, ports=p) for name, f, c, p in given))

    assert len(pair("ip,nw_src=10.1.0.0/16", "ip,nw_src=10.2.0.0/16").ends) == 3
    with pytest.raises(InputError, match="x and y start at different ends and meet at egress"):
        pair("ip,nw_src=10.1.0.0/16", "ip")
    wan = {"egress": {"name": "wan", "address": "192.0.2.1/24"}}
    nat = {"n": {"kind": "nat", "interfaces": wan}}
    assert len(pair("ip,nw_src=10.1.0.0/16", "ip,nw_src=10.1.0.0/16", first=nat).ends) == 3
    with pytest.raises(InputError, match=r"a reply to ip,nw_src=192\.0\.2\.1 could be either's"):
        pair("ip,nw_src=10.1.0.0/16", "ip", first=nat)


SHOP, OFFICE = "ip,nw_src=10.1.0.0/16", "ip,nw_src=10.2.0.0/16"
WAN = {"egress": {"name": "wan", "address": "192.0.2.1/24"}}


@pytest.fixture
def nat(tmp_path):
    def nat(rule, **keys):
        (tmp_path / "nat.rules").write_text(f"*nat\n-A {rule}\nCOMMIT\n")
        return {"kind": "iptables", "rules": "nat.rules", **keys}

    return nat


@pytest.fixture
def tenants(write):
    """The first has the function `n` ahead of the shared `s`."""

    def tenants(own, classifiers=(SHOP, OFFICE), ingress="xy"):
        functions = {"n": own, "s": {}}, "s"
        ports = ({"ingress": each, "egress": "out"} for each in ingress)
        given = zip("xy", functions, classifiers, ports, strict=True)
        return merged(*(write(name, f, classifier=c, ports=p) for name, f, c, p in given)).policy

    return tenants


@pytest.mark.parametrize("ingress", ["xy", "xx"])
def test_a_nat_whose_address_could_be_another_owners_must_declare_it(tenants, nat, ingress):
    for own in ({"kind": "nat"}, nat("POSTROUTING -j MASQUERADE")):
        with pytest.raises(InputError, match="x and y meet at s, where a packet from n") as raised:
            tenants(own, ingress=ingress)
        assert (Path(raised.value.origin.file).name, raised.value.origin.line) == ("x", 3)
        assert tenants(own | {"interfaces": WAN}, ingress=ingress).graph.entering["n"]


@pytest.mark.parametrize(
    ("rule", "classifiers"),
    [
        ("POSTROUTING -j SNAT --to-source 10.2.0.9", (SHOP, OFFICE)),
        ("PREROUTING -d 10.2.0.9 -j DNAT --to-destination 10.1.0.1", (SHOP, OFFICE)),
        ("PREROUTING -i lan -j DNAT --to-destination 10.9.0.1", (OFFICE, OFFICE)),
    ],
)
def test_a_nats_rules_show_whose_replies_it_could_draw(tenants, nat, rule, classifiers):
    with pytest.raises(InputError, match=r"meet at s, where a reply to ip,nw_src=10\.2\.0\.[09] "):
        tenants(nat(rule, interfaces={"ingress": "lan", "egress": "wan"}), classifiers)


def test_no_packet_meets_another_owner_with_that_ones_source(tenants, nat):
    def verdicts(policy, source):
        return [
            trace(policy, parse_packet(f"{p},nw_src={source}", HERE)).verdict
            for p in ("tcp", "udp")
        ]

    own = nat("POSTROUTING -p tcp -j SNAT --to-source 192.0.2.1")
    assert verdicts(tenants(own), "10.1.0.1") == ["accept", "accept"]
    assert verdicts(tenants(own, (SHOP, SHOP)), "10.1.0.1") == ["accept", "drop"]
    at_one_end = tenants(own, (SHOP, "ip,nw_src=128.0.0.0/1"), "xx")
    assert verdicts(at_one_end, "192.0.2.2") == ["accept", "accept"]
    assert verdicts(at_one_end, "192.0.2.1") == ["drop", "drop"]


def test_an_owner_is_counted_wherever_its_headers_tell(tenants, write):
    def sides(policy):
        return {
            (*each.owners, *each.functions): [side and spell_matches(side) for side in each[2:]]
            for each in accounts(plan(policy, explain=False))
        }

    own = {"kind": "nat", "interfaces": WAN}
    assert sides(tenants(own)) == {
        ("x", "n"): [["ip", "ipv6"]] * 2,
        ("x", "s"): [["ip,nw_src=192.0.2.1", SHOP]] * 2,
        ("y", "s"): [[OFFICE]] * 2,
    }
    assert sides(tenants(own, (SHOP, SHOP)))["x", "s"] == [["ip,nw_src=192.0.2.1"]] * 2
    functions, owners = {"a": FILTER, "b": FILTER, "n": own}, {"x": SHOP, "y": OFFICE}
    shared = sides(merged(*(write(k, functions, classifier=v) for k, v in owners.items())).policy)
    assert (shared["y", "a", "b"], shared["y", "n"]) == ([[OFFICE]] * 2, [[OFFICE], None])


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


def test_filters_that_multiply_are_refused_before_they_do(write):
    ports = " or ".join(map(str, range(200)))
    with pytest.raises(InputError, match="pairs of matches"):
        parse_filter(f"(src port {ports}) and (src port {ports})", HERE)
    paths = [
        write(f"p{n}", [f"f{n}"], [f"ingress egress: {words}", f"ingress f{n}", f"f{n} egress"])
        for n, words in enumerate(f"{end} port {ports}" for end in ("src", "dst"))
    ]
    with pytest.raises(InputError, match="their filters together come to more than 1024"):
        merged(*paths)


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
