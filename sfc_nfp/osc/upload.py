"""A function of a chain file as a VNF profile."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sfc_nfp.chainfile import document
from sfc_nfp.neutron.profile import STAND_IN
from sfc_nfp.neutron.translation import FROM_PORT
from sfc_nfp.remote import upload


def resource(path: Path | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """From a file that holds one function, if there is one, and keys that override its own."""
    keys = upload.from_entry(document.read(path), path.parent) if path else {}
    keys |= upload.from_data(given)
    if "interfaces" not in keys:
        return upload.resource(keys)
    made = upload.resource(keys | {"interfaces": _with_addresses(keys["interfaces"])})
    made["settings"]["interfaces"] = upload.plain(keys["interfaces"])
    return made


def _with_addresses(interfaces: document.Value) -> document.Value:
    """Only the server knows a port's addresses, and they do not change which files are read."""
    sides = dict(interfaces.entries())
    for name, side in sides.items():
        stated = side.entries() if side.is_mapping else {}
        if "address" in stated and stated["address"].content == FROM_PORT:
            stand_in = upload.from_data({"address": list(STAND_IN.addresses)})
            sides[name] = replace(side, content=stated | stand_in)
    return replace(interfaces, content=sides)
