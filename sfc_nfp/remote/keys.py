"""What a function may say when it comes from someone who has no account on the host."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nfp_analyzer.errors import InputError
from nfp_analyzer.function import DEFAULT_MAX_LAG
from nfp_analyzer.native import DEFAULT_MEMORY_MIB
from sfc_nfp.chain import Chain, Conntrack
from sfc_nfp.chainfile.document import MAX_DEPTH
from sfc_nfp.remote.bundle import FILE_KEYS, renamed

MAX_SETTINGS = 1 << 16
"""Characters, as JSON."""
SETTINGS = (
    *FILE_KEYS,
    *("vars", "reads", "writes", "drops", "stateful", "answers", "watches", "mode", "interfaces"),
    *("best_effort", "split_limits", "max_lag", "on_failure", "conntrack"),
    *("service_rate", "latency", "workers", "variability", "params"),
)
"""A new key of the chain file stays out of the APIs until it is listed here."""
LOCAL_KEYS = ("log", "lab", "refresh", "scale")
"""These name a path or a command."""
PLACING_KEYS = ("name", "ports", "instances")
"""Each front end has its own way to say these, as it has for `kind` and `authoritative`."""
WIRING_KEYS = ("readdressed", "spread_by")
"""Neutron sets these itself."""


@dataclass(frozen=True, slots=True)
class Limits:
    """Of what one function may take from a switch that it shares."""

    connections: int
    max_lag: int
    memory_mib: int = DEFAULT_MEMORY_MIB
    """Of each state of a function inside the switch."""


def check_settings(settings: Mapping[str, Any], files: Mapping[str, str]) -> dict[str, Any]:
    """The settings, with a list under each key that names files."""
    for key in settings:
        if key in LOCAL_KEYS:
            raise InputError(f"{key}: a key that names a command or a path is never accepted")
        if key not in SETTINGS:
            raise InputError(f"unknown setting {key[:60]!r}; there are {', '.join(SETTINGS)}")
    _check_size(settings)
    if not isinstance(settings.get("interfaces", {}), dict):
        raise InputError("interfaces: expected a mapping with ingress, egress")

    def known(name: object) -> object:
        if not isinstance(name, str) or name not in files:
            raise InputError(f"{str(name)[:80]!r} is not among the function's files")
        return name

    lone = (key for key in FILE_KEYS if not isinstance(settings.get(key, []), list))
    return renamed({**settings, **{key: [settings[key]] for key in lone}}, known)


def _check_size(settings: Mapping[str, Any]) -> None:
    level = list(settings.values())
    for _ in range(MAX_DEPTH):
        nested = (each for each in level if isinstance(each, dict | list))
        level = [
            item for each in nested for item in (each.values() if isinstance(each, dict) else each)
        ]
    if level:
        raise InputError(f"the settings are nested more than {MAX_DEPTH} deep")
    try:
        size = len(json.dumps(settings, allow_nan=False))
    except ValueError:
        raise InputError("the settings hold a number that is not finite") from None
    if size > MAX_SETTINGS:
        raise InputError(f"the settings take more than {MAX_SETTINGS} characters")


def check_share(chain: Chain, limits: Limits) -> None:
    """A default max_lag or conntrack.size is never refused: see `within`."""
    for function in chain.policy.functions:
        if function.max_lag != DEFAULT_MAX_LAG and function.max_lag > limits.max_lag:
            raise InputError(f"max_lag: the operator allows at most {limits.max_lag}")
        size = chain.deployments[function.name].conntrack.size
        if size != Conntrack().size and size > limits.connections:
            raise InputError(f"conntrack.size: the operator allows at most {limits.connections}")
        if function.native and function.native.memory_mib > limits.memory_mib:
            raise InputError(f"memory_mib: the operator allows at most {limits.memory_mib}")


def within(settings: Mapping[str, Any], limits: Limits) -> dict[str, Any]:
    """Checked settings, with the limit in place of each default or older value that passes it."""
    lowered = dict(settings)
    if "params" not in settings and int(settings.get("max_lag", DEFAULT_MAX_LAG)) > limits.max_lag:
        lowered["max_lag"] = limits.max_lag
    table = settings.get("conntrack", {})
    if int(table.get("size", Conntrack().size)) > limits.connections:
        lowered["conntrack"] = table | {"size": limits.connections}
    return lowered
