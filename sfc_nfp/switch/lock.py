"""One writer at a time for a switch, among all processes and threads of its host."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

from sfc_nfp.switch.client import Switch

_held: ContextVar[Path | None] = ContextVar("held", default=None)


@contextmanager
def only_writer(switch: Switch) -> Iterator[None]:
    """It may be nested, so that a change and its note in the history are one step."""
    switch.require()
    with ExitStack() as stack:
        if _held.get() != switch.rundir:
            stack.enter_context(_locked(switch, fcntl.LOCK_EX))
            stack.callback(_held.reset, _held.set(switch.rundir))
        yield


def no_writer(switch: Switch) -> AbstractContextManager[None]:
    """Raises BlockingIOError if there is one."""
    return _locked(switch, fcntl.LOCK_SH | fcntl.LOCK_NB)


@contextmanager
def _locked(switch: Switch, kind: int) -> Iterator[None]:
    folder = os.open(switch.rundir, os.O_RDONLY)
    try:
        fcntl.flock(folder, kind)
        yield
    finally:
        os.close(folder)
