"""The part of pcap's filter language that speaks of connections: hosts, protocols and ports."""

import re
from ipaddress import ip_network

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import PORT_PROTOCOLS, Family, Field, Protocol
from nfp_analyzer.match import Match, both, network_range, one_of, without

MAX_MATCHES = 1024
_MAX_WORDS, _MAX_DEPTH, _MAX_PAIRS = 2000, 32, 16_384
_ALL: tuple[Match, ...] = ({},)
_SYMBOLS = {"&&": "and", "||": "or", "!": "not"}
_PROTOCOLS: dict[str, Match] = {
    "ip": {Field.FAMILY: one_of(Family.IPV4)},
    "ip6": {Field.FAMILY: one_of(Family.IPV6)},
    "icmp": {Field.FAMILY: one_of(Family.IPV4), Field.NW_PROTO: one_of(Protocol.ICMP)},
    "icmp6": {Field.FAMILY: one_of(Family.IPV6), Field.NW_PROTO: one_of(Protocol.ICMPV6)},
    **{each.name.lower(): {Field.NW_PROTO: one_of(each)} for each in PORT_PROTOCOLS},
}
_KINDS = ("host", "net", "port", "portrange", "proto")
_ENDS = ("src", "dst")
_KEYWORDS = (*_PROTOCOLS, *_ENDS, *_KINDS)
_JOINERS = ("and", "or")


def parse_filter(text: str, origin: Origin) -> tuple[Match, ...]:
    words = [_SYMBOLS.get(each, each) for each in re.findall(r"&&|\|\||[^\s()!&|]+|\S", text)]
    try:
        if len(words) > _MAX_WORDS:
            raise ValueError(f"a filter has at most {_MAX_WORDS} words")
        parser = _Parser(words)
        matches = parser.expression(0)
        if parser.peek():
            raise ValueError(f"expected 'and' or 'or' before {parser.peek()!r}")
        return matches
    except ValueError as error:
        raise InputError(f"filter: {error}", origin) from None


class _Parser:
    def __init__(self, words: list[str]) -> None:
        self._words = words[::-1]
        self._qualifiers: tuple[str, str, str] | None = None
        """The last protocol, end and kind, which a bare value takes: `port 80 or 443`."""

    def peek(self, ahead: int = 0) -> str:
        return self._words[-1 - ahead] if ahead < len(self._words) else ""

    def _take(self, *among: str) -> str:
        return self._words.pop() if self.peek() in among else ""

    def expression(self, depth: int) -> tuple[Match, ...]:
        """As in pcap, `and` binds no tighter than `or`."""
        found = self._term(depth)
        while joiner := self._take(*_JOINERS):
            other = self._term(depth)
            if joiner == "and" and len(found) * len(other) > _MAX_PAIRS:
                raise ValueError(f"an 'and' joins more than {_MAX_PAIRS:,} pairs of matches")
            found = _bounded(both(found, other) if joiner == "and" else found + other)
        return found

    def _term(self, depth: int) -> tuple[Match, ...]:
        if depth > _MAX_DEPTH:
            raise ValueError(f"nested more than {_MAX_DEPTH} deep")
        if self._take("not"):
            rest = _ALL
            for match in self._term(depth + 1):
                rest = _bounded(without(rest, [match]))
            return rest
        if not self._take("("):
            return self._primitive()
        outside = self._qualifiers
        found = self.expression(depth + 1)
        if not self._take(")"):
            raise ValueError("a ')' is missing")
        self._qualifiers = outside
        return found

    def _primitive(self) -> tuple[Match, ...]:
        if self.peek() in _KEYWORDS:
            protocol, end = self._take(*_PROTOCOLS), self._take(*_ENDS)
            if end and self.peek() in _JOINERS and self.peek(1) in _ENDS:
                end = self._take(*_JOINERS)
                self._take(*_ENDS)
            kind = self._take(*_KINDS)
            if not (end or kind):
                self._qualifiers = None
                return (_PROTOCOLS[protocol],)
            self._qualifiers = protocol, end or "or", kind or "host"
        if self.peek() in ("", ")", *_JOINERS):
            raise ValueError(f"a value is missing before {self.peek() or 'the end'}")
        if self._qualifiers is None:
            hint = "; Open vSwitch syntax goes under `match`" * ("=" in self.peek())
            raise ValueError(f"{self.peek()!r} is none of {', '.join(_KEYWORDS)}{hint}")
        protocol, end, kind = self._qualifiers
        source, destination = _ends(kind, self._words.pop())
        found = {
            "src": (source,),
            "dst": (destination,),
            "or": (source,) if source == destination else (source, destination),
            "and": both([source], [destination]),
        }[end]
        return both(found, [_PROTOCOLS[protocol]]) if protocol else found


def _ends(kind: str, text: str) -> tuple[Match, Match]:
    """The packets with that source, and those with that destination."""
    if kind == "proto":
        named = _PROTOCOLS.get(text.lstrip("\\"), {}).get(Field.NW_PROTO)
        protocol = {Field.NW_PROTO: named or one_of(_number(text, Field.NW_PROTO))}
        return protocol, protocol
    if kind in ("port", "portrange"):
        ports = [
            _number(e, Field.TP_DST) for e in (text.split("-", 1) if kind != "port" else [text])
        ]
        head, values = {Field.NW_PROTO: one_of(*PORT_PROTOCOLS)}, ((min(ports), max(ports)),)
        return {**head, Field.TP_SRC: values}, {**head, Field.TP_DST: values}
    if not re.fullmatch(r"[\da-fA-F:.]+(/\d+)?" if kind == "net" else r"[\da-fA-F:.]+", text):
        raise ValueError(f"expected an address{' or a prefix' * (kind == 'net')}, found {text!r}")
    network = ip_network(text)
    family, values = Family.of(network.version), (network_range(network),)
    head = {Field.FAMILY: one_of(family)}
    return {**head, family.source: values}, {**head, family.destination: values}


def _number(text: str, field: Field) -> int:
    if not re.fullmatch(r"0|[1-9][0-9]{0,4}", text) or int(text) > field.top:
        raise ValueError(f"expected a number from 0 to {field.top}, found {text!r}")
    return int(text)


def _bounded(matches: tuple[Match, ...]) -> tuple[Match, ...]:
    if len(matches) > MAX_MATCHES:
        raise ValueError(f"it comes to more than {MAX_MATCHES} matches")
    return matches
