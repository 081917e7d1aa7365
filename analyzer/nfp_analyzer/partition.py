"""Cuts nested prefixes, and unions of matches, into parts that do not overlap."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from nfp_analyzer.fields import Field
from nfp_analyzer.match import Match, Range, Values, complement, ranges

MAX_STEPS = 2_000_000


class TooIntricateError(ValueError):
    """The result would take too many matches to write."""


def longest_prefix[T: Hashable](prefixes: Mapping[Range, T]) -> dict[T, Values]:
    """For each label, the numbers whose longest prefix bears it."""
    parts: dict[T, list[Range]] = defaultdict(list)
    around: list[Range] = []
    start = 0

    def give(end: int) -> None:
        nonlocal start
        if around and start < end:
            parts[prefixes[around[-1]]].append((start, end - 1))
        start = end

    for prefix in sorted(prefixes, key=lambda each: (each[0], -each[1])):
        while around and around[-1][1] < prefix[0]:
            give(around[-1][1] + 1)
            around.pop()
        give(prefix[0])
        around.append(prefix)
    while around:
        give(around[-1][1] + 1)
        around.pop()
    return {label: ranges(each) for label, each in parts.items()}


def outside(matches: Iterable[Match]) -> tuple[Match, ...]:
    """The packets that fit none of the matches."""
    steps = 0

    # Fields are taken in their order, so one is only named where its prerequisites hold.
    def rest(boxes: Sequence[Match], fields: list[Field]) -> Iterator[Match]:
        nonlocal steps
        if not boxes:
            yield {}
        elif all(boxes):
            field = next(each for each in fields if any(each in box for box in boxes))
            if all(box.keys() == {field} for box in boxes):
                values = complement(field, ranges(part for box in boxes for part in box[field]))
                yield from [{field: values}] * bool(values)
                return
            groups: dict[frozenset[int], list[Range]] = defaultdict(list)
            for part, members in _sweep(boxes, field):
                steps += len(members)
                if steps > MAX_STEPS:
                    raise TooIntricateError("the complement is too large")
                groups[members].append(part)
            for members, parts in groups.items():
                inner = [{f: v for f, v in boxes[n].items() if f is not field} for n in members]
                values = ranges(parts)
                yield from ({field: values, **each} for each in rest(inner, fields))

    return tuple(rest(list(matches), list(Field)))


def _sweep(boxes: Sequence[Match], field: Field) -> Iterator[tuple[Range, frozenset[int]]]:
    """Each stretch of the field's values, with the boxes that hold it."""
    edges: dict[int, set[int]] = defaultdict(set, {0: set(), field.top + 1: set()})
    for number, box in enumerate(boxes):
        for low, high in box.get(field, ((0, field.top),)):
            edges[low].add(number)
            edges[high + 1].add(number)
    members: frozenset[int] = frozenset()
    for low, end in pairwise(sorted(edges)):
        members ^= edges[low]
        yield (low, end - 1), members
