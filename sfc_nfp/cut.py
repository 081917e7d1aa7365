"""Cuts a chain or graph at the boundaries between its hosts, into one graph for each switch.

A link between two hosts becomes an end on both. The port by which a packet comes in then says all
that the next host needs to know of it, and each junction remembers its own connections.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from nfp_analyzer.carried import carried
from nfp_analyzer.claims import claims
from nfp_analyzer.entries import entries
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction
from nfp_analyzer.graph import SINKS, Edge, End, Entry, Outlet
from nfp_analyzer.pipelet import refuse_reserved_names
from nfp_analyzer.plan import Host
from sfc_nfp.chain import Chain, Ports

_EVERYTHING, _NOTHING = Entry(({},), (), routed=True), Entry((), (), routed=False)


class Crossing(NamedTuple):
    """One wire between two hosts, for both directions."""

    name: str
    """It stays for as long as what it joins keeps its names."""
    near: str
    far: str
    """The host from which forward packets come, and the other."""


def cut(chain: Chain, port_name: Callable[[str, Crossing], str]) -> dict[str, Chain]:
    """By host. `port_name` gives a crossing's port on one of its two hosts."""
    refuse_reserved_names(chain.policy)
    if chain.policy.shadow:
        raise InputError("a chain in shadow must be on one host", chain.origin)
    policy = replace(chain.policy, graph=chain.policy.shape)
    graph, default = policy.shape, Host().name
    hosts = {each.name: each.host or default for each in policy.functions}
    hosts |= {each.name: each.host or default for each in graph.ends}
    ports = chain.end_ports
    ends: dict[str, dict[str, End]] = defaultdict(dict)
    bound: dict[str, dict[str, str]] = defaultdict(dict)
    edges: dict[str, list[Edge]] = defaultdict(list)

    def cross(crossing: Crossing, host: str, end: End) -> None:
        ends[host][end.name], bound[host][end.name] = end, port_name(host, crossing)

    entering, outer = entries(policy, claims(policy)), {}
    for end in graph.ends:
        host = hosts[end.name]
        outer[end.name] = ends[host][end.name] = replace(end, entry=entering[end.name])
        bound[host] |= {end.name: ports[end.name]} if end.name in ports else {}
    for end in outer.values():
        if end.opposite and (host := hosts[end.name]) != hosts[end.opposite]:
            near, far = (end.name, end.opposite)[:: 1 if end.direction is Direction.FORWARD else -1]
            crossing = Crossing(f"{near} -> {far}, straight", hosts[near], hosts[far])
            ends[host][end.name] = replace(end, opposite=crossing.name)
            cross(
                crossing, host, End(crossing.name, end.direction.opposite, end.name, entry=_NOTHING)
            )

    found = carried(policy)
    for edge in graph.edges:
        near = hosts[edge.source.node]
        if edge.target in SINKS or near == hosts[edge.target]:
            edges[near].append(edge)
            continue
        name, _, far = crossing = Crossing(str(edge.link), near, hosts[edge.target])
        edges[near].append(edge._replace(target=name, tag=None))
        if name not in ends[near]:
            stop = End(
                name, Direction.REVERSE, entry=_EVERYTHING, straight=graph.is_straight(edge.link)
            )
            cross(crossing, near, stop)
            start = replace(stop, direction=Direction.FORWARD, carried=found[edge.link])
            cross(crossing, far, start)
            edges[far].append(Edge(Outlet(name), edge.target, edge.origin, tag=edge.tag))

    def part(host: str) -> Chain:
        own = replace(graph, ends=tuple(ends[host].values()), edges=tuple(edges[host]))
        named = {each.name: each for each in policy.functions}
        functions = tuple(named[node] for node in own.order if node in named)
        firsts = [bound[host].get(end.name) for way in Direction for end in own.side(way)[:1]]
        first, last = firsts[0], firsts[-1]
        return replace(
            chain,
            # Taking a packet out of a tunnel recirculates it.
            policy=replace(
                policy, functions=functions, graph=own, recirculations=max(policy.recirculations, 1)
            ),
            ports=Ports(first, last, chain.origin) if first and last else None,
            deployments={each.name: chain.deployments[each.name] for each in functions},
            ends=bound[host],
        )

    return {host: part(host) for host in ends} if len(ends) > 1 else dict.fromkeys(ends, chain)
