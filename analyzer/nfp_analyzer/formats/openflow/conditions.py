"""The packets that a flow matches, and the sides that its ports stand for. Raises ValueError."""

import re
from typing import NamedTuple

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction, Field
from nfp_analyzer.formats.openflow.syntax import Flow
from nfp_analyzer.function import Sides
from nfp_analyzer.literals import parse_number
from nfp_analyzer.match import Match, both, contains, one_of
from nfp_analyzer.match_syntax import parse_match

_EXACT = re.compile(
    r"ip(?:v?[46])?|(?:tcp|udp|sctp|icmp)6?|(?:dl|eth)_type|(?:nw|ip)_(?:proto|src|dst|ecn|frag)"
    r"|nw_tos|nw_ttl|ip_dscp|(?:ipv6|tp|tcp|udp|sctp)_(?:src|dst)|tcp_flags|icmp(?:v6)?_(?:type|code)"
)
_OTHER = re.compile(
    r"x{0,2}reg[0-9]+|(?:tun|ct|vlan|arp|nd|mpls|nsh|skb|NXM|OXM|NXOXM|ONFOXM)_[\w\[\].]+"
    r"|(?:dl|eth)_(?:src|dst|vlan|vlan_pcp)|tunnel_id|metadata|pkt_mark|ipv6_label|ns[pi]|nshc[1-4]"
    r"|recirc_id|dp_hash|actset_output|packet_type(?:\(.*\))?|eth"
)
_NOT_IP = ("arp", "rarp", "mpls", "mplsm")
_IP_TYPES = (0x0800, 0x86DD)
_ZERO_IN_FRAGMENTS = (Field.TP_SRC, Field.TP_DST, Field.ICMP_TYPE, Field.ICMP_CODE)
_RESERVED_PORTS = ("local", "controller", "none", "any")
_BEYOND_THE_MODEL = re.compile(r"(?:nw|ip)_frag=(?:first|later|not_later)|tcp_flags=.*(?:ns|\[)")


class Condition(NamedTuple):
    matches: tuple[Match, ...]
    unknown: tuple[str, ...] = ()


class Ports:
    """Port 1 is the ingress side and port 2 the egress side, unless the sides name others."""

    def __init__(self, sides: Sides) -> None:
        self._names = {
            direction: [each.name for each in sides.entering(direction) if each.name]
            or [str(direction + 1)]
            for direction in Direction
        }

    def entered(self, port: str, direction: Direction) -> bool | None:
        """Whether a packet that goes in `direction` came in by `port`."""
        if self.on_side(port, direction):
            return len(self._names[direction]) == 1 or None
        port = _plain(port)
        # Nothing in the file says which number a name has.
        comparable = all(name.isdecimal() == port.isdecimal() for name in self._names[direction])
        elsewhere = self.on_side(port, direction.opposite) or port.lower() in _RESERVED_PORTS
        return False if comparable or elsewhere else None

    def on_side(self, port: str, direction: Direction) -> bool:
        """Whether `port` is on the side by which `direction` enters."""
        return _plain(port) in self._names[direction]


def _plain(port: str) -> str:
    port = port.strip('"')
    return port.lstrip("0") or "0" if port.isdecimal() else port


def condition(flow: Flow, ports: Ports) -> Condition:
    """All that it matches but `conj_id`."""
    exact: list[str] = []
    unknown = ["whether the flow has expired"] * flow.expires
    ways: list[Match] = [{}]
    is_ip = True
    for name, value in flow.terms:
        term = f"{name}={value}" if value else name
        if name in _NOT_IP:
            is_ip = False
        elif name in ("dl_type", "eth_type"):
            is_ip &= parse_number(value, 0xFFFF) in _IP_TYPES
            exact.append(term)
        elif name in ("in_port", "in_port_oxm"):
            if not value:
                raise ValueError("in_port needs a value")
            answers = {each: ports.entered(value, each) for each in Direction}
            possible = [each for each, answer in answers.items() if answer is not False]
            unknown += [term] * (None in answers.values())
            if len(possible) < len(Direction):
                ways = [{Field.DIRECTION: one_of(each)} for each in possible]
        elif _BEYOND_THE_MODEL.match(term) or _OTHER.fullmatch(name):
            unknown.append(term)
        elif _EXACT.fullmatch(name):
            exact.append(term)
        elif name != "conj_id":
            raise ValueError(f"{name[:60]!r} is not a field of Open vSwitch")
    if not is_ip:
        return Condition(())
    return Condition(both(ways, _matches(exact, unknown, flow)), tuple(unknown))


def _matches(terms: list[str], unknown: list[str], flow: Flow) -> tuple[Match, ...]:
    try:
        (match,) = parse_match(",".join(terms), flow.origin)
    except InputError as error:
        name, _, cause = error.cause.partition(": ")
        if "gaps between its bits" not in cause:
            raise
        scattered = [term for term in terms if term.startswith(f"{name}=")]
        unknown += scattered
        return _matches([term for term in terms if term not in scattered], unknown, flow)
    # By default the switch takes every fragment, the first too, to have ports of 0.
    named = [field for field in _ZERO_IN_FRAGMENTS if field in match]
    if not named:
        return (match,)
    variants: list[Match] = [{Field.FRAGMENT: one_of(0)}]
    whole = both([match], variants)
    if not all(contains(match[field], 0) for field in named):
        return whole
    portless = {field: values for field, values in match.items() if field not in named}
    return whole + both([portless], [{Field.FRAGMENT: one_of(1)}])
