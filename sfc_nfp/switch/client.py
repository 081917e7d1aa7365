"""Runs Open vSwitch's own tools against one bridge of one switch."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nfp_analyzer.errors import InputError


class SwitchError(InputError):
    """The switch is not there, or it refused."""


@dataclass(frozen=True)
class Switch:
    rundir: Path
    bridge: str
    timeout: int = 60

    def vsctl(self, *args: str) -> str:
        return self._run("ovs-vsctl", [f"--db=unix:{self.rundir / 'db.sock'}", *args])

    def ofctl(self, command: str, *args: str, stdin: str | None = None) -> str:
        """The bridge is put in after `command`."""
        return self._run("ovs-ofctl", [*_OPENFLOW, command, self._target, *args], stdin)

    @contextmanager
    def monitor(self) -> Iterator[Iterable[str]]:
        """The lines in which ovs-ofctl prints packet-ins from now on, until the switch ends."""
        with tempfile.TemporaryDirectory() as folder:
            control = Path(folder, "control")
            options = "--packet-in-format=nxt_packet_in2", f"--unixctl={control}"
            with subprocess.Popen(
                ["ovs-ofctl", *_OPENFLOW, *options, "monitor", self._target, "65534"],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            ) as child:
                try:
                    while not control.exists() and child.poll() is None:
                        time.sleep(0.01)
                    shutil.rmtree(folder)
                    yield child.stdout or ()
                finally:
                    child.kill()

    @property
    def _target(self) -> str:
        return f"unix:{self.rundir / self.bridge}.mgmt"

    def appctl(self, *args: str) -> str:
        return self._run("ovs-appctl", ["--target=ovs-vswitchd", *args])

    def await_revalidation(self) -> None:
        """Until the end of a round, in which cached flows follow the tables and report counts."""
        self.appctl("revalidator/wait")

    def diff_flows(self, old: Path, new: Path) -> list[str]:
        """Lines that start with - or +. Two spellings of one flow count as the same."""
        args = [*_OPENFLOW, "diff-flows", str(old), str(new)]
        return self._run("ovs-ofctl", args, ok=(0, 2)).splitlines()

    def require(self) -> None:
        """Say plainly why the switch cannot be used, if it cannot."""
        database = self.rundir / "db.sock"
        try:
            database.stat()
        except FileNotFoundError:
            raise SwitchError(f"Open vSwitch is not running: there is no {database}") from None
        except PermissionError:
            pass
        if not os.access(database, os.W_OK):
            raise SwitchError(f"no permission to use {database}; run as root")

    def _run(
        self, tool: str, args: Sequence[str], stdin: str | None = None, ok: Container[int] = (0,)
    ) -> str:
        try:
            done = subprocess.run(
                [tool, f"--timeout={self.timeout}", *args],
                input=stdin or "",
                capture_output=True,
                text=True,
                env={**os.environ, "OVS_RUNDIR": str(self.rundir.absolute())},
                check=False,
            )
        except FileNotFoundError:
            raise SwitchError(f"{tool} is not installed; it comes with Open vSwitch") from None
        if done.returncode < 0:
            raise SwitchError(f"{tool}: the switch did not answer within {self.timeout} s")
        if done.returncode not in ok:
            said = [line for line in done.stderr.splitlines() if "|" not in line[:32]]
            raise SwitchError("; ".join(said[:2]) or f"{tool} failed")
        return done.stdout


_OPENFLOW = ("--protocols=OpenFlow15", "--no-names")
