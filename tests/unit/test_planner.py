import gc
import weakref
from pathlib import Path
from textwrap import dedent

import pytest

from nfp_analyzer import space
from nfp_analyzer.fields import Direction
from nfp_analyzer.match import fits
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.plan import Host, Move
from nfp_analyzer.planner import plan
from sfc_nfp import chainfile
from traced import HERE

ESTABLISHED = "-A FORWARD -m state --state ESTABLISHED,RELATED -j ACCEPT"
SNAT = "*nat\n-A POSTROUTING -s 10.1.0.0/24 -o eth1 -j SNAT --to-source 192.0.2.1\nCOMMIT\n"
SIDES = "interfaces: {ingress: eth0, egress: eth1}"


def filtering(*rules, policy="DROP"):
    return "\n".join(["*filter", f":FORWARD {policy} [0:0]", *rules, "COMMIT\n"])


@pytest.fixture
def planned(tmp_path):
    def make(*functions, chain="", host=None, **files):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        lines = ["name: c", dedent(chain), "functions:", *(f"  - {{{f}}}" for f in functions)]
        (tmp_path / "chain.yaml").write_text("\n".join(lines))
        return plan(chainfile.load(tmp_path / "chain.yaml").policy, host or Host())

    return make


def ruled(name, more="authoritative: true", kind="iptables"):
    return f"name: {name}, kind: {kind}, rules: {name}, {SIDES}, {more}"


def reason(traffic_class, name):
    return next(each for each in traffic_class.reasons if each.function == name)


def forward(result):
    return [each for each in result.classes if each.direction is Direction.FORWARD]


@pytest.mark.parametrize(("reader", "writer"), [("probe", "nat"), ("ids", "firewall")])
def test_the_papers_parallel_pairs(planned, reader, writer):
    functions = f"name: a, kind: {reader}", f"name: b, kind: {writer}"
    result = planned(*functions)
    assert result.dependencies[0].hazards == ("RAR", "WAR")
    assert (result.classes[0].stages, result.classes[0].moved(Move.MIRROR)) == ((("b",),), ("a",))
    assert planned(*functions, chain="moves: [join]").classes[0].stages == (("a", "b"),)


@pytest.mark.parametrize("first", ["load-balancer", "nat"])
def test_the_papers_serial_pairs(planned, first):
    result = planned(f"name: a, kind: {first}", "name: b, kind: ips", chain="speculate: true")
    assert {"RAW", "WAW"} <= set(result.dependencies[0].hazards)
    assert {each.stages for each in forward(result)} == {(("a",), ("b",))}
    assert "RAW and WAW after a" in reason(result.classes[0], "b").text


@pytest.mark.parametrize("kind", ["proxy", "vpn", "opaque", "ips", "firewall"])
def test_a_role_that_can_drop_stays_on_the_path(planned, kind):
    result = planned(f"name: a, kind: {kind}, authoritative: true")
    assert {each.stages for each in result.classes} == {(("a",),)}


def test_no_moves_is_the_serial_chain(planned):
    functions = ruled("fw"), "name: ids, kind: ids"
    result = planned(*functions, chain="moves: []", fw=filtering(ESTABLISHED))
    assert {each.stages for each in forward(result)} == {(("fw",), ("ids",))}
    assert not any(hop.moves or hop.rest for hop in result.hops)


def test_rules_remove_nothing_unless_authoritative(planned):
    files = {"fw": filtering("-A FORWARD -p udp -j DROP", policy="ACCEPT")}
    functions = ruled("fw", "mode: bridged"), "name: ids, kind: ids"
    result = planned(*functions, **files)
    assert "RAW" in result.dependencies[0].hazards
    assert {each.stages for each in result.classes} == {(("fw",),)}

    result = planned(ruled("fw", "mode: bridged, authoritative: true"), functions[1], **files)
    assert result.dependencies[0].hazards == ("RAR",)
    places = {each.match[0]: reason(each, "fw").move for each in forward(result)}
    assert places["udp,ip_frag=no"] is Move.OFFLOAD
    assert Move.SKIP in places.values()


@pytest.mark.parametrize(
    "rule",
    ["-m recent --rcheck -j DROP", "-j LOG", "-j REJECT", "-j NFQUEUE", "-m quota --quota 9"],
)
def test_what_only_the_function_can_do_stays_with_it_and_is_named(planned, rule):
    rules = filtering(ESTABLISHED, f"-A FORWARD -p tcp --dport 22 {rule}", policy="ACCEPT")
    result = planned(ruled("fw"), chain="classifier: ip", fw=rules)
    [held_back] = [each for each in forward(result) if reason(each, "fw").origin]
    assert held_back.match == ("tcp,ip_frag=no,tp_dst=22",)
    assert reason(held_back, "fw").origin.line == 4
    assert reason(held_back, "fw").move is (None if "REJECT" in rule else Move.SHORTCUT)
    assert forward(result)[0].moved(Move.OFFLOAD) == ("fw",)
    result = planned(ruled("fw"), chain="classifier: tcp,tp_dst=22\nmoves: [offload]", fw=rules)
    assert {each.stages for each in forward(result)} == {(("fw",),)}


def test_a_log_is_offloaded_once_it_has_a_destination(planned):
    rules = filtering("-A FORWARD -p udp -j LOG", policy="ACCEPT")
    for more, move in (("", None), (", log: fw.log", Move.OFFLOAD)):
        result = planned(
            ruled("fw", f"authoritative: true{more}"), chain="classifier: udp", fw=rules
        )
        assert reason(result.classes[0], "fw").move is move


def test_no_shortcut_where_a_rule_counts_connections(planned):
    rules = filtering(ESTABLISHED, "-A FORWARD -m connlimit --connlimit-upto 9 -j ACCEPT")
    assert {each.stages for each in planned(ruled("fw"), fw=rules).classes} == {(("fw",),)}


def test_a_connection_whose_replies_are_logged_is_not_held(planned):
    rules = filtering("-A FORWARD -p udp --sport 53 -j LOG", ESTABLISHED, policy="ACCEPT")
    result = planned(ruled("fw"), chain="classifier: udp,tp_dst=53", fw=rules)
    assert {each.stages for each in forward(result)} == {(("fw",),)}


def test_a_rule_that_meets_everything_prevents_offload(planned):
    rules = filtering("-A FORWARD -m recent --update -j DROP", ESTABLISHED)
    result = planned(ruled("fw"), fw=rules)
    assert not any(hop.offload for hop in result.hops)
    assert reason(result.classes[0], "fw").origin.line == 3
    assert [(each.kind, each.origin.line) for each in result.findings] == [("unknown", 3)]


def test_a_class_is_shown_as_it_enters_the_chain(planned):
    rules = filtering("-A FORWARD -s 192.0.2.1 -p udp -j LOG", policy="ACCEPT")
    result = planned(ruled("nat"), ruled("fw"), chain="classifier: udp", nat=SNAT, fw=rules)
    [logged] = [each for each in forward(result) if reason(each, "fw").origin]
    assert "udp,ip_frag=no,nw_src=10.1.0.0/24" in logged.match


def test_recirculations_are_budgeted(planned):
    names = [f"n{n}" for n in range(5)]
    result = planned(*map(ruled, names), **dict.fromkeys(names, SNAT))
    assert result.classes[0].moved(Move.OFFLOAD) == ("n0", "n1", "n3", "n4")
    assert "recirculates" in reason(result.classes[0], "n2").text


def test_state_is_not_offloaded_without_replies(planned):
    result = planned(ruled("fw"), chain="symmetric: false", fw=filtering(ESTABLISHED))
    assert {each.stages for each in result.classes} == {(("fw",),)}


def test_an_ids_is_never_skipped_by_its_rules_alone(planned):
    files = {"ids": 'alert udp any any -> any 53 (content:"x"; sid:1;)\n'}
    result = planned(ruled("ids", kind="snort"), **files)
    assert {each.moved(Move.MIRROR) for each in result.classes} == {("ids",)}
    result = planned(ruled("ids", "authoritative: true, watches: udp", "snort"), **files)
    assert {reason(each, "ids").move for each in result.classes} == {Move.MIRROR, Move.SKIP}


def test_an_ips_is_mirrored_only_if_authoritative_and_where_it_cannot_drop(planned):
    files = {"ips": 'drop tcp any any -> any 23 (content:"x"; sid:1;)\n'}
    for port, more, stages in [
        (80, "authoritative: true", ()),
        (23, "authoritative: true", (("ips",),)),
        (80, "mode: bridged", (("ips",),)),
    ]:
        chain = f"classifier: tcp,tp_src=999,tp_dst={port}"
        result = planned(ruled("ips", more, "snort"), chain=chain, **files)
        whole = [each for each in result.classes if "ip_frag=yes" not in each.match[0]]
        assert {each.stages for each in whole} == {stages}


def test_without_the_plugin_a_reader_stays_in_line_and_the_cost_is_given(planned):
    result = planned("name: ids, kind: ids", host=Host(plugin=False))
    assert result.classes[0].stages == (("ids",),)
    assert "15 µs" in result.findings[0].message
    lossy = planned("name: ids, kind: ids, best_effort: true", host=Host(plugin=False))
    assert lossy.classes[0].stages == ()
    assert "best_effort" in lossy.gives_up[0]


def test_speculation_is_asked_for_and_never_opens_a_hole(planned):
    files = {
        "fw": filtering(ESTABLISHED, "-A FORWARD -p tcp --dport 80 -j ACCEPT"),
        "ips": 'drop ip any any -> any any (content:"x"; sid:1;)\n',
    }
    functions = ruled("fw"), ruled("ips", kind="snort")
    cautious = planned(*functions, chain="moves: [join]", **files)
    assert not any(hop.branches for hop in cautious.hops)
    assert "speculate" in reason(cautious.classes[0], "ips").text
    bold = planned(*functions, chain="moves: [join]\nspeculate: true", **files)
    assert [(hop.function.name, hop.direction) for hop in bold.hops if hop.branches] == [("fw", 0)]
    assert "speculate" in bold.gives_up[-1]


@pytest.mark.parametrize("kind", ["vpn", "proxy", "load-balancer", "opaque"])
def test_a_function_that_returns_other_packets_than_it_got_is_in_no_join(planned, kind):
    result = planned("name: a, kind: ids, max_lag: 0", f"name: b, kind: {kind}")
    assert not any(hop.branches for hop in result.hops)
    assert "packets of its own" in reason(result.classes[0], "b").text


def test_a_join_is_made_only_if_it_can_tell_a_routers_own_packets(planned):
    def speakers(router):
        result = planned("name: a, kind: ids, max_lag: 0", f"name: b, mode: routed, {router}")
        return [branch.speaks for hop in result.hops for branch in hop.branches]

    sides = "interfaces: {ingress: {address: 10.1.0.1/24}, egress: {address: 192.0.2.1/24}}"
    assert speakers("kind: firewall") == speakers(f"kind: nat, {sides}") == [False, True]
    assert speakers(f"kind: firewall, {sides}") == [False, False]
    rewriter = "writes: [payload], drops: true, stateful: true"
    assert not speakers(f"{rewriter}, answers: true")
    assert speakers(f"{rewriter}, answers: false") == [False, False]
    refused = planned("name: a, kind: ids, max_lag: 0", f"name: b, mode: routed, {rewriter}")
    assert (
        "`address` on its `interfaces`, or `answers: false`" in reason(refused.classes[0], "b").text
    )


def test_a_join_needs_a_predicted_gain(planned):
    def stages(more, host):
        functions = (f"name: r{n}, kind: probe, max_lag: 0{more}" for n in range(9))
        return planned(*functions, host=host).classes[0].stages

    assert len(stages("", Host(shared_cores=True))) == 9
    assert [len(s) for s in stages(", latency: 0.0002", Host(shared_cores=True))] == [8, 1]


def test_a_claim_holds_the_whole_connection(planned):
    chain = "classifier: tcp,nw_src=10.1.0.0/24,nw_dst=198.51.100.7,tp_dst=80"
    there, back = planned(ruled("nat", "mode: routed"), chain=chain, nat=SNAT).claims

    def takes(claim, text):
        return any(fits(match, parse_packet(text, HERE)) for match in claim.own + claim.related)

    assert takes(there, "tcp,nw_src=10.1.0.5,nw_dst=198.51.100.7,nw_frag=later")
    assert takes(back, "tcp,nw_src=198.51.100.7,nw_dst=192.0.2.1,tp_src=80,tp_dst=1024")
    assert takes(back, "icmp,nw_src=203.0.113.1,nw_dst=192.0.2.1,icmp_type=3")
    assert not takes(there, "tcp,nw_src=10.1.0.5,nw_dst=198.51.100.7,tp_dst=81")
    assert not takes(back, "tcp,nw_src=198.51.100.8,nw_dst=192.0.2.1,tp_src=80")


def test_no_shortcut_to_an_address_that_a_dnat_also_leads_to(planned):
    rules = "*nat\n-A PREROUTING -d 192.0.2.1 -j DNAT --to 10.2.0.5\nCOMMIT\n"
    rules += filtering(ESTABLISHED, "-A FORWARD -m recent --rcheck -j ACCEPT")
    for address, move in (("10.2.0.5", None), ("10.2.0.6", Move.SHORTCUT)):
        result = planned(ruled("fw"), chain=f"classifier: udp,nw_dst={address}", fw=rules)
        assert reason(result.classes[0], "fw").move is move


def test_a_bridge_whose_rules_name_a_side_is_not_mirrored(planned):
    for side, stages in (("", ()), ("-m physdev --physdev-in eth0", (("fw",),))):
        rules = filtering(f"-A FORWARD {side} -j LOG", policy="ACCEPT")
        function = ruled("fw", "mode: bridged, authoritative: true")
        result = planned(function, chain="classifier: udp\nmoves: [mirror]", fw=rules)
        assert result.classes[0].stages == stages


def test_replies_to_whatever_an_unknown_target_writes_are_claimed(planned):
    rules = SNAT.replace("SNAT --to-source", "SAME --to")
    result = planned(
        ruled("nat", "mode: routed"), chain="classifier: tcp,nw_src=10.1.0.0/24", nat=rules
    )
    reply = parse_packet("tcp,nw_dst=192.0.2.1", HERE)
    assert any(fits(match, reply) for match in result.claims[Direction.REVERSE].related)


def test_past_the_node_limit_only_the_role_is_known(planned, monkeypatch):
    monkeypatch.setattr(space, "MAX_NODES", 20_000)
    lines = [f"-A FORWARD -s 10.{n}.{n}.{n} -j LOG" for n in range(250)]
    lines += [f"-A FORWARD -d 10.{n}.7.{n} -s 10.{n}.0.0/16 -j REJECT" for n in range(250)]
    tap = "name: tap, kind: snort, rules: tap, mode: tap"
    many = "".join(f"alert udp any any -> any 53 (sid:{n};)\n" for n in range(1, 600))
    result = planned(ruled("fw"), tap, fw=filtering(*lines), tap=many)
    assert {each.stages for each in result.classes} == {(("fw",),)}
    assert "BDD nodes" in reason(result.classes[0], "fw").text


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[2].glob("examples/*/chain.yaml")))
def test_a_plan_frees_its_space_without_the_collector(path, monkeypatch):
    """Each holds 7 MB and two threads, and a supervisor may go hours between collections."""
    spaces, make = weakref.WeakSet(), space.Space.__init__
    monkeypatch.setattr(space.Space, "__init__", lambda self: spaces.add(self) or make(self))
    policy = chainfile.load(path).policy
    gc.disable()
    try:
        assert plan(policy).classes
        assert not spaces
    finally:
        gc.enable()
