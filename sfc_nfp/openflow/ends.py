"""The flows at the ends of chains, which several chains may share.

They are written for all the chains of a bridge at once. So traffic never passes straight because
its chain's program is missing, as after a restart: it enters the chain, and is dropped there.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from nfp_analyzer import traffic
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction
from nfp_analyzer.function import Mode
from nfp_analyzer.match import Match, both
from nfp_analyzer.notation import joined, spell_matches
from nfp_analyzer.overlaps import overlaps
from nfp_analyzer.plan import Claim, Policy
from sfc_nfp.openflow.pipeline import (
    FURTHER_TAG,
    HOP,
    MAX_CHAINS,
    SHARED,
    START,
    Counter,
    Table,
    cookie,
    hop_id,
)
from sfc_nfp.openflow.program import Flow
from sfc_nfp.plugin.apps import control_flow

MAX_ROUTERS = 64
"""How many chains get a copy of one frame. The switch allows a packet 4,096 table lookups."""

_ASKED, _OWN_LINK, _LINK, _OWN = 520, 510, 500, 400
_AMBIGUOUS, _CONTESTED, _RELATED, _NOTICE, _STRAIGHT = 300, 250, 200, 100, 10
_Entry = tuple[int, str, str, Counter]


@dataclass(frozen=True, slots=True)
class End:
    chain: int
    direction: Direction
    port: int
    far_port: int | None
    """None if it has left the bridge."""
    claim: Claim
    routed: bool
    """A function of the chain has addresses, which its neighbours must be able to resolve."""
    resolution: tuple[str, ...] = ()
    """As `resolution` gives it."""
    start: int = START
    """The slot of the hop that stands at it."""

    @property
    def enter(self) -> str:
        return joined(HOP.set(hop_id(self.chain, self.start, self.direction)), Table.ONWARD.go)


def resolution(policy: Policy, direction: Direction) -> tuple[str, ...]:
    """The ARP and neighbour discovery meant for the router nearest to an end; empty if unknown."""
    if policy.graph:
        return ()
    line = policy.functions[:: 1 if direction is Direction.FORWARD else -1]
    router = next((each for each in line if each.mode is Mode.ROUTED), None)
    matches = []
    for interface in router.sides.entering(direction) if router else ():
        if not interface.addresses:
            return ()
        for address in interface.addresses:
            if address.version == 4:
                matches.append(f"arp,arp_tpa={address.ip}")
            elif interface.mac:
                # It asks from its link-local address, so only the MAC tells whose an answer is.
                matches.append(f"icmp6,icmp_type=135,icmp_code=0,nd_target={address.ip}")
                matches.append(f"icmp6,icmp_type=136,dl_dst={interface.mac}")
            else:
                return ()
    return tuple(dict.fromkeys(matches))


def shared_flows(ends: Sequence[End], ring: int | None) -> list[Flow]:
    """What depends on all the chains of a bridge, or on none."""
    if not ends:
        return []
    flows = [Flow(Table.PORTS, 0, "", "", cookie(SHARED))]
    if ring is not None:
        match, actions = control_flow(ring).split(",actions=")
        flows.append(Flow(Table.PORTS, 100, match, actions, cookie(SHARED)))
    by_port: dict[int, list[End]] = defaultdict(list)
    for end in ends:
        by_port[end.port].append(end)
    cookies = {count: cookie(SHARED, counter=count) for count in Counter}
    for port, sharing in by_port.items():
        head = f"in_port={port}"
        flows += [
            Flow(Table.PORTS, priority, f"{head},{match}".rstrip(","), actions, cookies[count])
            for priority, match, actions, count in _port(sharing)
        ]
    return flows


def _port(ends: Sequence[End]) -> Iterator[_Entry]:
    yield _STRAIGHT, "", _straight(ends), Counter.UNCLASSIFIED
    if any(end.routed for end in ends):
        yield from _link(ends)
    claiming = [end for end in ends if end.claim.own]
    # An IP packet may hide there, which no classifier can see.
    for match in FURTHER_TAG if claiming else ():
        if len(claiming) == 1:
            yield _LINK, match, claiming[0].enter, Counter.NONE
        else:
            yield _LINK, match, "", Counter.AMBIGUOUS
    for end in claiming:
        enter = end.enter
        yield from ((_OWN, match, enter, Counter.NONE) for match in spell_matches(end.claim.own))
    yield from _related(claiming)


def _straight(ends: Iterable[End]) -> str:
    return joined(*(f"output:{port}" for port in sorted({end.far_port or 0 for end in ends} - {0})))


def _related(ends: Sequence[End]) -> Iterator[_Entry]:
    """What two chains may own is dropped: through one, it would get past the other's functions.

    A flow for each pair of chains would be too many. But two chains' numbers differ in some bit, so
    one conjunction for each bit, of the chains that have it set and the others, finds every pair.
    """
    # Many chains have the very same matches, which are then spelled and compared only once.
    equal: dict[object, tuple[Match, int]] = {}
    for end in ends:
        for match in end.claim.related:
            key = frozenset(match.items())
            equal[key] = match, SHARED if key in equal else end.chain
    matches: dict[int, list[Match]] = defaultdict(list)
    for match, chain in equal.values():
        matches[chain].append(match)
    takers: dict[str, int] = {}
    for chain, listed in matches.items():
        takers |= {text: SHARED if text in takers else chain for text in spell_matches(listed)}
    enter = {end.chain: end.enter for end in ends if end.chain in matches}
    for text, chain in takers.items():
        if chain == SHARED:
            yield _AMBIGUOUS, text, "", Counter.AMBIGUOUS
        else:
            yield _RELATED, text, enter[chain], Counter.NONE
    texts = spell_matches(found.match for found in overlaps([*matches.values()]))
    contested = {text: takers[text] for text in texts if takers[text] != SHARED}
    bits = range(MAX_CHAINS.bit_length() if contested else 0)
    for text, chain in contested.items():
        clauses = (f"conjunction({bit + 1},{(chain >> bit & 1) + 1}/2)" for bit in bits)
        yield _CONTESTED, text, joined(*clauses), Counter.NONE
    yield from ((_CONTESTED, f"conj_id={bit + 1}", "", Counter.AMBIGUOUS) for bit in bits)


def _link(ends: Sequence[End]) -> Iterator[_Entry]:
    """Routers get copies of what the link says, since they pass none of it on.

    A chain without a router would pass it on, so it gets only what its classifier names.
    """
    routers = [end for end in ends if end.routed]
    if len(routers) > MAX_ROUTERS:
        asked: dict[str, list[End]] = defaultdict(list)
        for end in routers:
            for match in end.resolution:
                asked[match].append(end)
        yield from ((_ASKED, match, _copies(each), Counter.NONE) for match, each in asked.items())
        routers = [end for end in routers if not end.resolution]
    copies = _copies(routers)
    unowned = joined(copies, _straight(end for end in ends if not end.routed))
    for match in ("arp", *spell_matches(traffic.ADDRESS_RESOLUTION)):
        yield _LINK, match, unowned, Counter.NONE
    for match in spell_matches(traffic.LINK_NOTICES):
        yield _NOTICE, match, unowned, Counter.NONE
    copied = {end.chain for end in routers}
    for end in ends:
        actions = copies if end.chain in copied else joined(copies, end.enter)
        if actions != unowned:
            for match in spell_matches(both(end.claim.own, traffic.ADDRESS_RESOLUTION)):
                yield _OWN_LINK, match, actions, Counter.NONE


def _copies(ends: Sequence[End]) -> str:
    if len(ends) > MAX_ROUTERS:
        raise InputError(
            f"at most {MAX_ROUTERS} chains with a routed function can share OpenFlow port "
            f"{ends[0].port}, unless each gives that function an `address` of its own in "
            "`interfaces`, and for IPv6 a `mac`"
        )
    return joined(*(f"clone({end.enter})" for end in ends))
