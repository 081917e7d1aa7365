"""The flows on br-int that steer to the chains and back.

Neutron's tables get only four flows, which call ours. What is not ours goes back to where it was,
with a register set so that it is not called again. Packets enter a chain once the source's security
groups have accepted them, and leave it as if from the network, so the destination's apply.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nfp_analyzer import traffic as kinds
from nfp_analyzer.fields import Direction
from nfp_analyzer.function import Mode
from nfp_analyzer.match import Match
from nfp_analyzer.notation import UNTAGGED, joined, spell_matches
from nfp_analyzer.plan import Claim
from sfc_nfp.neutron.agent import traffic
from sfc_nfp.neutron.agent.layout import Layout, Link
from sfc_nfp.neutron.agent.ports import OUTLET, TUNNEL, Ports
from sfc_nfp.neutron.agent.traffic import Traffic
from sfc_nfp.neutron.description import Port
from sfc_nfp.openflow import probe
from sfc_nfp.plugin.apps import MARKER_ETH_TYPE

COOKIE = 0x5FC0_0000_0000_0001
ARRIVED, LEAVING, ENTERING, RESUME, EXIT = range(120, 125)

_LOCAL_SWITCHING, _TRANSIENT, _ACCEPT_OR_INGRESS, _ACCEPTED_NORMAL = 0, 60, 73, 94
_CALLERS = {_TRANSIENT: 50, _ACCEPT_OR_INGRESS: 250, _ACCEPTED_NORMAL: 250}
"""With each one's priority. In table 60 the firewall's flows come first, where there are any."""
_SEEN, _CALLER, _LINK = "reg13", "reg14", "reg12"
_IP = ("ip", "ipv6")
_MULTICAST = "dl_dst=01:00:00:00:00:00/01:00:00:00:00:00"
_ON_THE_LINK = (
    *spell_matches(kinds.ADDRESS_RESOLUTION + kinds.LINK_NOTICES),
    *("udp,tp_src=68,tp_dst=67", "udp6,tp_src=546,tp_dst=547"),
)
_METADATA = ("ip,nw_dst=169.254.169.254", "ipv6,ipv6_dst=fe80::/10")
_COMMIT = "ct(commit,zone=reg6[0..15])"
_OWN, _RELATED = 400, 200


class Hook(NamedTuple):
    table: int
    priority: int
    match: str
    actions: str

    def __str__(self) -> str:
        head = f"cookie={COOKIE:#x},table={self.table},priority={self.priority}"
        return joined(head, self.match, f"actions={self.actions or 'drop'}")


@dataclass(frozen=True, slots=True)
class Steered:
    layout: Layout
    traffic: Traffic
    modes: Mapping[str, Mode] | None
    """Of its functions, by name. None if it cannot run: its traffic is then dropped."""


class _Taker(NamedTuple):
    owner: object
    claim: Claim
    actions: str


def _go(table: int) -> str:
    return f"resubmit(,{table})"


def _static() -> Iterator[Hook]:
    yield Hook(_LOCAL_SWITCHING, 65_000, f"{_SEEN}=0", f"set_field:1->{_SEEN},{_go(ARRIVED)}")
    for table in (ARRIVED, LEAVING):
        yield Hook(table, 0, "", _go(_LOCAL_SWITCHING))
    for table, priority in _CALLERS.items():
        yield Hook(table, priority, f"{_CALLER}=0", f"set_field:{table}->{_CALLER},{_go(ENTERING)}")
        yield Hook(RESUME, 0, f"{_CALLER}={table}", _go(table))
    yield Hook(ENTERING, 0, "", _go(RESUME))
    yield from (Hook(ENTERING, 1000, each, _go(RESUME)) for each in _ON_THE_LINK)


def hooks(host: str, ports: Ports, chains: Sequence[Steered]) -> list[Hook]:
    if not chains:
        return []
    found = [*_static()]
    for name in filter(ports.named.__contains__, (TUNNEL, OUTLET)):
        found.append(Hook(ARRIVED, 1, f"in_port={ports.named[name]}", ""))
    entering: dict[tuple[int, str | None], list[_Taker]] = defaultdict(list)
    leaving: dict[int, list[tuple[_Wiring, Link]]] = defaultdict(list)
    for chain in chains:
        wiring = _Wiring(host, ports, chain)
        for entry in chain.traffic.entries:
            if number := ports.plugged.get(entry.port.id):
                actions = wiring.to_anchor(chain.layout.links[entry.direction])
                taker = _Taker(chain.layout.chain.id, entry.claim, actions)
                entering[number, entry.mac].append(taker)
        for link in chain.layout.links:
            if link.port and (number := ports.plugged.get(link.port.id)):
                leaving[number].append((wiring, link))
        found += wiring.links()
    for (number, mac), takers in entering.items():
        if mac:
            rivals = [*takers, *entering.get((number, None), ())]
            found += _entering(f"in_port={number},dl_dst={mac}", rivals, above=2)
        else:
            found += _entering(f"in_port={number}", takers)
    for number, views in leaving.items():
        found += _leaving(f"in_port={number}", views)
    return list({each[:3]: each for each in found}.values())


def _shared(table: int, key: str, takers: Sequence[_Taker]) -> Iterator[Hook]:
    """What two chains may own is dropped: through one, it would get past the other's functions."""
    for priority, kind in ((_OWN, "own"), (_RELATED, "related")):
        owned: dict[object, list[Match]] = defaultdict(list)
        for taker in takers:
            matches = getattr(taker.claim, kind)
            owned[taker.owner] += matches
            for match in spell_matches(matches):
                yield Hook(table, priority, joined(key, match), taker.actions)
        for match in spell_matches(traffic.contested([*owned.values()])):
            yield Hook(table, priority + 100, joined(key, match), "")


def _entering(key: str, takers: Sequence[_Taker], above: int = 0) -> Iterator[Hook]:
    for each in _shared(ENTERING, key, takers):
        yield (hook := each._replace(priority=each.priority + above))
        if hook.actions:
            # The firewall would have done this next, and without it replies are refused.
            new = joined(hook.match, "ct_state=+trk+new")
            yield Hook(ENTERING, hook.priority + 1, new, joined(_COMMIT, hook.actions))


def _leaving(key: str, views: Sequence[tuple["_Wiring", Link]]) -> Iterator[Hook]:
    """What a function sends from one port. Each view is one chain's use of it, on one side."""
    wiring, link = views[0]
    assert link.port and link.group, "an end has no port of its own"
    mode, network = wiring.mode(link), _go(_LOCAL_SWITCHING)
    if mode is Mode.TAP:
        return
    yield Hook(ARRIVED, 10, key, _go(LEAVING))
    everyone = joined(*(f"clone({actions})" for w, each in views if (actions := w.to_anchor(each))))
    for match in (*probe.ANSWERS, f"dl_type={MARKER_ETH_TYPE:#x}"):
        yield Hook(LEAVING, 1100, joined(key, match), everyone)
    if mode is Mode.BRIDGED:
        yield Hook(LEAVING, 1, key, "")
    else:
        for match in (_MULTICAST, *_ON_THE_LINK, *_METADATA):
            yield Hook(LEAVING, 1000, joined(key, match), network)
        # Nothing of the chain's comes this way.
        views = [(w, each) for w, each in views if each.side is Direction.REVERSE or w.symmetric]
        if not views:
            return
        yield from (Hook(LEAVING, 1, joined(key, each), "") for each in _IP)
    if len(views) == 1 and not link.group.shared:
        takers = [_Taker(None, Claim(({},)), views[0][0].to_anchor(views[0][1]))]
    else:
        takers = [
            _Taker(each.name, w.chain.traffic.inside[each.side.opposite], w.to_anchor(each))
            for w, each in views
        ]
    # Anything else was flooded to a wire, and would go round for ever.
    pair = next(p for p in link.group.pairs if link.port in (p.ingress, p.egress))
    marks = [f"dl_src={link.port.mac}", *(f"dl_dst={p.mac}" for p in (pair.ingress, pair.egress))]
    for mark in [""] if link.group.profile or mode is Mode.BRIDGED else marks:
        yield from _shared(LEAVING, joined(key, mark), takers)


@dataclass(frozen=True, slots=True)
class _Wiring:
    """One chain's links, as one host sees them."""

    host: str
    ports: Ports
    chain: Steered

    @property
    def symmetric(self) -> bool:
        return self.chain.layout.chain.symmetric

    def mode(self, link: Link) -> Mode:
        assert link.group, "an end has no function"
        if link.group.tap:
            return Mode.TAP
        return (self.chain.modes or {}).get(link.group.name, Mode.ROUTED)

    def to_anchor(self, link: Link) -> str:
        """Nothing, which drops, while the way there is missing."""
        if self.chain.modes is None:
            return ""
        if self.chain.layout.anchor.host != self.host:
            return self._tunnel(link, self.chain.layout.anchor)
        return f"output:{self.ports.named[link.peer]}" if link.peer in self.ports.named else ""

    def links(self) -> Iterator[Hook]:
        layout, named = self.chain.layout, self.ports.named
        if self.chain.modes is None:
            return
        anchored = layout.anchor.host == self.host
        others = {p.tunnel_ip for p in layout.chain.ports() if p.host not in (None, self.host)}
        for link in layout.links:
            edge = link.port or layout.outlet
            here = edge is not None and edge.host == self.host
            deliver = self._deliver(link) if here else self._tunnel(link, edge) if edge else ""
            yield from self._exit(link) if here and link.port is None else ()
            if anchored and link.peer in named:
                yield Hook(ARRIVED, 10, f"in_port={named[link.peer]}", deliver)
            if TUNNEL in named and (anchored or here):
                key = f"in_port={named[TUNNEL]},tun_id={layout.keys[link.name]:#x}"
                for address in others if anchored else [layout.anchor.tunnel_ip]:
                    source = f"tun_{'ipv6_' * (':' in str(address))}src={address}"
                    onward = self.to_anchor(link) if anchored else deliver
                    yield Hook(ARRIVED, 10, joined(key, source), onward)

    def _tunnel(self, link: Link, to: Port) -> str:
        if TUNNEL not in self.ports.named or not to.tunnel_ip:
            return ""
        return joined(
            f"set_field:{self.chain.layout.keys[link.name]:#x}->tun_id",
            f"set_field:{to.tunnel_ip}->tun_{'ipv6_' * (':' in to.tunnel_ip)}dst",
            f"output:{self.ports.named[TUNNEL]}",
        )

    def _deliver(self, link: Link) -> str:
        if link.port is None:
            return f"set_field:{self.chain.layout.keys[link.name]:#x}->{_LINK},{_go(EXIT)}"
        if link.port.id not in self.ports.vlans:
            return ""
        readdress = f"set_field:{link.port.mac}->eth_dst" * (self.mode(link) is Mode.ROUTED)
        return joined(readdress, f"output:{self.ports.plugged[link.port.id]}")

    def _exit(self, link: Link) -> Iterator[Hook]:
        """Into the sources' network, from a MAC of the chain's own, so no port seems to move."""
        layout = self.chain.layout
        vlan = self.ports.vlans.get(layout.outlet.id) if layout.outlet else None
        if not (layout.outlet and vlan and OUTLET in self.ports.named):
            return
        key = joined(f"{_LINK}={layout.keys[link.name]:#x}", UNTAGGED)
        inject = joined(
            f"set_field:06:6e:66:70:{layout.chain.number.to_bytes(2).hex(':')}->eth_src",
            f"push_vlan:0x8100,set_field:{0x1000 | vlan}->vlan_vid",
            f"set_field:{self.ports.named[OUTLET]}->in_port,set_field:1->{_CALLER}",
            _go(_TRANSIENT),
        )
        ends = layout.ends(link.side)
        addressed = joined(f"set_field:{ends[0].mac}->eth_dst", inject) if len(ends) == 1 else ""
        # A next hop on another network means nothing on this one.
        away = any(p.network.id != layout.outlet.network.id for p in layout.function_ports)
        for source in self._sources(link):
            yield Hook(EXIT, 1, joined(key, source), addressed if away and addressed else inject)
            for port in layout.function_ports:
                yield Hook(EXIT, 2, joined(key, source, f"dl_dst={port.mac}"), addressed)

    def _sources(self, link: Link) -> Iterable[str]:
        """A function whose port has port security cannot make up addresses by way of the chain."""
        layout = self.chain.layout
        ends = layout.ends(link.side.opposite)
        secured = any(port.port_security for port in layout.function_ports)
        if not (secured and ends and all(port.port_security for port in ends)):
            return _IP
        return traffic.addresses([*ends, *layout.function_ports])
