"""Cuts a chain down to its share of a switch that other tenants use too."""

from dataclasses import replace
from typing import NamedTuple

from nfp_analyzer import planner
from nfp_analyzer.errors import InputError
from nfp_analyzer.function import Function
from nfp_analyzer.plan import Host, Move, Plan
from nfp_analyzer.space import Space
from sfc_nfp.chain import Chain
from sfc_nfp.openflow import apps, rules
from sfc_nfp.openflow.program import Bindings, Member, Pair, Port
from sfc_nfp.plugin.apps import App, Pass
from sfc_nfp.switch import handover

MAX_RULE_FLOWS = 50_000
MAX_CONNECTIONS = 131_072
"""For the functions of one chain that a tenant alone can give connections, together."""
MAX_GATES, MAX_MEMORY_MIB = 256, 512
"""Of the plug-in."""
MAX_STATE_MIB = 2048
"""What the states of a chain's in-switch functions may grow to."""
MAX_WATCHERS = 2
"""Of a project, on one host."""

_TOO_MANY_FLOWS = f"its rules need more than {MAX_RULE_FLOWS:,} flows, so no function is offloaded"
_NO_ZONES = (
    "no function is offloaded, since Neutron's iptables firewall has the same conntrack zones"
)
_TOO_MUCH = f"it needs more than {MAX_GATES} of the plug-in's gates or {MAX_MEMORY_MIB} MiB of it"
_UNWATCHED = f"it runs serially and unwatched: a project has {MAX_WATCHERS} shadows on a host"


class Share(NamedTuple):
    chain: Chain
    plan: Plan
    plugged: bool
    """Its program uses the plug-in."""
    cuts: list[str]


def of(chain: Chain, host: Host, space: Space, *, watched: bool, zones: bool) -> Share:
    """Without its classifier, and without its arrival rate, for which it would get cores."""
    policy, cuts = replace(chain.policy, classifier=({},)), []
    for function in policy.functions:
        if function.native and function.native.redirect:
            raise InputError(f"{function.name} cannot redirect: it would name a port of the switch")
    if policy.shadow and not watched:
        policy, cuts = replace(handover.running(policy), shadow=False), [_UNWATCHED]

    def planned() -> Plan:
        return planner.plan(handover.running(policy), host, explain=False, space=space)

    plan = planned()
    clash = not zones and any(hop.offload and hop.offload.stateful for hop in plan.hops)
    if clash or sum(map(rules.flow_count, plan.hops[: len(policy.functions)])) > MAX_RULE_FLOWS:
        policy = replace(policy, moves=policy.moves - {Move.OFFLOAD, Move.SHORTCUT})
        plan, cuts = planned(), [*cuts, _NO_ZONES if clash else _TOO_MANY_FLOWS]
    if not _fits(plan):
        policy = replace(policy, moves=policy.moves - {Move.MIRROR, Move.JOIN})
        plan, cuts = planned(), [*cuts, f"{_TOO_MUCH}, so no function is mirrored or joined"]
    if not _fits(plan):
        raise InputError(_TOO_MUCH)
    steps = (step for app in _apps(plan) if isinstance(app, Pass) for step in app.steps)
    if sum({each.state_key: each.memory_mib for each in steps}.values()) > MAX_STATE_MIB:
        raise InputError(f"its in-switch functions take more than {MAX_STATE_MIB} memory_mib")
    tracked = [each.name for each in policy.functions if _tracked(each)]
    deployments = dict(chain.deployments)
    for name in tracked:
        table = deployments[name].conntrack
        size = min(table.size, MAX_CONNECTIONS // len(tracked))
        deployments[name] = replace(deployments[name], conntrack=replace(table, size=size))
    chain = replace(chain, policy=policy, deployments=deployments, arrival_rate=None)
    return Share(chain, plan, bool(_apps(plan)), cuts)


def _tracked(function: Function) -> bool:
    """Whether a tenant alone can give it connections in the switch."""
    return bool(function.native) or (function.instances > 1 and not function.authoritative)


def _fits(plan: Plan) -> bool:
    wanted = _apps(plan)
    gates, memory = sum(e.gate_count for e in wanted), sum(e.memory_kib for e in wanted)
    return gates <= MAX_GATES and memory <= MAX_MEMORY_MIB << 10


def _apps(plan: Plan) -> list[App]:
    """Neither their gates nor their memory depends on the ports."""
    anywhere = Pair(Port(1), Port(2))
    members = {
        each.name: tuple(Member(1 + number, anywhere) for number in range(each.instances))
        for each in plan.policy.functions
    }
    return [*apps.wanted(plan, Bindings(anywhere, members)).values()]
