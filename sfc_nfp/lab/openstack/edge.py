"""The paper's chain in a tenancy: client, NAT, firewall, IDS and server."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from sfc_nfp import chainfile
from sfc_nfp.chain import Chain
from sfc_nfp.lab.openstack.rest import Resource
from sfc_nfp.lab.openstack.site import HOSTS
from sfc_nfp.lab.openstack.tenancy import Appliance, Server, Tenancy

CLIENT, SERVER, TRANSLATED = "10.1.0.10", "10.1.0.20", "10.1.0.102"
OPEN_PORTS, DENIED_PORT = range(5000, 5300), 23
SIGNATURE, SID = b"planted-signature", 1_000_001

_NAT = f"""\
*nat
:POSTROUTING ACCEPT [0:0]
-A POSTROUTING -s {CLIENT}/32 -o wan -j SNAT --to-source {TRANSLATED}
COMMIT
"""
_FIREWALL = f"""\
*filter
:FORWARD DROP [0:0]
-A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -i inside -p udp -m udp --dport {OPEN_PORTS[0]}:{OPEN_PORTS[-1]} -j ACCEPT
-A FORWARD -i inside -p tcp -m tcp --dport {OPEN_PORTS[0]}:{OPEN_PORTS[-1]} -j ACCEPT
COMMIT
"""
_IDS = f'alert udp any any -> any any (msg:"planted"; content:"{SIGNATURE.decode()}"; sid:{SID};)\n'
_INTERFACES = {
    "nat": {
        "ingress": {"name": "lan", "address": "10.1.0.101/24"},
        "egress": {"name": "wan", "address": f"{TRANSLATED}/24"},
    },
    "fw": {
        "ingress": {"name": "inside", "address": "10.1.0.103/24"},
        "egress": {"name": "outside", "address": "10.1.0.104/24"},
    },
}


def write_chain(folder: Path, firewall: str = _FIREWALL, ids: str = _IDS) -> Chain:
    """Beside the chain file go NAME.rules and NAME.yaml, which is a function's profile."""
    folder.mkdir(exist_ok=True)
    functions = []
    for name, rules in {"nat": _NAT, "fw": firewall, "ids": ids}.items():
        (folder / f"{name}.rules").write_text(rules)
        function: dict[str, object] = {"name": name, "kind": "snort", "rules": f"{name}.rules"}
        if name in _INTERFACES:
            function |= {"kind": "iptables", "interfaces": _INTERFACES[name]}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(function))
        functions.append(function)
    (folder / "chain.yaml").write_text(yaml.safe_dump({"name": "edge", "functions": functions}))
    return chainfile.load(folder / "chain.yaml")


@dataclass(frozen=True, slots=True)
class Edge:
    """Its ports are named client, server, nat-in, nat-out, fw-in and so on."""

    tenancy: Tenancy
    client: Server
    server: Server
    appliances: Mapping[str, Appliance]

    def groups(self) -> list[Resource]:
        """Each has a mapping: for replies, the stock driver passes the NAT's on the wrong way."""
        groups = []
        for name, appliance in self.appliances.items():
            mapping = {
                "ingress_n_tuple": {
                    "source_ip_prefix": f"{CLIENT if name == 'nat' else TRANSLATED}/32"
                },
                "egress_n_tuple": {"source_ip_prefix": f"{TRANSLATED}/32"},
            }
            parameters = {"ppg_n_tuple_mapping": mapping}
            groups.append(
                self.tenancy.group(name, appliance, port_pair_group_parameters=parameters)
            )
        return groups

    def suit_stock_driver(self) -> None:
        """It leaves frames addressed to the last function, so the IDS must address them on."""
        chain = (
            'chain out { type filter hook egress device "eth1" priority 0; '
            f"ip daddr {SERVER} ether daddr set {self.server.interface.mac}; }}; "
        )
        namespace = self.appliances["ids"].instance.namespace
        namespace.run("nft", "-f", "-", stdin=f"table netdev lab_delivery {{ {chain}}}")

    def classifier(self, **fields: object) -> Resource:
        return self.tenancy.create(
            "sfc/flow_classifiers",
            logical_source_port=self.client.port["id"],
            logical_destination_port=self.server.port["id"],
            source_ip_prefix=f"{CLIENT}/32",
            destination_ip_prefix=f"{SERVER}/32",
            **fields,
        )

    def chain(self, groups: list[Resource], classifier: Resource, name: str = "edge") -> Resource:
        return self.tenancy.create(
            "sfc/port_chains",
            name=name,
            port_pair_groups=[each["id"] for each in groups],
            flow_classifiers=[classifier["id"]],
            chain_parameters={"symmetric": True},
        )

    def seen_from(self, port: int, payload: bytes = b"hello", wait: float = 0.5) -> str | None:
        """Send one datagram, and echo it. The source that the server saw, if the echo came back."""
        with (
            self.server.namespace.socket(kind=socket.SOCK_DGRAM) as far,
            self.client.namespace.socket(kind=socket.SOCK_DGRAM) as near,
        ):
            far.bind((SERVER, port))
            near.connect((SERVER, port))
            far.settimeout(wait)
            near.settimeout(wait)
            try:
                near.send(payload)
                data, source = far.recvfrom(2048)
                far.sendto(data, source)
                return str(source[0]) if near.recv(2048) == payload else None
            except OSError:
                return None


def build(tenancy: Tenancy, chain: Chain, hosts: Mapping[str, str] | None = None) -> Edge:
    """Running and wired, with no SFC resource yet. `hosts` is by name: client, nat and so on."""

    def host(name: str) -> str:
        return (hosts or {}).get(name, HOSTS[0])

    client = tenancy.server("client", host("client"), addresses=[CLIENT])
    server = tenancy.server("server", host("server"), addresses=[SERVER])
    appliances = {
        each.name: tenancy.appliance(each, chain.deployments[each.name], host(each.name))
        for each in chain.policy.functions
    }
    tenancy.wait_active()
    return Edge(tenancy, client, server, appliances)
