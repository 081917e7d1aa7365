"""An OpenVPN configuration as a list of options, with the files that `config` names in place."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.formats.includes import MAX_CONFIGURATION_BYTES, Includes, locate

_WORD = re.compile(r"""\s*+(?:[#;].*|"((?:[^"\\]++|\\.)*+)"|'([^']*+)'|(["'])|((?:\\.|\S)++))?""")
_NAME = re.compile(r"[a-z][a-z0-9_-]*+")
_TAG = re.compile(r"<(/?)([\w-]++)>")


class Option(NamedTuple):
    origin: Origin
    name: str
    arguments: tuple[str, ...]
    """Empty for an inline key or certificate, whose text is never kept."""
    profile: int = 0
    """Which `<connection>` holds it, counting from 1."""

    @property
    def text(self) -> str:
        return " ".join((self.name, *self.arguments))[:200]


def parse(paths: Sequence[Path]) -> list[Option]:
    """A `config` stays in the list only where its file is not at hand."""
    parser = _Parser(paths[0].parent)
    for path in paths:
        if not parser.includes.is_done(path):
            parser.file(path, None)
    return parser.options


def words(line: str) -> Iterator[str]:
    """Raises ValueError. `#` and `;` start a comment only where they start a word."""
    for found in _WORD.finditer(line):
        if found[3]:
            raise ValueError("a quotation mark is not closed")
        if found.lastindex:
            yield found[found.lastindex]


class _Parser:
    def __init__(self, folder: Path) -> None:
        self.includes = Includes(MAX_CONFIGURATION_BYTES)
        self.options: list[Option] = []
        self._folder = folder
        self._profiles = 0

    def file(self, path: Path, included_at: Origin | None) -> None:
        with self.includes.reading(path, included_at) as text:
            lines = enumerate(text.split("\n"), 1)
            connection: Origin | None = None
            for number, line in lines:
                origin = Origin(str(path), number)
                try:
                    name, *arguments = list(words(line)) or [""]
                except ValueError as error:
                    raise InputError(str(error), origin) from None
                if name == "<connection>" and not connection:
                    connection, self._profiles = origin, self._profiles + 1
                elif name == "</connection>" and connection:
                    connection = None
                elif (tag := _TAG.fullmatch(name)) and not tag[1]:
                    if not any(each.lstrip().startswith(f"</{tag[2]}>") for _, each in lines):
                        raise InputError(f"{name} is not closed", origin)
                    self.options.append(Option(origin, tag[2], ()))
                elif name:
                    self._option(origin, name, arguments, self._profiles if connection else 0)
            if connection:
                raise InputError("<connection> is not closed", connection)

    def _option(self, origin: Origin, name: str, arguments: list[str], profile: int) -> None:
        if name == "setenv" and arguments[:1] == ["opt"] and arguments[1:]:
            _, name, *arguments = arguments
        name = name.removeprefix("--")
        if not _NAME.fullmatch(name):
            raise InputError("not an OpenVPN option", origin)
        if name == "cd" and arguments:
            self._folder /= arguments[0]
        if name == "config" and arguments and (path := locate(arguments[0], self._folder)):
            self.file(path, origin)
        else:
            self.options.append(Option(origin, name, tuple(arguments), profile))
