"""The instances of the plug-in's apps that a plan needs, before they have gates."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from nfp_analyzer import affinity
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.plan import Hop, Move, Plan
from nfp_analyzer.routing import only_mac
from sfc_nfp.openflow import branching, passes, policers
from sfc_nfp.openflow.program import Bindings, Member
from sfc_nfp.plugin.apps import App, Branch, Join, Reassembly, Window

_LEAVING_MEMORY_KIB = 4096


def window_name(hop: Hop, member: Member) -> str:
    return window_of(hop.function.name, member.id)


def window_of(function: str, instance: int) -> str:
    return f"{function}/window" + f"/{instance}" * (instance > 1)


def entering_name(hop: Hop, output: int = 0) -> str:
    """`output` numbers the ports of a function that has several. The plug-in would forget it."""
    way = hop.direction.name.lower() + f"+{output}" * bool(output)
    return f"{hop.function.name}/reassembly/entering/{way}"


def leaving_name(hop: Hop, member: Member, output: int = 0) -> str:
    way = hop.direction.name.lower() + f"+{output}" * bool(output)
    return f"{hop.function.name}/reassembly/leaving/{way}/{member.id}"


def join_name(hop: Hop) -> str:
    return f"{hop.function.name}/join/{hop.direction.name.lower()}"


def reassembly_name(hop: Hop) -> str:
    return f"{hop.function.name}/reassembly/{hop.direction.name.lower()}"


def mtu(function: Function, bindings: Bindings) -> int:
    """The largest packet that gets through the function whole."""
    declared = (each.mtu for each in function.sides.ingress + function.sides.egress)
    ports = (port.mtu for each in bindings.functions[function.name] for port in each.ports)
    return min([*ports, *filter(None, declared)], default=bindings.largest_mtu)


def wanted(plan: Plan, bindings: Bindings) -> dict[str, App]:
    functions = {function.name: function for function in plan.policy.functions}
    apps: dict[str, App] = {**passes.wanted(plan.policy), **branching.wanted(plan, bindings)}
    for hop in plan.hops:
        function, members = hop.function, bindings.functions[hop.function.name]
        lossy = function.best_effort or function.mode is Mode.TAP
        if Move.MIRROR in (*hop.moves, hop.rest) and not lossy:
            apps |= {window_name(hop, each): Window(max_lag=function.max_lag) for each in members}
        if len(members) > 1 and plan.host.plugin:
            apps |= _reassemblies(hop, members, bindings.largest_mtu)
        if hop.branches:
            apps[join_name(hop)] = _join(hop, functions, bindings)
        apps |= policers.wanted(plan.policy, hop)
        asks = function.native and function.native.reassembles
        if (asks or (hop.offload and hop.offload.stateful)) and plan.host.plugin:
            apps[reassembly_name(hop)] = Reassembly(mtu=mtu(function, bindings))
    return apps


def _reassemblies(hop: Hop, members: Sequence[Member], mtu: int) -> dict[str, App]:
    """Those by which fragments keep to their connection's instance."""
    apps: dict[str, App] = {}
    sides = [0], range(1 + len(members[0].outputs))
    if affinity.keeps_state(hop.function):
        entering = Reassembly(mtu=mtu, exits=max(each.id for each in members))
        apps |= {entering_name(hop, n): entering for n in sides[hop.direction]}
    if affinity.renames(hop.function):
        leaving = Reassembly(mtu=mtu, memory_kib=_LEAVING_MEMORY_KIB)
        outputs = sides[hop.direction.opposite]
        apps |= {leaving_name(hop, each, n): leaving for each in members for n in outputs}
    return apps


def _join(hop: Hop, functions: Mapping[str, Function], bindings: Bindings) -> Join:
    members = [functions[branch.function] for branch in hop.branches]
    routers = [member for member in members if member.mode is Mode.ROUTED]
    macs = {}
    for router, following in pairwise(routers):
        source = only_mac(router, hop.direction)
        destination = only_mac(following, hop.direction.opposite)
        macs[router.name] = (source, destination) if source and destination else None
    branches = tuple(
        Branch(member.mode is Mode.ROUTED, branch.writes, macs.get(member.name), branch.speaks)
        for member, branch in zip(members, hop.branches, strict=True)
    )
    return Join(branches=branches, mtu=min(mtu(member, bindings) for member in members))
