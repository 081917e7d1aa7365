"""What each iptables match option means. Bad values raise ValueError."""

import re
import socket
from collections.abc import Callable, Mapping
from typing import NamedTuple

from nfp_analyzer.fields import PORT_PROTOCOLS, TCP_FLAG, Family, Field, Protocol, State
from nfp_analyzer.literals import ScatteredMaskError, parse_address, parse_network, parse_number
from nfp_analyzer.match import Match, Range, Values, complement, masked, one_of, ranges


class Use(NamedTuple):
    """An option as one rule uses it."""

    arguments: tuple[str, ...]
    negated: bool
    family: Family
    protocol: int | None
    """The one protocol that the rule names."""


class Condition(NamedTuple):
    matches: tuple[Match, ...]
    exact: bool = True
    """Otherwise a packet that fits may still not match."""


type Meaning = Callable[[Use], Condition]

ALWAYS = Condition(({},))
UNSETTLED = Condition(({},), exact=False)

# fmt: off
PROTOCOLS = {
    "all": 0, "ip": 0, "icmp": 1, "igmp": 2, "ipencap": 4, "tcp": 6, "udp": 17, "dccp": 33,
    "ipv6": 41, "gre": 47, "esp": 50, "ah": 51, "icmpv6": 58, "icmp6": 58, "ipv6-icmp": 58,
    "egp": 8, "igp": 9, "rsvp": 46, "eigrp": 88, "ipip": 94, "pim": 103, "l2tp": 115,
    "ipv6-route": 43, "ipv6-frag": 44, "ipv6-nonxt": 59, "ipv6-opts": 60,
    "ospf": 89, "vrrp": 112, "sctp": 132, "mh": 135, "ipv6-mh": 135, "udplite": 136,
}
_ICMP_NAMES = {
    Family.IPV4: {
        "any": "255", "echo-reply": "0", "pong": "0", "destination-unreachable": "3",
        "network-unreachable": "3/0", "host-unreachable": "3/1", "protocol-unreachable": "3/2",
        "port-unreachable": "3/3", "fragmentation-needed": "3/4", "source-route-failed": "3/5",
        "network-unknown": "3/6", "host-unknown": "3/7", "network-prohibited": "3/9",
        "host-prohibited": "3/10", "tos-network-unreachable": "3/11",
        "tos-host-unreachable": "3/12", "communication-prohibited": "3/13",
        "host-precedence-violation": "3/14", "precedence-cutoff": "3/15", "source-quench": "4",
        "redirect": "5", "network-redirect": "5/0", "host-redirect": "5/1",
        "tos-network-redirect": "5/2", "tos-host-redirect": "5/3", "echo-request": "8",
        "ping": "8", "router-advertisement": "9", "router-solicitation": "10",
        "time-exceeded": "11", "ttl-exceeded": "11", "ttl-zero-during-transit": "11/0",
        "ttl-zero-during-reassembly": "11/1", "parameter-problem": "12", "ip-header-bad": "12/0",
        "required-option-missing": "12/1", "timestamp-request": "13", "timestamp-reply": "14",
        "address-mask-request": "17", "address-mask-reply": "18",
    },
    Family.IPV6: {
        "destination-unreachable": "1", "no-route": "1/0", "communication-prohibited": "1/1",
        "beyond-scope": "1/2", "address-unreachable": "1/3", "port-unreachable": "1/4",
        "failed-policy": "1/5", "reject-route": "1/6", "packet-too-big": "2",
        "time-exceeded": "3", "ttl-exceeded": "3", "ttl-zero-during-transit": "3/0",
        "ttl-zero-during-reassembly": "3/1", "parameter-problem": "4", "bad-header": "4/0",
        "unknown-header-type": "4/1", "unknown-option": "4/2", "echo-request": "128",
        "ping": "128", "echo-reply": "129", "pong": "129", "mld-listener-query": "130",
        "mld-listener-report": "131", "mld-listener-done": "132",
        "mld-listener-reduction": "132", "router-solicitation": "133",
        "router-advertisement": "134", "neighbour-solicitation": "135",
        "neighbor-solicitation": "135", "neighbour-advertisement": "136",
        "neighbor-advertisement": "136", "redirect": "137",
    },
}
_TOS_NAMES = {
    "minimize-delay": 0x10, "maximize-throughput": 0x08, "maximize-reliability": 0x04,
    "minimize-cost": 0x02, "normal-service": 0x00,
}
# fmt: on
_DSCP_CLASSES = {
    "be": 0,
    "ef": 46,
    **{f"cs{level}": level << 3 for level in range(8)},
    **{f"af{level}{drop}": level << 3 | drop << 1 for level in (1, 2, 3, 4) for drop in (1, 2, 3)},
}
_FLAGS = {**{name: bit for name, bit in TCP_FLAG.items() if bit < 64}, "all": 63, "none": 0}
_STATES = (*(state.name.lower() for state in State), "untracked", "snat", "dnat")
_IPV6_EXTENSION_HEADERS = (43, 44, 51, 60)
_HOST_NAME = re.compile(r"(?:[\w-]+\.)*[A-Za-z][\w-]*\.?(?:/\d+)?")


def _named(names: Mapping[str, int], text: str) -> int:
    if text.lower() not in names:
        raise ValueError(f"{text!r} is not one of {', '.join(names).upper()}")
    return names[text.lower()]


def _within(field: Field, values: Values, use: Use) -> Condition:
    if use.negated:
        values = complement(field, values)
    return Condition(({field: values},) if values else ())


def protocol_number(text: str) -> int:
    if text[:1].isdigit():
        return parse_number(text, 255)
    try:
        return PROTOCOLS[text.lower()] if text.lower() in PROTOCOLS else socket.getprotobyname(text)
    except OSError:
        raise ValueError(f"{text!r} is not a protocol") from None


def protocol(use: Use) -> Condition:
    number = protocol_number(use.arguments[0])
    if number == 0:
        return Condition(()) if use.negated else ALWAYS
    if use.family is Family.IPV6 and number in _IPV6_EXTENSION_HEADERS:
        return UNSETTLED
    return _within(Field.NW_PROTO, one_of(number), use)


def check_family(family: Family, text: str, expected: Family) -> None:
    if family is not expected:
        version = "IPv4" if expected is Family.IPV4 else "IPv6"
        raise ValueError(f"{text} is not an {version} address, but these are {version} rules")


def address_range(text: str, expected: Family) -> Range:
    """`FIRST-LAST`, or one address."""
    first, dash, last = text.partition("-")
    ends = [parse_address(each) for each in (first, last if dash else first)]
    for family, _ in ends:
        check_family(family, text, expected)
    return ends[0][1], ends[1][1]


def network(source: bool) -> Meaning:
    fields = {family: family.source if source else family.destination for family in Family}

    def meaning(use: Use) -> Condition:
        text = use.arguments[0]
        try:
            family, values = parse_network(text)
        except ScatteredMaskError:
            return UNSETTLED
        except ValueError:
            address, slash, length = text.partition("/")
            if _HOST_NAME.fullmatch(text):
                return UNSETTLED
            if not (slash and re.fullmatch(r"\d+(\.\d+){0,2}", address)):
                raise
            # iptables reads 10/8 as 10.0.0.0/8, and 0/0 as any address in both families.
            if length == "0":
                return Condition(()) if use.negated else ALWAYS
            family, values = parse_network(f"{address}{'.0' * (3 - address.count('.'))}/{length}")
        check_family(family, text, use.family)
        return _within(fields[family], values, use)

    return meaning


def addresses(source: bool) -> Meaning:
    def meaning(use: Use) -> Condition:
        low, high = address_range(use.arguments[0], use.family)
        field = use.family.source if source else use.family.destination
        return _within(field, ((low, high),) if low <= high else (), use)

    return meaning


def port_range(text: str, separator: str = ":") -> Range:
    first, found, last = text.partition(separator)
    if not found:
        return _port(text), _port(text)
    low, high = _port(first or "0"), _port(last or "65535")
    if low > high:
        raise ValueError(f"the range {text} runs backwards")
    return low, high


def _port(text: str) -> int:
    if re.fullmatch(r"0\d+", text):
        raise ValueError(f"iptables reads {text} as octal or as decimal; leave out the 0")
    if not text[:1].isalpha():
        return parse_number(text, 65535)
    try:
        return socket.getservbyname(text)
    except OSError:
        raise ValueError(f"{text!r} is not a port or a service") from None


def ports(*fields: Field, many: bool = False) -> Meaning:
    """Any of `fields` holds one of the ports."""

    def meaning(use: Use) -> Condition:
        text = use.arguments[0]
        values = ranges(map(port_range, text.split(",") if many else [text]))
        if use.protocol not in PORT_PROTOCOLS:
            return UNSETTLED
        if not use.negated:
            return Condition(tuple({field: values} for field in fields))
        rest = complement(fields[0], values)
        return Condition((dict.fromkeys(fields, rest),) if rest else ())

    return meaning


def tcp_flags(use: Use) -> Condition:
    mask, value = (
        sum({_named(_FLAGS, name) for name in names.split(",")}) if "ALL" not in names else 63
        for names in map(str.upper, use.arguments or ("FIN,SYN,RST,ACK", "SYN"))
    )
    values = () if value & ~mask else masked(Field.TCP_FLAGS, value, mask)
    return _within(Field.TCP_FLAGS, values, use)


def icmp_numbers(text: str, family: Family) -> tuple[int, int | None]:
    """The type, and the code if it gives one. A name may be cut short."""
    names, text = _ICMP_NAMES[family], text.lower()
    if len(longer := [name for name in names if name.startswith(text)]) == 1:
        text = longer[0]
    kind, slash, code = names.get(text, text).partition("/")
    return parse_number(kind, 255), parse_number(code, 255) if slash else None


def icmp_type(use: Use) -> Condition:
    if use.protocol != use.family.icmp:
        raise ValueError("it is the ICMP of the other IP version")
    number, code = icmp_numbers(use.arguments[0], use.family)
    if number == 255 and use.family is Family.IPV4:
        return Condition(()) if use.negated else ALWAYS
    of_type = _within(Field.ICMP_TYPE, one_of(number), use)
    if code is None:
        return of_type
    (of_code,) = _within(Field.ICMP_CODE, one_of(code), use).matches
    exactly = {Field.ICMP_TYPE: one_of(number), **of_code}
    return Condition((*of_type.matches, exactly) if use.negated else (exactly,))


def state_names(text: str) -> list[str]:
    names = sorted(set(text.lower().split(",")))
    for name in names:
        if name not in _STATES:
            raise ValueError(f"{name.upper()!r} is not one of {', '.join(_STATES).upper()}")
    return names


def mark_bits(text: str) -> tuple[int, int]:
    """The value and mask of `VALUE[/MASK]`."""
    value, slash, mask = text.partition("/")
    top = Field.MARK.top
    return parse_number(value, top), parse_number(mask, top) if slash else top


def ttl(compare: Callable[[int, int], bool]) -> Meaning:
    def meaning(use: Use) -> Condition:
        limit = parse_number(use.arguments[0], 255)
        return _within(Field.NW_TTL, one_of(*(n for n in range(256) if compare(n, limit))), use)

    return meaning


def tos_bits(text: str) -> tuple[int, int]:
    """The value and mask of `VALUE[/MASK]` or of a name."""
    if not text[:1].isdigit():
        return _named(_TOS_NAMES, text), 0x3F
    value, slash, mask = text.partition("/")
    return parse_number(value, 255), parse_number(mask, 255) if slash else 255


def dscp_bits(text: str) -> int:
    """A code point or a class, at its place in the TOS byte."""
    return (parse_number(text, 63) if text[:1].isdigit() else _named(_DSCP_CLASSES, text)) << 2


def tos(use: Use) -> Condition:
    value, mask = tos_bits(use.arguments[0])
    return _within(Field.NW_TOS, () if value & ~mask else masked(Field.NW_TOS, value, mask), use)


def dscp(use: Use) -> Condition:
    return _within(Field.NW_TOS, masked(Field.NW_TOS, dscp_bits(use.arguments[0]), 0xFC), use)


MODULE_PROTOCOLS = {
    "tcp": (Protocol.TCP,),
    "udp": (Protocol.UDP,),
    "sctp": (Protocol.SCTP,),
    "icmp": (Protocol.ICMP,),
    "icmp6": (Protocol.ICMPV6,),
    "multiport": (*PORT_PROTOCOLS, PROTOCOLS["dccp"], PROTOCOLS["udplite"]),
}
"""The modules that need `-p`, and what it may be."""
