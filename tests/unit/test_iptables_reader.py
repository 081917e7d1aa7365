from contextlib import suppress
from ipaddress import ip_interface
from pathlib import Path
from random import Random

import pytest

from nfp_analyzer import formats
from nfp_analyzer.behaviour import Action, Behaviour, Count, Drop, Effect, Log, Opaque, Translate
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import PAYLOAD, Direction, Family, Field
from nfp_analyzer.formats.iptables import MAX_NESTING, ruleset
from nfp_analyzer.function import Interface, Mode, Sides
from nfp_analyzer.match_syntax import parse_packet
from random_rules import Dialect, boundary_packets, random_rules
from traced import HERE, SIDES, function, outcome

UDP = "udp,nw_src=10.1.0.5,nw_dst=10.2.0.5,tp_src=999,tp_dst=53"
TABLES = ("raw", "mangle", "nat", "filter")


def read(folder: Path, *texts: str, sides: Sides = SIDES) -> Behaviour:
    behaviour = function(folder, *texts, sides=sides).behaviour
    assert behaviour
    return behaviour


def sides(ingress: str, egress: str) -> Sides:
    """Names apart by blanks; `?` is an interface with no name."""
    return Sides(
        *(tuple(Interface(n.strip("?") or None) for n in s.split()) for s in (ingress, egress))
    )


@pytest.mark.parametrize(
    ("condition", "declared", "mode", "expected"),
    [
        ("-i eth0", sides("eth0", "eth1"), Mode.ROUTED, "drop accept"),
        ("! -o eth1", sides("eth0", "eth1"), Mode.ROUTED, "accept drop"),
        ("-i eth+", sides("eth0 eth2", "ppp0"), Mode.ROUTED, "drop accept"),
        ("-i eth9", sides("eth0", "eth1"), Mode.ROUTED, "accept accept"),
        ("-i eth0", sides("eth0 eth2", "eth1"), Mode.ROUTED, "unknown accept"),
        ("-i eth0", sides("eth0", ""), Mode.ROUTED, "drop unknown"),
        ("-i eth0", sides("?", "eth1"), Mode.ROUTED, "unknown accept"),
        ("-i lo", sides("", ""), Mode.ROUTED, "accept accept"),
        ("-i eth0", sides("eth0", "eth1"), Mode.BRIDGED, "accept accept"),
        ("-i br0", sides("eth0", "eth1"), Mode.BRIDGED, "unknown unknown"),
        ("-i br0", sides("br0", "br0"), Mode.BRIDGED, "drop drop"),
        ("-m physdev --physdev-in eth0", sides("eth0", "eth1"), Mode.BRIDGED, "drop accept"),
        ("-m physdev --physdev-out eth0", sides("br0", "br0"), Mode.BRIDGED, "unknown unknown"),
        ("-m physdev --physdev-in eth0", sides("eth0", "eth1"), Mode.ROUTED, "unknown unknown"),
    ],
)
def test_interfaces(
    tmp_path: Path, condition: str, declared: Sides, mode: Mode, expected: str
) -> None:
    fw = function(tmp_path, f"-A FORWARD {condition} -j DROP", sides=declared, mode=mode)
    packets = ({**parse_packet(UDP, HERE), Field.DIRECTION: each} for each in Direction)
    assert [outcome(fw, packet) for packet in packets] == expected.split()


@pytest.mark.parametrize(
    "rule",
    [
        "-t mangle -A PREROUTING -j CONNMARK --restore-mark\n-A FORWARD -m mark --mark 1 -j DROP",
        "-A FORWARD -m string --string -j --algo bm -j DROP",
        "-A FORWARD -m conntrack --ctstate NEW --ctrepldst 10.0.0.1 -j DROP",
        "-t nat -A POSTROUTING -j MASQUERADE\n-A FORWARD -m conntrack --ctstate SNAT -j DROP",
        "-A FORWARD -m policy --dir in --proto esp -j DROP",
        "-A FORWARD -s gateway.example.org -j DROP",
        "-A FORWARD -s 0.0.0.5/0.0.0.255 -j DROP",
        "-A FORWARD -j NFQUEUE --queue-num 1",
        "-A FORWARD -j NEWTARGET --with option",
        "-t raw -A PREROUTING -j CT --zone 1\n-t raw -A PREROUTING -m state --state NEW -j DROP",
        "-t mangle -A PREROUTING -j TOS --set-tos 16\n-A FORWARD -m tos --tos 16 -j DROP",
        "-t mangle -A POSTROUTING -i eth0 -j DROP",
    ],
)
def test_what_is_not_understood_is_unknown(tmp_path: Path, rule: str) -> None:
    assert outcome(function(tmp_path, rule), UDP) == "unknown"


@pytest.mark.parametrize(
    ("rule", "action"),
    [
        ("-A FORWARD", Count()),
        ("-A FORWARD -j REJECT --reject-with tcp-reset", Drop(answers=True)),
        ("-A FORWARD -j LOG --log-prefix -j", Log("-j")),
        ("-A FORWARD -p tcp -j TCPMSS --clamp-mss-to-pmtu", Effect(frozenset({PAYLOAD}))),
        ("-t mangle -A FORWARD -j TTL --ttl-inc 1", Opaque()),
        (
            "-t nat -A POSTROUTING -j MASQUERADE --random",
            Translate(True, (0, 2**32 - 1), None, True),
        ),
        (
            "-t nat -A POSTROUTING -p udp -j SNAT --to 0.0.0.1-0.0.0.3:5-6",
            Translate(True, (1, 3), (5, 6)),
        ),
        ("-t nat -A PREROUTING -p tcp -j DNAT --to [::2]:80", Translate(False, (2, 2), (80, 80))),
    ],
)
def test_targets(tmp_path: Path, rule: str, action: Action) -> None:
    assert next(read(tmp_path, rule).rules()).action == action


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-A FORWARD -s 10.0.0.256 -j DROP", "not an IP address"),
        ("-A FORWARD -s 10.0.0.1 -d ::1 -j DROP", "not an IPv4 address"),
        ("-A FORWARD -s 10.0.0.1 -s 10.0.0.2 -j DROP", "twice"),
        ("-A FORWARD --dport 80 -j DROP", "needs -p tcp"),
        ("-A FORWARD -j DROP --dport 80", "needs -p tcp"),
        ("-A FORWARD -p udp -m tcp --dport 80 -j DROP", "needs -p tcp"),
        ("-A FORWARD -p tcp --dprot 80 -j DROP", "unknown option"),
        ("-A FORWARD -p tcp --dport 90:80 -j DROP", "backwards"),
        ("-A FORWARD -p tcp --dport 080 -j DROP", "octal"),
        ("-A FORWARD -p tcp --dport", "lacks its value"),
        ("-A FORWARD -p tcp -j", "lacks its value"),
        ("-A FORWARD -m state --state OLD -j DROP", "not one of"),
        ('-A FORWARD -m comment --comment "open -j DROP', "not closed"),
        ("-A FORWARD -j ACCPET", "neither a target nor a user chain"),
        ("-A FORWARD -j DROP -j ACCEPT", "two targets"),
        ("-A FORWARD -j DROP now", "expected an option"),
        ("-A FORWARD -j SNAT --to 10.0.0.1", "table nat"),
        ("-t nat -A PREROUTING -j MASQUERADE", "does not work in PREROUTING"),
        ("-A nowhere -j DROP", "no chain"),
        ("-A mine -j mine", "loop: mine -> mine"),
        ("-D FORWARD -j DROP", "no such rule"),
        ("-I FORWARD 2 -j DROP", "no rule 2"),
        (":FORWARD REJECT [0:0]", "declared as"),
        ("iptables -A FORWARD -s $LAN -j DROP", "needs a shell"),
        ("# Table `nat' is incompatible, use 'nft' tool.", "left this table out"),
        ("*nat", "no COMMIT"),
    ],
)
def test_a_damaged_rule_names_its_line(tmp_path: Path, line: str, cause: str) -> None:
    with pytest.raises(InputError, match=rf"\.rules:3: .*{cause}"):
        read(tmp_path, f"*filter\n:mine - [0:0]\n{line}\nCOMMIT\n")


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["*filter\n-A FORWARD -j ACCEPT\n"], "cut off"),
        (["# nothing\n"], "no iptables table"),
        (["Chain INPUT (policy ACCEPT)\n"], "iptables-save"),
        (["*filter\nCOMMIT\n"] * 2, "would replace"),
    ],
)
def test_damaged_files(tmp_path: Path, texts: list[str], cause: str) -> None:
    with pytest.raises(InputError, match=cause):
        read(tmp_path, *texts)


def test_limits(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    def nested(depth: int) -> str:
        names = ["FORWARD", *(f"c{n}" for n in range(depth))]
        jumps = [f"-N {names[n + 1]}\n-A {names[n]} -j {names[n + 1]}" for n in range(depth)]
        return "\n".join([*jumps, f"-A {names[-1]} -j DROP"])

    assert outcome(function(tmp_path, nested(MAX_NESTING)), UDP) == "drop"
    for depth in (MAX_NESTING + 1, 2000):
        with pytest.raises(InputError, match="nest deeper"):
            read(tmp_path, nested(depth))
    monkeypatch.setattr(ruleset, "MAX_RULES", 2)
    with pytest.raises(InputError, match=r":3: more than the limit"):
        read(tmp_path, "-A FORWARD -j DROP\n" * 3)


def test_commands_are_replayed(tmp_path: Path) -> None:
    script = """#!/bin/sh
        iptables -A FORWARD -j ACCEPT
        iptables -N old
        iptables -F
        iptables -X
        sudo /sbin/iptables -w 5 --policy FORWARD DROP
        iptables -A FORWARD -p udp -m comment --comment 'a; b' -j DROP  # goes again
        iptables -A FORWARD -p udp \\
            --dport 53 -j ACCEPT
        iptables -D FORWARD --protocol 17 -m comment --comment "a; b" -j DROP
        iptables -I FORWARD -s 10.9.0.1,10.9.0.2 -j DROP
        iptables -R FORWARD 2 -s 10.9.0.3 -j DROP
        ip6tables -t filter -P FORWARD DROP
    """
    behaviour = read(tmp_path, script)
    assert [rule.origin.line for rule in behaviour.rules()] == [11, 12, 8, 6, 13]
    assert (behaviour.rule_count, behaviour.families) == (3, frozenset(Family))


def test_a_family_with_no_file_is_unknown(tmp_path: Path) -> None:
    four, six = "*filter\n:FORWARD DROP\nCOMMIT", "*filter\n-A FORWARD -s fd00::1 -j DROP\nCOMMIT"
    packets = (UDP, "udp6,ipv6_src=fd00::2")
    for texts, expected in (([four], "drop unknown"), ([six, four], "drop accept")):
        assert [outcome(function(tmp_path, *texts), p) for p in packets] == expected.split()


def test_tables_come_in_the_kernels_order_and_empty_ones_are_left_out(tmp_path: Path) -> None:
    hooks = ("nat POSTROUTING", "security FORWARD", "nat PREROUTING", "raw PREROUTING")
    text = "\n".join("-t {} -A {}".format(*hook.split()) for hook in hooks)
    behaviour = read(tmp_path, text + "\n-A INPUT -j DROP\n-t raw -A OUTPUT -j CT --helper ftp")
    assert [(t.name, t.before_routing, t.translates) for t in behaviour.tables] == [
        ("raw", True, False),
        ("nat", True, True),
        ("security", False, False),
        ("nat", False, True),
    ]
    assert behaviour.helper and behaviour.helper.line == 6
    assert formats.detect(Path(behaviour.helper.file)) == "iptables"


def test_masquerade_takes_the_address_of_the_leaving_side(tmp_path: Path) -> None:
    declared = Sides(SIDES.ingress, (Interface("eth1", (ip_interface("192.0.2.1/24"),)),))
    nat = function(tmp_path, "-t nat -A POSTROUTING -j MASQUERADE", sides=declared)
    assert nat.role == "nat"
    assert outcome(nat, UDP) == "accept nw_src=192.0.2.1"
    backwards = {**parse_packet(UDP, HERE), Field.DIRECTION: Direction.REVERSE}
    assert outcome(nat, backwards) == "accept nw_src=unknown"


@pytest.mark.parametrize("seed", range(4))
def test_a_dump_and_its_commands_agree(tmp_path: Path, seed: int) -> None:
    rng = Random(seed)
    rules = random_rules(rng, Dialect(6 if seed % 2 else 4, TABLES, effects=True))
    commands, table = [], ""
    for line in rules.text.splitlines()[1:]:
        if line[0] == "*":
            table = line[1:]
        elif line[0] == ":":
            name, policy, _ = line[1:].split()
            commands.append(
                f"-t {table} " + (f"-N {name}" if policy == "-" else f"-P {name} {policy}")
            )
        elif line != "COMMIT":
            commands.append(f"{line} --table={table}")
    program = "ip6tables " if seed % 2 else "iptables "
    dump = function(tmp_path, rules.text)
    script = function(tmp_path, "\n".join(program + each for each in commands))
    for packet in boundary_packets(rng, rules, 40):
        assert outcome(dump, packet) == outcome(script, packet) != "unknown"


def test_damage_never_crashes(tmp_path: Path) -> None:
    rng = Random(1)
    survived = 0
    for _ in range(400):
        text = random_rules(rng, Dialect(rng.choice((4, 6)), TABLES), size=3).text
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(["", *' !"-:,/\n\\[=']) + text[at + rng.randrange(6) :]
        with suppress(InputError):
            survived += bool(outcome(function(tmp_path, text), UDP))
    assert 0 < survived < 400
