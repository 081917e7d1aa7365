"""Rules whose packets are all dropped, translated or wrapped before they get to its table."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

from nfp_analyzer.behaviour import Drop, Translate
from nfp_analyzer.fields import Direction, Family
from nfp_analyzer.findings.leads import Lead, Story, distinct, places
from nfp_analyzer.findings.listing import Cause, Listing
from nfp_analyzer.findings.paths import Arrival, Paths, Stage, Wrap
from nfp_analyzer.findings.search import TooIntricateError
from nfp_analyzer.findings.within import Uses
from nfp_analyzer.match import both
from nfp_analyzer.plan import Citation
from nfp_analyzer.reorder import INSPECTORS

_TRIED_FOR_AN_EXAMPLE = 16


@dataclass(frozen=True)
class _Cut:
    causes: Sequence[Cause | Wrap]
    scope: str
    """The packets of which this is known, if not of all."""


class Across:
    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._known: dict[Hashable, _Cut | None] = {}
        self.left_open = 0
        self._exposed = {
            listing
            for listing in paths.listings
            if any(
                stage.diverting or stage.wraps
                for direction in Direction
                for stage in self._stages(listing, direction)
            )
        }

    def _stages(self, listing: Listing, direction: Direction) -> list[Stage]:
        return [stage for each in Family for stage in self._paths.before(listing, direction, each)]

    def lead(self, uses: Uses) -> Lead | None:
        if not all(listing in self._exposed for listing, _ in uses):
            return None
        listing, step = uses[-1]
        if step.witness and self._paths.lets_by(listing, step.witness):
            return None
        inspects = listing.function.role in INSPECTORS
        try:
            if inspects:
                # Thousands of signatures share a few headers.
                key = listing, tuple(id(each.rule.matches) for _, each in uses)
                if key not in self._known:
                    self._known[key] = self._cut(uses, inspects)
                cut = self._known[key]
            else:
                cut = self._cut(uses, inspects)
        except TooIntricateError:
            self.left_open += 1
            return None
        if cut is None:
            return None
        dropped = all(_deed(cause) == "drops" for cause in cut.causes)
        kind = "redundant" if dropped and isinstance(step.action, Drop) else "shadowed"
        subject = listing.cite(step)
        return Lead("blind" if inspects else kind, subject, partial(self._tell, subject, uses, cut))

    def _cut(self, uses: Uses, inspects: bool) -> _Cut | None:
        """A rule that only reverse packets can still meet was hardly written for those."""
        forward = self._obstacles(uses, Direction.FORWARD, inspects)
        if forward is None:
            return None
        reverse = self._obstacles(uses, Direction.REVERSE, inspects)
        if not (forward or reverse):
            return None
        translated = [
            direction.name.lower()
            for direction, causes in zip(Direction, (forward, reverse), strict=True)
            if causes is not None
            and any(stage.translations for stage in self._stages(uses[0][0], direction))
        ]
        scope = "forward packets" if reverse is None else ""
        if translated:
            scope = f"{scope or 'packets'} that go the way their connection was opened"
        return _Cut([*forward, *(reverse or ())], scope)

    def _obstacles(
        self, uses: Uses, direction: Direction, inspects: bool
    ) -> list[Cause | Wrap] | None:
        """None if a packet may get to the rule. Empty if none that fits it enters the chain."""
        causes: list[Cause | Wrap] = []
        for listing, step in uses:
            refuters = [listing.stopped(step)] if not inspects and listing.stoppers(step) else []
            for box in step.boxes:
                if self._paths.may_arrive(listing, box, direction, refuters, causes):
                    return None
        own = {listing for listing, _ in uses}
        return [
            each
            for each in causes
            if isinstance(each, Wrap)
            or (each.listing not in own and isinstance(each.step.action, Drop | Translate))
        ]

    def _tell(self, subject: Citation, uses: Uses, cut: _Cut) -> Story:
        example, first = None, []
        for cause in cut.causes[:_TRIED_FOR_AN_EXAMPLE]:
            found = self._example(uses, cause)
            if found and (found.arrives or not example):
                example, first = found, [_cite(cause)]
                if found.arrives:
                    break
        others = distinct([*first, *map(_cite, cut.causes)])
        deeds = sorted({_deed(cause) for cause in cut.causes})
        verb = " or ".join(deed if len(others) == 1 else deed[:-1] for deed in deeds)
        never = "can never fire" if uses[0][0].function.role in INSPECTORS else "never matches"
        scope = f" on {cut.scope}" if cut.scope else ""
        message = f"{never}{scope}: {places(others, subject)} {verb} all that would fit it"
        return Story(message, others, example)

    def _example(self, uses: Uses, cause: Cause | Wrap) -> Arrival | None:
        if isinstance(cause, Cause):
            stopped = cause.listing.stopped(cause.step)
            return self._paths.any_example([(cause.listing, cause.box, [stopped])])
        boxes = both((box for _, step in uses for box in step.boxes), cause.matches)
        found = (self._paths.example(cause.citation.function, box) for box in boxes)
        return next(filter(None, found), None)


def _deed(cause: Cause | Wrap) -> str:
    if isinstance(cause, Wrap):
        return "encrypts"
    return "drops" if isinstance(cause.step.action, Drop) else "translates"


def _cite(cause: Cause | Wrap) -> Citation:
    if isinstance(cause, Wrap):
        return cause.citation
    return cause.listing.cite(cause.step)
