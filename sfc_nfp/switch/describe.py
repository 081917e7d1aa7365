"""The record of a chain that is about to go on a switch."""

from nfp_analyzer.fields import Direction
from nfp_analyzer.function import Mode
from nfp_analyzer.plan import Move, Plan
from sfc_nfp.chain import Chain
from sfc_nfp.openflow.ends import resolution
from sfc_nfp.openflow.probe import questions
from sfc_nfp.openflow.program import Allocation, Bindings, Program
from sfc_nfp.sizing import demand
from sfc_nfp.switch import allocate, natives
from sfc_nfp.switch.graphs import with_graph
from sfc_nfp.switch.record import AppRecord, FunctionRecord, InstanceRecord, Record, digest


def describe(
    chain: Chain, plan: Plan, bindings: Bindings, allocation: Allocation, program: Program
) -> Record:
    ends, functions = allocate.wiring(chain)

    wired = [(ends, bindings.ends)] + [
        (ports, member.ports)
        for name, members in bindings.functions.items()
        for ports, member in zip(functions[name], members, strict=True)
    ]
    written = {each.name: each for each in chain.policy.functions}
    offloads = {hop.function.name: hop.offload for hop in plan.hops}

    def function(name: str) -> FunctionRecord:
        moves = {move.value for hop in plan.hops if hop.function.name == name for move in hop.used}
        offload, log = offloads[name], chain.deployments[name].log
        return FunctionRecord(
            allocation.slots[name],
            tuple(
                InstanceRecord(each.id, allocate.names(ports), each.weight, each.standby)
                for each, ports in zip(bindings.functions[name], functions[name], strict=True)
            ),
            tuple(sorted(moves)),
            offload.files if offload else (),
            str(log) if offload and log else None,
            digest(written[name].sides),
            questions(written[name]),
            offload is not None,
            offload is not None and offload.draining,
            offload is not None and written[name].refreshed,
            written[name].bypass,
            allocate.outputs(functions[name]),
        )

    record = Record(
        chain.policy.name,
        allocation.chain,
        allocate.names(ends),
        plan.claims,
        any(function.mode is Mode.ROUTED for function in chain.policy.functions),
        tuple(resolution(plan.policy, way) for way in Direction),
        {each.name: function(each.name) for each in plan.policy.functions},
        _copying(plan, allocation),
        program.zones,
        tuple(program.groups),
        {
            name: AppRecord(app.base, app.gate_count, app.parameters().hex())
            for name, app in program.apps.items()
        },
        {
            name: port.number
            for ports, pair in wired
            for name, port in zip(allocate.names(ports), pair, strict=True)
        }
        | {name: port.number for name, port in bindings.redirects.items()},
        digest(sorted(map(tuple, program.flows))),
        chain.digest,
        demand.encode(chain),
        program.meters,
        natives.clusters(plan.policy),
    )
    return with_graph(record, chain, plan, bindings, allocation) if plan.policy.graph else record


def _copying(plan: Plan, allocation: Allocation) -> str:
    hops = [
        (
            allocation.slots[hop.function.name],
            hop.direction,
            hop.copies,
            [b.returns for b in hop.branches],
        )
        for hop in plan.hops
        if hop.rest is Move.MIRROR or hop.copies or hop.branches
    ]
    return digest(hops)
