"""Machines that send real packets: Nova's servers, or else namespaces on this host's br-int."""

import shlex
import subprocess
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tempest import config
from tempest.lib.common.utils import test_utils

from nfp_tempest.tenant import Resource, Tenant
from sfc_nfp.lab.namespace import Namespace
from sfc_nfp.lab.vswitch import OFFLOADS_OFF

CONF = config.CONF
_FIRST_TABLE = 101


@dataclass(frozen=True, slots=True)
class Guest:
    ports: Sequence[Resource]
    run: Callable[[str], str]
    """A shell script, as root. BusyBox's commands are enough."""

    def address(self, version: int = 4) -> str:
        addresses = (str(each["ip_address"]) for each in self.ports[0]["fixed_ips"])
        return next(each for each in addresses if (":" in each) == (version == 6))


def boot(test: Any, tenant: Tenant, network: Resource, sides: int = 1) -> Guest:
    """One with two sides routes from each to the other. `test` is a NetworkScenarioTest."""
    start = _server if CONF.service_available.nova else _namespace
    guest = start(test, tenant, network, sides)
    lines = []
    for index, port in enumerate(guest.ports):
        named = f"ip -o link | grep {port['mac_address']} | cut -d' ' -f2 | cut -d@ -f1 | tr -d :"
        lines += [f"d{index}=$({named})", f"echo 0 >/proc/sys/net/ipv6/conf/$d{index}/accept_dad"]
        lines += [f"echo 0 >/proc/sys/net/ipv4/conf/$d{index}/rp_filter"]
        lines += [f"ip link set $d{index} mtu {network['mtu']} up"]
        for each in port["fixed_ips"]:
            length = 64 if ":" in each["ip_address"] else 24
            lines += [f"ip address add {each['ip_address']}/{length} dev $d{index}"]
    if sides == 2:
        settings = {"ipv4/ip_forward": 1, "ipv6/conf/all/forwarding": 1}
        settings |= {"ipv4/conf/all/arp_ignore": 1, "ipv4/conf/all/rp_filter": 0}
        lines += (f"echo {value} >/proc/sys/net/{key}" for key, value in settings.items())
        for version in (4, 6):
            for index in (0, 1):
                table = _FIRST_TABLE + index
                lines += [f"ip -{version} rule add iif $d{index} lookup {table}"]
                lines += [f"ip -{version} route add default dev $d{1 - index} table {table}"]
    guest.run("\n".join(["set -e", *lines]))
    return guest


def wait_active(tenant: Tenant, network: Resource) -> None:
    def active() -> bool:
        return not tenant.list("ports", network_id=network["id"], status=["DOWN", "BUILD"])

    assert test_utils.call_until_true(active, CONF.network.build_timeout, 0.3)


def _namespace(test: Any, tenant: Tenant, network: Resource, sides: int) -> Guest:
    """Tempest must run as root, on a compute host."""
    namespace, device = Namespace("guest"), str(uuid.uuid4())
    test.addCleanup(namespace.close)
    ports = [tenant.bound_port(network, device) for _ in range(sides)]
    for index, port in enumerate(ports):
        outer, inner, mac = f"tap{port['id'][:11]}", f"eth{index}", port["mac_address"]
        peer = ("name", inner, "address", mac, "netns", str(namespace.thread_id))
        _on_host("ip", "link", "add", outer, "up", "type", "veth", "peer", *peer)
        # The user-space datapath hands frames on as they are, so they must be checksummed.
        namespace.run("ethtool", "-K", inner, *OFFLOADS_OFF)
        labels = (f"external_ids:iface-id={port['id']}", f'external_ids:attached-mac="{mac}"')
        _on_host("ovs-vsctl", "add-port", "br-int", outer, "--", "set", "Interface", outer, *labels)
        test.addCleanup(_on_host, "ovs-vsctl", "del-port", outer)
    return Guest(ports, lambda script: namespace.run("sh", stdin=script))


def _on_host(*command: str) -> None:
    subprocess.run(command, check=True, timeout=60)


def _server(test: Any, tenant: Tenant, network: Resource, sides: int) -> Guest:
    """Its first port, on the project's own network, is for SSH alone."""
    keypair = test.create_keypair()
    group = test.create_security_group()
    management = test.create_port(test.get_tenant_network()["id"], security_groups=[group["id"]])
    ports = [
        tenant.create("ports", network_id=network["id"], port_security_enabled=False)
        for _ in range(sides)
    ]
    attached = [{"port": each["id"]} for each in (management, *ports)]
    server = test.create_server(key_name=keypair["name"], networks=attached)
    address = test.create_floating_ip(server, port_id=management["id"])["floating_ip_address"]
    remote = test.get_remote_client(address, private_key=keypair["private_key"], server=server)
    return Guest(ports, lambda script: remote.exec_command(f"sudo sh -c {shlex.quote(script)}"))
