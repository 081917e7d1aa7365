"""Runs work on a tenant's input in a process of its own, under limits of time and memory."""

import importlib
import io
import os
import pickle
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from nfp_analyzer.errors import InputError

T = TypeVar("T")

_POLL = 0.05


class Failed(InputError):
    """The process passed a limit, or ended without an answer."""


def call(function: Callable[..., T], *arguments: object, seconds: float, memory: int) -> T:
    """What a module's `function` returns, or the InputError that it raises. `memory` is in MiB."""
    return Child().call(function, *arguments, seconds=seconds, memory=memory)


class Child:
    """For one call. It imports `modules` while it waits, and ends if the parent does first."""

    def __init__(self, *modules: str) -> None:
        # A file, because `communicate` stops feeding a pipe after its first timeout.
        self._request = os.memfd_create("request")
        self._process = subprocess.Popen(
            [_python(), "-P", "-m", __name__, str(self._request), *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[self._request],
        )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(
        self, function: Callable[..., T], *arguments: object, seconds: float, memory: int
    ) -> T:
        with self._process as child:
            try:
                with open(self._request, "wb") as given:
                    pickle.dump(int(seconds) + 1, given)
                    pickle.dump((function, arguments), given)
                answer = _wait(child, seconds, memory)
            finally:
                child.kill()
        if child.returncode or not answer:
            raise Failed("the analysis failed; the service's log has the cause")
        result: T
        result, error = pickle.loads(answer)
        if error:
            raise InputError(*error)
        return result


def _wait(child: subprocess.Popen[bytes], seconds: float, memory: int) -> bytes:
    # RLIMIT_AS will not do: the BDD library reserves far more than it uses.
    deadline = time.monotonic() + seconds
    while True:
        with suppress(subprocess.TimeoutExpired):
            return child.communicate(timeout=_POLL)[0]
        if time.monotonic() > deadline:
            raise Failed(f"the analysis takes longer than the limit of {seconds:g} s")
        pages = int(Path(f"/proc/{child.pid}/statm").read_text().split()[1])
        if pages * resource.getpagesize() > memory << 20:
            raise Failed(f"the analysis needs more than the limit of {memory} MiB of memory")


def _python() -> str:
    """Under uWSGI, `sys.executable` is uWSGI."""
    if Path(sys.executable).name.startswith("python"):
        return sys.executable
    return str(Path(sys.prefix, "bin", f"python3.{sys.version_info.minor}"))


def _serve(request: int, modules: list[str]) -> None:
    for name in modules:
        importlib.import_module(name)
    sys.stdin.buffer.read()
    given = io.BytesIO(os.pread(request, os.fstat(request).st_size, 0))
    if not given.getvalue():
        return
    seconds = pickle.load(given)
    # These hold even if the parent dies.
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    Path("/proc/self/oom_score_adj").write_text("1000")
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    function, arguments = pickle.load(given)
    try:
        pickle.dump((function(*arguments), None), answers)
    except InputError as error:
        pickle.dump((None, (error.cause, error.origin)), answers)
    answers.flush()


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2:])
