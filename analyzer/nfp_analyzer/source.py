"""The one way to input files: from the disk or from a saved set, within limits on their size.

Readers learn nothing of the disk but through this module. So what `reading` records is enough to
read the same rules again, whatever has become of the disk.
"""

import errno
import glob
import gzip
import hashlib
import io
import os
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from nfp_analyzer.errors import InputError, Origin

MAX_BYTES = 64 << 20
"""After decompression, so that a small archive cannot fill the memory."""
MAX_TOTAL_BYTES = 256 << 20
"""Of one `reading`, which keeps all that it reads."""


class Lookup(NamedTuple):
    """A question about an absolute path. Its answer is a list of names, empty for no."""

    kind: str
    path: str
    pattern: str = ""


@dataclass(frozen=True, slots=True)
class Files:
    """A set of files that stands in for the disk. `contents` alone is enough to make one."""

    contents: Mapping[Path, bytes] = field(default_factory=dict, repr=False)
    """By absolute path, decompressed."""
    lookups: Mapping[Lookup, tuple[str, ...]] = field(default_factory=dict)
    """What the disk answered. Any other question is answered from `contents`."""

    def replacing(self, contents: Mapping[Path, bytes]) -> Files:
        return replace(self, contents={**self.contents, **_by_absolute_path(contents)})

    def digest(self, paths: Iterable[Path]) -> str:
        """Of these files' contents, wherever they lie. One file's is as `sha256sum` prints it."""
        each = [hashlib.sha256(self.contents[path]).hexdigest() for path in paths]
        return each[0] if len(each) == 1 else hashlib.sha256("".join(each).encode()).hexdigest()

    def changed(self) -> list[Path]:
        """The files, and the folders searched, that the disk now has otherwise."""
        paths = [path for path, data in self.contents.items() if not _holds(path, data)]
        paths += [Path(ask.path) for ask, was in self.lookups.items() if _ask_disk(ask) != was]
        return list(dict.fromkeys(paths))


class Reading:
    """Gives the same answer each time that it is asked, even while a file is being rewritten."""

    def __init__(self, saved: Files | None, replaced: Mapping[Path, bytes]) -> None:
        self._disk = saved is None
        self._given = (saved or Files()).replacing(replaced)
        self._contents: dict[Path, bytes] = {}
        self._lookups: dict[Lookup, tuple[str, ...]] = {}
        self._bytes = 0
        self.log: list[Path] = []
        self.made: dict[Hashable, tuple[Any, list[Path]]] = {}

    def files(self) -> Files:
        """All that has been read and asked."""
        return Files(dict(self._contents), dict(self._lookups))

    def read(self, path: Path) -> bytes:
        key = path.absolute()
        if key not in self._contents:
            data = self._held(key)
            if data is None and not self._disk:
                raise InputError("it is not among the saved files", Origin(str(path)))
            data = _read_disk(path) if data is None else _within_limit(data, path)
            self._bytes += len(data)
            if self._bytes > MAX_TOTAL_BYTES:
                cause = f"the files hold more than the limit of {MAX_TOTAL_BYTES >> 20} MiB in all"
                raise InputError(cause, Origin(str(path)))
            self._contents[key] = data
        self.log.append(key)
        return self._contents[key]

    def require(self, path: Path) -> None:
        if self._held(path.absolute()) is None:
            if not self._disk:
                raise OSError(errno.ENOENT, "it is not among the saved files")
            path.stat()

    def ask(self, lookup: Lookup) -> tuple[str, ...]:
        if lookup not in self._lookups:
            if lookup.kind == "file" and self._held(Path(lookup.path)) is not None:
                self._lookups[lookup] = (lookup.path,)
            elif lookup in self._given.lookups:
                self._lookups[lookup] = self._given.lookups[lookup]
            else:
                self._lookups[lookup] = _ask_disk(lookup) if self._disk else self._infer(lookup)
        return self._lookups[lookup]

    def _held(self, path: Path) -> bytes | None:
        held = self._given.contents
        if path in held or self._disk:
            return held.get(path)
        return held.get(Path(os.path.normpath(path)))

    def _infer(self, lookup: Lookup) -> tuple[str, ...]:
        """The answer of a disk that holds the given files and no links."""
        path = Path(os.path.normpath(os.path.join(lookup.path, lookup.pattern)))
        if lookup.kind == "real":
            return (str(path),)
        depth = len(path.parts)
        if lookup.kind == "folder":
            return (lookup.path,) * any(path in each.parents for each in self._given.contents)
        if lookup.kind == "file":
            return ()
        found = {
            os.path.join(*each.parts[:depth])
            for each in self._given.contents
            if len(each.parts) >= depth and all(map(_fits, each.parts, path.parts, strict=False))
        }
        if not os.path.isabs(lookup.pattern):
            found = {os.path.relpath(each, lookup.path) for each in found}
        return tuple(sorted(found))


_current: ContextVar[Reading | None] = ContextVar("reading", default=None)


@contextmanager
def reading(
    saved: Files | None = None, replaced: Mapping[Path, bytes] | None = None
) -> Iterator[Reading]:
    """Record what this thread reads. With `saved`, it does not touch the disk."""
    current = Reading(saved, replaced or {})
    token = _current.set(current)
    try:
        yield current
    finally:
        _current.reset(token)


@contextmanager
def listing_reads() -> Iterator[list[Path]]:
    """A list that, after the block, holds the files that the enclosing `reading` read in it."""
    log, paths = _active().log, list[Path]()
    start = len(log)
    yield paths
    paths += dict.fromkeys(log[start:])


def once[T](key: Hashable, make: Callable[[], T]) -> T:
    """What `make` gave for this key before in the enclosing `reading`, as if it had read again."""
    current = _active()
    if key in current.made:
        current.log += current.made[key][1]
    else:
        with listing_reads() as paths:
            current.made[key] = make(), paths
    made: T = current.made[key][0]
    return made


@contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    """A file, decompressed if its name ends in `.gz`."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            yield stream
    except (OSError, EOFError, ValueError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read it: {cause}", Origin(str(path))) from None


def read_rest(stream: io.BufferedIOBase, path: Path) -> bytes:
    return _within_limit(stream.read(MAX_BYTES + 1), path)


def read_bytes(path: Path) -> bytes:
    return _active().read(path)


def decode(data: bytes, path: Path) -> str:
    """UTF-8 with every line ending as a newline. Stray bytes can only matter in comments."""
    if b"\0" in data:
        raise InputError("it is not UTF-8 text; save it as UTF-8", Origin(str(path)))
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="replace").read()


def read_text(path: Path) -> str:
    return decode(read_bytes(path), path)


def require(path: Path) -> None:
    """Raise OSError unless there is such a file."""
    _active().require(path)


def is_file(path: Path) -> bool:
    return bool(_ask("file", path))


def is_folder(path: Path) -> bool:
    return bool(_ask("folder", path))


def real_path(path: Path) -> str:
    return _ask("real", path)[0]


def matching(pattern: str, folder: Path) -> tuple[str, ...]:
    """The sorted names that a pattern with wildcards stands for, seen from `folder`."""
    return _ask("glob", folder, pattern)


def _active() -> Reading:
    return _current.get() or Reading(None, {})


def _ask(kind: str, path: Path, pattern: str = "") -> tuple[str, ...]:
    return _active().ask(Lookup(kind, str(path.absolute()), pattern))


def _ask_disk(lookup: Lookup) -> tuple[str, ...]:
    if lookup.kind == "real":
        return (os.path.realpath(lookup.path),)
    if lookup.kind == "glob":
        return tuple(sorted(glob.glob(lookup.pattern, root_dir=lookup.path)))
    test: Callable[[str], bool] = os.path.isfile if lookup.kind == "file" else os.path.isdir
    return (lookup.path,) * test(lookup.path)


def _fits(name: str, pattern: str) -> bool:
    hidden = name.startswith(".") and not pattern.startswith(".")
    return name == pattern or (fnmatchcase(name, pattern) and not hidden)


def _read_disk(path: Path) -> bytes:
    with opened(path) as stream:
        return read_rest(stream, path)


def _within_limit(data: bytes, path: Path) -> bytes:
    if len(data) > MAX_BYTES:
        cause = f"it holds more than the limit of {MAX_BYTES >> 20} MiB"
        raise InputError(cause, Origin(str(path)))
    return data


def _holds(path: Path, data: bytes) -> bool:
    try:
        # A pipe would block for ever.
        return os.path.isfile(path) and _read_disk(path) == data
    except InputError:
        return False


def _by_absolute_path(contents: Mapping[Path, bytes]) -> dict[Path, bytes]:
    return {path.absolute(): data for path, data in contents.items()}
