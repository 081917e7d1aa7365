"""Fits a chain among the others on a bridge: its ports, its traffic, and its numbers."""

from collections.abc import Collection, Iterable, Mapping
from itertools import count

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction
from nfp_analyzer.match import both
from nfp_analyzer.notation import spell_matches
from nfp_analyzer.plan import Plan
from sfc_nfp.chain import Chain, Ports
from sfc_nfp.openflow.pipeline import MAX_CHAINS
from sfc_nfp.openflow.program import Allocation, Bindings, Member, Pair
from sfc_nfp.plugin.apps import FIRST_GATE, GATE_LIMIT, PORT, App
from sfc_nfp.switch.bridge import Bridge
from sfc_nfp.switch.record import Record


def names(ports: Ports) -> tuple[str, str]:
    return ports.ingress, ports.egress or ports.ingress


def wiring(chain: Chain) -> tuple[Ports, dict[str, tuple[Ports, ...]]]:
    """The chain's own ports, and those of each function's instances."""
    if chain.ports is None:
        raise InputError("the chain needs `ports` to go on a switch", chain.origin)
    functions = {}
    for function in chain.policy.functions:
        instances = chain.deployments[function.name].instances
        ports = tuple(each.ports for each in instances if each.ports)
        if len(ports) < len(instances):
            who = "each instance of function" if len(instances) > 1 else "function"
            cause = f"{who} {function.name} needs `ports` to go on a switch"
            raise InputError(cause, function.origin)
        functions[function.name] = ports
    return chain.ports, functions


def bind(chain: Chain, bridge: Bridge, bridge_name: str) -> Bindings:
    ends, functions = wiring(chain)
    others = [each for each in bridge.records.values() if each.name != chain.policy.name]
    # A returning packet is known by its port alone, so a function's ports are its own.
    taken = {PORT: "the plug-in"} | {
        port: f"function {name} of chain {other.name}"
        for other in others
        for name, function in other.functions.items()
        for port in function.ports
    }
    shared = {port: f"chain {other.name}" for other in others for port in other.ports}

    def pair(ports: Ports, user: str, used: Mapping[str, str]) -> Pair:
        for name in filter(None, (ports.ingress, ports.egress)):
            if name not in bridge.ports:
                raise InputError(f"bridge {bridge_name} has no working port {name}", ports.origin)
            if owner := taken.get(name) or used.get(name):
                raise InputError(f"port {name} already belongs to {owner}", ports.origin)
            taken[name] = user
        return Pair(*(bridge.ports[name] for name in names(ports)))

    def members(name: str) -> tuple[Member, ...]:
        old = bridge.records.get(chain.policy.name)
        before = old.functions[name].instances if old and name in old.functions else ()
        ids = {each.ports: each.id for each in before}
        for ports in functions[name]:
            ids.setdefault(names(ports), _free(ids.values(), 1))
        return tuple(
            Member(ids[names(ports)], pair(ports, f"function {name}", shared), e.weight, e.standby)
            for ports, e in zip(functions[name], chain.deployments[name].instances, strict=True)
        )

    return Bindings(
        pair(ends, "this chain", {}),
        {name: members(name) for name in functions},
        {name: chain.deployments[name].conntrack for name in functions},
        bridge.ports.get(PORT),
    )


def refuse_overlap(chain: Chain, plan: Plan, others: Iterable[Record]) -> None:
    ends, _ = wiring(chain)
    for other in others:
        for direction in Direction:
            for port, claim in zip(other.ports, other.claims, strict=True):
                shared = (
                    both(plan.claims[direction].own, claim.own)
                    if port == names(ends)[direction]
                    else ()
                )
                if shared:
                    example = spell_matches(shared[:1])[0]
                    cause = f"chain {other.name} already takes {example} from port {port}"
                    raise InputError(f"{cause}; narrow a classifier", chain.origin)


def allocate(chain: Chain, bridge: Bridge, apps: Mapping[str, App]) -> Allocation:
    """Whatever has not changed keeps its number, and with it its state."""
    old = bridge.records.get(chain.policy.name)
    ids = bridge.ids_elsewhere | {record.id for record in bridge.records.values()}
    chain_id = old.id if old else _free(ids, 1)
    if chain_id > MAX_CHAINS:
        raise InputError(f"a switch holds at most {MAX_CHAINS:,} chains", chain.origin)

    _, functions = wiring(chain)
    before = old.functions if old else {}
    slots = {name: before[name].slot for name in functions if name in before}
    for name in functions:
        slots.setdefault(name, _free(slots.values(), 0))

    blocks = sorted(
        (app.base, app.gate_count) for each in bridge.records.values() for app in each.apps.values()
    )
    gates = {}
    for name, app in apps.items():
        running = old.apps.get(name) if old else None
        if running and running.parameters == app.parameters().hex():
            gates[name] = running.base
            continue
        gates[name] = _free_block(blocks, app.gate_count)
        if gates[name] + app.gate_count > GATE_LIMIT:
            raise InputError("the plug-in has no gates left for this chain", chain.origin)
        blocks = sorted([*blocks, (gates[name], app.gate_count)])
    return Allocation(chain_id, slots, gates)


def _free(used: Collection[int], first: int) -> int:
    return next(number for number in count(first) if number not in used)


def _free_block(blocks: Iterable[tuple[int, int]], size: int) -> int:
    base = FIRST_GATE
    for start, length in blocks:
        if start - base >= size:
            break
        base = start + length
    return base
