"""One chain's links, as one host sees them: to the anchor, to a function, and out of the chain."""

from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from nfp_analyzer.fields import Direction
from nfp_analyzer.function import Mode
from nfp_analyzer.notation import UNTAGGED, joined, spell_matches
from sfc_nfp.neutron.agent import correlation, traffic, tunnels
from sfc_nfp.neutron.agent.layout import Layout, Link
from sfc_nfp.neutron.agent.meters import Limited
from sfc_nfp.neutron.agent.ports import OUTLET, TUNNEL, Ports
from sfc_nfp.neutron.agent.tables import CALLER, IP, LINK, Hook, Table
from sfc_nfp.neutron.agent.traffic import Traffic
from sfc_nfp.neutron.description import Port
from sfc_nfp.openflow import probe
from sfc_nfp.switch.tunnels import hashed

TO_THE_NETWORK = joined(Table.ADDRESS.go, Table.INJECT.go)


@dataclass(frozen=True, slots=True)
class Steered:
    revision: str
    layout: Layout
    traffic: Traffic
    modes: Mapping[str, Mode] | None
    """Of its functions, by name. None if it cannot run: its traffic is then dropped."""
    closed: bool = False
    """Nothing enters it, but its links stay, so that it can be emptied."""
    anchored: bool = False
    """Its program is on this host."""
    plugged: bool = False
    """It is, and uses the plug-in."""


@dataclass(frozen=True, slots=True, eq=False)
class Wiring:
    host: str
    ports: Ports
    keys: Mapping[str, Mapping[tunnels.Way, int]]
    meters: Container[int]
    chain: Steered
    below: Sequence[Layout]
    """The chains whose replies come back through it."""

    @property
    def layout(self) -> Layout:
        return self.chain.layout

    @property
    def _passed(self) -> list[Port]:
        return [*self.layout.passed, *(port for e in self.below for port in e.function_ports)]

    def mode(self, link: Link) -> Mode:
        assert link.group, "an end has no function"
        if link.group.tap:
            return Mode.TAP
        return (self.chain.modes or {}).get(link.group.name, Mode.ROUTED)

    def token(self, name: str) -> int:
        """For LINK."""
        return hashed(f"{self.layout.chain.id} {name}", 8)

    def limit(self, kind: Limited) -> str:
        """It must come first in a flow's actions."""
        meter = kind.meter(self.layout.chain.project_id)
        return f"meter:{meter}" if meter in self.meters else ""

    @property
    def _metering(self) -> str:
        return self.limit(Limited.PLUGIN) if self.chain.plugged else ""

    def path(self, link: Link) -> Hashable:
        """What lies ahead of a packet that is sent to the anchor over the link."""
        layout = self.layout
        if self.chain.closed or not self.to_anchor(link):
            return None
        direction = link.side.opposite if link.group else link.side
        ahead = layout.met(direction)
        ahead = ahead[ahead.index(link.group) + 1 :] if link.group else ahead
        ends = (frozenset(port.id for port in layout.ends(side)) for side in Direction)
        return direction, tuple(group.id for group in ahead), *ends

    def to_anchor(self, link: Link) -> str:
        """Nothing, which drops, while the way there is missing."""
        if self.chain.modes is None or (self.chain.closed and not link.port):
            return ""
        if link.port and link.port.host == self.host and link.port.id not in self.ports.vlans:
            return ""
        if self.layout.anchor.host != self.host:
            return self._tunnel(link, self.layout.anchor, inward=True)
        if not (peer := self.ports.named.get(link.peer)):
            return ""
        return joined(f"resubmit({peer},{Table.METER:d})" * bool(self._metering), f"output:{peer}")

    def arrivals(self) -> Iterator[Hook]:
        """For what comes from the chain's program, and out of the tunnel."""
        layout, named = self.layout, self.ports.named
        if self.chain.modes is None:
            return
        anchored = layout.anchor.host == self.host
        for link in layout.links if anchored else ():
            if link.peer in named:
                yield Hook(Table.ARRIVED, 10, f"in_port={named[link.peer]}", self._outward(link))
                if self._metering:
                    yield Hook(Table.METER, 0, f"in_port={named[link.peer]}", self._metering)
        addresses = {port.host: port.tunnel_ip for port in layout.chain.ports()}
        for link, far in layout.crossings if TUNNEL in named else ():
            if anchored or (far == self.host and self.delivers(link)):
                sender = far if anchored else str(layout.anchor.host)
                key = self.keys[sender][tunnels.way(layout, link, inward=anchored)]
                source = f"tun_{'ipv6_' * (':' in str(addresses[sender]))}src={addresses[sender]}"
                match = f"in_port={named[TUNNEL]},tun_id={key:#x},{source}"
                onward = self.to_anchor(link) if anchored else self._outward(link)
                yield Hook(Table.ARRIVED, 10, match, onward)

    def delivers(self, link: Link) -> bool:
        """Whether the link's far end is on this host."""
        edge = link.port or self.layout.outlet
        return self.chain.modes is not None and edge is not None and edge.host == self.host

    def deliveries(self, link: Link) -> Iterator[Hook]:
        key = f"{LINK}={self.token(link.name):#x}"
        return self._to_function(key, link, link.port) if link.port else self._exit(key, link.side)

    def _outward(self, link: Link) -> str:
        if self.delivers(link):
            return f"set_field:{self.token(link.name):#x}->{LINK},{Table.DELIVER.go}"
        edge = link.port or self.layout.outlet
        return self._tunnel(link, edge, inward=False) if edge else ""

    def _tunnel(self, link: Link, to: Port, *, inward: bool) -> str:
        key = self.keys.get(str(to.host), {}).get(tunnels.way(self.layout, link, inward=inward))
        if key is None or TUNNEL not in self.ports.named or not to.tunnel_ip:
            return ""
        return joined(
            f"set_field:{key:#x}->tun_id",
            f"set_field:{to.tunnel_ip}->tun_{'ipv6_' * (':' in to.tunnel_ip)}dst",
            f"output:{self.ports.named[TUNNEL]}",
        )

    def _to_function(self, key: str, link: Link, port: Port) -> Iterator[Hook]:
        if port.id not in self.ports.vlans:
            return
        output = f"output:{self.ports.plugged[port.id]}"
        readdress = f"set_field:{port.mac}->eth_dst" * (self.mode(link) is Mode.ROUTED)
        yield Hook(Table.DELIVER, 1, key, joined(readdress, output))
        for match, wrap in correlation.wrapping(self.layout, link, readdress):
            yield Hook(Table.DELIVER, 2, joined(key, match), joined(wrap, output))
        own = [each.ip for each in port.interfaces if each.version == 4]
        if own and readdress:
            asking = joined(key, f"arp,arp_tpa={probe.STAND_IN}")
            yield Hook(Table.DELIVER, 2, asking, joined(f"set_field:{own[0]}->arp_tpa", output))

    def _exit(self, key: str, side: Direction) -> Iterator[Hook]:
        """Into the sources' network, from a MAC of the chain's own, so no port seems to move."""
        layout = self.layout
        vlan = self.ports.vlans.get(layout.outlet.id) if layout.outlet else None
        if not (layout.outlet and vlan and OUTLET in self.ports.named):
            return
        ahead, behind = layout.ends(side), layout.ends(side.opposite)
        if side is Direction.FORWARD:
            behind += (port for each in self.below for port in each.ends(Direction.REVERSE))
        onward = Table.BRANCH.go if (layout.follows, layout.leads)[side] else TO_THE_NETWORK
        for source in self._senders(behind, layout.outlet):
            yield Hook(Table.DELIVER, 1, joined(key, UNTAGGED, source), onward)
        # A function has sent it out of the port that it came in by, and so past those beyond.
        turned = traffic.having([port for port in ahead if port not in behind], source=True)
        yield from (Hook(Table.DELIVER, 2, joined(key, each)) for each in spell_matches(turned))
        yield from self._addressing(key, ahead, layout.outlet)
        inject = joined(
            f"set_field:{layout.mac}->eth_src",
            f"push_vlan:0x8100,set_field:{0x1000 | vlan}->vlan_vid",
            f"set_field:{self.ports.named[OUTLET]}->in_port,set_field:1->{CALLER}",
            Table.TRANSIENT.go,
        )
        yield Hook(Table.INJECT, 1, key, inject)

    def _addressing(self, key: str, ahead: list[Port], outlet: Port) -> Iterator[Hook]:
        """For a frame that no function has addressed to a neighbour on this network."""
        for port in self._passed:
            yield Hook(Table.ADDRESS, 1, joined(key, f"dl_dst={port.mac}"), Table.DESTINATION.go)
            yield Hook(Table.INJECT, 2, joined(key, f"dl_dst={port.mac}"))
        away = any(port.network.id != outlet.network.id for port in self._passed)
        if (
            away
            or self.layout.follows
            or self.below
            or any(link.pair and link.pair.correlation == "mpls" for link in self.layout.links)
        ):
            yield Hook(Table.ADDRESS, 0, key, Table.DESTINATION.go)
        for port in ahead:
            its = spell_matches(traffic.having([port], source=False)) if len(ahead) > 1 else [""]
            for match in its:
                readdress = f"set_field:{port.mac}->eth_dst"
                yield Hook(Table.DESTINATION, 1, joined(key, match), readdress)

    def _senders(self, behind: list[Port], outlet: Port) -> list[str]:
        """A function that cannot make up addresses on this network cannot by way of the chain."""
        functions = self._passed
        bound = any(p.port_security or p.network.id != outlet.network.id for p in functions)
        if not bound or not all(port.port_security for port in behind):
            return [*IP]
        return spell_matches(traffic.having([*behind, *functions], source=True, pairs=True))
