"""Times one of our own commands, in a new process, from start to exit."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryFile

from nfp_analyzer.errors import InputError
from sfc_nfp.lab.bench.samples import Sample
from sfc_nfp.lab.bench.signatures import Coverage

Command = tuple[str | Path, ...]


def measure(command: Command, variables: Mapping[str, str] | None = None) -> tuple[Sample, str]:
    """And what it printed."""
    with TemporaryFile("w+") as printed, TemporaryFile("w+") as errors:
        began = time.perf_counter()
        arguments = (sys.executable, "-m", "sfc_nfp", *command)
        with subprocess.Popen(
            arguments, stdout=printed, stderr=errors, env={**os.environ, **(variables or {})}
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        wall = time.perf_counter() - began
        printed.seek(0)
        errors.seek(0)
        if process.returncode:
            raise InputError(f"{command[0]} failed: {errors.read().strip()[-300:]}")
        values = {
            "wall_ms": wall * 1000,
            "cpu_ms": (usage.ru_utime + usage.ru_stime) * 1000,
            "peak_mb": usage.ru_maxrss * 1024 / 1e6,
        }
        return Sample(values, Coverage()), printed.read()
