"""A large set that many rules name must not fill the switch, nor the memory."""

from dataclasses import replace
from random import Random

import pytest

from nfp_analyzer import outcomes
from nfp_analyzer.cover import mask_count, masks
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Field
from nfp_analyzer.match import contains, overlap, ranges
from nfp_analyzer.outcomes import Fate, Outcomes
from nfp_analyzer.plan import Policy
from nfp_analyzer.planner import plan
from nfp_analyzer.space import Space
from random_rules import Dialect, random_rules
from sfc_nfp.openflow import standalone
from sfc_nfp.openflow.rules import flow_count
from traced import function, share_every_set

NETWORKS = "".join(f"add big 10.{n // 100}.{n % 100 * 2}.0/24\n" for n in range(5000))
PORTS = "".join(f"add big {2 * n + 1}\n" for n in range(5000))


def planned(firewall):
    return plan(Policy("chain", (replace(firewall, authoritative=True),)))


def test_rules_and_a_set_of_addresses_take_their_sum(tmp_path):
    lines = [
        f"-A FORWARD -m set {'! ' * (n % 2)}--match-set big src -d 11.0.{n // 9}.{n % 9 * 2}"
        f" -p tcp --dport {n + 1} -j DROP"
        for n in range(300)
    ]
    firewall = function(tmp_path, "\n".join(lines), ipsets=f"create big hash:net\n{NETWORKS}")
    assert flow_count(planned(firewall).hops[0]) == 5300
    assert 5300 < len(standalone.program(firewall.behaviour)) < 5330


def with_ports(tmp_path, rules):
    lines = [
        f"-A FORWARD -p tcp -m set --match-set big src --dport {n + 1} -d 11.0.0.{n} -j DROP"
        for n in range(rules)
    ]
    ipsets = f"create big bitmap:port range 0-65535\n{PORTS}"
    return function(tmp_path, "\n".join(lines), ipsets=ipsets)


@pytest.mark.parametrize(("rules", "offloaded"), [(200, True), (201, False)])
def test_a_function_past_a_million_flows_stays_in_line(tmp_path, rules, offloaded):
    made = planned(with_ports(tmp_path, rules))
    assert any(hop.offload for hop in made.hops) is offloaded
    reasons = [reason for each in made.classes for reason in each.reasons]
    blamed = {each.origin.line for each in reasons if "over 1,000,000 flows" in each.text}
    assert blamed == (set() if offloaded else {201})


def test_compile_refuses_over_a_million_flows(tmp_path):
    with pytest.raises(InputError, match=r": the sets in its rules need over 1,000,000 flows"):
        standalone.program(with_ports(tmp_path, 201).behaviour)


@pytest.mark.parametrize("seed", range(6))
def test_splitting_headers_by_sets_changes_no_outcome(tmp_path, monkeypatch, seed):
    dialect = Dialect(4 + seed % 2 * 2, ("mangle", "nat", "filter"), effects=True, ipsets=True)
    rules = random_rules(Random(seed), dialect)
    behaviour, space = function(tmp_path, rules.text, ipsets=rules.ipsets).behaviour, Space()
    whole = Outcomes(space, behaviour)
    expected = [whole.may(fate) for fate in Fate]
    share_every_set(monkeypatch)
    named = outcomes.long_sets
    monkeypatch.setattr(outcomes, "long_sets", lambda m: dict.fromkeys(list(named(m))[:5], 1 << 30))
    assert max(len(outcomes._regions(space, table)) for table in behaviour.tables) > 2
    split = Outcomes(space, behaviour)
    assert [split.may(fate) for fate in Fate] == expected


def test_long_sets_are_counted_and_clipped_like_short_ones():
    rng = Random(1)
    for _ in range(100):
        starts = rng.sample(range(1000), 150)
        values = ranges((low, low + rng.randrange(4)) for low in starts)
        low, high = sorted(rng.choices(range(1010), k=2))
        inside = ranges((n, n) for n in range(low, high + 1) if contains(values, n))
        assert overlap(values, ((low, high),)) == overlap(((low, high),), values) == inside
        assert hash(values) == hash(tuple(values))
        for each in (values, ((low, high),), ((low, 65535),), ((0, 65535),)):
            assert mask_count(Field.TP_DST, each) == len(masks(Field.TP_DST, each))
