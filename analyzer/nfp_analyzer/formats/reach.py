"""The traffic that a proxy or a VPN touches, gathered from the lines of its configuration.

Traffic outside the result may be taken off the function's path. So whatever a file leaves open,
such as a host name or a script, widens the result and never narrows it.
"""

import re
from collections.abc import Iterable
from ipaddress import IPv6Address, ip_network
from typing import NamedTuple

from nfp_analyzer.behaviour import Accept, Behaviour, Endpoint, Opaque, Rule, Table
from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import FIVE_TUPLE, Family, Field, Protocol
from nfp_analyzer.footprint import Footprint
from nfp_analyzer.literals import parse_address
from nfp_analyzer.match import Match, Range, network_range, one_of

ANY = "*"
TCP, UDP = "tcp", "udp"
DNS_PORT = 53
MAX_RULES = 20_000

_HOST_NAME = re.compile(r"(?![0-9.]+$)[\w.-]{1,253}", re.ASCII)


class Line(NamedTuple):
    origin: Origin
    text: str


class Reach:
    """Each method raises ValueError for a bad address."""

    def __init__(self) -> None:
        self.endpoints: dict[Endpoint, None] = {}
        self._rules: list[Rule] = []
        self._own: list[Match] = []
        self._resolves = False

    def socket(
        self,
        line: Line,
        use: str,
        protocol: str,
        host: str,
        ports: Range | None,
        doubt: str | None = None,
    ) -> None:
        """One end of a connection, with the packets to it and from it. No ports means any."""
        ends, doubts = _ends(host), [doubt] if doubt else []
        if host != ANY and not is_address(host):
            doubts.append(f"the address of {host}")
            self._look_up(line)
        elif use == "listener" and len(ends[0]) < 2:
            doubts.append("whether the packet is for the function itself")
        elif use != "listener":
            doubts.append("whether the connection is the function's own")
        else:
            # The address is the function's, so it forwards nothing that is sent there.
            self._own += ends
        transport = {Field.NW_PROTO: one_of(Protocol[protocol.upper()])}
        matches = [
            {**end, **transport, **({port: (ports,)} if ports else {})}
            for end, port in zip(ends, (Field.TP_DST, Field.TP_SRC), strict=True)
        ]
        self._add(line, matches, doubts)
        self.endpoints[Endpoint(line.origin, use, host, protocol, ports)] = None

    def network(self, line: Line, prefix: str, *, wrapped: bool) -> None:
        """A network behind a tunnel if `wrapped`, else one that the far end is sent to."""
        network = ip_network(prefix, strict=False)
        family, addresses = Family.of(network.version), (network_range(network),)
        to, back = (
            {Field.FAMILY: one_of(family)} | ({field: addresses} if network.prefixlen else {})
            for field in (family.destination, family.source)
        )
        if wrapped:
            self._add(line, [to], [])
        self._add(line, [back] if wrapped else [to, back], ["whether it comes from the tunnel"])
        use = "network" if wrapped else "pushed"
        self.endpoints[Endpoint(line.origin, use, str(network))] = None

    def widen(self, line: Line, doubt: str, *protocols: str) -> None:
        """It may touch any traffic of these protocols; with none, any at all."""
        numbers = one_of(*(Protocol[each.upper()] for each in protocols))
        self._add(line, [{Field.NW_PROTO: numbers} if protocols else {}], [doubt])

    def behaviour(self, kind: str, role: str, file: str) -> Behaviour:
        policy = Rule(Origin(file), "it forwards what it does not touch", ({},), Accept())
        table = Table("traffic", None, "traffic", {"traffic": tuple(self._rules)}, policy)
        return Behaviour(
            kind,
            role,
            len({rule.origin for rule in self._rules}),
            frozenset(Family),
            (table,),
            Footprint(FIVE_TUPLE, stateful=True),
            touches=_distinct([*(m for rule in self._rules for m in rule.matches), *self._own]),
            endpoints=tuple(self.endpoints),
        )

    def _look_up(self, line: Line) -> None:
        if not self._resolves:
            self._resolves = True
            transport = {Field.NW_PROTO: one_of(Protocol.TCP, Protocol.UDP)}
            queries = [transport | {end: one_of(DNS_PORT)} for end in (Field.TP_DST, Field.TP_SRC)]
            self._add(line, queries, ["which name server it asks"])

    def _add(self, line: Line, matches: Iterable[Match], doubts: list[str]) -> None:
        if len(self._rules) == MAX_RULES:
            raise ValueError(f"more than the limit of {MAX_RULES:,} listeners, servers and routes")
        self._rules.append(Rule(*line, _distinct(matches), Opaque(), tuple(doubts)))


def is_address(host: str) -> bool:
    try:
        parse_address(host)
    except ValueError:
        return False
    return True


def parse_port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or int(text) > Field.TP_DST.top:
        raise ValueError(f"{text[:60]!r} is not a port")
    return int(text)


def parse_ports(text: str) -> Range:
    """`80` or `8000-8010`."""
    first, dash, last = text.partition("-")
    low, high = parse_port(first), parse_port(last if dash else first)
    if not 0 < low <= high:
        raise ValueError(f"{text!r} is not a port or a range of ports")
    return low, high


def _distinct(matches: Iterable[Match]) -> tuple[Match, ...]:
    return tuple({frozenset(match.items()): match for match in matches}.values())


def _ends(host: str) -> tuple[Match, Match]:
    """The packets to a host, and those from it."""
    if host == ANY or (not is_address(host) and _HOST_NAME.fullmatch(host)):
        return {}, {}
    family, value = parse_address(host)
    if family is Family.IPV6 and (mapped := IPv6Address(value).ipv4_mapped):
        family, value = Family.IPV4, int(mapped)
    to, back = (
        {Field.FAMILY: one_of(family)} | ({field: one_of(value)} if value else {})
        for field in (family.destination, family.source)
    )
    return to, back
