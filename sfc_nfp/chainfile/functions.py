"""One entry of `functions`, with its rule files read."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from nfp_analyzer import formats, source
from nfp_analyzer.errors import InputError
from nfp_analyzer.footprint import ROLES
from nfp_analyzer.function import DEFAULT_MAX_LAG, Function, Mode, Sides
from sfc_nfp import kinds
from sfc_nfp.chain import Conntrack, Deployment, Refresh
from sfc_nfp.chainfile.document import Value
from sfc_nfp.chainfile.edges import read_host, read_outputs
from sfc_nfp.chainfile.native import read_native
from sfc_nfp.chainfile.scale import read_scale, refuse_changing_macs
from sfc_nfp.chainfile.traffic import FOOTPRINT_KEYS, read_footprint, read_matches
from sfc_nfp.chainfile.wiring import read_instances, read_sides
from sfc_nfp.openflow.timeouts import TIMEOUTS

NAME_LENGTH = 32
MAX_LAG = 32_768
MAX_RULE_FILES = 256

KEYS = (
    *("name", "kind", "rules", "config", "ipsets", "vars", *FOOTPRINT_KEYS, "watches"),
    *("mode", "interfaces", "ports", "instances", "authoritative", "best_effort", "max_lag"),
    *("service_rate", "latency", "log", "conntrack", "lab", "refresh", "on_failure"),
    *("workers", "variability", "scale", "readdressed", "spread_by", "outputs", "host", "params"),
    "split_limits",
)
_SPREAD_FIELDS = [f"{at}_{end}" for at in ("eth", "ip", "tcp", "udp") for end in ("src", "dst")]
_ROUTED_KINDS = (
    *("iptables", "nftables", "nginx", "haproxy", "openvpn"),
    *("nat", "firewall", "proxy", "load-balancer", "vpn"),
)


def read_function(value: Value, folder: Path) -> tuple[Function, Deployment]:
    keys = value.mapping(KEYS, required=("name",))
    name = keys["name"].name(NAME_LENGTH)
    known = dict.fromkeys((*formats.KINDS, *ROLES, *kinds.names()))
    kind = keys["kind"].choice(known) if "kind" in keys else "opaque"
    # `dpi` is a role too.
    if kind in kinds.names() and (kind not in ROLES or "params" in keys):
        bare = Function(name, value.origin, kind, Mode.BRIDGED, "", host=read_host(keys))
        table = _conntrack(keys["conntrack"]) if "conntrack" in keys else Conntrack()
        return read_native(bare, Deployment(conntrack=table), keys, folder)
    if "params" in keys:
        raise keys["params"].error(f"only these kinds have them: {', '.join(kinds.names())}")
    mode = Mode.ROUTED if kind in _ROUTED_KINDS else Mode.BRIDGED
    if "mode" in keys:
        mode = Mode(keys["mode"].choice([each.value for each in Mode]))
    sides = read_sides(keys["interfaces"]) if "interfaces" in keys else Sides()
    paths = _rule_files(value, keys, kind, folder)
    ipsets = _ipset_files(keys["ipsets"], kind, folder) if "ipsets" in keys else ()
    outputs = read_outputs(keys["outputs"]) if "outputs" in keys else ()
    deployment = Deployment(
        instances=read_instances(keys, tap=mode is Mode.TAP, outputs=outputs),
        rules=tuple(path.absolute() for path in paths),
        variables=_variables(keys["vars"], kind) if "vars" in keys else {},
        conntrack=_conntrack(keys["conntrack"]) if "conntrack" in keys else Conntrack(),
        log=(folder / keys["log"].text()).absolute() if "log" in keys else None,
        lab_command=_lab_command(keys["lab"]) if "lab" in keys else None,
        ipsets=tuple(path.absolute() for path in ipsets),
        refresh=_refresh(keys["refresh"], kind) if "refresh" in keys else None,
        workers=keys["workers"].integer(1, 1024) if "workers" in keys else 1,
        variability=(
            keys["variability"].number(0, 1000, "squared means") if "variability" in keys else 1.0
        ),
    )
    if "scale" in keys:
        deployment = replace(deployment, scale=read_scale(keys, len(deployment.instances)))

    behaviour = None
    if paths:
        with source.listing_reads() as sources:
            behaviour = formats.read(
                kind, paths, sides=sides, mode=mode, variables=deployment.variables, ipsets=ipsets
            )
        deployment = replace(deployment, sources=tuple(sources))
    role = behaviour.role if behaviour else kind
    declared = read_footprint(keys, ROLES[role])
    if mode is Mode.TAP and not (declared or ROLES[role]).only_reads:
        raise keys["mode"].error(
            f"only a function that only reads can be a tap, and {name} may drop, write or answer"
        )

    function = Function(
        name=name,
        origin=value.origin,
        kind=kind,
        mode=mode,
        role=role,
        behaviour=behaviour,
        declared=declared,
        watches=read_matches(keys["watches"]) if "watches" in keys else None,
        sides=sides,
        instances=len(deployment.instances),
        authoritative="authoritative" in keys and keys["authoritative"].boolean(),
        logs=deployment.log is not None,
        refreshed=deployment.refresh is not None,
        readdressed="readdressed" in keys and keys["readdressed"].boolean(),
        spread_by=tuple(
            each.choice(_SPREAD_FIELDS)
            for each in (keys["spread_by"].items() if "spread_by" in keys else ())
        ),
        bypass="on_failure" in keys and keys["on_failure"].choice(("drop", "bypass")) == "bypass",
        best_effort="best_effort" in keys and keys["best_effort"].boolean(),
        split_limits="split_limits" in keys and keys["split_limits"].boolean(),
        max_lag=keys["max_lag"].integer(0, MAX_LAG) if "max_lag" in keys else DEFAULT_MAX_LAG,
        latency=keys["latency"].number(0, 1, "seconds") if "latency" in keys else None,
        service_rate=(
            keys["service_rate"].number(1, 1e12, "packets per second")
            if "service_rate" in keys
            else None
        ),
        outputs=outputs,
        host=read_host(keys),
    )
    if function.bypass and mode is Mode.ROUTED:
        raise keys["on_failure"].error(
            f"{name} is routed: its neighbours send frames to its MAC, so nothing past it would "
            "take them; give it a standby instance"
        )
    if deployment.scale:
        refuse_changing_macs(keys["scale"], function)
    return function, deployment


def _rule_files(
    function: Value, keys: Mapping[str, Value], kind: str, folder: Path
) -> tuple[Path, ...]:
    if "config" in keys:
        if kind != "snort":
            raise keys["config"].error(f"only snort has one; give {kind}'s files under `rules`")
        given = (keys[key] for key in ("config", "rules") if key in keys)
        if paths := tuple(path for each in given for path in _files(each, folder)):
            return paths
    if kind in ROLES:
        if "rules" in keys:
            languages = " or ".join(formats.KINDS)
            raise keys["rules"].error(f"set `kind` to their language, {languages}; it is {kind}")
        return ()
    if "rules" not in keys or not keys["rules"].items():
        raise InputError(
            f"a function of kind {kind} needs `rules`; without any, make its kind a role",
            function.origin,
        )
    return _files(keys["rules"], folder)


def _ipset_files(value: Value, kind: str, folder: Path) -> tuple[Path, ...]:
    if kind != "iptables":
        raise value.error(f"only iptables rules use ipsets, and this function's kind is {kind}")
    return _files(value, folder)


def _files(value: Value, folder: Path) -> tuple[Path, ...]:
    items = value.items()
    if len(items) > MAX_RULE_FILES:
        raise value.error(f"at most {MAX_RULE_FILES} files")
    paths: list[Path] = []
    for item in items:
        path = folder / item.matching(r"[^\0\n]+", "a path")
        try:
            source.require(path)
        except OSError as error:
            raise item.error(f"{path}: {error.strerror}") from error
        if path in paths:
            raise item.error(f"{path} is listed twice")
        paths.append(path)
    return tuple(paths)


def _variables(value: Value, kind: str) -> dict[str, str]:
    if kind != "snort":
        raise value.error(f"only snort rules have variables, and this function's kind is {kind}")
    for name, entry in value.entries().items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InputError(
                f"{name!r} is not a variable's name: use letters, digits and '_', with no '$'",
                entry.key_origin,
            )
    return {name: _variable(entry) for name, entry in value.entries().items()}


def _variable(value: Value) -> str:
    """Without quotes, Snort's list syntax is read by YAML as a list of its own."""
    if value.is_list:
        return f"[{','.join(map(_variable, value.items()))}]"
    return value.matching(r"[\w$!.:/,\[\] ()-]+", "addresses, ports or other variables")


def _conntrack(value: Value) -> Conntrack:
    keys = value.mapping(("size", "timeouts"), later=("helpers",))
    timeouts = keys["timeouts"].mapping(TIMEOUTS) if "timeouts" in keys else {}
    return Conntrack(
        size=keys["size"].integer(1, 2**31 - 1) if "size" in keys else Conntrack().size,
        timeouts={name: seconds.integer(1, 2**31 - 1) for name, seconds in timeouts.items()},
    )


def _refresh(value: Value, kind: str) -> Refresh:
    if kind in ROLES:
        raise value.error(f"a function of kind {kind} has no rules to reread")
    keys = value.mapping(("command", "every", "max_age"), required=("command",))
    every = keys["every"].number(0.1, 3600, "seconds") if "every" in keys else 5.0
    # The switch times a flow out in whole seconds, and in 16 bits.
    max_age = keys["max_age"].integer(1, 65_535) if "max_age" in keys else math.ceil(3 * every)
    if max_age <= every:
        raise keys["max_age"].error(f"it must be longer than `every`, which is {every:g}")
    return Refresh(keys["command"].command(), every, max_age)


def _lab_command(value: Value) -> tuple[str, ...]:
    return value.mapping(("command",), required=("command",))["command"].command()
