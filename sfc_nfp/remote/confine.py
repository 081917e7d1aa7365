"""Runs work on a tenant's input in a process of its own, under limits of time and memory."""

import importlib
import io
import os
import pickle
import resource
import select
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast

from nfp_analyzer.errors import InputError

_POLL = 0.05


class Failed(InputError):
    """The process passed a limit, or ended without an answer."""


def call[T](function: Callable[..., T], *arguments: object, seconds: float, memory: int) -> T:
    """What a module's `function` returns, or the InputError that it raises. `memory` is in MiB."""
    return Child().call(function, *arguments, seconds=seconds, memory=memory)


class Child:
    """For one call. It imports `modules` while it waits, and ends if the parent does first."""

    def __init__(self, *modules: str) -> None:
        # A file, because `communicate` stops feeding a pipe after its first timeout.
        self._request = tempfile.TemporaryFile()  # noqa: SIM115
        number = self._request.fileno()
        self._process = subprocess.Popen(
            [_python(), "-P", "-m", __name__, str(number), *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[number],
        )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call[T](
        self, function: Callable[..., T], *arguments: object, seconds: float, memory: int
    ) -> T:
        with self._process as child:
            try:
                with self._request as given:
                    pickle.dump(int(seconds) + 1, given)
                    pickle.dump((function, arguments), given)
                answer = _wait(child, seconds, memory)
            finally:
                child.kill()
        return cast(T, _outcome(b"" if child.returncode else answer))


def forked[T](function: Callable[[], T], *, seconds: float, memory: int) -> T:
    """As `call`, with nothing to import. Only for a process with one thread and no BDDs."""
    ours, theirs = os.pipe()
    if not (pid := os.fork()):
        try:
            _limit(int(seconds) + 1)
            _answer(function, (), os.fdopen(theirs, "wb"))
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(theirs)
    deadline = time.monotonic() + seconds
    try:
        with open(ours, "rb") as answers:
            while not select.select([answers], [], [], _POLL)[0]:
                _check(pid, deadline, seconds, memory)
            return cast(T, _outcome(answers.read()))
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _outcome(answer: bytes) -> object:
    if not answer:
        raise Failed("the analysis failed; the service's log has the cause")
    result, error = pickle.loads(answer)
    if error:
        raise InputError(*error)
    return result


def _wait(child: subprocess.Popen[bytes], seconds: float, memory: int) -> bytes:
    deadline = time.monotonic() + seconds
    while True:
        with suppress(subprocess.TimeoutExpired):
            return child.communicate(timeout=_POLL)[0]
        _check(child.pid, deadline, seconds, memory)


def _check(pid: int, deadline: float, seconds: float, memory: int) -> None:
    if time.monotonic() > deadline:
        raise Failed(f"the analysis takes longer than the limit of {seconds:g} s")
    # RLIMIT_AS will not do: the BDD library reserves far more than it uses.
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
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
    answers = sys.stdout.buffer
    _limit(pickle.load(given))
    function, arguments = pickle.load(given)
    _answer(function, arguments, answers)


def _limit(seconds: int) -> None:
    """These hold even if the parent dies."""
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    Path("/proc/self/oom_score_adj").write_text("1000")
    sys.stdout = sys.stderr


def _answer(
    function: Callable[..., object], arguments: Sequence[object], answers: BinaryIO
) -> None:
    try:
        pickle.dump((function(*arguments), None), answers)
    except InputError as error:
        pickle.dump((None, (error.cause, error.origin)), answers)
    answers.flush()


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2:])
