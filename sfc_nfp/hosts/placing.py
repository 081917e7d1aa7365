"""Sizes a policy and puts it on hosts.

A function's *home* is the host of its first instance. The switch there runs its moves and knows
which instance has each connection, so all its traffic goes there, and from there to an instance on
another host and back.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nfp_analyzer import planner
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.graph import SINKS, Edge
from nfp_analyzer.plan import Host, Move
from nfp_queueing import placement as model
from nfp_queueing.placement import problem
from nfp_queueing.placement.problem import Resource, Shortage
from sfc_nfp.chain import Chain, Placement
from sfc_nfp.hosts import copies, flows, needs, parts, rates, standbys
from sfc_nfp.hosts.inventory import Inventory
from sfc_nfp.hosts.saved import Saved
from sfc_nfp.openflow.stations import MAX_FUNCTIONS

_NAMED = 4
_ATTEMPTS = 4
_UNITS = {Resource.CORES: "cores", Resource.FLOWS: "flows", Resource.SLOTS: "functions"}


class Item(NamedTuple):
    """An instance of a function, or an end of the policy."""

    name: str
    function: str | None
    origin: Origin
    cores: int = 0
    rate: float = 0
    """Packets per second, as on every link here."""


class Link(NamedTuple):
    source: int
    target: int
    rate: float


@dataclass(frozen=True, slots=True)
class Placed:
    chain: Chain
    """With its instances and its `placement`."""
    inventory: Inventory
    items: Sequence[Item]
    links: Sequence[Link]
    found: problem.Placement
    """Its bandwidths are in packets per second."""
    notes: Sequence[str]
    flows: Mapping[str, int] = field(default_factory=dict)
    """Of each host's part."""

    def host(self, item: int) -> str:
        return self.inventory.hosts[self.found.hosts[item]].name


def place(
    written: Chain,
    inventory: Inventory,
    switch: Host,
    *,
    before: Saved | None = None,
    arrival_rate: float | None = None,
    wait: float | None = None,
) -> Placed:
    """What `before` has placed stays where it is."""
    rated, reaching = rates.of_edges(written, arrival_rate), defaultdict[str, float](float)
    for edge, rate in rated:
        reaching[edge.target] += rate
    sized = needs.sized(written, reaching, wait)
    chain, notes = sized.chain, list(sized.notes)
    items = list(_items(chain, reaching))
    homes = {each.function or each.name: at for at, each in reversed(list(enumerate(items)))}
    links = list(_links(items, homes, rated))
    pins = _pins(chain, inventory, items, homes, before, notes)
    guesses = {homes[name]: count for name, count in flows.estimates(chain, switch).items()}
    nodes = [
        problem.Node(each.cores, guesses.get(at, 0), int(at in guesses), pins.get(at))
        for at, each in enumerate(items)
    ]
    hosts = [
        problem.Host(each.cores, each.bandwidth / inventory.gigabits(1), each.flows, MAX_FUNCTIONS)
        for each in inventory.hosts
    ]
    joins = [[homes[name] for name in each] for each in _joins(chain, switch)]
    clusters = [[homes[name] for name in each] for each in parts.clusters(chain).values()]
    whole = problem.Problem(nodes, [problem.Edge(*each) for each in links], hosts, clusters)
    crowded: InputError | None = None
    for _ in range(_ATTEMPTS):
        try:
            found = _keeping_joins(whole, joins)
        except problem.Separated as error:
            raise parts.split_cluster([items[at].name for at in error.nodes], chain) from None
        except Shortage as shortage:
            raise crowded or _refusal(shortage, items, inventory, kept=before is not None) from None
        placed = _finished(
            Placed(chain, inventory, items, links, found, notes), whole, joins, switch
        )
        # Only a whole part shows what its junctions and ends take, so that may need a new search.
        room = list(whole.hosts)
        for at, machine in enumerate(inventory.hosts):
            if (short := placed.flows.get(machine.name, 0) - machine.flows) > 0:
                room[at] = room[at]._replace(flows=max(0, placed.found.used[at].flows - short))
                crowded = InputError(
                    f"no placement was found: host {machine.name} has room for "
                    f"{machine.flows:,.0f} flows, and its part would take "
                    f"{placed.flows[machine.name]:,}, which is {short:,.0f} too many",
                    machine.origin,
                )
        if all(placed.flows.get(each.name, 0) <= each.flows for each in inventory.hosts):
            return placed
        whole = replace(whole, hosts=room)
    assert crowded
    raise crowded


def _finished(
    placed: Placed, whole: problem.Problem, joins: Sequence[Sequence[int]], switch: Host
) -> Placed:
    """What no host could apply is refused here, and not there."""
    chain, items, found, notes = placed.chain, placed.items, placed.found, list(placed.notes)
    for join in (each for each in joins if len({found.hosts[at] for at in each}) > 1):
        names = ", ".join(str(items[at].function) for at in join)
        notes.append(f"{names} cannot share a host, so they run in series and not as a join")
    for name, its in chain.deployments.items():
        mine = [at for at, each in enumerate(items) if each.function == name]
        idle = [at for at, each in zip(mine, its.instances, strict=False) if each.standby]
        found, exposed = standbys.kept_apart(whole, found, mine, idle)
        notes += (
            f"the standby {items[at].name} would fail with the instance that shares its host"
            for at in exposed
        )
    placed = replace(placed, found=found, notes=notes)
    chain = replace(chain, placement=_placement(placed))
    counts = {host: flows.counted(part, switch) for host, part in parts.split(chain).items()}
    return replace(placed, chain=chain, flows=counts)


def _items(chain: Chain, reaching: Mapping[str, float]) -> Iterator[Item]:
    yield from (Item(end.name, None, chain.origin) for end in chain.policy.shape.ends)
    for function in chain.policy.functions:
        name, its = function.name, chain.deployments[function.name]
        weights = [each.weight * (not each.standby) for each in its.instances] or [1]
        for instance, weight in zip(copies.names(name, its.instances), weights, strict=True):
            rate = reaching[name] * weight / sum(weights)
            yield Item(instance, name, function.origin, 0 if function.native else its.workers, rate)


def _links(
    items: Sequence[Item], homes: Mapping[str, int], rated: Sequence[tuple[Edge, float]]
) -> Iterator[Link]:
    for edge, rate in rated:
        if edge.target not in SINKS:
            yield Link(homes[edge.source.node], homes[edge.target], rate)
    for at, each in enumerate(items):
        if each.function and (home := homes[each.function]) != at:
            yield from (Link(home, at, each.rate), Link(at, home, each.rate))


def _pins(
    chain: Chain,
    inventory: Inventory,
    items: Sequence[Item],
    homes: Mapping[str, int],
    before: Saved | None,
    notes: list[str],
) -> dict[int, int]:
    """The operator's word comes before an earlier placement."""
    numbers = {each.name: at for at, each in enumerate(inventory.hosts)}
    graph, pins = chain.policy.shape, dict[int, int]()
    said = [(each.name, each.host, chain.origin) for each in graph.ends if each.host]
    said += [(each.name, each.host, each.origin) for each in chain.policy.functions if each.host]
    for machine in inventory.hosts:
        for end in machine.ends:
            if end not in graph.end:
                cause = f"the policy has no end {end}; it has {_listed([*graph.end])}"
                raise InputError(cause, machine.origin)
            said.append((end, machine.name, machine.origin))
    for node, host, origin in said:
        if host not in numbers:
            raise InputError(
                f"{node} is on host {host}, which is not in {inventory.origin}", origin
            )
        if pins.setdefault(homes[node], numbers[host]) != numbers[host]:
            raise InputError(f"the policy has the end {node} on another host", origin)
    earlier = before.hosts_by_item() if before else {}
    for at, each in enumerate(items):
        was = earlier.pop((each.function, each.name), None)
        if was and (was not in numbers or pins.setdefault(at, numbers[was]) != numbers[was]):
            notes.append(f"{each.name} leaves host {was}, and its connections will break")
    notes += (f"{name} is no longer needed: drain it first" for of, name in earlier if of)
    return pins


def _joins(chain: Chain, switch: Host) -> list[list[str]]:
    """Those that it would have on one host."""
    if Move.JOIN not in chain.policy.moves:
        return []
    functions = tuple(replace(each, host=None) for each in chain.policy.functions)
    plan = planner.plan(replace(chain.policy, functions=functions), switch, explain=False)
    found = {frozenset(each.function for each in hop.branches) for hop in plan.hops}
    return sorted(sorted(each) for each in found if each)


def _keeping_joins(whole: problem.Problem, joins: Sequence[Sequence[int]]) -> problem.Placement:
    """A join is only faster, so it is given up before the policy is refused."""
    pins = ({whole.nodes[at].host for at in join} - {None} for join in joins)
    possible = [join for join, its in zip(joins, pins, strict=True) if len(its) < 2]
    if possible:
        with suppress(Shortage, problem.Separated):
            return model.place(replace(whole, together=[*whole.together, *possible]))
    return model.place(whole)


def _placement(placed: Placed) -> Placement:
    ends, instances = {}, defaultdict[str, tuple[str, ...]](tuple)
    for at, each in enumerate(placed.items):
        if each.function:
            instances[each.function] += (placed.host(at),)
        else:
            ends[each.name] = placed.host(at)
    used = {placed.host(at) for at in range(len(placed.items))}
    addresses = {each.name: each.address for each in placed.inventory.hosts if each.name in used}
    return Placement(addresses, ends, dict(instances), placed.inventory.mtu)


def _refusal(
    shortage: Shortage, items: Sequence[Item], inventory: Inventory, *, kept: bool
) -> InputError:
    def amount(number: float) -> str:
        bandwidth = shortage.resource is Resource.BANDWIDTH
        return f"{inventory.gigabits(number):.3g}" if bandwidth else f"{number:,.0f}"

    unit = _UNITS.get(shortage.resource, "Gb/s to other hosts")
    needy = sorted((items[at] for at in shortage.nodes), key=lambda each: -each.cores)
    names = _listed([each.name for each in needy if each.function] or [e.name for e in needy])
    if shortage.host is None:
        who, origin = "all hosts together have", inventory.origin
    else:
        machine = inventory.hosts[shortage.host]
        who, origin = f"host {machine.name} has", machine.origin
    verdict = "the policy does not fit" if shortage.certain else "no placement was found"
    short = amount(shortage.needed - shortage.available)
    return InputError(
        f"{verdict}: {who} room for {amount(shortage.available)} {unit}, and {names} would take "
        f"{amount(shortage.needed)}, which is {short} too many"
        + "; with --afresh, placed instances may move"
        * (kept and shortage.host is not None),
        origin,
    )


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMED
    return ", ".join(names[:_NAMED]) + f" and {more:,} more" * (more > 0)
