"""What a chain file says of where a routed function sends a packet."""

from ipaddress import ip_network
from typing import NamedTuple

from nfp_analyzer.fields import Direction
from nfp_analyzer.function import Function, Interface
from nfp_analyzer.traffic import UNROUTABLE, Network


class NextHop(NamedTuple):
    to: Network
    mac: str | None = None
    """None for all that the file does not settle: an unlisted neighbour, the function itself, a
    broadcast, or a way back out of the side that the packet came in by."""
    vlan: int = 0
    """Of the interface that leads there; 0 for none."""


def own_addresses(function: Function) -> list[Network]:
    return [ip_network(address.ip) for address in function.sides.addresses]


def broadcasts(function: Function) -> list[Network]:
    networks = (address.network for address in function.sides.addresses if address.version == 4)
    return [ip_network(each.broadcast_address) for each in networks if each.prefixlen < 31]


def leaving(function: Function, direction: Direction) -> tuple[Interface, ...]:
    """The interfaces by which `direction` leaves the function; at least one."""
    return function.sides.leaving(direction) or (Interface(),)


def can_be_imitated(function: Function) -> bool:
    """Whether a frame's port and VLAN tell the interface of a routed function."""
    sides = (leaving(function, direction) for direction in Direction)
    return all(len({each.vlan for each in side}) == len(side) for side in sides)


def only_mac(function: Function, direction: Direction) -> str | None:
    """That of the side by which `direction` leaves, if it is one interface with no VLAN."""
    first, *others = leaving(function, direction)
    return None if others or first.vlan else first.mac


def next_hops(function: Function, direction: Direction) -> list[NextHop]:
    """For packets that go in `direction`, longest prefix first."""
    addresses = function.sides.addresses
    back = (route.to for side in leaving(function, direction.opposite) for route in side.routes)
    hops = [NextHop(to) for to in (*back, *(address.network for address in addresses))]
    for out in leaving(function, direction):
        hops += [NextHop(route.to, out.mac and route.mac, out.vlan or 0) for route in out.routes]
    ending = (*UNROUTABLE, *broadcasts(function), *own_addresses(function))
    hops += [NextHop(to) for to in ending]
    return sorted({hop.to: hop for hop in hops}.values(), key=lambda hop: -hop.to.prefixlen)
