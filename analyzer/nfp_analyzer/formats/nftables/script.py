"""Replays nft's text syntax: the blocks of `nft list ruleset`, and the commands of a script."""

from collections.abc import Callable, Iterable

from nfp_analyzer.errors import InputError
from nfp_analyzer.formats.nftables.expressions import Expressions
from nfp_analyzer.formats.nftables.includes import Piece
from nfp_analyzer.formats.nftables.ruleset import (
    HOOKS,
    OBJECTS,
    Chain,
    Hook,
    Ruleset,
    Set,
    Table,
    needs_the_kernel,
    priority_of,
    set_policy,
)
from nfp_analyzer.formats.nftables.statements import Statements
from nfp_analyzer.formats.nftables.tokens import END, SEPARATORS, STOPS, Tokens, is_word
from nfp_analyzer.formats.nftables.tree import Element, Elements, Line
from nfp_analyzer.literals import parse_number

MAX_BLOCKS = 18
"""A table, a chain, and the 16 levels of jumps that the kernel allows."""

_SET_OPTIONS = ("type", "typeof", "size", "policy", "gc-interval", "auto-merge", "comment")


class Script:
    def __init__(self, ruleset: Ruleset, pieces: Iterable[Piece]) -> None:
        self.ruleset = ruleset
        self.tokens = Tokens(pieces)
        self.expressions = Expressions(self.tokens)
        self._depth = 0

    def replay(self) -> None:
        self._items(self._command, END)

    def rule(self, table: Table) -> Line:
        def inline_chain() -> str:
            origin = self.tokens.current.origin
            chain = table.add_chain(f"{{{origin}, {len(table.chains)}}}", origin)
            self._block(lambda: self.ruleset.add_rule(chain, self.rule(table), False))
            return chain.name

        return Statements(self.expressions, inline_chain).rule()

    def _items(self, item: Callable[[], None], end: str) -> None:
        tokens = self.tokens
        tokens.skip(SEPARATORS)
        while tokens.next != end:
            if tokens.next == END:
                raise tokens.unexpected("'}'")
            if self._depth <= 2:
                tokens.taken.clear()
            origin = tokens.current.origin
            self.expressions.terms = 0
            try:
                if tokens.next in ("define", "redefine", "undefine"):
                    self._define()
                else:
                    item()
            except ValueError as error:
                raise InputError(str(error), origin) from None
            if tokens.next not in STOPS:
                raise tokens.unexpected("the end of the line")
            tokens.skip(SEPARATORS)

    def _block(self, item: Callable[[], None], depth: int = 3) -> None:
        """`depth` is 1 for a table's block and 2 for one inside it. A rule's own go deeper."""
        outer, variables = self._depth, self.expressions.variables
        self._depth = max(outer + 1, depth)
        if self._depth > MAX_BLOCKS:
            raise self.tokens.error(f"blocks nest deeper than the limit of {MAX_BLOCKS}")
        self.expressions.variables = variables.new_child()
        self.tokens.expect("{")
        self._items(item, "}")
        self.tokens.take()
        self._depth, self.expressions.variables = outer, variables

    def _define(self) -> None:
        tokens, expressions = self.tokens, self.expressions
        verb, name = tokens.take(), tokens.word("a name")
        if verb == "undefine":
            expressions.variables.maps[0].pop(name, None)
            return
        if verb == "define" and name in expressions.variables.maps[0]:
            raise ValueError(f"{name[:60]} is defined twice; `redefine` changes a variable")
        tokens.expect("=")
        expressions.variables[name] = (expressions.flags(), expressions.terms)

    def _command(self) -> None:
        tokens = self.tokens
        if tokens.next == "nft" or tokens.after_next == "nft":
            raise ValueError("this is a shell script; give the output of `nft list ruleset`")
        if tokens.accept("list", "reset", "get", "describe"):
            tokens.skip_statement()
        elif tokens.next in ("replace", "rename"):
            raise needs_the_kernel(f"`{tokens.next}`")
        elif verb := tokens.accept("flush", "delete", "destroy"):
            self._remove(verb)
        else:
            self._add(tokens.accept("add", "create", "insert"))

    def _table_name(self) -> tuple[str, str]:
        family = self.tokens.accept(*HOOKS) or "ip"
        return family, self.tokens.word("a table")

    def _add(self, verb: str) -> None:
        tokens = self.tokens
        origin = tokens.current.origin
        kind = tokens.accept("table", "chain", "set", "map", "element", "rule", *OBJECTS)
        if kind in OBJECTS:
            tokens.skip_statement()
            return
        if not (kind or verb or tokens.next in HOOKS or ("ip", tokens.next) in self.ruleset.tables):
            raise tokens.unexpected("an nft command")
        if kind == "table":
            table = self.ruleset.add_table(*self._table_name())
            table.dormant = False
            if tokens.next == "{":
                self._block(lambda: self._in_table(table), 1)
            return
        table = self.ruleset.table(*self._table_name())
        name = tokens.word("a name")
        if kind == "chain":
            self._chain(table, table.add_chain(name, origin))
        elif kind in ("set", "map"):
            self._set(table.sets.setdefault(name, Set()))
        elif kind == "element":
            table.set(name).elements += self._elements()
        else:
            chain = table.chain(name)
            if tokens.next in ("position", "handle"):
                raise needs_the_kernel("a rule's handle")
            index = parse_number(tokens.take(), 1 << 32) if tokens.accept("index") else None
            self.ruleset.add_rule(chain, self.rule(table), verb == "insert", index)

    def _remove(self, verb: str) -> None:
        tokens = self.tokens
        if verb == "flush" and tokens.accept("ruleset"):
            self.ruleset.flush(tokens.accept(*HOOKS) or None)
            return
        if tokens.accept("meter", *OBJECTS):
            tokens.skip_statement()
            return
        kind = tokens.expect("table", "chain", "set", "map", "element", "rule")
        family, table = self._table_name()
        name = "" if kind == "table" else tokens.word("a name")
        if kind == "rule" or "handle" in (table, name):
            raise needs_the_kernel("a handle")
        if kind == "element":
            self.ruleset.table(family, table).remove_elements(name, self._elements())
        else:
            self.ruleset.clear(verb, kind, family, table, name)

    def _in_table(self, table: Table) -> None:
        tokens = self.tokens
        origin = tokens.current.origin
        if tokens.accept("comment", *OBJECTS):
            tokens.skip_statement()
        elif tokens.accept("flags"):
            table.dormant = "dormant" in self._flags()
        elif tokens.expect("chain", "set", "map") == "chain":
            self._chain(table, table.add_chain(tokens.word("a name"), origin))
        else:
            self._set(table.sets.setdefault(tokens.word("a name"), Set()))

    def _flags(self) -> list[str]:
        flags = [self.tokens.word("a flag")]
        while self.tokens.accept(","):
            flags.append(self.tokens.word("a flag"))
        return flags

    def _chain(self, table: Table, chain: Chain) -> None:
        tokens = self.tokens

        def item() -> None:
            origin = tokens.current.origin
            if tokens.accept("type"):
                self.ruleset.hook(table, chain, self._hook(table.family))
            elif tokens.accept("policy"):
                set_policy(chain, self.expressions.text("accept or drop"), origin)
            elif tokens.accept("comment", "flags"):
                tokens.word("a value")
            else:
                self.ruleset.add_rule(chain, self.rule(table), False)

        if tokens.next == "{":
            self._block(item, 2)

    def _hook(self, family: str) -> Hook:
        tokens = self.tokens
        kind = tokens.word("a chain type")
        tokens.expect("hook")
        name = tokens.word("a hook")
        devices: tuple[str, ...] = ()
        if tokens.accept("device", "devices"):
            tokens.accept("=")
            value = self.expressions.value()
            named = [each.key for each in value.items] if isinstance(value, Elements) else [value]
            devices = tuple(map(str, named))
        tokens.expect("priority")
        words = []
        while tokens.next in ("+", "-") or tokens.next[:1] == "$" or is_word(tokens.next):
            words.append(tokens.accept("+", "-") or self.expressions.text("a priority"))
            if tokens.next == "policy":
                break
        return Hook(kind, name, priority_of(" ".join(words), family), devices)

    def _set(self, held: Set) -> None:
        tokens = self.tokens

        def item() -> None:
            if tokens.accept("elements"):
                tokens.expect("=")
                held.elements += self._elements()
            elif tokens.accept("flags"):
                held.volatile |= not {"dynamic", "timeout"}.isdisjoint(self._flags())
            else:
                held.volatile |= tokens.next in ("timeout", "limit", "quota", "ct")
                tokens.expect(*_SET_OPTIONS, "counter", "last", "timeout", "limit", "quota", "ct")
                tokens.skip_statement()

        if tokens.next == "{":
            self._block(item, 2)

    def _elements(self) -> tuple[Element, ...]:
        value = self.expressions.value()
        if not isinstance(value, Elements):
            raise ValueError("elements go between braces")
        return value.items
