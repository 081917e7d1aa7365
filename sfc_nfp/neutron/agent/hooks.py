"""The flows on br-int that steer to the chains and back.

Neutron's tables get only four flows, which call ours. What is not ours goes back to where it was,
with a register set so that it is not called again. Packets enter a chain once the source's security
groups have accepted them, and leave it as if from the network, so the destination's apply.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nfp_analyzer.fields import Direction
from nfp_analyzer.notation import joined
from sfc_nfp.neutron.agent import leaving, tunnels
from sfc_nfp.neutron.agent.leaving import View
from sfc_nfp.neutron.agent.ports import OUTLET, TUNNEL, Ports
from sfc_nfp.neutron.agent.tables import CALLER, LINK, ON_THE_LINK, SEEN, Hook, Table, Taker, shared
from sfc_nfp.neutron.agent.traffic import ELSEWHERE
from sfc_nfp.neutron.agent.wiring import TO_THE_NETWORK, Steered, Wiring

_CALLERS = {Table.TRANSIENT: 50, Table.ACCEPT_OR_INGRESS: 250, Table.ACCEPTED_NORMAL: 250}
"""With each one's priority. In table 60 the firewall's flows come first, where there are any."""
_COMMIT = "ct(commit,zone=reg6[0..15])"


@dataclass(frozen=True, slots=True)
class Steering:
    chains: Sequence[Steered] = ()
    spare: Sequence[Steered] = ()
    """Revisions that are about to run, or that another host may still run. Nothing enters them
    here, but their links work wherever `chains` have no other use for them."""


@dataclass(frozen=True, slots=True)
class Hooks:
    flows: frozenset[Hook] = frozenset()
    clashing: frozenset[str] = frozenset()
    """The chains of which some traffic cannot be told from other traffic as a function sends it."""


def of(host: str, ports: Ports, steering: Steering) -> Hooks:
    every = [*steering.chains, *steering.spare]
    if not (every or ports.named):
        return Hooks()
    keys = tunnels.keys(host, (each.layout for each in every))
    wirings = [Wiring(host, ports, keys, each) for each in every]
    steering_now = wirings[: len(steering.chains)]
    found = [*_static(ports), *_entries(steering_now), *_branches(steering_now)]
    views: dict[int, list[View]] = defaultdict(list)
    delivered: set[str] = set()
    for at, wiring in enumerate(wirings):
        found += wiring.arrivals()
        for link in wiring.layout.links:
            if wiring.delivers(link) and link.name not in delivered:
                delivered.add(link.name)
                found += wiring.deliveries(link)
            if link.port and (number := ports.plugged.get(link.port.id)):
                views[number].append(View(wiring, link, spare=at >= len(steering.chains)))
    for number, its in views.items():
        found += leaving.hooks(f"in_port={number}", its)
    first = {each[:3]: each for each in reversed(found)}
    clashing = (chain for its in views.values() for chain in leaving.clashes(its))
    return Hooks(frozenset(first.values()), frozenset(clashing))


def _static(ports: Ports) -> Iterator[Hook]:
    yield Hook(
        Table.LOCAL_SWITCHING, 65_000, f"{SEEN}=0", f"set_field:1->{SEEN},{Table.ARRIVED.go}"
    )
    for table in (Table.ARRIVED, Table.LEAVING):
        yield Hook(table, 0, "", Table.LOCAL_SWITCHING.go)
    for table, priority in _CALLERS.items():
        call = f"set_field:{table.value}->{CALLER},{Table.ENTERING.go}"
        yield Hook(table, priority, f"{CALLER}=0", call)
        yield Hook(Table.RESUME, 0, f"{CALLER}={table.value}", table.go)
    yield Hook(Table.ENTERING, 0, "", Table.RESUME.go)
    for match in ON_THE_LINK:
        yield Hook(Table.ENTERING, 1000, match, Table.RESUME.go)
        yield Hook(Table.INJECT, 1000, match)
    # A program outlasts its hooks for a moment, and what it sends then must go nowhere.
    for name, number in ports.named.items():
        if name == TUNNEL or name.endswith("-int"):
            yield Hook(Table.ARRIVED, 1, f"in_port={number}")


def _entries(wirings: Sequence[Wiring]) -> Iterator[Hook]:
    entering: dict[tuple[int, str | None], list[Taker]] = defaultdict(list)
    for wiring in wirings:
        ends = [(wiring.path(end), wiring.to_anchor(end)) for end in wiring.layout.links[:2]]
        for entry in wiring.chain.traffic.entries:
            if entry.port and (number := wiring.ports.plugged.get(entry.port.id)):
                path, actions = ends[entry.direction]
                taker = Taker(wiring.layout.chain.id, path, entry.claim, actions)
                entering[number, entry.mac].append(taker)
    for (number, mac), takers in entering.items():
        if mac in (None, ELSEWHERE):
            yield from _entering(f"in_port={number}", takers, above=-2 if mac else 0)
        else:
            rivals = [*takers, *entering.get((number, None), ())]
            yield from _entering(f"in_port={number},dl_dst={mac}", rivals, above=2)


def _branches(wirings: Sequence[Wiring]) -> Iterator[Hook]:
    """Until all that follow a chain are known, what leaves it is dropped."""
    by_id = {each.layout.chain.id: each for each in wirings}
    for identity, wiring in by_id.items():
        leads, end = wiring.layout.leads, wiring.layout.links[Direction.REVERSE]
        known = all(each in by_id and identity in by_id[each].layout.follows for each in leads)
        if not (leads and known and wiring.delivers(end) and OUTLET in wiring.ports.named):
            continue
        # It may have to go back into the tunnel that it came from.
        turn, takers = f"set_field:{wiring.ports.named[OUTLET]}->in_port", []
        for follower in map(by_id.__getitem__, leads):
            start = follower.layout.links[Direction.FORWARD]
            actions = follower.to_anchor(start)
            takers += [
                Taker(start.name, follower.path(start), each.claim, actions and f"{turn},{actions}")
                for each in follower.chain.traffic.entries
            ]
        key = f"{LINK}={wiring.token(end.name):#x}"
        yield from shared(Table.BRANCH, key, takers)
        yield Hook(Table.BRANCH, 0, key, TO_THE_NETWORK)


def _entering(key: str, takers: Sequence[Taker], above: int) -> Iterator[Hook]:
    for each in shared(Table.ENTERING, key, takers):
        yield (hook := each._replace(priority=each.priority + above))
        if hook.actions:
            # The firewall would have done this next, and without it replies are refused.
            new = joined(hook.match, "ct_state=+trk+new")
            yield Hook(Table.ENTERING, hook.priority + 1, new, joined(_COMMIT, hook.actions))
