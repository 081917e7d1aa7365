"""Builds the plug-in against this host's DPDK, from the source that the package ships."""

import fcntl
import hashlib
import os
import re
import shlex
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from nfp_analyzer.errors import InputError
from sfc_nfp.plugin import leave

LIBRARY = "libsfc_nfp.so"
MODULES = "modules"
"""The folder beside the library that holds the modules which come with it."""
_MODULE_FLAGS = ("-std=c23", "-O2", "-D_GNU_SOURCE", "-fPIC", "-fvisibility=hidden", "-shared")
_NEEDS = "the plug-in needs GCC 16 as `cc`, meson, ninja, pkg-config and libdpdk-dev"


def default_folder() -> Path:
    if os.geteuid() == 0:
        return Path("/var/cache/sfc-nfp/plugin")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sfc-nfp/plugin"


def build(folder: Path | None = None) -> Path:
    """The shared object, in a subfolder named for the source and DPDK's version."""
    folder = (folder or default_folder()).resolve()
    for place in (folder, *folder.parents):
        if place.exists() and place.stat().st_mode & stat.S_IWOTH:
            raise InputError(f"DPDK loads nothing from under {place}, which is world-writable")
    source = _source()
    target = folder / _digest(source)
    if not target.exists():
        try:
            folder.mkdir(mode=0o755, parents=True, exist_ok=True)
            with (folder / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not target.exists():
                    _compile(source, target)
        except OSError as error:
            raise InputError(f"cannot build the plug-in in {folder}: {error.strerror}") from error
    return target / LIBRARY


def join_ns_per_copy(
    folder: Path | None = None, *, branches: int = 2, writer: bool = False
) -> float:
    """Time the join alone, from fork to release: 64-byte packets of 10,000 connections."""
    return float(run_bench("join", str(branches), *["writer"] * writer, folder=folder).split()[-1])


def run_bench(name: str, *arguments: str, folder: Path | None = None) -> str:
    """What the program from dataplane/bench/NAME_bench.c prints."""
    with tempfile.TemporaryDirectory() as runtime:
        return _run(build(folder).with_name(f"{name}-bench"), *arguments, RUNTIME_DIRECTORY=runtime)


def compile_module(file: Path, folder: Path, flags: Sequence[str] = ()) -> Path:
    """Builds one C file as a module of the same name, in the operator's folder."""
    if file.suffix != ".c" or not re.fullmatch(leave.NAME, file.stem):
        raise InputError(f"{file}: expected NAME.c, with small letters, digits and '-' in NAME")
    source, target = _source(), folder / f"{file.stem}.so"
    shared = source / MODULES / "shared"
    dpdk = shlex.split(_run("pkg-config", "--cflags", "libdpdk"))
    try:
        file.stat()
        leave.make(folder)
        # The switch may have the old file mapped, so that must not be written over.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, target.name)
            headers = f"-I{source / 'src'}", f"-I{shared}"
            files = file.absolute(), shared / "table.c", source / "src/packet.c"
            _run("cc", *_MODULE_FLAGS, *dpdk, *headers, "-o", draft, *files, *flags)
            draft.chmod(0o755)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from error
    return target


def _source() -> Path:
    return Path(str(resources.files("sfc_nfp.dataplane")))


def _digest(source: Path) -> str:
    digest = hashlib.sha256(_run("pkg-config", "--modversion", "libdpdk").encode())
    patterns = "meson*", "src/*", "bench/*", f"{MODULES}/*/*"
    for path in sorted(path for pattern in patterns for path in source.glob(pattern)):
        digest.update(bytes(path.relative_to(source)) + b"\0" + path.read_bytes())
        if path.name == "needs":
            # Installing a library that a module lacked makes a new build.
            found = ["pkg-config", "--modversion", *path.read_text().split()]
            digest.update(subprocess.run(found, capture_output=True).stdout)
    return digest.hexdigest()[:16]


def _compile(source: Path, target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        work, products = Path(scratch, "work"), Path(scratch, "products")
        _run("meson", "setup", work, source)
        _run("ninja", "-C", work)
        (products / MODULES).mkdir(parents=True)
        for path in (*work.glob("*.so"), *work.glob("*-bench")):
            module = path.suffix == ".so" and not path.name.startswith(Path(LIBRARY).stem)
            shutil.copy(path, products / MODULES if module else products)
        for path in (products, *products.rglob("*")):
            path.chmod(0o755)
        products.rename(target)


def _run(*command: str | Path, **environment: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    except FileNotFoundError as error:
        raise InputError(f"{command[0]} is not installed: {_NEEDS}") from error
    if done.returncode:
        tail = "\n".join((done.stdout + done.stderr).splitlines()[-20:])
        raise InputError(f"{Path(command[0]).name} failed ({_NEEDS}):\n{tail}")
    return done.stdout
