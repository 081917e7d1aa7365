"""A placement on disk. Its files load as chains, so every command takes them.

`placement.yaml` names the policy and says where everything is. Each `host-NAME.yaml` names that
file and one host, and stands for that host's part.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from nfp_analyzer import source
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.pipelet import alone
from sfc_nfp.chain import Chain, Placement
from sfc_nfp.chainfile import document
from sfc_nfp.chainfile.document import Value
from sfc_nfp.chainfile.wiring import MAX_INSTANCES
from sfc_nfp.hosts import copies, parts
from sfc_nfp.hosts.inventory import NAME_LENGTH, read_address, read_mtu, refuse_unreachable

FILE = "placement.yaml"
_KEYS = ("policy", "hosts", "ends", "functions")
_AGAIN = "run `sfc-nfp place` again"


@dataclass(frozen=True, slots=True)
class Saved:
    keys: Mapping[str, Value]
    addresses: Mapping[str, str]
    ends: Mapping[str, str]
    functions: Mapping[str, Mapping[str, str]]
    """The host of each instance."""

    def hosts_by_item(self) -> dict[tuple[str | None, str], str]:
        """By function, or None for an end, and name."""
        groups = ((None, self.ends), *self.functions.items())
        return {(of, name): host for of, its in groups for name, host in its.items()}


def earlier(folder: Path) -> Saved | None:
    if not (folder / FILE).exists():
        return None
    with source.reading():
        return _saved(document.read(folder / FILE, "placement"))


def read(top: Value, read_policy: Callable[[Path], Chain]) -> Chain:
    """From either kind of file, inside `source.reading`."""
    origin = Origin(top.origin.file)
    if "placement" not in top.entries():
        return replace(_whole(_saved(top), read_policy), origin=origin)
    keys = top.mapping(("placement", "host"), required=("placement", "host"))
    saved = _saved(document.read(_path(keys["placement"]), "placement"))
    host = keys["host"].name(NAME_LENGTH)
    if host not in saved.hosts_by_item().values():
        raise keys["host"].error(f"nothing is placed on {host}; `delete` the chain there")
    return replace(parts.split(_whole(saved, read_policy))[host], origin=origin)


def write(folder: Path, chain: Chain) -> list[Path]:
    """The hosts' files. Each file is replaced whole, since a supervisor may be watching it."""
    assert chain.placement, "only a placed chain is saved"
    placement = chain.placement
    folder.mkdir(parents=True, exist_ok=True)
    functions = {
        name: dict(zip(copies.names(name, chain.deployments[name].instances), hosts, strict=True))
        for name, hosts in placement.instances.items()
    }
    whole = {
        "policy": os.path.relpath(Path(chain.origin.file).resolve(), folder.resolve()),
        "mtu": placement.mtu,
        "hosts": dict(placement.addresses),
        "ends": dict(placement.ends),
        "functions": functions,
    }
    own = {folder / f"host-{h}.yaml": {"placement": FILE, "host": h} for h in placement.addresses}
    for path, content in (*own.items(), (folder / FILE, whole)):
        draft = path.with_name(f".{path.name}.new")
        draft.write_text(yaml.safe_dump(content, sort_keys=False))
        draft.replace(path)
    return list(own)


def _path(value: Value) -> Path:
    path = Path(value.origin.file).parent / value.matching(r"[^\0\n]+", "a path")
    try:
        source.require(path)
    except OSError as error:
        raise value.error(f"{path}: {error.strerror}") from error
    return path


def _saved(top: Value) -> Saved:
    keys = top.mapping((*_KEYS, "mtu"), required=_KEYS)
    listed = keys["hosts"].entries()
    addresses = {
        replace(value, content=name, key="hosts").name(NAME_LENGTH): read_address(value)
        for name, value in listed.items()
    }
    if not addresses:
        raise keys["hosts"].expected("the address of each host")
    refuse_unreachable([(addresses[name], each.origin) for name, each in listed.items()])

    def hosts(value: Value) -> dict[str, str]:
        return {name: each.choice(addresses) for name, each in value.entries().items()}

    functions = {name: hosts(each) for name, each in keys["functions"].entries().items()}
    return Saved(keys, addresses, hosts(keys["ends"]), functions)


def _whole(saved: Saved, read_policy: Callable[[Path], Chain]) -> Chain:
    chain = read_policy(_path(saved.keys["policy"]))
    graph = chain.policy.shape
    _same_names(saved.keys["ends"], "end", [*graph.end])
    _same_names(saved.keys["functions"], "function", [*chain.deployments])
    deployments, instances = {}, {}
    for function in chain.policy.functions:
        name, hosts = function.name, saved.functions[function.name]
        value = saved.keys["functions"].entries()[name]
        most = 1 if alone(function, graph) else MAX_INSTANCES
        if len(hosts) > most:
            raise value.error(f"it has at most {most} instance(s)")
        deployments[name] = copies.numbered(chain.deployments[name], len(hosts))
        names = copies.names(name, deployments[name].instances)
        _same_names(value, "instance", names)
        instances[name] = tuple(hosts[each] for each in names)
    tied = [(each.name, each.host, saved.ends[each.name]) for each in graph.ends]
    tied += [(each.name, each.host, instances[each.name][0]) for each in chain.policy.functions]
    for name, wanted, host in tied:
        if wanted not in (None, host):
            cause = f"the policy has {name} on host {wanted}, not {host}; {_AGAIN}"
            raise InputError(cause, saved.keys["policy"].origin)
    placement = Placement(saved.addresses, saved.ends, instances, read_mtu(saved.keys))
    return replace(chain.having(deployments), placement=placement)


def _same_names(value: Value, noun: str, wanted: list[str]) -> None:
    given = value.entries()
    for name in (each for each in wanted if each not in given):
        raise value.error(f"the {noun} {name} has no host; {_AGAIN}")
    for name in (each for each in given if each not in wanted):
        raise InputError(f"the policy has no {noun} {name!r}; {_AGAIN}", given[name].key_origin)
