"""What a switch's record says of a graph beyond what it says of a chain."""

from dataclasses import replace

from nfp_analyzer.graph import Edge, Graph
from nfp_analyzer.plan import Claim, Plan
from sfc_nfp.chain import Chain
from sfc_nfp.openflow import stations
from sfc_nfp.openflow.program import Allocation, Bindings
from sfc_nfp.switch import owned
from sfc_nfp.switch.record import EndRecord, FunctionRecord, Record, digest

_LABEL_LENGTH = 120


def with_graph(
    record: Record, chain: Chain, plan: Plan, bindings: Bindings, allocation: Allocation
) -> Record:
    graph = plan.policy.shape
    ends = tuple(
        EndRecord(
            chain.ends[end.name],
            end.direction,
            chain.ends[end.opposite] if end.opposite else None,
            Claim(entry.own, entry.related),
            entry.routed,
            stations.start(graph, end),
        )
        for end in sorted(graph.ends, key=lambda each: each.direction)
        for entry in [plan.entries[end.name]]
    )
    numbers = {chain.ends[name]: port.number for name, port in bindings.graph_ends.items()}
    for name, members in bindings.functions.items():
        ports = [port for each in members for port in each.outputs]
        further = zip(record.functions[name].outputs, ports, strict=True)
        numbers |= {output: port.number for output, port in further}
    wiring = (
        sorted(allocation.stations.items()),
        sorted(graph.neighbouring),
        [(each.links, each.choice, each.recalled) for each in plan.junctions],
        [
            (each.outputs, _first_outputs(record.functions[each.name]))
            for each in plan.policy.functions
        ],
        [(each.port, each.start) for each in ends],
    )
    return replace(
        record,
        numbers={**record.numbers, **numbers},
        ends=ends,
        edges=tuple(_label(graph, each) for each in graph.edges),
        accounts=owned.encode(plan),
        stations=allocation.stations,
        wiring=digest(wiring),
    )


def _first_outputs(function: FunctionRecord) -> tuple[str, ...]:
    """One more instance sends no packet another way."""
    return function.outputs[: len(function.outputs) // max(len(function.instances), 1)]


def _label(graph: Graph, edge: Edge) -> str:
    if (edge.source.node, edge.target) in graph.neighbouring:
        return ""
    owners = f" ({', '.join(edge.owners)})" * bool(edge.owners)
    return f"{edge.link}{owners}{': ' * bool(edge.text)}{edge.text}"[:_LABEL_LENGTH]
