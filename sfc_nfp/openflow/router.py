"""What a routed function does besides its rules: take frames for its MAC, and pick the next hop.

MACs that the chain file does not give are learned from the frames that the real function sends,
which are exact evidence of its routes. Until then, packets visit it.
"""

from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_network

from nfp_analyzer import traffic
from nfp_analyzer.fields import Direction, Family
from nfp_analyzer.function import Interface
from nfp_analyzer.notation import UNTAGGED, joined, protocol_text
from nfp_analyzer.routing import leaving, next_hops
from sfc_nfp.openflow.pipeline import HOP, NEXT, PREVIOUS, Fact, Register, Table, transient_cookie
from sfc_nfp.openflow.site import Site

LEARNED_LIMIT = 8192
LEARNED_SECONDS = 300
TAGGED = "vlan_tci=0x1000/0x1000"
UNICAST = "dl_dst=00:00:00:00:00:00/01:00:00:00:00:00"
_LEARNED_PRIORITY = 200
ETH_TYPE = {Family.IPV4: "0x800", Family.IPV6: "0x86dd"}
_MAC_BITS = 48


def nat_addresses(site: Site) -> Iterator[traffic.Network]:
    """The sources that its NAT gives. Only the function knows what is behind its own ports."""
    for family, translation in site.translations:
        if translation.source and translation.addresses:
            kind = IPv4Address if family is Family.IPV4 else IPv6Address
            yield ip_network(kind(translation.addresses[0]))


def tag(interface: Interface) -> str:
    return f"dl_vlan={interface.vlan}" if interface.vlan else UNTAGGED


def _noting(register: Register, vlan: int) -> str:
    """Has a learned flow put this frame's destination in a register."""
    return f"load:eth_dst[]->{register.name}[0..47],load:{vlan}->{register.name}[48..63]"


def write(site: Site) -> None:
    function, direction = site.hop.function, site.hop.direction
    entering = leaving(function, direction.opposite)
    for interface in entering:
        if interface.mac:
            match = joined(tag(interface), f"dl_dst={interface.mac}")
            site.add(Table.ADDRESSED, 100, match, Fact.ADDRESSED.note)
    if function.readdressed:
        site.add(Table.ADDRESSED, 100, joined(UNTAGGED, UNICAST), Fact.ADDRESSED.note)
    _routes(site, direction, Table.NEXT_HOP, NEXT, Fact.NEXT_KNOWN)
    for address in set(nat_addresses(site)):
        site.add(Table.NEXT_HOP, _LEARNED_PRIORITY + 1, _within(address, source=False))
    if site.offload.stateful:
        _routes(site, direction.opposite, Table.PREVIOUS_HOP, PREVIOUS, Fact.PREVIOUS_KNOWN)
    site.add(Table.TAG, 20, TAGGED, "pop_vlan", Table.RETAG.go)
    site.add(Table.TAG, 10, UNTAGGED, Table.RETAG.go)
    for interface in leaving(function, direction):
        _leave(site, interface)
        _learn(site, interface)


def _chosen(vlan: int) -> str:
    return NEXT.has(vlan << _MAC_BITS, 0xFFFF << _MAC_BITS)


def _leave(site: Site, interface: Interface) -> None:
    vlan = interface.vlan or 0
    site.add(
        Table.RETAG,
        10,
        site.with_ip(_chosen(vlan)),
        f"set_field:{interface.mac}->eth_src" if interface.mac else Table.SOURCE_MAC.go,
        f"move:{NEXT.name}[0..47]->eth_dst[]",
        "dec_ttl",
        f"push_vlan:0x8100,set_field:{0x1000 | vlan}->vlan_vid" * bool(vlan),
        Table.ONWARD.go,
    )


def _within(network: traffic.Network, *, source: bool) -> str:
    family = Family.of(network.version)
    return f"{protocol_text(family)},{family.source if source else family.destination}={network}"


def _routes(site: Site, direction: Direction, table: Table, into: Register, known: Fact) -> None:
    for to, mac, vlan in next_hops(site.hop.function, direction):
        # GATE has already sent special addresses to the function.
        if to not in traffic.UNROUTABLE and Family.of(to.version) in site.offload.families:
            neighbour = vlan << _MAC_BITS | int((mac or "0").replace(":", ""), 16)
            actions = joined(into.set(neighbour), known.note) if mac else ""
            site.add(table, 1 + to.prefixlen, _within(to, source=into is PREVIOUS), actions)


def _learn(site: Site, interface: Interface) -> None:
    vlan = interface.vlan or 0
    cookie = transient_cookie(site.chain, site.slot)

    def learn(table: Table, hop: int, *specs: str) -> str:
        head = f"table={table.value},priority={_LEARNED_PRIORITY},cookie={cookie:#x}"
        return f"learn({joined(head, f'limit={LEARNED_LIMIT}', HOP.has(hop), *specs)})"

    def neighbour(family: Family) -> str:
        head = f"hard_timeout={LEARNED_SECONDS},eth_type={ETH_TYPE[family]}"
        to = f"{family.destination}[]"
        there = to, _noting(NEXT, vlan), f"load:1->{Fact.NEXT_KNOWN.bit}"
        back = (
            f"{family.source}[]={to}",
            _noting(PREVIOUS, vlan),
            f"load:1->{Fact.PREVIOUS_KNOWN.bit}",
        )
        return joined(
            learn(Table.NEXT_HOP, site.id, head, *there),
            learn(Table.PREVIOUS_HOP, site.opposite_id, head, *back) * site.offload.stateful,
        )

    own = ""
    if not interface.mac:
        addressed = "vlan_tci[0..12]", "eth_dst[]=eth_src[]", f"load:1->{Fact.ADDRESSED.bit}"
        chosen = f"{NEXT.name}[48..63]={vlan}"
        own = joined(
            learn(Table.SOURCE_MAC, site.id, chosen, "load:eth_src[]->eth_src[]"),
            learn(Table.ADDRESSED, site.opposite_id, *addressed),
        )
        site.add(Table.LEARN, 0, tag(interface), own)
    frames = joined(tag(interface), UNICAST)
    for family in site.offload.families:
        site.add(Table.LEARN, 1, joined(frames, protocol_text(family)), own, neighbour(family))
    hops = next_hops(site.hop.function, site.hop.direction)
    settled = [hop.to for hop in hops if hop.mac and hop.vlan == vlan]
    for to, mac, _ in hops:
        family = Family.of(to.version)
        if to in traffic.UNROUTABLE or mac:
            if to in traffic.UNROUTABLE or to in settled:
                site.add(
                    Table.LEARN, 2 + to.prefixlen, joined(frames, _within(to, source=False)), own
                )
        elif any(to.version == each.version and to.overlaps(each) for each in settled):
            match = joined(frames, _within(to, source=False))
            site.add(Table.LEARN, 2 + to.prefixlen, match, own, neighbour(family))
