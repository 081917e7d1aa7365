"""A condition as cases that exclude each other. A rule becomes one `Rule` for each case."""

from collections.abc import Iterable
from typing import NamedTuple

from nfp_analyzer.behaviour import Idle
from nfp_analyzer.match import Match, both
from nfp_analyzer.partition import TooIntricateError

MAX_MATCHES = 1 << 16
MAX_CASES = 64

type MarkTest = tuple[int, int, bool]


class Case(NamedTuple):
    matches: tuple[Match, ...] = ({},)
    marked: tuple[MarkTest, ...] = ()
    unknown: tuple[str, ...] = ()
    idle: Idle = Idle()


type Cases = tuple[Case, ...]

HOLDS: Cases = (Case(),)
FAILS: Cases = ()


def unsettled(text: str) -> Cases:
    return (Case(unknown=(text,)),)


def either(sure: Iterable[Match], possible: Iterable[Match], text: str) -> Cases:
    """It holds for the first packets, and may for the second."""
    return merged((Case(tuple(sure)), Case(tuple(possible), unknown=(text,))))


def merged(cases: Iterable[Case]) -> Cases:
    """One case for those that differ only in their matches."""
    alike: dict[Case, tuple[Match, ...]] = {}
    for case in cases:
        key = case._replace(matches=())
        alike[key] = alike.get(key, ()) + case.matches
    return tuple(key._replace(matches=matches) for key, matches in alike.items() if matches)


def conjoin(first: Cases, second: Cases) -> Cases:
    if first == HOLDS:
        return second
    if len(first) == 1 == len(second) and len(first[0].matches) == 1 == len(second[0].matches):
        case = meet(first[0], second[0])
        return (case,) if case else FAILS
    left, right = (sum(len(case.matches) for case in cases) for cases in (first, second))
    grows = len(second) > 1 and len(first) * len(second) > MAX_CASES
    if grows or left * right > MAX_MATCHES:
        raise TooIntricateError("it has too many alternatives")
    return merged(case for one in first for other in second if (case := meet(one, other)))


def meet(one: Case, other: Case) -> Case | None:
    matches = both(one.matches, other.matches)
    if not matches or any(
        equal and alike and (value ^ wanted) & mask & under
        for value, mask, equal in one.marked
        for wanted, under, alike in other.marked
    ):
        return None
    marked = one.marked + tuple(test for test in other.marked if test not in one.marked)
    if not (one.unknown and other.unknown):
        doubted = one if one.unknown else other
        return Case(matches, marked, doubted.unknown, doubted.idle)
    answers = (one.idle.holds, other.idle.holds)
    holds = False if False in answers else None if None in answers else True
    idle = Idle(holds, one.idle.adds + other.idle.adds, one.idle.checks + other.idle.checks)
    return Case(matches, marked, one.unknown + other.unknown, idle)
