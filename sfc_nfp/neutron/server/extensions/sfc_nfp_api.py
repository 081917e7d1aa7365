"""Mounts the resources under /sfc, and makes networking-sfc check its own nested attributes."""

from collections.abc import Callable
from typing import Any

from networking_sfc.extensions import flowclassifier, sfc
from neutron.api.v2 import resource_helper
from neutron_lib import exceptions
from neutron_lib.api import extensions, validators

from sfc_nfp.neutron.server import definition

_STOCK = sfc.RESOURCE_ATTRIBUTE_MAP | flowclassifier.RESOURCE_ATTRIBUTE_MAP
_SIDES = tuple(sfc.DEFAULT_PPG_N_TUPLE)


def _mapping(value: object, what: str, known: Any) -> dict[str, Any]:
    if not isinstance(value, dict) or not value.keys() <= set(known):
        keys = f"with any of {', '.join(known)}" if known else "that is empty"
        raise exceptions.InvalidInput(error_message=f"{what} must be a mapping {keys}")
    return value


def _pair(given: dict[str, Any]) -> dict[str, Any]:
    return sfc.DEFAULT_SF_PARAMETERS | given


def _group(given: dict[str, Any]) -> dict[str, Any]:
    fields = given.get("lb_fields", [])
    if not isinstance(fields, list) or not all(isinstance(each, str) for each in fields):
        raise exceptions.InvalidInput(error_message="lb_fields must be a list of names")
    sides = _mapping(given.get("ppg_n_tuple_mapping", {}), "ppg_n_tuple_mapping", _SIDES)
    for side, stated in sides.items():
        for key, value in _mapping(stated, side, sfc.SUPPORTED_PPG_TUPLE_MAPPING).items():
            if not key.endswith("prefix"):
                stated[key] = flowclassifier.normalize_port_value(value)
            elif fault := validators.validate_subnet_or_none(value):
                raise exceptions.InvalidInput(error_message=fault)
    return given


def _guarded(
    collection: str, name: str, check: Callable[[dict[str, Any]], dict[str, Any]] = dict
) -> dict[str, dict[str, Any]]:
    """The stock converters take the shape of their input on trust."""
    stock = _STOCK[collection][name]
    known, convert = stock["validate"]["type:dict"] or (), stock["convert_to"]

    def guarded(value: object) -> object:
        return convert(value and check(_mapping(value, name, known)))

    labels = {key: _label(_STOCK[collection][key]) for key in ("name", "description")}
    return {collection: {name: stock | {"convert_to": guarded}, **labels}}


def _label(stock: dict[str, Any]) -> dict[str, Any]:
    convert = stock.get("convert_to", definition.storable)
    return stock | {"convert_to": lambda text: definition.storable(convert(text))}


_GUARDS = (
    _guarded("port_pairs", "service_function_parameters", _pair)
    | _guarded("port_pair_groups", "port_pair_group_parameters", _group)
    | _guarded("port_chains", "chain_parameters")
    | _guarded("flow_classifiers", "l7_parameters")
)


class Sfc_nfp_api(extensions.APIExtensionDescriptor):
    api_definition = definition

    @classmethod
    def get_extended_resources(cls, version: str) -> dict[str, Any]:
        return super().get_extended_resources(version) | _GUARDS

    @classmethod
    def get_resources(cls) -> list[Any]:
        found = []
        for collection, attributes in definition.RESOURCE_ATTRIBUTE_MAP.items():
            resource = {collection: attributes}
            found += resource_helper.build_resource_info(
                resource_helper.build_plural_mappings({}, resource),
                resource,
                sfc.SFC_EXT,
                register_quota=collection == "vnf_profiles",
            )
        return found
