"""A table as one list of boxes, with jumps followed, and what can be proved from that list.

Unlike a flow table, the list keeps every rule and every doubt. An entry applies to the packets in
its box that no earlier entry has decided and that none of its step's `unless` has sent back.
Sets of entries are the bits of an integer.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from nfp_analyzer.behaviour import (
    Accept,
    Action,
    Count,
    Drop,
    Jump,
    Opaque,
    Return,
    Rule,
    Table,
    Translate,
)
from nfp_analyzer.fields import Field
from nfp_analyzer.findings.search import Box, Point, Refutation, Refuter, clear_of, meet
from nfp_analyzer.function import Function
from nfp_analyzer.match import Match, both, fits, one_of
from nfp_analyzer.match_index import MatchIndex, members
from nfp_analyzer.plan import Citation
from nfp_analyzer.reorder import INSPECTORS

MAX_ENTRIES = 120_000


@dataclass(slots=True, eq=False)
class Step:
    """One rule, reached by one series of jumps."""

    rule: Rule
    action: Action
    """A goto is two steps: a jump, then a return."""
    boxes: tuple[Match, ...]
    start: int
    """The position of its first box."""
    parent: Step | None
    doubts: tuple[Step, ...]
    """The jumps on the way here that may not have been taken."""
    unless: int
    """The earlier returns that would have led past it."""
    end: int = 0
    """Of a return: the position at which a packet goes on."""
    witness: Point | None = None
    """A packet that its table lets get this far, if one has been found."""

    @property
    def sure(self) -> bool:
        return not (self.rule.unknown or self.rule.marked)

    @property
    def bits(self) -> int:
        return ((1 << len(self.boxes)) - 1) << self.start


class Cause(NamedTuple):
    listing: Listing
    step: Step
    box: Box
    """Packets that it accounts for, as they enter its table."""


class _FullError(Exception):
    pass


def below(position: int) -> int:
    return (1 << position) - 1


class Listing:
    def __init__(self, function: Function, table: Table) -> None:
        self.function, self.table = function, table
        self.steps: list[Step] = []
        self.entries: list[tuple[Step, Match]] = []
        self._visited = 0
        self._last: tuple[Point, int] = {}, 0
        family: Match = {} if table.family is None else {Field.FAMILY: one_of(table.family)}
        self.whole = True
        """Otherwise it has too many entries, and nothing is known of the rest."""
        try:
            self._chain(table.entry, (family,), None, (), 0)
            self._add(table.policy, table.policy.action, (family,), None, (), 0)
        except _FullError:
            self.whole = False
            for step in self.steps:
                step.end = step.end or len(self.entries)
        opaque = (step.start for step in self.steps if isinstance(step.action, Opaque))
        self.understood = next(opaque, len(self.entries))
        """Past this position a packet may have been rewritten in any way."""

        self.doing: dict[Action, int] = defaultdict(int)
        self._under: dict[Step | None, int] = defaultdict(int)
        self.every = self.sure = below(len(self.entries))
        for (action, sure, understood, doubts), alike in groupby(self.steps, self._kind):
            run = list(alike)
            bits = below(run[-1].start + len(run[-1].boxes)) ^ below(run[0].start)
            self.doing[action] |= bits
            if not sure:
                self.sure ^= bits
            elif understood:
                self._under[doubts[-1] if doubts else None] |= bits
        self.accepts, self.drops = self._of(Accept), self._of(Drop)
        self.translations, self._returns = self._of(Translate), self._of(Return)
        self.verdicts = self.accepts | self.drops | self.translations
        self.felt = self.every & ~(self._of(Count, Jump, Return) & self.sure)
        """A packet that meets any other leaves no trace but a count."""
        # An IDS may still alert on a packet that another of its rules drops.
        final = self.accepts if function.role in INSPECTORS else self.verdicts
        # The last step stops no other.
        self._final = final & below(self.steps[-1].start if self.steps else 0)

    def _kind(self, step: Step) -> tuple[Action, bool, bool, tuple[Step, ...]]:
        return step.action, step.sure, step.start < self.understood, step.doubts

    def _of(self, *kinds: type) -> int:
        return sum(bits for action, bits in self.doing.items() if isinstance(action, kinds))

    def _add(
        self,
        rule: Rule,
        action: Action,
        boxes: tuple[Match, ...],
        parent: Step | None,
        doubts: tuple[Step, ...],
        unless: int,
    ) -> Step:
        step = Step(rule, action, boxes, len(self.entries), parent, doubts, unless)
        self.steps.append(step)
        self.entries += [(step, box) for box in boxes]
        return step

    def _chain(
        self,
        name: str,
        within: tuple[Match, ...],
        parent: Step | None,
        doubts: tuple[Step, ...],
        unless: int,
    ) -> None:
        returns = []
        for rule in self.table.chains[name]:
            self._visited += len(within) * len(rule.matches) or 1
            if len(self.entries) > MAX_ENTRIES or self._visited > 10 * MAX_ENTRIES:
                raise _FullError
            boxes = rule.matches if within == ({},) else both(within, rule.matches)
            if not boxes:
                continue
            action = rule.action
            step = self._add(rule, action, boxes, parent, doubts, unless)
            if isinstance(action, Jump):
                inner = doubts if step.sure else (*doubts, step)
                self._chain(action.chain, boxes, step, inner, unless)
                if action.goto:
                    step = self._add(rule, Return(), boxes, step, doubts, unless)
            if isinstance(step.action, Return):
                returns.append(step)
                unless |= step.bits
        for step in returns:
            step.end = len(self.entries)

    @cached_property
    def index(self) -> MatchIndex:
        return MatchIndex([box for _, box in self.entries])

    def _at(self, point: Point) -> int:
        """Several refuters ask about the same point in a row."""
        if point != self._last[0]:
            self._last = point, self.index.at(point)
        return self._last[1]

    def may_divert(self, point: Point) -> bool:
        gone = self.drops | self.translations
        return bool(gone and gone & self._at(point))

    def cite(self, step: Step) -> Citation:
        via, jump = [], step.parent
        while jump:
            if jump.rule is not step.rule:
                via.append(Citation(self.function.name, jump.rule.origin, jump.rule.text))
            jump = jump.parent
        return Citation(self.function.name, step.rule.origin, step.rule.text, tuple(via))

    def sure_for(self, context: Step | None) -> int:
        """The entries without doubt, for a packet that takes the jumps which lead to `context`."""
        bits = self._under[None]
        for jump in context.doubts if context else ():
            bits |= self._under[jump]
        return bits

    def stoppers(self, step: Step) -> int:
        if not (self._final or step.unless):
            return 0
        return (self._final & below(step.start) | step.unless) & self.sure_for(step)

    def stopped(self, step: Step) -> Refuter:
        """Rules out the packets that surely do not get as far as `step`."""
        return self.ending(self.stoppers(step), 0, step)

    def ending(self, good: int, bad: int, context: Step | None = None) -> Refuter:
        """Rules out the packets that surely meet one of `good` before they may meet one of `bad`.

        They are taken to be on their way to `context`, or to have got there.
        """
        good &= self.sure_for(context)
        passed = context.unless if context else 0
        returns = self._returns ^ passed
        telling = good | bad | returns

        def refute(point: Point, piece: Box) -> Refutation | None:
            hits = self._at(point) & telling if good else 0
            box, threats = piece, bad
            while hits:
                rest = hits & (hits - 1)
                bit, hits = hits ^ rest, rest
                step, match = self.entries[bit.bit_length() - 1]
                if not fits(match, point):
                    continue
                if bit & bad:
                    break
                if not bit & returns:
                    threats = threats & (bit - 1) | step.unless & ~passed
                    box = self._clear(meet(box, match) or box, point, threats)
                    return Refutation(box, Cause(self, step, box))
                skipped = below(step.end) & ~(bit - 1)
                hits &= ~skipped if step.sure else ~(skipped & good)
                if step.sure and threats & skipped:
                    box, threats = meet(box, match) or box, threats & ~skipped
            return None

        return refute

    def _clear(self, box: Box, point: Point, threats: int) -> Box:
        while threats and (threats := threats & self.index.meeting(box)):
            position = next(members(threats))
            threats ^= 1 << position
            if meet(box, match := self.entries[position][1]) is not None:
                box = clear_of(box, point, match)
        return box
