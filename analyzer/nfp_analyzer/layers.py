"""A function's verdicts as first-match lists that call each other, unknown rules taken both ways.

The state of a search is which ways are open: whether one has come this far (it is *live*), and at
which ends others wait. A sure rule moves the live way to its end. An unknown one opens a way there
and leaves this one live. So the ends that a packet reaches are those that `trace` finds.

A list gives one result, so a rule after which the search goes on cannot share a list with a later
rule that overlaps it. Each chain is cut into as few such *layers* as that allows. A jump calls the
layers of its chain, so a rule is written once however many jumps lead to it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from nfp_analyzer.aggregate import Line, aggregate, held
from nfp_analyzer.behaviour import (
    Accept,
    Behaviour,
    Drop,
    Jump,
    Opaque,
    Return,
    Rule,
    SetMark,
    Table,
    Translate,
)
from nfp_analyzer.fields import Field
from nfp_analyzer.match import Match, both, one_of
from nfp_analyzer.match_index import MatchIndex, members
from nfp_analyzer.outcomes import is_exact
from nfp_analyzer.walk import End

MAX_SEARCHES = 3500
"""For one packet. Open vSwitch gives up after 4,096 resubmits."""
MAX_DEPTH = 100
_MAX_LAYERS = 1000
"""Of one chain, since one flow's actions name them all."""
_MAX_LINES = 60_000
"""Of one layer: each takes one of a flow table's priorities."""
_MAX_FLIPPED_BITS = 4
ROOT = ""
"""The chain that calls a table's entry chain, and then applies its policy."""


@dataclass(frozen=True, slots=True)
class Leave:
    end: End
    sure: bool = True


@dataclass(frozen=True, slots=True)
class Call:
    chain: str
    goto: bool = False
    sure: bool = True


@dataclass(frozen=True, slots=True)
class Mark:
    value: int
    mask: int


@dataclass(frozen=True, slots=True)
class Blur:
    """These bits of the mark are no longer known."""

    bits: int


@dataclass(frozen=True, slots=True)
class Unsettled:
    """The packet may be rewritten in a way that the files do not give, so the search ends."""


type Result = Leave | Call | Mark | Blur | Translate | Unsettled | None


class Guard(NamedTuple):
    value: int = 0
    mask: int = 0
    """The mark has `value` under `mask`."""
    known: int = 0
    """None of these bits of the mark is blurred."""
    alone: bool = False
    """No other way may still get through the table."""


type Layer = Sequence[Line]
type _Choice = list[tuple[Guard | None, Result]]


@dataclass(frozen=True, slots=True)
class Layered:
    table: Table
    chains: Mapping[str, Sequence[Layer]]
    """ROOT and those that it reaches, each after all that call it."""
    depths: Mapping[str, int]
    """A chain is deeper than all that call it."""


class _Step(NamedTuple):
    """One rule: for a packet that fits, the first of its choices whose guard holds."""

    matches: tuple[Match, ...]
    choices: _Choice


def layered(behaviour: Behaviour) -> list[Layered]:
    """The tables that can drop or translate, or mark a packet for one that can."""
    rules = [rule for rule in behaviour.rules() if rule.matches]
    tested = written = behaviour.untracked
    for rule in rules:
        for _, mask, _ in rule.marked:
            tested |= mask
        if isinstance(rule.action, SetMark):
            written |= rule.action.flip
    doubtful = bool(tested & written) or any(rule.unknown for rule in rules)
    found, budget = [], MAX_SEARCHES
    for position, table in enumerate(behaviour.tables):
        # A translation is carried out at the end of its phase, too late for another table in it.
        last = not any(
            each.before_routing == table.before_routing and each.family in (None, table.family)
            for each in behaviour.tables[position + 1 :]
        )
        cutter = _Cutter(table, tested & written, doubtful, last)
        if not cutter.chain(ROOT):
            continue
        result = cutter.layered()
        if cutter.searches[ROOT] > budget or max(result.depths.values()) > MAX_DEPTH:
            result = Layered(table, {ROOT: [[Line(cutter.family, Unsettled())]]}, {ROOT: 0})
        else:
            budget -= cutter.searches[ROOT]
        found.append(result)
    return found


def _unrepeated(rules: Sequence[Rule]) -> Iterator[Rule]:
    """Without those that open a way which is open already: an IDS's rules share a few headers."""
    seen: set[tuple[int, type, bool]] = set()
    for rule in rules:
        if isinstance(rule.action, Accept | Drop) and not rule.marked:
            key = id(rule.matches), type(rule.action), not rule.unknown
            if key in seen:
                continue
            seen.add(key)
        yield rule


def _is_final(result: Hashable) -> bool:
    return result.sure if isinstance(result, Leave) else isinstance(result, Translate | Unsettled)


class _Cutter:
    def __init__(self, table: Table, marks: int, doubtful: bool, translates: bool) -> None:
        """`marks` has the bits that one rule may set and another tests. The rest stay 0."""
        self.table, self.marks, self.doubtful, self.translates = table, marks, doubtful, translates
        self.family: Match = {} if table.family is None else {Field.FAMILY: one_of(table.family)}
        self.policy = End.DROP if isinstance(table.policy.action, Drop) else End.ACCEPT
        self.chains: dict[str, list[Layer]] = {}
        self.ends: dict[str, set[Hashable]] = {}
        """What each chain may do but return."""
        self.searches: dict[str, int] = {}

    def layered(self) -> Layered:
        depths = {ROOT: 0}
        for name in reversed(self.chains):
            for line in (line for layer in self.chains[name] for line in layer if name in depths):
                if isinstance(line.result, Call):
                    callee = line.result.chain
                    depths[callee] = max(depths.get(callee, 0), depths[name] + 1)
        reached = {name: self.chains[name] for name in reversed(self.chains) if name in depths}
        return Layered(self.table, reached, depths)

    def chain(self, name: str) -> list[Layer]:
        if name in self.chains:
            return self.chains[name]
        table = self.table
        if name == ROOT:
            rules: Sequence[Rule] = (
                Rule(table.policy.origin, "", ({},), Jump(table.entry)),
                table.policy,
            )
        else:
            rules = table.chains[name]
        steps = [step for rule in _unrepeated(rules) if (step := self.step(rule))]
        # Steps at the end are idle if they can do only what follows anyway.
        idle = {ROOT: {End.ACCEPT}, table.entry: {self.policy}}.get(name, set())
        while steps and self.outcomes(steps[-1]) <= idle:
            steps.pop()
        layers: list[Layer] = [aggregate(each) for each in _cut(steps)]
        self.ends[name] = {end for step in steps for end in self.outcomes(step)}
        self.searches[name] = 2 + (MAX_SEARCHES if len(layers) > _MAX_LAYERS else len(layers))
        for layer in layers:
            calls = (line.result for line in layer if isinstance(line.result, Call))
            self.searches[name] += max((self.searches[each.chain] for each in calls), default=0)
        self.chains[name] = layers
        return layers

    def outcomes(self, step: _Step) -> set[Hashable]:
        found: set[Hashable] = set()
        for _, result in step.choices:
            if isinstance(result, Call):
                found |= self.ends[result.chain]
            else:
                found.add(result.end if isinstance(result, Leave) else result)
        return found - {None, End.RETURN}

    def step(self, rule: Rule) -> _Step | None:
        choices = self.choices(rule, sure=not rule.unknown) if rule.matches else []
        if rule.marked and choices:
            choices = self.marked(rule, choices)
        matches = both(rule.matches, (self.family,)) if choices else ()
        return _Step(matches, choices) if matches else None

    def choices(self, rule: Rule, *, sure: bool) -> _Choice:
        match rule.action:
            case Accept():
                return [(None, Leave(End.ACCEPT, sure))]
            case Drop():
                return [(None, Leave(End.DROP, sure))]
            case Return():
                return [(None, Leave(End.RETURN, sure))]
            case Jump(chain=chain, goto=goto):
                return self.call(Call(chain, goto, sure))
            case Translate() as action if sure and is_exact(action) and not action.random:
                if self.translates and self.table.family is not None:
                    return self.if_alone([(None, action)], Unsettled())
                return [(None, Unsettled())]
            case Translate() | Opaque():
                return [(None, Unsettled())]
            case SetMark(clear=clear, flip=flip) if (clear | flip) & self.marks:
                return self.mark(clear & self.marks, flip & self.marks, sure)
        return []

    def call(self, call: Call) -> _Choice:
        layers = self.chain(call.chain)
        if not layers:
            return [(None, Leave(End.RETURN, call.sure))] if call.goto else []
        match, result, guard = layers[0][0]
        whole = match == self.family and not guard
        if whole and isinstance(result, Leave) and result.sure and result.end is not End.RETURN:
            return [(None, Leave(result.end, call.sure))]
        return [(None, call)]

    def if_alone(self, choices: _Choice, otherwise: Result) -> _Choice:
        if not self.doubtful:
            return choices
        alone = [((guard or Guard())._replace(alone=True), result) for guard, result in choices]
        return [*alone, (None, otherwise)]

    def mark(self, clear: int, flip: int, sure: bool) -> _Choice:
        flipped, blur = flip & ~clear, Blur(clear | flip)
        if not sure:
            return [(None, blur)]
        if not flipped:
            return self.if_alone([(None, Mark(flip, clear))], blur)
        if flipped.bit_count() > _MAX_FLIPPED_BITS:
            return [(None, blur)]
        olds = map(sum, product(*((0, 1 << bit) for bit in members(flipped))))
        choices: _Choice = [
            (Guard(old, flipped, flipped, alone=True), Mark(old ^ flip, clear | flip))
            for old in olds
        ]
        return [*choices, (None, blur)]

    def marked(self, rule: Rule, choices: _Choice) -> _Choice:
        """The choices, for a packet whose mark passes the rule's tests."""
        known = 0
        wanted: Guard | None = Guard()
        barred = []
        for value, mask, equal in rule.marked:
            test = Guard(value & mask, mask & self.marks)
            if test.value & ~self.marks:
                wanted = None if equal else wanted
                continue
            known |= test.mask
            if equal:
                wanted = _both(wanted, test)
            else:
                barred.append(test)
        if wanted is None or any(not each.mask for each in barred):
            return []
        if not known:
            return choices
        settled = Guard(known=known)
        wanted = _both(wanted, settled)
        return [
            *((_both(each, settled), None) for each in barred),
            *((g, result) for guard, result in choices if (g := _both(wanted, guard or Guard()))),
            (settled, None),
            *self.choices(rule, sure=False),
        ]


def _both(first: Guard | None, second: Guard) -> Guard | None:
    """None if no packet has both."""
    if first is None or (first.value ^ second.value) & first.mask & second.mask:
        return None
    return Guard(
        first.value | second.value,
        first.mask | second.mask,
        first.known | second.known,
        first.alone or second.alone,
    )


def _cut(steps: Sequence[_Step]) -> Iterator[list[Line]]:
    """Each step goes in the first layer that keeps it behind all earlier steps that it may meet."""
    final = [all(_is_final(result) for _, result in step.choices) for step in steps]
    lines: list[list[Line]] = []
    layers = ((0, step) for step in steps) if all(final) else _placed(steps, final)
    # A full layer is continued in another, which the stable sort keeps ahead of the next.
    last = -1
    for number, step in sorted(layers, key=lambda each: each[0]):
        if number != last or len(lines[-1]) + len(step.matches) * len(step.choices) > _MAX_LINES:
            lines.append([])
        last = number
        lines[-1] += (
            Line(m, result, guard) for guard, result in step.choices for m in step.matches
        )
    return iter(lines)


def _placed(steps: Sequence[_Step], final: Sequence[bool]) -> Iterator[tuple[int, _Step]]:
    matches = [match for step in steps for match in step.matches]
    index = MatchIndex(matches)
    layers: list[int] = []
    ending = going_on = position = 0
    repeating: dict[Hashable, int] = defaultdict(int)
    for step, is_final in zip(steps, final, strict=True):
        live, own, met = [], 0, 0
        for match in step.matches:
            if not held(match, index.holding(match) & ending, matches):
                live.append(match)
                own |= 1 << position
                met |= index.meeting(match)
            position += 1
        if not live:
            continue
        # To open the same way twice is to open it once, so such steps may hide each other.
        guard, result = step.choices[0]
        repeats = guard is None and isinstance(result, Leave)
        blocking = met & going_on & ~(repeating[result] if repeats else 0)
        number = next((n for n in reversed(range(len(layers))) if layers[n] & met), 0)
        number += bool(layers and layers[number] & blocking)
        if number == len(layers):
            layers.append(0)
        layers[number] |= own
        if is_final:
            ending |= own
        else:
            going_on |= own
            repeating[result if repeats else None] |= own
        yield number, step._replace(matches=tuple(live))
