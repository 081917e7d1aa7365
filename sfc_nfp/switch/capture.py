"""Writes the packets at one function of a running chain as a pcap."""

import re
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import BinaryIO, NamedTuple

from nfp_analyzer.fields import Direction
from sfc_nfp.openflow.pipeline import Counter, cookie, hop_id
from sfc_nfp.openflow.tap import Gate, Point, Side
from sfc_nfp.plugin.apps import OUTPUT
from sfc_nfp.switch import bridge, natives
from sfc_nfp.switch.apply import find
from sfc_nfp.switch.client import Switch, SwitchError
from sfc_nfp.switch.record import Record
from sfc_nfp.switch.tap import Copy, Tap, tapping

WHOLE_FRAME = 65_535
_FOLLOW_SECONDS = 2
_PCAP_HEADER = struct.Struct("=IHH8xII")
_PCAP_RECORD = struct.Struct("=IIII")
_ETHERNET = 1
_GATE = re.compile(r"dl_vlan=(\d+),dl_vlan_pcp=(\d)")


@dataclass(frozen=True, slots=True)
class Request:
    chain: str
    function: str
    sides: tuple[Side, ...] = tuple(Side)
    matches: tuple[str, ...] = ("",)
    count: int | None = None
    seconds: float | None = None
    snaplen: int = WHOLE_FRAME
    rate: int = 5000


class Outcome(NamedTuple):
    written: int
    missed: int
    """Over the rate, or not read in time."""
    lapsed: bool
    """The tap was gone for a while, and what went by then is not counted."""
    cut_short: str | None


def locate(switch: Switch, request: Request) -> tuple[int, list[Point]]:
    """The chain's id, and where the function's packets can be had."""
    record = find(bridge.read(switch, lazily=True), switch, request.chain)
    if request.function not in record.functions:
        known = ", ".join(record.functions)
        raise SwitchError(f"chain {record.name} has no function {request.function}; it has {known}")
    slot = record.functions[request.function].slot
    ends = [record.functions[each].slot for each in natives.pass_ends(record, request.function)]
    points = [
        Point(hop_id(record.id, ends[way ^ (side is Side.LEAVING)], way), side)
        for way, side in product(Direction, Side)
    ]
    points += _joined(switch, record, slot)
    return record.id, [
        point._replace(match=match)
        for point, match in product(points, request.matches)
        if point.side in request.sides
    ]


def _joined(switch: Switch, record: Record, slot: int) -> Iterator[Point]:
    """A branch's copies bear the join's stamp. So take what is forked, and what is released."""
    if not record.apps:
        return
    feeding = switch.ofctl("dump-flows", f"cookie={cookie(record.id, slot, Counter.JOINED):#x}/-1")
    gates = {(int(pcp) << 12 | int(vid)) & ~OUTPUT for vid, pcp in _GATE.findall(feeding)}
    for (name, app), gate in product(record.apps.items(), gates):
        if app.base < gate < app.base + app.gate_count:
            opener, _, way = name.split("/")
            direction = Direction[way.upper()]
            hop = hop_id(record.id, slot, direction)
            first = hop_id(record.id, record.functions[opener].slot, direction)
            if hop != first:
                yield Point(hop, Side.ENTERING, gate=Gate(app.base, first))
            if gate < app.base + app.gate_count - 2:
                yield Point(hop, Side.LEAVING, gate=Gate(OUTPUT | app.base, first))


class _Pcap:
    def __init__(self, file: BinaryIO, request: Request) -> None:
        self._file, self._request = file, request
        self._epoch = time.time() - time.monotonic()
        self.written = 0
        file.write(_PCAP_HEADER.pack(0xA1B2C3D4, 2, 4, request.snaplen, _ETHERNET))
        file.flush()

    @property
    def full(self) -> bool:
        return self.written == self._request.count

    def write(self, copy: Copy) -> None:
        kept = copy.frame[: self._request.snaplen]
        stamp = divmod(int((self._epoch + copy.time) * 1e6), 1_000_000)
        self.written += 1
        self._file.write(_PCAP_RECORD.pack(*stamp, len(kept), len(copy.frame)) + kept)
        self._file.flush()


def capture(
    switch: Switch, request: Request, file: BinaryIO, started: Callable[[], None] = lambda: None
) -> Outcome:
    """Until the request's count or time is reached, the function is gone, or Ctrl-C."""
    chain, points = locate(switch, request)
    pcap, cut_short = _Pcap(file, request), None
    with tapping(switch, chain, request.rate) as tap:
        tap.aim(points)
        with suppress(KeyboardInterrupt):
            started()
            cut_short = _follow(tap, request, points, pcap)
        copies, stopped = tap.audit()
        tap.aim(())
        rest, final = tap.audit()
    _write(pcap, copies + rest)
    refused = (stopped if pcap.full else final).refused
    return Outcome(pcap.written, refused + final.missing, bool(stopped.lapses), cut_short)


def _write(pcap: _Pcap, copies: list[Copy]) -> None:
    for copy in copies:
        if not pcap.full:
            pcap.write(copy)


def _follow(tap: Tap, request: Request, points: list[Point], pcap: _Pcap) -> str | None:
    """An update may move the function."""
    end = time.monotonic() + (request.seconds or float("inf"))
    while not pcap.full and time.monotonic() < end:
        pause = min(end, time.monotonic() + _FOLLOW_SECONDS)
        while not pcap.full and (left := pause - time.monotonic()) > 0:
            if isinstance(copy := tap.next(left), Copy):
                pcap.write(copy)
        try:
            chain, now = locate(tap.switch, request)
        except SwitchError as error:
            return str(error)
        if chain != tap.place.chain:
            return f"chain {request.chain} was deleted"
        if now != points:
            tap.aim(points := now)
    return None
