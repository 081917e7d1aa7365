"""An entry of `functions` whose kind runs inside the switch."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from nfp_analyzer import source
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction
from nfp_analyzer.function import Function, Sides
from nfp_analyzer.native import DEFAULT_MEMORY_MIB, Native, Response, Use
from sfc_nfp import kinds
from sfc_nfp.chain import Deployment
from sfc_nfp.chainfile.document import Value
from sfc_nfp.chainfile.traffic import FOOTPRINT_KEYS, read_footprint
from sfc_nfp.chainfile.wiring import read_port, read_sides
from sfc_nfp.kinds import Params, Spec

MAX_CLUSTERS = 4
MAX_MEMORY_MIB = 1024
_CLUSTER_LENGTH = 32
_MAX_SETUP, _MAX_RULE = 16 << 20, 1 << 20
_KEYS = ("name", "kind", "params", "authoritative", "conntrack", "host")
_DIRECTIONS = {
    "forward": frozenset({Direction.FORWARD}),
    "reverse": frozenset({Direction.REVERSE}),
    "both": frozenset(Direction),
}


def read_native(
    function: Function, deployment: Deployment, keys: Mapping[str, Value], folder: Path
) -> tuple[Function, Deployment]:
    """Completes what was read of the keys that all functions have."""
    kind = kinds.load(function.kind)
    _refuse_foreign_keys(function, kind, keys)
    absent = Value({}, function.origin, "params", function.origin)
    value = keys["params"] if "params" in keys and keys["params"].content is not None else absent
    own, required = getattr(kind, "KEYS", ()), getattr(kind, "REQUIRED", ())
    given = value.mapping((*own, *_shared_keys(kind)), required=required)
    response = _response(given, getattr(kind, "POLICY", Response.DISCARD))
    sides = read_sides(keys["interfaces"]) if "interfaces" in keys else Sides()
    mine = {key: each for key, each in given.items() if key in own}
    params = Params(mine, value.origin, folder, sides, response, "cluster" in given)
    with source.listing_reads() as sources:
        spec: Spec = kind.read(params)
        uses = _uses(kind, params, spec, given.get("cluster"))
    for use in uses:
        if len(use.code.setup) > _MAX_SETUP or len(use.code.rule) > _MAX_RULE:
            raise value.error("they are too large for the switch")
    directions = getattr(kind, "DIRECTIONS", _DIRECTIONS["both"])
    memory = given.get("memory_mib")
    native = Native(
        spec.summary,
        uses,
        response,
        _DIRECTIONS[given["direction"].choice(_DIRECTIONS)] if "direction" in given else directions,
        spec.settings,
        spec.recirculations,
        spec.reassembles,
        spec.offloaded,
        memory.integer(1, MAX_MEMORY_MIB) if memory else DEFAULT_MEMORY_MIB,
        read_port(given["redirect"]) if "redirect" in given else None,
    )
    footprint = read_footprint(keys, spec.footprint) or spec.footprint
    if hasattr(kind, "POLICY") and response is not Response.ALERT:
        footprint = replace(footprint, drops=True)
    function = replace(
        function,
        role=spec.role,
        behaviour=spec.behaviour,
        declared=footprint,
        sides=sides,
        instances=0,
        authoritative=True,
        native=native,
    )
    return function, replace(deployment, instances=(), sources=tuple(sources))


def _refuse_foreign_keys(function: Function, kind: ModuleType, keys: Mapping[str, Value]) -> None:
    known = _KEYS + ("interfaces",) * hasattr(kind, "INTERFACES")
    known += tuple(FOOTPRINT_KEYS) * hasattr(kind, "FOOTPRINT")
    for key in (each for each in keys if each not in known):
        cause = f"a function of kind {function.kind} runs inside the switch, and has no `{key}`"
        raise InputError(cause + "; give it `params`" * (key == "rules"), keys[key].key_origin)


def _shared_keys(kind: ModuleType) -> tuple[str, ...]:
    detects = ("policy", "redirect", "cluster") * hasattr(kind, "POLICY")
    return (*detects, *["direction"] * hasattr(kind, "DIRECTIONS"), "memory_mib")


def _response(given: Mapping[str, Value], default: Response) -> Response:
    response = Response.REDIRECT if "redirect" in given else default
    if "policy" in given:
        response = Response(given["policy"].choice([each.value for each in Response]))
    if response is Response.REDIRECT and "redirect" not in given:
        raise given["policy"].error("name the switch port to redirect to, under `redirect`")
    if response is not Response.REDIRECT and "redirect" in given:
        raise given["redirect"].error(f"the policy is {response}, so nothing would go there")
    return response


def _uses(kind: ModuleType, params: Params, spec: Spec, clusters: Value | None) -> tuple[Use, ...]:
    """A function counts in each of its clusters. It is judged in the last, by its own parameters,
    and in any other that has parameters of its own."""
    if clusters is None:
        return (Use(spec.code),) if spec.code else ()
    items = clusters.items()
    if not 1 <= len(items) <= MAX_CLUSTERS:
        raise clusters.expected(f"1 to {MAX_CLUSTERS} names")
    uses: list[Use] = []
    for item in items:
        keys = dict(item.mapping(("id", *kind.KEYS), required=("id",))) if item.is_mapping else {}
        name = keys.pop("id", item).name(_CLUSTER_LENGTH)
        if name in (each.cluster for each in uses):
            raise item.error(f"{name} is listed twice")
        code = kind.read(replace(params, keys={**params.keys, **keys})).code if keys else spec.code
        if code is None:
            raise item.error("with these parameters the function has no state to share")
        uses.append(Use(code, name, bool(keys) or item is items[-1]))
    return tuple(uses)
