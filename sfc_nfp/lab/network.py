"""Makes a namespace a host, a router or a wire."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from nfp_analyzer.fields import Direction, Family
from nfp_analyzer.function import Interface, Sides
from sfc_nfp.lab.namespace import Namespace
from sfc_nfp.lab.wiring import Address, first_address

_VERSION = {Family.IPV4: 4, Family.IPV6: 6}
_FIRST_TABLE = 101
_HOUR = 3600

# A namespace inherits some of the host's settings. With these, what a stack sends depends on
# neither those nor the clock, and it sends nothing unasked.
_STACK: dict[str, int | str] = {
    **{
        key.format(scope): value
        for scope in ("all", "default")
        for key, value in {
            "ipv4/conf/{}/rp_filter": 0,
            "ipv4/conf/{}/send_redirects": 0,
            "ipv4/conf/{}/arp_ignore": 0,
            "ipv4/conf/{}/arp_filter": 0,
            "ipv4/conf/{}/proxy_arp": 0,
            "ipv6/conf/{}/disable_ipv6": 0,
            "ipv6/conf/{}/accept_dad": 0,
            "ipv6/conf/{}/accept_ra": 0,
            "ipv6/conf/{}/router_solicitations": 0,
            "ipv6/conf/{}/mldv2_unsolicited_report_interval": 1,
        }.items()
    },
    "ipv4/icmp_ratemask": 0,
    "ipv4/icmp_ratelimit": 0,
    "ipv4/icmp_errors_use_inbound_ifaddr": 1,
    "ipv6/icmp/ratemask": "\n",
    "ipv6/icmp/ratelimit": 0,
}


def prepare(namespace: Namespace, *, speaks_ip: bool, forwards: bool = False) -> None:
    """Call before any device is added."""
    namespace.sysctl(_STACK if speaks_ip else {"ipv6/conf/default/disable_ipv6": 1})
    namespace.sysctl({"ipv4/ip_forward": int(forwards), "ipv6/conf/all/forwarding": int(forwards)})
    namespace.ip(["link set lo up"])


def keep_fragments(namespace: Namespace) -> None:
    """An incomplete datagram would time out, with an ICMP error, in the middle of a later run."""
    keys = ("ipv4/ipfrag_time", "ipv6/ip6frag_time", "netfilter/nf_conntrack_frag6_timeout")
    present = namespace.call(lambda: [key for key in keys if Path("/proc/sys/net", key).exists()])
    namespace.sysctl(dict.fromkeys(present, _HOUR))


def add_addresses(namespace: Namespace, interfaces: Iterable[Interface]) -> None:
    namespace.ip(
        f"address add {address} dev {interface.name} noprefixroute"
        for interface in interfaces
        for address in interface.addresses
    )


def make_wire(namespace: Namespace, bridge: str, devices: Iterable[str]) -> None:
    """A bridge that learns nothing, since one port may get the frames of both directions."""
    lines = [f"link add {bridge} type bridge stp_state 0 mcast_snooping 0"]
    for device in devices:
        lines.append(f"link set dev {device} master {bridge}")
        lines.append(f"link set dev {device} type bridge_slave learning off")
    namespace.ip([*lines, f"link set dev {bridge} up"])


def make_router(namespace: Namespace, sides: Sides) -> None:
    """What enters one side is routed by the table of its direction, whatever its address."""
    add_addresses(namespace, sides.ingress + sides.egress)
    for version in _VERSION.values():
        rules = (
            f"rule add iif {sides.entering(each)[0].name} lookup {_FIRST_TABLE + each}"
            for each in Direction
        )
        namespace.ip(rules, version)


def route_across(
    namespace: Namespace,
    sides: Sides,
    before: Interface,
    after: Interface,
    downstream: Iterable[Address],
) -> None:
    """Point a router at its neighbours. Its own packets go back, unless they are for downstream."""
    ingress, egress = sides.ingress[0], sides.egress[0]
    known = tuple(downstream)
    for family, version in _VERSION.items():
        back, on = _via(ingress, before, family), _via(egress, after, family)
        lines = [
            f"route replace default {on} table {_FIRST_TABLE + Direction.FORWARD}",
            f"route replace default {back} table {_FIRST_TABLE + Direction.REVERSE}",
            f"route replace default {back}",
            *(f"route replace {each} {on}" for each in known if each.version == version),
        ]
        namespace.ip(lines, version)


def seed_neighbour(namespace: Namespace, side: Interface, hop: Interface) -> None:
    namespace.ip(
        f"neighbour replace {first_address(hop, family)} lladdr {hop.mac} dev {side.name}"
        for family in Family
    )


def forget_neighbours(namespace: Namespace) -> None:
    namespace.ip(["neighbour flush nud all"])


def _via(side: Interface, hop: Interface, family: Family) -> str:
    mtu = f" mtu {side.mtu}" if side.mtu else ""
    return f"via {first_address(hop, family)} dev {side.name} onlink{mtu}"


@dataclass(slots=True)
class End:
    """The client or the server."""

    namespace: Namespace
    interface: Interface
    gateway: Interface
    """The nearest router, or the other end."""
    further: dict[str, str] = field(default_factory=dict)
    """Its device at each further end of a graph. Nothing is routed there."""

    def address(self, family: Family = Family.IPV4) -> Address:
        return first_address(self.interface, family)

    def route_through(self, gateway: Interface) -> None:
        self.gateway = gateway
        for family, version in _VERSION.items():
            route = f"route replace default {_via(self.interface, gateway, family)}"
            self.namespace.ip([route], version)
        seed_neighbour(self.namespace, self.interface, gateway)
