"""Fits a chain among the others on a bridge: its ports, its traffic, and its numbers."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import count

from nfp_analyzer.errors import InputError
from nfp_analyzer.graph import Graph
from nfp_analyzer.notation import spell_matches
from nfp_analyzer.overlaps import overlaps
from nfp_analyzer.plan import Claim
from sfc_nfp.chain import Chain, Ports
from sfc_nfp.openflow import stations
from sfc_nfp.openflow.pipeline import MAX_CHAINS, SLOTS
from sfc_nfp.openflow.program import ABSENT, Allocation, Bindings, Member, Pair, Port
from sfc_nfp.plugin.apps import FIRST_GATE, PORT, App
from sfc_nfp.switch.bridge import Bridge
from sfc_nfp.switch.drain import FIRST_HOLD
from sfc_nfp.switch.record import Holdings, Record


def names(ports: Ports) -> tuple[str, str]:
    return ports.ingress, ports.egress or ports.ingress


def outputs(instances: Iterable[Ports]) -> tuple[str, ...]:
    return tuple(port for each in instances for port in each.outputs)


def wiring(chain: Chain) -> tuple[Ports, dict[str, tuple[Ports, ...]]]:
    """The chain's own ports, and those of each function's instances."""
    if chain.ports is None:
        raise InputError("the chain needs `ports` to go on a switch", chain.origin)
    for end in chain.policy.graph.ends if chain.policy.graph else ():
        if end.name not in chain.ends:
            raise InputError(f"the end {end.name} needs a `port` to go on a switch", chain.origin)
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


def slots(chain: Chain, old: Record | None) -> dict[str, int]:
    """A function keeps its slot, and with it its state, under its name or else on its ports.

    A new one gets none that the old program has, which runs beside the new until it has drained.
    """
    _, functions = wiring(chain)
    before = old.functions if old else {}
    renamed = {f.ports: f.slot for name, f in before.items() if f.ports and name not in functions}
    used = {each.slot for each in before.values()}
    found = {}
    for name, instances in functions.items():
        ports = (*(port for each in instances for port in names(each)), *outputs(instances))
        found[name] = before[name].slot if name in before else renamed.get(ports, _free(used, 0))
        used.add(found[name])
    most = stations.MAX_FUNCTIONS if chain.policy.graph else SLOTS
    if len(found) > most:
        raise InputError(f"a graph has at most {most} functions on one switch", chain.origin)
    if max(used, default=0) >= most:
        cause = f"the old and the new chain may have {most} functions in all; remove some first"
        raise InputError(cause, chain.origin)
    return found


class Occupancy:
    """What the chains on a bridge have taken, those that are just being placed included."""

    def __init__(self, bridge: Bridge, bridge_name: str) -> None:
        self._bridge, self._bridge_name = bridge, bridge_name
        self._indexed = False
        self._functions: dict[str, tuple[str, str]] = {}
        self._ends: dict[str, set[str]] = defaultdict(set)

    def _index_ports(self) -> None:
        for record in () if self._indexed else self._bridge.records.values():
            for name, function in record.functions.items():
                self._functions |= dict.fromkeys(function.ports, (record.name, name))
            for port in record.numbers.keys() - self._functions.keys():
                self._ends[port].add(record.name)
        self._indexed = True

    @cached_property
    def _ids(self) -> Iterator[int]:
        used = self._bridge.ids_elsewhere | {each.id for each in self._bridge.records.values()}
        return (number for number in count(1) if number not in used)

    @cached_property
    def _gates(self) -> bytearray:
        """1 for each that is taken."""
        gates = bytearray(b"\1" * FIRST_GATE).ljust(FIRST_HOLD, b"\0")
        recorded = map(Holdings.of, self._bridge.records.values())
        for holdings in (*recorded, *self._bridge.leftovers.values()):
            for base, length in holdings.blocks:
                gates[base : base + length] = b"\1" * length
        return gates

    def bind(self, chain: Chain, slots: Mapping[str, int]) -> Bindings:
        ends, functions = wiring(chain)
        own = chain.policy.name
        old = self._bridge.records.get(own)
        kept = {each.slot: each for each in old.functions.values()} if old else {}
        inner = {port for each in functions.values() for ports in each for port in names(ports)}
        natives = ((each.native, each.origin) for each in chain.policy.functions if each.native)
        redirects = [Ports(its.redirect, None, origin) for its, origin in natives if its.redirect]
        # A chain that keeps its ports is in no other's way.
        if (
            not old
            or redirects
            or chain.policy.graph
            or old.ports != names(ends)
            or inner - {p for f in kept.values() for p in f.ports}
        ):
            self._index_ports()

        outer = self._pair(ends, own, None)

        def single(port: str, ports: Ports, function: str | None) -> Port:
            return self._pair(Ports(port, None, ports.origin), own, function).ingress

        absent = Pair(*(port._replace(number=ABSENT) for port in outer))

        def members(name: str, slot: int) -> tuple[Member, ...]:
            ids = {each.ports: each.id for each in (kept[slot].instances if slot in kept else ())}
            gone = {each for each in ids if not self._bridge.ports.keys() >= set(each)}
            # The others carry on without an instance that has left, if there are others.
            if gone >= set(map(names, functions[name])):
                gone = set()
            for ports in functions[name]:
                ids.setdefault(names(ports), _free(ids.values(), 1))
            return tuple(
                Member(
                    ids[names(ports)],
                    absent if names(ports) in gone else self._pair(ports, own, name),
                    e.weight,
                    e.standby,
                    tuple(
                        absent.egress if names(ports) in gone else single(port, ports, name)
                        for port in ports.outputs
                    ),
                )
                for ports, e in zip(functions[name], chain.deployments[name].instances, strict=True)
            )

        return Bindings(
            outer,
            {name: members(name, slot) for name, slot in slots.items()},
            {name: chain.deployments[name].conntrack for name in functions},
            self._bridge.ports.get(PORT),
            {each.ingress: self._pair(each, own, None).ingress for each in redirects},
            {end: single(port, ends, None) for end, port in chain.ends.items()},
            chain.underlay,
        )

    def _pair(self, ports: Ports, chain: str, function: str | None) -> Pair:
        """A returning packet is known by its port alone, so a function's ports are its own."""
        for port in names(ports):
            if port not in self._bridge.ports:
                raise InputError(
                    f"bridge {self._bridge_name} has no working port {port}", ports.origin
                )
            other, user = self._functions.get(port, (chain, ""))
            owner = "the plug-in" if port == PORT else None
            if other != chain:
                owner = f"function {user} of chain {other}; share it by `pipelets`"
            elif function and (sharing := self._ends[port] - {chain}):
                owner = f"chain {min(sharing)}"
            if owner:
                raise InputError(f"port {port} already belongs to {owner}", ports.origin)
            if function:
                self._functions[port] = chain, function
            else:
                self._ends[port].add(chain)
        return Pair(*(self._bridge.ports[port] for port in names(ports)))

    def allocate(
        self, chain: Chain, slots: Mapping[str, int], apps: Mapping[str, App], graph: Graph | None
    ) -> Allocation:
        """Whatever has not changed keeps its number, and with it its state."""
        old = self._bridge.records.get(chain.policy.name)
        chain_id = old.id if old else next(self._ids)
        if chain_id > MAX_CHAINS:
            raise InputError(f"a switch holds at most {MAX_CHAINS:,} chains", chain.origin)
        gates = {}
        for name, app in apps.items():
            running = old.apps.get(name) if old else None
            if running and running.parameters == app.parameters().hex():
                gates[name] = running.base
                continue
            base = gates[name] = self._gates.find(bytes(app.gate_count))
            if base < 0:
                raise InputError("the plug-in has no gates left for this chain", chain.origin)
            self._gates[base : base + app.gate_count] = b"\1" * app.gate_count
        numbers = stations.number(graph, old.stations if old else {}, chain.origin)
        return Allocation(chain_id, slots, gates, numbers)


def refuse_overlap(chains: Mapping[str, Chain], records: Mapping[str, Record]) -> None:
    """`chains` are those that change. The records are of all."""
    by_port: dict[str, list[tuple[str, Claim]]] = defaultdict(list)
    for record in records.values():
        for end in record.entries:
            by_port[end.port].append((record.name, end.claim))
    for port, sharing in by_port.items():
        for found in overlaps([claim.own for _, claim in sharing]):
            if chain := chains.get(sharing[found.owner][0]):
                example = spell_matches([found.shared])[0]
                cause = f"chain {sharing[found.rival][0]} already takes {example} from port {port}"
                raise InputError(f"{cause}; narrow a classifier", chain.origin)


def _free(used: Collection[int], first: int) -> int:
    return next(number for number in count(first) if number not in used)
