"""Starts, asks and stops the process that watches a chain in shadow.

It answers on a socket among the switch's, whose name holds a digest of what it watches. It ends
with the switch, or when that name is gone, so no process is ever signalled.
"""

import hashlib
import json
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from nfp_analyzer.plan import Host, Policy
from sfc_nfp.chain import Chain
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.record import Record
from sfc_nfp.switch.sockets import connect, listens

_ANSWER_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Task:
    policy: Policy
    host: Host
    chain: int
    slots: Mapping[str, int]
    ports: Mapping[str, tuple[str, ...]]
    timeouts: Mapping[str, Mapping[str, int]]


def follow(switch: Switch, chain: Chain, host: Host, record: Record) -> None:
    """A watcher that is running on the same rules goes on, and keeps its counts."""
    if not chain.policy.shadow:
        stop(switch, record)
        return
    task = Task(
        replace(chain.policy, shadow=False),
        replace(host, carried=frozenset(), untracked=frozenset()),
        record.id,
        {name: each.slot for name, each in record.functions.items()},
        {name: each.ports for name, each in record.functions.items()},
        {name: each.conntrack.timeouts for name, each in chain.deployments.items()},
    )
    digest = hashlib.sha256(_canonical(task).encode()).hexdigest()[:12]
    path = switch.rundir.absolute() / f"sfc-nfp-shadow-{record.id}-{digest}"
    if not listens(path):
        stop(switch, record)
        _start(switch, task, path)


def stopped(switch: Switch, record: Record) -> bool:
    """Whether the chain is in shadow, and its watcher has died."""
    return not all(map(listens, _sockets(switch, record)))


def stop(switch: Switch, record: Record) -> None:
    for path in (*_sockets(switch, record), _errors(switch, record.id)):
        path.unlink(missing_ok=True)


def report(switch: Switch, record: Record) -> dict[str, Any] | None:
    """None if the chain is not in shadow."""
    for path in _sockets(switch, record):
        try:
            with connect(path, _ANSWER_SECONDS) as line, line.makefile() as answer:
                line.sendall(b"?")
                document: dict[str, Any] = json.load(answer)
        except TimeoutError, BlockingIOError:
            return {"state": "busy"}
        except OSError, ValueError:
            return {"state": "stopped", "cause": _last_words(_errors(switch, record.id))}
        return document
    return None


def _sockets(switch: Switch, record: Record) -> list[Path]:
    # A glob would compile a pattern for each of a thousand chains.
    start = f"sfc-nfp-shadow-{record.id}-"
    return [switch.rundir / name for name in os.listdir(switch.rundir) if name.startswith(start)]


def _errors(switch: Switch, chain: int) -> Path:
    return switch.rundir / f"sfc-nfp-shadow-{chain}.err"


def _last_words(path: Path) -> str | None:
    with suppress(OSError, IndexError):
        return path.read_text(errors="replace").splitlines()[-1]
    return None


def _start(switch: Switch, task: Task, path: Path) -> None:
    with (
        socket.socket(socket.AF_UNIX) as listener,
        tempfile.TemporaryFile() as orders,
        _errors(switch, task.chain).open("x") as errors,
    ):
        listener.bind(str(path))
        os.chmod(path, 0o600)
        listener.listen()
        found = Switch(switch.rundir.absolute(), switch.bridge, switch.timeout)
        pickle.dump((found, task, listener.fileno(), path.stat()), orders)
        orders.seek(0)
        child = subprocess.Popen(
            [sys.executable, "-m", "sfc_nfp.shadow.watcher"],
            stdin=orders,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            pass_fds=[listener.fileno()],
            cwd="/",
            start_new_session=True,
        )
    threading.Thread(target=child.wait, daemon=True).start()


def _canonical(value: Any) -> str:
    """Like `repr`, which lists a set in another order in each process."""
    if is_dataclass(value):
        parts = [_canonical(getattr(value, each.name)) for each in fields(value)]
    elif isinstance(value, Mapping):
        parts = [_canonical(each) for each in value.items()]
    elif isinstance(value, frozenset):
        parts = sorted(map(_canonical, value))
    elif isinstance(value, tuple):
        parts = [_canonical(each) for each in value]
    else:
        return repr(value)
    return f"{type(value).__name__}({','.join(parts)})"
