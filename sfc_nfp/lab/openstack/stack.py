"""Starts and stops the services: a controller's in one namespace, an agent beside each switch."""

import os
import secrets
import signal
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cached_property
from http.client import HTTPException
from pathlib import Path

from sfc_nfp.lab.lifetime import scratch_folder
from sfc_nfp.lab.namespace import Daemon, LabError, Namespace, find_program, require
from sfc_nfp.lab.odl import certificates
from sfc_nfp.lab.odl.karaf import Karaf
from sfc_nfp.lab.openstack import database, devstack, rest, settings
from sfc_nfp.lab.openstack.host import INTEGRATION_BRIDGE, Host
from sfc_nfp.lab.openstack.site import (
    ADDRESS,
    ADMIN,
    AUTH_URL,
    CONTROLLER,
    HOSTS,
    KEYSTONE_PORT,
    NEUTRON_PORT,
    ODL,
    RABBIT_PORT,
    Options,
    Site,
    management_address,
    tunnel_address,
)
from sfc_nfp.lab.vswitch import UNDERLAY_BRIDGE, Cable, VSwitch, vswitch
from sfc_nfp.odl import server

MARIADB, RABBITMQ, KEYSTONE = "mariadb", "rabbitmq", "keystone"
API, RPC, WORKERS = "neutron-api", "neutron-rpc", "neutron-workers"
AGENT, SWITCH = "agent@", "switch@"
"""Followed by a host's name."""

_BIN = devstack.VENV / "bin"
_RABBITMQ_FOLDER = "/usr/lib/rabbitmq/bin"
_START = 400
# A PID namespace ends all of a service's workers with it, even when this process is killed.
_WHOLE_TREE = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")
_GUNICORN = """\
import sys

def post_fork(server, worker):
    # Neutron and Keystone would take gunicorn's arguments for their own.
    del sys.argv[1:]

def post_worker_init(worker):
    # Left to the first request, this makes Neutron refuse those that come while it runs.
    if policy := sys.modules.get("neutron.policy"):
        policy.init()
"""
_AGENT_READY = "Agent rpc_loop - iteration:1 started"


class Stack:
    def __init__(self, options: Options, exits: ExitStack, progress: Callable[[str], None]) -> None:
        if not (find_program("mariadbd") and find_program("rabbitmq-server", _RABBITMQ_FOLDER)):
            raise LabError("the lab needs the Debian packages mariadb-server and rabbitmq-server")
        devstack.install(progress)
        self._progress = progress
        self._daemons: dict[str, Daemon] = {}
        self._bus_password = secrets.token_hex(16)
        self.driver = options.driver
        folder = exits.enter_context(scratch_folder())
        self._controller = exits.enter_context(Namespace(CONTROLLER))
        progress("starting Open vSwitch with DPDK")
        self._switches: dict[str, VSwitch] = {
            host: exits.enter_context(vswitch(options.switch)) for host in HOSTS[: options.hosts]
        }
        self.site = Site(
            options,
            folder,
            secrets.token_hex(16),
            {CONTROLLER: self._controller.path}
            | {host: each.namespace.path for host, each in self._switches.items()},
            {host: each.folder for host, each in self._switches.items()},
        )
        self._agents = [AGENT + host for host in self._switches]
        self._link_hosts()
        self._bring_up()

    def start(self, *services: str) -> None:
        """Return when each of them works."""
        self._known(services)
        for service in services:
            if not self._runs(service):
                self._launch(service)
        for service in services:
            self._wait(service)

    def stop(self, *services: str, gently: bool = False) -> None:
        """With SIGKILL, or else SIGTERM."""
        self._known(services)
        for service in services:
            if service.startswith(SWITCH):
                self._switch(service).daemon.stop(signal.SIGTERM if gently else signal.SIGKILL)
            elif service == ODL and self._runs(ODL):
                self._karaf.stop(signal.SIGTERM if gently else signal.SIGKILL)
            elif self._runs(service):
                process = self._daemons[service].process
                for first in _children(process.pid):
                    os.kill(first, signal.SIGTERM if gently else signal.SIGKILL)
                process.wait(_START)

    def use_driver(self, driver: str) -> None:
        """Change Neutron's settings and restart it. Its database and the switches stay."""
        self.stop(API, RPC, WORKERS, *self._agents)
        self._configure(driver)
        self._start_neutron()

    def odl(self, request: str, *arguments: object) -> object:
        """Call a method of OpenDaylight's client."""
        return getattr(self._karaf.client, request)(*arguments)

    def check(self) -> None:
        for daemon in (*self._daemons.values(), *(s.daemon for s in self._switches.values())):
            daemon.check()

    def _link_hosts(self) -> None:
        """One network for the message bus, and one for VXLAN, which the switches speak."""
        self._controller.ip(
            [
                "link set lo up",
                "link add management up type bridge",
                "link add underlay up type bridge",
                f"address add {ADDRESS}/24 dev management",
            ]
        )
        for name, switch in self._switches.items():
            peer = f"name management netns {switch.namespace.thread_id}"
            self._controller.ip([f"link add {name} up master management type veth peer {peer}"])
            switch.switch.vsctl(
                *("add-br", UNDERLAY_BRIDGE, "--", "set", "Bridge", UNDERLAY_BRIDGE),
                *("datapath_type=netdev", "--", "add-br", INTEGRATION_BRIDGE),
                *("--", "set", "Bridge", INTEGRATION_BRIDGE, "datapath_type=netdev"),
                "fail_mode=secure",
            )
            if len(self._switches) > 1:
                host = Host(switch.namespace, switch.folder, switch.options, switch.folder / name)
                uplink = Cable("uplink", self._controller, f"{name}-vxlan")
                host.plug(UNDERLAY_BRIDGE, [(uplink, {})])
                self._controller.ip([f"link set {uplink.device} master underlay"])
            switch.namespace.ip(
                [
                    f"address add {management_address(name)}/24 dev management",
                    f"address add {tunnel_address(name)}/24 dev {UNDERLAY_BRIDGE}",
                    "link set management up",
                    f"link set {UNDERLAY_BRIDGE} up",
                ]
            )

    def _bring_up(self) -> None:
        site = self.site
        (site.folder / "gunicorn.py").write_text(_GUNICORN)
        settings.keystone(site)
        settings.tempest(site)
        settings.rabbitmq(site, self._bus_password)
        self._configure(self.driver)
        self._progress("starting MariaDB and RabbitMQ")
        self._launch(RABBITMQ)
        self._run("mariadb-install-db", *database.server_options(site.folder), "--skip-test-db")
        self.start(MARIADB)
        self._progress("starting Keystone and Neutron")
        with ThreadPoolExecutor(1) as beside:
            keystone = beside.submit(self._bring_up_keystone)
            database.create(self._controller, site, "neutron")
            self._wait(RABBITMQ)
            self._start_neutron()
            keystone.result()
        # A port that is bound before the server knows its host's agent stays unbound.
        neutron = self._admin().neutron
        self._daemons[RPC].wait_until(
            lambda: (
                len(neutron.list("agents", "binary=neutron-openvswitch-agent")) == len(self._agents)
            ),
            _START,
        )

    def _configure(self, driver: str) -> None:
        """OpenDaylight runs only while it is used, and starts while Neutron does."""
        login = {}
        if driver == ODL:
            login = self._karaf.settings
            if not self._runs(ODL):
                self._launch(ODL)
        else:
            self.stop(ODL)
            self._daemons.pop(ODL, None)
        settings.neutron(self.site, driver, self._bus_password, login)
        self.driver = driver

    @cached_property
    def _karaf(self) -> Karaf:
        folder = self.site.folder
        plain = server.Options(folder / ODL, address=ADDRESS, openflow_address=ADDRESS)
        options = certificates.secure(plain, folder / "tls")
        for each in self._switches.values():
            certificates.give(each.switch, folder / "tls")
        return Karaf(self._controller, options)

    def _start_neutron(self) -> None:
        for service in (RPC, API, WORKERS):
            self._launch(service)
        # An agent's first call is lost, for a minute, if the server has not made its queues yet.
        self.start(RPC, WORKERS)
        self.start(API, *self._agents, *[ODL] * (self.driver == ODL))

    def _bring_up_keystone(self) -> None:
        manage = (_BIN / "keystone-manage", "--config-file", self.site.folder / "keystone.conf")
        keys = self.site.folder / "keys"
        keys.mkdir(mode=0o700)
        (keys / "0").write_text(secrets.token_urlsafe(32) + "=")
        database.create(self._controller, self.site, "keystone")
        self._run(
            *(*manage, "bootstrap", "--bootstrap-public-url", AUTH_URL),
            OS_BOOTSTRAP_PASSWORD=self.site.password,
        )
        self.start(KEYSTONE)
        keystone = self._admin().keystone
        service = keystone.create("services", name="neutron", type="network")
        url = f"http://{ADDRESS}:{NEUTRON_PORT}"
        keystone.create("endpoints", service_id=service["id"], interface="public", url=url)

    def _launch(self, service: str) -> None:
        if service.startswith(SWITCH):
            self._switch(service).restart()
            return
        if service == ODL:
            self._karaf.start()
            self._daemons[ODL] = self._karaf.daemon
            return
        folder, namespace = self.site.folder, self._controller
        neutron = ("--config-file", folder / "neutron.conf")
        environment = self.site.environment()
        command: tuple[str | Path, ...]
        if service == MARIADB:
            command = (require("mariadbd"), *database.server_options(folder), "--skip-networking")
        elif service == RABBITMQ:
            command = (require("rabbitmq-server", _RABBITMQ_FOLDER),)
            environment |= _rabbitmq_environment(folder)
        elif service == KEYSTONE:
            command = self._gunicorn("keystone", KEYSTONE_PORT)
            environment["OS_KEYSTONE_CONFIG_DIR"] = str(folder)
        elif service == API:
            command = self._gunicorn("neutron", NEUTRON_PORT)
            environment["OS_NEUTRON_CONFIG_FILES"] = str(folder / "neutron.conf")
            environment["ASGI_WORKERS"] = "1"
        elif service == RPC:
            command = (_BIN / "neutron-rpc-server", *neutron)
        elif service == WORKERS:
            command = (_BIN / "neutron-periodic-workers", *neutron)
        else:
            host, switch = service.removeprefix(AGENT), self._switch(service)
            command = (_BIN / "neutron-openvswitch-agent", "--config-file", folder / f"{host}.conf")
            namespace = switch.namespace
            environment["OVS_RUNDIR"] = str(switch.folder)
        log = folder / f"{service}.log"
        if log.exists():
            log.rename(log.with_suffix(".previous.log"))
        self._daemons[service] = namespace.spawn(
            *_WHOLE_TREE, *command, log=log, env=environment, cwd=folder, name=service
        )

    def _wait(self, service: str) -> None:
        if service.startswith(SWITCH):
            return
        if service == ODL:
            self._karaf.wait_ready()
            return
        daemon = self._daemons[service]
        tests: dict[str, Callable[[], object]] = {
            MARIADB: lambda: "ready for connections" in daemon.output(),
            RABBITMQ: self._bus_listens,
            KEYSTONE: lambda: self._answers(KEYSTONE_PORT),
            API: lambda: self._answers(NEUTRON_PORT),
            RPC: lambda: _has_workers(daemon),
            WORKERS: lambda: _has_workers(daemon),
        }
        daemon.wait_until(tests.get(service, lambda: _AGENT_READY in daemon.output()), _START)

    def _bus_listens(self) -> bool:
        with self._controller.socket() as probe:
            return probe.connect_ex((ADDRESS, RABBIT_PORT)) == 0

    def _answers(self, port: int) -> bool:
        try:
            rest.Api(self._controller, port, "").exchange("GET", "")
        except OSError, HTTPException:
            return False
        return True

    def _admin(self) -> rest.Project:
        return rest.sign_in(self._controller, ADMIN, self.site.password)

    def _gunicorn(self, project: str, port: int) -> tuple[str | Path, ...]:
        return (
            *(_BIN / "gunicorn", "--config", self.site.folder / "gunicorn.py"),
            *("--bind", f"{ADDRESS}:{port}", "--threads", "8", "--timeout", "0"),
            f"{project}.wsgi.api:application",
        )

    def _run(self, *command: str | Path, **variables: str) -> None:
        self._controller.run(*command, timeout=_START, env=self.site.environment() | variables)

    def _switch(self, service: str) -> VSwitch:
        return self._switches[service.partition("@")[2]]

    def _runs(self, service: str) -> bool:
        on_host = service.startswith(SWITCH)
        daemon = self._switch(service).daemon if on_host else self._daemons.get(service)
        return daemon is not None and daemon.process.poll() is None

    def _known(self, services: Iterable[str]) -> None:
        known = [MARIADB, RABBITMQ, KEYSTONE, API, RPC, WORKERS, ODL, *self._agents]
        known += (SWITCH + host for host in self._switches)
        for service in set(services) - set(known):
            raise LabError(f"the stack has no service {service!r}; it has {', '.join(known)}")


def _children(process: int) -> list[int]:
    found: list[int] = []
    for thread in Path(f"/proc/{process}/task").glob("*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):
            found += map(int, thread.read_text().split())
    return found


def _has_workers(daemon: Daemon) -> bool:
    titles = []
    for first in _children(daemon.process.pid):
        for worker in _children(first):
            with suppress(FileNotFoundError, ProcessLookupError):
                titles.append(Path(f"/proc/{worker}/cmdline").read_text())
    return any(" worker " in title for title in titles)


def _rabbitmq_environment(folder: Path) -> dict[str, str]:
    return {
        "RABBITMQ_NODENAME": "rabbit@localhost",
        "RABBITMQ_CONFIG_FILE": f"{folder}/rabbitmq.conf",
        "RABBITMQ_CONF_ENV_FILE": f"{folder}/rabbitmq.env",
        "RABBITMQ_ADVANCED_CONFIG_FILE": f"{folder}/rabbitmq.advanced",
        "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/rabbitmq.plugins",
        "RABBITMQ_MNESIA_BASE": f"{folder}/rabbitmq",
        "RABBITMQ_LOG_BASE": f"{folder}/rabbitmq",
        # One scheduler, which sleeps when it has no work.
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
    }
