"""The flows at the ends of chains, which several chains may share.

They are written for all the chains of a bridge at once. So traffic never passes straight because
its chain's program is missing, as after a restart: it enters the chain, and is dropped there.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from nfp_analyzer import traffic
from nfp_analyzer.fields import Direction
from nfp_analyzer.match import both
from nfp_analyzer.notation import joined, spell_matches
from nfp_analyzer.plan import Claim
from sfc_nfp.openflow.pipeline import (
    BOTH_DIRECTIONS,
    FURTHER_TAG,
    HOP,
    SHARED,
    START,
    Counter,
    Table,
    cookie,
    hop_id,
    transient_cookie,
)
from sfc_nfp.openflow.program import Flow
from sfc_nfp.plugin.apps import control_flow

_LINK, _OWN, _AMBIGUOUS, _RELATED, _STRAIGHT = 500, 400, 300, 200, 10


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

    @property
    def enter(self) -> str:
        return joined(HOP.set(hop_id(self.chain, START, self.direction)), Table.ONWARD.go)


def closing_flow(chain: int, seconds: int) -> str:
    """Drops what enters the chain at either end, for at most so long."""
    start = HOP.has(hop_id(chain, START, Direction.FORWARD), BOTH_DIRECTIONS)
    flow = Flow(Table.ONWARD, 100, start, "", transient_cookie(chain, START))
    return f"hard_timeout={seconds},{flow}"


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
    for port, sharing in by_port.items():
        for priority, match, actions, count in _port(sharing):
            entering = joined(f"in_port={port}", match)
            flows.append(
                Flow(Table.PORTS, priority, entering, actions, cookie(SHARED, counter=count))
            )
    return flows


def _port(ends: Sequence[End]) -> Iterator[tuple[int, str, str, Counter]]:
    far_ports = sorted({end.far_port for end in ends if end.far_port})
    straight = joined(*(f"output:{port}" for port in far_ports))
    yield _STRAIGHT, "", straight, Counter.UNCLASSIFIED
    if any(end.routed for end in ends):
        each = joined(*(f"clone({end.enter})" for end in ends))
        for match in ("arp", *spell_matches(traffic.NEIGHBOUR_DISCOVERY)):
            yield _LINK, match, each, Counter.NONE
    claiming = [end for end in ends if end.claim.own]
    # An IP packet may hide there, which no classifier can see.
    for match in FURTHER_TAG if claiming else ():
        if len(claiming) == 1:
            yield _LINK, match, claiming[0].enter, Counter.NONE
        else:
            yield _LINK, match, "", Counter.AMBIGUOUS
    for end in claiming:
        for priority, matches in ((_OWN, end.claim.own), (_RELATED, end.claim.related)):
            for match in spell_matches(matches):
                yield priority, match, end.enter, Counter.NONE
    # Through one chain, such a packet would get past the functions of the other.
    pairs = combinations([end.claim.related for end in claiming if end.claim.related], 2)
    for match in spell_matches(each for first, second in pairs for each in both(first, second)):
        yield _AMBIGUOUS, match, "", Counter.AMBIGUOUS
