"""One project's calls to Neutron. What it makes is deleted when its test or class ends."""

import socket
import uuid
from collections.abc import Callable
from typing import Any

from tempest import config
from tempest.lib.common.utils import test_utils
from tempest.lib.services.network.base import BaseNetworkClient

from sfc_nfp.lab.openstack.rest import Resource as Resource
from sfc_nfp.lab.openstack.rest import singular

CONF = config.CONF

PAIRS, GROUPS, CHAINS = "sfc/port_pairs", "sfc/port_pair_groups", "sfc/port_chains"
CLASSIFIERS, PROFILES, PLANS = "sfc/flow_classifiers", "sfc/vnf_profiles", "sfc/port_chain_plans"
SUBNETS = {4: "10.77.0.0/24", 6: "fd00:77::/64"}
ACCEPT_ALL = "*filter\n:FORWARD ACCEPT [0:0]\nCOMMIT\n"


class Tenant:
    def __init__(self, manager: Any, admin: Any, cleanup: Callable[..., None]) -> None:
        self.manager = manager
        self.id: str = manager.credentials.project_id
        self._client: BaseNetworkClient = manager.networks_client
        self._admin: BaseNetworkClient = admin.networks_client
        self._cleanup = cleanup

    def create(self, collection: str, /, *, as_admin: bool = False, **fields: Any) -> Resource:
        key = singular(collection)
        client = self._admin if as_admin else self._client
        body = {key: {"project_id": self.id, **fields}}
        made: Resource = client.create_resource(f"/{collection}", body)[key]
        path = f"/{collection}/{made['id']}"
        self._cleanup(test_utils.call_and_ignore_notfound_exc, self._admin.delete_resource, path)
        return made

    def show(self, collection: str, resource: Resource, **query: str) -> Resource:
        answer = self._client.show_resource(f"/{collection}/{resource['id']}", **query)
        found: Resource = answer[singular(collection)]
        return found

    def update(self, collection: str, resource: Resource, /, **fields: object) -> Resource:
        key = singular(collection)
        answer = self._client.update_resource(f"/{collection}/{resource['id']}", {key: fields})
        updated: Resource = answer[key]
        return updated

    def delete(self, collection: str, resource: Resource) -> None:
        self._client.delete_resource(f"/{collection}/{resource['id']}")

    def list(self, collection: str, /, **filters: object) -> list[Resource]:
        answer = self._client.list_resources(f"/{collection}", **filters)
        found: list[Resource] = answer[singular(collection) + "s"]
        return found

    def network(self, *versions: int) -> Resource:
        network = self.create("networks")
        for version in versions or (4,):
            subnet: Resource = {
                "cidr": SUBNETS[version],
                "ip_version": version,
                "enable_dhcp": False,
            }
            self.create("subnets", network_id=network["id"], **subnet)
        return network

    def bound_port(self, network: Resource, device: str = "") -> Resource:
        """As Nova would make it, on this host."""
        binding: Resource = {"binding:host_id": socket.gethostname()}
        return self.create(
            "ports",
            as_admin=True,
            network_id=network["id"],
            device_id=device or str(uuid.uuid4()),
            device_owner="compute:tempest",
            port_security_enabled=False,
            **binding,
        )

    def group(self, ingress: Resource, egress: Resource) -> Resource:
        pair = self.create(PAIRS, ingress=ingress["id"], egress=egress["id"])
        return self.create(GROUPS, port_pairs=[pair["id"]])

    def profile(self, group: Resource, rules: str = ACCEPT_ALL, **fields: Any) -> Resource:
        usual: Resource = {"kind": "iptables", "files": {"fw.rules": rules}}
        settings = {"rules": ["fw.rules"], **fields.pop("settings", {})}
        return self.create(
            PROFILES, port_pair_group_id=group["id"], settings=settings, **(usual | fields)
        )

    def wait_for_plan(self, chain: Resource, state: str = "ACTIVE") -> Resource:
        def reached() -> bool:
            return bool(self.show(PLANS, chain)["state"] == state)

        test_utils.call_until_true(reached, CONF.network.build_timeout, 0.2)
        plan = self.show(PLANS, chain)
        assert plan["state"] == state, plan
        return plan
