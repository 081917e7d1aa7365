"""The hooks at the ports where packets enter chains.

A fragment or an ICMP error has no ports, so it may fit several chains. Where Neutron's firewall
tracks the port, each connection is labelled with its chain as it opens, and the label decides.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nfp_analyzer.notation import joined, spell_matches
from nfp_analyzer.plan import Claim
from sfc_nfp.neutron.agent import neighbours, traffic
from sfc_nfp.neutron.agent.layout import Layout
from sfc_nfp.neutron.agent.tables import (
    CALLER,
    CONTESTED,
    IP,
    OWN,
    RELATED,
    Hook,
    Table,
    Taker,
    contested,
    shared,
)
from sfc_nfp.neutron.agent.wiring import Wiring
from sfc_nfp.neutron.description import Port
from sfc_nfp.openflow.pipeline import FURTHER_TAG
from sfc_nfp.switch.tunnels import hashed

_COMMIT = "commit,zone=reg6[0..15]"
_RECEIVER = "reg5"
"""The firewall's, as is the zone."""
_GUARD = 990
_LEVEL, _DEEPEST = 6, 15
"""Priorities for each level of a graph. All of them fit below CONTESTED."""


class _Door(NamedTuple):
    """One chain's entry."""

    layout: Layout
    taker: Taker

    @property
    def label(self) -> int:
        """It changes with the classifiers, since a connection may then be another chain's."""
        chain = self.layout.chain
        return hashed(f"{chain.id} {[each.matches for each in chain.classifiers]}", 8)

    @property
    def labelling(self) -> str:
        return f"ct({_COMMIT},exec(set_field:{self.label}->ct_label))"


def hooks(wirings: Sequence[Wiring]) -> Iterator[Hook]:
    entering: dict[tuple[int, str | None], list[_Door]] = defaultdict(list)
    guarded: dict[int, Port] = {}
    known = {each.layout.chain.id: each.layout for each in wirings}
    for wiring in wirings:
        layout = wiring.layout
        ends = [(wiring.path(end), wiring.to_anchor(end)) for end in layout.links[:2]]
        top, depth = _place(layout, known)
        for entry in wiring.chain.traffic.entries:
            if entry.port and (number := wiring.ports.plugged.get(entry.port.id)):
                path, actions = ends[entry.direction]
                taker = Taker(top, path, entry.claim, actions, _LEVEL * depth)
                entering[number, entry.mac].append(_Door(layout, taker))
                guarded[number] = entry.port
    for number, port in guarded.items():
        yield from _guards(f"in_port={number}", port, wired=port.id in wirings[0].ports.vlans)
    labelled: dict[int, list[_Door]] = defaultdict(list)
    for (number, mac), doors in entering.items():
        key, above = f"in_port={number}", -2 if mac else 0
        if mac not in (None, traffic.ELSEWHERE):
            key, doors, above = f"{key},dl_dst={mac}", doors + entering.get((number, None), []), 2
        yield from _entering(key, doors, above)
        if any(contested((each.taker.path, each.taker.claim.related) for each in doors)):
            yield from _by_label(key, doors, above)
            labelled[number] += doors
    for number, doors in labelled.items():
        yield from _labelling(number, doors)


def _place(layout: Layout, known: Mapping[str, Layout]) -> tuple[str, int]:
    """The top of its graph, and how far below that it is. A reply takes the lowest that it fits."""
    depth = 0
    while layout.follows and layout.follows[0] in known and depth < _DEEPEST:
        layout, depth = known[layout.follows[0]], depth + 1
    return layout.chain.id, depth


def _guards(key: str, port: Port, *, wired: bool) -> Iterator[Hook]:
    for match in neighbours.renewals(port):
        yield Hook(Table.ENTERING, 1000, joined(key, match), Table.RESUME.go)
    # No classifier can see behind a second tag, and a receiver takes off those that name VLAN 0.
    yield from (Hook(Table.ENTERING, _GUARD, joined(key, each)) for each in FURTHER_TAG)
    # Until it is wired, only the dead VLAN stops it, and a chain would get round that.
    for family in () if wired else IP:
        yield Hook(Table.ENTERING, _GUARD, joined(key, f"{CALLER}={Table.TRANSIENT:d}", family))


def _entering(key: str, doors: Sequence[_Door], above: int) -> Iterator[Hook]:
    yield from shared(Table.ENTERING, key, [each.taker for each in doors], above)
    # The firewall would have committed it next, and without that replies are refused.
    for door in (each for each in doors if each.taker.actions):
        claim, raised = door.taker.claim, above + door.taker.above + 1
        for priority, matches, commit in (
            (OWN, claim.own, door.labelling),
            (RELATED, claim.related, f"ct({_COMMIT})"),
        ):
            actions = joined(commit, door.taker.actions)
            for match in spell_matches(matches):
                new = joined(key, match, "ct_state=+trk+new")
                yield Hook(Table.ENTERING, priority + raised, new, actions)


def _by_label(key: str, doors: Sequence[_Door], above: int) -> Iterator[Hook]:
    for door in doors:
        for match in spell_matches(door.taker.claim.related):
            known = joined(key, match, f"ct_state=+trk-inv,ct_label={door.label}")
            yield Hook(Table.ENTERING, RELATED + CONTESTED + above + 1, known, door.taker.actions)


def _labelling(number: int, doors: Sequence[_Door]) -> Iterator[Hook]:
    """For connections that the port accepts. These lie below the flows of Neutron's logging."""
    arriving = [
        e.taker._replace(claim=Claim(traffic.arriving(e.taker.claim)), actions=e.labelling)
        for e in doors
    ]
    for hook in shared(Table.ACCEPTED_INGRESS, f"{_RECEIVER}={number}", arriving):
        yield hook._replace(priority=1 + (hook.priority - OWN) // _LEVEL)
