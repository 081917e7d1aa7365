"""Mounts the resources under /sfc, and puts the guards on networking-sfc's attributes."""

from typing import Any

from networking_sfc.extensions import sfc
from neutron.api.v2 import resource_helper
from neutron_lib.api import extensions

from sfc_nfp.neutron.server import definition, guards


class Sfc_nfp_api(extensions.APIExtensionDescriptor):
    api_definition = definition

    @classmethod
    def get_extended_resources(cls, version: str) -> dict[str, Any]:
        return super().get_extended_resources(version) | guards.ATTRIBUTES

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
