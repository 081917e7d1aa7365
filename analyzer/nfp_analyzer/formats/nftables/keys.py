"""What it means for one key to have one of some values, at one place on the forwarding path."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from nfp_analyzer.behaviour import Idle
from nfp_analyzer.fields import PORT_PROTOCOLS, Family, Field, Protocol
from nfp_analyzer.formats.iptables.cases import (
    FAILS,
    HOLDS,
    Case,
    Cases,
    conjoin,
)
from nfp_analyzer.formats.iptables.conditions import PROTOCOLS
from nfp_analyzer.formats.nftables import values as types
from nfp_analyzer.formats.nftables.place import INTERFACE_KEYS, Place, doubtful, fitting
from nfp_analyzer.formats.nftables.tree import Expression, Key
from nfp_analyzer.formats.nftables.values import Type, UnsettledError, sole_key
from nfp_analyzer.literals import ScatteredMaskError, under_mask
from nfp_analyzer.match import Range, Values, complement, contains, one_of, overlap, ranges

MAX_MARK_PATTERNS = 32
UNTRACKED = 1 << 31
"""Where there is a `notrack` rule, this bit of the mark is the reader's own."""

_NETWORK = {"ip": Family.IPV4, "ip6": Family.IPV6}
_ICMP = {"icmp": Family.IPV4, "icmpv6": Family.IPV6}
_TRANSPORT = ("tcp", "udp", "sctp", "dccp", "udplite", "esp", "igmp", "gre")
_PORTS = one_of(*PORT_PROTOCOLS)
_AUTHENTICATION = PROTOCOLS["ah"]
_EXTENSION_HEADERS = one_of(0, 43, 44, _AUTHENTICATION, 60)
_MAX_RANGES = 1 << 16
_OFFSET_AND_MORE = 0x3FFF

_FIELDS: dict[str, tuple[Type, Field | None]] = {
    "meta l4proto": (types.PROTOCOL, Field.NW_PROTO),
    "ip protocol": (types.PROTOCOL, Field.NW_PROTO),
    "ip6 nexthdr": (types.PROTOCOL, Field.NW_PROTO),
    "ip ttl": (types.BYTE, Field.NW_TTL),
    "ip6 hoplimit": (types.BYTE, Field.NW_TTL),
    "ip frag-off": (types.SHORT, None),
    "tcp flags": (types.TCP_FLAGS, Field.TCP_FLAGS),
    "ct state": (types.STATE, None),
    "meta mark": (types.MARK, None),
    "meta nfproto": (types.NF_PROTOCOL, None),
    "meta protocol": (types.ETHER_TYPE, None),
    "ether type": (types.ETHER_TYPE, None),
}
for _head, _family in _NETWORK.items():
    _FIELDS[f"{_head} saddr"] = (types.ADDRESS[_family], _family.source)
    _FIELDS[f"{_head} daddr"] = (types.ADDRESS[_family], _family.destination)
    _FIELDS[f"{_head} dscp"] = (types.DSCP, Field.NW_TOS)
    _FIELDS[f"{_head} ecn"] = (types.ECN, Field.NW_TOS)
for _head, _family in _ICMP.items():
    _FIELDS[f"{_head} type"] = (types.ICMP_TYPE[_family], Field.ICMP_TYPE)
    _FIELDS[f"{_head} code"] = (types.ICMP_CODE[_family], Field.ICMP_CODE)
for _head in ("tcp", "udp", "sctp", "th"):
    _FIELDS[f"{_head} sport"] = (types.PORT, Field.TP_SRC)
    _FIELDS[f"{_head} dport"] = (types.PORT, Field.TP_DST)


def type_of(subject: Expression) -> Type | None:
    key = sole_key(subject)
    return _FIELDS[key.name][0] if key and key.name in _FIELDS else None


@dataclass(frozen=True)
class Keys:
    place: Place
    table_family: str
    protocol_known: bool = False
    """The rule has named a transport protocol, so nft adds no IP version for an ICMP key."""

    @property
    def family(self) -> Family:
        return self.place.family

    def after_a_protocol(self) -> Keys:
        return replace(self, protocol_known=True)

    def requires(self, key: Key, text: str) -> Cases:
        """nft puts a test for its protocol ahead of a key, which negation does not reach."""
        head = key.name.partition(" ")[0]
        if head in _NETWORK:
            if self.table_family in _NETWORK and self.table_family != head:
                raise ValueError(f"{key} does not work in a table of family {self.table_family}")
            return HOLDS if _NETWORK[head] is self.family else FAILS
        if head in _ICMP:
            match = {Field.NW_PROTO: one_of(_ICMP[head].icmp)}
            if _ICMP[head] is self.family:
                return fitting(match)
            bare = self.protocol_known or self.table_family in _NETWORK
            return doubtful(text, match) if bare else FAILS
        if head in _TRANSPORT:
            return fitting({Field.NW_PROTO: one_of(PROTOCOLS[head])})
        if head == "ct" and key.name != "ct state":
            return self.place.states(("new", "established", "related"), text)
        only_ipv6 = (
            head in ("hbh", "frag", "dst", "mh", "srh", "rt0", "rt2") or key.name == "rt type"
        )
        return FAILS if head == "arp" or (only_ipv6 and self.family is Family.IPV4) else HOLDS

    def unknown(self, subject: Expression, text: str, idle: Idle | None = None) -> Cases:
        key = sole_key(subject)
        return conjoin(self.requires(key, text) if key else HOLDS, doubtful(text, idle=idle))

    def among(
        self, subject: Expression, values: Sequence[Expression], negated: bool, text: str
    ) -> Cases:
        if isinstance(subject, Key) and subject.name in INTERFACE_KEYS:
            return self.place.named(subject.name, values, negated, text)
        kind = type_of(subject)
        try:
            if kind:
                return self.within(subject, ranges(map(kind.span, values)), negated, text)
        except UnsettledError:
            pass
        return self.unknown(subject, text)

    def within(self, subject: Expression, values: Values, negated: bool, text: str) -> Cases:
        """For a subject that has a type."""
        key = sole_key(subject)
        assert key
        kind, field = _FIELDS[key.name]
        keep, flip = kind.bitwise(subject)
        required = self.requires(key, text)
        if not required or required[0].unknown:
            return required

        def holds(number: int) -> bool:
            return contains(values, number & keep ^ flip) != negated

        if kind is types.MARK:
            private = self.place.tracking.untracked
            patterns = list(kind.patterns(values, keep, flip))
            if any(value & private or mask == private != 0 for value, mask in patterns):
                return doubtful(text)
            return _marked([(value, mask & ~private) for value, mask in patterns], negated, text)
        if field is None:
            return conjoin(required, self._derived(key.name, holds, keep, text))
        if field is Field.NW_TOS:
            shift = 2 if kind is types.DSCP else 0
            values = one_of(*(tos for tos in range(256) if holds(tos >> shift & kind.top)))
            return conjoin(required, fitting({field: values}))
        if (keep, flip) != (kind.top, 0):
            try:
                values = _expanded(kind, values, keep, flip)
            except ScatteredMaskError:
                return self.unknown(subject, text)
        if negated:
            values = complement(field, values)
        return conjoin(required, self._field(key.name, field, values, text))

    def _field(self, name: str, field: Field, values: Values, text: str) -> Cases:
        if field is Field.NW_TTL and self.place.has_routed:
            values = overlap(tuple((low + 1, high + 1) for low, high in values), ((0, field.top),))
        if name.startswith("th "):
            others = {Field.NW_PROTO: complement(Field.NW_PROTO, _PORTS)}
            return fitting({Field.NW_PROTO: _PORTS, field: values}) + doubtful(text, others)
        if field is not Field.NW_PROTO or self.family is Family.IPV4:
            return fitting({field: values})
        # NW_PROTO is what follows every extension header, as `meta l4proto` is but for AH.
        hidden = _EXTENSION_HEADERS if name == "ip6 nexthdr" else one_of(_AUTHENTICATION)
        met = overlap(values, hidden)
        rest = complement(field, values)
        if name != "ip6 nexthdr" and bool(met) == contains(values, Protocol.IPV6_FRAGMENT):
            return fitting({field: values})
        likely = doubtful(text, {field: values}, Idle(True)) if values else FAILS
        unlikely = doubtful(text, {field: rest}, Idle(False)) if met and rest else FAILS
        return (fitting({field: values}) if met == hidden else likely) + unlikely

    def _derived(self, name: str, holds: Callable[[int], bool], keep: int, text: str) -> Cases:
        """Keys that follow from a field, and are not one."""
        if name == "ct state":
            return self.place.states([n for n, bit in types.STATE_BITS.items() if holds(bit)], text)
        if name == "ip frag-off":
            if keep & ~_OFFSET_AND_MORE:
                return doubtful(text)
            whole = fitting({Field.FRAGMENT: one_of(0)}) if holds(0) else FAILS
            return whole + doubtful(text, {Field.FRAGMENT: one_of(1)})
        frames = self.table_family in ("bridge", "netdev")
        if name == "meta nfproto":
            number = types.NF_PROTOCOLS[self.family.name.lower()]
            return doubtful(text) if frames else HOLDS if holds(number) else FAILS
        untagged = holds(types.ETHER_TYPES["ip" if self.family is Family.IPV4 else "ip6"])
        if not frames or name == "meta protocol":
            return HOLDS if untagged else FAILS
        tagged = doubtful(text, {Field.VLAN: ((1, Field.VLAN.top),)})
        return (fitting({Field.VLAN: one_of(0)}) if untagged else FAILS) + tagged


def _expanded(kind: Type, values: Values, keep: int, flip: int) -> Values:
    parts: list[Range] = []
    for value, mask in kind.patterns(values, keep, flip):
        parts += under_mask(value, mask, kind.bits)
        if len(parts) > _MAX_RANGES:
            raise ScatteredMaskError
    return ranges(parts)


def _marked(patterns: list[tuple[int, int]], negated: bool, text: str) -> Cases:
    if len(patterns) > MAX_MARK_PATTERNS:
        return doubtful(text)
    if (0, 0) in patterns:
        return FAILS if negated else HOLDS
    if negated:
        return (Case(marked=tuple((value, mask, False) for value, mask in patterns)),)
    return tuple(Case(marked=((value, mask, True),)) for value, mask in patterns)
