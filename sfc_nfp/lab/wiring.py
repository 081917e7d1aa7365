"""Fills in what a chain file leaves open, so that the chain describes the lab exactly.

Every router has a default route on each side, to the next router or end. That next hop is
reached on-link, so declared addresses need not share a subnet with their neighbours'.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from ipaddress import IPv4Address, IPv6Address, ip_interface, ip_network

from nfp_analyzer import formats
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction, Family
from nfp_analyzer.function import Function, Interface, Mode, Route, Sides
from nfp_analyzer.graph import Graph
from sfc_nfp.chain import Chain, Ports

type Address = IPv4Address | IPv6Address

CLIENT, SERVER = "client", "server"
END_DEVICE = "eth0"
_END_MACS = {CLIENT: "02:6e:66:70:00:01", SERVER: "02:6e:66:70:00:02"}
_NOT_RUN = ("openflow", "classbench")
_DEFAULT_ROUTES = (ip_network("0.0.0.0/0"), ip_network("::/0"))


def end_interface(name: str, addresses: Iterable[Address] = ()) -> Interface:
    return Interface(END_DEVICE, tuple(map(ip_interface, addresses)), _END_MACS[name])


def first_address(interface: Interface, family: Family) -> Address:
    return next(each.ip for each in interface.addresses if Family.of(each.version) is family)


def next_hop(functions: Sequence[Function], direction: Direction, end: Interface) -> Interface:
    """The first router that a packet meets among `functions`, or else the `end` behind them."""
    met = functions if direction is Direction.FORWARD else reversed(functions)
    routers = (each for each in met if each.mode is Mode.ROUTED)
    return next((each.sides.entering(direction)[0] for each in routers), end)


def mtu_of(chain: Chain, least: int) -> int:
    """The MTU of the lab's cables: enough for every declared interface."""
    sides = (side for each in chain.policy.functions for side in _declared(each))
    return max([least, *(side.mtu or 0 for side in sides)])


def wire(chain: Chain, mtu: int) -> Chain:
    """The chain with the lab's ports, interfaces and routes, and its rules read against them."""
    functions, deployments = [], {}
    for number, function in enumerate(chain.policy.functions, 1):
        deployment = chain.deployments[function.name]
        sides = function.sides if function.native else _sides(function, number, mtu)
        behaviour = function.behaviour
        if behaviour and function.kind in ("iptables", "nftables"):
            behaviour = formats.read(
                function.kind,
                deployment.rules,
                sides=sides,
                mode=function.mode,
                variables={},
                ipsets=deployment.ipsets,
            )
        functions.append(replace(function, sides=sides, behaviour=behaviour))
        instances = tuple(
            replace(each, ports=_ports(function, index))
            for index, each in enumerate(deployment.instances)
        )
        deployments[function.name] = replace(deployment, instances=instances)
    policy = replace(chain.policy, functions=routed(functions))
    ends = Ports(CLIENT, SERVER, chain.origin)
    chain = replace(chain, policy=policy, ports=ends, deployments=deployments)
    return _with_ends(chain, policy.graph) if policy.graph else chain


def _with_ends(chain: Chain, graph: Graph) -> Chain:
    """The client and the server have a further device for each end after their side's first."""
    ports = {end.name: f"{end.name}-end" for end in graph.ends}
    ports |= {graph.side(way)[0].name: (CLIENT, SERVER)[way] for way in Direction}
    macs = _END_MACS[CLIENT], _END_MACS[SERVER]
    graph = replace(graph, ends=tuple(replace(e, mac=macs[e.direction]) for e in graph.ends))
    return replace(chain, policy=replace(chain.policy, graph=graph), ends=ports)


def routed(functions: Sequence[Function]) -> tuple[Function, ...]:
    """The functions, with each router's routes leading to its neighbours among them."""

    def towards(side: Interface, hop: Interface) -> tuple[Interface]:
        return (replace(side, routes=tuple(Route(to, hop.mac) for to in _DEFAULT_ROUTES)),)

    result = list(functions)
    for index, function in enumerate(functions):
        if function.mode is Mode.ROUTED:
            before = next_hop(functions[:index], Direction.REVERSE, end_interface(CLIENT))
            after = next_hop(functions[index + 1 :], Direction.FORWARD, end_interface(SERVER))
            ingress, egress = function.sides.ingress[0], function.sides.egress[0]
            sides = Sides(towards(ingress, before), towards(egress, after))
            result[index] = replace(function, sides=sides)
    return tuple(result)


def simplifications(chain: Chain) -> list[str]:
    """Where the lab departs from what the chain file declares."""
    further = chain.policy.shape.side(Direction.FORWARD)[1:]
    notes = [f"{end.name}: the lab's client opens no connection at this end" for end in further]
    for function in chain.policy.functions:
        if max(len(function.sides.ingress), len(function.sides.egress)) > 1:
            notes.append(f"{function.name}: the lab builds only the first interface of each side")
        if function.kind in _NOT_RUN and not chain.deployments[function.name].lab_command:
            notes.append(f"{function.name}: without `lab.command` it only forwards in the lab")
        if function.outputs and not chain.deployments[function.name].lab_command:
            notes.append(f"{function.name}: without `lab.command` it uses only its first output")
        if any(side.vlan for side in _declared(function)):
            notes.append(f"{function.name}: the lab's interfaces carry no VLAN tag")
        if any(side.routes for side in _declared(function)):
            notes.append(f"{function.name}: the lab routes every address from side to side")
    return notes


def names_only_its_bridge(function: Function) -> bool:
    """A bridged function with one name on both sides: its rules know the bridge, not its ports."""
    ingress, egress = function.sides.ingress, function.sides.egress
    named = bool(ingress and egress and ingress[0].name and ingress[0].name == egress[0].name)
    return named and function.mode is Mode.BRIDGED


def _ports(function: Function, index: int) -> Ports:
    suffix = str(index + 1) if index else ""
    egress = None if function.mode is Mode.TAP else f"{function.name}-out{suffix}"
    further = (f"{function.name}-{e.name}-out{suffix}" for e in function.outputs[1:] if not e.tag)
    return Ports(f"{function.name}-in{suffix}", egress, function.origin, tuple(further))


def _declared(function: Function) -> tuple[Interface, ...]:
    return function.sides.ingress + function.sides.egress


def _sides(function: Function, number: int, mtu: int) -> Sides:
    declared = [(function.sides.entering(each) or (Interface(),))[0] for each in Direction]
    if names_only_its_bridge(function):
        bridge = (Interface(declared[0].name),)
        return Sides(bridge, bridge)
    if declared[0].name and declared[0].name == declared[1].name:
        raise InputError(
            f"the lab needs a different interface name on each side of {function.name}",
            function.origin,
        )
    filled = []
    for index, side in enumerate(declared):
        usual = f"eth{index}" if declared[1 - index].name != f"eth{index}" else f"eth{1 - index}"
        side = replace(side, name=side.name or usual, vlan=None, routes=())
        if function.mode is Mode.ROUTED:
            links = (f"100.127.{number}.{index + 1}", f"fd6e:6670:{number:x}::{index + 1}")
            versions = {each.version for each in side.addresses}
            added = (each for each in map(ip_interface, links) if each.version not in versions)
            side = replace(
                side,
                addresses=(*side.addresses, *added),
                mac=side.mac or f"02:6e:66:70:{number:02x}:{index + 1:02x}",
                mtu=side.mtu or mtu,
            )
        filled.append(side)
    return Sides((filled[0],), () if function.mode is Mode.TAP else (filled[1],))
