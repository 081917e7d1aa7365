"""A running stack, for tests and benchmarks: its APIs, its command line and its services."""

import os
import re
import secrets
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from nfp_analyzer.errors import InputError
from sfc_nfp.lab.lifetime import lifetime, scratch_folder
from sfc_nfp.lab.namespace import LabError
from sfc_nfp.lab.openstack import keeper, rest
from sfc_nfp.lab.openstack.devstack import VENV
from sfc_nfp.lab.openstack.host import Host, Visit
from sfc_nfp.lab.openstack.rest import Project
from sfc_nfp.lab.openstack.site import ADMIN, CONTROLLER, Options, Site


class Cloud:
    """Made by `cloud` or `attach`.

    Its services are mariadb, rabbitmq, keystone, neutron-api, neutron-rpc, neutron-workers, odl,
    and agent@HOST and switch@HOST for each of `hosts`.
    """

    def __init__(self, control: Path, exits: ExitStack) -> None:
        self._control = control
        self.site: Site = keeper.ask(control, "site")
        self.scratch = exits.enter_context(scratch_folder())
        self._namespaces = {
            name: exits.enter_context(Visit(name, path))
            for name, path in self.site.namespaces.items()
        }
        self.controller = self._namespaces[CONTROLLER]
        self.hosts = {
            name: Host(
                self._namespaces[name], rundir, self.site.options.switch, self.scratch / name
            )
            for name, rundir in self.site.rundirs.items()
        }
        self.admin = rest.sign_in(self.controller, ADMIN, self.site.password)

    def project(self) -> Project:
        """A new project, with one member."""
        name = f"project-{secrets.token_hex(4)}"
        return self.user(
            self.admin.keystone.create("projects", name=name, domain_id="default")["id"]
        )

    def user(self, project_id: str, role: str = "member") -> Project:
        name, password = f"user-{secrets.token_hex(4)}", secrets.token_hex(16)
        keystone = self.admin.keystone
        user = keystone.create("users", name=name, password=password, domain_id="default")
        [granted] = keystone.list("roles", f"name={role}")
        keystone.request("PUT", f"projects/{project_id}/users/{user['id']}/roles/{granted['id']}")
        return rest.sign_in(self.controller, name, password, project_id)

    def openstack(self, *arguments: str | Path, project: Project | None = None) -> str:
        """The real command's output, as admin unless told. A failure raises `LabError`."""
        environment = self.site.environment() | (project or self.admin).environment()
        command = (VENV / "bin/openstack", *arguments)
        return self.controller.run(*command, env=environment, timeout=300)

    def script(self, lines: str, project: Project) -> str:
        """The output of several commands, in one run of `openstack`. That always exits with 1."""
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self.popen("openstack", env=project.environment(), **pipes)
        said, errors = process.communicate(lines, timeout=300)
        if errors.strip():
            raise LabError(f"openstack failed: {errors.strip()}")
        return said

    def popen(
        self,
        *command: str | Path,
        host: str = CONTROLLER,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> subprocess.Popen[str]:
        """Start a program as if on `host`, with OpenStack's venv and the admin's credentials."""
        if host not in self._namespaces:
            raise InputError(f"the stack has no host {host!r}: {', '.join(self._namespaces)}")
        environment = {**os.environ, **self.site.environment(), **self.admin.environment()}
        if host in self.hosts:
            environment["OVS_RUNDIR"] = str(self.site.rundirs[host])
        named = ("unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', host)
        environment |= env or {}
        return self._namespaces[host].popen(*named, *command, env=environment, **options)

    def stop(self, *services: str, gently: bool = False) -> None:
        """With SIGKILL, or else SIGTERM."""
        keeper.ask(self._control, "stop", *services, gently=gently)

    def start(self, *services: str) -> None:
        """Return when each works. For an agent, that is after its first pass over its ports."""
        keeper.ask(self._control, "start", *services)
        for name, host in self.hosts.items():
            if f"switch@{name}" in services:
                host.stop_floods()

    def restart(self, *services: str, gently: bool = False) -> None:
        self.stop(*services, gently=gently)
        self.start(*services)

    @property
    def driver(self) -> str:
        return str(keeper.ask(self._control, "driver"))

    def use_driver(self, driver: str) -> None:
        """Write Neutron's settings afresh and restart it. Its database and the switches stay."""
        keeper.ask(self._control, "use_driver", driver)

    def odl(self, request: str, *arguments: object) -> Any:
        """With the driver `odl`: what that method of `sfc_nfp.odl.client.Client` returns."""
        return keeper.ask(self._control, "odl", request, *arguments)

    def check(self) -> None:
        """Raise if a service has ended."""
        keeper.ask(self._control, "check")

    def log(self, service: str) -> str:
        """Since its last start."""
        return (self.site.folder / f"{service}.log").read_text(errors="replace")


def eventually[T](found: Callable[[], T | None], what: str, timeout: float = 120) -> T:
    """The first true answer."""
    deadline = time.monotonic() + timeout
    while not (answer := found()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {timeout:g} s for {what}")
        time.sleep(0.2)
    return answer


def control_of(name: str) -> Path:
    """The socket of a stack that `sfc-nfp lab openstack up` made."""
    if not re.fullmatch(r"\w[\w-]{0,31}", name, re.ASCII):
        raise InputError(f"{name!r} is not a lab's name: use up to 32 letters, digits, '_' and '-'")
    if os.geteuid():
        raise InputError("the lab needs root, to make network namespaces; use sudo")
    return Path(f"/run/sfc-nfp-openstack-{name}.sock")


@contextmanager
def attach(control: Path) -> Iterator[Cloud]:
    """A stack that is up, and stays up."""
    with lifetime() as exits:
        yield Cloud(control, exits)


@contextmanager
def cloud(
    options: Options | None = None, progress: Callable[[str], None] = lambda _: None
) -> Iterator[Cloud]:
    """A stack of our own."""
    with lifetime() as exits:
        control = exits.enter_context(scratch_folder()) / "control"
        process = keeper.launch(control, options or Options(), progress, tied=True)
        exits.callback(process.wait)
        exits.callback(process.terminate)
        yield Cloud(control, exits)
