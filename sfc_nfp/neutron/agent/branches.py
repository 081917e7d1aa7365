"""The hooks between the chains of a service graph.

A symmetric graph is a tree, so the replies that leave one of its chains have only one way back.
"""

from collections.abc import Iterator, Mapping, Sequence

from nfp_analyzer.fields import Direction
from nfp_analyzer.notation import joined
from sfc_nfp.neutron.agent.layout import Layout
from sfc_nfp.neutron.agent.ports import OUTLET
from sfc_nfp.neutron.agent.tables import LINK, Hook, Table, Taker, shared
from sfc_nfp.neutron.agent.wiring import TO_THE_NETWORK, Wiring


def below(layout: Layout, known: Mapping[str, Layout]) -> list[Layout]:
    """The chains whose replies come back through it."""
    found: dict[str, Layout] = {}
    edge = [*layout.leads] if layout.chain.symmetric else []
    while edge:
        if (identity := edge.pop()) in known and identity not in found:
            found[identity] = known[identity]
            edge += known[identity].leads
    return [*found.values()]


def hooks(wirings: Sequence[Wiring]) -> Iterator[Hook]:
    """Until all the chains next to one are known, what leaves it for them is dropped."""
    by_id = {each.layout.chain.id: each for each in wirings}
    for wiring in wirings:
        if OUTLET in wiring.ports.named:
            yield from _down(wiring, by_id)
            yield from _up(wiring, by_id)


def _down(wiring: Wiring, by_id: Mapping[str, Wiring]) -> Iterator[Hook]:
    layout, end = wiring.layout, wiring.layout.links[Direction.REVERSE]
    known = all(e in by_id and layout.chain.id in by_id[e].layout.follows for e in layout.leads)
    if not (layout.leads and known and wiring.delivers(end)):
        return
    takers = []
    for follower in map(by_id.__getitem__, layout.leads):
        start = follower.layout.links[Direction.FORWARD]
        takers += [
            Taker(start.name, follower.path(start), each.claim, _into(follower, each.direction))
            for each in follower.chain.traffic.entries
            if each.direction is Direction.FORWARD
        ]
    key = f"{LINK}={wiring.token(end.name):#x}"
    yield from shared(Table.BRANCH, key, takers)
    yield Hook(Table.BRANCH, 0, key, TO_THE_NETWORK)


def _up(wiring: Wiring, by_id: Mapping[str, Wiring]) -> Iterator[Hook]:
    layout, end = wiring.layout, wiring.layout.links[Direction.FORWARD]
    above = by_id.get(layout.follows[0]) if len(layout.follows) == 1 else None
    if not (above and layout.chain.id in above.layout.leads and wiring.delivers(end)):
        return
    if layout.chain.symmetric and above.layout.chain.symmetric:
        key = f"{LINK}={wiring.token(end.name):#x}"
        yield Hook(Table.BRANCH, 0, key, _into(above, Direction.REVERSE))


def _into(wiring: Wiring, direction: Direction) -> str:
    """It may have to go back into the tunnel that it came from."""
    actions = wiring.to_anchor(wiring.layout.links[direction])
    return actions and joined(f"set_field:{wiring.ports.named[OUTLET]}->in_port", actions)
