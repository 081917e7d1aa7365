"""A table of chains as one first-match list, which is the only shape that a flow table has.

A jump is replaced by the rules that it leads to, narrowed to its match. A rule after which the
search must go on raises a flag, and has the list searched again with some entries shut off by that
flag: after a return, the rest of its chain; after a mark, a log or a count, itself. No earlier
entry can match on the second search, as none did on the first, but for those that test the mark. A
new mark shuts them off too.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from nfp_analyzer.behaviour import (
    Accept,
    Count,
    Drop,
    Effect,
    Jump,
    Log,
    Return,
    Rule,
    SetMark,
    Table,
    Translate,
)
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Field
from nfp_analyzer.match import Match, both, one_of
from nfp_analyzer.outcomes import is_exact
from nfp_analyzer.shared_sets import SharedSets, shared_sets

MAX_ENTRIES = 60_000
"""Each takes one of a flow table's priorities."""
_MAX_STEPS = 20 * MAX_ENTRIES
_MAX_MARKS = 64
_MAX_SHARING = 256
FLAGS = 32
"""One register. Each search again also counts against the switch's resubmit depth of 64."""


@dataclass(frozen=True, slots=True)
class Undecided:
    """Only the real function can go on from here."""


@dataclass(frozen=True, slots=True)
class Raise:
    flag: int
    doing: Count | Log | SetMark | None = None


type Result = Accept | Drop | Translate | Undecided | Raise
type Marks = tuple[tuple[int, int], ...]
"""Values and masks, of which the packet's mark must fit one."""
ANY_MARK: Marks = ((0, 0),)


@dataclass(frozen=True, slots=True)
class Entry:
    rule: Rule
    match: Match
    result: Result
    down: int = 0
    """The flags that must be down."""
    marks: Marks = ANY_MARK


@dataclass(frozen=True, slots=True)
class FlatTable:
    """A packet that fits no entry is accepted."""

    table: Table
    entries: tuple[Entry, ...]
    shared: SharedSets

    @property
    def translates(self) -> bool:
        return any(isinstance(entry.result, Translate) for entry in self.entries)


def flatten(table: Table, *, verdicts_only: bool = False, logs: bool = False) -> FlatTable:
    """Whatever the switch cannot do is undecided, and so is a log unless it `logs`.

    With `verdicts_only`, logs and counters are nothing, and a reject is a drop.
    """
    walk = _Walk(table, verdicts_only, logs)
    family: Match = {} if table.family is None else {Field.FAMILY: one_of(table.family)}
    everything = _Place((family,), ANY_MARK, None)
    walk.chain(table.entry, everything)
    if table.policy.action != Accept():
        walk.add(table.policy, everything, walk.result(table.policy))
    entries = walk.entries
    while verdicts_only and entries and _changes_nothing(entries[-1]):
        entries.pop()
    return FlatTable(table, tuple(entries), shared_sets(each.match for each in entries))


def _changes_nothing(last: Entry) -> bool:
    return last.rule.action == Accept() or (
        isinstance(last.result, Raise) and not last.result.doing
    )


class _Place(NamedTuple):
    """The packets that get to a rule."""

    matches: tuple[Match, ...]
    marks: Marks
    doubt: Rule | None
    """A jump on the way that may not have been taken."""

    def narrowed(self, rule: Rule) -> _Place:
        marks = self.marks
        for value, mask, equal in rule.marked:
            bits = (1 << shift for shift in range(mask.bit_length()) if mask >> shift & 1)
            wanted = [(value & mask, mask)] if equal else [(~value & bit, bit) for bit in bits]
            if value & ~mask:
                wanted = [] if equal else [(0, 0)]
            marks = tuple(
                (a | b, a_mask | b_mask)
                for a, a_mask in marks[: _MAX_MARKS + 1]
                for b, b_mask in wanted
                if not (a ^ b) & a_mask & b_mask
            )
            if len(marks) > _MAX_MARKS:
                return _Place(both(self.matches, rule.matches), ANY_MARK, rule)
        return _Place(both(self.matches, rule.matches) if marks else (), marks, self.doubt)


class _Walk:
    def __init__(self, table: Table, verdicts_only: bool, logs: bool) -> None:
        self.table = table
        self.verdicts_only = verdicts_only
        self.logs = logs
        self.entries: list[Entry] = []
        self.flags = 0
        self.steps = 0
        self.shared_flag = 0
        self.sharing: list[Match] = []

    def add(self, rule: Rule, place: _Place, result: Result | None) -> None:
        if result is not None:
            result = Undecided() if place.doubt else result
            down = result.flag if isinstance(result, Raise) else 0
            self.entries += (Entry(rule, each, result, down, place.marks) for each in place.matches)
            if place.marks != ANY_MARK:
                self.shared_flag = 0
        self.steps += 1
        if len(self.entries) > MAX_ENTRIES or self.steps > _MAX_STEPS:
            limit = f"over {MAX_ENTRIES:,} rules once jumps are followed"
            raise InputError(f"table {self.table.name} has {limit}", rule.origin)

    def result(self, rule: Rule) -> Result | None:
        """What a rule that ends the search, or that the switch cannot run, does. None: nothing."""
        action = rule.action
        if self.verdicts_only and isinstance(action, Count | Effect | Log):
            return None
        if rule.unknown or not isinstance(action, Accept | Drop | Translate):
            return Undecided()
        if isinstance(action, Translate) and (action.random or not is_exact(action)):
            return Undecided()
        if isinstance(action, Drop) and action.answers and not self.verdicts_only:
            return Undecided()
        return action

    def chain(self, name: str, within: _Place) -> None:
        first = len(self.entries)
        leave = 0
        for rule in self.table.chains[name]:
            place, action = within.narrowed(rule), rule.action
            if not place.matches:
                self.add(rule, place, None)
            elif isinstance(action, Jump | Return):
                if isinstance(action, Jump) and not self.jump(rule, action, place):
                    continue
                if place == within and not rule.unknown:
                    break
                leave = leave or self.flag()
                self.add(rule, place, Raise(leave) if leave and not rule.unknown else Undecided())
            elif isinstance(action, Count | Log | SetMark) and self.can_do(rule):
                self.add(rule, place, self.step(action, place))
            else:
                self.add(rule, place, self.result(rule))
        self.shut(leave, first, lambda _: True)

    def jump(self, rule: Rule, action: Jump, place: _Place) -> bool:
        """Returns whether a packet that comes back also leaves the chain that holds the rule."""
        first = len(self.entries)
        if not rule.unknown or self.verdicts_only:
            self.add(rule, place, None)
            self.chain(action.chain, place._replace(doubt=rule) if rule.unknown else place)
            # The jump's test of the mark would be made again, after the mark has changed.
            inner = (entry.rule.action for entry in self.entries[first:])
            if not (rule.marked and any(isinstance(each, SetMark) for each in inner)):
                return action.goto
        self.entries[first:first] = (
            Entry(rule, m, Undecided(), 0, place.marks) for m in place.matches
        )
        return False

    def can_do(self, rule: Rule) -> bool:
        action = rule.action
        if isinstance(action, SetMark):
            # OpenFlow can set a bit, but not flip one.
            return not rule.unknown and not action.flip & ~action.clear
        wanted = self.logs or isinstance(action, Count)
        return wanted and not rule.unknown and not self.verdicts_only

    def step(self, action: Count | Log | SetMark, place: _Place) -> Result | None:
        """Rules that no packet meets two of can share a flag."""
        crowded = len(self.sharing) >= _MAX_SHARING
        if not self.shared_flag or crowded or both(self.sharing, place.matches):
            # A counter is not worth the last flags, nor a visit to the function.
            spare = self.flags < FLAGS // 2 or action != Count()
            self.shared_flag, self.sharing = self.flag() if spare else 0, []
        flag = self.shared_flag
        if not flag:
            return None if action == Count() else Undecided()
        self.sharing += place.matches
        if isinstance(action, SetMark):
            self.shut(flag, 0, lambda entry: entry.marks != ANY_MARK)
        return Raise(flag, action)

    def shut(self, flag: int, first: int, chosen: Callable[[Entry], bool]) -> None:
        for index in range(first, len(self.entries)) if flag else ():
            if chosen(entry := self.entries[index]):
                self.entries[index] = replace(entry, down=entry.down | flag)

    def flag(self) -> int:
        """0 when none is left."""
        self.flags += 1
        return 1 << (self.flags - 1) if self.flags <= FLAGS else 0
