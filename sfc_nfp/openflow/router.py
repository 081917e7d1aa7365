"""What a routed function does besides its rules: take frames for its MAC, and pick the next hop.

MACs that the chain file does not give are learned from the frames that the real function sends,
which are exact evidence of its routes. Until then, packets visit it.
"""

from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_network

from nfp_analyzer import traffic
from nfp_analyzer.fields import Direction, Family
from nfp_analyzer.function import Route
from nfp_analyzer.notation import joined, protocol_text
from nfp_analyzer.routing import leaving, next_hops
from sfc_nfp.openflow.pipeline import (
    HOP,
    NEXT_MAC,
    PREVIOUS_MAC,
    Fact,
    Register,
    Table,
    learned_cookie,
)
from sfc_nfp.openflow.site import Site

LEARNED_LIMIT = 8192
LEARNED_SECONDS = 300
UNTAGGED = "vlan_tci=0/0x1000"
_UNICAST = "dl_dst=00:00:00:00:00:00/01:00:00:00:00:00"
_LEARNED_PRIORITY = 200
_ETH_TYPE = {Family.IPV4: "0x800", Family.IPV6: "0x86dd"}

LEAVE = joined(Table.SOURCE_MAC.go, f"move:{NEXT_MAC.mac}->eth_dst[]", "dec_ttl")


def nat_addresses(site: Site) -> Iterator[traffic.Network]:
    """The sources that its NAT gives. Only the function knows what is behind its own ports."""
    for family, translation in site.translations:
        if translation.source and translation.addresses:
            kind = IPv4Address if family is Family.IPV4 else IPv6Address
            yield ip_network(kind(translation.addresses[0]))


def write(site: Site) -> None:
    function, direction = site.hop.function, site.hop.direction
    if mac := leaving(function, direction.opposite).mac:
        site.add(Table.ADDRESSED, 100, f"{UNTAGGED},dl_dst={mac}", Fact.ADDRESSED.note)
    if mac := leaving(function, direction).mac:
        site.add(Table.SOURCE_MAC, 100, "", f"set_field:{mac}->eth_src")
    _routes(site, direction, Table.NEXT_HOP, NEXT_MAC, Fact.NEXT_KNOWN)
    for address in set(nat_addresses(site)):
        site.add(Table.NEXT_HOP, _LEARNED_PRIORITY + 1, _within(address, source=False))
    if site.offload.stateful:
        _routes(site, direction.opposite, Table.PREVIOUS_HOP, PREVIOUS_MAC, Fact.PREVIOUS_KNOWN)
    _learn(site)


def _within(network: traffic.Network, *, source: bool) -> str:
    family = Family.of(network.version)
    return f"{protocol_text(family)},{family.source if source else family.destination}={network}"


def _routes(
    site: Site, direction: Direction, table: Table, register: Register, known: Fact
) -> None:
    for route in _routable(site, direction):
        mac = route.mac and joined(register.set(int(route.mac.replace(":", ""), 16)), known.note)
        match = _within(route.to, source=table is Table.PREVIOUS_HOP)
        site.add(table, 1 + route.to.prefixlen, match, mac or "")


def _routable(site: Site, direction: Direction) -> list[Route]:
    """GATE has already sent special addresses to the function."""
    routes = next_hops(site.hop.function, direction)
    return [route for route in routes if route.to not in traffic.UNROUTABLE]


def _learn(site: Site) -> None:
    cookie = learned_cookie(site.chain, site.slot)

    def learn(table: Table, hop: int, *specs: str) -> str:
        head = f"table={table.value},priority={_LEARNED_PRIORITY},cookie={cookie:#x}"
        return f"learn({joined(head, f'limit={LEARNED_LIMIT}', HOP.has(hop), *specs)})"

    def neighbour(family: Family) -> str:
        head = f"hard_timeout={LEARNED_SECONDS},eth_type={_ETH_TYPE[family]}"
        to = f"{family.destination}[]"
        there = to, f"load:eth_dst[]->{NEXT_MAC.mac}", f"load:1->{Fact.NEXT_KNOWN.bit}"
        back = (
            f"{family.source}[]={to}",
            f"load:eth_dst[]->{PREVIOUS_MAC.mac}",
            f"load:1->{Fact.PREVIOUS_KNOWN.bit}",
        )
        return joined(
            learn(Table.NEXT_HOP, site.id, head, *there),
            learn(Table.PREVIOUS_HOP, site.opposite_id, head, *back) * site.offload.stateful,
        )

    own = ""
    if not leaving(site.hop.function, site.hop.direction).mac:
        addressed = "vlan_tci=0", "eth_dst[]=eth_src[]", f"load:1->{Fact.ADDRESSED.bit}"
        own = joined(
            learn(Table.SOURCE_MAC, site.id, "load:eth_src[]->eth_src[]"),
            learn(Table.ADDRESSED, site.opposite_id, *addressed),
        )
        site.add(Table.LEARN, 0, UNTAGGED, own)
    for family in site.offload.families:
        match = joined(UNTAGGED, _UNICAST, protocol_text(family))
        site.add(Table.LEARN, 1, match, own, neighbour(family))
    for route in next_hops(site.hop.function, site.hop.direction):
        settled = route.mac or route.to in traffic.UNROUTABLE
        match = joined(UNTAGGED, _UNICAST, _within(route.to, source=False))
        learning = "" if settled else neighbour(Family.of(route.to.version))
        site.add(Table.LEARN, 2 + route.to.prefixlen, match, own, learning)
