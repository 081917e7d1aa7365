"""Counts each owner's packets as they reach and leave the functions of a merged graph.

Every way into a hop is a flow in DISPATCH, and every way out one in ONWARD. Each of those first
calls a table whose flows do nothing but count.
"""

import zlib
from collections.abc import Iterator, Mapping
from itertools import product

from nfp_analyzer import traffic
from nfp_analyzer.accounts import Account, accounts
from nfp_analyzer.claims import replies
from nfp_analyzer.fields import TRANSPORT_FIELDS, Direction
from nfp_analyzer.notation import joined, spell_matches
from nfp_analyzer.plan import Plan
from sfc_nfp.openflow.pipeline import HOP, Fact, RuleId, Table, cookie
from sfc_nfp.openflow.program import Flow
from sfc_nfp.openflow.site import Site

_CALLS = (Table.DISPATCH, Table.COUNT_IN), (Table.ONWARD, Table.COUNT_OUT)
_PRIORITIES = 65_000


def counter(account: int, direction: Direction, leaving: bool) -> RuleId:
    """In the cookie of the chain's START, whose file 0 has the edges."""
    return RuleId(1, account << 2 | direction << 1 | leaving)


def write(plan: Plan, sites: Mapping[tuple[str, Direction], Site]) -> Iterator[Flow]:
    """Once the sites have all their own flows."""
    hooked = set()
    for number, account in enumerate(accounts(plan)):
        # An account's counters start again together, or else their difference would be wrong.
        priority = zlib.crc32(repr(_texts(account)).encode()) % _PRIORITIES
        for (direction, leaving), texts in _texts(account).items():
            site = sites[account.functions[-(direction ^ leaving)], direction]
            table, call = _CALLS[leaving]
            if (site.id, leaving) not in hooked:
                hooked.add((site.id, leaving))
                site.flows = [_calling(each, table, call) for each in site.flows]
                site.add(call, _PRIORITIES, Fact.PROXY.holds)
            counted = cookie(site.chain, counter=counter(number, direction, leaving))
            for text in texts:
                yield Flow(call, priority, joined(HOP.has(site.id), text), "", counted)


def _texts(account: Account) -> dict[tuple[Direction, bool], list[str]]:
    """By direction, and whether the packets are leaving. A fragment does not show its ports."""
    found = {}
    for direction, leaving in product(Direction, (False, True)):
        matches = (account.after if direction ^ leaving else account.before) or ()
        found[direction, leaving] = sorted(
            set(
                spell_matches(
                    each if TRANSPORT_FIELDS.isdisjoint(each) else {**each, **traffic.WHOLE}
                    for each in (replies(matches) if direction else matches)
                )
            )
        )
    return found


def _calling(flow: Flow, table: Table, call: Table) -> Flow:
    return flow._replace(actions=joined(call.go, flow.actions)) if flow.table is table else flow
