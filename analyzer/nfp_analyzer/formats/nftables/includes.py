"""A script with the files that it includes, as the run of text that nft would read."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.formats.includes import Includes, expand

_INCLUDE = re.compile(r'"[^"]*"|#.*|(?<![^\s;{])include[ \t]*"([^"\n]*)"')


class Piece(NamedTuple):
    origin: Origin
    """Of its first line."""
    text: str


def pieces(includes: Includes, path: Path, origin: Origin | None = None) -> Iterator[Piece]:
    with includes.reading(path, origin) as text:
        start, line = 0, 1
        for found in _INCLUDE.finditer(text) if "include" in text and not is_json(text) else ():
            if found[1] is None:
                continue
            yield Piece(Origin(str(path), line), text[start : found.start()])
            line += text.count("\n", start, found.start())
            start, here = found.end(), Origin(str(path), line)
            paths = expand(found[1], path.parent)
            if paths is None:
                raise InputError(f"cannot find {found[1][:200]!r} to include", here)
            for each in paths:
                yield from pieces(includes, each, here)
        yield Piece(Origin(str(path), line), text[start:] + "\n")


def is_json(text: str) -> bool:
    return bool(re.match(r'\s*\{\s*"', text))
