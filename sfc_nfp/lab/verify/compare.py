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

from nfp_analyzer.behaviour import Translate
from nfp_analyzer.fields import Direction, Field
from nfp_analyzer.match import Range, contains
from nfp_analyzer.plan import Policy
from sfc_nfp.lab.ids import Alert
from sfc_nfp.lab.verify.packets import Header, Slot
from sfc_nfp.lab.verify.player import Arrival, Run, Transcript
from sfc_nfp.lab.wiring import Address

type _Choices = dict[tuple[object, ...], int]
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
        translations = {
            (function.name, rule.action, match.get(Field.NW_PROTO, (_ANY,)))
            for function in policy.functions
            for rule in (function.behaviour.rules() if function.behaviour else ())
            if isinstance(rule.action, Translate)
            for match in rule.matches
        }
        self._translates = bool(translations)
        # A port that one NAT drew stays on the packet when another changes its address.
        self._draws = {
            (seen.addresses or _ANY, protocols, drawn.ports or _ANY)
            for name, drawn, protocols in translations
            if drawn.ports or drawn.random
            for other, seen, _ in translations
            if seen == drawn or (other != name and seen.source == drawn.source)
        }

    def ranges(self, address: Address, port: int, protocol: int | None = None) -> list[Range]:
        """Those from which a rule may have drawn the port."""
        return [
            ports
            for addresses, protocols, ports in self._draws
            if contains((addresses,), int(address)) and contains((ports,), port)
            if protocol is None or contains(protocols, protocol)
        ]

    def allows(
        self, address: Address, protocol: int, serial: int, planned: int, *, was_taken: bool
    ) -> bool:
        """`was_taken`: it is the opener's port, and one of the two runs found it in use.

        Any NAT moves such a port out of another connection's way, even where no rule matches.
        """
        if ranges := self.ranges(address, serial, protocol):
            return any(low <= planned <= high for low, high in ranges)
        return was_taken and self._translates


class Comparison:
    def __init__(
        self, serial: Run, planned: Run, freedom: Freedom, may_be_lost: Container[int] = ()
    ) -> None:
        """The conversations in `may_be_lost` may miss packets, but not gain or change any."""
        self._freedom = freedom
        self._ports: _Choices = {}
        self._moved_to: set[tuple[object, ...]] = set()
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
        matcher = _Matcher(serial, self._freedom, self._moved_to)
        for direction in Direction:
            expected = dict(enumerate(serial.arrivals[direction]))
            turns = _turns(serial.arrivals[direction])
            extra, latest = [], -1
            for arrival in planned.arrivals[direction]:
                place = next(
                    (i for i, each in expected.items() if matcher.same(each, arrival, direction)),
                    None,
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
        self._moved_to |= {chosen for chosen, old in matcher.to_serial.items() if chosen[1] != old}

    def _as_serial(self, alert: Alert) -> Alert:
        def port(address: str, planned: int) -> int:
            return self._ports.get((address, planned), planned)

        return _with_ports(alert, port)

    def _without_free_ports(self, alert: Alert) -> Alert:
        """A packet that was dropped after the IDS left no record of the port that a NAT drew."""

        def port(address: str, number: int) -> int:
            drawn = address and self._freedom.ranges(ip_address(address), number)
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

    def __init__(
        self, serial: Transcript, freedom: Freedom, moved_to: Container[tuple[object, ...]]
    ) -> None:
        """`moved_to` has the addresses and ports to which the plan moved other connections."""
        self._freedom, self._idents, self._moved_to = freedom, serial.idents, moved_to
        self._opening = serial.opening
        self._sent_port = Header(serial.sent[0]).flow.source_port if serial.sent else None
        self.to_serial: _Choices = {}
        self._to_planned: _Choices = {}

    def same(self, serial: Arrival, planned: Arrival, direction: Direction) -> bool:
        if serial[1:] != planned[1:] or len(serial.data) != len(planned.data):
            return False
        try:
            header = Header(serial.data)
        except ValueError:
            return serial == planned
        data, to_serial, to_planned = planned.data, dict(self.to_serial), dict(self._to_planned)
        for slot, scope, may_differ in self._slots(
            header, planned.data, direction is self._opening
        ):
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

    def _slots(
        self, header: Header, planned: bytes, outbound: bool
    ) -> Iterator[tuple[Slot, str | None, bool]]:
        """Each place that might differ, what its choices are tied to, and whether it may.

        An `outbound` packet travels away from the opener.
        """
        is_fragment = bool(header.offset or header.more)
        for slot in header.idents:
            ties_fragments = is_fragment and slot is header.idents[-1]
            made_by_function = slot.read(header.data) not in self._idents
            yield slot, "fragments" if ties_fragments else None, made_by_function
        for part, from_opener in ((header, outbound), (header.quoted, not outbound)):
            if part is None or not part.ports:
                continue
            ends = list(zip(part.ports, (part.source, part.destination), strict=True))
            opener, responder = ends if from_opener else ends[::-1]
            # An echo's identifier belongs to its opener alone.
            for slot, address in [opener] if opener[0] == responder[0] else ends:
                old, new = slot.read(header.data), slot.read(planned)
                in_use = old != self._sent_port or (str(address), old) in self._moved_to
                taken = slot == opener[0] and in_use
                yield (
                    slot,
                    str(address),
                    self._freedom.allows(address, part.protocol, old, new, was_taken=taken),
                )
