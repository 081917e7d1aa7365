"""Puts the flows of one table in the order in which Open vSwitch takes them.

Where flows of one priority overlap, the switch may take any of them. A conjunction counts at the
priority of its clauses, after the ordinary flows there; the switch then looks again with `conj_id`
set, and takes the best flow of any priority. That second look misses a flow whose match is the
very same as a clause's.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from nfp_analyzer.behaviour import Opaque, Rule
from nfp_analyzer.fields import Field
from nfp_analyzer.formats.openflow.conditions import Condition
from nfp_analyzer.match import Match, both, ranges

_MAX_PRODUCT = 4096
_MAX_TIED = 200
"""Beyond these sizes a rule is left unknown, which is quicker than settling it."""
_TIE = "which of the overlapping flows of this priority the switch takes"


class Entry(NamedTuple):
    priority: int
    rule: Rule
    fit: Condition
    """The flow's whole match, of which the rule may have one direction."""
    conj_id: int | None = None


class Conjunction(NamedTuple):
    priority: int
    conj_id: int
    clauses: int


def in_order(
    entries: Sequence[Entry], conjunctions: Mapping[Conjunction, Mapping[int, list[Condition]]]
) -> tuple[Rule, ...]:
    ordinary: dict[int, list[Rule]] = defaultdict(list)
    second_look: dict[int, list[Rule]] = defaultdict(list)
    by_id: dict[int, list[Entry]] = defaultdict(list)
    parts = (clause for clauses in conjunctions.values() for clause in clauses.values())
    fits = {_key(fit) for clause in parts for fit in clause}
    hidden: list[Match] = []
    for entry in entries:
        rule = entry.rule
        if entry.conj_id:
            by_id[entry.conj_id].append(entry)
            continue
        ordinary[entry.priority].append(rule)
        if fits and _key(entry.fit) in fits:
            hidden += rule.matches
            rule = replace(rule, unknown=(*rule.unknown, "whether a clause hides it"))
        second_look[entry.priority].append(rule)
    complete = [key for key, clauses in conjunctions.items() if len(clauses) == key.clauses]
    lowest = sorted(key.priority for key in complete)[:2]
    joint: dict[int, list[tuple[int, Rule]]] = defaultdict(list)
    for key in complete:
        if own := by_id.get(key.conj_id):
            least = min(each.priority for each in own)
            between = [
                (priority, rule)
                for priority in (second_look if least < key.priority else ())
                if least <= priority < key.priority
                for rule in second_look[priority]
            ]
            rivalled = len(lowest) > 1 and lowest[1] <= key.priority
            clauses = list(conjunctions[key].values())
            rules = _conjoined(clauses, own, between, [{}] if rivalled else hidden)
            joint[key.priority] += ((key.conj_id, rule) for rule in rules)
    found: list[Rule] = []
    for priority in sorted({*ordinary, *joint}, reverse=True):
        found += _untied(ordinary.get(priority, ()))
        found += _with_ties(joint.get(priority, []))
    return tuple(found)


def _key(fit: Condition) -> object:
    return tuple(frozenset(match.items()) for match in fit.matches), frozenset(fit.unknown)


def _untied(rules: Iterable[Rule]) -> list[Rule]:
    """A flow with an unknown condition goes first: it and those after it then all stay possible."""
    return _with_ties(list(enumerate(sorted(rules, key=lambda rule: not rule.unknown))))


def _with_ties(rules: list[tuple[int, Rule]]) -> list[Rule]:
    """The rules, after one for each overlap of two that have different owners and actions."""
    if len({rule.action for _, rule in rules}) < 2:
        return [rule for _, rule in rules]
    ties: list[Rule] = []
    pieces = [(index, match) for index, (_, rule) in enumerate(rules) for match in rule.matches]
    for cluster in _clusters(pieces):
        if len({rules[index][1].action for index, _ in cluster}) < 2:
            continue
        if len(cluster) > _MAX_TIED:
            ties += (replace(rules[i][1], matches=(m,), unknown=(_TIE,)) for i, m in cluster)
            continue
        for (i, one), (j, other) in combinations(sorted(cluster, key=lambda each: each[0]), 2):
            (owner, first), (rival, second) = rules[i], rules[j]
            differ = owner != rival and first.action != second.action and not first.unknown
            if differ and (shared := both([one], [other])):
                ties.append(replace(second, matches=shared, unknown=(_TIE,)))
    return ties + [rule for _, rule in rules]


def _clusters(pieces: list[tuple[int, Match]]) -> list[list[tuple[int, Match]]]:
    """Groups such that no match overlaps one of another group."""
    groups = [pieces]
    for field in Field:
        whole = ((0, field.top),)
        split: list[list[tuple[int, Match]]] = []
        for group in groups:
            end = -1
            for piece in sorted(group, key=lambda each: each[1].get(field, whole)[0]):
                values = piece[1].get(field, whole)
                if values[0][0] > end:
                    split.append([])
                split[-1].append(piece)
                end = max(end, values[-1][1])
        groups = [group for group in split if len(group) > 1]
    return groups


def _conjoined(
    clauses: list[list[Condition]],
    own: list[Entry],
    between: list[tuple[int, Rule]],
    contested: list[Match],
) -> Iterator[Rule]:
    doubts = tuple(dict.fromkeys(d for clause in clauses for each in clause for d in each.unknown))
    possible, is_whole = _product(clauses)
    variants = [Condition(possible)]
    if not is_whole:
        variants = [Condition(possible, ("the other clauses of so large a conjunction",))]
    elif doubts:
        sure, is_whole = _product([[each for each in c if not each.unknown] for c in clauses])
        variants = [Condition(sure if is_whole else ()), Condition(possible, doubts[:4])]
    by_priority: dict[int, list[Rule]] = defaultdict(list)
    for priority, rule in (*((each.priority, each.rule) for each in own), *between):
        by_priority[priority].append(rule)
    for priority in sorted(by_priority, reverse=True):
        for rule in _untied(by_priority[priority]):
            for matches, unknown in variants:
                if shared := both(matches, rule.matches):
                    yield replace(rule, matches=shared, unknown=rule.unknown + unknown)
    sure_flows = [match for each in own if not each.rule.unknown for match in each.rule.matches]
    missed = tuple(match for match in possible if match not in both([match], sure_flows))
    if missed := both(missed, contested):
        # The second look may then end on an ordinary flow that the first would not have taken.
        doubt = "which flow the switch takes when no flow has this conj_id"
        yield replace(own[0].rule, matches=missed, action=Opaque(), unknown=(doubt,))


def _product(clauses: list[list[Condition]]) -> tuple[tuple[Match, ...], bool]:
    """The packets that fit all clauses, or if that takes too many matches, some of the clauses."""
    product: tuple[Match, ...] = ({},)
    for clause in clauses:
        matches = _merged([match for each in clause for match in each.matches])
        if len(product) * len(matches) > _MAX_PRODUCT:
            return product, False
        product = both(product, matches)
    return product, True


def _merged(matches: list[Match]) -> list[Match]:
    """With those that differ in just one address or port as one."""
    for field in (Field.NW_SRC, Field.NW_DST, Field.IPV6_SRC, Field.IPV6_DST, Field.TP_DST):
        alike: dict[object, list[Match]] = defaultdict(list)
        for match in matches:
            rest = frozenset(item for item in match.items() if item[0] is not field)
            alike[rest, field in match].append(match)
        matches = [
            {**group[0], field: ranges(part for each in group for part in each[field])}
            if field in group[0]
            else group[0]
            for group in alike.values()
        ]
    return matches
