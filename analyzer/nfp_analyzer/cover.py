"""Sets of headers as short first-match lists of masked values, which a flow table can hold."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from nfp_analyzer.fields import Field
from nfp_analyzer.match import Values
from nfp_analyzer.space import Headers, Space


class Bits(NamedTuple):
    field: Field
    value: int
    mask: int


type Cube = tuple[Bits, ...]

type Cover = tuple[tuple[Cube, int | None], ...]
"""The first cube that a header fits gives the index of its set. None, or no cube: it is in none."""

MASKLESS = frozenset({Field.NW_PROTO, Field.ICMP_TYPE, Field.ICMP_CODE, Field.NW_TTL})
"""OpenFlow matches these whole or not at all, so each of their values costs a flow."""

type _Node = tuple[Headers, ...]
type _Entries = list[tuple[Cube, int | None]]


class TooComplexError(Exception):
    """The sets need more cubes than the caller allows."""


def masks(field: Field, values: Values) -> list[Bits]:
    """Masked values that together match exactly `values`."""
    found: list[tuple[int, int]] = []
    top = field.top
    for low, high in values:
        while low <= high:
            size = min(low & -low or top + 1, 1 << ((high - low + 1).bit_length() - 1))
            found.append((low, top & -size))
            low += size
    if field is Field.TCP_FLAGS:
        # Flag tests are masks to begin with, and rarely prefixes.
        for bit in (1 << shift for shift in range(8)):
            had = set(found)
            found = sorted(
                {
                    (value & ~bit, mask & ~bit) if (value ^ bit, mask) in had else (value, mask)
                    for value, mask in had
                }
            )
    return [Bits(field, value, mask) for value, mask in sorted(found)]


def mask_count(field: Field, values: Values) -> int:
    """How many `masks` there are, without listing them."""
    if field is Field.TCP_FLAGS:
        return len(masks(field, values))
    count = 0
    for low, high in values:
        # Prefixes grow up to the roundest number in reach, and shrink after it.
        roundest = high + 1 & -(1 << (low ^ high + 1).bit_length() - 1)
        count += (roundest - low).bit_count() + (high + 1 - roundest).bit_count()
    return count


def cover(space: Space, sets: Sequence[Headers], limit: int) -> Cover:
    """Tell `sets` apart; a header in several belongs to the first.

    Field by field, the values are grouped by what remains to be decided. The group that would take
    most cubes is left for last, where it needs none, so a complement costs no more than its set.
    """
    entries = _decide(space, limit, {}, tuple(sets))
    return tuple(entry for entry in entries if entry != ((), None))


def _decide(space: Space, limit: int, known: dict[_Node, _Entries], node: _Node) -> _Entries:
    """A closure that called itself would be a cycle, and keep the space's memory and threads."""
    if node in known:
        return known[node]
    first = next((i for i, each in enumerate(node) if each.satisfiable()), None)
    if first is None or node[first].valid():
        return [((), first)]
    decide = partial(_decide, space, limit, known)
    field = space.field_of[_top(node)]
    groups: dict[_Node, list[Bits]] = defaultdict(list)
    largest = 0
    for count, (bits, child) in enumerate(_branches(space, field, node, 0, 0)):
        # With one set, every value outside the group that is left for last takes a cube.
        if count > limit * 128 or (len(node) == 1 and count - largest > limit):
            raise TooComplexError
        group = groups[child]
        group.append(bits)
        largest = max(largest, len(group))
    last = max(groups, key=lambda child: _saving(groups[child], decide(child)))
    rest = decide(last)
    if field is Field.FAMILY and rest != [((), None)]:
        # Every other field has the family as its prerequisite, so it is always spelled out.
        rest = [((), None)]
    else:
        del groups[last]
    entries = [
        ((bits, *cube), index)
        for child, group in groups.items()
        for bits in group
        for cube, index in _before(decide(child), rest)
    ] + rest
    if len(entries) > limit:
        raise TooComplexError
    known[node] = entries
    return entries


def _before(entries: _Entries, rest: _Entries) -> _Entries:
    """`entries` without those at their end that say what `rest` goes on to say of everything."""
    end = len(entries)
    while len(rest) == 1 and end and entries[end - 1][1] == rest[0][1]:
        end -= 1
    return entries[:end]


def _top(node: _Node) -> int:
    return min((var for each in node if (var := each.node_var()) is not None), default=1 << 30)


def _branches(
    space: Space, field: Field, node: _Node, value: int, mask: int
) -> Iterator[tuple[Bits, _Node]]:
    variables = space.variables[field]
    top = _top(node)
    if top not in variables:
        yield Bits(field, value, mask), node
        return
    bit = 1 << (variables[-1] - top)
    halves = [(each.node_var() == top and each.cofactors()) or (each, each) for each in node]
    yield from _branches(space, field, tuple(low for _, low in halves), value, mask | bit)
    yield from _branches(space, field, tuple(high for high, _ in halves), value | bit, mask | bit)


def _saving(group: list[Bits], rest: _Entries) -> tuple[int, bool]:
    if group[0].field in MASKLESS:
        # By values alone: the protocols left for last are then never those that have ports.
        return sum(256 >> bits.mask.bit_count() for bits in group), False
    return (len(group) - 1) * len(rest), rest == [((), None)]
