"""Which headers may meet which fate in a function, with unknown conditions taken both ways.

A header that may only be accepted surely is, and likewise for drops; the rest are undecided.
A test of the mark is taken both ways too, but the switch can make it, so it is not unforeseen.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, partial
from typing import NamedTuple

from nfp_analyzer.behaviour import (
    Accept,
    Behaviour,
    Count,
    Drop,
    Effect,
    Jump,
    Log,
    Opaque,
    Return,
    Rule,
    SetMark,
    Table,
    Translate,
)
from nfp_analyzer.fields import Family, Field
from nfp_analyzer.shared_sets import FieldSet, long_sets
from nfp_analyzer.space import Headers, Space, pairwise

_RANGES_A_RULE = 8
"""About as many as take the time of one rule."""


class Fate(Enum):
    ACCEPTED = auto()
    DROPPED = auto()
    ANSWERED = auto()
    OBSERVED = auto()
    """It meets an effect, such as an alert."""
    LOGGED = auto()
    UNFORESEEN = auto()
    """It meets an unknown condition, or a translation whose result the files do not give."""
    OPAQUE = auto()
    SOURCE_TRANSLATED = auto()
    DESTINATION_TRANSLATED = auto()
    REWRITTEN = auto()
    """An effect changes it."""


class _Run(NamedTuple):
    """Consecutive rules: the headers that may get past them, and those that may meet each end."""

    passes: Headers
    meets: Mapping[Hashable, Headers]

    def then(self, later: _Run) -> _Run:
        meets = dict(self.meets)
        for end, headers in later.meets.items():
            _add(meets, end, self.passes & headers)
        return _Run(self.passes & later.passes, meets)


def _add(meets: dict[Hashable, Headers], end: Hashable, headers: Headers) -> None:
    if headers.satisfiable():
        meets[end] = meets[end] | headers if end in meets else headers


def _regions(space: Space, table: Table) -> list[tuple[Headers, Table]]:
    """Splits all headers by the long sets that many rules name. Each part has rules without them.

    Otherwise every such rule would copy its set's diagram, as would every run of rules.
    """
    rules = [rule for chain in table.chains.values() for rule in chain]
    named = long_sets(match for rule in rules for match in rule.matches)
    copied = {each: (uses - 1) * len(each.values) for each, uses in named.items()}
    regions: list[tuple[Headers, dict[FieldSet, bool]]] = [(space.all, {})]
    for each in sorted(copied, key=lambda each: -copied[each]):
        # Another part goes through all the rules again, and meets each set once more.
        if copied[each] < len(regions) * (_RANGES_A_RULE * len(rules) + len(each.values)):
            break
        inside = space.within(*each)
        regions = [
            (part, {**answers, each: holds})
            for region, answers in regions
            for holds, part in ((True, region & inside), (False, region & ~inside))
            if part.satisfiable()
        ]
    return [(region, _settled(table, answers)) for region, answers in regions]


def _settled(table: Table, answers: Mapping[FieldSet, bool]) -> Table:
    def settled(rule: Rule) -> Rule:
        matches = tuple(
            {f: values for f, values in match.items() if (f, values) not in answers}
            for match in rule.matches
            if all(answers.get(FieldSet(*each), True) for each in match.items())
        )
        return replace(rule, matches=matches)

    if not answers:
        return table
    chains = {name: tuple(map(settled, chain)) for name, chain in table.chains.items()}
    return replace(table, chains=chains)


def is_exact(translation: Translate) -> bool:
    """Whether the files say what the translation does to a connection that collides with none."""
    addresses, ports = translation.addresses, translation.ports
    one_port = translation.source or ports is None or ports[0] == ports[1]
    return addresses is not None and addresses[0] == addresses[1] and one_port


@dataclass(frozen=True)
class Outcomes:
    """Sets are of headers as they enter the function. NAT acts on all as on a first packet."""

    space: Space
    behaviour: Behaviour

    def may(self, *fates: Fate) -> Headers:
        return self.space.union([self._fates[fate] for fate in fates if fate in self._fates])

    def before(self, leaving: Headers) -> Headers:
        """The headers that the function's NAT turns into `leaving`, whatever its filters say."""
        for table in reversed(self.behaviour.tables):
            if table.translates:
                run = self._table(table)
                untouched = run.passes | run.meets.get(Fate.DROPPED, self.space.none)
                leaving = self._back(table, run._replace(passes=untouched), leaving)
        return leaving

    @cached_property
    def _fates(self) -> dict[Hashable, Headers]:
        fates: dict[Hashable, Headers] = {Fate.ACCEPTED: self.space.all}
        for table in reversed(self.behaviour.tables):
            run = self._table(table)
            fates = {fate: self._back(table, run, later) for fate, later in fates.items()}
            for end, headers in run.meets.items():
                if isinstance(end, Translate):
                    end = Fate.SOURCE_TRANSLATED if end.source else Fate.DESTINATION_TRANSLATED
                _add(fates, end, headers)
        _add(fates, Fate.OPAQUE, ~self.space.having(Field.FAMILY, *self.behaviour.families))
        for fate in (Fate.ACCEPTED, Fate.DROPPED):
            _add(fates, fate, fates.get(Fate.OPAQUE, self.space.none))
        return fates

    def _back(self, table: Table, run: _Run, leaving: Headers) -> Headers:
        """The headers that may leave the table as one of `leaving`."""
        sets = [run.passes & leaving]
        for end, headers in run.meets.items():
            if isinstance(end, Translate):
                sets.append(headers & self._untranslated(table.family, end, leaving))
        return self.space.union(sets)

    def _untranslated(self, family: Family | None, end: Translate, leaving: Headers) -> Headers:
        if end.addresses and family is not None:
            address = family.source if end.source else family.destination
            leaving = self.space.given(leaving, address, (end.addresses,))
        if end.ports:
            port = Field.TP_SRC if end.source else Field.TP_DST
            leaving = self.space.given(leaving, port, (end.ports,))
        return leaving

    @cached_property
    def _tables(self) -> dict[int, _Run]:
        return {}

    def _table(self, table: Table) -> _Run:
        """`passes` holds what may go on to the next table untranslated."""
        if id(table) in self._tables:
            return self._tables[id(table)]
        space = self.space
        seen = space.all if table.family is None else space.having(Field.FAMILY, table.family)
        ends: dict[Hashable, Headers] = {}
        for region, settled in _regions(space, table):
            chain = partial(self._chain, settled, {})
            run = chain(table.entry).then(self._rule(table.policy, chain))
            for end, headers in _Run(seen & region, {}).then(run).meets.items():
                _add(ends, end, headers)
        self._tables[id(table)] = _Run(ends.pop(Accept(), space.none) | ~seen, ends)
        return self._tables[id(table)]

    def _chain(self, table: Table, known: dict[str, _Run], name: str) -> _Run:
        """`passes` holds what may come back from it."""
        if name not in known:
            space, chain = self.space, partial(self._chain, table, known)
            runs = [self._rule(rule, chain) for rule in table.chains[name]]
            passes, meets = pairwise(_Run.then, [_Run(space.all, {}), *runs])
            ends = dict(meets)
            known[name] = _Run(passes | ends.pop(Return(), space.none), ends)
        return known[name]

    def _rule(self, rule: Rule, chain: Callable[[str], _Run]) -> _Run:
        space, action = self.space, rule.action
        matched = space.matching(rule.matches)
        goes_on = space.none
        ends: dict[Hashable, Headers] = {}
        if isinstance(action, Jump):
            back, inner = chain(action.chain)
            ends.update(inner)
            if action.goto:
                ends[Return()] = back
            else:
                goes_on = back
        else:
            ends = dict.fromkeys(_ends(rule), space.all)
            if isinstance(action, Count | Effect | Log | SetMark | Opaque):
                goes_on = space.all
        if rule.unknown:
            ends[Fate.UNFORESEEN] = space.all
        if rule.unknown or rule.marked:
            goes_on = space.all
        return _Run(~matched | goes_on, _Run(matched, {}).then(_Run(space.none, ends)).meets)


def _ends(rule: Rule) -> list[Hashable]:
    action = rule.action
    match action:
        case Drop(answers=answers):
            return [Fate.DROPPED, *[Fate.ANSWERED] * answers]
        case Effect(writes=writes):
            return [Fate.OBSERVED, *[Fate.REWRITTEN] * bool(writes)]
        case Opaque():
            return [Fate.OPAQUE]
        case Log():
            return [Fate.LOGGED]
        case Count() | SetMark():
            return []
        case Translate() if action.random or not is_exact(action):
            return [action, Fate.UNFORESEEN]
    return [action]
