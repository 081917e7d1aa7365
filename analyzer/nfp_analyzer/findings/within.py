"""Rules of one function that never match, or that change no verdict.

A rule is judged at every place from which it can be reached. Any set of the rules that are reported
here can be deleted together.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import partial

from nfp_analyzer.behaviour import Accept, Drop, Translate
from nfp_analyzer.findings.leads import Lead, Story, distinct, places
from nfp_analyzer.findings.listing import Cause, Listing, Step, below
from nfp_analyzer.findings.paths import Arrival, Paths
from nfp_analyzer.findings.search import Point, Refuter, TooIntricateError
from nfp_analyzer.function import Function
from nfp_analyzer.match import fits
from nfp_analyzer.plan import Citation
from nfp_analyzer.reorder import INSPECTORS

type Uses = Sequence[tuple[Listing, Step]]
"""The places from which one rule can be reached."""


class Ruleset:
    def __init__(self, paths: Paths, function: Function) -> None:
        self._paths, self._inspects = paths, function.role in INSPECTORS
        self._dead: set[Step] = set()
        self.needless: dict[Listing, int] = defaultdict(int)
        """The entries that never match, or whose rule has been reported."""
        self.live: list[Uses] = []
        """The rules that may match, each at the places where it may."""
        self.left_open = 0
        self.leads: list[Lead] = []

        rules: dict[Hashable, list[tuple[Listing, Step]]] = defaultdict(list)
        causes: dict[Step, list[Cause]] = {}
        for listing in (each for each in paths.listings if each.function is function):
            for step in listing.steps:
                if step.rule is not listing.table.policy:
                    rules[self._key(step)].append((listing, step))
                    self._judge(listing, step, causes)
        for uses in rules.values():
            if not all(each.whole and step.start < each.understood for each, step in uses):
                self.left_open += 1
            elif live := [use for use in uses if use[1] not in self._dead]:
                self.live.append(live)
            elif proved := [use for use in uses if use[1] in causes]:
                self.leads.append(self._unreached(proved, causes))
        self.dead = dict(self.needless)
        if not self._inspects:
            self.leads += self._superfluous()

    def _key(self, step: Step) -> Hashable:
        """An IDS's reader may give one rule several texts, and other files several to a line."""
        return step.rule.origin if self._inspects else (step.rule.origin, step.rule.text)

    def _judge(self, listing: Listing, step: Step, causes: dict[Step, list[Cause]]) -> None:
        if step.parent not in self._dead:
            if not listing.stoppers(step):
                return
            found = self._search(step, [listing.stopped(step)])
            if not isinstance(found, list):
                step.witness = found
                return
            causes[step] = found
        self._dead.add(step)
        self.needless[listing] |= step.bits

    def _search(self, step: Step, refuters: Sequence[Refuter]) -> list[Cause] | Point | None:
        """What rules out every packet that fits the step, or a packet that nothing rules out."""
        causes: list[Cause] = []
        try:
            for box in step.boxes:
                if spared := self._paths.searcher.find(box, refuters, causes):
                    return spared
        except TooIntricateError:
            self.left_open += 1
            return None
        return causes

    def _proof(self, step: Step, refuters: Sequence[Refuter]) -> list[Cause] | None:
        found = self._search(step, refuters)
        return found if isinstance(found, list) else None

    def _unreached(self, uses: Uses, causes: dict[Step, list[Cause]]) -> Lead:
        agreed = all(
            isinstance(step.action, Accept | Drop | Translate)
            and self._proof(step, [_agreeing(listing, step)]) is not None
            for listing, step in uses
        )
        subject = uses[0][0].cite(uses[0][1])

        def tell() -> Story:
            example, first = self._example(
                [
                    (listing, step, [_agreeing(listing, step)] * differing, listing.stopped(step))
                    for differing in ([False] if agreed else [True, False])
                    for listing, step in uses
                ]
            )
            proof = (c.listing.cite(c.step) for _, step in uses for c in causes[step])
            others = distinct([*first, *proof])
            takes = "takes" if len(others) == 1 else "together take"
            message = f"never matches: {places(others, subject)} {takes} all its packets first"
            return Story(message + ", with the same verdict" * agreed, others, example)

        return Lead("redundant" if agreed else "shadowed", subject, tell)

    def _superfluous(self) -> Iterator[Lead]:
        """From the last rule up, so that none leans on a rule that is reported itself."""
        leant_on: set[Hashable] = set()
        for uses in reversed(self.live):
            if self._key(uses[0][1]) in leant_on:
                continue
            proof: list[Cause] = []
            # A refuter holds several sets as long as the listing, so a lead keeps only this one.
            needless = [self.needless[listing] for listing, _ in uses]
            for (listing, step), gone in zip(uses, needless, strict=True):
                fallback = _fallback(listing, step, uses, gone)
                found = fallback and self._proof(step, [listing.stopped(step), fallback])
                if not found or not fallback:
                    break
                proof += (cause for cause in found if cause.step.start > step.start)
            else:
                leant_on.update(self._key(cause.step) for cause in proof)
                for listing, step in uses:
                    self.needless[listing] |= step.bits
                if proof:
                    subject = uses[0][0].cite(uses[0][1])
                    tell = partial(self._tell_superfluous, subject, uses, needless, proof)
                    yield Lead("redundant", subject, tell)

    def _tell_superfluous(
        self, subject: Citation, uses: Uses, needless: Sequence[int], proof: Sequence[Cause]
    ) -> Story:
        example, first = self._example(
            [
                (listing, step, [listing.stopped(step)], fallback)
                for (listing, step), gone in zip(uses, needless, strict=True)
                if (fallback := _fallback(listing, step, uses, gone))
            ]
        )
        others = distinct([*first, *(cause.listing.cite(cause.step) for cause in proof)])
        message = f"changes nothing: {places(others, subject)} would give its packets that verdict"
        return Story(message, others, example, meets_subject=True)

    def _example(
        self, options: Sequence[tuple[Listing, Step, Sequence[Refuter], Refuter]]
    ) -> tuple[Arrival | None, list[Citation]]:
        """A packet that fits a step and gets past its refuters, and the rule that takes it."""
        example = self._paths.any_example(
            [
                (listing, box, refuters)
                for listing, step, refuters, _ in options
                for box in step.boxes
            ]
        )
        for _, step, _, decider in options:
            fitting = example and any(fits(box, example.there) for box in step.boxes)
            if example and fitting and (found := decider(example.there, {})):
                return example, [found.cause.listing.cite(found.cause.step)]
        return example, []


def _fallback(listing: Listing, step: Step, uses: Uses, needless: int) -> Refuter | None:
    """Rules out the packets that would fare the same, and leave no trace, without the rule."""
    if not step.sure or not isinstance(step.action, Accept | Drop | Translate):
        return None
    later = listing.every ^ below(step.start + len(step.boxes))
    alike = listing.doing[step.action] & listing.sure & later
    gone = needless | sum(own.bits for each, own in uses if each is listing)
    return listing.ending(alike & ~gone, (later ^ alike) & (listing.felt | gone), step)


def _agreeing(listing: Listing, step: Step) -> Refuter:
    """Rules out the packets that are stopped by a rule with the step's own verdict."""
    stoppers, alike = listing.stoppers(step), listing.doing[step.action]
    return listing.ending(stoppers & alike, stoppers & ~alike, step)
