"""Numbers and addresses as every rule language writes them. Bad text raises ValueError."""

import re
from ipaddress import IPv4Address, IPv6Address
from socket import AF_INET, AF_INET6, inet_pton

from nfp_analyzer.fields import WIDTH, Family, Field
from nfp_analyzer.match import Values

MAX_MASK_HOLES = 12
"""Each zero bit above a mask's lowest one doubles the number of ranges that it stands for."""

_NUMBER = re.compile(r"(0[xX][0-9a-fA-F]{1,32})|(0[0-7]{0,32})|[1-9][0-9]{0,32}")
_BITS = {family: WIDTH[family.source] for family in Family}


class ScatteredMaskError(ValueError):
    """A valid mask that stands for too many ranges."""


def parse_number(text: str, top: int) -> int:
    """As C reads it, and so iptables and Open vSwitch: 0x10 is 16 and 010 is 8."""
    if found := _NUMBER.fullmatch(text):
        value = int(text, 16 if found[1] else 8 if found[2] else 10)
        if value <= top:
            return value
    raise ValueError(f"{text!r} is not a number from 0 to {top}")


def parse_address(text: str) -> tuple[Family, int]:
    family, kind = (Family.IPV6, AF_INET6) if ":" in text else (Family.IPV4, AF_INET)
    try:
        return family, int.from_bytes(inet_pton(kind, text))
    except OSError, ValueError:
        raise ValueError(f"{text!r} is not an IP address") from None


def parse_network(text: str) -> tuple[Family, Values]:
    """An address, with or without a prefix length or a mask. Host bits do not count."""
    address, slash, suffix = text.partition("/")
    family, value = parse_address(address)
    if not slash:
        return family, ((value, value),)
    bits = _BITS[family]
    if "." in suffix or ":" in suffix:
        mask_family, mask = parse_address(suffix)
        if mask_family is not family:
            raise ValueError(f"{text!r} mixes IPv4 and IPv6")
        return family, under_mask(value, mask, bits)
    if not (suffix.isdecimal() and len(suffix) <= 3 and int(suffix) <= bits):
        raise ValueError(f"{text!r} needs a prefix length from 0 to {bits}")
    hosts = (1 << bits - int(suffix)) - 1
    return family, ((value & ~hosts, value | hosts),)


def under_mask(value: int, mask: int, bits: int) -> Values:
    """The numbers of `bits` bits that equal `value` wherever `mask` is set."""
    run = (mask & -mask or 1 << bits) - 1
    holes = [1 << bit for bit in range(run.bit_length(), bits) if not mask >> bit & 1]
    if len(holes) > MAX_MASK_HOLES:
        raise ScatteredMaskError(f"the mask has more than {MAX_MASK_HOLES} gaps between its bits")
    starts = [value & mask]
    for hole in holes:
        starts += [start | hole for start in starts]
    return tuple((start, start | run) for start in starts)


def format_value(field: Field, value: int) -> str:
    if field in (Field.NW_SRC, Field.NW_DST):
        return str(IPv4Address(value))
    if field in (Field.IPV6_SRC, Field.IPV6_DST):
        return str(IPv6Address(value))
    return str(value)
