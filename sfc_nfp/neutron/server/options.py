"""The server's settings, which are read from neutron.conf."""

from oslo_config import cfg, types

from sfc_nfp import kinds, settings
from sfc_nfp.remote.keys import Limits


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """The `oslo.config.opts` entry point."""
    limits = (
        ("profile_max_size", 16, "MiB of rule files in one VNF profile."),
        ("profile_checks", 2, "How many of a project's VNF profiles a controller reads at once."),
        ("profile_check_seconds", 30, "Seconds in which a VNF profile's rule files must be read."),
        ("profile_check_memory", 1024, "MiB of memory in which they must be read."),
        ("profile_max_connections", 262_144, "The largest conntrack.size of a function."),
        ("profile_max_lag", 1024, "The largest max_lag of a function."),
        ("profile_max_memory", 256, "The largest memory_mib of a function inside the switch."),
    )
    allowed = cfg.ListOpt(
        "in_switch_kinds",
        default=[],
        item_type=types.String(choices=kinds.names()),
        help="The kinds of function that projects may run inside the switches that they share.",
    )
    quota = cfg.IntOpt(
        "quota_vnf_profile",
        default=10,
        help="How many VNF profiles a project may have. A negative value means no limit.",
    )
    numbers = [cfg.IntOpt(name, default=most, min=1, help=text) for name, most, text in limits]
    return [(settings.GROUP, [*numbers, allowed]), ("QUOTAS", [quota])]


def register() -> None:
    for group, options in (*list_opts(), *settings.list_opts()):
        cfg.CONF.register_opts(options, group)


def uses_odl() -> bool:
    return cfg.CONF.sfc_nfp.backend == "odl"


def limits() -> Limits:
    given = cfg.CONF.sfc_nfp
    return Limits(given.profile_max_connections, given.profile_max_lag, given.profile_max_memory)
