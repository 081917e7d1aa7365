"""A network namespace with no name and no link to the host's network.

It belongs to one thread of this process, which makes every child and socket in it. So labs never
collide, and even after kill -9 the kernel ends the children and frees the devices.
"""

import ctypes
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from nfp_analyzer.errors import InputError

_CLONE_NEWNET = 0x40000000
_ADMIN_PATH = "/usr/local/sbin:/usr/sbin:/sbin"
PACKAGES = {
    "bwrap": "bubblewrap",
    "conntrack": "conntrack",
    "dpdk-testpmd": "dpdk-dev",
    "ethtool": "ethtool",
    "haproxy": "haproxy",
    "ip": "iproute2",
    "iptables-restore": "iptables",
    "ip6tables-restore": "iptables",
    "nft": "nftables",
    "nginx": "nginx",
    "openssl": "openssl",
    "openvpn": "openvpn",
    "ovsdb-server": "openvswitch-switch",
    "ovsdb-tool": "openvswitch-switch",
    "ovs-vsctl": "openvswitch-switch",
    "ovs-vswitchd-dpdk": "openvswitch-switch-dpdk",
    "setpriv": "util-linux",
    "wrk": "wrk",
}


class LabError(InputError):
    """A program of the lab failed or did not start."""


def find_program(name: str, *folders: str) -> str | None:
    search = os.pathsep.join((*folders, *os.get_exec_path(), _ADMIN_PATH))
    return shutil.which(name, path=search)


def require(name: str, *folders: str) -> str:
    """The path of a program that the lab cannot do without."""
    path = find_program(name, *folders)
    if path is None:
        package = f" (Debian package {PACKAGES[name]})" if name in PACKAGES else ""
        raise InputError(f"the lab needs the program {name}{package}, which is not installed")
    return path


@dataclass(frozen=True, slots=True)
class Daemon:
    name: str
    process: subprocess.Popen[str]
    log: Path

    def check(self) -> None:
        """Raise if it has ended."""
        if self.process.poll() is not None:
            raise self._failure(f"ended with status {self.process.returncode}")

    def wait_until(
        self, ready: Callable[[], object], timeout: float = 120, *, may_end: bool = False
    ) -> None:
        deadline = time.monotonic() + timeout
        while not ready():
            if not may_end:
                self.check()
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {timeout:g} s")
            time.sleep(0.01)

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def stop(self, number: signal.Signals = signal.SIGKILL, timeout: float = 30) -> None:
        """Signal it and its children, and wait for its end."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, number)
            self.process.wait(timeout)

    def _failure(self, what: str) -> LabError:
        return LabError(f"{self.name} {what}: " + " | ".join(self.output().splitlines()[-4:]))


class Namespace:
    """Use as a context manager. Closing it ends every process inside."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._children: list[subprocess.Popen[str]] = []
        self._thread = ThreadPoolExecutor(1, f"namespace-{name}")
        try:
            self.thread_id = self.call(_unshare)
        except BaseException:
            self._thread.shutdown()
            raise
        self.path = Path(f"/proc/{os.getpid()}/task/{self.thread_id}/ns/net")
        """For `nsenter --net=`."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call[T](self, work: Callable[[], T]) -> T:
        """Run a short Python function inside. Sockets that it opens stay inside."""
        return self._thread.submit(work).result()

    def socket(
        self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM, protocol: int = 0
    ) -> socket.socket:
        return self.call(lambda: socket.socket(family, kind, protocol))

    def popen(self, *command: str | Path, **options: Any) -> subprocess.Popen[str]:
        """Start a process in text mode. It leads a process group, and dies with the namespace."""
        words = [require("setpriv"), "--pdeathsig", "KILL", require(str(command[0])), *command[1:]]
        options.setdefault("stdin", subprocess.DEVNULL)

        def start() -> subprocess.Popen[str]:
            child = subprocess.Popen(
                words, text=True, errors="replace", start_new_session=True, **options
            )
            self._children = [each for each in self._children if each.returncode is None] + [child]
            return child

        return self.call(start)

    def run(
        self,
        *command: str | Path,
        stdin: str = "",
        check: bool = True,
        timeout: float = 60,
        env: Mapping[str, str] | None = None,
    ) -> str:
        """Run a command to its end and return its standard output."""
        pipe = subprocess.PIPE
        child = self.popen(*command, stdin=pipe, stdout=pipe, stderr=pipe, env=_environment(env))
        what = f"{Path(command[0]).name} in the lab's {self.name}"
        try:
            output, errors = child.communicate(stdin, timeout)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            child.communicate()
            raise LabError(f"{what} did not end within {timeout:g} s") from None
        if check and child.returncode:
            raise LabError(f"{what} failed: " + " ".join((errors or output).split()))
        return output

    def spawn(
        self,
        *command: str | Path,
        log: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        name: str | None = None,
    ) -> Daemon:
        """Start a program that keeps running, with all its output in `log`."""
        with log.open("w") as file:
            child = self.popen(*command, stdout=file, stderr=file, env=_environment(env), cwd=cwd)
        return Daemon(f"{name or Path(command[0]).name} in the lab's {self.name}", child, log)

    def ip(self, commands: Iterable[str], version: int | None = None) -> None:
        """Run lines of `ip -batch`."""
        family = () if version is None else (f"-{version}",)
        self.run("ip", *family, "-batch", "-", stdin="".join(f"{line}\n" for line in commands))

    def sysctl(self, settings: Mapping[str, int | str]) -> None:
        """Keys are paths under /proc/sys/net."""

        def write() -> None:
            for key, value in settings.items():
                try:
                    Path("/proc/sys/net", key).write_text(str(value))
                except OSError as error:
                    raise LabError(f"the lab cannot set net/{key}: {error.strerror}") from None

        self.call(write)

    def close(self) -> None:
        self.call(self._end_processes)
        self._thread.shutdown()

    def _end_processes(self) -> None:
        # Only our descendants can be inside; the search finds those that left their process group.
        inside = self.path.readlink()
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (entry / "ns/net").readlink() == inside:
                    os.kill(int(entry.name), signal.SIGKILL)
        for child in self._children:
            child.kill()
            child.wait()
            for stream in (child.stdin, child.stdout, child.stderr):
                if stream:
                    with suppress(OSError):
                        stream.close()


def _unshare() -> int:
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        cause = os.strerror(ctypes.get_errno())
        raise InputError(f"the lab needs root, to make network namespaces ({cause}); use sudo")
    return threading.get_native_id()


def _environment(extra: Mapping[str, str] | None) -> dict[str, str]:
    return {**os.environ, **(extra or {})}
