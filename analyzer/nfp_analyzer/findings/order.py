"""The swaps that would give a chain a better order, each with a packet that it would matter to."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from nfp_analyzer.fields import Direction
from nfp_analyzer.findings.leads import Lead, Story
from nfp_analyzer.findings.listing import Listing, Step
from nfp_analyzer.findings.paths import Arrival, Paths
from nfp_analyzer.function import Function
from nfp_analyzer.match import Match, both
from nfp_analyzer.match_index import members
from nfp_analyzer.plan import Citation, Move, Swap
from nfp_analyzer.reorder import swaps, wrapped

_TRIED = 32
_FORWARD = [Direction.FORWARD]


def leads(paths: Paths) -> Iterator[Lead]:
    functions = {function.name: function for function in paths.policy.functions}
    for swap in swaps(paths.policy):
        inspector, passed = functions[swap.inspector], functions[swap.passed]
        whole = Citation(inspector.name, inspector.origin), Citation(passed.name, passed.origin)
        found = _shown(paths, swap, inspector, passed)
        subject, other, example = next(found, (*whole, None))
        yield Lead("order", subject, partial(Story, _message(paths, swap), [other], example))


def _message(paths: Paths, swap: Swap) -> str:
    ids, other, policy = swap.inspector, swap.passed, paths.policy
    if swap.ahead:
        why = f"{ids} cannot look into what {other} encrypts, so it belongs ahead of {other}"
    else:
        why = f"{ids} inspects packets that {other} may then drop, so {other} belongs ahead of it"
    if swap.obstacle:
        return f"{why}; the plan cannot do that, as {swap.obstacle}"
    if Move.REORDER not in policy.moves:
        return f"{why}; `moves` does not allow reorder"
    return f"{why}; {'the plan' if policy.reorder else '`reorder: true`'} does that"


def _steps(paths: Paths, function: Function) -> Iterator[tuple[Listing, Step]]:
    for listing in (each for each in paths.listings if each.function is function):
        yield from ((listing, s) for s in listing.steps if s.rule is not listing.table.policy)


def _shown(
    paths: Paths, swap: Swap, inspector: Function, passed: Function
) -> Iterator[tuple[Citation, Citation, Arrival]]:
    """Tries the inspector's first rules, and then any packet."""
    rules = islice(_steps(paths, inspector), _TRIED)
    wanted: list[tuple[Citation, Match]] = [
        (listing.cite(step), box) for listing, step in rules for box in step.boxes
    ]
    wanted.append((Citation(inspector.name, inspector.origin), {}))
    tables = [each for each in paths.listings if each.function is passed and each.drops]
    whole = wrapped(passed) if swap.ahead else []
    if not (whole or tables):
        whole = [(Citation(passed.name, passed.origin), ({},))]
    for subject, box in wanted:
        for other, matches in whole:
            for shared in both([box], matches):
                if found := paths.example(passed.name, shared, (), _FORWARD):
                    yield subject, other, found
        for listing in tables:
            drops = listing.drops & listing.sure_for(None) & listing.index.meeting(box)
            for position in islice(members(drops), _TRIED):
                step, match = listing.entries[position]
                for shared in both([box], [match]):
                    if found := paths.example(listing, shared, [listing.stopped(step)], _FORWARD):
                        yield subject, listing.cite(step), found
