"""The paper's chain in a tenancy: client, NAT, firewall, IDS and server."""

import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

import yaml

from sfc_nfp import chainfile
from sfc_nfp.chain import Chain
from sfc_nfp.lab.ids import Engine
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
_FIREWALL = (
    "-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT",
    *(
        f"-i inside -p {each} --dport {OPEN_PORTS[0]}:{OPEN_PORTS[-1]} -j ACCEPT"
        for each in ("tcp", "udp")
    ),
)
_PLANTED = (
    f'alert udp any any -> any any (msg:"planted"; content:"{SIGNATURE.decode()}"; sid:{SID};)'
)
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


def write_chain(
    folder: Path, firewall: Iterable[str] = _FIREWALL, ids: Iterable[str] = ()
) -> Chain:
    """Beside the chain file go NAME.rules and NAME.yaml, which is a function's profile.

    `firewall` holds the rules of FORWARD, and `ids` those that the IDS has beside `SIGNATURE`'s.
    """
    folder.mkdir(exist_ok=True)
    forward = "".join(f"-A FORWARD {rule}\n" for rule in firewall)
    texts = {
        "nat": _NAT,
        "fw": f"*filter\n:FORWARD DROP [0:0]\n{forward}COMMIT\n",
        "ids": "".join(f"{rule}\n" for rule in (_PLANTED, *ids)),
    }
    functions = []
    for name, rules in texts.items():
        (folder / f"{name}.rules").write_text(rules)
        function: dict[str, object] = {"name": name, "kind": "snort", "rules": f"{name}.rules"}
        if name in _INTERFACES:
            function |= {"kind": "iptables", "interfaces": _INTERFACES[name]}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(function | _as_in_neutron(name)))
        functions.append(function)
    (folder / "chain.yaml").write_text(yaml.safe_dump({"name": "edge", "functions": functions}))
    return chainfile.load(folder / "chain.yaml")


def _as_in_neutron(name: str) -> dict[str, object]:
    sides = {
        side: {"name": interface["name"], "address": "neutron"}
        for side, interface in _INTERFACES.get(name, {}).items()
    }
    return {"interfaces": sides} if sides else {}


@dataclass(frozen=True, slots=True)
class Edge:
    """Its ports are named client, server, nat-in, nat-out, fw-in and so on."""

    tenancy: Tenancy
    client: Server
    server: Server
    appliances: Mapping[str, Appliance]

    @property
    def ids(self) -> Engine:
        engine = self.appliances["ids"].instance.ids
        assert engine
        return engine

    def groups(self) -> list[Resource]:
        """Each has a mapping: for replies, the stock driver passes the NAT's on the wrong way."""
        groups = []
        for name, appliance in self.appliances.items():
            sources = {
                "ingress_n_tuple": CLIENT if name == "nat" else TRANSLATED,
                "egress_n_tuple": TRANSLATED,
            }
            mapping = {side: {"source_ip_prefix": f"{each}/32"} for side, each in sources.items()}
            parameters = {"ppg_n_tuple_mapping": mapping}
            groups.append(
                self.tenancy.group(name, appliance, port_pair_group_parameters=parameters)
            )
        return groups

    def add_profiles(self, groups: list[Resource]) -> list[Resource]:
        """Those of the NAT and the firewall are authoritative, so an admin adds them."""
        profiles = []
        for group in groups:
            instance = self.appliances[group["name"]].instance
            [rules] = instance.deployment.rules
            profile = self.tenancy.cloud.admin.neutron.create(
                "sfc/vnf_profiles",
                project_id=self.tenancy.project.id,
                port_pair_group_id=group["id"],
                kind=instance.function.kind,
                authoritative=not instance.runs_ids,
                settings={"rules": rules.name, **_as_in_neutron(group["name"])},
                files={rules.name: rules.read_text()},
            )
            self.tenancy.adopt("sfc/vnf_profiles", profile)
            profiles.append(profile)
        return profiles

    def suit_stock_driver(self) -> None:
        """It leaves frames addressed to the last function, so the IDS sends them on as its own."""
        # What a packet socket sends has no network header yet: bit 240 is the IP destination.
        chain = (
            'chain out { type filter hook egress device "eth1" priority 0; '
            f"@ll,240,32 {int(ip_address(SERVER))} "
            f"ether saddr set {self.appliances['ids'].ports[1]['mac_address']} "
            f"ether daddr set {self.server.interface.mac}; }}; "
        )
        namespace = self.appliances["ids"].instance.namespace
        namespace.run("nft", "-f", "-", stdin=f"table netdev lab_delivery {{ {chain}}}")

    def classifier(self, **fields: object) -> Resource:
        usual = {
            "logical_source_port": self.client.port["id"],
            "logical_destination_port": self.server.port["id"],
            "source_ip_prefix": f"{CLIENT}/32",
            "destination_ip_prefix": f"{SERVER}/32",
        }
        return self.tenancy.create("sfc/flow_classifiers", **(usual | fields))

    def chain(
        self,
        groups: list[Resource],
        classifier: Resource,
        name: str = "edge",
        *,
        symmetric: bool = True,
    ) -> Resource:
        return self.tenancy.create(
            "sfc/port_chains",
            name=name,
            port_pair_groups=[each["id"] for each in groups],
            flow_classifiers=[classifier["id"]],
            chain_parameters={"symmetric": symmetric},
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
