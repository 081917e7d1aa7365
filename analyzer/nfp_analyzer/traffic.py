"""The kinds of traffic that the planner and the switch program must tell apart alike."""

from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network, ip_network

from nfp_analyzer.fields import ICMP_ERRORS, TCP_FLAG, Family, Field, Protocol
from nfp_analyzer.match import Match, masked, network_range, one_of, ranges

Network = IPv4Network | IPv6Network

WHOLE: Match = {Field.FRAGMENT: one_of(0)}
_FIN, _SYN, _RST, _PSH, _ACK, _URG, *_ = TCP_FLAG.values()


def _tcp(*flags: int, mask: int) -> Match:
    values = ranges(part for each in flags for part in masked(Field.TCP_FLAGS, each, mask))
    return {Field.NW_PROTO: one_of(Protocol.TCP), Field.TCP_FLAGS: values, **WHOLE}


def _icmp(family: Family, *types: int) -> Match:
    return {
        Field.FAMILY: one_of(family),
        Field.NW_PROTO: one_of(family.icmp),
        Field.ICMP_TYPE: one_of(*types),
        **WHOLE,
    }


UDP: Match = {Field.NW_PROTO: one_of(Protocol.UDP), **WHOLE}
TRANSPORT: tuple[Match, ...] = ({Field.NW_PROTO: one_of(Protocol.TCP, Protocol.UDP), **WHOLE},)
FRAGMENTS: tuple[Match, ...] = ({Field.FRAGMENT: one_of(1)},)
ERRORS = tuple(_icmp(family, *ICMP_ERRORS[family]) for family in Family)
ECHOES = (_icmp(Family.IPV4, 0, 8), _icmp(Family.IPV6, 128, 129))
ADDRESS_RESOLUTION: tuple[Match, ...] = (
    {**_icmp(Family.IPV6, 135, 136), Field.NW_TTL: one_of(255)},
)
"""Neighbour solicitations and advertisements. Hosts discard one that a router has forwarded."""
LINK_NOTICES = (_icmp(Family.IPV6, *range(130, 135), 137, 143),)
"""Multicast listener messages, router discovery and redirects."""

# The flags that netfilter's connection tracker takes for valid; it ignores PSH, ECE and CWR.
_VALID = (_SYN, _SYN | _URG, _SYN | _ACK, _RST, _RST | _ACK, _FIN | _ACK, _FIN | _ACK | _URG)
TRACKABLE = (_tcp(*_VALID, _ACK, _ACK | _URG, mask=0x3F & ~_PSH), UDP)
OPENING = (_tcp(_SYN, mask=_SYN | _ACK | _FIN | _RST), UDP)
MID_STREAM = (_tcp(_ACK, mask=_SYN | _ACK | _FIN | _RST), UDP)
FORKABLE = (_tcp(0, mask=_RST), UDP)
"""A function may originate a reset, and one could not be told from a copy that comes back late."""

UNROUTABLE = tuple(
    ip_network(each)
    for each in ("0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/3", "::/96", "fe80::/10", "ff00::/8")
)
"""A router treats these addresses specially, as a source or as a destination."""


def addressed(networks: Iterable[Network], *, source: bool) -> tuple[Match, ...]:
    """Packets from, or else to, any of the networks."""
    listed = list(networks)
    matches = []
    for family in Family:
        parts = ranges(network_range(n) for n in listed if Family.of(n.version) is family)
        if parts:
            field = family.source if source else family.destination
            matches.append({Field.FAMILY: one_of(family), field: parts})
    return tuple(matches)
