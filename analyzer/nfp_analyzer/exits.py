"""Which of a router's interfaces a packet enters and leaves by, as far as its chain file says."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from nfp_analyzer.fields import Direction, Family
from nfp_analyzer.function import Interface, Sides
from nfp_analyzer.match import Range, Values, network_range
from nfp_analyzer.partition import longest_prefix

type Interfaces = tuple[Interface, ...]

MULTICAST = {Family.IPV4: (0xE << 28, (0xF << 28) - 1), Family.IPV6: (0xFF << 120, (1 << 128) - 1)}


class Exit(NamedTuple):
    interfaces: Interfaces
    """It leaves by one of these. Empty: the side is not declared."""
    back: bool = False
    """They are on the side that it came in by, so it does not go on along the chain."""


@lru_cache(maxsize=64)
def exits(sides: Sides, direction: Direction, family: Family) -> tuple[tuple[Exit, Values], ...]:
    """All destinations, by their way out. With one interface a side, that is the other one."""
    leaving, everything = sides.leaving(direction), (0, family.destination.top)
    if len(sides.ingress) <= 1 and len(sides.egress) <= 1:
        return ((Exit(leaving), (everything,)),)
    out, back = _prefixes(leaving, family), _prefixes(sides.entering(direction), family)
    table = {prefix: Exit(each, back=True) for prefix, each in back.items()}
    table |= {prefix: Exit(each) for prefix, each in out.items()}
    silent = _silent(leaving)
    if everything not in back or everything in out or silent or not leaving:
        known = everything in out or everything in back
        table[everything] = Exit(out.get(everything, ()) + silent if known else leaving)
    table[MULTICAST[family]] = Exit(leaving)
    return tuple(longest_prefix(table).items())


@lru_cache(maxsize=64)
def holders(interfaces: Interfaces, family: Family) -> tuple[tuple[Interfaces, Values], ...]:
    """All addresses, by the interfaces that may hold their best route; none if no route fits."""
    table, everything = _prefixes(interfaces, family), (0, family.source.top)
    table[everything] = table[everything] + _silent(interfaces) if everything in table else ()
    return tuple(longest_prefix(table).items())


def own_addresses(sides: Sides, family: Family) -> list[int]:
    return [int(each.ip) for each in sides.addresses if Family.of(each.version) is family]


def subnets(sides: Sides) -> list[Range]:
    """The connected IPv4 networks that have a broadcast address, which is their last."""
    networks = (each.network for each in sides.addresses if each.version == 4)
    return [network_range(each) for each in networks if each.prefixlen < 31]


def _prefixes(interfaces: Iterable[Interface], family: Family) -> dict[Range, Interfaces]:
    table: dict[Range, Interfaces] = defaultdict(tuple)
    for interface in interfaces:
        connected = {address.network for address in interface.addresses}
        for network in connected | {route.to for route in interface.routes}:
            if Family.of(network.version) is family:
                table[network_range(network)] += (interface,)
    return dict(table)


def _silent(interfaces: Interfaces) -> Interfaces:
    """Those that may hold any address for which no better route than the default is declared."""
    return tuple(each for each in interfaces if not (each.addresses or each.routes))
