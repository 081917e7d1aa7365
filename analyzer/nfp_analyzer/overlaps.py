"""Finds where the traffic of several owners overlaps, without comparing every pair."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nfp_analyzer.match import Match, both
from nfp_analyzer.match_index import MatchIndex, members


class Overlap(NamedTuple):
    owner: int
    match: Match
    rival: int
    """The first other owner that has some of `match`."""
    shared: Match


def overlaps(owners: Sequence[Sequence[Match]]) -> Iterator[Overlap]:
    """One for each match that meets another owner's, in order. Owners are known by position."""
    if sum(map(bool, owners)) < 2:
        return
    listed = [(owner, match) for owner, matches in enumerate(owners) for match in matches]
    index, start = MatchIndex([match for _, match in listed]), 0
    for owner, matches in enumerate(owners):
        others = ~((1 << len(matches)) - 1 << start)
        start += len(matches)
        for match in matches:
            for position in members(index.meeting(match) & others):
                rival, theirs = listed[position]
                if shared := both([match], [theirs]):
                    yield Overlap(owner, match, rival, shared[0])
                    break
