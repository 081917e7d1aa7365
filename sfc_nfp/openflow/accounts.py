"""Counts each owner's packets as they reach and leave the functions of a merged graph.

Every way into a hop is a flow in DISPATCH, and every way out one in ONWARD. Each of those first
calls a table whose flows do nothing but count.
"""

import zlib
from collections.abc import Iterator, Mapping
from itertools import groupby, product

from nfp_analyzer.accounts import accounts, covers
from nfp_analyzer.fields import Direction
from nfp_analyzer.notation import joined, spell
from nfp_analyzer.plan import Plan
from nfp_analyzer.space import Space
from sfc_nfp.openflow.pipeline import HOP, Counter, Fact, RuleId, Table, cookie
from sfc_nfp.openflow.program import Flow
from sfc_nfp.openflow.site import Site

_CALLS = (Table.DISPATCH, Table.COUNT_IN), (Table.ONWARD, Table.COUNT_OUT)
_TOP = 65_000
_FILES = 255


def line(account: int, direction: Direction, leaving: bool) -> int:
    """Of a RuleId at the chain's START, with any file but 0, which has the edges."""
    return account << 2 | direction << 1 | leaving


def write(plan: Plan, sites: Mapping[tuple[str, Direction], Site]) -> Iterator[Flow]:
    """Once the sites have all their own flows."""
    if not (every := list(enumerate(accounts(plan)))):
        return
    space = Space()
    for functions, its in groupby(every, lambda each: each[1].functions):
        numbers, here = zip(*its, strict=True)
        sides = covers(space, [e.before for e in here]), covers(space, [e.after for e in here])
        # If one flow changes, all start counting again, or else their differences would be wrong.
        file = 1 + zlib.crc32(repr((numbers, [e.owners for e in here], sides)).encode()) % _FILES
        for direction, leaving in product(Direction, (False, True)):
            site = sites[functions[-(direction ^ leaving)], direction]
            table, call = _CALLS[leaving]
            site.flows = [_calling(each, table, call) for each in site.flows]
            site.add(call, _TOP + 1, Fact.PROXY.holds)
            for position, (cube, index) in enumerate(sides[direction ^ leaving][direction]):
                count: Counter | RuleId = Counter.NONE
                if index is not None:
                    count = RuleId(file, line(numbers[index], direction, leaving))
                for text in spell(cube):
                    match = joined(HOP.has(site.id), text)
                    yield Flow(call, _TOP - position, match, "", cookie(site.chain, counter=count))


def _calling(flow: Flow, table: Table, call: Table) -> Flow:
    return flow._replace(actions=joined(call.go, flow.actions)) if flow.table is table else flow
