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


class _AtMost:
    """The positions whose key is at most a value. Those without a key always are."""

    def __init__(self, keyed: list[tuple[int, int]], everything: int) -> None:
        keyed.sort()
        step = len(keyed) // _THRESHOLDS + 1
        self.keys: list[int] = []
        sets, bits, count = [], 0, step
        for index, (key, position) in enumerate(keyed):
            if count >= step and (not index or key != keyed[index - 1][0]):
                self.keys.append(key)
                sets.append(bits)
                count = 0
            bits |= 1 << position
            count += 1
        self.sets = [each | everything ^ bits for each in (*sets, bits)]

    def __call__(self, value: int) -> int:
        return self.sets[bisect_right(self.keys, value)]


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
            field: (_AtMost(starts[field], self._all), _AtMost(ends[field], self._all), field.top)
            for field in starts
        }

    def at(self, packet: Packet) -> int:
        bits = self._all
        for field, (starting, ending, _) in self._fields.items():
            value = packet.get(field, 0)
            bits &= starting(value) & ending(-value)
        return bits

    def holding(self, match: Match) -> int:
        bits = self._all
        for field, (starting, ending, top) in self._fields.items():
            values = match.get(field) or ((0, top),)
            bits &= starting(values[0][0]) & ending(-values[-1][1])
        return bits

    def meeting(self, match: Match) -> int:
        bits = self._all
        for field, values in match.items():
            if field in self._fields:
                starting, ending, _ = self._fields[field]
                bits &= starting(values[-1][1]) & ending(-values[0][0])
        return bits
