"""What a chain file says of where a routed function sends a packet."""

from ipaddress import ip_network

from nfp_analyzer.fields import Direction
from nfp_analyzer.function import Function, Interface, Route
from nfp_analyzer.traffic import UNROUTABLE, Network


def own_addresses(function: Function) -> list[Network]:
    return [ip_network(address.ip) for address in function.sides.addresses]


def has_plain_sides(function: Function) -> bool:
    """At most one interface a side, and no VLAN: the only router that the switch can imitate."""
    sides = function.sides.ingress, function.sides.egress
    return all(len(side) <= 1 and all(each.vlan is None for each in side) for side in sides)


def leaving(function: Function, direction: Direction) -> Interface:
    """The interface of a function with plain sides by which `direction` leaves it."""
    return next(iter(function.sides.leaving(direction)), Interface())


def next_hops(function: Function, direction: Direction) -> list[Route]:
    """Routes for packets that go in `direction`, longest prefix first.

    One without a MAC stands for all that the file does not settle: an unlisted neighbour, the
    function itself, a broadcast, or a way back out of the side that the packet came in by.
    """
    out, back = leaving(function, direction), leaving(function, direction.opposite)
    hops: dict[Network, str | None] = {route.to: None for route in back.routes}
    hops |= {address.network: None for address in function.sides.addresses}
    hops |= {route.to: route.mac if out.mac else None for route in out.routes}
    broadcasts = [
        ip_network(address.network.broadcast_address)
        for address in function.sides.addresses
        if address.version == 4 and address.network.prefixlen < 31
    ]
    hops |= dict.fromkeys([*UNROUTABLE, *broadcasts, *own_addresses(function)])
    return [Route(to, hops[to]) for to in sorted(hops, key=lambda to: -to.prefixlen)]
