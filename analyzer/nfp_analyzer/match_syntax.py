"""Open vSwitch's syntax for a match (ovs-fields) and for one packet (ofproto/trace)."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import starmap

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import (
    PORT_PROTOCOLS,
    TCP_FLAG,
    WIDTH,
    Direction,
    Family,
    Field,
    Protocol,
    State,
)
from nfp_analyzer.literals import parse_network, parse_number, under_mask
from nfp_analyzer.match import Match, Packet, Values, masked, one_of, overlap

DEFAULT_TTL = 64

_V4, _V6 = Family.IPV4, Family.IPV6
_ETHER_TYPES = {0x0800: _V4, 0x86DD: _V6}
_SHORTHANDS: dict[str, tuple[Family, Protocol | None]] = {
    "ip": (_V4, None),
    "ipv4": (_V4, None),
    "ip4": (_V4, None),
    "ipv6": (_V6, None),
    "ip6": (_V6, None),
    "icmp": (_V4, Protocol.ICMP),
    "icmp6": (_V6, Protocol.ICMPV6),
    **{protocol.name.lower(): (_V4, protocol) for protocol in PORT_PROTOCOLS},
    **{protocol.name.lower() + "6": (_V6, protocol) for protocol in PORT_PROTOCOLS},
}


def _needs(*protocols: Protocol) -> tuple[str, ...]:
    return tuple(name for name, (_, each) in _SHORTHANDS.items() if each in protocols)


_IP = ("ip", "ipv6")
# Each name's field, and the shorthands of which one must hold.
_NAMES: dict[str, tuple[Field, tuple[str, ...]]] = {
    **dict.fromkeys(("dl_type", "eth_type"), (Field.FAMILY, ())),
    **dict.fromkeys(("nw_proto", "ip_proto"), (Field.NW_PROTO, _IP)),
    **dict.fromkeys(("nw_src", "ip_src"), (Field.NW_SRC, ("ip",))),
    **dict.fromkeys(("nw_dst", "ip_dst"), (Field.NW_DST, ("ip",))),
    **dict.fromkeys(("nw_frag", "ip_frag"), (Field.FRAGMENT, _IP)),
    **dict.fromkeys(("nw_tos", "ip_dscp", "nw_ecn", "ip_ecn"), (Field.NW_TOS, _IP)),
    "nw_ttl": (Field.NW_TTL, _IP),
    "ipv6_src": (Field.IPV6_SRC, ("ipv6",)),
    "ipv6_dst": (Field.IPV6_DST, ("ipv6",)),
    "tp_src": (Field.TP_SRC, _needs(*PORT_PROTOCOLS)),
    "tp_dst": (Field.TP_DST, _needs(*PORT_PROTOCOLS)),
    **{f"{each.name.lower()}_src": (Field.TP_SRC, _needs(each)) for each in PORT_PROTOCOLS},
    **{f"{each.name.lower()}_dst": (Field.TP_DST, _needs(each)) for each in PORT_PROTOCOLS},
    "tcp_flags": (Field.TCP_FLAGS, _needs(Protocol.TCP)),
    "icmp_type": (Field.ICMP_TYPE, ("icmp", "icmp6")),
    "icmp_code": (Field.ICMP_CODE, ("icmp", "icmp6")),
    "icmpv6_type": (Field.ICMP_TYPE, ("icmp6",)),
    "icmpv6_code": (Field.ICMP_CODE, ("icmp6",)),
    "ct_state": (Field.CT_STATE, ()),
    **dict.fromkeys(("dl_vlan", "vlan_vid"), (Field.VLAN, ())),
}
_UNREAD = {
    "in_port",
    "direction",
    "dl_src",
    "dl_dst",
    "eth_src",
    "eth_dst",
    "dl_vlan_pcp",
    "ipv6_label",
}
_ADDRESSES = (Field.NW_SRC, Field.NW_DST, Field.IPV6_SRC, Field.IPV6_DST)
_CT_FLAG = {"new": 1, "est": 2, "rel": 4, "rpl": 8, "inv": 16, "trk": 32}
_SYN, _ACK = TCP_FLAG["syn"], TCP_FLAG["ack"]
_INCIDENTAL_FLAGS = sum(TCP_FLAG[name] for name in ("psh", "urg", "ece", "cwr"))
_ICMP_REQUESTS = {_V4: (8, 13, 15, 17), _V6: (128, 139)}


def parse_match(text: str, origin: Origin) -> tuple[Match, ...]:
    """The packets that `text` matches. An empty text matches all IPv4 and IPv6."""
    try:
        terms = list(_terms(_words(text)))
        for name, value in terms:
            if name == "ct_state":
                raise ValueError("ct_state cannot be matched here, ahead of connection tracking")
            if _NAMES[name][0] is Field.VLAN:
                raise ValueError(f"{name} is not supported here: routers change a frame's tag")
            if _NAMES[name][0] is Field.FRAGMENT and value not in ("no", "yes"):
                raise ValueError(f"{name} can only be 'no' or 'yes': fragments stay together")
        return (_constraints(terms),)
    except ValueError as error:
        raise InputError(str(error), origin) from None


def parse_packet(text: str, origin: Origin, ports: Sequence[str | None] = ()) -> Packet:
    """One packet: the first of its connection, unless it gives `ct_state`.

    A fragment other than the first has no transport fields. It enters at the chain's far end, as a
    reply does, if it says `direction=reverse` or its `in_port` is the second of `ports`.
    """
    try:
        words = [word.partition("=") for word in _words(text)]
        stated = {_direction(name, value, ports) for name, _, value in words} - {None}
        packet = _packet(list(_terms(filter(None, starmap(_in_header, words)))))
        if packet[Field.DIRECTION]:
            stated.add(Direction.REVERSE)
        if len(stated) > 1:
            raise ValueError("in_port, direction and ct_state=rpl name different ends of the chain")
        return {**packet, Field.DIRECTION: int(Direction.REVERSE in stated)}
    except ValueError as error:
        raise InputError(str(error), origin) from None


def _direction(name: str, value: str, ports: Sequence[str | None]) -> Direction | None:
    if name == "direction":
        if value not in ("forward", "reverse"):
            raise ValueError("direction is 'forward' or 'reverse'")
        return Direction[value.upper()]
    port = value.strip('"')
    if name != "in_port" or not ports:
        return None
    if port in ports:
        return Direction(ports.index(port))
    # Only a running switch knows which port has a number.
    if port.isdigit():
        return None
    ends = " or ".join(filter(None, ports))
    raise ValueError(f"in_port={port[:60]} is not an end of the chain; give {ends}")


def _in_header(name: str, equals: str, value: str) -> str | None:
    """The word, unless it is one of ofproto/trace's on which no sure verdict rests."""
    if value and name in _UNREAD:
        return None
    if name == "vlan_tci":
        return f"vlan_vid={parse_number(value, 0xFFFF) & 0xFFF}"
    return name + equals + value


def first_state(packet: Packet) -> State:
    """The state that netfilter gives a packet which meets an empty connection table."""
    opens = True
    if Field.TCP_FLAGS in packet:
        opens = packet[Field.TCP_FLAGS] & ~_INCIDENTAL_FLAGS in (_SYN, _ACK)
    elif Field.ICMP_TYPE in packet:
        opens = packet[Field.ICMP_TYPE] in _ICMP_REQUESTS[Family(packet[Field.FAMILY])]
    return State.NEW if opens else State.INVALID


def _words(text: str) -> list[str]:
    return re.sub(r"\s*=\s*", "=", " ".join(text.split())).replace(",", " ").split()


def _terms(words: Iterable[str]) -> Iterator[tuple[str, str]]:
    for word in words:
        name, equals, value = word.partition("=")
        if name in _SHORTHANDS and not equals:
            family, protocol = _SHORTHANDS[name]
            yield "eth_type", "0x0800" if family is _V4 else "0x86dd"
            if protocol:
                yield "nw_proto", str(protocol.value)
        elif name not in _NAMES:
            near = get_close_matches(name, [*_NAMES, *_SHORTHANDS], n=1, cutoff=0.75)
            hint = f"did you mean {near[0]}?" if near else "only IP and transport fields are"
            raise ValueError(f"{word[:60]!r} is not supported; {hint}")
        elif not value:
            raise ValueError(f"{name} needs a value")
        else:
            yield name, value


def _constraints(terms: list[tuple[str, str]]) -> dict[Field, Values]:
    match: dict[Field, Values] = {}
    for name, value in terms:
        field = _NAMES[name][0]
        try:
            values = _values(name, field, value)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        match[field] = overlap(match.get(field, values), values)
        if not match[field]:
            raise ValueError(f"{name}={value} contradicts what comes before it")
    for name, _ in terms:
        needed = _NAMES[name][1]
        if needed and not any(_holds(shorthand, match) for shorthand in needed):
            raise ValueError(f"{name} needs {' or '.join(needed)}")
    return match


def _holds(shorthand: str, match: Match) -> bool:
    family, protocol = _SHORTHANDS[shorthand]
    return match.get(Field.FAMILY) == one_of(family) and (
        protocol is None or match.get(Field.NW_PROTO) == one_of(protocol)
    )


def _values(name: str, field: Field, text: str) -> Values:
    if field in _ADDRESSES:
        family, values = parse_network(text)
        if field not in (family.source, family.destination):
            raise ValueError(f"{text} is of the other IP version")
        return values
    if field is Field.FAMILY:
        if (ether_type := parse_number(text, 0xFFFF)) not in _ETHER_TYPES:
            raise ValueError("only IPv4 (0x0800) and IPv6 (0x86dd) enter a chain")
        return one_of(_ETHER_TYPES[ether_type])
    if field is Field.FRAGMENT:
        if text not in ("no", "yes", "first", "later"):
            raise ValueError(f"{text!r} is not one of no, yes, first, later")
        return one_of(text != "no")
    if field is Field.TCP_FLAGS:
        return masked(field, *_flags(text, TCP_FLAG))
    if field is Field.VLAN and "/" not in text:
        # dl_vlan spells "no tag" as 0xffff, and vlan_vid may set 0x1000 for "a tag is present".
        number = 0 if text.lower() == "0xffff" else parse_number(text, 0xFFFF)
        if number > (field.top if name == "dl_vlan" else 0x1FFF):
            raise ValueError(f"{text!r} is not a number from 0 to {field.top}")
        return one_of(number & field.top)
    if name == "nw_tos":
        return masked(field, parse_number(text, 255), 0xFC)
    if name == "ip_dscp":
        return masked(field, parse_number(text, 63) << 2, 0xFC)
    if field is Field.NW_TOS:
        return masked(field, parse_number(text, 3), 0x03)
    value, slash, mask = text.partition("/")
    number = parse_number(value, field.top)
    if not slash:
        return one_of(number)
    if WIDTH[field] != 16:
        raise ValueError("it takes no mask")
    return under_mask(number, parse_number(mask, field.top), 16)


def _flags(text: str, bits: Mapping[str, int]) -> tuple[int, int]:
    """The value and mask of `+syn-ack`, `syn|ack` or `0x2/0x12`."""
    every = sum(bits.values())
    if text[0].isdigit():
        number, slash, under = text.partition("/")
        return parse_number(number, every), parse_number(under, 0xFFF) & every if slash else every
    signed = text[0] in "+-"
    parts = re.findall(r"([+-])([^+-]*)", text) if signed else [("+", n) for n in text.split("|")]
    value = mask = 0
    for sign, name in parts:
        if name not in bits:
            raise ValueError(f"{name!r} is not one of {', '.join(bits)}")
        if mask & bits[name]:
            raise ValueError(f"{name} is given twice")
        mask |= bits[name]
        value |= bits[name] if sign == "+" else 0
    return value, mask if signed else every


def _packet(terms: list[tuple[str, str]]) -> Packet:
    match = _constraints([term for term in terms if term[0] != "ct_state"])
    if Field.FAMILY not in match:
        raise ValueError("a packet needs a protocol, such as tcp, udp6, icmp or ip")
    for name, value in terms:
        if "/" in value:
            raise ValueError(f"{name}={value}: a packet has one value, not a mask")
    packet = {Field.DIRECTION: int(Direction.FORWARD), Field.NW_TTL: DEFAULT_TTL}
    packet |= {field: values[0][0] for field, values in match.items()}
    states = [value for name, value in terms if name == "ct_state"]
    if len(states) > 1:
        raise ValueError("ct_state is given twice")
    if states:
        packet[Field.CT_STATE], packet[Field.DIRECTION] = _state(states[0])
    transport = _transport(packet)
    if not any(value == "later" for _, value in terms):
        packet = transport | packet
    elif any(packet.pop(field, 0) for field in transport):
        raise ValueError("a later fragment has no ports, flags or ICMP type")
    packet.setdefault(Field.CT_STATE, first_state(packet))
    return packet


def _transport(packet: Packet) -> dict[Field, int]:
    """The transport fields of the packet's protocol, as they are when it does not give them."""
    protocol = packet.get(Field.NW_PROTO)
    fields = {Field.TP_SRC: 0, Field.TP_DST: 0} if protocol in PORT_PROTOCOLS else {}
    if protocol == Protocol.TCP:
        opening = packet.get(Field.CT_STATE, State.NEW) != State.ESTABLISHED
        fields[Field.TCP_FLAGS] = _SYN if opening else _ACK
    if protocol == Family(packet[Field.FAMILY]).icmp:
        fields = {Field.ICMP_TYPE: 0, Field.ICMP_CODE: 0}
    return fields


def _state(text: str) -> tuple[State, Direction]:
    try:
        value, _ = _flags(text, _CT_FLAG)
    except ValueError as error:
        raise ValueError(f"ct_state: {error}") from None
    given = {name for name, bit in _CT_FLAG.items() if value & bit}
    if ("new" in given and given & {"est", "rpl"}) or ("inv" in given and given - {"inv", "trk"}):
        raise ValueError(f"ct_state={text}: no packet has these flags together")
    direction = Direction.REVERSE if "rpl" in given else Direction.FORWARD
    if "inv" in given:
        return State.INVALID, direction
    if "rel" in given and "est" not in given:
        return State.RELATED, direction
    return State.ESTABLISHED if given & {"est", "rpl"} else State.NEW, direction
