"""The lock that allows one supervisor for a bridge, and the report that it leaves for `status`."""

import fcntl
import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sfc_nfp.switch.client import Switch, SwitchError

_PATIENCE = 1.0
"""`status` holds the lock for a moment, and a supervisor that was killed may still be going."""


class Presence:
    def __init__(self, switch: Switch) -> None:
        self._switch = switch
        self._published: Mapping[str, Any] | None = None
        self._lock = self._take()

    def close(self) -> None:
        _file(self._switch, "json").unlink(missing_ok=True)
        os.close(self._lock)

    def publish(self, chains: Mapping[str, Any]) -> None:
        """Raises SwitchError if the switch's folder was made anew, and another has the lock."""
        with suppress(OSError):
            if not os.fstat(self._lock).st_nlink:
                self._lock, lost = self._take(), self._lock
                self._published = None
                os.close(lost)
            if chains != self._published:
                draft = _file(self._switch, "new")
                draft.write_text(json.dumps({"pid": os.getpid(), "chains": chains}))
                draft.replace(_file(self._switch, "json"))
                self._published = chains

    def _take(self) -> int:
        lock = os.open(_file(self._switch, "lock"), os.O_RDONLY | os.O_CREAT, 0o640)
        deadline = time.monotonic() + _PATIENCE
        while not _locks(lock, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                os.close(lock)
                pid = (read(self._switch) or {}).get("pid")
                which = f", process {pid}" if pid else ""
                raise SwitchError(f"bridge {self._switch.bridge} already has a supervisor{which}")
            time.sleep(0.02)
        _file(self._switch, "json").unlink(missing_ok=True)
        return lock


def read(switch: Switch) -> dict[str, Any] | None:
    """The running supervisor's `pid`, and what it says of its `chains`. None if none runs."""
    with suppress(FileNotFoundError), _file(switch, "lock").open() as lock:
        if not _locks(lock.fileno(), fcntl.LOCK_SH):
            report: dict[str, Any] = {"pid": None, "chains": {}}
            with suppress(FileNotFoundError, ValueError):
                report |= json.loads(_file(switch, "json").read_text())
            return report
    return None


def _file(switch: Switch, suffix: str) -> Path:
    return switch.rundir / f"sfc-nfp-supervisor-{switch.bridge}.{suffix}"


def _locks(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
