"""Compares two runs of the same conversations.

Only two things may differ, and each must differ in the same way throughout its conversation:
a port that a NAT was free to choose, and the IP ID or flow label of a packet that a function made.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from itertools import zip_longest
from typing import TypeAlias

from nfp_analyzer.behaviour import Translate
from nfp_analyzer.fields import Direction
from nfp_analyzer.match import Range
from nfp_analyzer.plan import Policy
from sfc_nfp.lab.ids import Alert
from sfc_nfp.lab.verify.packets import Header, Slot
from sfc_nfp.lab.verify.player import Arrival, Run, Transcript
from sfc_nfp.lab.wiring import Address

_Choices: TypeAlias = dict[tuple[object, ...], int]
"""What one run chose, for each thing that the other chose."""
_ANY: Range = (0, 1 << 128)


@dataclass(frozen=True, slots=True)
class Difference:
    kind: str
    """missing, extra, changed or reordered."""
    conversation: int
    direction: Direction
    serial: Arrival | None
    planned: Arrival | None


class Freedom:
    """The ports that the chain's NATs may choose."""

    def __init__(self, policy: Policy) -> None:
        behaviours = filter(None, (function.behaviour for function in policy.functions))
        actions = {rule.action for behaviour in behaviours for rule in behaviour.rules()}
        self._translations = [each for each in actions if isinstance(each, Translate)]

    def allows(self, address: Address, ports: tuple[int, int], *, was_kept: bool) -> bool:
        """`was_kept`: the serial chain left the port as it was sent, so it was not taken."""
        for each in self._translations:
            (first, last), (low, high) = each.addresses or _ANY, each.ports or _ANY
            if not (first <= int(address) <= last and low <= min(ports) <= max(ports) <= high):
                continue
            if each.ports or each.random or (each.source and not was_kept):
                return True
        return False


class Comparison:
    def __init__(
        self, serial: Run, planned: Run, freedom: Freedom, may_be_lost: Container[int] = ()
    ) -> None:
        """The conversations in `may_be_lost` may miss packets, but not gain or change any."""
        self._freedom = freedom
        self._ports: _Choices = {}
        self.differences = [
            difference
            for number, pair in enumerate(zip(serial.transcripts, planned.transcripts, strict=True))
            for difference in self._conversation(number, *pair)
            if difference.planned or number not in may_be_lost
        ]
        expected = Counter(map(self._without_free_ports, serial.alerts))
        found = Counter(self._without_free_ports(self._as_serial(each)) for each in planned.alerts)
        self.missing_alerts = expected - found
        self.extra_alerts = found - expected

    def _conversation(
        self, number: int, serial: Transcript, planned: Transcript
    ) -> Iterator[Difference]:
        if serial.arrivals == planned.arrivals:
            return
        matcher = _Matcher(serial, self._freedom)
        for direction in Direction:
            expected = dict(enumerate(serial.arrivals[direction]))
            turns = _turns(serial.arrivals[direction])
            extra, latest = [], -1
            for arrival in planned.arrivals[direction]:
                place = next(
                    (i for i, each in expected.items() if matcher.same(each, arrival)), None
                )
                if place is None:
                    extra.append(arrival)
                    continue
                twin = expected.pop(place)
                if turns[place] < latest and number:
                    yield Difference("reordered", number, direction, twin, arrival)
                latest = max(latest, turns[place])
            for before, after in zip_longest(expected.values(), extra):
                kind = "changed" if before and after else "missing" if before else "extra"
                yield Difference(kind, number, direction, before, after)
        self._ports |= matcher.to_serial

    def _as_serial(self, alert: Alert) -> Alert:
        def port(address: str, planned: int) -> int:
            return self._ports.get((address, planned), planned)

        return _with_ports(alert, port)

    def _without_free_ports(self, alert: Alert) -> Alert:
        """A packet that was dropped after the IDS left no record of the port that a NAT drew."""

        def port(address: str, number: int) -> int:
            drawn = address and self._freedom.allows(
                ip_address(address), (number, number), was_kept=True
            )
            return 0 if drawn else number

        return _with_ports(alert, port)


def _with_ports(alert: Alert, port: Callable[[str, int], int]) -> Alert:
    return alert._replace(
        source_port=port(alert.source, alert.source_port),
        destination_port=port(alert.destination, alert.destination_port),
    )


def _turns(arrivals: list[Arrival]) -> list[int]:
    """Each packet's place in the order. The fragments of a datagram share one.

    The switch batches first and later fragments apart, so not even the serial chain orders them.
    """
    firsts: dict[int, int] = {}
    turns = list(range(len(arrivals)))
    for place, arrival in enumerate(arrivals):
        with suppress(ValueError):
            header = Header(arrival.data)
            if header.offset or header.more:
                turns[place] = firsts.setdefault(header.idents[-1].read(header.data), place)
    return turns


class _Matcher:
    """Tells whether two packets of one conversation are the same but for what may differ."""

    def __init__(self, serial: Transcript, freedom: Freedom) -> None:
        self._freedom, self._idents = freedom, serial.idents
        opening = Header(serial.sent[0]).flow if serial.sent else None
        self._sent_ports = (opening.source_port, opening.destination_port) if opening else ()
        self.to_serial: _Choices = {}
        self._to_planned: _Choices = {}

    def same(self, serial: Arrival, planned: Arrival) -> bool:
        if serial.fault != planned.fault or len(serial.data) != len(planned.data):
            return False
        try:
            header = Header(serial.data)
        except ValueError:
            return serial == planned
        data, to_serial, to_planned = planned.data, dict(self.to_serial), dict(self._to_planned)
        for slot, scope, may_differ in self._slots(header, planned.data):
            old, new = slot.read(serial.data), slot.read(planned.data)
            if old != new and not may_differ:
                return False
            if scope is not None:
                # One choice stands for one other: two hosts that a NAT kept apart must stay apart.
                if to_serial.setdefault((scope, new), old) != old:
                    return False
                if to_planned.setdefault((scope, old), new) != new:
                    return False
            data = slot.write(data, old)
        if data != serial.data:
            return False
        self.to_serial, self._to_planned = to_serial, to_planned
        return True

    def _slots(self, header: Header, planned: bytes) -> Iterator[tuple[Slot, str | None, bool]]:
        """Each place that might differ, what its choices are tied to, and whether it may."""
        is_fragment = bool(header.offset or header.more)
        for slot in header.idents:
            ties_fragments = is_fragment and slot is header.idents[-1]
            made_by_function = slot.read(header.data) not in self._idents
            yield slot, "fragments" if ties_fragments else None, made_by_function
        for part in filter(None, (header, header.quoted)):
            ends: dict[Slot, list[Address]] = {}
            for slot, address in zip(part.ports, (part.source, part.destination), strict=False):
                ends.setdefault(slot, []).append(address)
            for slot, addresses in ends.items():
                ports = slot.read(header.data), slot.read(planned)
                kept = ports[0] in self._sent_ports
                free = [a for a in addresses if self._freedom.allows(a, ports, was_kept=kept)]
                yield slot, str((free or addresses)[0]), bool(free)
