"""Shortens a first-match list without changing the result for any packet.

A line that lies within an earlier one is dead. The others move up into runs of one result, but
never past a line that they may overlap. Order is free within a run, so there a line that lies
within any other goes, and lines that differ in one field become one. Done field after field, that
turns a product of rules into one line with several sets of values, which is a conjunction.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from nfp_analyzer.fields import Field
from nfp_analyzer.match import Match, Values, overlap, ranges
from nfp_analyzer.match_index import MatchIndex, members

# Both keep the time linear. Giving up early only leaves the list longer.
_RUNS_BACK = 64
_TRIES = 16


class Line(NamedTuple):
    match: Match
    result: Hashable
    guard: Hashable = None
    """A further condition, of which nothing is known here."""


def within(inner: Match, outer: Match) -> bool:
    for field, values in outer.items():
        own = inner.get(field) or ((0, field.top),)
        if own != values and overlap(own, values) != own:
            return False
    return True


def held(match: Match, candidates: int, matches: Sequence[Match]) -> bool:
    """Whether it lies within one of the matches whose bits are set in `candidates`."""
    return any(within(match, matches[n]) for n in islice(members(candidates), _TRIES))


def aggregate(lines: Sequence[Line]) -> list[Line]:
    if len(lines) < 2:
        return list(lines)
    matches = [line.match for line in lines]
    index = MatchIndex(matches)
    runs: list[tuple[tuple[Hashable, Hashable], int]] = []
    guarded: dict[Hashable, int] = defaultdict(int)
    for position, (match, result, guard) in enumerate(lines):
        if held(match, index.holding(match) & (guarded[None] | guarded[guard]), matches):
            continue
        guarded[guard] |= 1 << position
        kind, met, home = (result, guard), index.meeting(match), len(runs)
        for number in reversed(range(max(home - _RUNS_BACK, 0), home)):
            if runs[number][0] == kind:
                home = number
            elif runs[number][1] & met:
                break
        if home == len(runs):
            runs.append((kind, 0))
        runs[home] = kind, runs[home][1] | 1 << position

    shorter: list[Line] = []
    for kind, run in runs:
        for position in members(run):
            others = run ^ 1 << position
            if held(matches[position], index.holding(matches[position]) & others, matches):
                run = others
        shorter += (Line(match, *kind) for match in _merged(matches[n] for n in members(run)))
    return shorter


def _merged(matches: Iterable[Match]) -> list[Match]:
    shapes: dict[tuple[Field, ...], list[tuple[Values, ...]]] = defaultdict(list)
    for match in matches:
        fields = tuple(sorted(match))
        shapes[fields].append(tuple(map(match.__getitem__, fields)))
    merged: list[Match] = []
    for fields, rows in shapes.items():
        for at in reversed(range(len(fields) * (len(rows) > 1))):
            alike: dict[tuple[Values, ...], list[Values]] = defaultdict(list)
            for row in rows:
                alike[row[:at] + row[at + 1 :]].append(row[at])
            if len(alike) < len(rows):
                rows = [(*rest[:at], _union(sets), *rest[at:]) for rest, sets in alike.items()]
        merged += (dict(zip(fields, row, strict=True)) for row in rows)
    return merged


def _union(sets: list[Values]) -> Values:
    return sets[0] if len(sets) == 1 else ranges(part for each in sets for part in each)
