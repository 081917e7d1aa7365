"""Talks to one bridge of one switch, through its sockets and Open vSwitch's own tools."""

import os
import re
import select
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from nfp_analyzer.errors import InputError
from sfc_nfp.switch import rpc

OLDEST_RELEASE = (3, 1)
FINDS_CACHED_FLOWS = (3, 1, 3)
"""Earlier releases look a cached flow up by a packet, to change it. Where those of two programs
overlap they find the wrong one, and the other keeps its old actions for as long as it is used."""
_ROUNDS = 3
_ROUND_GAP, _LONGEST_ROUND = 0.01, 0.5
_PROD_AFTER = 0.003
_NO_FLOW = "table=253,cookie=0x5fc/-1"


class SwitchError(InputError):
    """The switch is not there, or it refused."""


@dataclass(frozen=True)
class Switch:
    rundir: Path
    bridge: str
    timeout: int = 60
    protocol: str = "OpenFlow15"

    def vsctl(self, *args: str) -> str:
        return self._run("ovs-vsctl", [f"--db=unix:{self.rundir / 'db.sock'}", *args])

    def ofctl(self, command: str, *args: str, stdin: str | None = None) -> str:
        """The bridge is put in after `command`."""
        return self._run("ovs-ofctl", [*self._openflow, command, self._target, *args], stdin)

    def total(self, what: Literal["flow", "packet"], *match: str) -> int:
        """How many flows fit the match, or how many packets those have counted."""
        return int(re.findall(rf"{what}_count=(\d+)", self.ofctl("dump-aggregate", *match))[0])

    def bundle(self, commands: Iterable[str], *, renewal: bool = False) -> None:
        """All of them or none, as in a file for `ovs-ofctl bundle`. A renewal changes no action."""
        if text := "\n".join(commands):
            self.ofctl("bundle", "-", stdin=text)
            if not renewal and self.release() < FINDS_CACHED_FLOWS:
                self._purge()

    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.appctl("version"))[:3]))

    def refuse_old(self) -> None:
        self.require()
        if (release := self.release()) < OLDEST_RELEASE:
            found, oldest = (".".join(map(str, each)) for each in (release, OLDEST_RELEASE))
            raise SwitchError(f"chains need Open vSwitch {oldest} or later, and this is {found}")

    def run_id(self) -> str:
        """It changes whenever ovs-vswitchd starts, even as the same process number."""
        control = self._control
        try:
            return f"{control.name} {control.stat().st_mtime_ns}"
        except OSError as error:
            raise SwitchError(f"{control}: {error.strerror}") from error

    def _purge(self) -> None:
        """Empty the cache of flows, between two rounds of revalidation.

        Before 3.1.4 a purge that meets a round can abort the switch. A round that was prodded may
        be followed by one more, which takes about as long.
        """
        began = time.monotonic()
        self._await_round()
        time.sleep(min(time.monotonic() - began, _LONGEST_ROUND) + _ROUND_GAP)
        self.appctl("revalidator/purge")

    @contextmanager
    def monitor(self) -> Iterator[Iterable[str]]:
        """The lines in which ovs-ofctl prints packet-ins from now on, until the switch ends."""
        with tempfile.TemporaryDirectory() as folder:
            control = Path(folder, "control")
            options = "--packet-in-format=nxt_packet_in2", f"--unixctl={control}"
            with subprocess.Popen(
                ["ovs-ofctl", *self._openflow, *options, "monitor", self._target, "65534"],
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
    def _openflow(self) -> tuple[str, ...]:
        return f"--protocols={self.protocol}", "--no-names"

    @property
    def _target(self) -> str:
        return f"unix:{self.rundir / self.bridge}.mgmt"

    def appctl(self, command: str, *args: str) -> str:
        with self._request(self._control, command, args) as connection:
            return str(_result(rpc.answer(connection)) or "")

    def transact(self, *operations: Mapping[str, Any]) -> list[dict[str, Any]]:
        """One OVSDB transaction, and each operation's result."""
        with self._request(
            self.rundir / "db.sock", "transact", ["Open_vSwitch", *operations]
        ) as connection:
            results: list[dict[str, Any]] = _result(rpc.answer(connection))
        for each in results:
            if each and "error" in each:
                raise SwitchError(f"the database refused: {each.get('details') or each['error']}")
        return results

    def settle(self) -> None:
        """Wait until cached flows follow the tables, and have reported their counts.

        One round of revalidation may be under way, and the next passes over flows that were cached
        during it. Left alone, rounds are 500 ms apart; any flow-mod starts one at once.
        """
        if not all(self._await_round() for _ in range(_ROUNDS)):
            self._purge()

    def _await_round(self) -> bool:
        """It cannot on a host with both kinds of datapath."""
        with self._request(self._control, "revalidator/wait", ()) as connection:
            while not select.select([connection], [], [], _PROD_AFTER)[0]:
                self.ofctl("del-flows", _NO_FLOW)
            return not rpc.answer(connection)["error"]

    @property
    def _control(self) -> Path:
        try:
            process = (self.rundir / "ovs-vswitchd.pid").read_text().strip()
        except FileNotFoundError:
            raise SwitchError(f"ovs-vswitchd is not running in {self.rundir}") from None
        return self.rundir / f"ovs-vswitchd.{process}.ctl"

    @contextmanager
    def _request(self, path: Path, method: str, params: Sequence[Any]) -> Iterator[socket.socket]:
        try:
            with rpc.request(path, method, params, self.timeout) as connection:
                yield connection
        except TimeoutError:
            raise SwitchError(
                f"{path}: the switch did not answer within {self.timeout} s"
            ) from None
        except OSError as error:
            raise SwitchError(f"{path}: {error.strerror or error}") from error

    def diff_flows(self, old: Path, new: Path) -> list[str]:
        """Lines that start with - or +. Two spellings of one flow count as the same."""
        args = [*self._openflow, "diff-flows", str(old), str(new)]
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
        if done.returncode not in ok and "version negotiation failed" in done.stderr:
            raise SwitchError(f"bridge {self.bridge} needs {self.protocol} among its `protocols`")
        if done.returncode not in ok:
            said = [line for line in done.stderr.splitlines() if "|" not in line[:32]]
            raise SwitchError("; ".join(said[:2]) or f"{tool} failed")
        return done.stdout


def _result(answer: Mapping[str, Any]) -> Any:
    if answer.get("error"):
        raise SwitchError(str(answer["error"]).strip())
    return answer["result"]
