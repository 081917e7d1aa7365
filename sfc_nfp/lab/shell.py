"""A user's shell or command beside a lab, whose switch the ordinary commands then program."""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.supervised import environment


def run(lab: Lab, command: Sequence[str], more: Mapping[str, str] | None = None) -> int:
    """`inside NAME COMMAND...` runs a command in the client, the server or a function."""
    folder = lab.vswitch.folder / "bin"
    folder.mkdir()
    paths = {each.name: each.path for each in lab.namespaces}
    _script(
        folder / "inside",
        'case "$1" in',
        *(f'{shlex.quote(n)}) shift; exec nsenter --net={p} "$@" ;;' for n, p in paths.items()),
        "esac",
        f"echo {shlex.quote('usage: inside ' + '|'.join(paths) + ' COMMAND...')} >&2; exit 2",
    )
    _script(folder / "sfc-nfp", f'exec {shlex.quote(sys.executable)} -m sfc_nfp "$@"')
    variables = {
        "PATH": os.pathsep.join((str(folder), *os.get_exec_path())),
        "OVS_RUNDIR": str(lab.switch.rundir),
        "CLIENT": str(lab.client.address()),
        "SERVER": str(lab.target()),
        **(more or {}),
    }
    words = command or [default()]
    return subprocess.call(words, env={**os.environ, **environment(lab), **variables})


def default() -> str:
    return os.environ.get("SHELL", "sh")


def _script(path: Path, *lines: str) -> None:
    path.write_text("\n".join(("#!/bin/sh", *lines, "")))
    path.chmod(0o755)
