"""Findings on seeded random rule sets, against running every packet through every rule."""

from dataclasses import replace
from itertools import product
from random import Random

import pytest

from nfp_analyzer.behaviour import Accept, Behaviour, Drop, Jump, Log, Return, Rule, Table
from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import Family, Field
from nfp_analyzer.findings.review import review
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.match import fits, one_of, ranges
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.plan import Policy
from nfp_analyzer.planner import plan
from nfp_analyzer.trace import trace
from random_rules import Dialect, boundary_packets, random_rules
from traced import HERE, function

FIELDS = (Field.NW_SRC, Field.NW_DST, Field.NW_TTL)
SIZE = 4
"""Rules tell apart this many values of a field. The last stands for all that are higher."""
PACKETS = [dict(zip(FIELDS, values, strict=True)) for values in product(range(SIZE), repeat=3)]
VERDICTS = (Accept(), Drop())


def random_match(rng):
    match = {}
    for field in rng.sample(FIELDS, rng.choice((1, 1, 2, 2, 3))):
        chosen = rng.sample(range(SIZE), rng.randint(1, SIZE - 1))
        match[field] = ranges((n, field.top if n == SIZE - 1 else n) for n in chosen)
    return match


def random_table(rng, flat):
    names = ["main"] if flat else ["main", "a", "b"]
    chains, line = {}, 0
    for depth, name in enumerate(names):
        rules = []
        for _ in range(rng.randint(3, 12 if flat else 7)):
            line += 1
            jumps = [Jump(each, rng.random() < 0.25) for each in names[depth + 1 :]]
            action = rng.choice(VERDICTS if flat else [*VERDICTS * 2, *jumps, Return(), Log()])
            matches = tuple(random_match(rng) for _ in range(rng.choice((1, 1, 1, 2))))
            unknown = ("recent",) if not flat and rng.random() < 0.12 else ()
            rules.append(Rule(Origin("f", line), f"rule {line}", matches, action, unknown))
        chains[name] = tuple(rules)
    policy = Rule(Origin("f", 99), "policy", ({},), rng.choice(VERDICTS))
    return Table("filter", Family.IPV4, "main", chains, policy)


def reviewed(table):
    behaviour = Behaviour("iptables", "firewall", 0, frozenset({Family.IPV4}), (table,))
    policy = Policy("c", (Function("f", HERE, "iptables", Mode.BRIDGED, "firewall", behaviour),))
    found = review(replace(EMPTY, written=policy))
    assert not found.left_open
    return policy, found.findings


EMPTY = plan(Policy("c", ()))


def ways(table, packet, without=(), chain="main"):
    """Each way that the packet may take: the rules that it matches, and the last one's action."""

    def rest(rules):
        if not rules:
            yield (), Return()
            return
        rule = rules[0]
        fit = rule.origin.line not in without and any(fits(m, packet) for m in rule.matches)
        if not fit or rule.unknown:
            yield from rest(rules[1:])
        if not fit:
            return
        action = rule.action
        jumps = isinstance(action, Jump)
        for met, end in ways(table, packet, without, action.chain) if jumps else [((), action)]:
            if end == Log() or (jumps and end == Return() and not action.goto):
                yield from (((rule, *met, *more), last) for more, last in rest(rules[1:]))
            else:
                yield (rule, *met), end

    return rest(table.chains[chain])


def fates(table, without=()):
    """For each packet, its possible verdicts with the logs and doubtful rules on the way."""
    return [
        {
            (
                table.policy.action if end == Return() else end,
                tuple(rule.text for rule in met if rule.unknown or rule.action == Log()),
            )
            for met, end in ways(table, packet, without)
        }
        for packet in PACKETS
    ]


def lines(findings, opening):
    return {each.origin.line for each in findings if each.message.startswith(opening)}


def met_by(policy, text):
    return [step.origin for step in trace(policy, parse_packet(text, HERE)).steps]


@pytest.mark.parametrize("flat", [True, False])
def test_what_is_reported_can_be_deleted(flat):
    counts = [0, 0]
    for seed in range(70):
        rng = Random(seed)
        table = random_table(rng, flat)
        policy, findings = reviewed(table)
        dead, idle = lines(findings, "never matches"), lines(findings, "changes nothing")
        matched = {r.origin.line for p in PACKETS for met, _ in ways(table, p) for r in met}
        assert not dead & matched, seed
        before = fates(table)
        some = {line for line in sorted(dead | idle) if rng.random() < 0.5}
        assert fates(table, dead | idle) == before == fates(table, some), seed
        for each in findings:
            met = met_by(policy, each.packet)
            if each.origin.line in idle:
                assert each.origin in met, seed
            else:
                assert each.others[0].origin in met, seed
        counts = [counts[0] + len(dead), counts[1] + len(idle)]
    assert min(counts) > 30


def test_nothing_is_missed_in_a_plain_list():
    together = 0
    for seed in range(80):
        table = random_table(Random(seed), flat=True)
        rules = table.chains["main"]
        _, findings = reviewed(table)
        fitting = {
            r.text: {n for n, p in enumerate(PACKETS) if any(fits(m, p) for m in r.matches)}
            for r in rules
        }
        first = [
            next((r for r in rules if n in fitting[r.text]), None) for n in range(len(PACKETS))
        ]
        dead = {}
        for rule in (each for each in rules if each not in first):
            alike = all(first[n].action == rule.action for n in fitting[rule.text])
            dead[rule.origin.line] = "redundant" if alike else "shadowed"
        never = [each for each in findings if each.message.startswith("never")]
        assert {each.origin.line: each.kind for each in never} == dead, seed
        for each in never:
            assert fitting[each.rule] <= set().union(*(fitting[o.rule] for o in each.others)), seed
            together += len(each.others) > 1

        idle = lines(findings, "changes nothing")
        kept = [r for r in rules if r.origin.line not in idle | dead.keys()]
        winners, before = set(), fates(table)
        for rule in kept:
            if not dead:
                # A rule may not lean on one that is reported, nor count on its deletion.
                alike = {r.origin.line for r in rules if r.action == rule.action}
                later = {line for line in idle & alike if line > rule.origin.line}
                assert fates(table, later | {rule.origin.line}) != before, seed
            winners |= {
                (rule.text, first[n].text)
                for n in fitting[rule.text]
                if first[n].action != rule.action
                and not fitting[first[n].text] <= fitting[rule.text]
            }
        conflicts = {(f.rule, f.others[0].rule) for f in findings if f.kind == "conflict"}
        assert conflicts <= winners and bool(conflicts) == bool(winners), seed
    assert together > 20


def test_across_functions_trace_agrees(tmp_path):
    """No packet meets a rule that is said never to match, and each example meets its cause."""
    claims = 0
    for seed in range(14):
        rng = Random(seed)
        tables = [("nat", "filter") if seed % 2 else ("raw", "filter"), ("filter",)]
        sets = [random_rules(rng, Dialect(tables=each, extras=False), 10) for each in tables]
        functions = []
        for name, rules in zip("ab", sets, strict=True):
            (tmp_path / name).mkdir(exist_ok=True)
            functions.append(replace(function(tmp_path / name, rules.text), name=name))
        classifier = ({Field.FAMILY: one_of(Family.IPV4)},)
        policy = Policy("c", tuple(functions), classifier, symmetric=bool(seed % 3))
        findings = [each for each in review(plan(policy)).findings if each.kind != "unknown"]
        never = {each.origin for each in findings if each.message.startswith("never")}
        for text in (text for each in sets for text in boundary_packets(rng, each, 25)):
            assert not never & set(met_by(policy, text)), (seed, text)
        for each in (each for each in findings if "does not get" not in each.message):
            shown = each if each.message.startswith("changes") else each.others[0]
            assert shown.origin in met_by(policy, each.packet), (seed, each)
            claims += each.others[0].function != each.function
    assert claims > 10
