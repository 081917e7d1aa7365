from contextlib import suppress
from pathlib import Path
from random import Random

import pytest

from nfp_analyzer import formats
from nfp_analyzer.behaviour import Accept, Action, Behaviour, Drop, Effect
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import PAYLOAD
from traced import function, outcome

TO_WEB = "tcp,nw_src=192.0.2.9,nw_dst=10.1.0.5,tp_src=999,tp_dst=80"
TO_OTHER_PORT = TO_WEB.replace("=80", "=81")
TO_OTHER_HOST = TO_WEB.replace("10.1.", "10.2.")
SPREAD = """\
#begin
Prose (for Snort 3).
#end
ipvar HOME_NET [10.1.0.0/16]  # ours
/* drop ip any any -> any any (sid:8;) */
alert tcp any any -> $HOME_NET 80 (msg:"a"; \\
    pcre:"/a"b\\;(c)/"; sid:1;)
alert http
(
    msg:"b; )";  # sid:7;
    http_uri; content:"x",
        nocase;
    sid:2
)
alert file (file_data; content:!"y"; reference:url,example.org/a_(b)#c; sid:3;) # done
alert tcp any -> any (sid:4;)
"""


def read(folder: Path, text: str) -> Behaviour:
    behaviour = function(folder, text, kind="snort").behaviour
    assert behaviour
    return behaviour


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("drop tcp !$HOME any -> $HOME 80 (sid:1;)", "drop accept accept"),
        ("drop tcp $HOME [$WEB] <> any any (sid:1;)", "drop accept accept"),
        (
            "drop tcp any any -> [10.0.0.0/8,![10.2.0.0/16]] [:90,!81] (sid:1;)",
            "drop accept accept",
        ),
        ('drop tcp any any -> $HOME 80 (content:"x"; sid:1;)', "unknown accept accept"),
        ("drop tcp any any -> $HOME 80 (service:http; sid:1;)", "unknown unknown accept"),
        ("drop udp any any -> $HOME 53 (metadata:a b, service dns;)", "unknown unknown accept"),
        ('drop tcp any any -> $HOME 80 (http_uri; content:"x";)', "unknown unknown accept"),
        ("drop tls any any -> $HOME any (sid:1;)", "unknown unknown accept"),
        ("drop ip any any -> $HOME 80 (sid:1;)", "unknown unknown accept"),
        ("#BEGIN ours\ndrop tcp any any -> $HOME 80 (sid:1;)\n#END", "unknown accept accept"),
        ("drop http (sid:1;)", "unknown unknown unknown"),
        ("drop (gid:116; sid:1;)", "unknown unknown unknown"),
        ("drop udp any any -> any 1 (gid:3; sid:1;)", "unknown unknown unknown"),
        ("var ALL any\ndrop tcp any any -> !$ALL 80 (sid:1;)", "unknown accept unknown"),
        ("drop tcp any any -> !$UNSET 80 (sid:1;)", "unknown accept unknown"),
        ("drop tcp any any -> ![10.0.0.0/8,!$HOME] 80 (sid:1;)", "unknown accept accept"),
        (
            "drop tcp any any -> any any (sid:1;)\npass tcp any any -> any 81 (sid:2;)",
            "drop accept drop",
        ),
        ("alert tcp any any -> any any (sid:1;)\nrate_filter new_action drop", "unknown " * 3),
    ],
)
def test_where_a_rule_can_drop(tmp_path: Path, rule: str, expected: str) -> None:
    variables = {"HOME": "10.1.0.0/16", "WEB": "[80, 8080]"}
    ips = function(tmp_path, f"var HOME any\n{rule}", kind="snort", variables=variables)
    assert [outcome(ips, p) for p in (TO_WEB, TO_OTHER_PORT, TO_OTHER_HOST)] == expected.split()


@pytest.mark.parametrize(
    ("packet", "verdict"),
    [
        ("udp,tp_src=3544", "unknown"),
        ("udp6,tp_dst=6081", "unknown"),
        ("ip,nw_proto=4", "unknown"),
        ("icmp,icmp_type=3", "unknown"),
        ("icmp6,icmp_type=2", "unknown"),
        ("icmp,icmp_type=8", "accept"),
        ("udp,tp_dst=53", "accept"),
    ],
)
def test_packets_that_may_carry_another(tmp_path: Path, packet: str, verdict: str) -> None:
    text = "pass udp any any -> any any (sid:2;)\n{} tcp any any -> any 80 (sid:1;)"
    assert outcome(function(tmp_path, text.format("drop"), kind="snort"), packet) == verdict
    assert outcome(function(tmp_path, text.format("alert"), kind="snort"), packet) == "accept"


@pytest.mark.parametrize(
    ("verb", "options", "action", "role"),
    [
        ("log", "", Effect(), "ids"),
        ("pass", "", Accept(), "ids"),
        ("sdrop", "", Drop(), "ips"),
        ("block", "", Drop(), "ips"),
        ("rejectboth", "", Drop(answers=True), "ips"),
        ("alert", "resp:rst_all;", Drop(answers=True), "ips"),
        ("alert", 'content:"a"; replace:"b";', Effect(frozenset({PAYLOAD})), "ips"),
        ("alert", 'msg:"no\\; resp:x\\; replace:y";', Effect(), "ids"),
    ],
)
def test_actions(tmp_path: Path, verb: str, options: str, action: Action, role: str) -> None:
    behaviour = read(tmp_path, f"{verb} tcp any any -> any any ({options} sid:1;)")
    *_, rule, _ = behaviour.rules()
    assert (rule.action, behaviour.role) == (action, role)
    assert PAYLOAD in behaviour.beyond.reads
    assert formats.detect(Path(rule.origin.file)) == "snort"


def test_rules_over_several_lines(tmp_path: Path) -> None:
    behaviour = read(tmp_path, SPREAD)
    assert (behaviour.role, behaviour.rule_count) == ("ids", 4)
    assert [(rule.origin.line, rule.unknown[:2]) for rule in behaviour.rules()][:-1] == [
        (6, ("pcre",)),
        (8, ("content", "http_uri")),
        (15, ("content", "file_data")),
        (16, ()),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("dorp tcp any any -> any any (sid:1;)", "not a rule action"),
        ("drop tcp any any <- any any (sid:1;)", "direction"),
        ("drop tcp any any -> any 70000 (sid:1;)", "not a port"),
        ("drop tcp any any -> 10.0.0.300 any (sid:1;)", "not an IP address"),
        ("drop tcp any any -> [10.0.0.1 any (sid:1;)", "not closed"),
        ("drop tcp any any -> !any any (sid:1;)", "excludes everything"),
        ("drop tcp any any -> $LOOP any (sid:1;)", "defined by itself"),
        (f"drop tcp any any -> {'[' * 99}any{']' * 99} any (sid:1;)", "limit"),
        ('drop tcp any any -> any any (msg:"open; sid:1;)', "missing"),
        ('drop tcp any any -> any any (msg:"a" content:"b"; sid:1;)', "missing"),
        ('drop tcp any any -> any any (sid:1 content:"b";)', "missing"),
        ("drop tcp any any -> any any (flow:established", "missing"),
        ("drop tcp any any -> any any (sid:1;", "missing"),
        ("drop tcp any any -> any any", "direction"),
        ("include snort-0.rules", "loop"),
        ("ipvar LOOP any", "twice"),
    ],
)
def test_a_damaged_rule_names_its_line(tmp_path: Path, line: str, cause: str) -> None:
    with pytest.raises(InputError, match=rf"\.rules:2: .*{cause}"):
        read(tmp_path, f"ipvar LOOP [$LOOP]\n{line}\nalert tcp any any -> any any (sid:2;)\n")


def test_an_empty_file_is_not_taken_for_an_ids(tmp_path: Path) -> None:
    assert read(tmp_path, "# alert tcp any any -> any any (sid:1;)").rule_count == 0
    with pytest.raises(InputError, match="empty"):
        read(tmp_path, "\n")


def test_damage_never_crashes(tmp_path: Path) -> None:
    rng = Random(1)
    survived = 0
    for _ in range(400):
        at = rng.randrange(len(SPREAD))
        text = SPREAD[:at] + rng.choice(["", *' !"$:;()\n\\[]']) + SPREAD[at + rng.randrange(9) :]
        with suppress(InputError):
            survived += bool(read(tmp_path, text).rule_count)
    assert 0 < survived < 400
