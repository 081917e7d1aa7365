"""The API extension, in the form of neutron-lib's definitions."""

import re
from collections.abc import Iterable
from typing import Any

from neutron_lib import exceptions
from neutron_lib.api import converters
from neutron_lib.db import constants

from sfc_nfp.neutron.profile import KINDS

ALIAS = "sfc-nfp"
NAME = "Parallel service chains"
DESCRIPTION = "VNF profiles, and the plans by which port chains run."
UPDATED_TIMESTAMP = "2027-01-04T00:00:00-00:00"
API_PREFIX = "/sfc"
IS_SHIM_EXTENSION = False
IS_STANDARD_ATTR_EXTENSION = False
REQUIRED_EXTENSIONS = ["sfc", "flow_classifier"]
OPTIONAL_EXTENSIONS: list[str] = []
SUB_RESOURCE_ATTRIBUTE_MAP: dict[str, Any] = {}
ACTION_MAP: dict[str, Any] = {}
ACTION_STATUS: dict[str, Any] = {}

_SHOWN = {"allow_post": False, "allow_put": False, "is_visible": True}
_LARGE = _SHOWN | {"default": None}
"""With a default, it is not read for the check of policy that comes before a PUT."""
_SET = _SHOWN | {"allow_put": True}
_GIVEN = _SET | {"allow_post": True}
_FIXED = _SHOWN | {"allow_post": True}
_LISTED = {"is_filter": True, "is_sort_key": True}
_FLAG = {"default": False, "convert_to": converters.convert_to_boolean}
_MAPPING = {
    "default": None,
    "convert_to": converters.convert_none_to_empty_dict,
    "validate": {"type:dict": None},
}
_ID = _SHOWN | _LISTED | {"validate": {"type:uuid": None}, "primary_key": True}


def storable(text: object) -> object:
    """Neutron's tables are in MySQL's three-byte UTF-8, which fails on anything else."""
    if isinstance(text, str) and re.search(r"[\ud800-\udfff\U00010000-\U0010ffff]", text):
        raise exceptions.InvalidInput(error_message="the database cannot hold an emoji or the like")
    return text


def lower_case(ids: object) -> object:
    """The database finds an id in either case, and then stores the reference as it was given."""
    if isinstance(ids, list):
        return [each.lower() if isinstance(each, str) else each for each in ids]
    return ids.lower() if isinstance(ids, str) else ids


def _text(longest: int) -> dict[str, Any]:
    return {"validate": {"type:string": longest}, "convert_to": storable}


_PROJECT = _LISTED | _text(constants.PROJECT_ID_FIELD_SIZE) | {"required_by_policy": True}

RESOURCE_ATTRIBUTE_MAP: dict[str, dict[str, Any]] = {
    "vnf_profiles": {
        "id": _ID,
        "project_id": _FIXED | _PROJECT,
        "name": _GIVEN | _LISTED | _text(constants.NAME_FIELD_SIZE) | {"default": ""},
        "description": _GIVEN | _text(constants.DESCRIPTION_FIELD_SIZE) | {"default": ""},
        "port_pair_group_id": _FIXED
        | _LISTED
        | {"validate": {"type:uuid": None}, "convert_to": lower_case},
        "kind": _GIVEN | _LISTED | {"default": "opaque", "validate": {"type:values": [*KINDS]}},
        "authoritative": _GIVEN | _LISTED | _FLAG,
        "settings": _GIVEN | _MAPPING,
        "files": _GIVEN | _MAPPING,
        "file_digests": _SHOWN,
    },
    "port_chain_plans": {
        "id": _ID,
        "project_id": _SHOWN | _PROJECT,
        "name": _SHOWN | _LISTED,
        "state": _SHOWN | _LISTED,
        "reason": _SHOWN,
        "revision": _SHOWN,
        "moves": _SET | {"default": None},
        "shadow": _SET | _FLAG | {"enforce_policy": True},
        "speculate": _SET | _FLAG,
        "reorder": _SET | _FLAG,
        "move_nat": _SET | _FLAG,
        "arrival_rate": _SET | {"default": None},
        "plan": _LARGE,
        "sizing": _LARGE,
        "counters": _LARGE,
        "alerts": _LARGE,
    },
}


def check_filters(collection: str, filters: Iterable[str]) -> None:
    """Neutron leaves this to networking-sfc's plug-in, which ignores what it does not know."""
    known = [key for key, its in RESOURCE_ATTRIBUTE_MAP[collection].items() if "is_filter" in its]
    if not set(filters) <= {*known, "tenant_id"}:
        raise exceptions.InvalidInput(error_message=f"the filters are {', '.join(known)}")
