"""What a Snort 3 configuration assigns, found without running it.

Strings, numbers, names, tables and `..` have values. Anything else, and any name that is assigned
under a condition or in a loop or function, is UNSETTLED.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from itertools import pairwise
from typing import NamedTuple

from nfp_analyzer.errors import InputError, Origin

MAX_NESTING = 32
MAX_STRING = 1 << 20


class _Unsettled(Enum):
    UNSETTLED = 0


UNSETTLED = _Unsettled.UNSETTLED
type Value = str | bool | dict[str, Value] | _Unsettled | None

_TOKEN = re.compile(
    r"(?P<skip>\s++|--\[(?P<a>=*+)\[.*?\](?P=a)\]|--(?!\[=*+\[)[^\n]*+|\A\#![^\n]*+)"
    r"|(?P<long>\[(?P<b>=*+)\[.*?\](?P=b)\])"
    r"""|(?P<string>"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')"""
    r"|(?P<open>(?:--)?\[=*+\[|[\"'])"
    r"|(?P<name>[A-Za-z_]\w*+)|(?P<number>[0-9]\w*+(?:\.[0-9]++)?)|(?P<sign>\.\.\.?|[=~<>]=|.)",
    re.DOTALL,
)
_ESCAPES = {"n": "\n", "t": "\t", "\n": "\n", "\\": "\\", '"': '"', "'": "'"}
_OPERATORS = frozenset({*"+-*/%^<>", "..", "==", "~=", "<=", ">=", "and", "or"})
_OPENING, _CLOSING = ("if", "do", "function", "repeat"), ("end", "until")
_LOADERS = ("include", "dofile", "require", "load", "loadfile", "loadstring")
_CONSTANTS: dict[str, Value] = {"true": True, "false": False, "nil": None}
# The stock file ends with this. Only Snort's command line sets `tweaks`.
_TWEAKS = re.compile(r"if (?:\( )?tweaks ~= nil (?:\) )?then include \( tweaks \.\. \.lua \) end")


class _Token(NamedTuple):
    kind: str
    text: str
    line: int


class Script:
    """The globals of a configuration. `load` is told of each file that it includes, if by name."""

    def __init__(
        self, load: Callable[[Origin, str | None], None], fixed: Mapping[str, str]
    ) -> None:
        self.names: dict[str, Value] = {}
        self.fixed = fixed
        """Names that read as these values, whatever is assigned to them."""
        self.origins: dict[str, Origin] = {}
        self.places: dict[str, Origin] = {}
        """Where each string starts."""
        self.volatile: set[str] = set()
        """Names that a function assigns, which any later call may run."""
        self.load = load

    def scan(self, text: str, file: str) -> None:
        _Scanner(self, list(_tokens(text, file)), file).statements()


def _tokens(text: str, file: str) -> Iterator[_Token]:
    line = 1
    for found in _TOKEN.finditer(text):
        kind, word = str(found.lastgroup), found[0]
        if kind == "open":
            raise InputError("a string or a comment is not closed", Origin(file, line))
        if kind == "long":
            edge = len(found["b"]) + 2
            yield _Token("string", word[edge:-edge], line)
        elif kind == "string":
            plain = set(re.findall(r"\\(.)", word, re.DOTALL)) <= _ESCAPES.keys()
            value = re.sub(r"(?s)\\(.)", lambda each: _ESCAPES.get(each[1], ""), word[1:-1])
            yield _Token("string" if plain else "escaped", value, line)
        elif kind != "skip":
            yield _Token(kind, word, line)
        line += word.count("\n")
    yield _Token("end", "", line)


class _Scanner:
    def __init__(self, script: Script, tokens: list[_Token], file: str) -> None:
        self._script, self._tokens, self._file = script, tokens, file
        self._at = 0

    def statements(self) -> None:
        while (token := self._tokens[self._at]).kind != "end":
            if self._is("if", "for", "while", "do", "function", "repeat"):
                self._block()
            elif not self._take(";", "local", "return"):
                self._statement(Origin(self._file, token.line))

    def _statement(self, origin: Origin) -> None:
        first = self._tokens[self._at]
        if first.kind != "name":
            raise self._error("expected an assignment or a call")
        self._at += 1
        if first.text in _LOADERS and not self._is("="):
            name = self._expression(0)
            if first.text != "require" or name != "snort_config":
                by_name = isinstance(name, str) and first.text in ("include", "dofile")
                self._script.load(origin, str(name) if by_name else None)
            return
        keys: list[Value] = [first.text]
        while self._is(".", "["):
            keys.append(self._key(0))
        table: Value = self._script.names
        for key in keys[:-1]:
            table = table.get(str(key)) if isinstance(table, dict) else UNSETTLED
        self._script.origins[first.text] = origin
        if self._take("="):
            value = self._expression(0)
            known = first.text not in self._script.volatile
            if known and isinstance(table, dict) and all(isinstance(key, str) for key in keys):
                table[str(keys[-1])] = value
                return
        elif self._take(","):
            self._unsettle_list()
        else:
            start = self._at
            self._suffixes(UNSETTLED, 0)
            self._unsettle_tables(self._tokens[start : self._at])
            return
        self._script.names[first.text] = UNSETTLED

    def _unsettle_list(self) -> None:
        """The rest of `a, b = 1, 2`."""
        while True:
            self._script.names[self._tokens[self._at].text] = UNSETTLED
            self._operand(0)
            if not self._take(","):
                break
        while self._take("=", ","):
            self._expression(0)

    def _unsettle_tables(self, tokens: list[_Token]) -> None:
        """Code that names a table may change it, and so every table that shares it."""
        for token in tokens:
            if token.kind == "name" and isinstance(
                table := self._script.names.get(token.text), dict
            ):
                table.update(dict.fromkeys(table, UNSETTLED))
                self._script.names[token.text] = UNSETTLED

    def _block(self) -> None:
        start, depth, opened = self._at, 0, False
        while depth or not opened:
            if self._tokens[self._at].kind == "end":
                self._at = start
                raise self._error("this block has no end")
            opened |= self._is(*_OPENING)
            depth += self._is(*_OPENING) - self._is(*_CLOSING)
            self._at += 1
        if self._tokens[self._at - 1].text == "until" and self._tokens[start].text == "repeat":
            self._expression(0)
        tokens = self._tokens[start : self._at]
        if _TWEAKS.fullmatch(" ".join(each.text for each in tokens)):
            return
        self._unsettle_tables(tokens)
        is_function = any(each[:2] == ("name", "function") for each in tokens)
        for token, following in pairwise(tokens):
            origin = Origin(self._file, token.line)
            if token.kind == "name" and token.text in _LOADERS:
                self._script.load(origin, None)
            elif token.kind == "name" and following.text in ("=", ","):
                self._script.names[token.text], self._script.origins[token.text] = UNSETTLED, origin
                if is_function:
                    self._script.volatile.add(token.text)

    def _expression(self, depth: int) -> Value:
        value = self._operand(depth)
        while self._is(*_OPERATORS):
            joins = self._is("..")
            self._at += 1
            other = self._operand(depth)
            if joins and isinstance(value, str) and isinstance(other, str):
                value += other
                if len(value) > MAX_STRING:
                    raise self._error(f"a string is longer than the limit of {MAX_STRING:,}")
            else:
                value = UNSETTLED
        return value

    def _operand(self, depth: int) -> Value:
        if depth > MAX_NESTING:
            raise self._error(f"tables and parentheses nest deeper than the limit of {MAX_NESTING}")
        token = self._tokens[self._at]
        if self._take("-", "not", "#"):
            self._operand(depth + 1)
            return UNSETTLED
        if self._is("function"):
            self._block()
            return UNSETTLED
        if self._take("{"):
            return self._table(depth + 1)
        if self._take("("):
            value = self._expression(depth + 1)
            self._expect(")")
            return self._suffixes(value, depth)
        if token.kind in ("sign", "end"):
            raise self._error("expected a value")
        self._at += 1
        if token.kind != "name":
            self._script.places[token.text] = Origin(self._file, token.line)
            return UNSETTLED if token.kind == "escaped" else token.text
        if token.text in _CONSTANTS:
            return _CONSTANTS[token.text]
        value = self._script.names.get(token.text, UNSETTLED)
        return self._suffixes(self._script.fixed.get(token.text, value), depth)

    def _suffixes(self, value: Value, depth: int) -> Value:
        while True:
            if self._is(".", "[", ":"):
                key = self._key(depth)
                value = value.get(str(key), UNSETTLED) if isinstance(value, dict) else UNSETTLED
            elif self._take("("):
                while not self._take(")"):
                    self._expression(depth + 1)
                    self._take(",")
                value = UNSETTLED
            elif self._is("{") or self._tokens[self._at].kind in ("string", "escaped"):
                self._operand(depth + 1)
                value = UNSETTLED
            else:
                return value

    def _key(self, depth: int) -> Value:
        if self._take("["):
            key = self._expression(depth + 1)
            self._expect("]")
            return key
        self._at += 1
        if self._tokens[self._at].kind != "name":
            raise self._error("expected a name")
        self._at += 1
        return self._tokens[self._at - 1].text

    def _table(self, depth: int) -> Value:
        table: dict[str, Value] = {}
        settled = True
        while not self._take("}"):
            key: Value = f"#{len(table)}"
            token = self._tokens[self._at]
            if self._is("["):
                key = self._key(depth)
                self._expect("=")
            elif token.kind == "name" and self._tokens[self._at + 1][:2] == ("sign", "="):
                key, self._at = token.text, self._at + 2
            table[str(key)] = self._expression(depth)
            settled &= isinstance(key, str)
            if not self._take(",", ";") and not self._is("}"):
                raise self._error("expected ',' or '}'")
        return table if settled else UNSETTLED

    def _is(self, *texts: str) -> bool:
        token = self._tokens[self._at]
        return token.kind in ("name", "sign") and token.text in texts

    def _take(self, *texts: str) -> bool:
        found = self._is(*texts)
        self._at += found
        return found

    def _expect(self, text: str) -> None:
        if not self._take(text):
            raise self._error(f"expected {text!r}")

    def _error(self, cause: str) -> InputError:
        return InputError(cause, Origin(self._file, self._tokens[self._at].line))
