"""Groups neighbouring functions into joins, where no hazard forbids it and it saves time.

A branch returns copies and ordinary packets on one port, and only headers tell them apart. So the
traffic of a join is a set that no branch's writes can move a packet into or out of.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from nfp_analyzer import traffic
from nfp_analyzer.behaviour import Opaque, Translate
from nfp_analyzer.cover import TooComplexError, cover
from nfp_analyzer.dependencies import obstacle
from nfp_analyzer.fields import PAYLOAD, Direction, Field
from nfp_analyzer.footprint import ORIGINATING, Footprint
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.match_syntax import DEFAULT_TTL
from nfp_analyzer.plan import Branch, Host, Move, Policy
from nfp_analyzer.regions import MAX_CUBES, Region, Treatment
from nfp_analyzer.routing import broadcasts, only_mac, own_addresses
from nfp_analyzer.space import Headers, Space

MAX_BRANCHES = 8


@dataclass(frozen=True)
class Join:
    headers: Headers
    branches: tuple[Branch, ...]
    saving: float


def saving(functions: Sequence[Function], host: Host) -> float:
    """The seconds by which the cost model expects a join to beat visiting them in turn."""
    waits = [each.latency or 0.0 for each in functions]
    if not host.shared_cores:
        work = (1 / each.service_rate if each.service_rate else 0.0 for each in functions)
        waits = [host.hop_cost + max(wait, busy) for wait, busy in zip(waits, work, strict=True)]
    return sum(waits) - max(waits) - host.join_cost * len(functions)


def why_apart(functions: Sequence[Function], policy: Policy, host: Host) -> str | None:
    """Why functions between which there is no hazard still cannot form a join."""
    if Move.JOIN not in policy.moves:
        return "`moves` does not allow a join"
    if not all(policy.adjoins(one.name, other.name) for one, other in pairwise(functions)):
        return "the graph branches between them"
    if len({each.host for each in functions}) > 1:
        return "they are on different hosts"
    if not host.plugin:
        return "a join needs the plug-in"
    if several := next((each for each in functions if each.instances > 1), None):
        return f"a join has one instance in each branch, and {several.name} has several"
    if optional := next((each for each in functions if each.bypass), None):
        return f"{optional.name} may be bypassed, and a join waits for every branch"
    if maker := next((f for f in functions if f.role in ORIGINATING and not f.declared), None):
        return f"{maker.name} may pass traffic on in packets of its own, which a join would drop"
    routed = [each for each in functions if each.mode is Mode.ROUTED]
    if any(each.vlan for router in routed for each in router.sides.ingress + router.sides.egress):
        return "a router in a join cannot change VLAN tags"
    for router in routed if len(routed) > 1 else ():
        if not all(only_mac(router, direction) for direction in Direction):
            return f"a join of routers needs the `mac` of {router.name}'s interfaces"
    if saving(functions, host) <= 0:
        return "a join would save no time"
    return None


def find(
    space: Space, line: Sequence[Treatment], direction: Direction, policy: Policy, host: Host
) -> list[Join]:
    """`line` is in the order in which `direction` meets the functions."""
    joins = []
    start = 0
    while start < len(line):
        best: Join | None = None
        for end in range(start + 2, min(start + MAX_BRANCHES, len(line)) + 1):
            join = _join(space, line[start:end], direction, policy, host)
            if join and (not best or (join.headers == best.headers and join.saving > best.saving)):
                best = join
        start += len(best.branches) if best else 1
        joins += [best] if best else []
    return joins


def _join(
    space: Space, members: Sequence[Treatment], direction: Direction, policy: Policy, host: Host
) -> Join | None:
    functions = [member.function for member in members]
    if any(member.offload for member in members) or why_apart(functions, policy, host):
        return None
    going = space.having(Field.DIRECTION, direction)
    headers = going & space.matching(traffic.FORKABLE)
    for position, later in enumerate(members):
        for earlier in members[:position]:
            headers &= _compatible(space, earlier, later, policy)
    if not headers.satisfiable():
        return None
    written = {field for member in members for field in _footprint_writes(member, going)}
    headers = ~space.whatever(~headers, written)
    writes = [_footprint_writes(member, headers) for member in members]
    if not headers.satisfiable() or sum(map(bool, writes)) > 1:
        return None
    drops = [any(r.footprint.drops for r in _within(member, headers)) for member in members]
    kept = [_kept(f, drops[:at], at == len(members) - 1) for at, f in enumerate(functions)]
    for position, function in enumerate(functions):
        unclear = writes[position] or not function.sides.addresses
        if kept[position] and unclear and any(drops[:position]):
            # A packet for the router's own stack would get there past the verdicts before it.
            return None
    own = [each for function in functions for each in own_addresses(function)]
    originated = space.matching(traffic.addressed(own, source=True))

    def beyond(position: int) -> Headers:
        later = [network for each in kept[position:] for network in each]
        return headers & ~space.matching(traffic.addressed(later, source=False))

    disguised = _disguised(functions, writes, drops)
    unforked, speaker = [space.none] * (len(functions) + 1), None
    if _unknown_speakers(functions, disguised):
        if all(map(_keeps_to_the_ttl, functions, writes, strict=True)):
            unforked = _like_own(space, functions)
        elif _follows_readers(functions, writes, drops):
            speaker = functions[-1]
        else:
            return None

    branches = []
    for position, function in enumerate(functions):
        copies = beyond(position + 1) & ~unforked[position + 1]
        if not disguised[position]:
            copies &= ~originated
        try:
            returns = cover(space, [space.whatever(copies, [Field.DIRECTION])], MAX_CUBES)
        except TooComplexError:
            return None
        branches.append(Branch(function.name, writes[position], returns, function is speaker))
    return Join(beyond(0) & ~originated & ~unforked[0], tuple(branches), saving(functions, host))


def why_unforked(functions: Sequence[Function], footprints: Sequence[Footprint]) -> str:
    """Why some traffic goes in series, when `why_apart` has no reason."""
    writes, drops = [each.writes for each in footprints], [each.drops for each in footprints]
    disguised = _disguised(functions, writes, drops)
    speakers = _unknown_speakers(functions, disguised)
    if (
        not speakers
        or all(map(_keeps_to_the_ttl, functions, writes, strict=True))
        or _follows_readers(functions, writes, drops)
    ):
        return "this traffic cannot be forked"
    at = functions.index(speakers[0])
    remedies = [] if disguised[at] else ["an `address` on its `interfaces`"]
    if drops[at] or writes[at]:
        state = "" if footprints[at].stateful else "`stateful: true` and "
        remedies.append(f"{state}`answers: false` if it sends none")
    return (
        f"a join would take {speakers[0].name}'s own TCP and UDP for late copies, and drop them; "
        f"declare {', or '.join(remedies)}"
    )


def _disguised(
    functions: Sequence[Function], writes: Sequence[frozenset[str]], drops: list[bool]
) -> list[bool]:
    """Whose copies must not pass for its own packets, which wait for no other verdict."""
    return [
        bool(writes[at]) and (any(drops[:at] + drops[at + 1 :]) or _translates(function))
        for at, function in enumerate(functions)
    ]


def _unknown_speakers(functions: Sequence[Function], disguised: Sequence[bool]) -> list[Function]:
    """The routers whose own packets no source address shows."""
    return [
        function
        for function, hidden in zip(functions, disguised, strict=True)
        if _speaks(function) and (hidden or not function.sides.addresses)
    ]


def _follows_readers(
    functions: Sequence[Function], writes: Sequence[frozenset[str]], drops: Sequence[bool]
) -> bool:
    """The last one's own packets need no verdict, and the plug-in knows its copies by content."""
    routers = any(each.mode is Mode.ROUTED for each in functions[:-1])
    return not (routers or any(writes[:-1]) or any(drops[:-1]) or PAYLOAD in writes[-1])


def _speaks(function: Function) -> bool:
    """It is a router, and has not disclaimed packets of its own with `answers: false`."""
    said = function.declared
    disclaimed = said and said.stateful and (said.drops or said.writes) and not said.answers
    return function.mode is Mode.ROUTED and not disclaimed


def _keeps_to_the_ttl(function: Function, writes: frozenset[str]) -> bool:
    """It surely takes one off the TTL if it routes, and otherwise leaves it alone."""
    if function.behaviour and function.kind in ("iptables", "nftables"):
        return all(rule.action != Opaque() for rule in function.behaviour.rules())
    return function.mode is not Mode.ROUTED and not writes


def _like_own(space: Space, functions: Sequence[Function]) -> list[Headers]:
    """What leaves some router with the TTL that Linux gives its own packets: as it enters the
    join, and as it leaves each branch. None of it is forked, so none of it is a copy."""
    routers = list(accumulate((each.mode is Mode.ROUTED for each in functions), initial=0))
    entering = range(DEFAULT_TTL + 1, DEFAULT_TTL + 1 + routers[-1])
    return [space.having(Field.NW_TTL, *(ttl - passed for ttl in entering)) for passed in routers]


def _kept(function: Function, earlier_drops: Sequence[bool], last: bool) -> list[traffic.Network]:
    """The destinations that end at a router, where forking them would differ from the series."""
    if function.mode is not Mode.ROUTED or (last and not any(earlier_drops)):
        return []
    return [*own_addresses(function), *broadcasts(function), *traffic.UNROUTABLE]


def _translates(function: Function) -> bool:
    rules = function.behaviour.rules() if function.behaviour else ()
    return function.role == "nat" or any(isinstance(rule.action, Translate) for rule in rules)


def _within(treatment: Treatment, headers: Headers) -> list[Region]:
    return [region for region in treatment.regions if (region.headers & headers).satisfiable()]


def _footprint_writes(treatment: Treatment, headers: Headers) -> frozenset[str]:
    return frozenset().union(*(each.footprint.writes for each in _within(treatment, headers)))


def _compatible(space: Space, earlier: Treatment, later: Treatment, policy: Policy) -> Headers:
    return space.union(
        [
            first.headers & second.headers
            for first in earlier.regions
            for second in later.regions
            if first.move is None
            and second.move is None
            and not obstacle(("", first.footprint), ("", second.footprint), policy.speculate)
        ]
    )
