"""Follows the files that a rule file includes, within limits on their depth, number and size."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nfp_analyzer import source
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.source import MAX_BYTES, read_text

MAX_DEPTH = 16
MAX_FILES = 4096
MAX_CONFIGURATION_BYTES = 4 << 20
"""For a proxy's or a VPN's files together."""


class Includes:
    """The files of one function."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._max_bytes = max_bytes
        self._open: list[str] = []
        self._read: set[str] = set()
        self._files = self._bytes = 0

    def is_done(self, path: Path) -> bool:
        """Whether the file has been read to its end."""
        real = source.real_path(path)
        return real in self._read and real not in self._open

    @contextmanager
    def reading(self, path: Path, origin: Origin | None = None) -> Iterator[str]:
        """The text of a file that `origin` includes. Follow its own includes inside the block."""
        real, origin = source.real_path(path), origin or Origin(str(path))
        if real in self._open:
            raise InputError(f"the includes form a loop through {path}", origin)
        if len(self._open) > MAX_DEPTH:
            raise InputError(f"includes nest deeper than the limit of {MAX_DEPTH}", origin)
        self._files += 1
        if self._files > MAX_FILES:
            raise InputError(f"more than the limit of {MAX_FILES:,} included files", origin)
        text = read_text(path)
        self._bytes += len(text)
        if self._bytes > self._max_bytes:
            limit = self._max_bytes >> 20
            raise InputError(f"the files hold more than the limit of {limit} MiB", origin)
        self._read.add(real)
        self._open.append(real)
        try:
            yield text
        finally:
            self._open.pop()


def locate(name: str, *folders: Path) -> Path | None:
    """The first regular file of that name. A device or a pipe could block for ever."""
    return next((path for each in folders if source.is_file(path := each / name)), None)


def expand(pattern: str, folder: Path) -> list[Path] | None:
    """The files that a name with wildcards stands for. None: they may exist, but are not here."""
    if not glob.has_magic(pattern):
        path = locate(pattern, folder)
        return [path] if path else None
    parent = os.path.dirname(pattern)
    if parent.count("*") > 2 or not source.is_folder(folder):
        return None
    if parent and not source.matching(parent, folder):
        return None
    paths = [folder / name for name in source.matching(pattern, folder)]
    return paths if all(map(source.is_file, paths)) else None
