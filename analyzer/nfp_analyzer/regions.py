"""Splits the traffic at one function by footprint, and gives each part the best safe move.

Every region but an offloaded one is closed under its connections: it holds both directions of each.
"""

from dataclasses import dataclass, replace

from nfp_analyzer import searches, traffic
from nfp_analyzer.cover import TooComplexError, cover
from nfp_analyzer.effects import assumed_footprint, inspects, tracks
from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import DESTINATION, SOURCE, Direction, Family, Field
from nfp_analyzer.footprint import OPAQUE, Footprint
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.native import Native
from nfp_analyzer.offload import (
    COULD_COLLIDE,
    NO_IPV6_NAT,
    PER_PACKET,
    NotOffloadedError,
    consider,
    draining,
    switch_rules,
)
from nfp_analyzer.outcomes import Fate, Outcomes
from nfp_analyzer.plan import Host, Move, Offload, Policy
from nfp_analyzer.policing import policed
from nfp_analyzer.routing import can_be_imitated, next_hops
from nfp_analyzer.space import Headers, Space

MAX_CUBES = 512
"""A set that needs more flows than this gets no move."""
_MAX_RULES_TO_SKIP = 128
"""Of an offloaded function. With more, a skip would cost more to work out than it saves."""
_MAX_NODES_TO_CLOSE = 20_000
_TAP = "it is a tap"
_CHANGED = (Fate.SOURCE_TRANSLATED, Fate.DESTINATION_TRANSLATED, Fate.REWRITTEN)


@dataclass(frozen=True)
class Region:
    headers: Headers
    footprint: Footprint
    move: Move | None = None
    text: str = ""
    """Why it has this move, or why it has none."""
    origin: Origin | None = None
    stage: str | None = None
    """The first function of its join."""


@dataclass(frozen=True)
class Treatment:
    function: Function
    regions: tuple[Region, ...]
    """Disjoint, and together all headers."""
    outcomes: Outcomes | None = None
    offload: Offload | None = None

    def moved(self, space: Space, move: Move | None) -> Headers:
        return space.union([region.headers for region in self.regions if region.move is move])

    def marking(self, headers: Headers, **changes: object) -> Treatment:
        """Change the part of each region without a move that lies in `headers`."""
        regions = []
        for region in self.regions:
            inside = region.headers & headers
            if region.move is None and inside.satisfiable():
                regions.append(replace(region, headers=inside, **changes))  # type: ignore[arg-type]
                region = replace(region, headers=region.headers & ~headers)
            if region.headers.satisfiable():
                regions.append(region)
        return replace(self, regions=tuple(regions))


def in_line(space: Space, function: Function, text: str) -> Treatment:
    """As in the serial chain: all traffic visits the function, or a tap gets a copy."""
    whole = _unmoved(space, function)
    if function.mode is Mode.TAP:
        return whole.marking(space.all, move=Move.MIRROR, text=_TAP)
    return whole.marking(space.all, text=text)


def in_switch(space: Space, function: Function, native: Native) -> Treatment:
    """There is no function but the switch, so no setting changes this."""
    text = f"it runs inside the switch, and {native.summary}"
    whole = _unmoved(space, function).marking(space.all, move=Move.OFFLOAD, text=text)
    if native.offloaded and function.behaviour:
        return replace(whole, offload=switch_rules(function, function.behaviour))
    return whole


def _unmoved(space: Space, function: Function) -> Treatment:
    regions = (
        Region(space.having(Field.DIRECTION, each), assumed_footprint(function, each))
        for each in Direction
    )
    outcomes = Outcomes(space, function.behaviour) if function.behaviour else None
    return Treatment(function, tuple(regions), outcomes)


def treat(space: Space, function: Function, policy: Policy, host: Host) -> Treatment:
    treatment = _unmoved(space, function)
    outcomes = treatment.outcomes if function.authoritative else None
    refusal = None
    if outcomes and policy.moves & {Move.OFFLOAD, Move.SHORTCUT} and function.mode is not Mode.TAP:
        try:
            return _offloaded(space, treatment, outcomes, policy, host)
        except NotOffloadedError as error:
            refusal = error.with_traceback(None)  # which leads back here, to the space
    if function.name in host.carried and policy.symmetric and (carrying := draining(function)):
        text = "it gets new connections, and the switch carries those that it already has"
        return replace(treatment.marking(space.all, text=text), offload=carrying)
    if function.refreshed:
        # Only an offload can be withdrawn, packet by packet, once its rules are too old.
        outcomes = None
    only_reads = all(region.footprint.only_reads for region in treatment.regions)
    complete = outcomes and outcomes.behaviour.families == set(Family)
    if outcomes and not function.declared and not (only_reads and complete):
        treatment = _by_rules(treatment, outcomes)
    if Move.SKIP in policy.moves:
        treatment = _skipped(space, treatment)
    treatment = _mirrored(space, treatment, policy, host)
    return _explained(treatment, policy, refusal)


def _offloaded(
    space: Space, whole: Treatment, outcomes: Outcomes, policy: Policy, host: Host
) -> Treatment:
    run = policed(whole.function, outcomes, host) if Move.OFFLOAD in policy.moves else outcomes
    candidate = consider(whole.function, run, policy.moves)
    if whole.function.name in host.untracked and candidate.offload.picks_ports:
        raise NotOffloadedError(COULD_COLLIDE)
    if candidate.offload.stateful and not policy.symmetric:
        raise NotOffloadedError("the switch would track connections without seeing their replies")
    if not searches.fits(policy, candidate.offload):
        raise NotOffloadedError(
            "on so long a path, its rules need more searches than a packet gets"
        )
    few = sum(len(flat.entries) for flat in candidate.offload.tables) <= _MAX_RULES_TO_SKIP
    if Move.SKIP in policy.moves and whole.function.mode is Mode.BRIDGED and few:
        whole = _skipped(space, whole)
    text = "its rules are authoritative, and the switch runs them"
    whole = whole.marking(candidate.taken, move=Move.OFFLOAD, text=text)
    text = "it judges each first packet, and its authoritative rules surely accept the rest"
    headers, origin = candidate.shortcut
    whole = whole.marking(headers, move=Move.SHORTCUT, text=text, origin=origin)
    whole = whole.marking(space.all, text="the switch leaves this kind of packet to it")
    known = space.having(Field.FAMILY, *outcomes.behaviour.families)
    whole = whole.marking(~known, text="its rules say nothing of this address family")
    refused = known & ~space.having(Field.FAMILY, *candidate.offload.families)
    whole = whole.marking(refused, text=NO_IPV6_NAT)
    text = "only it can run a rule that these connections may meet"
    if candidate.left.culprit is None:
        text = "it may have to fragment or translate packets of these connections"
    whole = whole.marking(candidate.left.headers, text=text, origin=candidate.left.culprit)
    return replace(whole, offload=candidate.offload)


def _closed(space: Space, headers: Headers) -> Headers:
    """At least the connections of which `headers` holds a packet."""
    headers = space.whatever(headers, PER_PACKET)
    if headers.node_count() > _MAX_NODES_TO_CLOSE:
        headers = space.whatever(headers, SOURCE | DESTINATION)
    return headers | space.replies(headers)


def _by_rules(whole: Treatment, outcomes: Outcomes) -> Treatment:
    space = outcomes.space
    opaque = _closed(space, outcomes.may(Fate.OPAQUE))
    drops = _closed(space, outcomes.may(Fate.DROPPED))
    answers = _closed(space, outcomes.may(Fate.ANSWERED))
    forward = whole.regions[Direction.FORWARD].footprint
    remembers = tracks(outcomes.behaviour) and not inspects(outcomes.behaviour)
    changed = space.none
    for region in whole.regions:
        # Replies come back to whatever was written.
        written = outcomes.may(*_CHANGED) & region.headers
        changed |= _closed(space, space.whatever(written, region.footprint.writes))
    for headers, may_drop, may_answer in (
        (~drops, False, remembers),
        (drops & ~answers, True, remembers),
        (drops & answers, True, True),
    ):
        unwritten = replace(forward, writes=frozenset(), drops=may_drop, answers=may_answer)
        whole = whole.marking(headers & ~changed, footprint=unwritten)
    return whole.marking(opaque, footprint=OPAQUE)


def _listable(space: Space, headers: Headers) -> bool:
    try:
        cover(space, [headers], MAX_CUBES)
    except TooComplexError:
        return False
    return True


def _skipped(space: Space, treatment: Treatment) -> Treatment:
    function, outcomes = treatment.function, treatment.outcomes
    settled = function.authoritative and not function.refreshed
    if not settled or (function.mode is Mode.ROUTED and not can_be_imitated(function)):
        return treatment
    touches = function.behaviour.touches if function.behaviour else None
    if function.watches is not None or touches is not None:
        text = "it neither touches nor watches this traffic"
        named = (function.watches or ()) + (touches or ())
        watched = _closed(space, space.matching(named)) | space.matching(traffic.ERRORS)
    elif outcomes and not (tracks(outcomes.behaviour) or inspects(outcomes.behaviour)):
        text = "its authoritative rules accept this traffic unchanged and unlogged"
        watched = _closed(space, outcomes.may(Fate.DROPPED, Fate.OBSERVED, Fate.LOGGED))
    else:
        return treatment
    skipped = ~watched & ~space.matching(traffic.FRAGMENTS)
    if function.mode is Mode.ROUTED:
        skipped &= space.matching(traffic.TRANSPORT + traffic.ERRORS + traffic.ECHOES)
    if not _listable(space, skipped):
        return treatment
    return treatment.marking(skipped, move=Move.SKIP, text=text, footprint=Footprint())


def _routable(space: Space, function: Function) -> Headers:
    """Connections for both directions of which the chain file gives the function's next hop."""
    routable = space.none
    for direction in Direction if can_be_imitated(function) else ():
        known = space.none
        for route in reversed(next_hops(function, direction)):
            there = space.matching(traffic.addressed([route.to], source=False))
            known = known | there if route.mac else known & ~there
        routable |= known & space.having(Field.DIRECTION, direction)
    return routable & space.replies(routable)


def _mirror_obstacle(function: Function, policy: Policy, host: Host) -> str | None:
    if Move.MIRROR not in policy.moves:
        return "`moves` does not allow a mirror"
    rules = function.behaviour.rules() if function.behaviour else ()
    if function.mode is Mode.BRIDGED and any(
        Field.DIRECTION in m for r in rules for m in r.matches
    ):
        return "its rules tell its sides apart, and all copies enter by one"
    if function.best_effort:
        return None
    if function.max_lag == 0:
        return "`max_lag` is 0"
    if not host.plugin:
        return "without the plug-in a mirror could lose copies"
    if function.mode is Mode.ROUTED:
        return "a window needs a reader that does not route"
    return None


def _mirrored(space: Space, treatment: Treatment, policy: Policy, host: Host) -> Treatment:
    function = treatment.function
    if function.mode is Mode.TAP:
        return treatment.marking(space.all, move=Move.MIRROR, text=_TAP)
    reading = [each.headers for each in treatment.regions if each.footprint.only_reads]
    headers = space.union(reading)
    if text := _mirror_obstacle(function, policy, host):
        return treatment.marking(headers, text=f"it only reads, but {text}")
    mirrored = headers
    if function.mode is Mode.ROUTED:
        text = "it only reads, but it routes, and `routes` gives no MAC for the next hop"
        treatment = treatment.marking(headers, text=text)
        mirrored &= _routable(space, function)
    if not mirrored.valid():
        # Copies and packets then share its ports, and headers alone must tell them apart.
        kinds = space.matching(traffic.TRANSPORT)
        text = "only TCP and UDP can be told from their copies"
        treatment = treatment.marking(mirrored & ~kinds, text=text)
        mirrored &= kinds
        if not _listable(space, mirrored):
            return treatment.marking(
                mirrored, text="the traffic that it only reads is too intricate"
            )
    return treatment.marking(mirrored, move=Move.MIRROR, text="it only reads, so it gets a copy")


def _explained(
    treatment: Treatment, policy: Policy, refusal: NotOffloadedError | None
) -> Treatment:
    function = treatment.function
    why, origin = "", None
    if refusal:
        why, origin = f", and is not offloaded: {refusal}", refusal.origin
    elif function.behaviour and not function.authoritative and not inspects(function.behaviour):
        why = ", and its rules are not `authoritative`"
    elif function.behaviour and function.authoritative and Move.OFFLOAD not in policy.moves:
        why = ", and `moves` does not allow offload"

    def explain(region: Region) -> Region:
        if region.text:
            return region
        footprint = region.footprint
        deeds = {"drop": footprint.drops, "rewrite": bool(footprint.writes)}
        what = " or ".join(deed for deed, may in deeds.items() if may) or "answer"
        return replace(region, text=f"it may {what} packets{why}", origin=origin)

    return replace(treatment, regions=tuple(map(explain, treatment.regions)))
