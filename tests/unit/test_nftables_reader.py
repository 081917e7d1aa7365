"""The nftables reader: what the kernel test cannot show, and what it refuses."""

import json
import os
from ipaddress import ip_interface
from pathlib import Path

import pytest

from nfp_analyzer import formats
from nfp_analyzer.behaviour import Behaviour, Count, Drop, Effect, Log, SetMark
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Family
from nfp_analyzer.function import Function, Interface, Mode, Sides
from traced import SIDES, function, outcome

CORPUS = Path(os.environ.get("SFC_NFP_CORPUS", ""))
TCP = "tcp,nw_src=10.1.0.5,nw_dst=10.2.0.5,tp_src=4000,tp_dst=22"
TCP6 = "tcp6,ipv6_src=fd00:1::5,ipv6_dst=fd00:2::5,tp_src=4000,tp_dst=22"


def nft(folder: Path, *texts: str, mode: Mode = Mode.ROUTED, sides: Sides = SIDES) -> Function:
    return function(folder, *texts, kind="nftables", mode=mode, sides=sides)


def chain(rules: str, hook: str = "filter hook forward priority 0", name: str = "c") -> str:
    """The rules start on line 2."""
    return f"table inet t {{ chain {name} {{ type {hook}\n{rules}\n}}\n}}\n"


def read(path: Path) -> Behaviour:
    return formats.read(formats.detect(path), [path], sides=SIDES, mode=Mode.ROUTED, variables={})


@pytest.mark.parametrize(
    ("rule", "verdict", "idle"),
    [
        ("limit rate 1/second burst 5 packets drop", "unknown", "drop"),
        ("limit rate over 10 mbytes/second drop", "unknown", "accept"),
        ("tcp dport 23 limit rate 1/second drop", "accept", "accept"),
        ("ct count over 3 drop", "unknown", "accept"),
        ("quota over 1 mbytes drop", "unknown", "unknown"),
        ("meter m size 9 { ip saddr limit rate over 1/hour } drop", "unknown", "accept"),
        ("ip saddr @seen drop", "unknown", "accept"),
        ("ip saddr != @seen drop", "unknown", "drop"),
        ("ip saddr @filled drop", "unknown", "accept"),
        ("add @filled { ip saddr }\nip saddr @filled drop", "unknown", "unknown"),
        ("ip saddr @empty drop", "accept", "accept"),
        ("ip saddr vmap { 10.1.0.5 timeout 1m : drop }", "unknown", "unknown"),
        ("ip saddr example.org drop", "unknown", "unknown"),
        ("ip6 saddr example.org drop", "accept", "accept"),
        ("iif 2 drop", "unknown", "unknown"),
        ("ether saddr 02:00:00:00:00:01 drop", "unknown", "unknown"),
        ("@th,16,16 22 drop", "unknown", "unknown"),
        ("meta hour 09:00 drop", "unknown", "unknown"),
        ("udp length > 5 drop", "accept", "accept"),
        ("ct original ip saddr 10.1.0.5 drop", "unknown", "unknown"),
        ("ct status dnat drop", "accept", "accept"),
        ("meta mark set ct mark\nmeta mark 0 drop", "unknown", "unknown"),
        ("ip dscp set cs1\nip dscp cs1 drop", "unknown", "unknown"),
        ("ip protocol tcp flow add @fast", "unknown", "unknown"),
        ("queue num 0-3 bypass", "unknown", "unknown"),
        ("meta priority set tcp dport map { 22 : 1:2 } drop", "drop", "drop"),
        ("ip ttl set 5", "unknown", "unknown"),
        ('xt match "recent" drop', "unknown", "unknown"),
        ("meta l4proto tcp # match-set a src counter packets 0 bytes 0 drop", "unknown", "unknown"),
        ("\t# xt_recent counter packets 0 bytes 0 drop", "unknown", "unknown"),
        ("# tcp dport 22 counter packets 0 bytes 0 drop", "accept", "accept"),
        ("tcp flags syn tcp option maxseg size set rt mtu", "accept", "accept"),
        ("meta mark 0 meta mark set 1 drop", "drop", "drop"),
        ('ip saddr 10.1.0.5 \\\n drop comment "} # ;"', "drop", "drop"),
    ],
)
def test_what_is_unknown(tmp_path: Path, rule: str, verdict: str, idle: str) -> None:
    sets = """table inet t {
        set seen { type ipv4_addr; flags dynamic,timeout; }
        set filled { type ipv4_addr; }; set empty { type ipv4_addr; }
        flowtable fast { hook ingress priority 0; devices = { eth0, eth1 }; }
        chain local { update @filled { ip saddr timeout 1m }; }
    }\n"""
    reading = nft(tmp_path, sets + chain(rule))
    assert (outcome(reading, TCP), outcome(reading, TCP, idle=True)) == (verdict, idle)


def test_nexthdr_may_be_an_extension_header(tmp_path: Path) -> None:
    reading = nft(tmp_path, chain("ip6 nexthdr udp accept\nip6 nexthdr tcp drop"))
    assert (outcome(reading, TCP6), outcome(reading, TCP6, idle=True)) == ("unknown", "drop")


@pytest.mark.parametrize("protocols", ["ah", "!= ah"])
def test_ah_may_hide_behind_its_payload(tmp_path: Path, protocols: str) -> None:
    assert outcome(nft(tmp_path, chain(f"meta l4proto {protocols} drop")), TCP6) == "unknown"


def test_each_action_has_the_conditions_to_its_left(tmp_path: Path) -> None:
    rules = 'log prefix "all" limit rate 1/second tcp dport 22 drop\nmeta mark set 9\ncounter'
    behaviour = nft(tmp_path, chain(rules)).behaviour
    assert behaviour
    found = [(r.origin.line, r.action, bool(r.unknown)) for r in behaviour.tables[0].chains["c"]]
    assert found == [
        (2, Log("all"), False),
        (2, Count(), True),
        (2, Drop(), True),
        (3, Effect(), False),
        (4, Count(), False),
    ]
    tested = nft(tmp_path, chain("meta mark set 9\nmeta mark 9 drop")).behaviour
    assert tested
    assert isinstance(tested.tables[0].chains["c"][0].action, SetMark)


def test_chains_of_one_priority_have_no_order(tmp_path: Path) -> None:
    marks, drops = chain("meta mark set 1", name="a"), "meta mark 1 drop"
    assert outcome(nft(tmp_path, marks + chain(drops)), TCP) == "unknown"
    assert (
        outcome(nft(tmp_path, marks + chain(drops, "filter hook forward priority 1")), TCP)
        == "drop"
    )
    hook = "nat hook postrouting priority srcnat"
    both = chain("snat ip to 192.0.2.1", hook, "a") + chain("snat ip to 192.0.2.2", hook, "b")
    assert outcome(nft(tmp_path, both), TCP) == "accept nw_src=unknown"


def test_roles_families_and_dormant_tables(tmp_path: Path) -> None:
    sides = Sides(SIDES.ingress, (Interface("eth1", (ip_interface("192.0.2.1/24"),)),))
    text = "table nat { chain c { type nat hook postrouting priority 100; masquerade; }; }\n"
    nat = nft(tmp_path, text, sides=sides)
    assert nat.behaviour
    assert (nat.role, nat.behaviour.families) == ("nat", {Family.IPV4})
    assert (outcome(nat, TCP), outcome(nat, TCP6)) == ("accept nw_src=192.0.2.1", "unknown")
    asleep = nft(tmp_path, chain("drop") + "add table inet t { flags dormant; }")
    assert (asleep.role, outcome(asleep, TCP6)) == ("firewall", "accept")


def test_what_a_bridge_shows_to_which_table(tmp_path: Path) -> None:
    bridge = chain("tcp dport 22 drop").replace("inet", "bridge")
    assert outcome(nft(tmp_path, bridge, mode=Mode.BRIDGED), TCP) == "drop"
    assert outcome(nft(tmp_path, bridge), TCP) == "accept"
    assert outcome(nft(tmp_path, bridge.replace("forward", "input")), TCP) == "unknown"
    assert (
        outcome(nft(tmp_path, "table bridge b\n", chain("drop"), mode=Mode.BRIDGED), TCP)
        == "unknown"
    )
    below = chain("drop", "filter hook ingress device bond0 priority 0")
    assert outcome(nft(tmp_path, below), TCP) == "unknown"


def test_includes_and_variables(tmp_path: Path) -> None:
    (tmp_path / "d").mkdir()
    (tmp_path / "d/1.nft").write_text("define ports = { 21, $ssh }\nredefine ssh = 2\n")
    (tmp_path / "d/2.nft").write_bytes(b"\xef\xbb\xbfadd rule inet t c udp dport 1 drop\r\n")
    (tmp_path / "body").write_text("# ssh\ntcp dport $ports drop")
    script = 'define ssh = 22\ninclude "d/1*"\n# include "no"\n' + chain('include "body"\ncounter')
    reading = nft(tmp_path, script + 'include "d/[2-9].nft"\ninclude "d/*.none"\n')
    assert reading.behaviour
    origins = [rule.origin for rule in reading.behaviour.tables[0].chains["c"]]
    places = [(Path(each.file).name, each.line) for each in origins]
    assert places == [("body", 2), ("nftables-0.rules", 6), ("2.nft", 1)]
    assert outcome(reading, TCP) == "drop"


def test_commands_edit_what_came_before(tmp_path: Path) -> None:
    start = chain("tcp dport @s drop") + "add set inet t s { type inet_service; }\n"
    start += "add element inet t s { 22, 23 }\n"
    edits = {
        "": "drop",
        "insert rule inet t c accept": "accept",
        "inet t c accept": "drop",
        "delete element inet t s { 22 }": "accept",
        "flush set inet t s": "accept",
        "flush table inet t": "accept",
        "flush chain inet t c; chain inet t c { policy drop; }": "drop",
        "flush ruleset ip": "drop",
        "flush ruleset": "unknown",
    }
    assert {edit: outcome(nft(tmp_path, start, edit), TCP) for edit in edits} == edits


def test_json_keeps_lines(tmp_path: Path) -> None:
    where = {"family": "inet", "table": "t"}
    port = {"payload": {"protocol": "tcp", "field": "dport"}}
    match = {"match": {"op": "==", "left": port, "right": {"set": [{"range": [20, "ssh"]}]}}}
    entries = [
        {"add": {"table": {"family": "inet", "name": "t"}}},
        {"chain": {**where, "name": "c", "type": "filter", "hook": "forward", "prio": 0}},
        {"rule": {**where, "chain": "c", "handle": 7, "expr": [match, {"drop": None}]}},
    ]
    path = tmp_path / "rules"
    path.write_text('{"nftables": [\n' + ",\n".join(map(json.dumps, entries)) + "]}")
    (rule,) = read(path).tables[0].chains["c"]
    assert (rule.origin.line, rule.text) == (4, "tcp dport == { 20-ssh } drop # handle 7")
    whole = path.read_text()
    for good, bad in (('"ssh"', "[]"), ('"tcp"', '"TCP"'), ("dport", "port")):
        path.write_text(whole.replace(good, bad))
        with pytest.raises(InputError, match=":4: "):
            read(path)


_DOUBLING = "".join(f"define a{n + 1} = $a{n} | $a{n};" for n in range(60))
_NESTED = "".join(f"chain inet t n{n} {{ jump n{n + 1}; }};" for n in range(70))


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (chain("tcp dport 22 acept"), 2, "not 'acept'"),
        (chain("tcp dprot 22"), 2, "a field of tcp"),
        (chain("tcp dport accept"), 2, "a value for tcp dport"),
        (chain("tcp dport 70000", "filter hook input priority 0"), 2, "0 to 65535"),
        (chain("ip saddr 10.0.0.256"), 2, "not an IP address"),
        (chain("ip saddr ::1"), 2, "other IP version"),
        (chain("tcp dport 22,80"), 2, "between braces"),
        (chain("tcp dport 9-1"), 2, "backwards"),
        (chain("ip saddr @gone"), 2, "no set or map 'gone'"),
        (chain("ip saddr . tcp dport { 1.1.1.1 }"), 2, "parts"),
        (chain("tcp dport $p"), 2, "not defined"),
        (chain("accept drop"), 2, "ends the rule"),
        (chain("masquerade"), 2, "does not work in a filter chain"),
        (chain("jump gone"), 2, "no regular chain"),
        (chain('log prefix "a'), 2, "not closed"),
        (chain("drop")[:-2], 3, "end of the file"),
        (chain("", "filter hook forward priority soon"), 1, "not a priority"),
        ("table t {\nchain a { iif vmap { lo : goto a }; }; }", 2, "loop: a -> a"),
        (f"table inet t\n{_NESTED}chain inet t n70", 2, "nest deeper"),
        (chain("jump { " * 99), 2, "nest deeper"),
        (chain("tcp dport " + "{" * 9999), 2, "limit of 100 terms"),
        (f"define a0 = 1\n{_DOUBLING}", 2, "limit of 100 terms"),
        ('\ninclude "nftables-0.rules"', 2, "loop"),
        ('include "/no/such/folder/*.nft"', 1, "cannot find"),
        ("add rule inet t c drop", 1, "no table inet t"),
        (chain("") + "delete rule inet t c handle 4", 5, "running kernel"),
        ("nft add table t", 1, "shell script"),
        ('{"nftables": [\n{"table": 1},]}', 2, "not JSON"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_refusals(tmp_path: Path, text: str, line: int, cause: str) -> None:
    with pytest.raises(InputError, match=f"rules:{line}: .*{cause}"):
        nft(tmp_path, text)


@pytest.mark.skipif(not CORPUS.name, reason="SFC_NFP_CORPUS is not set")
def test_real_files_keep_their_lines() -> None:
    paths = sorted(CORPUS.glob("nftables/*"))
    assert paths
    for path in paths:
        behaviour, lines = read(path), path.read_text().split("\n")
        assert (behaviour.kind, bool(behaviour.rule_count)) == ("nftables", True)
        for rule in behaviour.rules():
            if not rule.text.startswith(("policy ", "chain ")):
                assert rule.text.split()[:2] == lines[rule.origin.line - 1].split()[:2]
