"""Reads a chain file into a `Chain`. Whatever is not understood is an error with its line."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nfp_analyzer import source
from nfp_analyzer.errors import Origin
from nfp_analyzer.function import Function
from nfp_analyzer.graph import EGRESS, INGRESS
from nfp_analyzer.plan import Move, Policy
from sfc_nfp import kinds
from sfc_nfp.chain import Chain, Deployment, Ports
from sfc_nfp.chainfile import document
from sfc_nfp.chainfile.edges import read_graph
from sfc_nfp.chainfile.functions import NAME_LENGTH, read_function
from sfc_nfp.chainfile.scale import refuse_steered
from sfc_nfp.chainfile.traffic import read_matches
from sfc_nfp.chainfile.wiring import read_ports

MAX_FUNCTIONS = 16
_BATCH = 25
MAX_GRAPH_FUNCTIONS = 1024
_TENANT_LENGTH = 64

KEYS = (
    *("name", "classifier", "ports", "functions", "symmetric"),
    *("moves", "speculate", "reorder", "shadow", "arrival_rate", "recirculations"),
    *("edges", "ends", "tenant"),
)


def load(
    path: Path, *, files: source.Files | None = None, replaced: Mapping[Path, bytes] | None = None
) -> Chain:
    """From the disk, or from `files` alone. Either way, `replaced` has the last word."""
    with source.reading(files, replaced) as reading:
        refuse_steered(chain := _read(path))
        return replace(chain, files=reading.files())


def load_all(paths: Sequence[Path]) -> list[Chain]:
    """Many are read on every core. It forks, so call it before any thread starts."""
    if len(paths) < 2 * _BATCH:
        return [load(path) for path in paths]
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    workers = min(os.process_cpu_count() or 1, len(paths) // _BATCH)
    with ProcessPoolExecutor(workers, get_context("fork")) as pool:
        return list(pool.map(load, paths, chunksize=_BATCH))


def _read(path: Path) -> Chain:
    value = document.read(path)
    if value.is_mapping and value.entries().keys() & {"policy", "placement"}:
        from sfc_nfp.hosts import saved

        return saved.read(value, lambda each: _policy(document.read(each), each))
    return _policy(value, path)


def _policy(value: document.Value, path: Path) -> Chain:
    if not (value.is_mapping and "pipelets" in value.entries()):
        return _chain(value, path)
    from sfc_nfp.chainfile.pipelets import read_pipelets

    merged = read_pipelets(value, path, lambda each: _chain(document.read(each), each))
    ends = [(port, merged.origin) for port in merged.ends.values()]
    _refuse_shared_ports(merged.policy.functions, merged.deployments.values(), ends)
    return merged


def _chain(value: document.Value, path: Path) -> Chain:
    keys = value.mapping(KEYS, required=("name", "functions"))
    name = keys["name"].name(NAME_LENGTH)
    classifier = read_matches(keys["classifier"]) if "classifier" in keys else ({},)
    symmetric = "symmetric" not in keys or keys["symmetric"].boolean()
    moves = _moves(keys["moves"]) if "moves" in keys else frozenset(Move)
    speculate = "speculate" in keys and keys["speculate"].boolean()
    reorder = "reorder" in keys and keys["reorder"].boolean()
    shadow = "shadow" in keys and keys["shadow"].boolean()
    spent = keys["recirculations"].integer(0, 3) if "recirculations" in keys else 0
    ports = read_ports(keys["ports"]) if "ports" in keys else None

    if not keys["functions"].is_list:
        raise keys["functions"].expected("a list, with '- ' before each function")
    entries = keys["functions"].items()
    noun, most = ("graph", MAX_GRAPH_FUNCTIONS) if "edges" in keys else ("chain", MAX_FUNCTIONS)
    if len(entries) > most:
        raise entries[most].error(f"a {noun} has at most {most}")
    read = [read_function(entry, path.parent) for entry in entries]
    functions = tuple(function for function, _ in read)
    document.refuse_repeats("function name", ((each.name, each.origin) for each in functions))
    policy = Policy(
        name, functions, classifier, symmetric, moves, speculate, reorder, shadow, spent
    )
    if "tenant" in keys:
        policy = replace(policy, tenant=keys["tenant"].name(_TENANT_LENGTH))
    policy, further = read_graph(keys, policy)
    for function in (each for each in functions if each.native):
        if check := getattr(kinds.load(function.kind), "check", None):
            check(function, policy)
    _refuse_shared_ports(functions, (its for _, its in read), [*_uses(ports), *further.values()])
    ends = {end: port for end, (port, _) in further.items()}
    if policy.graph and ports and ports.egress:
        ends |= {INGRESS: ports.ingress, EGRESS: ports.egress}
    return Chain(
        origin=Origin(str(path)),
        policy=policy,
        ports=ports,
        deployments={function.name: deployment for function, deployment in read},
        arrival_rate=(
            keys["arrival_rate"].number(1, 1e12, "packets per second")
            if "arrival_rate" in keys
            else None
        ),
        ends=ends,
    )


def _moves(value: document.Value) -> frozenset[Move]:
    known = [move.value for move in Move]
    return frozenset(Move(item.choice(known)) for item in value.items())


def _uses(ports: Ports | None) -> list[tuple[str, Origin]]:
    return [(each, ports.origin) for each in ports.names] if ports else []


def _refuse_shared_ports(
    functions: Iterable[Function], deployments: Iterable[Deployment], ends: list[tuple[str, Origin]]
) -> None:
    inner = (use for its in deployments for each in its.instances for use in _uses(each.ports))
    redirects = {f.native.redirect: f.origin for f in functions if f.native and f.native.redirect}
    document.refuse_repeats("port", [*ends, *inner, *redirects.items()])
