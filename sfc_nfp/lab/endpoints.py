"""Picks addresses for the client and the server that the chain's classifier and rules admit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from itertools import islice, product

from nfp_analyzer.behaviour import Drop, Opaque
from nfp_analyzer.fields import TCP_FLAG, Direction, Family, Field, Protocol
from nfp_analyzer.function import Interface
from nfp_analyzer.match import Match, Packet, Range, contains, fits, network_range
from nfp_analyzer.plan import Policy
from nfp_analyzer.trace import Verdict, trace
from sfc_nfp.lab.wiring import Address

_CHOICES = 6
_CLIENTS = {Family.IPV4: "10.1.0.10", Family.IPV6: "fd00:1::10"}
_SERVERS = {Family.IPV4: "198.51.100.10", Family.IPV6: "2001:db8:2::10"}
_SOURCE_PORT = 40_000


@dataclass(frozen=True, slots=True)
class Endpoints:
    client: Address
    server: Address
    target: Address
    """What the client dials: the server's address, or one that the chain translates to it."""

    @property
    def far_side(self) -> set[Address]:
        return {self.server, self.target, next_door(self.server)} - {self.client}


def address_of(family: Family, value: int) -> Address:
    return IPv4Address(value) if family is Family.IPV4 else IPv6Address(value)


def next_door(address: Address) -> Address:
    """A second host on the same side of the chain."""
    return type(address)(int(address) ^ 1)


def is_host(address: Address) -> bool:
    """Whether a router forwards packets from it and to it."""
    special = address.is_multicast or address.is_loopback or address.is_link_local
    return not (special or address.is_reserved or address.packed[0] == 0)


def choose(
    policy: Policy, family: Family, client: Address | None = None, server: Address | None = None
) -> Endpoints:
    """Of a few likely pairs, the first whose connection gets furthest. Given addresses stand."""
    matches = [each for each in _wanted(policy) if _has(each, Field.FAMILY, family)]
    own = {each.ip for function in policy.functions for each in function.sides.addresses}
    outer = [policy.functions[0].sides.ingress, policy.functions[-1].sides.egress] if own else []
    near, far = outer or ((), ())
    inside = (each.behaviour for each in policy.functions if each.native and each.behaviour)
    own |= {ip_address(e.address) for its in inside for e in its.endpoints if e.use == "listener"}
    sources = _candidates(family, family.source, matches, near, _CLIENTS[family])
    targets = _candidates(family, family.destination, matches, far, _SERVERS[family])
    clients = [client] if client else _first(each for each in sources if each not in own)
    services = _first(_services(matches))

    best, best_score = None, -1
    for source, target in product(clients, _first([server, *targets] if server else targets)):
        for protocol, port in services:
            packet = _opening(family, source, target, protocol, port)
            score, final = _fate(policy, packet)
            reached = address_of(family, final.get(family.destination, int(target)))
            usable = reached not in own and reached != source and server in (None, reached)
            if usable and score > best_score:
                best, best_score = Endpoints(source, reached, target), score
            if best and best_score == _ACCEPTED:
                return best
    fallback = server or ip_address(_SERVERS[family])
    return best or Endpoints(clients[0], fallback, fallback)


_OUTSIDE, _DROPPED, _UNDECIDED, _ACCEPTED = range(4)


def _fate(policy: Policy, packet: Packet) -> tuple[int, Packet]:
    if not any(fits(match, packet) for match in policy.classifier):
        return _OUTSIDE, packet
    way = trace(policy, packet, idle=True)
    scores = {Verdict.ACCEPT: _ACCEPTED, Verdict.DROP: _DROPPED, Verdict.UNKNOWN: _UNDECIDED}
    return scores[way.verdict], way.packet


def _opening(family: Family, source: Address, target: Address, protocol: int, port: int) -> Packet:
    return {
        Field.FAMILY: family,
        family.source: int(source),
        family.destination: int(target),
        Field.NW_PROTO: protocol,
        Field.TP_SRC: _SOURCE_PORT,
        Field.TP_DST: port,
        Field.TCP_FLAGS: TCP_FLAG["syn"] if protocol == Protocol.TCP else 0,
        Field.NW_TTL: 64,
    }


def _wanted(policy: Policy) -> Iterator[Match]:
    """The forward traffic that the chain was written for."""
    yield from policy.classifier
    for function in policy.functions:
        for rule in function.behaviour.rules() if function.behaviour else ():
            if not isinstance(rule.action, Drop | Opaque):
                yield from (m for m in rule.matches if _has(m, Field.DIRECTION, Direction.FORWARD))


def _has(match: Match, field: Field, value: int) -> bool:
    return field not in match or contains(match[field], value)


def _candidates(
    family: Family, field: Field, matches: Sequence[Match], side: Sequence[Interface], usual: str
) -> list[Address]:
    default = ip_address(usual)
    subnets = [
        network_range(each.network)
        for interface in side
        for each in interface.addresses
        if each.version == default.version and each.network.num_addresses > 2
    ]
    sets = dict.fromkeys(match.get(field, ()) for match in matches)
    named = (part for values in sets for part in values)

    def host_in(part: Range) -> Address:
        low, high = part
        if low <= int(default) <= high:
            return default
        return address_of(family, low + min(10, (high - low + 1) // 2))

    return [*_first(filter(is_host, map(host_in, (*subnets, *named)))), default]


def _services(matches: Sequence[Match]) -> Iterator[tuple[int, int]]:
    yield Protocol.TCP, 80
    yield Protocol.UDP, 53
    for match in matches:
        if Field.TP_DST in match:
            yield match[Field.NW_PROTO][0][0], match[Field.TP_DST][0][1]


def _first[T](items: Iterable[T]) -> list[T]:
    """A few distinct items from the front, and the last, which is the default."""
    distinct = list(dict.fromkeys(items))
    return [*islice(distinct[:-1], _CHOICES), *distinct[-1:]]
