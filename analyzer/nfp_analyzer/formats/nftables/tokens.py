"""Splits a script into nft's tokens, and keeps a parser's place among them."""

import re
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.formats.nftables.includes import Piece

END = ""
FOREIGN = "#xt"
"""nft lists an iptables extension that it cannot translate as a comment, with the rule's rest."""
SEPARATORS = ("\n", ";")
STOPS = frozenset({*SEPARATORS, "}", END})

_HEX = "[0-9a-fA-F]{1,4}"
_IPV4 = r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}"
_COUNTED = r".{0,400}?\bcounter packets \d+ bytes \d+"
_TOKEN = re.compile(
    rf"""(?P<gap>(?:[^\S\n]|\\[^\S\n]*\n)*+)(?:
    (?P<foreign>\#\ (?:xt_\w|(?:!\ )?(?:match-set|recent:|PHYSDEV){_COUNTED.replace(" ", "[ ]")}).*)
    |(?P<comment>\#.*)
    |(?P<token>
        (?:{_HEX}(?::{_HEX}){{0,6}})?::(?:(?:{_HEX}:){{0,6}}(?:{_IPV4}|{_HEX}))?
        |(?:{_HEX}:){{5,7}}(?:{_IPV4}|{_HEX})
        |[0-9]\w*+(?:\.[0-9]\w*+)*+
        |[$@]?[A-Za-z_][\w/.-]*+(?:\\?\*)?
        |"[^"]*+"
        |[=!<>]=|<<|>>|[\s\S]
    )|\Z)""",
    re.VERBOSE | re.ASCII,
)
_LISTED = re.compile(_COUNTED)


class Token(NamedTuple):
    text: str
    origin: Origin
    spaced: bool


def _scan(pieces: Iterable[Piece]) -> Iterator[Token]:
    written = Origin("")
    for origin, text in pieces:
        last = "\n"
        for found in _TOKEN.finditer(text):
            gap, foreign, comment, token = found.groups()
            if "\n" in gap:
                origin = Origin(origin.file, origin.line + gap.count("\n"))
            in_a_rule = last not in STOPS and last != "{"
            indented = bool(gap) and last == "\n"
            if (foreign and (in_a_rule or indented)) or (
                comment and in_a_rule and _LISTED.match(comment)
            ):
                token = FOREIGN
            if token:
                if token == '"':
                    raise InputError("a quotation mark is not closed", origin)
                yield Token(token, origin, bool(gap))
                last, written = token, written if token == "\n" else origin
                if "\n" in token:
                    origin = Origin(origin.file, origin.line + token.count("\n"))
    while True:
        yield Token(END, written, True)


class Tokens:
    def __init__(self, pieces: Iterable[Piece]) -> None:
        self._stream = _scan(pieces)
        self.current = next(self._stream)
        self._following = next(self._stream)
        self.next = self.current.text
        self.taken: list[Token] = []
        """Since the parser last emptied it."""

    @property
    def after_next(self) -> str:
        return self._following.text

    def take(self) -> str:
        token = self.current
        self.taken.append(token)
        self.current, self._following = self._following, next(self._stream)
        self.next = self.current.text
        return token.text

    def accept(self, *texts: str) -> str:
        """Takes the next token if it is one of these."""
        return self.take() if self.next in texts else ""

    def expect(self, *texts: str) -> str:
        if self.next not in texts:
            raise self.unexpected(" or ".join(map(repr, texts)))
        return self.take()

    def skip(self, texts: Container[str]) -> None:
        while self.next in texts:
            self.take()

    def word(self, what: str) -> str:
        """A name, number or quoted string, without the quotes."""
        if not is_word(self.next):
            raise self.unexpected(what)
        return self.take().strip('"')

    def skip_block(self) -> None:
        """Up to and with the brace that closes the next one."""
        self.expect("{")
        depth = 1
        while depth:
            if self.next == END:
                raise self.unexpected("'}'")
            depth += {"{": 1, "}": -1}.get(self.take(), 0)

    def skip_statement(self) -> None:
        while self.next not in STOPS:
            if self.next == "{":
                self.skip_block()
            else:
                self.take()

    def spelled(self, start: int) -> str:
        """What was taken from that count on, on one line."""
        words = "".join([" " * spaced + text for text, _, spaced in self.taken[start:]])
        return (re.sub(r"\s*\n\s*", " ", words) if "\n" in words else words).strip()

    def error(self, cause: str) -> InputError:
        return InputError(cause, self.current.origin)

    def unexpected(self, wanted: str) -> InputError:
        names = {END: "the end of the file", "\n": "the end of the line"}
        return self.error(f"expected {wanted}, not {names.get(self.next, repr(self.next[:60]))}")


def is_word(text: str) -> bool:
    first = text[:1]
    return (first.isalnum() and first.isascii()) or first in ('"', "_") or text[:2] == "::"
