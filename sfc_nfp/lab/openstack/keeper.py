"""The process that owns a stack, and the socket by which others ask it for things.

The stack's namespaces and folders live as long as this process does, however it ends.
"""

import json
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nfp_analyzer.errors import InputError
from sfc_nfp.lab.lifetime import lifetime
from sfc_nfp.lab.namespace import LabError, require
from sfc_nfp.lab.openstack.site import Options
from sfc_nfp.lab.openstack.stack import Stack

_READY, _FAILED = "ready", "failed: "


def launch(
    control: Path, options: Options, progress: Callable[[str], None], *, tied: bool
) -> subprocess.Popen[str]:
    """Return when the stack works. A `tied` one ends with the calling thread."""
    tie = (require("setpriv"), "--pdeathsig", "TERM") if tied else ()
    keeper = subprocess.Popen(
        [*tie, sys.executable, "-m", __name__, control, json.dumps(asdict(options))],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd="/",
        # oslo.config would prefer these to the files.
        env={key: value for key, value in os.environ.items() if not key.startswith("OS_")},
        start_new_session=True,
    )
    assert keeper.stdout
    try:
        with keeper.stdout as lines:
            for line in map(str.strip, lines):
                if line == _READY:
                    return keeper
                if line.startswith(_FAILED):
                    raise LabError(line.removeprefix(_FAILED))
                progress(line)
        raise LabError("the OpenStack lab ended while it started")
    except BaseException:
        keeper.terminate()
        keeper.wait()
        raise


def ask(control: Path, request: str, *arguments: object, **keywords: object) -> Any:
    """`request` is an attribute of `Stack`, or `down`, which returns when nothing is left."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(str(control))
        except FileNotFoundError, ConnectionRefusedError:
            raise LabError("no such OpenStack lab is up") from None
        connection.sendall(pickle.dumps((request, arguments, keywords)))
        with connection.makefile("rb") as stream:
            answer = stream.read()
    if not answer and request != "down":
        raise LabError("the OpenStack lab has ended")
    failure, result = pickle.loads(answer) if answer else (None, None)
    if failure:
        raise LabError(failure)
    return result


def _listen(control: Path) -> socket.socket:
    """Only its owner may connect: requests are pickles, and an answer holds the password."""
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(str(control)) == 0:
            raise LabError("this OpenStack lab is up already")
    control.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    os.fchmod(listener.fileno(), 0o600)
    listener.bind(str(control))
    listener.listen()
    return listener


def _serve(listener: socket.socket, stack: Stack) -> None:
    while True:
        connection, _ = listener.accept()
        with connection, connection.makefile("rb") as stream, suppress(EOFError, ConnectionError):
            request, arguments, keywords = pickle.load(stream)
            if request == "down":
                connection.detach()  # It stays open until this process ends.
                return
            try:
                found = getattr(stack, request)
                answer = None, found(*arguments, **keywords) if callable(found) else found
            except (InputError, subprocess.TimeoutExpired) as error:
                connection.sendall(pickle.dumps((str(error), None)))
            else:
                connection.sendall(pickle.dumps(answer))


def _main(control: Path, options: Options) -> None:
    try:
        with lifetime() as exits:
            listener = exits.enter_context(_listen(control))
            exits.callback(control.unlink, missing_ok=True)
            stack = Stack(options, exits, lambda text: print(text, flush=True))
            print(_READY, flush=True)
            for stream in (sys.stdout, sys.stderr):
                os.dup2(
                    os.open(stack.site.folder / "keeper.log", os.O_WRONLY | os.O_CREAT),
                    stream.fileno(),
                )
            _serve(listener, stack)
    except (InputError, OSError) as error:
        sys.exit(f"{_FAILED}{error}")


if __name__ == "__main__":
    _main(Path(sys.argv[1]), Options(**json.loads(sys.argv[2])))
