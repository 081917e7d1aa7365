"""What a VNF profile may say, and the reading of one to see that it is sound."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.function import Mode
from sfc_nfp.chain import Chain, Conntrack
from sfc_nfp.neutron import translation
from sfc_nfp.neutron.description import Group, Network, Pair, Port, PortChain, Profile

SETTINGS = (
    *translation.FILE_KEYS,
    *("vars", "reads", "writes", "drops", "stateful", "answers", "watches", "mode", "interfaces"),
    *("best_effort", "max_lag", "on_failure", "conntrack"),
    *("service_rate", "latency", "workers", "variability"),
)
"""A new key of the chain file stays out of the API until it is listed here."""
LOCAL_KEYS = ("log", "lab", "refresh")
"""These name a path or a command."""

STAND_IN = Port("", "02:00:00:00:00:01", Network(""), ("192.0.2.1/24", "2001:db8::1/64"))
"""For the port that a group may not have yet."""

_NAME = "function"


@dataclass(frozen=True, slots=True)
class Limits:
    """Of what one function may take from a switch that it shares."""

    connections: int
    max_lag: int


def check_settings(settings: Mapping[str, Any], files: Mapping[str, str]) -> dict[str, Any]:
    """The settings, with a list under each key that names files."""
    for key in settings:
        if key in LOCAL_KEYS:
            raise InputError(f"{key}: a key that names a command or a path is never accepted")
        if key not in SETTINGS:
            raise InputError(f"unknown setting {key[:60]!r}; there are {', '.join(SETTINGS)}")
    checked = dict(settings)
    for key in settings.keys() & translation.FILE_KEYS:
        checked[key] = settings[key] if isinstance(settings[key], list) else [settings[key]]
        for name in checked[key]:
            if not isinstance(name, str) or name not in files:
                raise InputError(f"{key}: {str(name)[:80]!r} is not among the profile's files")
    return checked


def load(profile: Profile, tap: bool) -> Chain:
    """As a chain of one function, with files in errors named as in the profile."""
    group = Group("", _NAME, (Pair("", STAND_IN, STAND_IN),), profile, tap)
    try:
        return translation.load(PortChain("", "chain", "", 1, (), (group,)))
    except InputError as error:
        raise _as_uploaded(error) from None


def read(profile: Profile, tap: bool, limits: Limits) -> None:
    """Raise InputError at its first fault. This parses the rule files: confine it."""
    chain = load(profile, tap)
    [function] = chain.policy.functions
    if tap and profile.settings.get("mode", "tap") != "tap":
        raise InputError("mode: the port pair group is tap_enabled, so it can only be tap")
    if function.mode is Mode.TAP and not tap:
        raise InputError("mode: the port pair group is not tap_enabled")
    if "max_lag" in profile.settings and function.max_lag > limits.max_lag:
        raise InputError(f"max_lag: this cloud allows at most {limits.max_lag}")
    size = chain.deployments[_NAME].conntrack.size
    if size != Conntrack().size and size > limits.connections:
        raise InputError(f"conntrack.size: this cloud allows at most {limits.connections}")


def _as_uploaded(error: InputError) -> InputError:
    folder = f"{translation.ROOT / _NAME}/"
    cause = error.cause.replace(folder, "")
    if not error.origin or error.origin.file == str(translation.PATH):
        return InputError(cause)
    return InputError(cause, Origin(error.origin.file.removeprefix(folder), error.origin.line))
