"""Pairs of rules of which one accepts and one drops, where their order settles some packets.

A narrow rule that carves an exception out of a wide one is how rule sets are written, and so is a
rule that asks only for a connection's state. Neither is a conflict.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from nfp_analyzer.behaviour import Accept, Drop
from nfp_analyzer.fields import Field
from nfp_analyzer.findings.leads import Lead, Story, distinct, places
from nfp_analyzer.findings.listing import Listing, Step, below
from nfp_analyzer.findings.paths import Paths, Stage
from nfp_analyzer.findings.search import Box, Refuter, TooIntricateError, among, inside, meet
from nfp_analyzer.findings.within import Ruleset, Uses
from nfp_analyzer.match_index import members
from nfp_analyzer.plan import Citation
from nfp_analyzer.reorder import INSPECTORS

MAX_RIVALS = 64
"""How many of the rules that overlap a rule are tried."""
_CONTEXT = frozenset({Field.DIRECTION, Field.FAMILY, Field.VLAN, Field.CT_STATE})


class _Clash(NamedTuple):
    first: tuple[Listing, Step]
    second: tuple[Listing, Step]
    box: Box
    refuters: Sequence[Refuter]


class Conflicts:
    def __init__(self, paths: Paths, rulesets: Sequence[Ruleset]) -> None:
        self._paths = paths
        self._dead = {listing: bits for each in rulesets for listing, bits in each.dead.items()}
        self._unrouted = cache(paths.unrouted)
        self._specific = cache(self._specific_entries)
        self._has_upstream = cache(self._meets_others)

    def leads(self, rules: Sequence[Uses]) -> Iterator[Lead]:
        """One for each rule that overrides others, at the first of those."""
        by_winner: dict[Citation, list[_Clash]] = defaultdict(list)
        pairs: set[frozenset[Citation]] = set()
        for uses in (each for each in rules if each[0][0].function.role not in INSPECTORS):
            for look in (self._in_table, self._upstream):
                with suppress(TooIntricateError):
                    found = (
                        clash
                        for listing, step in uses
                        if step.bits & self._specific(listing)
                        for clash in look(listing, step)
                    )
                    if clash := next(found, None):
                        winner, loser = (each.cite(step) for each, step in clash[:2])
                        if (pair := frozenset((winner, loser))) not in pairs:
                            pairs.add(pair)
                            by_winner[winner].append(clash)
        for clashes in by_winner.values():
            listing, step = clashes[0].second
            yield Lead("conflict", listing.cite(step), partial(self._tell, clashes))

    def _specific_entries(self, listing: Listing) -> int:
        if listing.function.role in INSPECTORS or listing.table.translates:
            return 0
        named = sum(
            step.bits
            for step in listing.steps
            if isinstance(step.action, Accept | Drop) and _is_specific(step)
        )
        return named & listing.sure & ~self._dead.get(listing, 0) & below(listing.understood)

    def _meets_others(self, listing: Listing) -> bool:
        lanes = self._paths.lanes(listing, {})
        others = (other for _, _, stages in lanes for other in _same_header(stages, listing))
        return any(map(self._specific, others))

    def _rivals(
        self, listing: Listing, step: Step, box: Box, allowed: int
    ) -> Iterator[tuple[Step, Box]]:
        opposite = listing.drops if isinstance(step.action, Accept) else listing.accepts
        if allowed := allowed & opposite & self._specific(listing):
            for position in islice(members(allowed & listing.index.meeting(box)), MAX_RIVALS):
                rival, match = listing.entries[position]
                if shared := meet(box, match):
                    yield rival, shared

    def _within(self, inner: Step, outer: Step) -> bool:
        if len(outer.boxes) == 1:
            return all(inside(box, outer.boxes[0]) for box in inner.boxes)
        return not any(self._paths.searcher.find(box, [among(outer.boxes)]) for box in inner.boxes)

    def _in_table(self, listing: Listing, step: Step) -> Iterator[_Clash]:
        for box in step.boxes:
            for rival, shared in self._rivals(listing, step, box, listing.stoppers(step)):
                if not self._within(rival, step):
                    refuters = [listing.stopped(rival), listing.ending(step.unless, 0, step)]
                    refuters += self._unrouted(listing)
                    if self._paths.searcher.find(shared, refuters):
                        yield _Clash((listing, rival), (listing, step), shared, refuters)

    def _upstream(self, listing: Listing, step: Step) -> Iterator[_Clash]:
        if not self._has_upstream(listing):
            return
        for whole in step.boxes:
            for _, box, stages in self._paths.lanes(listing, whole):
                for other in _same_header(stages, listing):
                    for rival, shared in self._rivals(other, step, box, other.sure_for(None)):
                        drop, accept = (step, rival) if step.bits & listing.drops else (rival, step)
                        if self._within(drop, accept) and not self._within(accept, drop):
                            continue
                        refuters = [other.stopped(rival), listing.stopped(step)]
                        refuters += self._unrouted(listing)
                        if self._paths.searcher.find(shared, refuters):
                            yield _Clash((other, rival), (listing, step), shared, refuters)

    def _tell(self, clashes: Sequence[_Clash]) -> Story:
        (first, rival), (second, step), box, refuters = clashes[0]
        subject, winner = second.cite(step), first.cite(rival)
        losers = distinct(listing.cite(each) for _, (listing, each), *_ in clashes[1:])
        name, drops = places([winner], subject), isinstance(rival.action, Drop)
        if first is second:
            did, would = ("drops", "accept") if drops else ("accepts", "drop")
            message = f"{name} {did} some of the packets that this rule would {would}"
        elif drops:
            message = f"{name} drops some of the packets that this rule would accept"
        else:
            message = f"drops some of the packets that {name} accepts"
        if losers:
            message += f"; likewise {places(losers, subject)}"
        place = first if drops else second
        return Story(message, [winner], self._paths.any_example([(place, box, refuters)]))


def _is_specific(step: Step) -> bool:
    """A bare verdict stands for the jumps that lead to it."""
    by_state = any(Field.CT_STATE in match for match in step.rule.matches)
    return any(match.keys() - _CONTEXT for match in (step.rule.matches if by_state else step.boxes))


def _same_header(stages: Sequence[Stage], listing: Listing) -> Iterator[Listing]:
    """The other functions' tables that see a packet's addresses and ports as `listing` does."""
    for stage in reversed(stages):
        if stage.writes or stage.translations:
            return
        if stage.listing and stage.function is not listing.function:
            yield stage.listing
