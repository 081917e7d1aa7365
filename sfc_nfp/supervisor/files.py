"""Tells when the files of a chain have changed, and when they are safe to read."""

import fcntl
import os
import signal
import time
from collections.abc import Iterable
from pathlib import Path

from nfp_analyzer.source import Files

QUIET_SECONDS = 0.5


class Watcher:
    """Compares the disk with what was read, but reads a file again only if it was touched."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self._alike: list[tuple[int, ...] | None] | None = None

    def changed(self) -> bool:
        stamps = [_stamp(path) for path in self.files.contents]
        if stamps == self._alike:
            return bool(Files(lookups=self.files.lookups).changed())
        if unsettled(self.files.contents, QUIET_SECONDS):
            return False
        changed = bool(self.files.changed())
        self._alike = None if changed else stamps
        return changed


def unsettled(paths: Iterable[Path], quiet: float) -> Path | None:
    """One that may be half written. Half a file is often a valid one, with fewer rules."""
    for path in paths:
        stamp = _stamp(path)
        if stamp and (abs(time.time() - stamp[-1] / 1e9) < quiet or _open_for_writing(path)):
            return path
    return None


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino, found.st_size, found.st_ctime_ns


def _open_for_writing(path: Path) -> bool:
    """Linux refuses a read lease on a file that any process can still write."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        # A writer that comes during the lease would end us with SIGIO; this one is ignored.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False
