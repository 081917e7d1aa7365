from dataclasses import replace
from ipaddress import ip_interface
from pathlib import Path
from random import Random

import pytest

from nfp_analyzer import walk
from nfp_analyzer.fields import Field
from nfp_analyzer.function import Function, Interface, Mode, Sides
from nfp_analyzer.match_syntax import parse_match, parse_packet
from nfp_analyzer.plan import Policy
from nfp_analyzer.trace import trace, tracer
from random_rules import Dialect, boundary_packets, random_rules
from traced import HERE, function, outcome

UDP = "udp,nw_src=10.1.0.5,nw_dst=10.2.0.5,tp_src=999,tp_dst=53"
REPLY = "udp,nw_src=10.2.0.5,nw_dst={},tp_src=53,tp_dst=999,ct_state=est|rpl"
MAYBE = "-m time --weekdays Mon"
NOTRACK = "-t raw -A PREROUTING -j NOTRACK\n"
DNAT = "-t nat -A PREROUTING {} -j DNAT --to {}\n"


def role(name: str) -> Function:
    return Function(name, HERE, name, Mode.BRIDGED, name)


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (f"-A FORWARD {MAYBE} -j ACCEPT", "accept"),
        (f"-A FORWARD {MAYBE} -j DROP\n-P FORWARD DROP", "drop"),
        (f"-A FORWARD {MAYBE} -p tcp -j DROP", "accept"),
        (f"-N a\n-A FORWARD {MAYBE} -g a\n-A FORWARD -j DROP", "unknown"),
        (f"{NOTRACK}-P FORWARD DROP", "drop"),
        (f"{NOTRACK}-A FORWARD -m state --state UNTRACKED -j ACCEPT\n-P FORWARD DROP", "accept"),
        (f"{NOTRACK}-A FORWARD -m state ! --state UNTRACKED -j DROP", "accept"),
        ("-A FORWARD -m state --state UNTRACKED -j DROP", "accept"),
        (DNAT.format(MAYBE, "10.3.0.1"), "accept nw_dst=unknown"),
        (DNAT.format(MAYBE, "10.3.0.1") + "-A FORWARD -d 10.3.0.1 -j DROP", "unknown"),
        (DNAT.format("", "10.3.0.1-10.3.0.9") + "-A FORWARD -d 10.3.0.0/24 -j DROP", "drop"),
        (DNAT.format("", "10.3.0.1-10.3.0.9") + "-A FORWARD -d 10.3.0.2 -j DROP", "unknown"),
        (DNAT.format("", "127.0.0.1"), "drop"),
    ],
)
def test_unknown_only_where_it_matters(tmp_path: Path, rules: str, expected: str) -> None:
    assert outcome(function(tmp_path, rules), UDP) == expected


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("-A FORWARD -m limit --limit 1/s -j ACCEPT\n-P FORWARD DROP", "accept"),
        ("-A FORWARD -m hashlimit --hashlimit-above 5/s -j DROP", "accept"),
        ("-A FORWARD -m recent ! --rcheck -j DROP", "drop"),
        ("-A FORWARD -m recent --rcheck -j DROP\n-A FORWARD -m recent --set", "accept"),
        ("-A FORWARD -m recent --set\n-A FORWARD -m recent --rcheck -j DROP", "unknown"),
        (f"-A FORWARD -m limit {MAYBE} -j DROP", "unknown"),
    ],
)
def test_idle(tmp_path: Path, rules: str, expected: str) -> None:
    fw = function(tmp_path, rules)
    assert (outcome(fw, UDP), outcome(fw, UDP, idle=True)) == ("unknown", expected)


def test_forks_do_not_multiply(tmp_path: Path) -> None:
    lines = [DNAT.format(MAYBE, f"10.3.0.{n}") for n in range(200)]
    lines += [f"-N c{n}" for n in range(61)] + ["-A FORWARD -j c0"]
    lines += [f"-A c{n} {MAYBE} -j c{n + 1}" for n in range(60)] * 3
    fw = function(tmp_path, "\n".join(lines))
    assert outcome(Policy("chain", (fw,) * 4), UDP) == "accept nw_dst=unknown"


def test_a_sure_verdict_holds_however_unknown_rules_turn_out(tmp_path: Path) -> None:
    sure = 0
    for seed in range(12):
        rng = Random(seed)
        rules = random_rules(rng, Dialect(tables=("nat", "filter")), size=12)
        lines = rules.text.splitlines()
        doubted = {n for n, line in enumerate(lines) if line[1] == "A" and rng.random() < 0.3}
        marked = [f"{line} {MAYBE}" if n in doubted else line for n, line in enumerate(lines)]
        vague = function(tmp_path, "\n".join(marked))
        for _ in range(3):
            kept = [line for n, line in enumerate(lines) if n not in doubted or rng.random() < 0.5]
            exact = function(tmp_path, "\n".join(kept))
            for packet in boundary_packets(rng, rules, 15):
                if "unknown" not in (expected := outcome(vague, packet)):
                    assert outcome(exact, packet) == expected
                    sure += 1
    assert 100 < sure < 12 * 3 * 15


@pytest.mark.parametrize("seed", range(4))
def test_many_packets_fare_as_each_does_alone(tmp_path: Path, seed: int) -> None:
    rng = Random(seed)
    dialect = Dialect(tables=("mangle", "nat", "filter"), effects=True, marks=True)
    rules = random_rules(rng, dialect, size=90)
    lines = [
        f"{line} {MAYBE}" if line[1] == "A" and rng.random() < 0.2 else line
        for line in rules.text.splitlines()
    ]
    policy = Policy("chain", (function(tmp_path, "\n".join(lines)),))
    follow = tracer(policy)
    for text in boundary_packets(rng, rules, 150):
        alone = trace(policy, packet := parse_packet(text, HERE))
        assert replace(follow(packet), steps=alone.steps) == alone


def test_many_packets_do_not_each_meet_every_rule(tmp_path: Path, monkeypatch) -> None:
    bans = (f"-A FORWARD -s 10.1.{n // 250}.{n % 250} -j DROP" for n in range(2000))
    follow = tracer(Policy("chain", (function(tmp_path, "\n".join(bans)),)))
    tried, fit = [], walk.fit
    monkeypatch.setattr(walk, "fit", lambda *given: tried.append(1) or fit(*given))
    packets = (parse_packet(UDP.replace("10.1.0.5", f"10.1.{n}.5"), HERE) for n in (7, 8))
    assert [follow(each).verdict for each in packets] == ["drop", "accept"]
    assert len(tried) < 10


def test_roles_taps_and_the_classifier(tmp_path: Path) -> None:
    wall = function(tmp_path, "-P FORWARD DROP")
    assert outcome(Policy("c", (role("ids"), role("probe"))), UDP) == "accept"
    assert outcome(role("ips"), UDP) == "unknown"
    assert outcome(Policy("c", (role("ips"), wall)), UDP) == "drop"
    assert outcome(replace(role("ips"), watches=parse_match("tcp", HERE)), UDP) == "accept"
    assert outcome(replace(wall, mode=Mode.TAP), UDP) == "accept"
    dns = Policy("c", (wall,), parse_match("udp,nw_dst=10.2.0.5,tp_dst=53", HERE))
    assert outcome(dns, UDP) == outcome(dns, REPLY.format("10.1.0.5")) == "drop"
    assert outcome(dns, UDP.replace("=53", "=54")) == "accept"
    assert outcome(dns, "udp,nw_dst=10.2.0.5,nw_frag=later") == "drop"
    assert outcome(replace(dns, symmetric=False), REPLY.format("10.1.0.5")) == "accept"


def test_routing(tmp_path: Path) -> None:
    sides = Sides((Interface("eth0", (ip_interface("10.2.0.5/24"),)),), (Interface("eth1"),))
    router = function(tmp_path, "-P FORWARD ACCEPT")
    two = Policy("c", (router, router))
    assert trace(two, parse_packet(UDP, HERE)).packet[Field.NW_TTL] == 62
    assert [outcome(two, f"{UDP},nw_ttl={ttl}") for ttl in (2, 3)] == ["drop", "accept"]
    assert outcome(replace(router, mode=Mode.BRIDGED), UDP + ",nw_ttl=1") == "accept"
    assert outcome(replace(router, sides=sides), UDP) == "drop"
    published = function(tmp_path, DNAT.format("", "10.3.0.1"), sides=sides)
    assert outcome(published, UDP) == "accept nw_dst=10.3.0.1"


def test_replies_meet_the_functions_backwards_and_lose_their_translation(tmp_path: Path) -> None:
    nat = function(tmp_path, "-t nat -A POSTROUTING -s 10.1.0.0/24 -j SNAT --to 192.0.2.1")
    fw = function(tmp_path, "-P FORWARD DROP\n-A FORWARD -d 192.0.2.1 -j ACCEPT")
    reply = REPLY.format("192.0.2.1")
    assert outcome(Policy("c", (nat, fw)), reply) == "accept nw_dst=unknown"
    assert outcome(Policy("c", (fw, nat)), reply) == "drop"
    assert outcome(nat, UDP + ",ct_state=est") == "accept nw_src=192.0.2.1"
    assert outcome(nat, UDP + ",ct_state=inv") == "accept"


def test_fragments(tmp_path: Path) -> None:
    packets = (UDP, UDP + ",nw_frag=first", "udp,nw_frag=later")
    for condition, expected in (
        ("-f", "accept unknown unknown"),
        ("! -f", "drop unknown unknown"),
        ("-p udp --dport 53", "drop drop unknown"),
    ):
        fw = function(tmp_path, f"-A FORWARD {condition} -j DROP")
        assert [outcome(fw, packet) for packet in packets] == expected.split()
