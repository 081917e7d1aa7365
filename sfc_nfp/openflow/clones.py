"""Makes the instances of a router look like one to its neighbours, whatever their MACs.

The switch learns each instance's MACs from the frames that it sends. A frame for any of them is
readdressed to the instance that gets it. Where the chain file gives a MAC, only that one is shown.
"""

from collections.abc import Mapping

from nfp_analyzer.fields import Direction
from nfp_analyzer.notation import joined
from nfp_analyzer.routing import leaving
from sfc_nfp.openflow.pipeline import HOP, INSTANCE, Errand, Table, transient_cookie
from sfc_nfp.openflow.program import Flow, Member
from sfc_nfp.openflow.router import tag
from sfc_nfp.openflow.site import Site, instance

ADDRESS = joined(Table.CLONE_ADDRESSED.go, Table.CLONE_MAC.go)
_LEARNED_LIMIT = 4096
_ADVERTISED = {
    "arp": "arp_sha",
    "icmp6,icmp_type=135,icmp_code=0": "nd_sll",
    "icmp6,icmp_type=136,icmp_code=0": "nd_tll",
}


def write(site: Site) -> None:
    function, direction = site.hop.function, site.hop.direction
    learn = _learn(site)
    site.add(Table.CLONE_LEFT, 0, "", learn)
    for interface in leaving(function, direction):
        if interface.mac:
            shown = joined(learn, f"set_field:{interface.mac}->eth_src")
            site.add(Table.CLONE_LEFT, 10, tag(interface), shown)
            for kind, field in _ADVERTISED.items():
                advertise = f"set_field:{interface.mac}->{field}"
                site.add(Table.CLONE_LEFT, 20, joined(tag(interface), kind), shown, advertise)
    for interface in leaving(function, direction.opposite):
        if interface.mac:
            addressed = joined(tag(interface), f"dl_dst={interface.mac}")
            site.add(Table.CLONE_ADDRESSED, 0, addressed, Errand.ADDRESSED.note)


def overhearing(probe: Flow, sites: Mapping[Direction, Site], member: Member) -> Flow:
    """The flow that catches an instance's answers to a probe, made to learn from them too."""
    port = probe.match.partition(",")[0]
    [way] = [each for each in Direction if port == f"in_port={member.ports.leaving(each).number}"]
    return probe._replace(actions=joined(instance(member), _learn(sites[way]), probe.actions))


def _learn(site: Site) -> str:
    def learn(table: Table, *specs: str) -> str:
        cookie = transient_cookie(site.chain, site.slot)
        head = f"table={table.value},priority=10,cookie={cookie:#x},limit={_LEARNED_LIMIT}"
        return f"learn({joined(head, HOP.has(site.opposite_id), 'vlan_tci[0..11]', *specs)})"

    addressed = f"{INSTANCE.name}[{Errand.ADDRESSED.bit_length() - 1}]"
    return joined(
        learn(Table.CLONE_ADDRESSED, "eth_dst[]=eth_src[]", f"load:1->{addressed}"),
        learn(
            Table.CLONE_MAC,
            f"{INSTANCE.name}[0..7]",
            f"{addressed}=1",
            "load:eth_src[]->eth_dst[]",
        ),
    )
