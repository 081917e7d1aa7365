"""The packets on which a rule with a given header can fire. Raises ValueError."""

import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from nfp_analyzer.fields import Family, Field, Protocol
from nfp_analyzer.formats.snort.lists import address_lists, of_family, port_lists
from nfp_analyzer.match import Match, Values, one_of, ranges

_SERVED = (Protocol.TCP, Protocol.UDP)
_WITH_PORTS = {
    **dict.fromkeys(("tcp", "tcp-pkt", "tcp-stream"), one_of(Protocol.TCP)),
    "udp": one_of(Protocol.UDP),
    "sctp": one_of(Protocol.SCTP),
}
_ICMP = ("icmp", "icmpv4", "icmpv6")
_ONE_FAMILY = {
    **dict.fromkeys(("ip4", "ipv4", "icmpv4"), (Family.IPV4,)),
    **dict.fromkeys(("ip6", "ipv6", "icmpv6"), (Family.IPV6,)),
}
_WITHOUT_PORTS = ("ip", "pkthdr", "ether", *_ICMP, *_ONE_FAMILY)
_EVERY = {field: ((0, field.top),) for field in Field}
_ARROW = re.compile(r"\s(->|<>|=>)\s")


class Header(NamedTuple):
    matches: tuple[Match, ...]
    agreed: tuple[Match, ...]
    """Those of them on which the engines do not differ."""
    unknown: tuple[str, ...]


class Headers:
    """Reads headers under one set of variables, each distinct one once."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._addresses = cache(address_lists(variables).select)
        self.ports = cache(port_lists(variables).select)
        self._of_family = cache(of_family)
        self.read = cache(self._read)

    def _read(self, text: str, by_service: bool) -> Header:
        """`text` is what follows the action.

        Snort 3 fires a rule `by_service` on whichever port and transport it finds the service.
        """
        protocol, *rest = text.split(None, 1) or ["ip"]
        if not re.fullmatch(r"[A-Za-z][\w-]*", protocol):
            raise ValueError(f"{protocol[:60]!r} is not a protocol or a service")
        protocol = protocol.lower()
        near, arrow, far = _parts(rest[0] if rest else "any any -> any any")
        addresses = [self._addresses(end[0]) for end in (near, far)]
        ports = [self.ports(end[1]) for end in (near, far)]
        unknown = [doubt for each in addresses for doubt in each.unknown]
        any_port = [self.ports("any")] * 2
        transport = _WITH_PORTS.get(protocol, one_of(*_SERVED))
        if protocol in _WITHOUT_PORTS:
            unknown += ["ports in a rule for " + protocol] * (ports != any_port)
            ports = any_port
        elif protocol not in _WITH_PORTS:
            unknown.append(f"the service is {protocol}")
        elif by_service:
            ports, transport = any_port, one_of(*_SERVED, transport[0][0])
        unknown += [doubt for each in ports for doubt in each.unknown]
        if arrow == "=>":
            unknown.append("both directions of a transaction")
        if protocol in _ICMP:
            transport = one_of(*_SERVED) if by_service else ()
        ends = list(zip(addresses, ports, strict=True))
        widest = [(hosts.values, numbers.values) for hosts, numbers in ends]
        agreed = [(hosts.agreed, numbers.agreed) for hosts, numbers in ends]
        matches = self._matches(protocol, transport, arrow, widest)
        if unknown or agreed == widest:
            return Header(matches, matches, tuple(dict.fromkeys(unknown)))
        return Header(matches, self._matches(protocol, transport, arrow, agreed), ())

    def _matches(
        self, protocol: str, transport: Values, arrow: str, ends: list[tuple[Values, Values]]
    ) -> tuple[Match, ...]:
        matches: list[Match] = []
        for source, destination in [ends] if arrow == "->" else [ends, ends[::-1]]:
            for family in _ONE_FAMILY.get(protocol, tuple(Family)):
                match = {
                    Field.FAMILY: one_of(family),
                    family.source: self._of_family(source[0], family),
                    family.destination: self._of_family(destination[0], family),
                    Field.TP_SRC: source[1],
                    Field.TP_DST: destination[1],
                }
                if protocol in _ICMP:
                    match[Field.NW_PROTO] = ranges(transport + one_of(family.icmp))
                elif protocol not in _WITHOUT_PORTS:
                    match[Field.NW_PROTO] = transport
                match = {field: each for field, each in match.items() if each != _EVERY[field]}
                if all(match.values()) and match not in matches:
                    matches.append(match)
        return tuple(matches)


def _parts(text: str) -> tuple[list[str], str, list[str]]:
    parts = _ARROW.split(text)
    if len(parts) != 3:
        raise ValueError("the header needs one direction, '->' or '<>'")
    return _address_and_port(parts[0]), parts[1], _address_and_port(parts[2])


def _address_and_port(text: str) -> list[str]:
    """Blanks inside brackets do not end a field. Snort 3 lets the port be left out."""
    groups: list[list[str]] = [[]]
    depth = 0
    for word in text.split():
        groups[-1].append(word)
        depth += word.count("[") - word.count("]")
        if depth <= 0 and not word.endswith("!"):
            groups.append([])
    if depth > 0:
        raise ValueError("a '[' is not closed")
    fields = [" ".join(words) for words in groups if words]
    if len(fields) not in (1, 2):
        raise ValueError(f"expected an address and a port, not {text.strip()[:60]!r}")
    return [*fields, "any"][:2]
