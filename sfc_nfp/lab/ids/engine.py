"""What the lab asks of an IDS, and what its two engines share."""

import re
import signal
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import ClassVar, NamedTuple

from nfp_analyzer.formats.snort.sources import Sources
from nfp_analyzer.formats.snort.syntax import Signature
from sfc_nfp.lab.namespace import Daemon, Namespace

_VARIABLE = re.compile(r"\$\(?(\w+)\)?")
_ADDRESS = re.compile(r"\d\.\d|:[\da-f]*:", re.IGNORECASE)
_LEAST_RING = 4096


class Alert(NamedTuple):
    """Ports are 0 for a protocol that has none."""

    function: str
    sid: int
    protocol: str
    source: str
    source_port: int
    destination: str
    destination_port: int


@dataclass(frozen=True, slots=True)
class Setup:
    function: str
    rules: tuple[Signature, ...]
    variables: Mapping[str, str]
    devices: tuple[str, ...]
    """Two: it passes each frame from one to the other. One: it listens."""
    drops: bool
    max_lag: int
    mtu: int
    cores: tuple[int, ...] = ()

    @property
    def ring_frames(self) -> int:
        """A ring smaller than the mirror's window would lose copies."""
        return max(_LEAST_RING, 2 * self.max_lag)

    @property
    def frame_bytes(self) -> int:
        return self.mtu + 18

    def split_variables(self) -> tuple[dict[str, str], dict[str, str]]:
        """The address and port variables in use, expanded. One that nothing defines is `any`."""
        headers = (rule.header for rule in self.rules)
        names = dict.fromkeys(_VARIABLE.findall(" ".join(headers)))
        values = {name: self._expanded(name, ()) for name in names}
        ports = {name: value for name, value in values.items() if not _ADDRESS.search(value)}
        nets = {name: value for name, value in values.items() if name not in ports}
        return nets | {name: value for name, value in ports.items() if value == "any"}, ports

    def _expanded(self, name: str, within: tuple[str, ...]) -> str:
        value = "any" if name in within else self.variables.get(name, "any")
        value = _VARIABLE.sub(lambda used: self._expanded(used[1], (*within, name)), value)
        return value.replace(" ", "")


def read_rules(
    paths: Sequence[Path], overrides: Mapping[str, str] | None = None
) -> tuple[tuple[Signature, ...], dict[str, str]]:
    """The rules of the files and of those that they include, and their variables."""
    sources = Sources(paths, overrides or {})
    return tuple(sources.signatures), sources.variables


class Engine(ABC):
    """One IDS process. Flows are tracked across its devices, so a mirror may use just one."""

    program: ClassVar[str]
    daemon: Daemon

    def __init__(self, namespace: Namespace, folder: Path, setup: Setup) -> None:
        self.namespace = namespace
        self.folder = folder
        self.setup = setup
        self.rule_file = folder / "ids.rules"
        self.rule_file.write_text("".join(f"{rule.text}\n" for rule in setup.rules))
        self._cleared = 0

    def launch(self) -> None:
        """Start it with no flows and no alerts. Follow with `wait_ready`."""
        self.alert_file.write_text("")
        self._cleared = 0
        cores = ",".join(map(str, self.setup.cores))
        self.daemon = self.namespace.spawn(
            *(("taskset", "--cpu-list", cores) if cores else ()),
            *self._configure(),
            log=self.folder / f"{self.program}.log",
            name=self.program,
        )

    def wait_ready(self) -> None:
        self.daemon.wait_until(self._is_ready)

    def finish(self) -> None:
        """End it in good order, so that it inspects and logs all that it has buffered."""
        self.daemon.check()
        self.daemon.stop(signal.SIGTERM)

    def is_idle(self) -> bool:
        """Whether all its threads wait, so that it has no backlog."""
        for stat in Path(f"/proc/{self.daemon.process.pid}/task").glob("*/stat"):
            with suppress(OSError):
                if stat.read_text().rpartition(")")[2].split()[0] in "RD":
                    return False
        return True

    def alerts(self) -> list[Alert]:
        return [self._parse(line) for line in self._lines()[self._cleared :]]

    def clear_alerts(self) -> None:
        self._cleared = len(self._lines())

    def _lines(self) -> list[str]:
        # What follows the last line feed is still being written.
        return self.alert_file.read_text(errors="replace").split("\n")[:-1]

    def _alert(self, sid: str, protocol: str, *ends: str) -> Alert:
        source, source_port, destination, destination_port = ends
        has_ports = protocol in ("TCP", "UDP", "SCTP")
        return Alert(
            self.setup.function,
            int(sid),
            "icmp" if "ICMP" in protocol else protocol.lower(),
            str(ip_address(source)) if source else "",
            int(source_port or 0) if has_ports else 0,
            str(ip_address(destination)) if destination else "",
            int(destination_port or 0) if has_ports else 0,
        )

    def refused_rules(self) -> int:
        """How many rules it runs without, because it could not load them."""
        return 0

    @property
    @abstractmethod
    def alert_file(self) -> Path: ...

    @abstractmethod
    def version(self) -> str:
        """Its name and version, for people."""

    @abstractmethod
    def _configure(self) -> list[str]:
        """Write its configuration, and return its command line."""

    @abstractmethod
    def _is_ready(self) -> bool: ...

    @abstractmethod
    def _parse(self, line: str) -> Alert: ...
