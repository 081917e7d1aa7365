"""The chain that each host applies, with a tunnel wherever the policy leaves that host.

A tunnel's key stands for one link of the graph, and so for its packets' class, tag and next hop. It
also takes in the graph's generation. So while two hosts disagree about the graph, what crosses
between them is dropped, and cannot get past a function that has moved.

An instance away from its function's home has a *leg* for each port: a tunnel that the home takes
for the instance's port, and that the other host patches to the real one.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction
from nfp_analyzer.graph import Edge, End, Entry, Graph, Outlet
from nfp_analyzer.match import Match
from nfp_analyzer.notation import spell_matches
from sfc_nfp.chain import Chain, Placement, Ports, Tunnel
from sfc_nfp.cut import Crossing, cut
from sfc_nfp.hosts import copies
from sfc_nfp.openflow import stations
from sfc_nfp.switch.record import digest
from sfc_nfp.switch.tunnels import UDP_PORT, distinct_keys

_PATCHED = Entry((), (), routed=False)
"""Nothing enters the chain there, so everything passes straight."""


class _Leg(NamedTuple):
    function: str
    instance: int
    side: int
    """Its place in `Ports.names`."""
    port: str
    wire: Crossing


def split(whole: Chain) -> dict[str, Chain]:
    """By host."""
    placement = whole.placement
    assert placement, "only a placed chain is split"
    chain = replace(whole, placement=None)
    if len({*placement.ends.values(), *sum(placement.instances.values(), ())}) == 1:
        return dict.fromkeys(placement.ends.values(), chain)
    for members in clusters(chain).values():
        if len({placement.instances[each] for each in members}) > 1:
            raise split_cluster(members, chain)
    chain, legs = _hosted(chain, placement), list(_legs(chain, placement))
    crossings: dict[Crossing, None] = {}
    cut(chain, lambda _, each: str(crossings.setdefault(each)))
    name, generation = chain.policy.name, _generation(chain)
    # An instance stays the same for as long as its ports do, so a leg has no generation.
    keys = distinct_keys(
        [*crossings, *(leg.wire for leg in legs)],
        lambda wire: " ".join((name, generation * (wire in crossings), *wire)),
    )
    tunnels: dict[str, dict[str, Tunnel]] = defaultdict(dict)

    def tunnel(host: str, wire: Crossing, port: str = "") -> str:
        peer = wire.far if host == wire.near else wire.near
        port = f"{port}@{peer}" if port else f"{name}@{peer}.{keys[wire]:06x}"
        ends = placement.addresses[host], placement.addresses[peer]
        tunnels[host][port] = Tunnel(*ends, keys[wire], placement.mtu)
        return port

    found = cut(chain, tunnel)
    for leg in legs:
        _, home, away = leg.wire
        found[home] = _reaching(found[home], leg, tunnel(home, leg.wire, leg.port))
        found[away] = _patching(found.get(away) or _empty(chain), leg, tunnel(away, leg.wire))
    for host, part in found.items():
        try:
            stations.number(part.policy.graph, {}, chain.origin)
        except InputError as error:
            raise InputError(f"host {host}: {error.cause}", chain.origin) from None
    underlay = tuple(map(_tunnelled_to, sorted(placement.addresses.values())))
    return {h: replace(part, tunnels=tunnels[h], underlay=underlay) for h, part in found.items()}


def _tunnelled_to(address: str) -> str:
    receiver = "udp6,ipv6_dst" if ":" in address else "udp,nw_dst"
    return f"{receiver}={address},tp_dst={UDP_PORT}"


def clusters(chain: Chain) -> dict[str, list[str]]:
    """The functions inside the switch that share a state, by its name."""
    found = defaultdict(list)
    for function in chain.policy.functions:
        for cluster in {use.cluster for use in function.native.uses} if function.native else ():
            if cluster:
                found[cluster].append(function.name)
    return found


def split_cluster(members: Sequence[str], chain: Chain) -> InputError:
    cause = f"{' and '.join(members)} share a `cluster`, so they must be on one host"
    return InputError(cause, chain.origin)


def _hosted(chain: Chain, placement: Placement) -> Chain:
    policy, graph = chain.policy, chain.policy.shape
    ends = tuple(replace(each, host=placement.ends[each.name]) for each in graph.ends)
    functions = tuple(replace(f, host=placement.instances[f.name][0]) for f in policy.functions)
    policy = replace(policy, functions=functions, graph=replace(graph, ends=ends))
    return replace(chain, policy=policy, ends=chain.end_ports)


def _generation(chain: Chain) -> str:
    """Of where packets go. Rules and instances may change on one host at a time."""
    policy, graph = chain.policy, chain.policy.shape
    edges = sorted((str(edge.link), _in_order(edge.filter)) for edge in graph.edges)
    edges += sorted((end.name, _in_order(end.classifier)) for end in graph.ends if end.classifier)
    hosts = {each.name: each.host for each in graph.ends}
    hosts |= {each.name: each.host for each in policy.functions}
    return digest((_in_order(policy.classifier), edges, sorted(hosts.items())))


def _in_order(matches: Sequence[Match] | None) -> list[str]:
    """The same in every process."""
    return sorted(spell_matches(matches or ()))


def _legs(chain: Chain, placement: Placement) -> Iterator[_Leg]:
    for function, deployment in chain.deployments.items():
        hosts, names = placement.instances[function], copies.names(function, deployment.instances)
        for index, instance in enumerate(deployment.instances):
            if hosts[index] == hosts[0]:
                continue
            unnamed = [f"{names[index]}/{side}" for side in Direction]
            for side, port in enumerate(instance.ports.names if instance.ports else unnamed):
                yield _Leg(function, index, side, port, Crossing(port, hosts[0], hosts[index]))


def _reaching(home: Chain, leg: _Leg, tunnel: str) -> Chain:
    deployment = home.deployments[leg.function]
    instances = list(deployment.instances)
    if ports := instances[leg.instance].ports:
        names = (tunnel if side == leg.side else port for side, port in enumerate(ports.names))
        ports = Ports.of(names, ports.origin)
        instances[leg.instance] = replace(instances[leg.instance], ports=ports)
    return replace(
        home,
        # What comes back from the instance is taken out of a tunnel too.
        policy=replace(home.policy, recirculations=max(home.policy.recirculations, 2)),
        deployments={
            **home.deployments,
            leg.function: replace(deployment, instances=tuple(instances)),
        },
    )


def _patching(part: Chain, leg: _Leg, tunnel: str) -> Chain:
    near, far = f"{leg.port}, tunnel", f"{leg.port}, port"
    pair = (
        End(near, Direction.FORWARD, far, entry=_PATCHED),
        End(far, Direction.REVERSE, near, entry=_PATCHED),
    )
    # No packet takes the edge, but a program without one would count as lost.
    graph, edge = part.policy.shape, Edge(Outlet(near), far, part.origin)
    graph = replace(graph, ends=(*graph.ends, *pair), edges=(*graph.edges, edge))
    bound: Mapping[str, str] = {**part.ends, near: tunnel, far: leg.port}
    return replace(
        part,
        policy=replace(part.policy, graph=graph),
        ports=part.ports or Ports(tunnel, leg.port, part.origin),
        ends=bound,
    )


def _empty(chain: Chain) -> Chain:
    policy = replace(chain.policy, functions=(), graph=Graph((), ()))
    return replace(chain, policy=policy, ports=None, deployments={}, ends={})
