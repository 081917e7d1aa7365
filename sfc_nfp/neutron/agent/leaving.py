"""The hooks for what a function sends from one of its ports."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from nfp_analyzer.fields import SOURCE, Direction
from nfp_analyzer.function import Mode
from nfp_analyzer.notation import joined, spell_matches
from nfp_analyzer.plan import Claim
from sfc_nfp.neutron.agent import correlation, traffic
from sfc_nfp.neutron.agent.layout import Link
from sfc_nfp.neutron.agent.tables import (
    IP,
    LINK,
    ON_THE_LINK,
    OWN,
    Hook,
    Table,
    Taker,
    contested,
    shared,
)
from sfc_nfp.neutron.agent.wiring import Wiring
from sfc_nfp.openflow import probe
from sfc_nfp.plugin.apps import MARKER_ETH_TYPE

_MULTICAST = "dl_dst=01:00:00:00:00:00/01:00:00:00:00:00"
_METADATA = ("ip,nw_dst=169.254.169.254", "ipv6,ipv6_dst=fe80::/10")
_PASSED_ON = f"arp,arp_op=1,arp_sha={probe.TOKENS}"
_AS_AN_ANSWER = "move:arp_sha[]->eth_dst[],move:arp_sha[]->arp_tha[]"
_NETWORK = Table.LOCAL_SWITCHING.go
_SPARE, _SOLE = OWN - 50, 100


class View(NamedTuple):
    """One chain's use of the port, on one side."""

    wiring: Wiring
    link: Link
    spare: bool

    @property
    def actions(self) -> str:
        return self.wiring.to_anchor(self.link)

    @property
    def claim(self) -> Claim:
        return self.wiring.chain.traffic.inside[self.link.side.opposite]

    @property
    def chain(self) -> str:
        return self.wiring.layout.chain.id

    @property
    def carries(self) -> bool:
        """Whether any of the chain's packets leave by it."""
        return (
            self.link.side is Direction.REVERSE
            or self.wiring.layout.chain.symmetric
            or self.wiring.mode(self.link) is Mode.BRIDGED
        )


def hooks(key: str, views: Sequence[View]) -> Iterator[Hook]:
    """The spare views come last."""
    wiring, link, _ = views[0]
    assert link.port and link.pair and link.group, "an end has no port of its own"
    mode = wiring.mode(link)
    if mode is Mode.TAP:
        return
    yield Hook(Table.ARRIVED, 10, key, Table.LEAVING.go)
    yield from _signals(key, views)
    carrying = [each for each in views if each.carries]
    if mode is Mode.BRIDGED:
        yield Hook(Table.LEAVING, 1, key)
    else:
        yield from _its_own(key, views, carrying)
    if link.pair.correlation:
        yield from _wrapped(key, carrying)
    elif carrying:
        # Anything else was flooded to a wire, and would go round for ever.
        macs = (f"dl_dst={port.mac}" for port in (link.pair.ingress, link.pair.egress))
        known = link.group.profile or mode is Mode.BRIDGED
        for mark in [""] if known else [f"dl_src={link.port.mac}", *macs]:
            yield from _onward(Table.LEAVING, joined(key, mark), carrying, link.group.shared)


def clashes(views: Sequence[View]) -> Iterator[str]:
    """The chains that lose all the packets of one of their matches here."""
    steering = [each for each in views if each.carries and not each.spare and each.actions]
    if len(steering) > 1 and steering[0].wiring.mode(steering[0].link) is not Mode.TAP:
        pair = steering[0].link.pair
        apart = pair is not None and pair.correlation is not None
        for _, rivals in groupby(steering, lambda each: apart and each.chain):
            named = {each.link.name: each for each in rivals}
            for owners, match, part in contested((n, v.claim.own) for n, v in named.items()):
                yield from (named[str(each)].chain for each in owners if part == match)


def _signals(key: str, views: Sequence[View]) -> Iterator[Hook]:
    def to_all(chosen: Sequence[View]) -> str:
        return joined(*dict.fromkeys(f"clone({each.actions})" for each in chosen))

    live = [each for each in views if each.actions]
    yield Hook(Table.LEAVING, 1100, joined(key, f"dl_type={MARKER_ETH_TYPE:#x}"), to_all(live))
    # Any chain's program hands an answer to all the probers of its host. The second is for the
    # moment in which the first is being changed.
    hosts: dict[object, list[View]] = {}
    for each in sorted(live, key=lambda each: each.wiring.chain.closed):
        hosts.setdefault(each.wiring.layout.anchor.host, []).append(each)
    probers = to_all([each for its in hosts.values() for each in its[:2]])
    for match in probe.ANSWERS:
        yield Hook(Table.LEAVING, 1100, joined(key, match), probers)
    # A wire that is taken for a router does not answer ARP, but passes it on.
    yield Hook(Table.LEAVING, 1100, joined(key, _PASSED_ON), joined(_AS_AN_ANSWER, probers))


def _its_own(key: str, views: Sequence[View], carrying: Sequence[View]) -> Iterator[Hook]:
    """What a router sends as a host goes to the network, unless it may be a chain's."""
    for match in (_MULTICAST, *ON_THE_LINK, *_METADATA):
        yield Hook(Table.LEAVING, 1000, joined(key, match), _NETWORK)
    if not carrying:
        # It has been sent out of the port that it came in by, and so past the later functions.
        sources = [port for each in views for port in each.wiring.layout.ends(Direction.FORWARD)]
        for match in spell_matches(traffic.having(sources, source=True)):
            yield Hook(Table.LEAVING, 1, joined(key, match))
        return
    port = views[0].link.port
    assert port, "an end has no port of its own"
    yield from (Hook(Table.LEAVING, 1, joined(key, each)) for each in IP)
    for match in spell_matches(traffic.having([port], source=True)):
        yield Hook(Table.LEAVING, 2, joined(key, match), _NETWORK)
    # It may be a NAT that nobody has declared.
    forward = (m for each in carrying for m in each.wiring.chain.traffic.inside[0].own)
    translated = ({f: values for f, values in m.items() if f not in SOURCE} for m in forward)
    for match in spell_matches(translated):
        yield Hook(Table.LEAVING, 3, joined(key, match))


def _wrapped(key: str, views: Sequence[View]) -> Iterator[Hook]:
    """The header names the chain. Where one port is both sides, the packet tells the direction."""
    chains: dict[str, list[View]] = {}
    for each in views:
        chains.setdefault(each.chain, []).append(each)
    for its in chains.values():
        token = its[0].wiring.token(key)
        then = f"set_field:{token:#x}->{LINK},{Table.UNWRAPPED.go}"
        for each in its:
            for match, unwrap in correlation.unwrapping(each.wiring.layout, each.link):
                yield Hook(Table.LEAVING, OWN, joined(key, match), joined(unwrap, then))
        yield from _onward(Table.UNWRAPPED, f"{LINK}={token:#x}", its, False)


def _onward(table: Table, key: str, views: Sequence[View], contended: bool) -> Iterator[Hook]:
    steering = [each for each in views if not each.spare] or views[:1]
    if len(steering) == 1 and not contended:
        yield from (Hook(table, _SOLE, joined(key, each), steering[0].actions) for each in IP)
    else:
        takers = [
            Taker(each.link.name, each.wiring.path(each.link), each.claim, each.actions)
            for each in steering
        ]
        yield from shared(table, key, takers)
    for each in views:
        if each not in steering:
            for match in spell_matches(each.claim.own):
                yield Hook(table, _SPARE, joined(key, match), each.actions)
