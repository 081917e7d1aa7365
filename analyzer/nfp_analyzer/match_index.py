"""Finds, among thousands of matches, the few that may hold or meet a packet or another match.

For each field it keeps the matches that start at or below a value, and those that end at or above
one, as the bits of an integer. A query is then a few bisections and ANDs. Only the bounds of a
match count, and only some thresholds are kept, so an answer may hold too much but never too little.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from nfp_analyzer.fields import Field
from nfp_analyzer.match import Match, Packet

_THRESHOLDS = 2048
_FEW = 4


def members(bits: int) -> Iterator[int]:
    """The positions of the bits that are set, lowest first."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


class _AtMost:
    """`sets[bisect_right(keys, value)]` has the positions with no key, or one at most `value`.

    A set for each key would take quadratic memory. So the sorted keys are cut into blocks, and such
    a set also has the rest of the block in which `value` falls.
    """

    def __init__(self, positions: Mapping[int, list[int]], count: int) -> None:
        self._positions, self._count = positions, count
        step = sum(map(len, positions.values())) // _THRESHOLDS + 1
        self._blocks: list[list[int]] = []
        size = step
        for key in sorted(positions):
            if size >= step:
                self._blocks.append([])
                size = 0
            self._blocks[-1].append(key)
            size += len(positions[key])
        self.keys = [block[0] for block in self._blocks]
        self.sets = self._running(self._blocks)
        keyless = self.sets[-1] ^ (1 << count) - 1
        for number, bits in enumerate(self.sets):
            self.sets[number] = bits | keyless

    def exactly(self, value: int) -> int:
        if not (number := bisect_right(self.keys, value)):
            return self.sets[0]
        place = bisect_right(self._blocks[number - 1], value)
        return self.sets[number - 1] | self.sets[number] & self._places[place]

    @cached_property
    def _places(self) -> list[int]:
        """The nth has the positions of the first n keys of every block."""
        places = range(max(map(len, self._blocks)))
        return self._running([each[n] for each in self._blocks if n < len(each)] for n in places)

    def _running(self, groups: Iterable[list[int]]) -> list[int]:
        """The nth has the positions of the first n groups of keys."""
        bits, sets = bytearray(self._count // 8 + 1), [0]
        for group in groups:
            for key in group:
                for position in self._positions[key]:
                    bits[position >> 3] |= 1 << (position & 7)
            sets.append(int.from_bytes(bits, "little"))
        return sets


class MatchIndex:
    """Bit n of an answer stands for the nth match."""

    def __init__(self, matches: Sequence[Match]) -> None:
        count = len(matches)
        self._all = (1 << count) - 1
        starts: dict[Field, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        ends: dict[Field, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for position, match in enumerate(matches):
            for field, values in match.items():
                starts[field][values[0][0]].append(position)
                ends[field][-values[-1][1]].append(position)
        sides = {f: (_AtMost(starts[f], count), _AtMost(ends[f], count)) for f in starts}
        self._fields = {f: (a.keys, a.sets, b.keys, b.sets) for f, (a, b) in sides.items()}
        self._coarse = {f: sides[f] for f in sides if len(sides[f][0].keys) * _FEW < len(starts[f])}
        self._every = {field: ((0, field.top),) for field in starts}

    @property
    def fields(self) -> tuple[Field, ...]:
        """Those that any match names."""
        return tuple(self._fields)

    def at(self, packet: Packet) -> int:
        bits = self._all
        for field, (lows, starting, highs, ending) in self._fields.items():
            value = packet.get(field, 0)
            bits &= starting[bisect_right(lows, value)] & ending[bisect_right(highs, -value)]
        # In a long list that names one field, a whole block is left.
        for field, (starts, ends) in self._coarse.items():
            if bits.bit_count() <= _FEW:
                break
            value = packet.get(field, 0)
            bits &= starts.exactly(value) & ends.exactly(-value)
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
