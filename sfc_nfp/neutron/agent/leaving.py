"""The hooks for what a function sends from one of its ports."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from nfp_analyzer.fields import Direction
from nfp_analyzer.function import Mode
from nfp_analyzer.notation import joined, spell_matches
from nfp_analyzer.plan import Claim
from sfc_nfp.neutron.agent import correlation, neighbours, traffic
from sfc_nfp.neutron.agent.layout import MAC_PREFIX, Link
from sfc_nfp.neutron.agent.meters import Limited
from sfc_nfp.neutron.agent.tables import (
    GUESSED,
    IP,
    LINK,
    OWN,
    RELATED,
    Hook,
    Table,
    Taker,
    contested,
    shared,
)
from sfc_nfp.neutron.agent.wiring import Wiring
from sfc_nfp.openflow import probe
from sfc_nfp.plugin.apps import MARKER_ETH_TYPE

_FROM_A_CHAIN = f"dl_src={MAC_PREFIX}:00:00/ff:ff:ff:ff:00:00"
_PASSED_ON = f"arp,arp_op=1,arp_sha={probe.TOKENS}"
_AS_AN_ANSWER = "move:arp_sha[]->eth_dst[],move:arp_sha[]->arp_tha[]"
_NETWORK = Table.LOCAL_SWITCHING.go
_SPARE, _SOLE, _FLOODED = RELATED + 150, RELATED - 100, 950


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
    def guess(self) -> Claim:
        return self.wiring.chain.traffic.guessed[self.link.side.opposite]

    def taker(self, claim: Claim) -> Taker:
        return Taker(self.link.name, self.wiring.path(self.link), claim, self.actions)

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
        macs = (f"dl_dst={port.mac}" for port in (link.pair.ingress, link.pair.egress))
        marks = [f"dl_src={link.port.mac}", *macs]
        if link.group.profile or mode is Mode.BRIDGED:
            marks = [""]
        else:
            # It may be a wire, round which what br-int floods would go for ever.
            yield from (Hook(Table.LEAVING, _FLOODED, joined(key, _FROM_A_CHAIN, ip)) for ip in IP)
        yield from _onward(Table.LEAVING, key, carrying, link.group.shared, marks)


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
    # A serial chain has no window, and shared wires would multiply a marker at every turn.
    windowed = to_all([each for each in live if not each.wiring.layout.serial_because])
    yield Hook(Table.LEAVING, 1100, joined(key, f"dl_type={MARKER_ETH_TYPE:#x}"), windowed)
    # Any chain's program hands an answer to all the probers of its host. The second is for the
    # moment in which the first is being changed.
    hosts: dict[object, list[View]] = {}
    for each in sorted(live, key=lambda each: each.wiring.chain.closed):
        hosts.setdefault(each.wiring.layout.anchor.host, []).append(each)
    probers = to_all([each for its in hosts.values() for each in its[:2]])
    limit = views[0].wiring.limit(Limited.ANSWERS)
    for match in probe.ANSWERS:
        yield Hook(Table.LEAVING, 1100, joined(key, match), joined(limit, probers))
    # A wire that is taken for a router does not answer ARP, but passes it on.
    yield Hook(Table.LEAVING, 1100, joined(key, _PASSED_ON), joined(limit, _AS_AN_ANSWER, probers))


def _its_own(key: str, views: Sequence[View], carrying: Sequence[View]) -> Iterator[Hook]:
    """What a router sends as a host goes to the network, unless it may be a chain's."""
    port = views[0].link.port
    assert port, "an end has no port of its own"
    for match in neighbours.as_a_host(port):
        yield Hook(Table.LEAVING, 1000, joined(key, match), _NETWORK)
    if not carrying:
        # It has been sent out of the port that it came in by, and so past the later functions.
        running = (each.wiring.layout for each in views if each.wiring.chain.modes is not None)
        sources = [port for each in running for port in each.ends(Direction.FORWARD)]
        for match in spell_matches(traffic.having(sources, source=True)):
            yield Hook(Table.LEAVING, 1, joined(key, match))
        return
    yield from (Hook(Table.LEAVING, 1, joined(key, each)) for each in IP)
    for match in spell_matches(traffic.having([port], source=True)):
        yield Hook(Table.LEAVING, 3, joined(key, match), _NETWORK)
    # It may be a NAT, whatever has been declared.
    forward = (m for each in carrying for m in each.wiring.chain.traffic.inside[0].own)
    for match in spell_matches(traffic.from_anywhere(forward)):
        yield Hook(Table.LEAVING, 4, joined(key, match), Table.STRAY.go)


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


def _onward(
    table: Table, key: str, views: Sequence[View], contended: bool, marks: Sequence[str] = ("",)
) -> Iterator[Hook]:
    """A frame with one of the marks was forwarded by the function, and was not flooded to it."""
    steering = [each for each in views if not each.spare] or views[:1]
    sole = len(steering) == 1 and not contended
    for match in (joined(key, mark, ip) for mark in marks for ip in IP):
        if sole:
            yield Hook(table, _SOLE, match, steering[0].actions)
        else:
            yield Hook(table, 2, match, Table.STRAY.go)
    if not sole and table is Table.LEAVING:
        yield Hook(Table.STRAY, 0, key)
    if not (sole and "" in marks):
        yield from shared(table, key, [e.taker(e.claim) for e in steering], 0, Table.STRAY.go)
        yield from shared(table, key, [e.taker(e.guess) for e in steering], GUESSED, Table.STRAY.go)
    for each in views:
        if each not in steering:
            for match in spell_matches(each.claim.own):
                yield Hook(table, _SPARE, joined(key, match), each.actions)
