"""What `plan` says of rules and of a chain's order, and what `reorder` does about the order."""

import json
from pathlib import Path

import pytest

from nfp_analyzer.findings import listing, search
from nfp_analyzer.findings.review import review
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.planner import plan
from nfp_analyzer.trace import trace
from sfc_nfp import chainfile
from sfc_nfp.cli.main import main
from traced import HERE

EXAMPLES = Path(__file__).parents[2] / "examples"
SIDES = "interfaces: {ingress: eth0, egress: eth1}"
FW, NAT, FW2 = (f"name: {n}, kind: iptables, rules: {n}, {SIDES}" for n in ("fw", "nat", "fw2"))
IDS = "name: ids, kind: snort, rules: ids"
TELNET = 'alert tcp any any -> 10.2.0.0/24 23 (msg:"x"; content:"root"; sid:1;)\n'
SNAT = "*nat\n-A POSTROUTING -s 10.1.0.0/24 -o eth1 -j SNAT --to-source 192.0.2.1\nCOMMIT\n"


def rules(*texts, policy="DROP"):
    """The first is on line 3."""
    lines = (each if each.startswith(("-A", ":")) else f"-A FORWARD {each}" for each in texts)
    return "\n".join(["*filter", f":FORWARD {policy} [0:0]", *lines, "COMMIT\n"])


@pytest.fixture
def write(tmp_path):
    def make(*functions, chain="", **files):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        lines = ["name: c", chain, "functions:", *(f"  - {{{each}}}" for each in functions)]
        (tmp_path / "chain.yaml").write_text("\n".join(lines))
        return tmp_path / "chain.yaml"

    return make


def planned(path):
    return plan(chainfile.load(path).policy)


def found(path, *kinds):
    """Kind, line and the other lines. Each example must lead `trace` to the rule that takes it."""
    result = planned(path)
    findings = [each for each in review(result).findings if each.kind != "unknown"]
    for each in findings:
        steps = trace(result.written, parse_packet(each.packet, HERE)).steps
        taker = each if each.message.startswith("changes") else each.others[0]
        assert taker.origin in [step.origin for step in steps], each
    return [
        (each.kind, each.origin.line, sorted(other.origin.line for other in each.others))
        for each in findings
        if not kinds or each.kind in kinds
    ]


WEB, HALF = "-p tcp --dport 80 -j ACCEPT", "-s 10.0.0.0/25 -j DROP"
WITHIN = {
    "covered by two": (
        [HALF, "-s 10.0.0.128/25 -j DROP", f"-s 10.0.0.0/24 {WEB}", "-j ACCEPT"],
        [("shadowed", 5, [3, 4])],
    ),
    "one address short": (
        [HALF, "-m iprange --src-range 10.0.0.128-10.0.0.254 -j DROP", f"-s 10.0.0.0/24 {WEB}"],
        [("conflict", 5, [3])],
    ),
    "twice": ([WEB, WEB], [("redundant", 4, [3])]),
    "a later rule does the same": ([f"-s 10.0.0.1 {WEB}", WEB], [("redundant", 3, [4])]),
    "the policy does the same": ([WEB, "-p udp -j DROP"], [("redundant", 4, [2])]),
    "it keeps packets from a log": (["-p udp -j DROP", "-j LOG"], []),
    "an exception": ([f"-s 10.0.0.1 {WEB}", HALF, "-j ACCEPT"], []),
    "established first": (["-m state --state ESTABLISHED -j ACCEPT", HALF, "-j ACCEPT"], []),
    "an unknown rule covers nothing": (["-m recent --rcheck -j DROP", WEB], []),
    "an unknown rule can be covered": (
        [WEB, "-p tcp --dport 80 -m limit --limit 1/s -j ACCEPT"],
        [("redundant", 4, [3])],
    ),
    "an unknown jump": ([":x -", "-m recent --rcheck -j x", WEB, "-A x -j DROP"], []),
    "behind the same unknown jump": (
        [":x -", "-m recent --rcheck -j x", f"-A x {WEB}", f"-A x {WEB}"],
        [("redundant", 6, [5])],
    ),
    "a return": (
        [":x -", "-j x", "-A x -p tcp -j RETURN", f"-A x {WEB}"],
        [("shadowed", 6, [5])],
    ),
    "one of two callers gets there": (
        [":x -", f"-i eth0 {WEB}", "-i eth0 -j x", "-i eth1 -j x", f"-A x {WEB}"],
        [],
    ),
    "from the far side": ([f"-i eth1 {WEB}"] * 2, [("redundant", 4, [3])]),
    "an unknown target may rewrite": ([WEB, "-j NFQUEUE", WEB], []),
}


@pytest.mark.parametrize("name", WITHIN)
def test_within_a_function(write, name):
    texts, expected = WITHIN[name]
    assert found(write(FW, fw=rules(*texts))) == expected


def test_an_example_that_cannot_get_there_says_so(write):
    [twice] = review(planned(write(FW, chain="classifier: udp", fw=rules(WEB, WEB)))).findings
    assert twice.packet.startswith("tcp,") and "does not get" in twice.message


@pytest.mark.parametrize("interface", ["", "-i lan", "-i lan.20"])
def test_an_example_comes_in_on_a_vlan_of_the_router(write, interface):
    sides = "{ingress: [{name: lan}, {name: lan.20, vlan: 20}], egress: wan}"
    router = f"name: fw, kind: iptables, rules: fw, interfaces: {sides}"
    assert found(write(router, fw=rules(*[f"{interface} {WEB}"] * 2))) == [("redundant", 4, [3])]


def test_an_example_that_lacks_a_mark_says_so(write):
    text = rules(":x -", "-m mark --mark 1 -j x", f"-A x {WEB}", f"-A x {WEB}")
    text += "*mangle\n-A PREROUTING -s 10.9.9.9 -j MARK --set-mark 1\nCOMMIT\n"
    [twice] = (f for f in review(planned(write(FW, fw=text))).findings if f.kind == "redundant")
    assert "does not get" in twice.message


def test_across_two_firewalls(write):
    first = rules("-p tcp --dport 23 -j DROP", "-s 10.9.0.0/16 -p udp -j DROP", policy="ACCEPT")
    second = rules(
        "-i eth0 -s 10.0.0.1 -p tcp --dport 23 -j DROP",
        "-i eth0 -p tcp --dport 23 -j ACCEPT",
        "-i eth0 -p udp --dport 53 -j ACCEPT",
    )
    assert found(write(FW, FW2, chain="symmetric: false", fw=first, fw2=second)) == [
        ("shadowed", 4, [3]),
        ("redundant", 3, [3]),
        ("conflict", 5, [4]),
    ]


@pytest.mark.parametrize(
    ("texts", "blind"),
    [
        (["-p tcp --dport 23 -j DROP"], True),
        (["-p tcp --dport 23 -m recent --rcheck -j DROP"], False),
        (["-m limit --limit 1/s -j ACCEPT", "-p tcp --dport 23 -j DROP"], False),
        (["-s 10.0.0.1 -j ACCEPT", "-p tcp --dport 23 -j DROP"], False),
    ],
)
def test_an_ids_rule_behind_a_drop(write, texts, blind):
    path = write(FW, IDS, chain="symmetric: false", fw=rules(*texts, policy="ACCEPT"), ids=TELNET)
    assert found(path, "blind") == [("blind", 1, [3])] * blind


def test_a_claim_names_the_direction_for_which_it_holds(write):
    drops = rules("-p tcp --dport 23 -j DROP", policy="ACCEPT")
    for chain, opening in (("symmetric: false", "can never fire:"), ("", "can never fire on forw")):
        [blind] = review(planned(write(FW, IDS, chain=chain, fw=drops, ids=TELNET))).findings
        assert blind.message.startswith(opening)


@pytest.mark.parametrize(
    ("between", "dropped", "blind"),
    [
        ("nat", "-p tcp --dport 23", False),
        ("nat", "-p tcp", True),
        ("probe", "-p tcp --dport 23", True),
        ("opaque", "-p tcp", False),
        ("vpn, watches: 'udp,tp_dst=1194'", "-p tcp", False),
    ],
)
def test_what_a_function_in_between_may_make_of_a_packet(write, between, dropped, blind):
    drops = rules(f"{dropped} -j DROP", policy="ACCEPT")
    path = write(FW, f"name: x, kind: {between}", IDS, fw=drops, ids=TELNET)
    assert bool(found(path, "blind")) == blind


def test_an_ids_rule_written_for_addresses_before_the_nat(write):
    signatures = "".join(
        f'alert tcp {source} any -> any 23 (msg:"x"; content:"root"; sid:{n};)\n'
        for n, source in enumerate(("10.1.0.0/24", "192.0.2.1", "10.1.0.0/23"), 1)
    )
    assert found(write(NAT, IDS, nat=SNAT, ids=signatures)) == [("blind", 1, [2])]


def test_a_filter_written_for_the_port_before_dnat(write):
    dnat = "*nat\n-A PREROUTING -p tcp --dport 2222 -j DNAT --to-destination 10.0.0.9:22\nCOMMIT\n"
    text = rules("-p tcp --dport 2222 -j ACCEPT", "-p tcp --dport 22 -j ACCEPT") + dnat
    assert found(write(FW, fw=text)) == [("shadowed", 3, [7])]


def test_the_papers_two_cases():
    assert found(EXAMPLES / "ids-firewall/chain.yaml") == [("order", 1, [6])]
    assert found(EXAMPLES / "vpn-ids/chain.yaml") == [("order", 1, [7]), ("blind", 1, [7])]


def test_past_a_limit_nothing_is_claimed(write, monkeypatch):
    hosts = [f"-s 10.0.0.{n} -j DROP" for n in range(64)]
    result = planned(write(FW, fw=rules(*hosts, "-s 10.0.0.0/26 -j ACCEPT")))
    assert review(result).totals["shadowed"] == 1
    for module, limit in ((search, "MAX_STEPS"), (listing, "MAX_ENTRIES")):
        with monkeypatch.context() as patched:
            patched.setattr(module, limit, 32)
            assert "shadowed" not in review(result).totals and review(result).left_open


def test_the_cap_says_what_it_leaves_out(write, capsys):
    path = str(write(FW, fw=rules(*[WEB] * 108)))
    main(["plan", path])
    assert "Not shown: 102 redundant." in capsys.readouterr().out
    for options, shown, left_out in (([], 100, {"redundant": 7}), (["--all"], 107, {})):
        main(["plan", path, "--format", "json", *options])
        document = json.loads(capsys.readouterr().out)
        assert (len(document["findings"]), document["findings_left_out"]) == (shown, left_out)
    first = document["findings"][0]
    assert (first["line"], first["others"][0]["line"], first["packet"][:4]) == (4, 3, "tcp,")


REORDER = "reorder: true"
ROLE = {name: f"name: {name}, kind: {name}" for name in ("ids", "dpi", "ips", "vpn", "nat")}
ORDERS = {
    "only a finding": ([IDS, FW], "", "ids fw", "`reorder: true` does that"),
    "behind a firewall": ([IDS, FW], REORDER, "fw ids", "the plan does that"),
    "ahead of a vpn": ([ROLE["vpn"], IDS], REORDER, "ids vpn", "the plan does that"),
    "two keep their order": ([IDS, ROLE["dpi"], FW], REORDER, "fw ids dpi", "the plan does"),
    "plain text comes first": ([ROLE["vpn"], IDS, FW], REORDER, "ids vpn fw", "the plan does"),
    "moves forbids it": ([IDS, FW], f"{REORDER}\nmoves: [mirror]", "ids fw", "`moves`"),
    "moves allows it": ([IDS, FW], f"{REORDER}\nmoves: [reorder]", "fw ids", "the plan does"),
    "it drops": ([ROLE["ips"], FW], REORDER, "ips fw", "may drop"),
    "it routes": ([f"{IDS}, mode: routed", FW], REORDER, "ids fw", "neighbours"),
    "the firewall translates": ([IDS, FW2], REORDER, "ids fw2", None),
    "a nat between": ([IDS, ROLE["nat"], FW], REORDER, "ids nat fw", None),
    "already best": ([FW, IDS, ROLE["vpn"]], REORDER, "fw ids vpn", None),
}


@pytest.mark.parametrize("name", ORDERS)
def test_reorder(write, name):
    functions, chain, order, words = ORDERS[name]
    files = {"ids": TELNET, "fw": rules(WEB), "fw2": rules(WEB) + SNAT}
    result = planned(write(*functions, chain=chain, **files))
    names = order.split()
    assert [hop.function.name for hop in result.hops] == names + names[::-1]
    moved = names != [each.name for each in result.written.functions]
    assert any(each.startswith("reorder:") for each in result.gives_up) == moved
    messages = [each.message for each in review(result).findings if each.kind == "order"]
    assert messages and all(words in each for each in messages) if words else not messages


SITE = "dev tun\nremote 192.0.2.9\nifconfig 10.8.0.1 10.8.0.2\nroute 10.2.0.0 255.255.255.0\n"


@pytest.mark.parametrize(
    ("classifier", "order", "expected"),
    [
        ("ip,nw_dst=10.2.0.0/16", "ids vpn", [("order", 1, [4]), ("blind", 1, [4])]),
        ("ip", "vpn ids", [("order", 1, [4]), ("blind", 1, [4])]),
        ("udp,nw_dst=192.0.2.1,tp_dst=1194", "vpn ids", [("blind", 1, [4])]),
    ],
)
def test_an_ids_moves_only_ahead_of_the_end_that_encrypts(write, classifier, order, expected):
    path = write(
        "name: vpn, kind: openvpn, rules: vpn",
        IDS,
        chain=f"{REORDER}\nclassifier: {classifier}",
        vpn=SITE,
        ids=TELNET + TELNET.replace("10.2.0.0/24", "10.2.0.0/23"),
    )
    result = planned(path)
    assert [each.name for each in result.policy.functions] == order.split()
    findings = review(result).findings
    assert [
        (f.kind, f.origin.line, [o.origin.line for o in f.others]) for f in findings
    ] == expected
