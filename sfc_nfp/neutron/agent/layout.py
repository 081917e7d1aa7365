"""Where a port chain runs, and the links that join it to its Neutron ports.

One host, the anchor, runs the chain's whole program. Each of the program's ports is a link: a patch
port to br-int, and from there the Neutron port itself or a tunnel to its host. Every host works the
layout out alike from the description.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction
from sfc_nfp.neutron import translation
from sfc_nfp.neutron.description import Group, Pair, Port, PortChain
from sfc_nfp.switch.tunnels import hashed

PREFIX = "nfp-"
MAC_PREFIX = "06:6e:66:70"
SIDES = ("ingress", "egress")


@dataclass(frozen=True, slots=True)
class Link:
    name: str
    """Of its port on the chains' bridge."""
    side: Direction
    """The direction of the packets that enter the function, or the chain, there."""
    port: Port | None = None
    """None at an end of the chain."""
    pair: Pair | None = None
    group: Group | None = None

    @property
    def peer(self) -> str:
        """Its port on br-int."""
        return f"{self.name}-int"


@dataclass(frozen=True)
class Layout:
    chain: PortChain
    """Without the pairs and classifiers whose ports are bound nowhere.

    In a service graph, a chain that follows others has the sources of those at the top.
    """

    @staticmethod
    def of(chain: PortChain) -> Layout:
        groups = tuple(
            replace(each, pairs=tuple(p for p in each.pairs if p.ingress.host and p.egress.host))
            for each in chain.groups
        )
        classifiers = chain.classifiers
        if chain.graph and chain.graph.follows:
            first = next((port for port in chain.graph.sources if port.host), None)
            classifiers = tuple(replace(each, source=first) for each in classifiers)
        steering = tuple(each for each in classifiers if each.source and each.source.host)
        return Layout(replace(chain, groups=groups, classifiers=steering))

    def check(self) -> None:
        if self.chain.refusal:
            raise InputError(self.chain.refusal)
        for group in self.chain.groups:
            if not (group.pairs or group.in_switch):
                raise InputError(f"{group.name} has no port pair that is bound to a host")
        if not self._anchors:
            raise InputError("none of its sources is bound to a host")
        ports = [*self.chain.ports()]
        if len(self.chain.hosts) > 1 and not all(each.tunnel_ip for each in ports if each.host):
            raise InputError(
                "its ports are on several hosts, and one of them has no tunnel address"
            )

    @property
    def follows(self) -> tuple[str, ...]:
        return self.chain.graph.follows if self.chain.graph else ()

    @property
    def leads(self) -> tuple[str, ...]:
        return self.chain.graph.leads if self.chain.graph else ()

    @property
    def passed(self) -> list[Port]:
        """The ports of its functions, and of those in the chains above it."""
        return [*self.function_ports, *(self.chain.graph.functions if self.chain.graph else ())]

    def ends(self, side: Direction) -> list[Port]:
        """The classifiers' source ports, or their destination ports."""
        if side is Direction.FORWARD and self.chain.graph and self.follows:
            return [port for port in self.chain.graph.sources if port.host]
        found = ((each.source, each.destination)[side] for each in self.chain.classifiers)
        return list({port.id: port for port in found if port}.values())

    @cached_property
    def anchor(self) -> Port:
        """A port on the host with most of the functions, or of equals, one with a source."""
        counts = Counter(port.host for port in self.function_ports)
        return max(self._anchors, key=lambda port: counts[port.host])

    @property
    def _anchors(self) -> list[Port]:
        return [*self.ends(Direction.FORWARD), *self.function_ports]

    @cached_property
    def outlet(self) -> Port | None:
        """A port on the host where packets leave the chain, which has the sources' network."""
        sources = self.ends(Direction.FORWARD)
        if self.follows and self.chain.symmetric:
            return next(iter(sources), None)  # The chain above is on that host.
        # The chains that follow it are not on its destinations' hosts.
        ports = [*sources, *self.function_ports] if self.leads else self.chain.ports()
        near = (p for p in ports if sources and p.network.id == sources[0].network.id)
        return next(
            (p for p in near if p.host == self.anchor.host), sources[0] if sources else None
        )

    @cached_property
    def function_ports(self) -> list[Port]:
        return [link.port for link in self.links if link.port]

    @cached_property
    def links(self) -> list[Link]:
        """The two ends come first, by direction."""
        return [*(Link(self._name(SIDES[side]), side) for side in Direction), *self._sides()]

    def _sides(self) -> Iterator[Link]:
        for group in self.chain.groups:
            for pair in group.pairs:
                for side, port in zip(Direction, (pair.ingress, pair.egress), strict=True):
                    if side is Direction.FORWARD or not group.tap:
                        yield Link(self._port_name(port, SIDES[side]), side, port, pair, group)

    def _name(self, what: str) -> str:
        return f"{PREFIX}{self.chain.number}-{self.chain.id[:8]}-{what}"

    def _port_name(self, port: Port, side: str) -> str:
        return self._name(f"{port.id[:13]}-{side}")

    @cached_property
    def crossings(self) -> list[tuple[Link, str]]:
        """The links that may go through a tunnel, each with the host at its far end."""
        if not self._anchors:
            return []
        return [
            (link, host)
            for link in self.links
            for host in ([link.port.host] if link.port else sorted(self.chain.hosts))
            if host and host != self.anchor.host
        ]

    @property
    def mac(self) -> str:
        return f"{MAC_PREFIX}:{self.chain.number.to_bytes(2).hex(':')}"

    def met(self, direction: Direction) -> list[Group]:
        """Its groups, in the order in which a packet meets them."""
        return [*self.chain.groups[:: 1 if direction is Direction.FORWARD else -1]]

    @property
    def undeclared(self) -> list[Group]:
        """The groups that may translate, for all that is known of them."""
        return [
            each
            for each in self.chain.groups
            if not (each.tap or each.n_tuple_mapping)
            and (not each.profile or each.profile.kind == "opaque")
        ]

    @property
    def serial_because(self) -> str | None:
        """Copies, and the window's markers, are known only by the port that they return on."""
        for group in self.chain.groups:
            if group.shared:
                return f"{group.name} is in another chain too"
            if not group.tap and any(each.ingress.id == each.egress.id for each in group.pairs):
                return f"a port pair of {group.name} has only one port"
            if not group.tap and any(each.correlation for each in group.pairs):
                return f"{group.name} expects an MPLS or NSH header"
        return None

    def document(self) -> dict[str, Any]:
        written = translation.document(self.chain, self._port_name)
        # At each end there is one, for security groups or else for a tunnel.
        written["recirculations"] = 1
        written["tenant"] = f"t{hashed(self.chain.project_id, 16):x}"
        written["ports"] = {SIDES[link.side]: link.name for link in self.links[:2]}
        if self.serial_because:
            written["moves"] = []
        for function, group in zip(written["functions"], self.chain.groups, strict=True):
            if group.in_switch:
                continue
            function["readdressed"] = True
            if group.lb_fields:
                function["spread_by"] = [*group.lb_fields]
            # It may be a router, which would answer no probe that is meant for a wire.
            if function["kind"] == "opaque":
                function.setdefault("mode", "routed")
        return written
