"""Packets aimed at a chain's rules: inside each match, and on both sides of each of its edges."""

from collections.abc import Iterator, Mapping
from random import Random

from nfp_analyzer.fields import PORT_PROTOCOLS, Direction, Family, Field, Protocol
from nfp_analyzer.match import Match, Packet, contains
from nfp_analyzer.plan import Policy
from sfc_nfp.lab.endpoints import Endpoints
from sfc_nfp.lab.programs import PROGRAMS, addresses_of, endpoints_of

_USUAL_PORT = {Protocol.TCP: 80, Protocol.UDP: 53}
_NOT_IN_THE_PACKET = (Field.DIRECTION, Field.FAMILY, Field.CT_STATE, Field.FRAGMENT)
_TRANSPORT = (Field.TP_SRC, Field.TP_DST, Field.TCP_FLAGS, Field.ICMP_TYPE, Field.ICMP_CODE)
_RANGES_EACH = 4
_TIMESTAMP_REQUEST = 13
# An IPv6 packet with one of these as its protocol would not hold the header that it announces.
_EXTENSION_HEADERS = (0, 43, 44, 51, 60)


class Aims:
    """The packets leave out the fields on which no match has a view."""

    def __init__(self, policy: Policy, ends: Mapping[Family, Endpoints], random: Random) -> None:
        self._ends, self._random = ends, random
        self._own = [each.ip for function in policy.functions for each in function.sides.addresses]
        run = [each for each in policy.functions if each.kind in (*PROGRAMS, "l7-balancer")]
        self._listeners = [each for function in run for each in endpoints_of(function, "listener")]
        self._listening = {int(each.ip) for function in run for each in function.sides.addresses}
        self._listening |= {int(each) for f in run for each in addresses_of(f, "listener")}

    def between_ends(self, family: Family, direction: Direction) -> list[dict[Field, int]]:
        """From one end to the other; and from the server to each function, which may be a NAT."""
        ends = self._ends[family]
        pairs = [(ends.client, ends.target)]
        if direction is Direction.REVERSE:
            own = (each for each in self._own if Family.of(each.version) is family)
            pairs = [(ends.server, each) for each in (ends.client, *own)]
        fixed = {Field.DIRECTION: int(direction), Field.FAMILY: int(family)}
        return [
            fixed | {family.source: int(source), family.destination: int(destination)}
            for source, destination in pairs
        ]

    def inside(self, match: Match) -> Iterator[Packet]:
        """A later function sees addresses after NAT, so the ends' own are tried as well."""
        for family in _allowed(match, Field.FAMILY, tuple(Family)):
            for direction in _allowed(match, Field.DIRECTION, tuple(Direction)):
                pairs = self.between_ends(Family(family), Direction(direction))
                for service in self._services(match, Family(family)):
                    fitting = (pair for pair in pairs if _holds(match, pair))
                    yield pairs[0] | service
                    yield self._moved_into(match, next(fitting, pairs[0]), pairs) | service
                    if direction == Direction.REVERSE and len(pairs) > 1:
                        yield self._random.choice(pairs[1:]) | service

    def edges(self, match: Match, packet: Packet) -> Iterator[Packet]:
        for field, values in match.items():
            if field in _NOT_IN_THE_PACKET or not _holds(match, packet):
                continue
            lost = _TRANSPORT if field is Field.NW_PROTO else ()
            rest = {each: value for each, value in packet.items() if each not in lost}
            for low, high in self._random.sample(values, min(len(values), _RANGES_EACH)):
                for value in (low - 1, low, high, high + 1):
                    if 0 <= value <= field.top and _is_sendable(field, value):
                        yield {**rest, field: value}

    def is_repeatable(self, packet: Packet) -> bool:
        """A function answers a timestamp request with its clock, and a listener with chance."""
        family = Family(packet[Field.FAMILY])
        if packet.get(family.destination) in self._listening and any(
            Protocol[str(each.protocol).upper()] == packet.get(Field.NW_PROTO)
            and contains((each.ports or (0, Field.TP_DST.top),), packet.get(Field.TP_DST, 0))
            for each in self._listeners
        ):
            return False
        asks_time = packet.get(Field.ICMP_TYPE) == _TIMESTAMP_REQUEST
        return not (asks_time and packet.get(Field.NW_DST, -1) in map(int, self._own))

    def _services(self, match: Match, family: Family) -> Iterator[dict[Field, int]]:
        usual = _allowed(match, Field.NW_PROTO, (Protocol.TCP, Protocol.UDP, family.icmp))
        for protocol in usual or [match[Field.NW_PROTO][0][0]]:
            if not _is_sendable(Field.NW_PROTO, protocol):
                continue
            service = {Field.NW_PROTO: int(protocol)}
            if protocol in PORT_PROTOCOLS:
                service[Field.TP_DST] = _USUAL_PORT.get(Protocol(protocol), 9)
            for field, values in match.items():
                skipped = (*_NOT_IN_THE_PACKET, Field.NW_PROTO, family.source, family.destination)
                if field not in skipped and not contains(values, service.get(field, -1)):
                    service[field] = self._random.randint(*self._random.choice(values))
            yield service

    def _moved_into(
        self, match: Match, pair: dict[Field, int], pairs: list[dict[Field, int]]
    ) -> dict[Field, int]:
        moved = dict(pair)
        for field in pair.keys() & match.keys():
            known = (each[field] for each in pairs if contains(match[field], each[field]))
            if not contains(match[field], pair[field]):
                low, high = match[field][0]
                moved[field] = next(known, (low + high) // 2)
        return moved


def _allowed(match: Match, field: Field, choices: tuple[int, ...]) -> list[int]:
    return [each for each in choices if field not in match or contains(match[field], each)]


def _holds(match: Match, packet: Packet) -> bool:
    return all(contains(match[field], value) for field, value in packet.items() if field in match)


def _is_sendable(field: Field, value: int) -> bool:
    return field is not Field.NW_PROTO or value not in _EXTENSION_HEADERS
