"""What a router does with one packet apart from its rules: receives, routes and retags it."""

from collections.abc import Hashable
from ipaddress import ip_network

from nfp_analyzer.exits import MULTICAST, Exit, exits, holders, own_addresses, subnets
from nfp_analyzer.fields import Direction, Family, Field
from nfp_analyzer.function import Sides
from nfp_analyzer.match import Match, Packet, network_range, one_of, overlap, ranges
from nfp_analyzer.walk import Bounds, bound, changed, fit


def _among(family: Family, field: Field, *networks: str) -> Match:
    values = ranges(network_range(ip_network(each)) for each in networks)
    return {Field.FAMILY: one_of(family), field: values}


_NOBODY = ("127.0.0.0/8", "255.255.255.255")
_MARTIANS = (
    _among(Family.IPV4, Field.NW_SRC, *_NOBODY, "224.0.0.0/4"),
    _among(Family.IPV4, Field.NW_DST, *_NOBODY, "224.0.0.0/24"),
    _among(Family.IPV6, Field.IPV6_SRC, "::1", "fe80::/10", "ff00::/8"),
    _among(Family.IPV6, Field.IPV6_DST, "::1", "fe80::/10", "ff02::/16"),
)
_EXPIRING: tuple[Match, ...] = ({Field.NW_TTL: ((0, 1),)},)


class Router:
    def __init__(self, sides: Sides, packet: Packet) -> None:
        direction = Direction(packet.get(Field.DIRECTION, 0))
        family = Family(packet.get(Field.FAMILY, 0))
        self.sides, self.direction, self.family = sides, direction, family
        # An address that the packet leaves out is 0 too, but stands for any.
        ends = {family.source, family.destination} & packet.keys()
        self.martians = (*_MARTIANS, *({end: one_of(0)} for end in ends))
        self.entering = sides.entering(direction)
        self.has_vlans = any(each.vlan for each in self.entering)
        own = own_addresses(sides, family)
        own += [last for _, last in subnets(sides) if family is Family.IPV4]
        self._from_itself = ({family.source: one_of(*own)},) if family is Family.IPV4 else ()
        self._to_itself = ({family.destination: one_of(*own)},)
        self._multicast = ({family.destination: (MULTICAST[family],)},)
        self._ways = exits(sides, direction, family)

    @staticmethod
    def kind(packet: Packet) -> Hashable:
        """Packets of one kind can share a Router."""
        return packet.get(Field.DIRECTION), packet.get(Field.FAMILY), tuple(packet)

    def tagged(self, packet: Bounds) -> set[Bounds]:
        """A packet that names no VLAN comes by the interface whose routes hold its source."""
        source = (bound(packet, self.family.source),)
        return {
            _on_vlan(packet, each.vlan)
            for best, values in holders(self.entering, self.family)
            if overlap(values, source)
            for each in best or self.entering
        }

    def receives(self, packet: Bounds) -> bool | None:
        return fit([{Field.VLAN: one_of(*(each.vlan or 0 for each in self.entering))}], packet)

    def obstacles(self, packet: Bounds, routable: bool) -> dict[str, bool | None]:
        """What may keep it from going on. `routable`: NAT picked its destination, which is open."""
        multicast, spoofed = fit(self._multicast, packet), fit(self._from_itself, packet)
        back = not routable and any(way.back for way in self._exits(packet))
        return {
            "it is for the function itself": not routable and fit(self._to_itself, packet),
            "no router forwards this address": bool(fit(self.martians, packet) or spoofed),
            "it needs a multicast route": None if multicast else False,
            "its TTL runs out": fit(_EXPIRING, packet),
            "its route leads back out of the side that it came in by": None if back else False,
        }

    def sent(self, packet: Bounds) -> set[Bounds]:
        """One hop older, and with the tag of the interface that it leaves by."""
        low, high = bound(packet, Field.NW_TTL)
        packet = changed(packet, {Field.NW_TTL: (max(low - 1, 1), max(high - 1, 1))})
        ways = [way.interfaces for way in self._exits(packet) if not way.back]
        vlans = {each.vlan for way in ways or [self.sides.leaving(self.direction)] for each in way}
        return {_on_vlan(packet, vlan) for vlan in vlans or [None]}

    def _exits(self, packet: Bounds) -> list[Exit]:
        destination = (bound(packet, self.family.destination),)
        return [way for way, values in self._ways if overlap(values, destination)]


def _on_vlan(packet: Bounds, vlan: int | None) -> Bounds:
    return changed(packet, {Field.VLAN: (vlan or 0, vlan or 0)})
