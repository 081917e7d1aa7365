"""One chain's history on the disk: a log of entries, and saved files named by their digests.

Files are saved before the line that names them, a line counts only if it is whole, and a saved
file is checked against its name when it is read. So a crash or a full disk costs at most the entry
being written. Writers lock the folder; readers need no lock.
"""

import fcntl
import gzip
import hashlib
import json
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from nfp_analyzer.source import Files, Lookup
from sfc_nfp.switch.entry import Cause, Entry, HistoryError, decode

KEPT = {"version": 50, "reload": 20, "refresh": 100, "event": 200}
"""Each kind has a bound of its own, so that a frequent one cannot push out another."""
TRIM_EVERY = 16

_LOG = "log"
_TAIL_BYTES = _BUFFER_BYTES = 16 << 10
_DIGEST = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True, slots=True)
class Manifest:
    chain: Path
    digests: Mapping[Path, str]
    lookups: Mapping[Lookup, tuple[str, ...]]


@dataclass(frozen=True, slots=True)
class Journal:
    folder: Path
    sync: bool = True
    """Wait for the disk, so that an entry also survives a loss of power."""

    def entries(self) -> list[Entry]:
        """Those within the bounds, oldest first."""
        return _kept(self._lines())

    def latest(self) -> Entry | None:
        for limit in (_TAIL_BYTES, None):
            lines = self._log(limit).splitlines()
            if entry := next(filter(None, map(decode, reversed(lines))), None):
                return entry
            if not lines:
                break
        return None

    def manifest(self, digest: str) -> Manifest:
        stored = json.loads(self.read(digest))
        return Manifest(
            Path(stored["chain"]),
            {Path(path): each for path, each in stored["files"].items()},
            {Lookup(*lookup): tuple(answer) for lookup, answer in stored["lookups"]},
        )

    def files(self, manifest: Manifest) -> Files:
        contents = {path: self.read(digest) for path, digest in manifest.digests.items()}
        return Files(contents, manifest.lookups)

    def read(self, digest: str) -> bytes:
        if (data := self._intact(digest)) is None:
            raise HistoryError(f"the saved file {self.folder / digest}.gz is missing or damaged")
        return data

    @contextmanager
    def writing(self) -> Iterator[None]:
        _make_private(self.folder)
        folder = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            try:
                yield
            except OSError:
                with suppress(OSError):
                    self._sweep(self._lines())
                raise
            if self.sync:
                os.fsync(folder)
        finally:
            os.close(folder)

    def save(self, chain: Path, files: Files) -> str:
        """The digest of the manifest."""
        digests = {str(path): self._save(data) for path, data in files.contents.items()}
        stored = {"chain": str(chain), "files": digests, "lookups": list(files.lookups.items())}
        return self._save(json.dumps(stored).encode())

    def append(self, entry: Entry) -> None:
        with open(self._path(_LOG), "a+b", _BUFFER_BYTES, opener=_private) as log:
            end = log.seek(0, os.SEEK_END)
            torn = end and os.pread(log.fileno(), 1, end - 1) != b"\n"
            log.write(b"\n" * torn + entry.encode() + b"\n")
            log.flush()
            if self.sync:
                os.fsync(log.fileno())
        if entry.serial % TRIM_EVERY == 0:
            self._trim()

    def _path(self, name: str) -> str:
        """Joining with pathlib costs more than writing a small file."""
        return f"{self.folder}/{name}"

    def _log(self, last_bytes: int | None = None) -> bytes:
        try:
            with open(self._path(_LOG), "rb", 0) as log:
                if last_bytes:
                    log.seek(max(0, log.seek(0, os.SEEK_END) - last_bytes))
                return log.read()
        except FileNotFoundError, NotADirectoryError:
            return b""

    def _lines(self) -> list[Entry]:
        return list(filter(None, map(decode, self._log().splitlines())))

    def _intact(self, digest: str) -> bytes | None:
        if _DIGEST.fullmatch(str(digest)):
            with suppress(FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error):
                with open(self._path(f"{digest}.gz"), "rb", 0) as packed:
                    data = gzip.decompress(packed.read())
                if hashlib.sha256(data).hexdigest() == digest:
                    return data
        return None

    def _save(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        if self._intact(digest) is None:
            packed = gzip.compress(data, compresslevel=3, mtime=0)
            _write(self._path(f"{digest}.gz"), packed, sync=self.sync)
        return digest

    def _trim(self) -> None:
        entries = self._lines()
        kept = _kept(entries)
        if len(kept) < len(entries):
            draft = self._path(f"{_LOG}.new")
            _write(draft, b"".join(entry.encode() + b"\n" for entry in kept), sync=True)
            os.replace(draft, self._path(_LOG))
        if sum(entry.new for entry in kept) < sum(entry.new for entry in entries):
            self._sweep(kept)

    def _sweep(self, entries: list[Entry]) -> None:
        needed = {entry.version.manifest for entry in entries if entry.new and entry.version}
        for digest in list(needed):
            with suppress(HistoryError):
                needed.update(self.manifest(digest).digests.values())
        for path in [*self.folder.glob("*.gz"), *self.folder.glob("*.new")]:
            if path.stem not in needed:
                path.unlink()


def _kept(entries: list[Entry]) -> list[Entry]:
    seen: Counter[str] = Counter()
    kept = []
    for entry in reversed(entries):
        if entry.new:
            kind = "reload" if entry.cause == Cause.RELOAD else "version"
        else:
            kind = "refresh" if entry.cause == Cause.REFRESH else "event"
        seen[kind] += 1
        if seen[kind] <= KEPT[kind]:
            kept.append(entry)
    return kept[::-1]


def _make_private(folder: Path) -> None:
    """A VPN's files hold its keys. `mkdir(parents=True)` would leave the parents open."""
    try:
        folder.mkdir(0o700, exist_ok=True)
    except FileNotFoundError:
        _make_private(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _write(path: str, data: bytes, *, sync: bool) -> None:
    with open(path, "wb", _BUFFER_BYTES, opener=_private) as stream:
        stream.write(data)
        stream.flush()
        if sync:
            os.fsync(stream.fileno())
