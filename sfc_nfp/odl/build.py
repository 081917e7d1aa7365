"""Builds the Karaf distribution from `odl-plugin/`."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from nfp_analyzer.errors import InputError
from sfc_nfp.plugin.build import default_folder

SOURCE = Path(__file__).resolve().parents[2] / "odl-plugin"
_JAVA, _OLDEST_MAVEN = 25, (3, 10, 0)
_NEEDS = "OpenDaylight needs JDK 25 and Maven 3.10 or later: put `mvn` on PATH, and set JAVA_HOME"
_SHOWN_ERRORS = 12

Progress = Callable[[str], None]


@dataclass(frozen=True, slots=True)
class Toolchain:
    java_home: Path
    maven: Path


@dataclass(frozen=True, slots=True)
class Distribution:
    folder: Path
    """Named for its source."""
    java_home: Path


def build(progress: Progress, *, checks: bool = False) -> Distribution:
    """With `checks` it always builds, and runs Checkstyle, SpotBugs and JUnit."""
    if not SOURCE.is_dir():
        raise InputError("OpenDaylight is built from a checkout of sfc-nfp; run `make odl` in one")
    folder = default_folder().with_name("odl")
    target, tools = folder / _digest(), _toolchain()
    # One that is there does not wait for another's build.
    if not checks and target.exists():
        return Distribution(target, tools.java_home)
    with _locked(folder):
        if checks or not target.exists():
            progress("building OpenDaylight; the first time, Maven downloads about 300 MB")
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                copy = shutil.copytree(
                    SOURCE, Path(scratch, "source"), ignore=shutil.ignore_patterns("target")
                )
                _maven(tools, copy, ["package"] if checks else ["--activate-profiles=q", "package"])
                if not target.exists():
                    (copy / "karaf/target/assembly").rename(target)
    return Distribution(target, tools.java_home)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(mode=0o755, parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(each.relative_to(SOURCE) for each in SOURCE.rglob("*") if each.is_file()):
        if not {"target", "test"} & {*path.parts}:
            digest.update(f"{path}\0".encode() + (SOURCE / path).read_bytes())
    return digest.hexdigest()[:16]


def _toolchain() -> Toolchain:
    maven = shutil.which("mvn")
    with suppress(InputError):
        said = _run([maven, "--batch-mode", "--version"]) if maven else ""
        found = re.search(r"(?s)Maven (\d+)\.(\d+)\.(\d+).*Java version: (\d+).*?runtime: ", said)
        if maven and found:
            *release, java = map(int, found.groups())
            if tuple(release) >= _OLDEST_MAVEN and java == _JAVA:
                return Toolchain(Path(said[found.end() :].splitlines()[0]), Path(maven))
    raise InputError(_NEEDS)


def _maven(tools: Toolchain, folder: Path, words: Sequence[str]) -> None:
    options = f"-XX:TieredStopAtLevel=1 -XX:+UseSerialGC {os.environ.get('MAVEN_OPTS', '')}"
    environment = {"JAVA_HOME": str(tools.java_home), "MAVEN_OPTS": options}
    _run([str(tools.maven), *words], folder, environment)


def _run(
    command: Sequence[str], folder: Path | None = None, environment: dict[str, str] | None = None
) -> str:
    done = subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, **(environment or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode:
        lines = done.stdout.splitlines()
        errors = [each for each in lines if each.startswith(("[ERROR]", "[WARN]"))]
        shown = errors[:_SHOWN_ERRORS] or lines[-_SHOWN_ERRORS:]
        raise InputError("\n".join([f"{Path(command[0]).name} failed:", *shown]))
    return done.stdout
