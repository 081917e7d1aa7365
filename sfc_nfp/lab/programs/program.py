"""What the real programs share in the lab: confinement, a throwaway key, and their addresses."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from ipaddress import ip_address
from pathlib import Path

from nfp_analyzer.behaviour import Endpoint
from nfp_analyzer.formats.reach import ANY, is_address
from nfp_analyzer.function import Function
from sfc_nfp.lab.endpoints import is_host
from sfc_nfp.lab.namespace import Daemon, Namespace, require
from sfc_nfp.lab.wiring import Address

INSIDE = "/lab"
"""Where a program finds its own folder."""
KEY, CERTIFICATE = f"{INSIDE}/lab.key", f"{INSIDE}/lab.crt"
UNPRIVILEGED = ("--unshare-user", "--disable-userns", "--uid", "65534", "--gid", "65534")

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64")
_START = 20


def endpoints_of(function: Function, *uses: str) -> list[Endpoint]:
    found = function.behaviour.endpoints if function.behaviour else ()
    return [each for each in found if each.use in uses]


def addresses_of(function: Function, use: str) -> list[Address]:
    """The hosts that its files give by address, but for those declared as its own."""
    texts = (each.address for each in endpoints_of(function, use))
    own = {each.ip for each in function.sides.addresses}
    found = dict.fromkeys(map(ip_address, filter(is_address, texts)))
    return [each for each in found if is_host(each) and each not in own]


class Program(ABC):
    """It sees the system's programs and its own folder, and of the host nothing else."""

    daemon: Daemon

    def __init__(
        self, function: Function, files: Sequence[Path], namespace: Namespace, folder: Path
    ) -> None:
        self.function, self.files = function, files
        self.namespace = namespace
        self.folder = folder / "confined"
        self._logs = folder

    def launch(self, server: Address) -> None:
        """Every host name stands for `server`. Follow with `wait_ready`."""
        self.folder.mkdir()
        self.namespace.run(
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-nodes", "-days", "2", "-subj", "/CN=lab"),
            *(
                "-keyout",
                self.folder / Path(KEY).name,
                "-out",
                self.folder / Path(CERTIFICATE).name,
            ),
        )
        hosts = {"localhost": "127.0.0.1"}
        for each in endpoints_of(self.function, "listener", "upstream", "service"):
            if each.address != ANY and not is_address(each.address):
                hosts.setdefault(each.address, "0.0.0.0" if each.use == "listener" else str(server))
        (self._logs / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in hosts.items()))
        own = addresses_of(self.function, "listener")
        self.namespace.ip(f"address add {each} dev lo" for each in own)
        self.daemon = self._start()

    def wait_ready(self) -> None:
        self.daemon.wait_until(self._is_ready, _START)

    def _spawn(
        self, namespace: Namespace, powers: Sequence[str], program: str, *arguments: str
    ) -> Daemon:
        """`powers` are bubblewrap's options for what the program needs beyond the least."""
        namespace.sysctl({"ipv4/ip_unprivileged_port_start": 0})
        return namespace.spawn(
            *("bwrap", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--die-with-parent"),
            *("--clearenv", "--cap-drop", "ALL", "--dev", "/dev"),
            *(word for each in _SYSTEM for word in ("--ro-bind-try", each, each)),
            *("--ro-bind", self._logs / "hosts", "/etc/hosts"),
            *("--bind", self.folder, INSIDE, "--chdir", INSIDE),
            *powers,
            *("--", require(program), *arguments),
            log=self._logs / f"{program}-{namespace.name}.log",
            name=program,
        )

    @abstractmethod
    def _start(self) -> Daemon: ...

    @abstractmethod
    def _is_ready(self) -> bool: ...
