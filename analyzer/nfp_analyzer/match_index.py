"""Finds, among thousands of matches, the few that may hold or meet a packet or another match.

For each field it keeps the matches that start at or below a value, and those that end at or above
one, as the bits of an integer. A query is then a few bisections and ANDs. Only the bounds of a
match count, so an answer may hold too much but never too little.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from nfp_analyzer.fields import Field
from nfp_analyzer.match import Match, Packet

_BLOCKS = 512


def members(bits: int) -> Iterator[int]:
    """The positions of the bits that are set, lowest first."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


class _AtMost:
    """The positions whose key is at most a value, and those with no key.

    A set for each key would take quadratic memory. So the sorted keys are cut into blocks, with a
    set for all that lie before each block, and one for all that lie before each place in their own.
    """

    def __init__(self, positions: Mapping[int, list[int]], count: int) -> None:
        self._keys = sorted(positions)
        self._step = step = len(positions) // _BLOCKS + 1
        ranked = [positions[key] for key in self._keys]
        blocks = _running([ranked[at : at + step] for at in range(0, len(ranked), step)], count)
        keyless = blocks[-1] ^ (1 << count) - 1
        self._blocks = [each | keyless for each in blocks]
        self._places = _running([ranked[at::step] for at in range(step - 1)], count)

    def of(self, value: int) -> int:
        block, place = divmod(bisect_right(self._keys, value), self._step)
        if not place:
            return self._blocks[block]
        return self._blocks[block] | self._blocks[block + 1] & self._places[place]


def _running(groups: Sequence[Sequence[list[int]]], count: int) -> list[int]:
    """The nth set has the positions of the first n groups."""
    bits, sets = bytearray(count // 8 + 1), [0]
    for group in groups:
        for positions in group:
            for position in positions:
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
        self._fields = {
            field: (_AtMost(starts[field], count).of, _AtMost(ends[field], count).of)
            for field in starts
        }
        self._every = {field: ((0, field.top),) for field in starts}

    @property
    def fields(self) -> tuple[Field, ...]:
        """Those that any match names."""
        return tuple(self._fields)

    def at(self, packet: Packet) -> int:
        bits = self._all
        for field, (starting, ending) in self._fields.items():
            value = packet.get(field, 0)
            bits &= starting(value) & ending(-value)
        return bits

    def holding(self, match: Match) -> int:
        bits = self._all
        for field, (starting, ending) in self._fields.items():
            values = match.get(field) or self._every[field]
            bits &= starting(values[0][0]) & ending(-values[-1][1])
        return bits

    def meeting(self, match: Match) -> int:
        bits = self._all
        for field, values in match.items():
            if found := self._fields.get(field):
                starting, ending = found
                bits &= starting(values[-1][1]) & ending(-values[0][0])
        return bits
