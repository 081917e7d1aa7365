"""The numbers that words stand for, by the key that they meet. Bad words raise ValueError."""

import re
import socket
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from nfp_analyzer.fields import TCP_FLAG, Family
from nfp_analyzer.formats.iptables.conditions import dscp_bits, protocol_number
from nfp_analyzer.formats.nftables.tree import Binary, Expression, Key, Word
from nfp_analyzer.literals import parse_address, parse_number
from nfp_analyzer.match import Range, Values

# fmt: off
_ICMP_TYPES = {
    "echo-reply": 0, "destination-unreachable": 3, "source-quench": 4, "redirect": 5,
    "echo-request": 8, "router-advertisement": 9, "router-solicitation": 10, "time-exceeded": 11,
    "parameter-problem": 12, "timestamp-request": 13, "timestamp-reply": 14, "info-request": 15,
    "info-reply": 16, "address-mask-request": 17, "address-mask-reply": 18,
}
_ICMP_CODES = {
    "net-unreachable": 0, "host-unreachable": 1, "prot-unreachable": 2, "port-unreachable": 3,
    "frag-needed": 4, "net-prohibited": 9, "host-prohibited": 10, "admin-prohibited": 13,
}
_ICMPV6_TYPES = {
    "destination-unreachable": 1, "packet-too-big": 2, "time-exceeded": 3, "parameter-problem": 4,
    "echo-request": 128, "echo-reply": 129, "mld-listener-query": 130, "mld-listener-report": 131,
    "mld-listener-done": 132, "mld-listener-reduction": 132, "nd-router-solicit": 133,
    "nd-router-advert": 134, "nd-neighbor-solicit": 135, "nd-neighbor-advert": 136,
    "nd-redirect": 137, "router-renumbering": 138, "ind-neighbor-solicit": 141,
    "ind-neighbor-advert": 142, "mld2-listener-report": 143,
}
_ICMPV6_CODES = {
    "no-route": 0, "admin-prohibited": 1, "addr-unreachable": 3, "port-unreachable": 4,
    "policy-fail": 5, "reject-route": 6,
}
STATE_BITS = {"invalid": 1, "established": 2, "related": 4, "new": 8, "untracked": 64}
ETHER_TYPES = {
    "ip": 0x800, "arp": 0x806, "ip6": 0x86DD, "vlan": 0x8100, "8021q": 0x8100, "8021ad": 0x88A8,
}
NF_PROTOCOLS = {"ipv4": 2, "ipv6": 10}
# fmt: on
_MORE_DSCP = {"df": 0, "lephb": 1, "va": 44}
_HOST_NAME = re.compile(r"(?:[\w-]+\.)*[A-Za-z][\w-]*\.?")
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "|": int.__or__,
    ",": int.__or__,
    "&": int.__and__,
    "^": int.__xor__,
    "<<": lambda value, by: value << min(by, 128),
    ">>": int.__rshift__,
}


class UnsettledError(ValueError):
    """Valid, but what it stands for is not in the files."""


class Type(NamedTuple):
    bits: int
    named: Callable[[str], int]
    """For a word that is no plain number."""
    bitmask: bool = False
    """With no operator, a match on it asks for any of the bits."""

    @property
    def top(self) -> int:
        return (1 << self.bits) - 1

    def number(self, value: Expression) -> int:
        if isinstance(value, Binary) and value.operator in _ARITHMETIC:
            if value.operator == "," and not self.bitmask:
                raise ValueError(f"several values go between braces: {{ {str(value)[:60]} }}")
            sides = self.number(value.left), self.number(value.right)
            return _ARITHMETIC[value.operator](*sides) & self.top
        if not isinstance(value, Word):
            raise ValueError(f"{str(value)[:60]} is not a single value")
        text = value.text
        return parse_number(text, self.top) if _is_number(text) else self.named(text)

    def span(self, value: Expression) -> Range:
        """Of a value, a range or a prefix. Host bits do not count."""
        if isinstance(value, Binary) and value.operator == "-":
            low, high = self.number(value.left), self.number(value.right)
            if low > high:
                raise ValueError(f"the range {value} runs backwards")
            return low, high
        if isinstance(value, Binary) and value.operator == "/":
            hosts = self.top >> parse_number(str(value.right), self.bits)
            base = self.number(value.left)
            return base & ~hosts, base | hosts
        return (self.number(value),) * 2

    def bitwise(self, value: Expression) -> tuple[int, int]:
        """For arithmetic on one key: the bits of the key that are kept, then the bits flipped."""
        if not isinstance(value, Binary):
            return self.top, 0
        inner, constant = value.left, value.right
        if sole_key(inner) is None:
            inner, constant = constant, inner
        (keep, flip), bits = self.bitwise(inner), self.number(constant)
        if value.operator == "&":
            return keep & bits, flip & bits
        return (keep & ~bits, flip | bits) if value.operator == "|" else (keep, flip ^ bits)

    def patterns(self, values: Values, keep: int, flip: int) -> Iterator[tuple[int, int]]:
        """Disjoint values and masks for the keys that come to one of `values` by `bitwise`."""
        for low, high in values:
            while low <= high:
                block = min(low & -low or self.top + 1, 1 << (high - low + 1).bit_length() - 1)
                mask = self.top & ~(block - 1)
                if not (low ^ flip) & mask & ~keep:
                    yield (low ^ flip) & mask, mask & keep
                low += block


def sole_key(value: Expression) -> Key | None:
    """The key, if there is nothing but `&`, `|` and `^` of it with constants."""
    if isinstance(value, Binary) and value.operator in ("&", "|", "^"):
        for inner, other in ((value.left, value.right), (value.right, value.left)):
            if is_constant(other):
                return sole_key(inner)
    return value if isinstance(value, Key) else None


def is_constant(value: Expression) -> bool:
    if isinstance(value, Binary):
        return is_constant(value.left) and is_constant(value.right)
    return isinstance(value, Word)


def _is_number(text: str) -> bool:
    return text.isdecimal() or text[:2] in ("0x", "0X")


def _among(names: Mapping[str, int]) -> Callable[[str], int]:
    def named(text: str) -> int:
        if text not in names:
            raise ValueError(f"{text[:60]!r} is not {' or '.join(('a number', *names))}")
        return names[text]

    return named


def _address(expected: Family) -> Callable[[str], int]:
    def named(text: str) -> int:
        if _HOST_NAME.fullmatch(text[:256]):
            raise UnsettledError(text)
        family, value = parse_address(text)
        if family is not expected:
            raise ValueError(f"{text} is an address of the other IP version")
        return value

    return named


def _service(text: str) -> int:
    try:
        return socket.getservbyname(text)
    except OSError:
        raise ValueError(f"{text[:60]!r} is not a port or a service") from None


def _dscp(text: str) -> int:
    return _MORE_DSCP[text] if text in _MORE_DSCP else dscp_bits(text) >> 2


def _mark(text: str) -> int:
    """Names come from the host's rt_marks file."""
    if text[:1].isalpha():
        raise UnsettledError(text)
    return parse_number(text, MARK.top)


ADDRESS = {
    Family.IPV4: Type(32, _address(Family.IPV4)),
    Family.IPV6: Type(128, _address(Family.IPV6)),
}
PORT = Type(16, _service)
MARK = Type(32, _mark)
PROTOCOL = Type(8, lambda text: 108 if text == "comp" else protocol_number(text))
BYTE = Type(8, _among({}))
SHORT = Type(16, _among({}))
DSCP = Type(6, _dscp)
ECN = Type(2, _among({"not-ect": 0, "ect1": 1, "ect0": 2, "ce": 3}))
TCP_FLAGS = Type(8, _among({**TCP_FLAG, "ecn": TCP_FLAG["ece"]}), bitmask=True)
STATE = Type(32, _among(STATE_BITS), bitmask=True)
ETHER_TYPE = Type(16, _among(ETHER_TYPES))
NF_PROTOCOL = Type(8, _among(NF_PROTOCOLS))
ICMP_TYPE = {Family.IPV4: Type(8, _among(_ICMP_TYPES)), Family.IPV6: Type(8, _among(_ICMPV6_TYPES))}
ICMP_CODE = {Family.IPV4: Type(8, _among(_ICMP_CODES)), Family.IPV6: Type(8, _among(_ICMPV6_CODES))}
