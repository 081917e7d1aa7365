"""The process that writes an offloaded function's log, and how `apply` starts and stops it.

It ends with the switch, whose flows are then gone too. It holds a lock on a file with its process
id, so that a stale id is never signalled.
"""

import fcntl
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from nfp_analyzer.errors import InputError
from sfc_nfp.openflow import log, pipeline
from sfc_nfp.switch.client import Switch, SwitchError
from sfc_nfp.switch.record import Holdings, Record

HEARTBEAT_SECONDS = 2
_HEADING = re.compile(r"NXT_PACKET_IN2 .*?cookie=(0x\w+)")
_ORIGINAL = re.compile(r"ct_((?:nw|ipv6|tp)_(?:src|dst)=[\w.:]+)")


def _logs(record: Record | None) -> dict[tuple[int, int], str]:
    functions = record.functions.values() if record else ()
    return {(record.id, each.slot): each.log for each in functions if record and each.log}


def _lock_file(switch: Switch, chain: int, slot: int) -> Path:
    return switch.rundir / f"sfc-nfp-logger-{chain}-{slot}.pid"


def _holder(path: Path) -> int | None:
    with suppress(FileNotFoundError), path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(file.read())
    return None


def _append(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o640)


def check(record: Record) -> None:
    for path in _logs(record).values():
        try:
            os.close(_append(path))
        except OSError as error:
            raise InputError(f"cannot write the log {path}: {error.strerror}") from error


def start(switch: Switch, record: Record) -> None:
    """Those that are not running yet."""
    for (chain, slot), path in _logs(record).items():
        if _holder(_lock_file(switch, chain, slot)) is None:
            words = switch.rundir.absolute(), switch.bridge, chain, slot, path
            with subprocess.Popen(
                [sys.executable, "-m", __name__, *map(str, words)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd="/",
            ) as child:
                child.communicate()


def stop(switch: Switch, gone: Record, kept: Record | None, left: Holdings | None) -> None:
    """`left` is from a killed update, whose loggers may write to any file."""
    unwanted = {slot for (_, slot), _ in _logs(gone).items() - _logs(kept).items()}
    for slot in unwanted.union(left.slots if left else ()):
        path = _lock_file(switch, gone.id, slot)
        if group := _holder(path):
            os.killpg(group, signal.SIGKILL)
        path.unlink(missing_ok=True)


def _lines(monitor: Iterable[str], chain: int, slot: int) -> Iterator[str]:
    """Each packet-in is a heading, its user data, and the packet's fields."""
    lines = iter(monitor)
    for heading in lines:
        found = _HEADING.match(heading)
        if not found or pipeline.read_cookie(int(found[1], 16))[:2] != (chain, slot):
            continue
        data = bytes.fromhex(next(lines).partition("=")[2].replace(".", ""))
        text = "".join(c if c.isprintable() else "?" for c in data.decode(errors="replace"))
        if text == log.NAT_SESSION:
            text += f" {','.join(_ORIGINAL.findall(heading))} ->"
        packet = next(lines).split()[0]
        yield f"{datetime.now(UTC).isoformat(timespec='milliseconds')} {text} {packet}\n"


def _beat(switch: Switch, flow: str) -> None:
    while True:
        time.sleep(HEARTBEAT_SECONDS)
        with suppress(SwitchError):
            switch.ofctl("add-flow", flow)


def _serve(switch: Switch, chain: int, slot: int, path: str) -> None:
    """Closes standard output once it is listening."""
    if os.fork():
        return
    os.setsid()
    with _lock_file(switch, chain, slot).open("w") as lock, switch.monitor() as monitor:
        print(os.getpid(), file=lock, flush=True)
        fcntl.flock(lock, fcntl.LOCK_EX)
        flow = log.heartbeat(chain, slot, 2 * HEARTBEAT_SECONDS)
        switch.ofctl("add-flow", flow)
        threading.Thread(target=_beat, args=(switch, flow), daemon=True).start()
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        for line in _lines(monitor, chain, slot):
            # Opened each time, so that logrotate needs no signal.
            with open(_append(path), "w") as file:
                file.write(line)


if __name__ == "__main__":
    rundir, bridge, chain_id, slot_id, destination = sys.argv[1:]
    _serve(Switch(Path(rundir), bridge), int(chain_id), int(slot_id), destination)
