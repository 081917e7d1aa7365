"""Looks for one packet with some property in a box of headers, or proves that there is none.

It tries one point. A refuter that rules the point out names a box around it that is ruled out for
the same reason, and the search goes on in what is left. Most rules are settled by the first point,
and a proof takes one step for each rule that it needs, however many others overlap. The set of all
that a table accepts, which takes millions of BDD nodes on a hard one, is never built.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from ipaddress import ip_address
from typing import Any, NamedTuple

from nfp_analyzer.fields import TCP_FLAG, WIDTH, Field, Protocol
from nfp_analyzer.match import Match, Values, contains, fits, overlap

type Box = Mapping[Any, Values]
"""A Match, whose keys may also be `(field, n)`: the field's value before a function rewrote it."""
type Point = Mapping[Any, int]

MAX_STEPS = 2048
"""For one question."""
_FREE_STEPS = 16
_SHARED_STEPS = 40_000

EVERY: dict[Field, Values] = {field: ((0, field.top),) for field in Field}
# An untracked packet is in none of the states.
EVERY[Field.CT_STATE] = ((0, Field.CT_STATE.top + 1),)
_PAST_ALL = 1 << max(WIDTH.values())

ORDINARY: dict[Field, int] = dict.fromkeys(Field, 0) | {
    Field.NW_PROTO: Protocol.TCP,
    Field.NW_SRC: int(ip_address("198.51.100.7")),
    Field.NW_DST: int(ip_address("203.0.113.200")),
    Field.IPV6_SRC: int(ip_address("2001:db8:a::7")),
    Field.IPV6_DST: int(ip_address("2001:db8:b::c8")),
    Field.TP_SRC: 49152,
    Field.TP_DST: 80,
    Field.TCP_FLAGS: TCP_FLAG["syn"],
    Field.ICMP_TYPE: 8,
    Field.NW_TTL: 64,
}
"""The values that a point takes where it can, so that examples look like real packets."""
_SECOND_BEST: dict[Field, int] = {
    Field.NW_PROTO: Protocol.UDP,
    Field.TP_SRC: 1023,
    Field.TP_DST: 1024,
    Field.TCP_FLAGS: TCP_FLAG["ack"],
}


class Refutation(NamedTuple):
    box: Box
    """Holds the point, and lies within the piece that was asked about."""
    cause: Any


type Refuter = Callable[[Point, Box], Refutation | None]


class TooIntricateError(Exception):
    """The question stays open, and nothing may be claimed."""


class Searcher:
    """Long searches draw on one allowance, so that the total work is linear in the questions."""

    def __init__(self) -> None:
        self._left = _SHARED_STEPS

    def find(
        self, box: Box, refuters: Sequence[Refuter], causes: list[Any] | None = None
    ) -> Point | None:
        """A point that no refuter rules out. `causes` gains the reason for each that was."""
        pieces, steps = [box], 0
        while pieces:
            steps += 1
            if steps > _FREE_STEPS:
                self._left -= 1
                if steps > MAX_STEPS or self._left < 0:
                    raise TooIntricateError
            piece = pieces.pop()
            point = _pick(piece)
            for refute in refuters:
                if found := refute(point, piece):
                    break
            else:
                return point
            if causes is not None:
                causes.append(found.cause)
            pieces += _around(piece, found.box)
        return None


def among(matches: Sequence[Match], cause: object = None) -> Refuter:
    """Rules out the packets that fit any of `matches`."""

    def refute(point: Point, piece: Box) -> Refutation | None:
        for match in matches:
            if fits(match, point):
                return Refutation(meet(piece, match) or piece, cause)
        return None

    return refute


def meet(first: Box, second: Box) -> Box | None:
    shared = dict(first)
    for key, values in second.items():
        if key in shared:
            values = _overlap(shared[key], values)
            if not values:
                return None
        shared[key] = values
    return shared


def inside(inner: Match, outer: Match) -> bool:
    return all(
        _overlap(own := inner.get(field, EVERY[field]), values) == own
        for field, values in outer.items()
    )


def clear_of(box: Box, point: Point, other: Match) -> Box:
    """A part of `box` that holds `point` and nothing of `other`, which `point` does not fit."""
    field = next(field for field, values in other.items() if not contains(values, point[field]))
    gaps = _gaps(other[field])
    if WIDTH[field] > 8:
        # One range sheds many other rules too. TCP flags are scattered, and would splinter.
        gaps = (next(part for part in gaps if point[field] <= part[1]),)
    return {**box, field: _overlap(box.get(field, EVERY[field]), gaps)}


def _overlap(first: Values, second: Values) -> Values:
    if len(first) == 1 == len(second):
        (a, b), (c, d) = first[0], second[0]
        low, high = a if a > c else c, b if b < d else d
        return ((low, high),) if low <= high else ()
    return first if first is second else _remembered_overlap(first, second)


_remembered_overlap = lru_cache(maxsize=1024)(overlap)


@lru_cache(maxsize=1024)
def _gaps(values: Values) -> Values:
    starts = (0, *(high + 1 for _, high in values))
    ends = (*(low - 1 for low, _ in values), _PAST_ALL)
    return tuple(part for part in zip(starts, ends, strict=True) if part[0] <= part[1])


def _around(piece: Box, hole: Box) -> Iterator[Box]:
    """What `hole` leaves of `piece`, as disjoint boxes."""
    core = dict(piece)
    for key, values in hole.items():
        whole = piece.get(key) or EVERY[key]
        if values != whole and (rest := _overlap(whole, _gaps(values))):
            yield {**core, key: rest}
            core[key] = values


def _pick(piece: Box) -> Point:
    point: dict[Any, int] = dict(ORDINARY)
    for key, values in piece.items():
        field = key[0] if type(key) is tuple else key
        wanted = ORDINARY[field]
        low, high = values[0]
        if not (low <= wanted <= high or (len(values) > 1 and contains(values, wanted))):
            wanted = _SECOND_BEST.get(field, low)
            if wanted == low or not contains(values, wanted):
                # A network's first address is no host's.
                wanted = low + (high - low > 1 and WIDTH[field] >= 32)
        point[key] = wanted
    return point
