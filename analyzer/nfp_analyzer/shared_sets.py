"""Long sets of addresses that are looked up once, so that flows are rules plus members.

Written into each rule that names it, a set would take their product. A set and its complement are
one look-up, of whichever takes fewer prefixes.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from nfp_analyzer.cover import mask_count
from nfp_analyzer.fields import Family, Field
from nfp_analyzer.match import Match, Values, complement

MAX_SHARED = 63
"""Each takes a bit of one register, whose last bit says that they have been looked up."""
MAX_FLOWS = 1_000_000
TOO_MANY_FLOWS = f"the sets in its rules need over {MAX_FLOWS:,} flows"
LEAST_RANGES, LEAST_SAVING = 16, 1000
"""The look-up costs the switch a second search, which fewer flows than this are not worth."""
_FAMILIES = {field: family for family in Family for field in (family.source, family.destination)}


class FieldSet(NamedTuple):
    field: Field
    values: Values

    @property
    def family(self) -> Family:
        return _FAMILIES[self.field]


def long_sets(matches: Iterable[Match]) -> Counter[FieldSet]:
    """How many of the matches name each."""
    return Counter(
        FieldSet(field, values)
        for match in matches
        for field, values in match.items()
        if len(values) >= LEAST_RANGES
    )


@dataclass(frozen=True, slots=True)
class SharedSets:
    """Bit n of a packet's look-up says whether it is in the nth of `sets`."""

    sets: tuple[FieldSet, ...]
    tests: Mapping[FieldSet, tuple[int, bool]]
    """For a set as the rules name it: its bit, and whether that must be up."""

    def split(self, match: Match) -> tuple[Match, int, int]:
        """The rest of the match, and the value and mask that it asks of the look-up."""
        if not self.sets:
            return match, 0, 0
        rest, value, mask = {}, 0, 0
        for field, values in match.items():
            if test := self.tests.get(FieldSet(field, values)):
                bit, up = test
                value, mask = value | bit * up, mask | bit
            else:
                rest[field] = values
        return rest, value, mask


def shared_sets(matches: Iterable[Match]) -> SharedSets:
    """Those that save most flows, in the order in which they are first named."""
    savings: dict[FieldSet, int] = {}
    listed: dict[FieldSet, FieldSet] = {}
    for named, uses in long_sets(matches).items():
        field, values = named
        if field not in _FAMILIES:
            continue
        size = mask_count(field, values)
        others = complement(field, values)
        flipped = others and mask_count(field, others) < size
        listed[named] = each = FieldSet(field, others) if flipped else named
        if each not in savings:
            savings[each] = -mask_count(*each) if flipped else -size
        savings[each] += uses * size
    best = set(sorted(savings, key=lambda each: -savings[each])[:MAX_SHARED])
    sets = tuple(each for each in savings if each in best and savings[each] >= LEAST_SAVING)
    bits = {each: 1 << number for number, each in enumerate(sets)}
    tests = {named: (bits[each], each == named) for named, each in listed.items() if each in bits}
    return SharedSets(sets, tests)


class FlowBudget:
    """Counts only what sets take, which is the least that the rules need."""

    def __init__(self) -> None:
        self._left = MAX_FLOWS
        self._sizes: dict[tuple[Field, Values], int] = {}

    def overdrawn_at(self, shared: SharedSets, matches: Iterable[Match]) -> int | None:
        """Spends on the matches, and returns the position of the first that finds no room."""
        unpaid = dict(enumerate(shared.sets))
        for position, match in enumerate(matches):
            rest, _, mask = shared.split(match)
            named = [each for each in rest.items() if len(each[1]) > 1]
            if mask:
                named += [unpaid.pop(n) for n in list(unpaid) if mask >> n & 1]
            for each in named:
                if each not in self._sizes:
                    self._sizes[each] = mask_count(*each)
                self._left -= self._sizes[each]
            if self._left < 0:
                return position
        return None
