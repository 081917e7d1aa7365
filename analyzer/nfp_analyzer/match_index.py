"""Finds, among thousands of matches, the few that may hold or meet a packet or another match.

For each field it keeps the matches that start at or below a value, and those that end at or above
one, as the bits of an integer. A query is then a few bisections and ANDs. Only the bounds of a
match count, and only some thresholds are kept, so an answer may hold too much but never too little.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence

from nfp_analyzer.fields import Field
from nfp_analyzer.match import Match, Packet

_THRESHOLDS = 2048


def members(bits: int) -> Iterator[int]:
    """The positions of the bits that are set, lowest first."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def _at_most(keyed: list[tuple[int, int]], everything: int) -> tuple[list[int], list[int]]:
    """`sets[bisect_right(keys, value)]` has the positions with no key, or one at most `value`."""
    keyed.sort()
    step = len(keyed) // _THRESHOLDS + 1
    keys: list[int] = []
    sets, bits, count = [], 0, step
    for index, (key, position) in enumerate(keyed):
        if count >= step and (not index or key != keyed[index - 1][0]):
            keys.append(key)
            sets.append(bits)
            count = 0
        bits |= 1 << position
        count += 1
    keyless = everything ^ bits
    return keys, [each | keyless for each in (*sets, bits)]


class MatchIndex:
    """Bit n of an answer stands for the nth match."""

    def __init__(self, matches: Sequence[Match]) -> None:
        self._all = (1 << len(matches)) - 1
        starts: dict[Field, list[tuple[int, int]]] = defaultdict(list)
        ends: dict[Field, list[tuple[int, int]]] = defaultdict(list)
        for position, match in enumerate(matches):
            for field, values in match.items():
                starts[field].append((values[0][0], position))
                ends[field].append((-values[-1][1], position))
        self._fields = {
            field: (*_at_most(starts[field], self._all), *_at_most(ends[field], self._all))
            for field in starts
        }
        self._every = {field: ((0, field.top),) for field in starts}

    def at(self, packet: Packet) -> int:
        bits = self._all
        for field, (lows, starting, highs, ending) in self._fields.items():
            value = packet.get(field, 0)
            bits &= starting[bisect_right(lows, value)] & ending[bisect_right(highs, -value)]
        return bits

    def holding(self, match: Match) -> int:
        bits = self._all
        for field, (lows, starting, highs, ending) in self._fields.items():
            values = match.get(field) or self._every[field]
            bits &= starting[bisect_right(lows, values[0][0])]
            bits &= ending[bisect_right(highs, -values[-1][1])]
        return bits

    def meeting(self, match: Match) -> int:
        bits = self._all
        for field, values in match.items():
            if found := self._fields.get(field):
                lows, starting, highs, ending = found
                bits &= starting[bisect_right(lows, values[-1][1])]
                bits &= ending[bisect_right(highs, -values[0][0])]
        return bits
