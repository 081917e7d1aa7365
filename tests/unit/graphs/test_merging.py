"""Pipelets of several owners, merged into one policy."""

from itertools import pairwise
from pathlib import Path
from random import Random

import pytest

from nfp_analyzer.accounts import accounts
from nfp_analyzer.errors import InputError
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.notation import spell_matches
from nfp_analyzer.pcap_syntax import parse_filter
from nfp_analyzer.planner import plan
from nfp_analyzer.trace import trace
from pipelets import FILTER, HERE, edge, merged, met, way_out
from sfc_nfp import chainfile
from sfc_nfp.cut import cut

SHOP, OFFICE = "ip,nw_src=10.1.0.0/16", "ip,nw_src=10.2.0.0/16"
WAN = {"egress": {"name": "wan", "address": "192.0.2.1/24"}}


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
