"""Matches as rules write them: a set of values for each field that is constrained."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from ipaddress import IPv4Network, IPv6Network
from operator import itemgetter

from nfp_analyzer.fields import Field

type Range = tuple[int, int]
"""Both ends included."""

type Values = tuple[Range, ...]
"""Sorted ranges that neither overlap nor touch."""

type Match = Mapping[Field, Values]
"""Every named field has one of its values; `{}` matches all IP packets.

A match that names a field names its prerequisites too: an address needs one FAMILY, a port needs
NW_PROTO within PORT_PROTOCOLS, TCP_FLAGS needs TCP, and an ICMP field needs the family's ICMP.
"""

type Packet = Mapping[Field, int]
"""One packet. A field that is absent is 0."""


_LONG = 64


class _LongValues(tuple[Range, ...]):
    """A tuple works its hash out anew for every look-up, and many rules may name one set."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


def _values(parts: list[Range]) -> Values:
    return tuple(parts) if len(parts) < _LONG else _LongValues(parts)


def ranges(parts: Iterable[Range]) -> Values:
    """The union of any ranges."""
    merged: list[Range] = []
    for low, high in sorted(parts):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return _values(merged)


def one_of(*values: int) -> Values:
    return ranges((int(value), int(value)) for value in values)


def network_range(network: IPv4Network | IPv6Network) -> Range:
    return int(network.network_address), int(network.broadcast_address)


def masked(field: Field, value: int, mask: int) -> Values:
    """The values whose bits under `mask` equal those of `value`. For fields of up to 16 bits."""
    return one_of(*(each for each in range(field.top + 1) if each & mask == value & mask))


def complement(field: Field, values: Values) -> Values:
    starts = (0, *(high + 1 for _, high in values))
    ends = (*(low - 1 for low, _ in values), field.top)
    return _values([(low, high) for low, high in zip(starts, ends, strict=True) if low <= high])


def overlap(first: Values, second: Values) -> Values:
    if first is second:
        return first
    if len(first) >= _LONG and len(second) == 1:
        return _clipped(first, *second[0])
    if len(second) >= _LONG and len(first) == 1:
        return _clipped(second, *first[0])
    shared: list[Range] = []
    i = j = 0
    while i < len(first) and j < len(second):
        low, high = max(first[i][0], second[j][0]), min(first[i][1], second[j][1])
        if low <= high:
            shared.append((low, high))
        if first[i][1] < second[j][1]:
            i += 1
        else:
            j += 1
    return _values(shared)


def _clipped(values: Values, low: int, high: int) -> Values:
    if low <= values[0][0] and values[-1][1] <= high:
        return values
    start = bisect_left(values, low, key=itemgetter(1))
    kept = list(values[start : bisect_right(values, (high + 1,))])
    if kept:
        kept[0] = max(kept[0][0], low), kept[0][1]
        kept[-1] = kept[-1][0], min(kept[-1][1], high)
    return _values(kept)


def contains(values: Values, value: int) -> bool:
    index = bisect_right(values, (value + 1,))
    return index > 0 and value <= values[index - 1][1]


def both(first: Iterable[Match], second: Iterable[Match]) -> tuple[Match, ...]:
    """The intersection of two unions of matches, without the empty ones."""
    others = tuple(second)
    found = []
    for left in first:
        for right in others:
            merged = dict(left)
            for field, values in right.items():
                merged[field] = overlap(merged[field], values) if field in merged else values
            if all(merged.values()):
                found.append(merged)
    return tuple(found)


def without(first: Iterable[Match], second: Iterable[Match]) -> tuple[Match, ...]:
    """What is in the first union of matches, and not in the second."""
    found = tuple(first)
    for other in second:
        found = tuple(part for match in found for part in _outside(match, other))
    return found


def _outside(match: Match, other: Match) -> Iterator[Match]:
    """In the order of the fields, so that each part names its prerequisites."""
    if not both([match], [other]):
        yield match
        return
    for field in Field:
        if field in other:
            yield from both([match], [{field: complement(field, other[field])}])
            (match,) = both([match], [{field: other[field]}])


def fits(match: Match, packet: Packet) -> bool:
    for field, values in match.items():  # noqa: SIM110 (a generator would take twice as long)
        if not contains(values, packet.get(field, 0)):
            return False
    return True
