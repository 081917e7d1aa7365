"""The [sfc_nfp] group of oslo.config: where the switch is, and what the planner knows of it."""

import argparse
import math
import os
from dataclasses import dataclass, field
from pathlib import Path

from oslo_config import cfg, types

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.plan import Host
from sfc_nfp.plugin import leave

PROJECT = "sfc-nfp"
GROUP = "sfc_nfp"

_BRIDGE_NAME = r"\A[A-Za-z0-9_][A-Za-z0-9_.-]{0,14}\Z"
_SYSTEM_RUNDIR = "/var/run/openvswitch"


@dataclass(frozen=True, slots=True)
class Settings:
    bridge: str
    ovs_rundir: Path
    ovs_timeout: int
    hop_cost: float
    join_cost: float
    shared_cores: bool
    state_path: Path
    core_budget: int
    watcher_cpu: float
    probe_interval: float
    probe_misses: int
    metrics_port: int
    backend: str
    plugin_packet_rate: int
    odl_url: str
    odl_username: str
    odl_password: str = field(repr=False)
    odl_ca_file: str
    odl_switch: str
    odl_controller: str

    def host(self, *, plugin: bool = True) -> Host:
        return Host(
            plugin=plugin,
            hop_cost=self.hop_cost,
            join_cost=self.join_cost,
            shared_cores=self.shared_cores,
            core_budget=self.core_budget,
            watcher_cpu=self.watcher_cpu,
            modules=frozenset(leave.allowed(leave.default_folder())),
        )


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """The `oslo.config.opts` entry point."""
    host = Host()
    options = [
        cfg.StrOpt(
            "bridge",
            default="br-nfp",
            regex=_BRIDGE_NAME,
            help="The bridge that holds the chains. Nothing else may write its flows.",
        ),
        cfg.StrOpt(
            "ovs_rundir",
            sample_default=_SYSTEM_RUNDIR,
            help=f"The folder of the switch's sockets. Default: $OVS_RUNDIR, or {_SYSTEM_RUNDIR}.",
        ),
        cfg.IntOpt(
            "ovs_timeout",
            default=30,
            min=1,
            max=3600,
            help="Seconds to wait for the switch to answer one request.",
        ),
        cfg.Opt(
            "hop_cost",
            type=types.Float(min=0, max=1),
            default=host.hop_cost,
            help="Seconds that a trip from the switch to a function and back takes.",
        ),
        cfg.Opt(
            "join_cost",
            type=types.Float(min=0, max=1),
            default=host.join_cost,
            help="Seconds that a join adds for each of its branches.",
        ),
        cfg.BoolOpt(
            "shared_cores",
            default=host.shared_cores,
            help="The functions compete for one core, so only their waiting can overlap.",
        ),
        cfg.StrOpt(
            "state_path",
            default="/var/lib/sfc-nfp",
            help="The folder that keeps each chain's history.",
        ),
        cfg.IntOpt(
            "core_budget",
            default=0,
            min=0,
            help="How many cores the switch may poll on. 0: those that it has now.",
        ),
        cfg.Opt(
            "watcher_cpu",
            type=types.Float(min=0.05, max=1),
            default=host.watcher_cpu,
            help="The share of a core above which a shadow's watcher samples less. "
            "In Neutron's agent the default is 0.25.",
        ),
        cfg.Opt(
            "probe_interval",
            type=types.Float(min=0.01, max=60),
            default=0.05,
            help="Seconds between the supervisor's health probes.",
        ),
        cfg.IntOpt(
            "probe_misses",
            default=5,
            min=2,
            max=1000,
            help="How many probes in a row an instance may miss before it counts as down.",
        ),
        cfg.PortOpt(
            "metrics_port",
            default=9476,
            help="The loopback port of the supervisor's Prometheus metrics. 0: any free one.",
        ),
        cfg.StrOpt(
            "backend",
            default="direct",
            choices=("direct", "odl"),
            help="In OpenStack, who writes the chains' programs: each agent, or OpenDaylight.",
        ),
        cfg.IntOpt(
            "plugin_packet_rate",
            default=1_000_000,
            min=0,
            max=1_000_000_000,
            help="In OpenStack, the packets a second that a project may send into the chains that "
            "use a host's plug-in, counting those that its functions return. 0: no limit.",
        ),
        cfg.StrOpt("odl_url", default="", help="OpenDaylight, for `backend = odl`."),
        cfg.StrOpt("odl_username", default="admin", help="Its RESTCONF user."),
        cfg.StrOpt("odl_password", default="", secret=True, help="That user's password."),
        cfg.StrOpt(
            "odl_ca_file",
            default="",
            help="The authority that has signed its certificate, in PEM. Default: the system's.",
        ),
        cfg.StrOpt(
            "odl_switch",
            default="",
            regex=r"\A(\w[\w.-]{0,254})?\Z",
            help="What OpenDaylight calls this bridge. Default: the host's name.",
        ),
        cfg.StrOpt(
            "odl_controller",
            default="",
            help="Its OpenFlow port as a controller's target, such as ssl:192.0.2.1:6653. "
            "Default: the URL's host, with the port that OpenDaylight names.",
        ),
    ]
    return [(GROUP, options)]


def load(args: argparse.Namespace) -> Settings:
    """A command's `--bridge` wins over the environment, and that over the files."""
    conf = cfg.ConfigOpts()
    for group, options in list_opts():
        conf.register_opts(options, group)
    files = [f"--config-file={path}" for path in getattr(args, "config_file", None) or ()]
    try:
        conf(files, project=PROJECT, prog=PROJECT)
    except cfg.Error as error:
        raise InputError(str(error)) from error
    except UnicodeDecodeError as error:
        raise InputError("a settings file is not UTF-8 text") from error
    if (bridge := getattr(args, "bridge", None)) is not None:
        try:
            conf.set_override("bridge", bridge, GROUP)
        except ValueError as error:
            raise InputError(
                f"{bridge!r} is not a bridge name: use up to 15 letters, digits, '_', '.' and '-'"
            ) from error
    return read(conf)


def read(conf: cfg.ConfigOpts) -> Settings:
    """From options that have been registered and parsed."""
    try:
        values = dict(conf[GROUP])
    except cfg.Error as error:
        raise InputError(str(error), Origin(f"[{GROUP}]")) from error
    rundir = values.pop("ovs_rundir") or os.environ.get("OVS_RUNDIR") or _SYSTEM_RUNDIR
    for name, value in values.items():
        if value is None or (isinstance(value, float) and math.isnan(value)):
            raise InputError(f"{name} needs a value", Origin(f"[{GROUP}]"))
    return Settings(ovs_rundir=Path(rundir), state_path=Path(values.pop("state_path")), **values)
