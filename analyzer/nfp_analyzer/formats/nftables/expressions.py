"""Parses the expressions of nft's text syntax: keys, values, sets and variables."""

import re
from collections import ChainMap
from collections.abc import Callable

from nfp_analyzer.formats.nftables.tokens import STOPS, Tokens, is_word
from nfp_analyzer.formats.nftables.tree import (
    CATCH_ALL,
    VERDICTS,
    Binary,
    Concat,
    Element,
    Elements,
    Expression,
    Key,
    Lookup,
    Named,
    Verdict,
    Word,
)

MAX_TERMS = 100
"""In one expression or element, with its variables written out. It bounds their nesting too."""
MAX_ELEMENTS = 2_000_000


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_BARE_META = _words(
    "mark iif iifname iiftype oif oifname oiftype skuid skgid nftrace rtclassid ibriport obriport "
    "ibrname obrname pkttype cpu iifgroup oifgroup cgroup ipsec time day hour"
)
_FIELDS = {
    "meta": _BARE_META
    | _words(
        "length protocol priority random secmark nfproto l4proto secpath iifkind oifkind ibrpvid "
        "ibrvproto ibrhwaddr sdif sdifname broute"
    ),
    "ct": _words(
        "state direction status mark expiration helper label l3proto protocol saddr daddr "
        "proto-src proto-dst bytes packets avgpkt zone event secmark id timeout expectation"
    ),
    "ip": _words("version hdrlength dscp ecn length id frag-off ttl protocol checksum saddr daddr"),
    "ip6": _words("version dscp ecn flowlabel length nexthdr hoplimit saddr daddr"),
    "tcp": _words("sport dport sequence ackseq doff reserved flags window checksum urgptr"),
    "udp": _words("sport dport length checksum"),
    "sctp": _words("sport dport vtag checksum"),
    "th": _words("sport dport"),
    "icmp": _words("type code checksum id sequence gateway mtu"),
    "icmpv6": _words("type code checksum parameter-problem mtu id sequence max-delay taddr daddr"),
}
_USUAL_KEYS = {(head, name): Key(f"{head} {name}") for head in _FIELDS for name in _FIELDS[head]}
_TUNNELS = _words("vxlan geneve gre gretap")
_HEADS = _TUNNELS | _words(
    "ether vlan arp igmp udplite dccp ah esp comp hbh frag rt rt0 rt2 srh dst mh exthdr socket "
    "osf tunnel fib numgen jhash symhash"
)
_OPTION_FIELDS = _words(
    "kind length size count left right tsval tsecr subtype type value ptr addr flags tsn stream "
    "ssn ppid init-tag a-rwnd num-outbound-streams num-inbound-streams initial-tsn cum-tsn-ack "
    "num-gap-ack-blocks num-dup-tsns lowest-tsn seqno new-cum-tsn"
)
_RAW = ("@ll", "@nh", "@th", "@ih")
_OPERATORS = {"or": "|", "xor": "^", "and": "&", "lshift": "<<", "rshift": ">>"}
_BINDING = {"|": 1, "^": 2, "&": 3, "<<": 4, ">>": 4}
_ELEMENT_OPTIONS = _words("timeout expires comment counter limit quota ct last")
_AFTER_ELEMENT = STOPS | {",", ":"}
_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)")


class Expressions:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.variables: ChainMap[str, tuple[Expression, int]] = ChainMap()
        """Each with the number of its terms."""
        self.terms = 0
        self._elements = 0

    def at_key(self) -> bool:
        text = self.tokens.next
        return text in _FIELDS or text in _BARE_META or text in _HEADS or text in _RAW

    def selector(self) -> Expression:
        """What a rule reads or computes: keys and values, combined, and looked up in maps."""
        expression = self._concat(lambda: self._range(self._key_or_value, prefix=False))
        if self.tokens.accept("map"):
            return Lookup(expression, self.value())
        return expression

    def operand(self) -> Expression:
        """The left side of a match, which ends where its value begins."""
        expression = self._concat(lambda: self._arithmetic(self._key_or_value))
        return Lookup(expression, self.value()) if self.tokens.accept("map") else expression

    def value(self) -> Expression:
        return self._concat(lambda: self._range(self._constant))

    def flags(self) -> Expression:
        """A value, or `A,B`, which means the bits of both."""
        value = self.value()
        while self.tokens.accept(","):
            value = Binary(",", value, self.value())
        return value

    def target(self) -> Expression:
        """What NAT translates to, which may be a prefix."""
        value = self.selector()
        return Binary("/", value, self._constant()) if self.tokens.accept("/") else value

    def text(self, what: str) -> str:
        """A word, which a variable may give."""
        if self.tokens.next[:1] != "$":
            return self.tokens.word(what)
        return str(self._constant())

    def interpolated(self, text: str) -> str:
        known = self.variables
        return _VARIABLE.sub(lambda at: str(known[at[1]][0]) if at[1] in known else at[0], text)

    def verdict(self) -> Verdict:
        kind = self.tokens.take()
        return Verdict(kind, self.text("a chain") if kind in ("jump", "goto") else "")

    def _count(self, terms: int = 1) -> None:
        self.terms += terms
        if self.terms > MAX_TERMS:
            raise self.tokens.error(f"an expression has more than the limit of {MAX_TERMS} terms")

    def _concat(self, part: Callable[[], Expression]) -> Expression:
        parts = [part()]
        while self.tokens.accept("."):
            parts.append(part())
        if len(parts) == 1:
            return parts[0]
        return Concat(tuple(p for e in parts for p in (e.parts if isinstance(e, Concat) else (e,))))

    def _range(self, term: Callable[[], Expression], prefix: bool = True) -> Expression:
        tokens = self.tokens
        value = self._arithmetic(term)
        if tokens.next == "-" or (prefix and tokens.next == "/" and tokens.after_next.isdecimal()):
            return Binary(tokens.take(), value, self._arithmetic(term))
        return value

    def _arithmetic(self, term: Callable[[], Expression], weakest: int = 1) -> Expression:
        left = term()
        while (
            _BINDING.get(sign := _OPERATORS.get(self.tokens.next, self.tokens.next), 0) >= weakest
        ):
            self.tokens.take()
            left = Binary(sign, left, self._arithmetic(term, _BINDING[sign] + 1))
        return left

    def _key_or_value(self) -> Expression:
        if self.at_key():
            return self.key()
        if self.tokens.accept("("):
            self._count(4)
            inner = self._arithmetic(self._key_or_value)
            self.tokens.expect(")")
            return inner
        return self._constant()

    def _constant(self) -> Expression:
        tokens = self.tokens
        text = tokens.next
        self._count()
        if text in VERDICTS:
            return self.verdict()
        if is_word(text):
            return Word(tokens.word("a value"))
        if text == "{":
            return self._set()
        if text in ("(", "["):
            self._count(4)
            tokens.take()
            inner = self._arithmetic(self._constant)
            tokens.expect(")" if text == "(" else "]")
            return inner
        if text == "*":
            tokens.take()
            return CATCH_ALL
        if text == "-" and tokens.after_next.isdecimal():
            return Word(tokens.take() + tokens.take())
        if text[:1] == "@" and text[1:]:
            return Named(tokens.take()[1:])
        if text[:1] != "$":
            raise tokens.unexpected("a value")
        if text[1:] not in self.variables:
            raise tokens.error(f"the variable {text[:60]} is not defined")
        value, terms = self.variables[text[1:]]
        self._count(terms - 1)
        tokens.take()
        return value

    def _set(self) -> Elements:
        tokens = self.tokens
        self._count(7)
        terms = self.terms
        items: list[Element] = []
        tokens.take()
        tokens.skip(("\n",))
        while tokens.next != "}":
            self.terms = terms
            added = self._element()
            items += added
            self._elements += len(added)
            if self._elements > MAX_ELEMENTS:
                raise tokens.error(f"more than the limit of {MAX_ELEMENTS:,} set elements")
            tokens.skip(("\n",))
            if tokens.next != "}":
                tokens.expect(",")
                tokens.skip(("\n",))
        tokens.take()
        self.terms = terms
        return Elements(tuple(items))

    def _element(self) -> tuple[Element, ...]:
        tokens = self.tokens
        origin = tokens.current.origin
        key = self.value()
        if isinstance(key, Elements):
            return key.items
        volatile = False
        if tokens.next in _ELEMENT_OPTIONS:
            while tokens.next not in _AFTER_ELEMENT:
                volatile |= tokens.take() in ("timeout", "expires", "limit", "quota", "ct")
        value = self.value() if tokens.accept(":") else None
        # A class id, `1:2`, has a colon of its own.
        if value and tokens.next == ":":
            in_key = tokens.current.spaced
            tokens.take()
            last = self.value()
            key, value = (
                (Word(f"{key}:{value}"), last) if in_key else (key, Word(f"{value}:{last}"))
            )
        for whole in (key, value):
            if _holds_a_set(whole):
                raise tokens.error("a set cannot be part of an element")
        return (Element(key, value, origin, volatile),)

    def key(self) -> Key:
        tokens = self.tokens
        self._count()
        start = len(tokens.taken)
        head = tokens.take()
        if known := _USUAL_KEYS.get((head, tokens.next)):
            tokens.take()
            return known
        if head == "ipsec" and tokens.accept("in", "out"):
            self._options("spnum")
            tokens.accept("ip", "ip6")
            tokens.word("a key")
        elif head in _BARE_META:
            return Key(f"meta {head}")
        elif head in _RAW:
            self._offsets()
        elif head in ("numgen", "jhash", "symhash"):
            if head == "jhash":
                self._count(4)
                self.operand()
            tokens.accept("inc", "random")
            self._options("mod", "seed", "offset")
        elif head == "fib":
            tokens.word("a key")
            while tokens.accept("."):
                tokens.word("a key")
            tokens.expect("oif", "oifname", "type", "check")
        elif head in _TUNNELS and self.at_key():
            self._count(4)
            self.key()
        elif head in ("ip", "tcp", "sctp", "dccp") and tokens.accept("option", "chunk"):
            if tokens.take().startswith("@") and tokens.next != ",":
                tokens.take()
            if tokens.next == ",":
                self._offsets()
            tokens.accept(*_OPTION_FIELDS)
        else:
            self._field(head)
        return Key(" ".join(each.text for each in tokens.taken[start:]).replace(" , ", ","))

    def _field(self, head: str) -> None:
        tokens = self.tokens
        if head == "ct":
            tokens.accept("original", "reply")
        if head in ("ct", "rt"):
            tokens.accept("ip", "ip6")
        if head == "osf":
            self._options("ttl")
        if head in _FIELDS and tokens.next not in _FIELDS[head]:
            raise tokens.unexpected(f"a field of {head}")
        field = tokens.word(f"a field of {head}")
        if head == "arp" and field in ("saddr", "daddr"):
            tokens.expect("ip", "ether")
        if head == "srh" and tokens.accept("["):
            tokens.word("a number")
            tokens.expect("]")
        if head == "socket":
            self._options("level")

    def _options(self, *names: str) -> None:
        while self.tokens.accept(*names):
            self.text("a value")

    def _offsets(self) -> None:
        for _ in range(2):
            self.tokens.expect(",")
            self.tokens.word("a number")


def is_field(head: str, field: str) -> bool:
    """The fields of headers that are never understood are not checked."""
    return field in _FIELDS[head] if head in _FIELDS else head in _HEADS


def _holds_a_set(expression: Expression | None) -> bool:
    if isinstance(expression, Binary):
        return _holds_a_set(expression.left) or _holds_a_set(expression.right)
    if isinstance(expression, Concat):
        return any(map(_holds_a_set, expression.parts))
    return isinstance(expression, Elements)
