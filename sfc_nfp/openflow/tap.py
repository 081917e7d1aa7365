"""The flows of a tap, which lie above a chain's program and change nothing that it does."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from nfp_analyzer.notation import joined
from sfc_nfp.openflow.pipeline import GATE, HOP, Fact, Register, Table, transient_cookie
from sfc_nfp.plugin.apps import vlan_tci

TAPS = 8
"""Of one chain, at once."""
_SEEN = Register("reg15")
"""A bit for each tap and table that has had the packet at this hop. In a copy, its label."""
_TABLES = (Table.DISPATCH, Table.ONWARD, Table.RECEIVED)
_ASIDE = 60
"""The table of what taps call. _SEEN then holds a tap's number, or that and a label."""
_LABEL_BITS = 24
DRY_RUN = 1 << _LABEL_BITS
"""Marks a stamp taken just before another, which shows how long one takes."""
_APART = "set_field:0->in_port,output(port=0,max_len=64)"
"""Outputs nothing. Without an action that cannot be undone, such as a cut, the switch makes no real
clone, and a meter in a table that the clone calls would drop the packet itself."""
_FIRST_PRIORITY, _FIRST_SLOT, _FIRST_ID, _STAMPS = 65_520, 96, 0x8000, 0x4000


class Side(IntEnum):
    ENTERING = 0
    LEAVING = 1


class Place(NamedTuple):
    """One of a chain's taps."""

    chain: int
    number: int

    @property
    def id(self) -> int:
        """Of its controller, its IPFIX collector set, and the meter of its copies."""
        return _FIRST_ID + self.chain * TAPS + self.number

    @property
    def meters(self) -> tuple[int, int]:
        """Of its copies, and of its stamps."""
        return self.id, self.id + _STAMPS

    @property
    def cookie(self) -> int:
        return transient_cookie(self.chain, _FIRST_SLOT + self.number)


class Gate(NamedTuple):
    """A join's fork or release, and the hop whose flows use it."""

    number: int
    hop: int


class Point(NamedTuple):
    hop: int
    side: Side
    match: str = ""
    gate: Gate | None = None
    """For the packets that a join takes past this side of the hop."""


def read_label(label: int) -> tuple[int, Side]:
    return (label & ~DRY_RUN) >> 1, Side(label & 1)


def write(place: Place, points: Iterable[Point], seconds: int, *, stamped: bool) -> Iterator[str]:
    def flow(table: int, match: str, *actions: str) -> str:
        head = f"cookie={place.cookie:#x},table={table},priority={_FIRST_PRIORITY + place.number}"
        life = f"hard_timeout={seconds},send_flow_rem"
        return joined(head, life, match, f"actions={joined(*actions)}")

    def above(table: Table, match: str, before: str = "", after: str = "") -> str:
        bit = 1 << _TABLES.index(table) * TAPS + place.number
        unseen = joined(_SEEN.has(0, bit), match)
        return flow(table.value, unseen, before, _SEEN.set(bit, bit), table.go, after)

    for point in points:
        copy, here = _copy(place, point, stamped), joined(HOP.has(point.hop), point.match)
        if stamped:
            yield flow(_ASIDE, _SEEN.has(_stamping(place, point)), *_stamps(place, point))
        if point.gate is None and point.side is Side.ENTERING:
            yield above(Table.DISPATCH, here, f"clone({copy})")
        elif point.gate is None:
            yield above(Table.ONWARD, joined(here, Fact.PROXY.fails), f"clone({copy})")
        elif point.side is Side.LEAVING:
            released = joined(GATE.has(point.gate.number), point.match)
            yield above(Table.RECEIVED, released, f"clone({copy})")
        else:
            # Only the program knows which packets it forks, and it leaves them tagged.
            opener = HOP.has(point.gate.hop)
            look = f"clone({_SEEN.set(place.number)},resubmit(,{_ASIDE}))"
            yield above(Table.DISPATCH, joined(opener, point.match), after=look)
            forked = joined(opener, f"in_port=0,vlan_tci={vlan_tci(point.gate.number):#x}")
            yield flow(_ASIDE, joined(forked, _SEEN.has(place.number)), f"clone(pop_vlan,{copy})")


def _label(point: Point) -> int:
    return point.hop << 1 | point.side


def _stamping(place: Place, point: Point) -> int:
    return place.number << _LABEL_BITS | _label(point)


def _stamps(place: Place, point: Point) -> Iterator[str]:
    yield f"meter:{place.meters[1]}"
    for flag in (DRY_RUN, 0) if point.side is Side.ENTERING else (0,):
        whose = f"collector_set_id={place.id},obs_point_id={flag | _label(point)}"
        yield f"sample(probability=65535,{whose})"


def _copy(place: Place, point: Point, stamped: bool) -> str:
    send = joined(_SEEN.set(_label(point)), f"controller(id={place.id},meter_id={place.id})")
    stamp = f"clone({_SEEN.set(_stamping(place, point))},resubmit(,{_ASIDE}),{_APART})" * stamped
    # The time that sending takes is to fall outside the two stamps.
    return joined(send, stamp) if point.side is Side.ENTERING else joined(stamp, send)
