"""Makes a match unknown where another chain may have changed its field in a way not modelled."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from nfp_analyzer.behaviour import Action, Effect, Idle, Rule, SetMark, Table
from nfp_analyzer.fields import DESTINATION, SOURCE, Field
from nfp_analyzer.formats.iptables.marks import Marks, Private
from nfp_analyzer.formats.iptables.tracking import Tracking

_TIED = "the order of two chains with one priority"
_POSTROUTING = 3


class Stage(NamedTuple):
    table: Table
    position: tuple[int, int, int]
    """The hook's number, and priorities. nft does not define the order of two that are equal."""
    loses_mark: bool

    def rules(self) -> Iterator[Rule]:
        return (rule for chain in self.table.chains.values() for rule in chain)

    def sets_mark(self) -> bool:
        return self.loses_mark or any(isinstance(rule.action, SetMark) for rule in self.rules())

    def sets_tos(self) -> bool:
        actions = (rule.action for rule in self.rules())
        return any(isinstance(each, Effect) and Field.NW_TOS in each.writes for each in actions)


def settled(stages: Sequence[Stage], tracking: Tracking) -> list[Table]:
    marks = _marks(stages, tracking.untracked)
    lasting: dict[Field, str] = {}
    tables = []
    for stage in stages:
        table = stage.table
        tied = [each for each in stages if each.position == stage.position and each is not stage]
        if any(each.sets_tos() for each in (stage, *tied)):
            lasting[Field.NW_TOS] = "the TOS after a rule sets it"
        if stage.loses_mark:
            lasting[Field.MARK] = "a mark that the files do not give"
        blind = dict(lasting)
        if any(each.sets_mark() for each in tied):
            blind[Field.MARK] = _TIED
            if stage.sets_mark():
                lasting[Field.MARK] = _TIED
        if tracking.translates and not table.translates:
            hook, _, priority = stage.position
            if (hook, priority) == (1, -100):
                blind |= dict.fromkeys(DESTINATION, "the order of this chain and DNAT")
            if (hook, priority) >= (_POSTROUTING, 100):
                blind |= dict.fromkeys(SOURCE, "the source behind SNAT")
        chains = {
            name: tuple(
                _blinded(each, blind)
                for rule in rules
                for each in _marking(rule, marks, table.translates, tracking.untracked)
            )
            for name, rules in table.chains.items()
        }
        tables.append(replace(table, chains=chains))
        if table.translates and stage.sets_mark():
            lasting[Field.MARK] = "a mark that only a connection's first packet gets"
    return tables


def _marks(stages: Sequence[Stage], private: int) -> Marks:
    tests = [
        (stage.table.translates, value, mask & ~private)
        for stage in stages
        for rule in stage.rules()
        for value, mask, _ in rule.marked
    ]
    marks = Marks([], Private(private, 0, 0))
    marks.tested = marks.carried = _union(mask for _, _, mask in tests)
    marks.sought = _union(value or mask for _, value, mask in tests if mask)
    marks.tested_after_nat = _union(mask for in_nat, _, mask in tests if not in_nat)
    return marks


def _union(masks: Iterable[int]) -> int:
    return reduce(int.__or__, masks, 0)


def _marking(rule: Rule, marks: Marks, in_nat: bool, private: int) -> list[Rule]:
    action = rule.action
    if not isinstance(action, SetMark) or (private and action == SetMark(private, private)):
        return [rule]
    actions: list[Action] = marks.actions(action, "nat" if in_nat else "filter")
    return [replace(rule, action=each) for each in actions]


def _blinded(rule: Rule, blind: Mapping[Field, str]) -> Rule:
    if not blind:
        return rule
    used = {field for match in rule.matches for field in match}
    used |= {Field.MARK} if rule.marked else set()
    unknown = tuple(dict.fromkeys(text for field, text in blind.items() if field in used))
    if not unknown:
        return rule
    return replace(
        rule,
        matches=tuple({f: v for f, v in each.items() if f not in blind} for each in rule.matches),
        marked=() if Field.MARK in blind else rule.marked,
        unknown=rule.unknown + unknown,
        idle=rule.idle if rule.idle.holds is False else Idle(None, rule.idle.adds),
    )
