"""Flows about the fragments that wait inside a function for the rest of their datagram.

One counts the fragments that enter such a function. The others time out: a *note* says that what
may wait behind a port came another way than fragments come now, and a *fence* lets no more in.
"""

from nfp_analyzer.effects import assumed_footprint
from nfp_analyzer.fields import Direction, Family
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.notation import joined, protocol_text
from sfc_nfp.openflow.pipeline import BOTH_DIRECTIONS, HOP, START, Counter, Table, transient_cookie
from sfc_nfp.openflow.program import Flow
from sfc_nfp.openflow.site import Site, timed_flow

SECONDS = {Family.IPV4: 35, Family.IPV6: 69}
"""Linux waits for 30 and 60, and its timers may be an eighth late."""


def parks(function: Function) -> bool:
    """Whether it may keep a fragment back, and pass it on once its datagram is whole."""
    if function.native or function.kind == "snort":
        return False
    footprints = (assumed_footprint(function, each) for each in Direction)
    routed = function.mode is Mode.ROUTED
    return any(each.stateful and (routed or not each.only_reads) for each in footprints)


def counted(site: Site) -> str:
    """Actions for a packet that is about to visit the function."""
    return Table.PARKED.go * parks(site.hop.function)


def write(site: Site) -> None:
    if site.hop.direction is Direction.FORWARD and parks(site.hop.function):
        for family in Family:
            match = joined(HOP.has(site.id, BOTH_DIRECTIONS), _fragments(family))
            site.add_keyless(Table.PARKED, 0, match)


def _fragments(family: Family) -> str:
    return joined(protocol_text(family), "ip_frag=yes")


def note(chain: int, port: int, family: Family, seconds: int) -> str:
    """A command for a bundle, like the rest. No packet meets this flow, since all are at a hop."""
    match = joined(HOP.has(0), f"in_port={port}", protocol_text(family))
    return f"flow add hard_timeout={seconds},{Flow(Table.PARKED, 0, match, '', _cookie(chain))}"


def fence(chain: int, slot: int, family: Family, seconds: int) -> str:
    """For both directions, since a kernel gathers a datagram from all its interfaces."""
    counter = Counter.FRAGMENTS_DROPPED
    flow = timed_flow(chain, slot, Table.VISIT, 20, seconds, _fragments(family), count=counter)
    return f"flow add {flow}"


def removal(chain: int, slot: int = START) -> str:
    """Of a function's fences, or else of the chain's notes."""
    return f"flow delete cookie={_cookie(chain, slot):#x}/-1"


def _cookie(chain: int, slot: int = START) -> int:
    return transient_cookie(chain, slot) | Counter.FRAGMENTS_DROPPED
