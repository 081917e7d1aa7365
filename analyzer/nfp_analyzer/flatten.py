"""A table of chains as one first-match list, which is the only shape that a flow table has.

A jump is replaced by the rules that it leads to, narrowed to its match. A conditional return would
need the complement of its match on every later rule, so it raises a flag instead and has the list
searched again: the rules of its chain apply only while that flag is down. No earlier rule can match
on the second search, as none did on the first, and those that raised a flag are now shut off by it.
"""

from dataclasses import dataclass, replace
from typing import TypeAlias

from nfp_analyzer.behaviour import (
    Accept,
    Count,
    Drop,
    Effect,
    Jump,
    Opaque,
    Return,
    Rule,
    Table,
    Translate,
)
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Field
from nfp_analyzer.match import Match, both, one_of
from nfp_analyzer.outcomes import is_exact

MAX_ENTRIES = 60_000
"""Each takes one of a flow table's priorities."""
_MAX_STEPS = 20 * MAX_ENTRIES
FLAGS = 32
"""One register. Each search again also counts against the switch's resubmit depth of 64."""


@dataclass(frozen=True, slots=True)
class Undecided:
    """Only the real function can go on from here."""


@dataclass(frozen=True, slots=True)
class Raise:
    flag: int


Result: TypeAlias = Accept | Drop | Translate | Undecided | Raise


@dataclass(frozen=True, slots=True)
class Entry:
    rule: Rule
    match: Match
    result: Result
    down: int = 0
    """The flags that must be down."""


@dataclass(frozen=True, slots=True)
class FlatTable:
    """A packet that fits no entry is accepted."""

    table: Table
    entries: tuple[Entry, ...]


def flatten(table: Table, *, verdicts_only: bool = False) -> FlatTable:
    """With `verdicts_only`, a log is nothing and a reject is a drop; else both are undecided."""
    walk = _Walk(table, verdicts_only)
    family: Match = {} if table.family is None else {Field.FAMILY: one_of(table.family)}
    walk.chain(table.entry, (family,), 0, None)
    walk.add(table.policy, (family,), walk.result(table.policy), 0)
    entries = walk.entries
    while entries and (
        entries[-1].result == Accept()
        or isinstance(entries[-1].result, Raise)
        or (verdicts_only and entries[-1].rule.action == Accept())
    ):
        entries.pop()
    return FlatTable(table, tuple(entries))


class _Walk:
    def __init__(self, table: Table, verdicts_only: bool) -> None:
        self.table = table
        self.verdicts_only = verdicts_only
        self.entries: list[Entry] = []
        self.flags = 0
        self.steps = 0

    def add(self, rule: Rule, matches: tuple[Match, ...], result: Result | None, down: int) -> None:
        if result is not None:
            self.entries += (Entry(rule, match, result, down) for match in matches)
        self.steps += 1
        if len(self.entries) > MAX_ENTRIES or self.steps > _MAX_STEPS:
            cause = (
                f"table {self.table.name} has over {MAX_ENTRIES:,} rules once jumps are followed"
            )
            raise InputError(cause, rule.origin)

    def result(self, rule: Rule) -> Result | None:
        """What a rule that neither jumps nor returns does to a packet that fits; None: nothing."""
        action = rule.action
        if isinstance(action, Count | Effect):
            silent = self.verdicts_only or (isinstance(action, Count) and not rule.unknown)
            return None if silent else Undecided()
        if rule.unknown or isinstance(action, Opaque | Jump | Return):
            return Undecided()
        if isinstance(action, Translate) and (action.random or not is_exact(action)):
            return Undecided()
        if isinstance(action, Drop) and action.answers and not self.verdicts_only:
            return Undecided()
        return action

    def chain(self, name: str, within: tuple[Match, ...], down: int, doubt: Rule | None) -> None:
        """`doubt` is a jump on the way here that may not have been taken."""
        first = len(self.entries)
        leave: Result | None = None
        for rule in self.table.chains[name]:
            matches = both(within, rule.matches)
            action = rule.action
            if isinstance(action, Jump) and matches:
                if rule.unknown and not self.verdicts_only:
                    self.add(rule, matches, Undecided(), down)
                    continue
                self.chain(action.chain, matches, down, rule if rule.unknown else doubt)
            if not matches or not isinstance(action, Return | Jump):
                result = self.result(rule)
                self.add(rule, matches, Undecided() if doubt and result else result, down)
            elif isinstance(action, Jump) and not action.goto:
                self.add(rule, (), None, down)
            elif rule.unknown:
                self.add(rule, matches, Undecided(), down)
            elif matches == within:
                break
            else:
                leave = leave or self._flag()
                self.add(rule, matches, leave, down)
        if isinstance(leave, Raise):
            self.entries[first:] = [
                replace(entry, down=entry.down | leave.flag) for entry in self.entries[first:]
            ]

    def _flag(self) -> Result:
        self.flags += 1
        return Raise(1 << (self.flags - 1)) if self.flags <= FLAGS else Undecided()
