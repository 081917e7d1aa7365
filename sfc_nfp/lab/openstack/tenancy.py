"""A project's network, with namespaces plugged into its ports in place of Nova's servers."""

import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from ipaddress import ip_interface
from typing import Self

from nfp_analyzer.fields import Direction, Family
from nfp_analyzer.function import Function, Interface, Mode, Sides
from sfc_nfp.chain import Deployment, Ports
from sfc_nfp.chain import Instance as Copy
from sfc_nfp.lab import network
from sfc_nfp.lab.ids import engine_named
from sfc_nfp.lab.instance import Instance
from sfc_nfp.lab.namespace import LabError, Namespace
from sfc_nfp.lab.openstack.cloud import Cloud, eventually
from sfc_nfp.lab.openstack.host import INTEGRATION_BRIDGE, Host
from sfc_nfp.lab.openstack.rest import Project, Refused, Resource
from sfc_nfp.lab.openstack.site import HOSTS
from sfc_nfp.lab.vswitch import Cable
from sfc_nfp.lab.wiring import END_DEVICE, first_address

SUBNETS = ("10.1.0.0/24", "fd00:1::/64")
_GONE = 404
_FIRST_TABLE = 101
"""As in `network.make_router`."""


@dataclass(frozen=True, slots=True)
class Server:
    namespace: Namespace
    host: Host
    port: Resource
    interface: Interface

    def address(self, family: Family = Family.IPV4) -> str:
        return str(first_address(self.interface, family))


@dataclass(frozen=True, slots=True)
class Appliance:
    """A function that is running. `instance` can fail it, and holds its IDS."""

    instance: Instance
    host: Host
    ports: tuple[Resource, ...]
    """Ingress, then egress unless it is a tap."""


class Tenancy:
    """Use as a context manager. On closing it deletes what it made, newest first.

    One that is not `tidy` leaves its resources in Neutron, for a stack that is about to end.
    """

    def __init__(self, cloud: Cloud, project: Project | None = None, *, tidy: bool = True) -> None:
        self._tidy = tidy
        self.cloud = cloud
        self.project = project or cloud.project()
        self._exits = ExitStack()
        self._plugged: list[Resource] = []
        self.network = self.create("networks", name="net")
        for cidr in SUBNETS:
            self.project.neutron.create(
                "subnets",
                network_id=self.network["id"],
                cidr=cidr,
                ip_version=ip_interface(cidr).version,
                enable_dhcp=False,
            )
        self.security_group = self.create("security-groups", name="open")
        for ethertype in ("IPv4", "IPv6"):
            self.project.neutron.create(
                "security-group-rules",
                security_group_id=self.security_group["id"],
                direction="ingress",
                ethertype=ethertype,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def create(self, collection: str, /, **fields: object) -> Resource:
        """As the project's user. It is deleted with the tenancy, unless it has gone by then."""
        return self.adopt(collection, self.project.neutron.create(collection, **fields))

    def adopt(self, collection: str, resource: Resource) -> Resource:
        """Delete with the tenancy what was made some other way."""
        self._exits.callback(self._delete, collection, resource["id"])
        return resource

    def wait_for_plan(self, chain: Resource) -> Resource:
        """Until every host runs the chain as it now stands."""

        def settled() -> Resource | None:
            plan = self.project.neutron.show("sfc/port_chain_plans", chain["id"])
            return plan if plan["state"] not in ("PENDING", "UNKNOWN") else None

        plan = eventually(settled, "the agents to report on a chain")
        if plan["state"] != "ACTIVE":
            raise LabError(f"a chain's plan is {plan['state']}: {plan['reason']}")
        return plan

    def port(
        self,
        name: str,
        host: str = HOSTS[0],
        *,
        addresses: Sequence[str] = (),
        secured: bool = True,
        device: str | None = None,
    ) -> Resource:
        """A bound port, as Nova would make it. A secured one is in `security_group`."""
        fixed = {"fixed_ips": [{"ip_address": each} for each in addresses]} if addresses else {}
        made = self.cloud.admin.neutron.create(
            "ports",
            name=name,
            network_id=self.network["id"],
            project_id=self.project.id,
            device_id=device or str(uuid.uuid4()),
            device_owner="compute:lab",
            port_security_enabled=secured,
            security_groups=[self.security_group["id"]] if secured else [],
            **{"binding:host_id": host},
            **fixed,
        )
        return self.adopt("ports", made)

    def server(
        self,
        name: str,
        host: str = HOSTS[0],
        *,
        addresses: Sequence[str] = (),
        secured: bool = True,
    ) -> Server:
        """Follow with `wait_active`."""
        namespace = self._exits.enter_context(Namespace(name))
        network.prepare(namespace, speaks_ip=True)
        port = self.port(name, host, addresses=addresses, secured=secured)
        interface = self._interface(END_DEVICE, port)
        self._plug(host, [Cable(_switch_port(port), namespace, END_DEVICE, interface.mac)], [port])
        network.add_addresses(namespace, [interface])
        _route_on_link(namespace, interface, "main")
        return Server(namespace, self.cloud.hosts[host], port, interface)

    def appliance(
        self, function: Function, deployment: Deployment, host: str = HOSTS[0]
    ) -> Appliance:
        """A function of a chain file, on unsecured ports. Follow with `wait_active`.

        An interface that declares addresses gets them, so they must be in `SUBNETS`.
        """
        device, ports, sides = str(uuid.uuid4()), [], []
        for index, direction in enumerate(list(Direction)[: 1 if function.mode is Mode.TAP else 2]):
            declared = (function.sides.entering(direction) or (Interface(),))[0]
            name = f"{function.name}-{('in', 'out')[index]}"
            addresses = [str(each.ip) for each in declared.addresses]
            ports.append(self.port(name, host, addresses=addresses, secured=False, device=device))
            sides.append(self._interface(declared.name or f"eth{index}", ports[-1]))
        function = replace(function, sides=Sides(tuple(sides[:1]), tuple(sides[1:])))
        ingress, egress, *_ = *map(_switch_port, ports), None
        copy = Copy(Ports(str(ingress), egress, function.origin))
        namespace = self._exits.enter_context(Namespace(function.name))
        folder = self.cloud.scratch / device
        instance = Instance(function, replace(deployment, instances=(copy,)), 0, namespace, folder)
        # Both sides are on one network, where each would answer for the other's address.
        namespace.sysctl({"ipv4/conf/all/arp_ignore": 1, "ipv4/conf/all/arp_announce": 2})
        switch = self.cloud.hosts[host]
        self._plug(host, instance.cables(), ports)
        if function.mode is Mode.BRIDGED:
            switch.stop_floods(each.port for each in instance.cables())
        instance.launch(switch, engine_named(None) if instance.runs_ids else None)
        if function.mode is Mode.ROUTED:
            _route_on_link(namespace, sides[0], "main")
            for direction in Direction:
                _route_on_link(namespace, sides[1 - direction], str(_FIRST_TABLE + direction))
        if instance.ids:
            instance.ids.wait_ready()
        return Appliance(instance, switch, tuple(ports))

    def group(self, name: str, *appliances: Appliance, **parameters: object) -> Resource:
        """A port pair group, with a port pair for each appliance."""
        pairs = [
            self.create(
                "sfc/port_pairs",
                name=name,
                ingress=each.ports[0]["id"],
                egress=each.ports[-1]["id"],
            )["id"]
            for each in appliances
        ]
        return self.create("sfc/port_pair_groups", name=name, port_pairs=pairs, **parameters)

    def wait_active(self) -> None:
        """Until the agents have wired every port that was plugged."""
        query = f"network_id={self.network['id']}&status=ACTIVE&fields=id"

        def unwired() -> set[str]:
            active = {each["id"] for each in self.project.neutron.list("ports", query)}
            return {each["id"] for each in self._plugged} - active

        try:
            eventually(lambda: not unwired(), "the agent to wire the ports")
        except LabError as error:
            raise LabError(f"{error}: {'; '.join(map(self._state_of, unwired()))}") from None

    def _state_of(self, identity: str) -> str:
        port = self.cloud.admin.neutron.show("ports", identity)
        host = self.cloud.hosts[port["binding:host_id"]]
        found = host.switch.vsctl("get", "Interface", _switch_port(port), "ofport", "error")
        number, _, error = found.strip().partition("\n")
        return (
            f"{port['name']} ({port['id']}) is {port['status']} on {host.name}, "
            f"with vif_type {port['binding:vif_type']}, number {number} and error {error}"
        )

    def _plug(self, host: str, cables: Sequence[Cable], ports: Sequence[Resource]) -> None:
        switch = self.cloud.hosts[host]
        labels = (
            {"iface-id": each["id"], "attached-mac": each["mac_address"], "iface-status": "active"}
            for each in ports
        )
        switch.plug(INTEGRATION_BRIDGE, zip(cables, labels, strict=True))
        for cable in cables:
            self._exits.callback(switch.unplug, cable.port)
        self._plugged += ports

    def _interface(self, name: str, port: Resource) -> Interface:
        addresses = tuple(ip_interface(each["ip_address"]) for each in port["fixed_ips"])
        return Interface(name, addresses, port["mac_address"], mtu=self.network["mtu"])

    def _delete(self, collection: str, identity: str) -> None:
        try:
            if self._tidy:
                self.cloud.admin.neutron.delete(collection, identity)
        except Refused as refusal:
            if refusal.status != _GONE:
                raise


def _switch_port(port: Resource) -> str:
    return f"vhu{port['id'][:11]}"


def _route_on_link(namespace: Namespace, interface: Interface, table: str) -> None:
    for version in (4, 6):
        route = f"route replace default dev {interface.name} mtu {interface.mtu} table {table}"
        namespace.ip([route], version)
