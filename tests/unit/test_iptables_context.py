"""Conditions that depend on more than their rule: ipsets, marks, connections and interfaces."""

from dataclasses import replace
from ipaddress import ip_interface, ip_network
from pathlib import Path
from random import Random

import pytest

from nfp_analyzer.behaviour import Behaviour, Count, Effect, Log, SetMark
from nfp_analyzer.capture import stream_packets
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Field, State
from nfp_analyzer.formats.iptables import hooks, ipsets
from nfp_analyzer.function import Interface, Route, Sides
from nfp_analyzer.match import Match, contains, fits, ranges
from nfp_analyzer.match_syntax import parse_match, parse_packet
from nfp_analyzer.offload import consider
from nfp_analyzer.outcomes import Fate, Outcomes
from nfp_analyzer.partition import longest_prefix, outside
from nfp_analyzer.plan import Move, Policy
from nfp_analyzer.space import Space
from nfp_analyzer.traffic import TRANSPORT
from traced import HERE, frame, function, outcome, write_pcap

UDP = "udp,nw_src=10.1.0.5,nw_dst=10.2.0.5,tp_src=999,tp_dst=53"
BLOCK = "-A FORWARD -m set --match-set s src -j DROP"
MARK = "-t mangle -A PREROUTING {}\n"
NOTRACK = "-t raw -A PREROUTING -s 10.1.0.5 -j NOTRACK\n"


def read(folder: Path, rules: str) -> Behaviour:
    behaviour = function(folder, rules).behaviour
    assert behaviour
    return behaviour


@pytest.mark.parametrize(
    ("sets", "rules", "expected"),
    [
        ("create s hash:ip", BLOCK, "accept accept"),
        ("create s hash:ip\nadd s 10.1.0.1-10.1.0.9", BLOCK, "drop drop"),
        (
            "ipset -N s nethash\nipset -A s 10.1.0.0/24 -exist\nipset flush s",
            BLOCK,
            "accept accept",
        ),
        ('create s hash:ip comment\nadd s 10.1.0.5 comment "a # b"', BLOCK, "drop drop"),
        ("create s hash:net family inet6\nadd s ::/1", BLOCK, "accept accept"),
        ("create s bitmap:ip range 10.1.0.0/16 netmask 24\nadd s 10.1.0.0", BLOCK, "drop drop"),
        ("create other hash:ip", BLOCK, "unknown unknown"),
        ("create s hash:mac\nadd s 02:00:00:00:00:01", BLOCK, "unknown unknown"),
        ("create s hash:ip timeout 60", BLOCK, "unknown accept"),
        ("create s hash:ip timeout 60\nadd s 10.1.0.5 timeout 9", BLOCK, "unknown unknown"),
        ("create s hash:ip", f"-A INPUT -j SET --add-set s src\n{BLOCK}", "unknown accept"),
        ("create s hash:ip", f"-A FORWARD -j SET --add-set s src\n{BLOCK}", "unknown unknown"),
        ("create s hash:net", BLOCK.replace("src", "src --return-nomatch"), "unknown unknown"),
        (
            "create a hash:ip timeout 1\ncreate b hash:ip\nadd b 10.1.0.5\n"
            "create s list:set\nadd s a\nadd s b",
            BLOCK,
            "drop drop",
        ),
        (
            "create a hash:ip\ncreate s list:set\nadd s a",
            f"-A INPUT -j SET --add-set s src\n{BLOCK.replace(' s ', ' a ')}",
            "unknown accept",
        ),
    ],
)
def test_ipsets(tmp_path: Path, sets: str, rules: str, expected: str) -> None:
    fw = function(tmp_path, rules, ipsets=sets)
    assert [outcome(fw, UDP, idle=idle) for idle in (False, True)] == expected.split()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("add t 10.0.0.1,80", "no earlier line creates"),
        ("add s 10.0.0.1", "not an entry of a hash:ip,port"),
        ("add s ::1,80", "not an IPv4"),
        ("add s example.org,80", "not an IP address"),
        ("add s 10.0.0.1,80 nomatch", "no nomatch"),
        ("add s 10.0.0.1,80 timeout", "lacks its value"),
        ("add s 10.0.0.1,1-2000", "limit of 1,000"),
        ("create s hash:ip", "exists already"),
        ("create t hash:it", "not a type"),
        ("Name: s", "ipset save"),
        ("swap s t", "expected 'create"),
    ],
)
def test_a_damaged_set_names_its_line(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, line: str, cause: str
) -> None:
    monkeypatch.setattr(ipsets, "MAX_ENTRIES", 1000)
    with pytest.raises(InputError, match=rf"\.ipset:2: .*{cause}"):
        function(tmp_path, BLOCK, ipsets=f"create s hash:ip,port\n{line}\n")


@pytest.mark.parametrize(
    ("writer", "test", "expected"),
    [
        ("-j MARK --set-mark 1", "--mark 1", "drop"),
        ("-j MARK --set-mark 3", "--mark 1", "accept"),
        ("-j MARK --set-mark 0xffffffff", "--mark 1/1", "drop"),
        ("-m limit -j MARK --set-mark 1", "--mark 1", "unknown"),
        ("-j CONNMARK --restore-mark --nfmask 0xf0 --ctmask 0xf0", "--mark 0x10", "unknown"),
        ("-j CONNMARK --restore-mark --nfmask 0xf0 --ctmask 0xf0", "--mark 0x11", "accept"),
        ("-j CONNMARK --restore-mark --mask 0xf0", "! --mark 0x11", "drop"),
        ("-j HMARK --hmark-tuple src --hmark-mod 2", "--mark 1", "unknown"),
    ],
)
def test_marks(tmp_path: Path, writer: str, test: str, expected: str) -> None:
    rules = MARK.format(writer) + f"-A FORWARD -m mark {test} -j DROP"
    assert outcome(function(tmp_path, rules), UDP) == expected


def test_a_mark_ends_with_its_function(tmp_path: Path) -> None:
    fw = function(
        tmp_path, MARK.format("-m mark --mark 1 -j DROP") + MARK.format("-j MARK --set-mark 1")
    )
    assert outcome(Policy("chain", (fw, fw)), UDP) == "accept"


@pytest.mark.parametrize(
    ("rules", "actions"),
    [
        (MARK.format("-j MARK --set-mark 1"), [Effect()]),
        (
            MARK.format("-j MARK --set-mark 1") + "-A FORWARD -m mark --mark 1",
            [SetMark(1, 1), Count()],
        ),
        (
            MARK.format("-j MARK --set-mark 2") + "-A FORWARD -m mark --mark 1",
            [Effect(), SetMark(2, 2), Count()],
        ),
        ("-A FORWARD -j NFLOG --nflog-group 2 --nflog-prefix out", [Log("out")]),
    ],
)
def test_a_mark_that_no_rule_seeks_is_an_effect(
    tmp_path: Path, rules: str, actions: list[object]
) -> None:
    tables = read(tmp_path, rules).tables
    assert [rule.action for table in tables for rule in table.chains[table.entry]] == actions


def test_nat_goes_by_the_mark_of_the_first_packet_and_filters_do_not(tmp_path: Path) -> None:
    rules = (
        "-t nat -A PREROUTING -j MARK --set-mark 1\n"
        "-t nat -A POSTROUTING -m mark --mark 1 -j SNAT --to 192.0.2.1\n"
    )
    assert outcome(function(tmp_path, rules), UDP + ",ct_state=est") == "accept nw_src=192.0.2.1"
    fw = function(tmp_path, rules + "-A FORWARD -m mark --mark 1 -j DROP")
    assert (outcome(fw, UDP), outcome(fw, UDP + ",ct_state=est")[:6]) == ("drop", "accept")


@pytest.mark.parametrize(
    ("condition", "counts"),
    [
        ("-m connlimit --connlimit-above 2", True),
        ("-m connbytes --connbytes 9 --connbytes-dir both --connbytes-mode bytes", True),
        ("-m mark --mark 0 -m connmark --mark 1", True),
        ("-m conntrack --ctstatus ASSURED", True),
        ("-m helper --helper ftp", True),
        ("-m recent --rcheck -m conntrack --ctstate NEW", False),
    ],
)
def test_rules_that_need_the_whole_connection_table(
    tmp_path: Path, condition: str, counts: bool
) -> None:
    assert bool(read(tmp_path, f"-A FORWARD {condition} -j DROP").counts_connections) is counts
    assert not read(tmp_path, f"-A INPUT {condition} -j DROP").counts_connections


@pytest.mark.parametrize("states", ["ESTABLISHED", "ESTABLISHED,UNTRACKED"])
def test_notrack_leaves_other_connections_surely_accepted(tmp_path: Path, states: str) -> None:
    rules = f"{NOTRACK}-A FORWARD -m state --state {states} -j ACCEPT\n"
    rules += "-A FORWARD -m recent --rcheck -j DROP"
    space = Space()
    outcomes = Outcomes(space, read(tmp_path, rules))
    doubted = outcomes.may(Fate.DROPPED, Fate.UNFORESEEN, Fate.OBSERVED)
    untracked = space.matching(parse_match("ip,nw_src=10.1.0.5", HERE))
    established = space.having(Field.CT_STATE, State.ESTABLISHED) & space.having(Field.FAMILY, 0)
    established &= space.matching(TRANSPORT)
    assert doubted & established == untracked & established


def test_an_untracked_host_does_not_hold_every_connection_back(tmp_path: Path) -> None:
    rules = f"{NOTRACK}-A FORWARD -m state --state RELATED,ESTABLISHED,UNTRACKED -j ACCEPT\n"
    rules += "-A FORWARD -m recent --rcheck -j DROP\n"
    rules += "-t nat -A POSTROUTING -d 10.9.0.1 -j SNAT --to 192.0.2.1"
    fw, space = function(tmp_path, rules), Space()
    assert fw.behaviour
    carried = consider(fw, Outcomes(space, fw.behaviour), set(Move)).shortcut.headers
    packets = (UDP.replace("10.1.0.5", "10.1.0.6"), UDP, "udp,nw_src=10.1.0.6,nw_dst=10.9.0.1")
    assert [space.holds(carried, parse_packet(p, HERE)) for p in packets] == [True, False, False]


def test_an_untracked_reply_is_not_translated_back(tmp_path: Path) -> None:
    nat = function(tmp_path, NOTRACK + "-t nat -A POSTROUTING -s 10.3.0.1 -j SNAT --to 192.0.2.1")
    reply = "udp,nw_src={},nw_dst=192.0.2.1,ct_state=est|rpl"
    assert outcome(nat, reply.format("10.1.0.5")) == "accept"
    assert outcome(nat, reply.format("10.1.0.6")) == "accept nw_dst=10.3.0.1"


def test_a_list_is_filled_before_a_later_match_fails(tmp_path: Path) -> None:
    check = "\n-A FORWARD -m recent --rcheck -j DROP"
    early = function(tmp_path, "-A FORWARD -p udp -m recent --set -m udp --dport 1" + check)
    late = function(tmp_path, "-A FORWARD -p udp -m udp --dport 1 -m recent --set" + check)
    assert [outcome(each, UDP, idle=True) for each in (early, late)] == ["unknown", "accept"]


def test_intricate_rules_are_unknown_or_refused(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    pairs = "create s hash:ip,port\n" + "".join(
        f"add s 10.1.{n // 9}.{n % 9},udp:{n + 1}\n" for n in range(300)
    )
    rule = "-A FORWARD -m set ! --match-set s src,src -m set ! --match-set s dst,dst -j DROP"
    assert outcome(function(tmp_path, rule, ipsets=pairs), UDP) == "unknown"
    assert outcome(function(tmp_path, "-A FORWARD" + " -i eth0" * 1500 + " -j DROP"), UDP) == "drop"
    monkeypatch.setattr(hooks, "MAX_MATCHES", 1000)
    with pytest.raises(InputError, match=r":4: .*1,000 matches"):
        function(tmp_path, (BLOCK.replace("src", "src,dst") + "\n") * 9, ipsets=pairs)


def vlan(number: int, address: str, *routes: str) -> Interface:
    through = tuple(Route(ip_network(each)) for each in routes)
    return Interface(f"v{number}", (ip_interface(address),), vlan=number, routes=through)


CAMPUS = Sides(
    (vlan(1, "10.1.0.1/24"), vlan(2, "10.1.1.1/24", "10.2.9.0/24")),
    (vlan(3, "10.2.0.1/24", "10.2.0.0/16"), vlan(4, "10.4.0.1/24", "10.2.5.0/24")),
)


@pytest.mark.parametrize(
    ("condition", "fields", "expected"),
    [
        ("-i v1", "nw_src=10.1.0.5,nw_dst=10.2.0.5", "drop"),
        ("-i v1", "nw_src=10.1.1.5,nw_dst=10.2.0.5", "accept dl_vlan=3"),
        ("-i v1", "nw_src=10.1.0.5,nw_dst=10.2.5.5,dl_vlan=2", "accept dl_vlan=4"),
        ("-i v1", "nw_src=10.9.0.5,nw_dst=10.2.0.5", "unknown"),
        ("-i v1", "nw_src=10.1.1.5,nw_dst=10.2.0.5,dl_vlan=7", "drop"),
        ("-o v4", "nw_src=10.1.0.5,nw_dst=10.2.5.255", "drop"),
        ("-o v4", "nw_src=10.1.0.5,nw_dst=10.2.6.0", "accept dl_vlan=3"),
        ("-o v4", "nw_src=10.1.0.5,nw_dst=10.3.0.1", "unknown"),
        ("-o v3", "nw_src=10.1.0.5,nw_dst=10.2.9.1", "unknown"),
        ("-o v9", "nw_src=10.1.0.5,nw_dst=10.3.0.1", "accept dl_vlan=unknown"),
    ],
)
def test_vlans(tmp_path: Path, condition: str, fields: str, expected: str) -> None:
    fw = function(tmp_path, f"-A FORWARD {condition} -j DROP", sides=CAMPUS)
    assert outcome(fw, f"udp,{fields}") == expected


def test_the_next_router_sees_the_new_tag(tmp_path: Path) -> None:
    first = function(tmp_path, "-P FORWARD ACCEPT", sides=CAMPUS)
    trunk = tuple(replace(each, addresses=(), routes=()) for each in CAMPUS.egress)
    second = function(tmp_path, "-A FORWARD -i v4 -j DROP", sides=Sides(trunk, (Interface("out"),)))
    chain = Policy("chain", (first, second))
    packets = (f"udp,dl_vlan=1,nw_dst={to}" for to in ("10.2.5.5", "10.2.6.5"))
    assert [outcome(chain, each) for each in packets] == ["drop", "accept dl_vlan=0"]


def test_a_capture_keeps_the_outer_tag_and_a_classifier_takes_none(tmp_path: Path) -> None:
    plain = frame(parse_packet(UDP, HERE))
    tagged = plain[:12] + b"\x88\xa8\x20\x07\x81\0\0\5" + plain[12:]
    packets = list(stream_packets(write_pcap(tmp_path / "in.pcap", [plain, tagged])))
    assert [(each or {}).get(Field.VLAN) for each in packets] == [None, 7]
    with pytest.raises(InputError, match="dl_vlan is not supported"):
        parse_match("ip,dl_vlan=7", HERE)


def test_partitions_agree_with_trying_every_value() -> None:
    rng, fields = Random(1), (Field.NW_TOS, Field.NW_TTL)
    for _ in range(60):
        sizes = (1 << rng.randrange(5) for _ in range(6))
        prefixes = {(at := rng.randrange(0, 16, n), at + n - 1): rng.randrange(3) for n in sizes}
        labelled = longest_prefix(prefixes)
        boxes: list[Match] = [
            {f: ranges(rng.sample([*prefixes], 1)) for f in rng.sample(fields, rng.randint(1, 2))}
            for _ in range(3)
        ]
        rest = outside(boxes)
        for value in range(17):
            around = sorted((hi - lo, n) for (lo, hi), n in prefixes.items() if lo <= value <= hi)
            found = [n for n, values in labelled.items() if contains(values, value)]
            assert found == [n for _, n in around[:1]]
            packet = dict(zip(fields, (value, rng.randrange(17)), strict=True))
            assert (
                sum(fits(each, packet) for each in rest) + any(fits(b, packet) for b in boxes) == 1
            )
