"""The flows on br-int that steer to the chains and back.

Neutron's tables get few flows, which call ours. What is not ours goes back to where it was,
with a register set so that it is not called again. Packets enter a chain once the source's security
groups have accepted them, and leave it as if from the network, so the destination's apply.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from sfc_nfp.neutron.agent import branches, entering, leaving, neighbours, tunnels
from sfc_nfp.neutron.agent.layout import Layout
from sfc_nfp.neutron.agent.leaving import View
from sfc_nfp.neutron.agent.meters import Limited, Rates
from sfc_nfp.neutron.agent.ports import TUNNEL, Ports
from sfc_nfp.neutron.agent.tables import (
    CALLER,
    SEEN,
    Hook,
    Table,
)
from sfc_nfp.neutron.agent.wiring import Steered, Wiring

_CALLERS = {Table.TRANSIENT: 50, Table.ACCEPT_OR_INGRESS: 250, Table.ACCEPTED_NORMAL: 250}
"""With each one's priority. In table 60 the firewall's flows come first, where there are any."""


@dataclass(frozen=True, slots=True)
class Steering:
    chains: Sequence[Steered] = ()
    spare: Sequence[Steered] = ()
    """Revisions that are about to run, or that another host may still run. Nothing enters them
    here, but their links work wherever `chains` have no other use for them."""
    described: Sequence[Layout] = ()
    """All that the server has named, ready or not."""


@dataclass(frozen=True, slots=True)
class Hooks:
    flows: frozenset[Hook] = frozenset()
    clashing: frozenset[str] = frozenset()
    """The chains of which some traffic cannot be told from other traffic as a function sends it."""
    meters: Mapping[int, str] = field(default_factory=dict)
    """The band of each."""
    telling_apart: bool = False
    """Some function's packets are known by their headers."""


def of(host: str, ports: Ports, steering: Steering, rates: Rates | None = None) -> Hooks:
    every = [*steering.chains, *steering.spare]
    if not (every or ports.named):
        return Hooks()
    described = steering.described or [each.layout for each in steering.chains]
    keys = tunnels.keys(host, described, (each.layout for each in every))
    meters = _meters(every, rates) if rates else {}
    layouts = {each.layout.chain.id: each.layout for each in steering.chains}
    wirings = [
        Wiring(host, ports, keys, meters, each, branches.below(each.layout, layouts))
        for each in every
    ]
    steering_now = wirings[: len(steering.chains)]
    found = [*_static(ports), *entering.hooks(steering_now), *branches.hooks(steering_now)]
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
    apart = any(each.table is Table.STRAY for each in found)
    return Hooks(frozenset(first.values()), frozenset(clashing), meters, apart)


def _meters(chains: Sequence[Steered], rates: Rates) -> dict[int, str]:
    links: Counter[tuple[Limited, str]] = Counter()
    for each in chains:
        for kind in Limited if each.plugged else [Limited.ANSWERS]:
            links[kind, each.layout.chain.project_id] += len(each.layout.function_ports)
    bands = {kind.meter(project): rates.band(kind, n) for (kind, project), n in links.items()}
    return {meter: band for meter, band in bands.items() if band}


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
    yield from (Hook(Table.ENTERING, 1000, m, Table.RESUME.go) for m in neighbours.ON_THE_LINK)
    yield from (Hook(Table.INJECT, 1000, match) for match in neighbours.ANYWHERE)
    # A program outlasts its hooks for a moment, and what it sends then must go nowhere.
    for name, number in ports.named.items():
        if name == TUNNEL or name.endswith("-int"):
            yield Hook(Table.ARRIVED, 1, f"in_port={number}")
