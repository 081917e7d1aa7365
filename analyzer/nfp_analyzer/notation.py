"""Writes cubes and matches in Open vSwitch match syntax, for flows and for people."""

from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv6Address
from itertools import product
from socket import inet_ntoa

from nfp_analyzer.cover import MASKLESS, Bits, Cube, masks
from nfp_analyzer.fields import WIDTH, Family, Field, Protocol
from nfp_analyzer.match import Match, Values

_FAMILIES = {Family.IPV4: "ip", Family.IPV6: "ipv6"}
_SHORTHANDS: dict[tuple[int, int], str] = {
    (Family.IPV4, Protocol.ICMP): "icmp",
    (Family.IPV4, Protocol.TCP): "tcp",
    (Family.IPV4, Protocol.UDP): "udp",
    (Family.IPV4, Protocol.SCTP): "sctp",
    (Family.IPV6, Protocol.ICMPV6): "icmp6",
    (Family.IPV6, Protocol.TCP): "tcp6",
    (Family.IPV6, Protocol.UDP): "udp6",
    (Family.IPV6, Protocol.SCTP): "sctp6",
}
UNTAGGED = "vlan_tci=0/0x1000"
PREREQUISITES = (Field.FAMILY, Field.NW_PROTO)
_PAST_THE_HEAD = tuple(field for field in Field if field not in PREREQUISITES)


def address_text(family: Family, value: int) -> str:
    return inet_ntoa(value.to_bytes(4)) if family is Family.IPV4 else str(IPv6Address(value))


def _each_value(bits: Bits) -> list[int]:
    if bits.mask == bits.field.top:
        return [bits.value]
    return [value for value in range(bits.field.top + 1) if value & bits.mask == bits.value]


def terms(bits: Bits) -> list[str]:
    """The alternatives that match one field past the protocol; "" when nothing need be said."""
    field, value, mask = bits
    if not mask:
        return [""]
    if field is Field.FRAGMENT:
        return ["ip_frag=yes" if value else "ip_frag=no"]
    if field is Field.VLAN:
        tagged = f"vlan_tci={0x1000 | value:#x}/{0x1000 | mask:#x}"
        return [tagged] if value else [UNTAGGED, tagged]
    if field in MASKLESS:
        return [f"{field}={each}" for each in _each_value(bits)]
    if field is Field.NW_TOS:
        ecn = ",nw_ecn={}" if mask & 3 else ""
        spelled = (f"nw_tos={each & ~3}" + ecn.format(each & 3) for each in _each_value(bits))
        return list(dict.fromkeys(spelled))
    if WIDTH[field] < 32:
        whole = mask == field.top and field is not Field.TCP_FLAGS
        return [f"{field}={value}" if whole else f"{field}={value:#x}/{mask:#x}"]
    family = Family.IPV4 if WIDTH[field] == 32 else Family.IPV6
    text = f"{field}={address_text(family, value)}"
    if mask == field.top:
        return [text]
    is_prefix = mask | (mask - 1) == field.top
    return [f"{text}/{mask.bit_count() if is_prefix else address_text(family, mask)}"]


def protocol_text(family: Family, protocol: int | None = None) -> str:
    if protocol is None:
        return _FAMILIES[family]
    return _SHORTHANDS.get((family, protocol), f"{_FAMILIES[family]},nw_proto={protocol}")


def joined(*parts: str) -> str:
    return ",".join(filter(None, parts))


def spell(cube: Cube) -> list[str]:
    """Matches that together hold the IP packets of the cube, which names no direction or state."""
    given = {bits.field: bits for bits in cube if bits.mask}
    families = [Family(given[Field.FAMILY].value)] if Field.FAMILY in given else list(Family)
    protocols = _each_value(given[Field.NW_PROTO]) if Field.NW_PROTO in given else [None]
    heads = [protocol_text(family, each) for family in families for each in protocols]
    rest = [terms(bits) for field, bits in given.items() if field not in PREREQUISITES]
    return [joined(*parts) for parts in product(heads, *rest)]


def spell_matches(matches: Iterable[Match]) -> list[str]:
    """Equal matches get equal texts, in whatever order they name their fields."""
    found: dict[str, None] = {}
    for match in matches:
        heads = _heads(match.get(Field.FAMILY), match.get(Field.NW_PROTO))
        rest = [_tails(field, match[field]) for field in _PAST_THE_HEAD if field in match]
        found |= dict.fromkeys(map("".join, product(heads, *rest)))
    return list(found)


@lru_cache(maxsize=256)
def _heads(families: Values | None, protocols: Values | None) -> list[str]:
    given = ((Field.FAMILY, families), (Field.NW_PROTO, protocols))
    cubes = product(*(masks(field, values) for field, values in given if values))
    return [text for cube in cubes for text in spell(cube)]


@lru_cache(maxsize=1 << 13)
def _tails(field: Field, values: Values) -> list[str]:
    return [term and f",{term}" for bits in masks(field, values) for term in terms(bits)]
