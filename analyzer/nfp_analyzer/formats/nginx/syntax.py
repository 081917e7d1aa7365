"""An nginx configuration as a tree of directives, with its includes in place.

crossplane splits the words. Its parser is not used: it opens files itself, with no limit, and it
takes a file that ends inside a string or a directive for a whole one.
"""

import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from crossplane import analyzer, errors, lexer

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.formats.includes import MAX_CONFIGURATION_BYTES, Includes, expand

MAX_NESTING = 32

DATA_BLOCKS = frozenset(
    {"map", "geo", "types", "split_clients", "charset_map", "match", "geoip2", "num_map"}
)
"""Their lines are values, not directives."""

_END = "\0"
_LUA_BLOCK = re.compile(r"\b(?!set_)\w{1,40}_by_lua_block(?=\s*+\{)")


class Directive(NamedTuple):
    origin: Origin
    words: tuple[str, ...]
    """Its name, then its arguments. Escapes stay as written, but for that of a quotation mark."""
    block: tuple[Directive, ...] | None = None

    @property
    def name(self) -> str:
        return self.words[0]

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.words[1:]


class _Word(NamedTuple):
    text: str
    line: int
    quoted: bool


def parse(paths: Sequence[Path]) -> tuple[Directive, ...]:
    """An `include` stays in the tree only where its files are not at hand."""
    parser = _Parser(paths[0].parent)
    found: list[Directive] = []
    for path in paths:
        if not parser.includes.is_done(path):
            found += parser.file(path, None, ())
    return tuple(found)


def is_stock(name: str) -> bool:
    return name in analyzer.DIRECTIVES


class _Parser:
    def __init__(self, folder: Path) -> None:
        self.includes = Includes(MAX_CONFIGURATION_BYTES)
        self._folder = folder

    def file(self, path: Path, origin: Origin | None, around: tuple[str, ...]) -> list[Directive]:
        with self.includes.reading(path, origin) as text:
            return self._block(_words(text, str(path)), str(path), around, None)

    def _block(
        self, words: Iterator[_Word], file: str, around: tuple[str, ...], opened: Origin | None
    ) -> list[Directive]:
        found: list[Directive] = []
        pending: list[_Word] = []
        for word in words:
            if word.quoted or word.text not in (";", "{", "}", _END):
                pending.append(word)
                continue
            origin = Origin(file, (pending or [word])[0].line)
            if word.text in ("}", _END):
                if pending:
                    raise InputError(f"a ';' is missing after {pending[0].text[:60]!r}", origin)
                if opened and word.text == _END:
                    raise InputError("this block's '}' is missing", opened)
                if not opened and word.text == "}":
                    raise InputError("a '}' too many", origin)
                break
            if not pending:
                raise InputError(f"a directive is missing before {word.text!r}", origin)
            directive = Directive(origin, tuple(each.text for each in pending))
            is_data = bool(around) and around[-1] in DATA_BLOCKS
            if pending[-1].line > origin.line and not is_data:
                _check_arguments(directive, pending, word.text)
            pending = []
            if word.text == "{":
                if len(around) == MAX_NESTING:
                    raise InputError(f"blocks nest deeper than the limit of {MAX_NESTING}", origin)
                inner = self._block(words, file, (*around, directive.name), origin)
                found.append(directive._replace(block=tuple(inner)))
            elif directive.name == "include":
                found += self._included(directive, around)
            else:
                found.append(directive)
        return found

    def _included(self, directive: Directive, around: tuple[str, ...]) -> list[Directive]:
        if len(directive.arguments) != 1:
            raise InputError("include takes one file name", directive.origin)
        paths = expand(directive.arguments[0], self._folder)
        if paths is None:
            return [directive]
        return [each for path in paths for each in self.file(path, directive.origin, around)]


def _check_arguments(directive: Directive, words: list[_Word], end: str) -> None:
    """A directive that runs over several lines may have lost its ';' and swallowed the next."""
    statement = {"directive": directive.name, "args": directive.arguments, "line": 0}
    later = (word.text for word in words if word.line > directive.origin.line)
    swallows = directive.name in ("listen", "server", "resolver") and any(
        is_stock(text) and text not in ("ssl", "http2", "proxy_protocol") for text in later
    )
    try:
        analyzer.analyze(directive.origin.file, statement, end, check_ctx=False)
    except errors.NgxParserBaseException:
        swallows = True
    if swallows:
        raise InputError(f"a ';' is missing after {directive.name!r}", directive.origin)


def _words(text: str, file: str) -> Iterator[_Word]:
    """Ends in `_END`, which no text holds."""
    # crossplane knows only the older of these blocks, and only with a blank before the brace.
    text = _LUA_BLOCK.sub("content_by_lua_block ", text)
    line = 1
    try:
        for word in map(_Word._make, lexer._lex_file_object(io.StringIO(f"{text}\n\n{_END}\n"))):
            line = word.line
            if word.quoted or not word.text.startswith("#"):
                yield word
    except errors.NgxParserBaseException as error:
        raise InputError(error.strerror, Origin(file, error.lineno or line)) from None
    raise InputError("a quotation mark or a block of Lua is not closed", Origin(file, line))
