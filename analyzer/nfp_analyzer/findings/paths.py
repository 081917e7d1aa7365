"""Whether a packet that enters the chain can get to a table with a given header, and which.

The way is followed backwards from that table. A field that something on the way may rewrite gets
a new variable for its earlier value, so each table is asked about the header that it really sees.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from nfp_analyzer import traffic
from nfp_analyzer.behaviour import Effect, Translate
from nfp_analyzer.claims import claims
from nfp_analyzer.fields import WRITABLE_HEADER, Direction, Family, Field, State
from nfp_analyzer.findings.listing import Listing, Step
from nfp_analyzer.findings.search import (
    EVERY,
    MAX_STEPS,
    ORDINARY,
    Box,
    Point,
    Refutation,
    Refuter,
    Searcher,
    TooIntricateError,
    among,
    meet,
)
from nfp_analyzer.footprint import ORIGINATING, ROLES
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.match import Match, Packet, fits, one_of, overlap
from nfp_analyzer.plan import Citation, Policy
from nfp_analyzer.reorder import INSPECTORS, wrapped
from nfp_analyzer.routing import own_addresses

_ANYTHING = frozenset[str](WRITABLE_HEADER | {Field.CT_STATE, Field.NW_TTL})
_FIELDS = frozenset(Field)
_CHANGING = (Field.DIRECTION, Field.CT_STATE, Field.TCP_FLAGS, Field.NW_TTL, Field.VLAN)


class Wrap(NamedTuple):
    """Traffic that a VPN takes into its tunnel."""

    citation: Citation
    matches: tuple[Match, ...]


@dataclass(frozen=True, eq=False)
class Stage:
    """A table, or something else that a function does to a packet."""

    function: Function
    listing: Listing | None = None
    writes: frozenset[str] = frozenset()
    """To values that the files do not give."""
    unrouted: tuple[Match, ...] = ()
    """What a router may refuse to forward."""
    decrements: bool = False
    wraps: tuple[Wrap, ...] = ()
    receives: bool = False
    """Where a frame enters a router, on one of the VLANs of that side."""
    originates: bool = False
    """Any packet may come out of it, whatever went in: out of a tunnel, or a proxy's own."""

    @cached_property
    def translations(self) -> list[tuple[Step, Translate]]:
        steps = self.listing.steps if self.listing else ()
        return [(step, step.action) for step in steps if isinstance(step.action, Translate)]

    @cached_property
    def diverting(self) -> Refuter | None:
        """Rules out the packets that surely do not come out of its table as they went in."""
        listing = self.listing
        if not listing or not (gone := listing.drops | listing.translations):
            return None
        return listing.ending(gone, listing.accepts)


@dataclass(frozen=True)
class _Way:
    box: Box
    refuters: tuple[Refuter, ...]
    view: Mapping[Field, Any]
    """The variables that stand for rewritten fields at this point of the way."""

    def rewriting(self, fields: frozenset[str]) -> _Way:
        """The way from before `fields` got their present values."""
        if not fields:
            return self
        fresh = {field: (field, len(self.box)) for field in Field if field in fields}
        box = {**self.box, **{key: EVERY[field] for field, key in fresh.items()}}
        return _Way(box, self.refuters, {**self.view, **fresh})

    def within(self, match: Match) -> _Way | None:
        box = meet(self.box, {self.view.get(f, f): values for f, values in match.items()})
        return None if box is None else _Way(box, self.refuters, self.view)

    def unless(self, refuter: Refuter | None) -> _Way:
        if refuter is None:
            return self
        return _Way(self.box, (*self.refuters, _seeing(self.view, refuter)), self.view)


def _seeing(view: Mapping[Field, Any], refuter: Refuter) -> Refuter:
    def refute(point: Point, piece: Box) -> Refutation | None:
        seen = {key: values for key, values in piece.items() if key in _FIELDS}
        seen |= {field: piece[key] for field, key in view.items()}
        found = refuter(_packet(view, point), seen)
        if not found:
            return None
        box = {view.get(field, field): values for field, values in found.box.items()}
        return Refutation({**piece, **box}, found.cause)

    return refute if view else refuter


def _packet(view: Mapping[Field, Any], point: Point) -> Packet:
    return {**point, **{field: point[key] for field, key in view.items()}}


class Arrival(NamedTuple):
    entering: Packet
    there: Packet
    arrives: bool = True
    """Otherwise it is stopped on the way, and only shows what the table would do with it."""


class Paths:
    """Each direction's and family's stages in the serial chain."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.searcher = Searcher()
        self.listings = [
            Listing(function, table)
            for function in policy.functions
            for table in (function.behaviour.tables if function.behaviour else ())
        ]
        self._claims = claims(policy)
        self._before: dict[tuple[Listing | str, Direction, Family], tuple[Stage, ...]] = {}
        for family in Family:
            stages = [(each, list(self._stages(each, family))) for each in policy.functions]
            for direction in Direction:
                met: list[Stage] = []
                for function, own in stages[:: -1 if direction else 1]:
                    self._before[function.name, direction, family] = tuple(met)
                    for position, stage in enumerate(own):
                        if stage.listing:
                            self._before[stage.listing, direction, family] = (*met, *own[:position])
                    met += own if function.mode is not Mode.TAP else ()

    def _stages(self, function: Function, family: Family) -> Iterator[Stage]:
        behaviour, routed = function.behaviour, function.mode is Mode.ROUTED
        ruled = behaviour is not None and family in behaviour.families
        own = [
            each
            for each in self.listings
            if ruled and each.function is function and each.table.family in (None, family)
        ]
        if routed:
            yield Stage(function, receives=True)
        yield from (_table_stage(each) for each in own if each.table.before_routing)
        if routed:
            unrouted = (
                *traffic.addressed(traffic.UNROUTABLE, source=True),
                *traffic.addressed([*traffic.UNROUTABLE, *own_addresses(function)], source=False),
                {Field.NW_TTL: ((0, 1),)},
            )
            yield Stage(function, unrouted=unrouted)
        yield from (_table_stage(each) for each in own if not each.table.before_routing)
        writes = function.declared.writes if function.declared else frozenset[str]()
        if behaviour and ruled:
            writes |= behaviour.beyond.writes
        elif not function.declared:
            writes = ROLES[function.role].writes
        wraps = tuple(map(Wrap._make, wrapped(function))) if function.role == "vpn" else ()
        originates = function.role in ORIGINATING and bool(writes or not function.declared)
        yield Stage(function, writes=writes, decrements=routed, wraps=wraps, originates=originates)

    def before(self, place: Listing | str, direction: Direction, family: Family) -> Sequence[Stage]:
        """`place` is a table, or the name of a function."""
        return self._before.get((place, direction, family), ())

    def lanes(
        self, place: Listing | str, box: Box, directions: Sequence[Direction] = tuple(Direction)
    ) -> Iterator[tuple[Direction, Box, Sequence[Stage]]]:
        """The part of `box` in each direction and family, with the stages that it has passed."""
        for direction in directions:
            for family in Family:
                lane = {Field.DIRECTION: _ONLY[direction], Field.FAMILY: _ONLY[family]}
                if (place, direction, family) in self._before and (part := meet(box, lane)):
                    yield direction, part, self._before[place, direction, family]

    def may_arrive(
        self,
        listing: Listing,
        box: Box,
        direction: Direction,
        refuters: Sequence[Refuter],
        causes: list[Any],
    ) -> bool:
        """False only if no packet can. Behind a NAT, that is of connections opened this way."""
        claim = self._claims[direction]
        reads_payload = listing.function.role in INSPECTORS
        for _, part, stages in self.lanes(listing, box, [direction]):
            start = _Way(part, tuple(refuters), {})
            ways = _ways(stages, start, direction, proving=True, plain=reads_payload)
            if self._first(ways, claim.own + claim.related, causes):
                return True
        return False

    def lets_by(self, listing: Listing, packet: Point) -> bool:
        """Whether it is a plain first packet, which nothing on its way drops or translates.

        That is much quicker to see than `may_arrive`, and is so for most rules.
        """
        direction, family = Direction.FORWARD, Family(packet[Field.FAMILY])
        if any(packet[field] != ORDINARY[field] for field in _CHANGING):
            return False
        return not any(
            stage.wraps or (stage.listing and stage.listing.may_divert(packet))
            for stage in self.before(listing, direction, family)
        ) and any(fits(match, packet) for match in self._claims[direction].own)

    def example(
        self,
        place: Listing | str,
        box: Box,
        refuters: Sequence[Refuter] = (),
        directions: Sequence[Direction] = tuple(Direction),
    ) -> Arrival | None:
        first_only = isinstance(place, Listing) and place.table.translates
        tracked = meet(box, {Field.CT_STATE: one_of(*([State.NEW] if first_only else State))})
        for direction, part, stages in self.lanes(place, tracked, directions) if tracked else ():
            ways = _ways(stages, _Way(part, tuple(refuters), {}), direction, proving=False)
            with suppress(TooIntricateError):
                if found := self._first(ways, self._claims[direction].own, None):
                    return found
        return None

    def any_example(
        self, places: Sequence[tuple[Listing, Box, Sequence[Refuter]]]
    ) -> Arrival | None:
        """One that gets to any of the tables, or failing that, one that would fit there."""
        if found := next(filter(None, (self.example(*each) for each in places)), None):
            return found
        for _, box, refuters in places:
            with suppress(TooIntricateError):
                tracked = meet(box, {Field.CT_STATE: one_of(*State)})
                if tracked and (point := self.searcher.find(tracked, refuters)):
                    packet = {f: v for f, v in point.items() if v or f is not Field.VLAN}
                    return Arrival(packet, point, arrives=False)
        return None

    def unrouted(self, listing: Listing) -> list[Refuter]:
        """Rules out the packets that its function's routing may keep from the table."""
        stages = (
            stage
            for family in Family
            for stage in self.before(listing, Direction.FORWARD, family)
            if stage.function is listing.function and stage.unrouted
        )
        return [among(stage.unrouted) for stage in islice(stages, 1)]

    def _first(
        self, ways: Iterator[_Way], entering: Sequence[Match], causes: list[Any] | None
    ) -> Arrival | None:
        for count, way in enumerate(ways):
            if count > MAX_STEPS:
                raise TooIntricateError
            for each in filter(None, map(way.within, entering)):
                if point := self.searcher.find(each.box, each.refuters, causes):
                    packet = dict(_packet(way.view, point))
                    tags = each.box.get(way.view.get(Field.VLAN, Field.VLAN), EVERY[Field.VLAN])
                    if tags == EVERY[Field.VLAN]:
                        del packet[Field.VLAN]
                    return Arrival(packet, point)
        return None


_ONLY = {value: one_of(value) for value in (0, 1)}


def _table_stage(listing: Listing) -> Stage:
    writes = frozenset[str]().union(*(a.writes for a in listing.doing if isinstance(a, Effect)))
    if not listing.whole or listing.understood < len(listing.entries):
        writes |= _ANYTHING
    return Stage(listing.function, listing, writes)


def _ways(
    stages: Sequence[Stage], way: _Way, direction: Direction, proving: bool, plain: bool = False
) -> Iterator[_Way]:
    """Each choice of NAT rules in `stages` by which a packet may come to be in `way`.

    A proof lets unknown writes do anything, and an example has them do nothing. With `plain`, a
    packet that a VPN has wrapped does not count.
    """
    if not stages:
        yield way
        return
    stage = stages[-1]
    for wrap in stage.wraps if plain else ():
        way = way.unless(among(wrap.matches, wrap))
    if proving and stage.originates:
        yield way.rewriting(_FIELDS)
        return
    if proving:
        way = way.rewriting(stage.writes)
    elif stage.unrouted:
        way = way.unless(among(stage.unrouted))
    options: Iterator[_Way | None]
    if stage.decrements:
        ttls = way.box.get(way.view.get(Field.NW_TTL, Field.NW_TTL), EVERY[Field.NW_TTL])
        earlier = overlap(tuple((low + 1, high + 1) for low, high in ttls), EVERY[Field.NW_TTL])
        entering = way.rewriting(frozenset({Field.NW_TTL, Field.VLAN}))
        options = iter([entering.within({Field.NW_TTL: earlier})])
    elif stage.receives and not proving:
        vlans = [each.vlan or 0 for each in stage.function.sides.entering(direction)]
        options = iter([way.within({Field.VLAN: one_of(*vlans)} if any(vlans) else {})])
    elif stage.translations:
        options = _translating(stage, way, direction, proving)
    else:
        options = iter([way.unless(stage.diverting)])
    for option in filter(None, options):
        yield from _ways(stages[:-1], option, direction, proving, plain)


def _translating(
    stage: Stage, leaving: _Way, direction: Direction, proving: bool
) -> Iterator[_Way | None]:
    assert stage.listing
    states = [State.NEW, State.ESTABLISHED][: 2 if direction is Direction.FORWARD else 1]
    way = leaving.within({Field.CT_STATE: one_of(*states)})
    if way is None:
        return
    if proving and any(action.source for _, action in stage.translations):
        # A port that is taken is replaced, even for a connection that no rule translates.
        way = way.rewriting(frozenset({Field.TP_SRC}))

    def opening(way: _Way, refuter: Refuter | None, match: Match) -> _Way | None:
        """The table sees only the connection's first packet."""
        first = way.rewriting(frozenset({Field.CT_STATE, Field.TCP_FLAGS}))
        new = first.within({Field.CT_STATE: one_of(State.NEW)})
        fitting = new and new.within(match)
        return fitting and replace(fitting.unless(refuter), view=way.view)

    yield opening(way, stage.diverting, {})
    family = Family(way.box[Field.FAMILY][0][0])
    for step, action in stage.translations:
        address = family.source if action.source else family.destination
        port = Field.TP_SRC if action.source else Field.TP_DST
        written = {address: action.addresses, port: action.ports}
        given = {field: (part,) for field, part in written.items() if part}
        if after := way.within(given):
            before = after.rewriting(frozenset(given))
            yield from (opening(before, stage.listing.stopped(step), box) for box in step.boxes)
