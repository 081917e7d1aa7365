"""Whose packets reach and leave each function of a merged graph, as far as their headers tell."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nfp_analyzer.carried import Matches, distinct
from nfp_analyzer.cover import Cover, TooComplexError, cover
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import TRANSPORT_FIELDS
from nfp_analyzer.interleaving import WAYPOINT
from nfp_analyzer.overlaps import overlaps
from nfp_analyzer.passes import passes
from nfp_analyzer.plan import Plan
from nfp_analyzer.senders import Senders
from nfp_analyzer.space import Space
from nfp_analyzer.traffic import WHOLE

_MAX_CUBES = 60_000


class Account(NamedTuple):
    functions: tuple[str, ...]
    """One, or all of a join or a pass, which take a packet and release it as one."""
    owners: tuple[str, ...]
    before: Matches | None
    after: Matches | None
    """Its forward packets on each side. None if another class's may be the same."""


def accounts(plan: Plan) -> Iterator[Account]:
    holdings = plan.policy.graph.holdings if plan.policy.graph else ()
    for stage in _stages(plan) if holdings else ():
        here = [each for each in holdings if stage[0] in each.nodes]
        before = _apart([each.around(stage[0])[0] for each in here])
        after = _apart([each.around(stage[-1])[1] for each in here])
        for holding, *sides in zip(here, before, after, strict=True):
            owners = dict.fromkeys(owner for name in stage for owner in holding.nodes[name])
            yield Account(stage, tuple(owners), *sides)


def covers(space: Space, classes: Sequence[Matches | None]) -> tuple[Cover, Cover]:
    """By direction, what tells the classes apart. A fragment does not show its ports."""
    whole = space.matching([WHOLE])
    sets = [space.matching(each or ()) for each in classes]
    sets = [each & whole | ~space.whatever(~each, TRANSPORT_FIELDS) for each in sets]
    try:
        return cover(space, sets, _MAX_CUBES), cover(space, [*map(space.replies, sets)], _MAX_CUBES)
    except TooComplexError:
        raise InputError(
            f"counting by owner takes over {_MAX_CUBES:,} flows at one place"
        ) from None


def _stages(plan: Plan) -> list[tuple[str, ...]]:
    groups = [{each.function for each in hop.branches} for hop in plan.hops]
    groups += ({function.name for function, _ in each} for each in passes(plan.policy))
    found: list[tuple[str, ...]] = []
    for name in (each.name for each in plan.policy.functions):
        follows = found and any({found[-1][-1], name} <= each for each in groups)
        found.append((*found.pop(), name) if follows else (name,))
    waypoints = {each.name for each in plan.policy.functions if each.kind == WAYPOINT}
    return [each for each in found if each[0] not in waypoints]


def _apart(classes: Sequence[Senders]) -> list[Matches | None]:
    """What a NAT may let out untranslated is left out where it could be another's."""
    if len(classes) == 1:
        return [({},)]
    usual = [[each.match for each in senders if not each.past] for senders in classes]
    vague = {each.owner for each in overlaps(usual)}
    every = [[each.match for each in senders] for senders in classes]
    contested = {(each.owner, id(each.match)) for each in overlaps(every)}
    return [
        None
        if at in vague
        else distinct(e.match for e in its if not (e.past and (at, id(e.match)) in contested))
        for at, its in enumerate(classes)
    ]
