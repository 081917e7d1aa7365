"""Reads a chain file into a `Chain`. Whatever is not understood is an error with its line."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from nfp_analyzer import source
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.plan import Move, Policy
from sfc_nfp.chain import Chain
from sfc_nfp.chainfile import document
from sfc_nfp.chainfile.functions import NAME_LENGTH, read_function
from sfc_nfp.chainfile.traffic import read_matches
from sfc_nfp.chainfile.wiring import read_ports

MAX_FUNCTIONS = 16

KEYS = (
    *("name", "classifier", "ports", "functions", "symmetric"),
    *("moves", "speculate", "reorder", "shadow", "arrival_rate", "recirculations"),
)


def load(
    path: Path, *, files: source.Files | None = None, replaced: Mapping[Path, bytes] | None = None
) -> Chain:
    """From the disk, or from `files` alone. Either way, `replaced` has the last word."""
    with source.reading(files, replaced) as reading:
        return replace(_read(path), files=reading.files())


def _read(path: Path) -> Chain:
    keys = document.read(path).mapping(KEYS, required=("name", "functions"))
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
    if len(entries) > MAX_FUNCTIONS:
        raise entries[MAX_FUNCTIONS].error(f"a chain has at most {MAX_FUNCTIONS}")
    read = [read_function(entry, path.parent) for entry in entries]
    functions = tuple(function for function, _ in read)
    _refuse_repeats("function name", ((each.name, each.origin) for each in functions))
    pairs = filter(None, [ports, *(each.ports for _, its in read for each in its.instances)])
    _refuse_repeats(
        "port",
        ((port, pair.origin) for pair in pairs for port in (pair.ingress, pair.egress) if port),
    )
    return Chain(
        origin=Origin(str(path)),
        policy=Policy(
            name, functions, classifier, symmetric, moves, speculate, reorder, shadow, spent
        ),
        ports=ports,
        deployments={function.name: deployment for function, deployment in read},
        arrival_rate=(
            keys["arrival_rate"].number(1, 1e12, "packets per second")
            if "arrival_rate" in keys
            else None
        ),
    )


def _moves(value: document.Value) -> frozenset[Move]:
    known = [move.value for move in Move]
    return frozenset(Move(item.choice(known)) for item in value.items())


def _refuse_repeats(noun: str, uses: Iterable[tuple[str, Origin]]) -> None:
    first: dict[str, Origin] = {}
    for name, origin in uses:
        if name in first:
            raise InputError(
                f"the {noun} {name!r} is already used on line {first[name].line}", origin
            )
        first[name] = origin
