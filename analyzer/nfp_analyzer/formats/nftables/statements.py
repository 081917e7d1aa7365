"""Parses the statements of one rule in nft's text syntax."""

from collections.abc import Callable

from nfp_analyzer.formats.nftables.expressions import Expressions
from nfp_analyzer.formats.nftables.tokens import FOREIGN, STOPS
from nfp_analyzer.formats.nftables.tree import (
    VERDICTS,
    Assign,
    Binary,
    Compare,
    Does,
    Key,
    Line,
    Lookup,
    Nat,
    Simple,
    Statement,
    Verdict,
    Word,
)

MAX_STATEMENTS = 128

_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "gt": ">", "le": "<=", "ge": ">=", "not": "!"}
_NAT_FLAGS = ("random", "fully-random", "persistent", "netmap")
_OPAQUE = ("queue", "tproxy", "dup", "fwd", "synproxy", FOREIGN)
_UNITS = ("packets", "bytes", "kbytes", "mbytes")
_BITMASKS = (Key("tcp flags"), Key("ct state"), Key("ct status"))
_WITH_COLONS = (Key("meta priority"), Key("meta hour"))
_OPERATORS = frozenset({*_RELATIONS, *_RELATIONS.values()})


class Statements:
    def __init__(self, expressions: Expressions, inline_chain: Callable[[], str]) -> None:
        """`inline_chain` reads the block of `jump { ... }`, and returns its new name."""
        self.expressions, self.tokens = expressions, expressions.tokens
        self.inline_chain = inline_chain

    def rule(self) -> Line:
        tokens = self.tokens
        origin, start = tokens.current.origin, len(tokens.taken)
        statements: list[Statement] = []
        while tokens.next not in STOPS:
            if tokens.accept("comment"):
                tokens.word("a comment")
                continue
            if len(statements) == MAX_STATEMENTS:
                raise tokens.error(f"a rule has more than the limit of {MAX_STATEMENTS} statements")
            self.expressions.terms = 0
            statements.append(self._statement())
        if not statements:
            raise tokens.unexpected("a rule")
        return Line(origin, tokens.spelled(start), tuple(statements))

    def _statement(self) -> Statement:
        tokens = self.tokens
        head, start = tokens.next, len(tokens.taken)
        if head in ("jump", "goto") and tokens.after_next == "{":
            return Verdict(tokens.take(), self.inline_chain())
        if head in VERDICTS:
            return self.expressions.verdict()
        if head in ("snat", "dnat", "masquerade", "redirect"):
            return self._nat()
        if head == "reset":
            tokens.take()
            return Assign(self.expressions.key(), Word("0"))
        if head == "ct" and tokens.after_next == "count":
            tokens.take()
        elif self.expressions.at_key() or head == "(":
            return self._match()
        does, detail, idle = self._simple()
        return Simple(does, tokens.spelled(start), detail, idle)

    def _match(self) -> Statement:
        tokens, expressions = self.tokens, self.expressions
        left = expressions.operand()
        if tokens.accept("vmap"):
            return Lookup(left, expressions.value())
        if isinstance(left, Key) and tokens.accept("set"):
            value = expressions.selector()
            while tokens.accept(",") or (tokens.next == ":" and tokens.take()):
                value = Binary("|", value, expressions.value())
            return Assign(left, value)
        operator = tokens.take() if tokens.next in _OPERATORS else ""
        operator = _RELATIONS.get(operator, operator)
        if tokens.next in VERDICTS:
            raise tokens.unexpected(f"a value for {left}")
        right = expressions.flags()
        if isinstance(right, Binary) and right.operator == "/" and left in _BITMASKS:
            return Compare(Binary("&", left, right.right), operator or "==", right.left)
        if tokens.accept("/"):
            if left not in _BITMASKS:
                return Compare(left, operator, Binary("/", right, expressions.value()))
            return Compare(Binary("&", left, expressions.flags()), operator or "==", right)
        while tokens.next == ":" and left in _WITH_COLONS and tokens.take():
            right = Word(f"{right}:{expressions.value()}")
        return Compare(left, operator, right)

    def _nat(self) -> Nat:
        tokens, expressions = self.tokens, self.expressions
        kind = tokens.take()
        family = tokens.accept("ip", "ip6") if tokens.after_next not in ("saddr", "daddr") else ""
        flags = []
        if tokens.accept("addr"):
            tokens.expect(".")
            tokens.expect("port")
        if tokens.accept("prefix", "interval") == "prefix":
            flags.append("netmap")
        address = port = None
        if tokens.accept("to") or kind in ("snat", "dnat"):
            address = expressions.target() if tokens.next != ":" else None
            port = expressions.selector() if tokens.accept(":") else None
        if kind in ("masquerade", "redirect"):
            address, port = None, port or address
        while tokens.next in _NAT_FLAGS:
            flags.append(tokens.take())
            tokens.accept(",")
        return Nat(kind, family or None, address, port, tuple(flags))

    def _simple(self) -> tuple[Does, str, bool | None]:
        tokens = self.tokens
        if tokens.next in _OPAQUE:
            tokens.skip_statement()
            return Does.OPAQUE, "", None
        if tokens.next in ("counter", "limit", "quota") and tokens.after_next == "name":
            counts = tokens.take() == "counter"
            tokens.take()
            mapped = isinstance(self.expressions.selector(), Lookup)
            return Does.COUNT if counts and not mapped else Does.METER, "", None
        if tokens.next in ("limit", "quota", "count"):
            return Does.METER, "", self._limit()
        if tokens.next in ("add", "update", "delete", "set", "meter") or (
            tokens.next == "flow" and tokens.after_next == "table"
        ):
            return Does.METER, *self._set_update()
        if tokens.accept("counter"):
            while tokens.accept("packets", "bytes"):
                tokens.word("a number")
            return Does.COUNT, "", None
        if tokens.accept("last"):
            if tokens.accept("used"):
                tokens.word("a time")
            return Does.COUNT, "", None
        if tokens.accept("log"):
            return Does.LOG, self._log(), None
        if tokens.accept("reject"):
            return Does.REJECT, self._reject(), None
        if tokens.accept("notrack"):
            return Does.NOTRACK, "", None
        if tokens.accept("flow"):
            tokens.expect("add", "offload")
            self.expressions.value()
            return Does.OPAQUE, "", None
        if tokens.accept("xt"):
            kind = tokens.expect("match", "target", "watcher")
            tokens.word("a name")
            return Does.METER if kind == "match" else Does.OPAQUE, "", None
        raise tokens.unexpected("a match or a statement")

    def _limit(self) -> bool | None:
        """Whether it holds while idle."""
        tokens, text = self.tokens, self.expressions.text
        kind = tokens.take()
        if kind == "limit":
            tokens.expect("rate")
        over = tokens.accept("over", "until") == "over"
        amount = text("a number")
        if kind == "count":
            # The packet's own connection counts, so it alone is above a limit of 0.
            return over == (amount == "0")
        if tokens.next in _UNITS or tokens.next.partition("/")[0] in _UNITS:
            tokens.take()
        if tokens.accept("/"):
            tokens.expect("second", "minute", "hour", "day", "week")
        if tokens.accept("burst", "used"):
            text("a number")
            tokens.accept(*_UNITS)
        return not over if kind == "limit" else None

    def _set_update(self) -> tuple[str, bool | None]:
        tokens = self.tokens
        head = tokens.take()
        if head == "set":
            tokens.expect("add", "update", "delete")
            self.expressions.operand()
            if tokens.accept("timeout"):
                tokens.word("a time")
            return str(self.expressions.value()).lstrip("@"), True
        if head == "flow":
            tokens.take()
        name = "" if tokens.next == "{" else tokens.take().lstrip("@").strip('"')
        if tokens.accept("size"):
            tokens.word("a number")
        start = len(tokens.taken)
        tokens.skip_block()
        words = [each.text for each in tokens.taken[start:]]
        if "quota" in words or ("count" in words and "0" in words):
            return name, None
        return name, "over" not in words

    def _log(self) -> str:
        """Its prefix."""
        tokens, expressions = self.tokens, self.expressions
        prefix = ""
        options = ("prefix", "level", "flags", "group", "snaplen", "queue-threshold")
        while option := tokens.accept(*options):
            if option != "flags":
                value = expressions.text(f"a {option}")
                if option == "prefix":
                    prefix = expressions.interpolated(value)
            elif tokens.expect("tcp", "ip", "skuid", "ether", "all") in ("tcp", "ip"):
                tokens.expect("sequence", "options")
                while tokens.accept(","):
                    tokens.expect("sequence", "options")
        return prefix

    def _reject(self) -> str:
        tokens = self.tokens
        if not tokens.accept("with"):
            return ""
        kind = tokens.expect("icmp", "icmpv6", "icmpx", "tcp")
        tokens.accept("type")
        self.expressions.text("the kind of answer")
        return kind
