"""How many flows a policy takes: estimated by function to place it, and then counted by host."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from itertools import count

from nfp_analyzer import planner
from nfp_analyzer.cover import cover
from nfp_analyzer.errors import Origin
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.match import Match
from nfp_analyzer.notation import spell
from nfp_analyzer.plan import Claim, Host, Plan
from nfp_analyzer.space import Space
from sfc_nfp.chain import Chain
from sfc_nfp.openflow import apps, ends, stations
from sfc_nfp.openflow.emit import emit
from sfc_nfp.openflow.program import Allocation, Bindings, Member, Pair, Port
from sfc_nfp.plugin.apps import FIRST_GATE

_RING = Port(1)


def estimates(chain: Chain, host: Host) -> dict[str, int]:
    """By function: those of a chain of it alone, and of its edges' filters in both directions.

    In a merged graph, its owners are told apart on both sides in both directions too.
    """
    space, graph = Space(), chain.policy.shape

    def alone(function: Function) -> int:
        policy = replace(chain.policy, functions=(replace(function, outputs=()),), graph=None)
        return _program(planner.plan(policy, host, explain=False, space=space))

    def telling(classes: Iterable[Iterable[Match]]) -> int:
        listed = cover(space, [space.matching(each) for each in classes], sys.maxsize)
        return 2 * sum(len(spell(cube)) for cube, _ in listed)

    def owners(name: str) -> int:
        around = (each.around(name) for each in graph.holdings if name in each.nodes)
        sides = zip(*around, strict=True)
        return sum(telling([e.match for e in its] for its in side) for side in sides)

    return {
        each.name: alone(each)
        + telling(edge.filter or () for edge in graph.leaving[each.name])
        + owners(each.name)
        for each in chain.policy.functions
    }


def counted(part: Chain, host: Host) -> int:
    """Those that `apply` writes on a bridge of its own, whose ports all have one MTU."""
    plan = planner.plan(part.policy, host, explain=False)
    listed = []
    for port, end in enumerate(plan.policy.shape.ends, 2):
        if entry := plan.entries.get(end.name):
            claim, routed = Claim(entry.own, entry.related), entry.routed
        else:
            claim = plan.claims[end.direction]
            routed = any(each.mode is Mode.ROUTED for each in plan.policy.functions)
        listed.append(ends.End(1, end.direction, port, None, claim, routed))
    shared = ends.shared_flows(listed, _RING.number if host.plugin else None)
    return _program(plan) + len(shared) + len(part.underlay)


def _program(plan: Plan) -> int:
    policy, ports = plan.policy, map(Port, count(2))

    def member(function: Function, number: int) -> Member:
        outputs = tuple(next(ports) for each in function.outputs[1:] if not each.tag)
        return Member(number, Pair(next(ports), next(ports)), outputs=outputs)

    redirects = (each.native.redirect for each in policy.functions if each.native)
    bindings = Bindings(
        Pair(next(ports), next(ports)),
        {f.name: tuple(member(f, n + 1) for n in range(f.instances)) for f in policy.functions},
        ring=_RING,
        redirects=dict(zip(filter(None, redirects), ports, strict=False)),
        graph_ends=dict(zip(policy.shape.end, ports, strict=False)),
    )
    allocation = Allocation(
        1,
        {each.name: slot for slot, each in enumerate(policy.functions)},
        dict.fromkeys(apps.wanted(plan, bindings), FIRST_GATE),
        stations.number(policy.graph, {}, Origin(policy.name)),
    )
    return len(emit(plan, bindings, allocation).flows)
