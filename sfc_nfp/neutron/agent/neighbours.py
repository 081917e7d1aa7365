"""What hosts say to their neighbours, which no chain carries.

It is exempt only where it cannot leave the link. Or else these ports and types would be a way past
the functions, to anywhere.
"""

from collections.abc import Iterator

from nfp_analyzer import traffic
from nfp_analyzer.notation import joined, spell_matches
from sfc_nfp.neutron.description import Port

_DHCP = ("udp,tp_src=68,tp_dst=67", "udp,tp_src=67,tp_dst=68")
_DHCP6 = ("udp6,tp_src=546,tp_dst=547", "udp6,tp_src=547,tp_dst=546")
_RESOLUTION, _NOTICES = map(spell_matches, (traffic.ADDRESS_RESOLUTION, traffic.LINK_NOTICES))
_TO_ALL, _TO_ALL6 = "nw_dst=255.255.255.255", "ipv6_dst=ff02::/16"
_FROM_NEAR6, _TO_NEAR6 = "ipv6_src=fe80::/10", "ipv6_dst=fe80::/10"
_GROUP_MAC = "dl_dst=01:00:00:00:00:00/01:00:00:00:00:00"

ANYWHERE = (*_RESOLUTION, *_NOTICES, *_DHCP, *_DHCP6)
"""Whatever their addresses. None comes out of a chain."""
ON_THE_LINK = (
    *_RESOLUTION,
    *(joined(each, near) for each in _NOTICES for near in (_FROM_NEAR6, _TO_ALL6)),
    *(joined(each, _TO_ALL) for each in _DHCP),
    *(joined(each, near) for each in _DHCP6 for near in (_TO_NEAR6, _TO_ALL6)),
)


def renewals(port: Port) -> list[str]:
    """DHCP that is not broadcast."""
    networks = {each.network for each in port.interfaces if each.version == 4}
    return [joined(each, f"nw_dst={network}") for each in _DHCP for network in networks]


def as_a_host(port: Port) -> Iterator[str]:
    """What a router sends from the port for itself, and cannot have got from a chain.

    Its MACs do not show that: a neighbour may have told it to broadcast what it forwards.
    """
    yield from (*ON_THE_LINK, *renewals(port))
    yield f"ipv6,dl_src={port.mac},{_TO_NEAR6}"
    for unrouted in (f"ip,{_TO_ALL}", "ip,nw_dst=224.0.0.0/24", f"ipv6,{_TO_ALL6}"):
        yield joined(_GROUP_MAC, unrouted)
    for own in port.interfaces:
        if own.version == 6:
            yield f"{_GROUP_MAC},ipv6,ipv6_src={own.ip},ipv6_dst=ff00::/8"
            continue
        yield f"ip,nw_src={own.ip},nw_dst=169.254.169.254"
        for group in ("224.0.0.0/4", own.network.broadcast_address):
            yield f"{_GROUP_MAC},ip,nw_src={own.ip},nw_dst={group}"
