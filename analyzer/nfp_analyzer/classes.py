"""The plan as people read it: classes of traffic, each with its stages and their reasons.

The switch decides hop by hop and never needs this product of all the functions' regions.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

from nfp_analyzer import traffic
from nfp_analyzer.cover import Bits, Cover, Cube, TooComplexError, cover
from nfp_analyzer.dependencies import dependencies, obstacle
from nfp_analyzer.fields import DESTINATION, SOURCE, Direction, Family, Field
from nfp_analyzer.footprint import Footprint
from nfp_analyzer.joins import why_apart, why_unforked
from nfp_analyzer.notation import spell
from nfp_analyzer.plan import Host, Move, Policy, Reason, TrafficClass
from nfp_analyzer.regions import Region, Treatment
from nfp_analyzer.space import Headers, Space

_MAX_CLASSES = 256
_MAX_CUBES = 48
_EACH_FAMILY: Cover = tuple(((Bits(Field.FAMILY, each, 1),), None) for each in Family)


@dataclass
class _Class:
    headers: Headers
    regions: tuple[Region, ...]
    abridged: bool = False


def describe(
    space: Space,
    line: Sequence[Treatment],
    direction: Direction,
    entering: Headers,
    policy: Policy,
    host: Host,
) -> list[TrafficClass]:
    merged: dict[tuple[Reason, ...], list[_Class]] = {}
    for part in _product(space, line, direction, entering):
        merged.setdefault(_reasons(line, part.regions, policy, host), []).append(part)
    ordinary = space.matching(traffic.FORKABLE)
    ipv4 = ordinary & space.having(Field.FAMILY, 0)
    weighed = []
    for reasons, parts in merged.items():
        headers = space.union([part.headers for part in parts])
        weight = space.share(headers & ipv4), space.share(headers & ordinary)
        weighed.append((weight, _traffic_class(space, direction, headers, parts, reasons)))
    return [each for _, each in sorted(weighed, key=lambda pair: pair[0], reverse=True)]


def _product(
    space: Space, line: Sequence[Treatment], direction: Direction, entering: Headers
) -> list[_Class]:
    parts = [_Class(entering & space.having(Field.DIRECTION, direction), ())]
    for position, treatment in enumerate(line):
        seen = []
        for region in treatment.regions:
            headers = region.headers
            # What a NAT makes of a reply depends on its state, so replies are shown as seen.
            for earlier in reversed(line[:position]) if direction is Direction.FORWARD else ():
                headers = earlier.outcomes.before(headers) if earlier.outcomes else headers
            seen.append((space.whatever(headers, [Field.CT_STATE]), region))
        refined = []
        for part in parts:
            rest = part.headers
            for headers, region in seen:
                inside, rest = rest & headers, rest & ~headers
                if inside.satisfiable():
                    refined.append(_Class(inside, (*part.regions, region), part.abridged))
        if len(refined) > _MAX_CLASSES:
            refined.sort(key=lambda part: -space.share(part.headers))
            refined[_MAX_CLASSES - 1].abridged = True
        parts = refined[:_MAX_CLASSES]
    return parts


def _reasons(
    line: Sequence[Treatment], regions: Sequence[Region], policy: Policy, host: Host
) -> tuple[Reason, ...]:
    reasons = []
    for position, (treatment, region) in enumerate(zip(line, regions, strict=True)):
        function, text = treatment.function, region.text
        if position and region.move is None and regions[position - 1].move in (None, Move.JOIN):
            previous = line[position - 1].function
            first = previous.name, regions[position - 1].footprint
            wait = (
                obstacle(first, (function.name, region.footprint), policy.speculate)
                or why_apart([previous, function], policy, host)
                or why_unforked([previous, function], [first[1], region.footprint])
            )
            text = f"{text}; it waits for {previous.name}: {wait}"
        reasons.append(Reason(function.name, region.move, text, region.origin))
    return tuple(reasons)


def _traffic_class(
    space: Space,
    direction: Direction,
    headers: Headers,
    parts: list[_Class],
    reasons: tuple[Reason, ...],
) -> TrafficClass:
    names = [reason.function for reason in reasons]
    placed = list(zip(names, parts[0].regions, strict=True))
    stages = tuple(
        tuple(name for name, _ in stage)
        for (_, move), stage in groupby(
            placed, lambda pair: (pair[1].stage or pair[0], pair[1].move)
        )
        if move in (None, Move.JOIN)
    )
    footprints = [Footprint()] * len(names)
    for part in parts:
        footprints = [a | b.footprint for a, b in zip(footprints, part.regions, strict=True)]
    match, excepted, abridged = spelled(space, space.whatever(headers, [Field.DIRECTION]))
    abridged |= any(part.abridged for part in parts)
    pairs = dependencies(zip(names, footprints, strict=True))
    return TrafficClass(direction, match, excepted, abridged, stages, reasons, pairs)


def spelled(space: Space, headers: Headers) -> tuple[tuple[str, ...], tuple[str, ...], bool]:
    """Its matches, their exceptions, and whether together they hold more than `headers`."""
    ports, ends = {Field.TP_SRC, Field.TP_DST}, SOURCE | DESTINATION
    for left_out in (set(), SOURCE, ends - ports, ends, set(Field) - {Field.FAMILY}):
        shown = space.whatever(headers, left_out)
        with suppress(TooComplexError):
            plain = cover(space, [shown], _MAX_CUBES)
            inverse = (*cover(space, [~shown], _MAX_CUBES), *_EACH_FAMILY)
            break
    ways = _way(space, headers, plain, 0), _way(space, headers, inverse, None)
    return min(ways, key=lambda way: (way[2], len(way[0]) + len(way[1])))


def _way(
    space: Space, headers: Headers, entries: Cover, inside: int | None
) -> tuple[tuple[str, ...], tuple[str, ...], bool]:
    def meets(cube: Cube, others: Headers) -> bool:
        return (space.masked(cube) & others).satisfiable()

    matches = [cube for cube, index in entries if index == inside and meets(cube, headers)]
    held = space.union([*map(space.masked, matches)])
    exceptions = [cube for cube, _ in entries if meets(cube, held) and not meets(cube, headers)]
    excepted = space.union([*map(space.masked, exceptions)])
    return _texts(matches), _texts(exceptions), held & ~excepted != headers


def _texts(cubes: Sequence[Cube]) -> tuple[str, ...]:
    return tuple(text for cube in cubes for text in spell(cube))
