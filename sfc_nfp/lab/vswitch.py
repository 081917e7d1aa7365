"""A private OVS-DPDK in a namespace of its own, with af_packet ports on veth pairs."""

import json
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import ETHERNET_MTU
from sfc_nfp.lab import guest
from sfc_nfp.lab.fanout import ignore_fanout
from sfc_nfp.lab.lifetime import lifetime, scratch_folder
from sfc_nfp.lab.namespace import Daemon, LabError, Namespace, require
from sfc_nfp.plugin import build, install, leave
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.sockets import listens

BRIDGE = "br-nfp"
UNDERLAY_BRIDGE = "br-phy"
DPDK_FOLDER = "/usr/lib/openvswitch-switch-dpdk"
_RING_FRAMES = 2048
_BUFFERS_A_PORT = 26_000
_BUFFER_OVERHEAD = 2048
OFFLOADS_OFF = ("tx", "off", "rx", "off", "tso", "off", "gso", "off", "gro", "off")


@dataclass(frozen=True, slots=True)
class SwitchOptions:
    busy: bool = False
    """Poll without sleeping, as a timing run needs. Each thread then takes a whole core."""
    threads: int = 1
    mtu: int = ETHERNET_MTU
    ports: int = 8
    """How many to keep memory for. At least 2 GB are kept, and only what is used counts."""
    plugin: bool = True
    library: Path | None = None
    """A build of the plug-in to load in place of the usual one."""
    tso_ports: tuple[str, ...] = ()
    """With any, userspace TSO is on, and these are `system` ports whose veths keep offloads."""
    vhost_user: bool = False
    """Ports are `dpdkvhostuserclient` ports, with a guest that keeps another core busy."""
    hugepages: bool = False
    """Use those that the host has reserved. The lab reserves none."""
    eal: tuple[str, ...] = ()
    """More arguments for DPDK."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """For ovs-vswitchd."""


@dataclass(frozen=True, slots=True)
class Cable:
    """A switch port, and the device at its other end."""

    port: str
    namespace: Namespace
    device: str
    mac: str | None = None
    mtu: int | None = None
    """By default the switch's."""


class VSwitch:
    """Made by `vswitch`. `switch` programs it; with no flows, nothing passes."""

    daemon: Daemon

    def __init__(self, folder: Path, namespace: Namespace, options: SwitchOptions) -> None:
        cores = sorted(os.sched_getaffinity(0))
        if not 1 <= options.threads <= len(cores):
            raise InputError(f"this machine can run 1 to {len(cores)} poll-mode threads")
        if options.vhost_user and options.mtu > ETHERNET_MTU:
            raise InputError("the lab's vhost-user ports take no jumbo frames")
        self.folder = folder
        self.namespace = namespace
        self.options = options
        self.switch = Switch(folder, BRIDGE)
        self.apps = folder / "apps"
        """It allows the modules that come with the plug-in. The host's own folder counts too."""
        self.poll_cores = tuple(cores[-options.threads :])
        self.other_cores = tuple(cores[: -options.threads] or cores)
        # It names its control socket after itself, and clients look for the usual name.
        self._program = str(folder / "ovs-vswitchd")
        os.symlink(require("ovs-vswitchd-dpdk", DPDK_FOLDER), self._program)
        self._veths: dict[str, str] = {}
        self._names = (f"port{number}" for number in count())
        # RUNTIME_DIRECTORY keeps DPDK's files out of /var/run.
        places = ("OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR", "RUNTIME_DIRECTORY")
        self._environment = dict.fromkeys(places, str(folder)) | {
            leave.VARIABLE: f"{self.apps}:{leave.default_folder()}"
        }

    def connect(self, cables: Iterable[Cable], bridge: str = BRIDGE) -> None:
        """Add ports, in one transaction. Their devices come up with no address."""
        cables = tuple(cables)
        commands: list[str] = []
        for cable in cables:
            offloads = cable.port in self.options.tso_ports
            veth = self._veths[cable.port] = cable.port if offloads else next(self._names)
            self._make_veth(veth, cable, offloads)
            commands += ["--", "add-port", bridge, cable.port]
            if not offloads:
                settings = self._port_settings(veth, cable.mtu)
                commands += ["--", "set", "Interface", cable.port, *settings]
        self.switch.vsctl(*commands)
        if self.options.vhost_user:
            self._start_guest(cables)
        for cable in cables:
            error = self.switch.vsctl("get", "Interface", cable.port, "error").strip()
            if error != "[]":
                raise LabError(f"the lab's switch refused port {cable.port}: {error}")

    def join_underlay(self, cable: Cable, hub: str, address: str) -> None:
        """Give it an address for tunnels, on a cable to the Linux bridge `hub`."""
        self.switch.vsctl(
            *("add-br", UNDERLAY_BRIDGE, "--", "set", "Bridge", UNDERLAY_BRIDGE),
            "datapath_type=netdev",
        )
        self.connect([cable], UNDERLAY_BRIDGE)
        cable.namespace.ip([f"link set {cable.device} master {hub}"])
        self.namespace.ip(
            [f"address add {address} dev {UNDERLAY_BRIDGE}", f"link set {UNDERLAY_BRIDGE} up"]
        )

    def unplug(self, port: str) -> None:
        self.switch.vsctl("--if-exists", "del-port", port)
        with suppress(LabError):  # It goes by itself when the other end's namespace does.
            self.namespace.ip([f"link delete {self._veths.pop(port)}"])

    def ofport(self, port: str) -> int:
        return int(self.switch.vsctl("get", "Interface", port, "ofport"))

    def veth(self, port: str) -> str:
        """The device behind a port, in the switch's namespace."""
        return self._veths[port]

    def drop_cached_flows(self) -> None:
        """Make a change of flows hold from the next packet on, and bring counters up to date."""
        self.switch.appctl("revalidator/purge")

    def restart(self) -> None:
        """Kill ovs-vswitchd and start it again. Ports come back; flows and state do not."""
        self.daemon.stop()
        self._start_switch()

    def _make_veth(self, veth: str, cable: Cable, offloads: bool) -> None:
        mtu = str(cable.mtu or self.options.mtu)
        address = ("address", cable.mac) if cable.mac else ()
        peer = ("name", cable.device, *address, "mtu", mtu, "netns", str(cable.namespace.thread_id))
        self.namespace.run("ip", "link", "add", veth, "mtu", mtu, "type", "veth", "peer", *peer)
        # af_packet hands the switch frames as they are, so they must be whole and checksummed.
        for namespace, device in ((self.namespace, veth), (cable.namespace, cable.device)):
            if not offloads:
                namespace.run("ethtool", "-K", device, *OFFLOADS_OFF)
            namespace.run("ip", "link", "set", "dev", device, "up")

    def _port_settings(self, veth: str, mtu: int | None = None) -> list[str]:
        mtu = mtu or self.options.mtu
        kind, option = "dpdk", f"dpdk-devargs={self._driver(veth, mtu)}"
        if self.options.vhost_user:
            path = guest.socket_of(self.folder, veth)
            kind, option = "dpdkvhostuserclient", f"vhost-server-path={path}"
        return [f"type={kind}", f"options:{option}", f"mtu_request={mtu}"]

    def _driver(self, veth: str, mtu: int | None = None) -> str:
        if (mtu or self.options.mtu) > ETHERNET_MTU:
            # DPDK's af_packet driver refuses jumbo frames; its pcap driver takes them.
            return f"net_pcap_{veth},rx_iface_in={veth},tx_iface={veth}"
        return f"net_af_packet_{veth},iface={veth},framecnt={_RING_FRAMES}"

    def _start_guest(self, cables: Sequence[Cable]) -> None:
        drivers = {self.veth(each.port): self._driver(self.veth(each.port)) for each in cables}
        core = self.other_cores[0]
        guest.start(self.namespace, self.folder, drivers, memory=self._memory, core=core)
        for each in cables:
            self.switch.vsctl("wait-until", "Interface", each.port, "link_state=up")

    @property
    def _memory(self) -> tuple[str, ...]:
        if self.options.hugepages:
            return ("--in-memory",)
        return "--no-huge", "--legacy-mem", "--no-shconf"

    def _start(self) -> None:
        self.namespace.sysctl({"ipv6/conf/default/disable_ipv6": 1})
        self.namespace.call(ignore_fanout)
        self.namespace.ip(["link set lo up"])
        database, remote = self.folder / "conf.db", self.folder / "db.sock"
        self.namespace.run("ovsdb-tool", "create", database, env=self._environment)
        server = self._spawn("ovsdb-server", database, f"--remote=punix:{remote}")
        server.wait_until(lambda: listens(remote))
        eal = [*self._memory, "-m", str(self._megabytes()), "--no-pci"]
        extra = shlex.join([*eal, "--no-telemetry", *self.options.eal])
        if self.options.plugin:
            library = self.options.library or build.build()
            extra = install.eal_arguments(library, extra)
            leave.write(self.apps, leave.present(library.parent / build.MODULES))
        settings = {
            "dpdk-init": "true",
            "dpdk-extra": extra,
            "per-port-memory": "true",
            "pmd-cpu-mask": hex(sum(1 << core for core in self.poll_cores)),
            "pmd-maxsleep": "0" if self.options.busy else "500",
        }
        if tso := bool(self.options.tso_ports):
            settings["userspace-tso-enable"] = "true"
        ring = install.port_commands(BRIDGE, self.options.mtu, tso=tso)
        self.switch.vsctl(
            *("--no-wait", "init", "--", "set", "Open_vSwitch", "."),
            *(f"other_config:{key}={json.dumps(value)}" for key, value in settings.items()),
            *("--", "add-br", BRIDGE, "--", "set", "Bridge", BRIDGE),
            *("datapath_type=netdev", "fail_mode=secure"),
            *(ring if self.options.plugin else ()),
        )
        self._start_switch()

    def _megabytes(self) -> int:
        pools = (self.options.ports + 1) * _BUFFERS_A_PORT * (self.options.mtu + _BUFFER_OVERHEAD)
        return max(2048, 512 + pools // 2**20)

    def _start_switch(self) -> None:
        self.daemon = self._spawn(
            self._program,
            f"unix:{self.folder}/db.sock",
            f"--pidfile={self.folder}/ovs-vswitchd.pid",
        )
        self.daemon.wait_until(lambda: listens(self.folder / f"{BRIDGE}.mgmt"))
        self.switch.ofctl("dump-aggregate")

    def _spawn(self, program: str, *arguments: str | Path) -> Daemon:
        extra = self.options.environment if program == self._program else {}
        return self.namespace.spawn(
            *(program, *arguments, "-vsyslog:off", "-vconsole:info"),
            log=self.folder / f"{Path(program).name}.log",
            env={**self._environment, **extra},
        )


@contextmanager
def vswitch(options: SwitchOptions | None = None) -> Iterator[VSwitch]:
    with lifetime() as stack:
        folder = stack.enter_context(scratch_folder())
        namespace = stack.enter_context(Namespace("switch"))
        for program in ("ip", "ethtool", "ovsdb-server", "ovs-vsctl"):
            require(program)
        made = VSwitch(folder, namespace, options or SwitchOptions())
        made._start()
        yield made
