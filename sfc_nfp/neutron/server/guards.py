"""Converters that go before those of networking-sfc's attributes, which trust their input."""

from collections.abc import Callable
from typing import Any

from networking_sfc.extensions import flowclassifier, servicegraph, sfc
from neutron_lib import exceptions
from neutron_lib.api import validators

from sfc_nfp.neutron.server.definition import lower_case, storable

Guard = Callable[[Any], Any]

_STOCK = (
    sfc.RESOURCE_ATTRIBUTE_MAP
    | flowclassifier.RESOURCE_ATTRIBUTE_MAP
    | servicegraph.RESOURCE_ATTRIBUTE_MAP
)
_ENDS = ("source", "destination")


def _invalid(message: str) -> Exception:
    return exceptions.InvalidInput(error_message=message)


def _whole(value: object) -> object:
    if isinstance(value, float) and not value.is_integer():
        raise _invalid(f"{value} is not a whole number")
    return value


def _mapping(value: object, what: str, known: Any) -> dict[str, Any]:
    if not isinstance(value, dict) or not value.keys() <= set(known):
        keys = f"with any of {', '.join(known)}" if known else "that is empty"
        raise _invalid(f"{what} must be a mapping {keys}")
    return value


def _parameters(collection: str, name: str, check: Guard = dict) -> dict[str, Guard]:
    known = _STOCK[collection][name]["validate"]["type:dict"] or ()
    return {name: lambda value: value and check(_mapping(value, name, known))}


def _pair(given: dict[str, Any]) -> dict[str, Any]:
    _whole(given.get("weight"))
    return sfc.DEFAULT_SF_PARAMETERS | given


def _group(given: dict[str, Any]) -> dict[str, Any]:
    fields = given.get("lb_fields", [])
    if not isinstance(fields, list) or not all(isinstance(each, str) for each in fields):
        raise _invalid("lb_fields must be a list of names")
    sides = given.get("ppg_n_tuple_mapping", {})
    for side, stated in _mapping(sides, "ppg_n_tuple_mapping", sfc.DEFAULT_PPG_N_TUPLE).items():
        for key, value in _mapping(stated, side, sfc.SUPPORTED_PPG_TUPLE_MAPPING).items():
            if not key.endswith("prefix"):
                stated[key] = flowclassifier.normalize_port_value(_whole(value))
            elif fault := validators.validate_subnet_or_none(value):
                raise _invalid(fault)
        for end in _ENDS:
            low, high = (stated.get(f"{end}_port_range_{each}") for each in ("min", "max"))
            if None not in (low, high) and low > high:
                raise _invalid(f"{side}: the {end} port range {low} to {high} is empty")
    return given | {"lb_fields": list(dict.fromkeys(fields))}


def _links(given: object) -> dict[str, Any]:
    if not (
        isinstance(given, dict)
        and given
        and all(each and isinstance(each, list) for each in given.values())
    ):
        raise _invalid("port_chains must map one or more chains to lists of those that follow")
    links = {above.lower(): lower_case(below) for above, below in given.items()}
    if len(links) < len(given):
        raise _invalid("port_chains has the same key twice")
    return links


def _ids(*names: str) -> dict[str, Guard]:
    return dict.fromkeys(names, lower_case)


_GUARDS: dict[str, dict[str, Guard]] = {
    "port_pairs": _ids("ingress", "egress")
    | _parameters("port_pairs", "service_function_parameters", _pair),
    "port_pair_groups": _ids("port_pairs")
    | _parameters("port_pair_groups", "port_pair_group_parameters", _group),
    "port_chains": _ids("port_pair_groups", "flow_classifiers")
    | _parameters("port_chains", "chain_parameters")
    | {"chain_id": _whole},
    "flow_classifiers": _ids(*(f"logical_{end}_port" for end in _ENDS))
    | _parameters("flow_classifiers", "l7_parameters")
    | {f"{end}_port_range_{each}": _whole for end in _ENDS for each in ("min", "max")},
    "service_graphs": {"port_chains": _links},
}


def _guarded(stock: dict[str, Any], guard: Guard) -> dict[str, Any]:
    convert = stock.get("convert_to", lambda value: value)
    return stock | {"convert_to": lambda value: convert(guard(value))}


ATTRIBUTES = {
    collection: {
        name: _guarded(_STOCK[collection][name], guard)
        for name, guard in (guards | {"name": storable, "description": storable}).items()
    }
    for collection, guards in _GUARDS.items()
}
