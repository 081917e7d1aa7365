"""A whole chain on one machine: client, functions and server around a private switch."""

from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from dataclasses import replace
from ipaddress import ip_address
from typing import Self

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction, Family
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.plan import Host, Move
from sfc_nfp.chain import Chain, Ports
from sfc_nfp.chain import Instance as Listed
from sfc_nfp.lab import endpoints, network, wiring
from sfc_nfp.lab.ids import Alert, Engine, engine_named
from sfc_nfp.lab.instance import Instance
from sfc_nfp.lab.lifetime import lifetime
from sfc_nfp.lab.namespace import Namespace
from sfc_nfp.lab.network import End
from sfc_nfp.lab.programs import addresses_of
from sfc_nfp.lab.vswitch import Cable, SwitchOptions, VSwitch, vswitch
from sfc_nfp.lab.wiring import CLIENT, END_DEVICE, SERVER, Address
from sfc_nfp.switch import abandoned
from sfc_nfp.switch.apply import Change, apply, delete
from sfc_nfp.switch.client import Switch


class Lab:
    """Use as a context manager. Nothing passes until `apply`.

    `client` and `server` each take up to one address of each family; the rest are chosen.
    `ids` names the engine for Snort rules.
    """

    vswitch: VSwitch
    switch: Switch
    client: End
    server: End

    def __init__(
        self,
        chain: Chain,
        options: SwitchOptions | None = None,
        *,
        client: Iterable[str] = (),
        server: Iterable[str] = (),
        ids: str | None = None,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        options = options or SwitchOptions()
        ports = options.ports + len(chain.ends)
        ports += sum((2 + len(f.outputs)) * f.instances or 1 for f in chain.policy.functions)
        self.options = replace(options, mtu=wiring.mtu_of(chain, options.mtu), ports=ports)
        self.chain = wiring.wire(chain, self.options.mtu)
        """The chain as the lab builds it, with all that an exact offload needs filled in."""
        self.notes = wiring.simplifications(chain)
        """Warnings: where the lab is not what the chain file says."""
        clients, servers = _by_family(client), _by_family(server)
        self.endpoints = {
            each: endpoints.choose(self.chain.policy, each, clients.get(each), servers.get(each))
            for each in Family
        }
        self.instances: dict[str, list[Instance]] = {}
        """By function."""
        self.redirects: dict[str, Namespace] = {}
        """What is behind each port that a function redirects to. Its device has no address."""
        self.ids_name: str | None = None
        """Which IDS runs the Snort rules, with its version."""
        self._ids = ids
        self._progress = progress
        self._stack = ExitStack()
        self._routed_for: tuple[str, ...] | None = None
        self._applied: Chain | None = None

    def __enter__(self) -> Self:
        with ExitStack() as guard:
            self._build(guard.enter_context(lifetime()))
            self._stack = guard.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def functions(self) -> dict[str, Instance]:
        """The first instance of each."""
        return {name: instances[0] for name, instances in self.instances.items() if instances}

    @property
    def namespaces(self) -> list[Namespace]:
        """Of the ends and the functions."""
        ends = self.client.namespace, self.server.namespace
        return [*ends, *(each.namespace for each in self.all_instances)]

    @property
    def all_instances(self) -> list[Instance]:
        return [each for instances in self.instances.values() for each in instances]

    def target(self, family: Family = Family.IPV4) -> Address:
        """The address by which the client reaches the server."""
        return self.endpoints[family].target

    def variant(
        self,
        *,
        moves: Iterable[Move] | None = None,
        authoritative: Collection[str] | None = None,
        speculate: bool | None = None,
        only: Collection[str] | None = None,
    ) -> Chain:
        """The chain with other settings. `authoritative` and `only` name functions."""
        policy = self.chain.policy
        functions = [each for each in policy.functions if only is None or each.name in only]
        if authoritative is not None:
            functions = [replace(f, authoritative=f.name in authoritative) for f in functions]
        policy = replace(
            policy,
            functions=wiring.routed(functions),
            moves=policy.moves if moves is None else frozenset(moves),
            speculate=policy.speculate if speculate is None else speculate,
            graph=policy.graph if len(functions) == len(policy.functions) else None,
        )
        deployments = {each.name: self.chain.deployments[each.name] for each in functions}
        ends = self.chain.ends if policy.graph else {}
        return replace(self.chain, policy=policy, deployments=deployments, ends=ends)

    def serial(self) -> Chain:
        return self.variant(moves=(), speculate=False)

    def apply(self, chain: Chain | None = None, *, host: Host | None = None) -> Change:
        """Program the switch afresh with the lab's chain, or with a variant of it."""
        chain = chain or self.chain
        if self._applied:
            for each in self.vswitches:
                delete(each.switch, self._applied.policy.name)
            self._applied = None
        for each in self.vswitches:
            abandoned.forget(each.switch)
        self._route(chain.policy.functions)
        change = self._program(chain, host)
        self._applied = chain
        for each in self.vswitches:
            each.drop_cached_flows()
        return change

    def _program(self, chain: Chain, host: Host | None) -> Change:
        return apply(self.switch, replace(chain, placement=None), host=host, explain=True)

    @property
    def vswitches(self) -> list[VSwitch]:
        return [self.vswitch]

    def vswitch_of(self, port: str) -> VSwitch:
        return self.vswitch

    def add_instance(self, stack: ExitStack, name: str, ports: Ports) -> Instance:
        """Start one more of a function, until `stack` closes. The program is left as it is."""
        [function] = (each for each in self.chain.policy.functions if each.name == name)
        deployment = replace(self.chain.deployments[name], instances=(Listed(ports),))
        namespace = stack.enter_context(Namespace(ports.ingress))
        folder = self.vswitch.folder / f"function-{ports.ingress}"
        added = Instance(function, deployment, 0, namespace, folder)
        self.vswitch.connect(added.cables())
        for cable in added.cables():
            stack.callback(self.vswitch.unplug, cable.port)
        self.instances[name].append(added)
        stack.callback(self.instances[name].remove, added)
        added.launch(self.vswitch, engine_named(self._ids) if added.runs_ids else None)
        if function.mode is Mode.ROUTED:
            self._routed_for = None
            self._route((self._applied or self.chain).policy.functions)
        if added.program:
            added.program.launch(self.server.address())
        added.wait_ready(self.vswitch)
        return added

    def reset(self) -> None:
        """Forget every connection, in the functions and in the switch, and every alert."""
        for engine in self.engines:
            engine.daemon.stop()
            engine.launch()
        for instance in self.all_instances:
            instance.reset_netfilter()
        for each in self.vswitches:
            each.switch.appctl("dpctl/flush-conntrack")
        for engine in self.engines:
            engine.wait_ready()

    def alerts(self, *, final: bool = False) -> list[Alert]:
        """Those logged so far. `final` makes sure of the last by ending each IDS, until `reset`."""
        for engine in self.engines if final else ():
            engine.finish()
        return [alert for engine in self.engines for alert in engine.alerts()]

    def clear_alerts(self) -> None:
        for engine in self.engines:
            engine.clear_alerts()

    def forget_neighbours(self) -> None:
        """Drop the seeded entries, so that ARP and neighbour discovery must cross the chain."""
        for namespace in self.namespaces:
            network.forget_neighbours(namespace)
        self._routed_for = None

    def check(self) -> None:
        """Raise if the switch or a function has died."""
        for each in self.vswitches:
            each.daemon.check()
        for instance in self.all_instances:
            instance.check()

    @property
    def engines(self) -> list[Engine]:
        return [each.ids for each in self.all_instances if each.ids]

    @property
    def _upstreams(self) -> set[Address]:
        """The addresses that proxies and VPNs connect to, which the server answers for too."""
        functions = self.chain.policy.functions
        taken = {each.ip for function in functions for each in function.sides.addresses}
        taken.update(each for function in functions for each in addresses_of(function, "listener"))
        taken.update(end for each in self.endpoints.values() for end in (each.client, each.server))
        return {each for f in functions for each in addresses_of(f, "upstream")} - taken

    def _build(self, stack: ExitStack) -> None:
        self._progress("starting Open vSwitch with DPDK")
        self.vswitch = self._start_switches(stack)
        self.switch = self.vswitch.switch
        self.client = self._end(stack, CLIENT, (each.client for each in self.endpoints.values()))
        self.server = self._end(stack, SERVER, (each.server for each in self.endpoints.values()))
        for function in self.chain.policy.functions:
            self.instances[function.name] = [
                self._instance(stack, function, index) for index in range(function.instances)
            ]
        instances = self.all_instances
        engine = engine_named(self._ids) if any(each.runs_ids for each in instances) else None
        ends = (self.client, self.server)
        cables = [Cable(e.namespace.name, e.namespace, END_DEVICE, e.interface.mac) for e in ends]
        natives = (each.native for each in self.chain.policy.functions if each.native)
        for port in dict.fromkeys(each.redirect for each in natives if each.redirect):
            self.redirects[port] = stack.enter_context(Namespace(port))
            network.prepare(self.redirects[port], speaks_ip=False)
            cables.append(Cable(port, self.redirects[port], END_DEVICE))
        for way, end in zip(Direction, ends, strict=True):
            for number, more in enumerate(self.chain.policy.shape.side(way)[1:], 1):
                device = end.further[more.name] = f"end{number}"
                cables.append(Cable(self.chain.ends[more.name], end.namespace, device, more.mac))
        cables += [cable for each in instances for cable in each.cables()]
        for switch in self.vswitches:
            switch.connect(cable for cable in cables if self.vswitch_of(cable.port) is switch)
        for end in ends:
            network.add_addresses(end.namespace, [end.interface])
        for instance in instances:
            instance.launch(self.vswitch, engine)
        self._route(self.chain.policy.functions)
        self.server.namespace.ip(f"address add {each} dev lo" for each in self._upstreams)
        for instance in instances:
            if instance.program:
                instance.program.launch(self.server.address())
        if self.engines:
            self.ids_name = self.engines[0].version()
            self._progress(f"starting {self.ids_name}")
        for instance in instances:
            instance.wait_ready(self.vswitch_of(instance.name))
        for each in self.engines:
            if refused := each.refused_rules():
                name = each.setup.function
                self.notes.append(f"{name}: {self.ids_name} could not load {refused} of its rules")

    def _start_switches(self, stack: ExitStack) -> VSwitch:
        return stack.enter_context(vswitch(self.options))

    def _instance(self, stack: ExitStack, function: Function, index: int) -> Instance:
        name = f"{function.name}+{index}" if index else function.name
        namespace = stack.enter_context(Namespace(name))
        deployment = self.chain.deployments[function.name]
        folder = self.vswitch.folder / f"function-{name}"
        return Instance(function, deployment, index, namespace, folder)

    def _end(self, stack: ExitStack, name: str, addresses: Iterable[Address]) -> End:
        namespace = stack.enter_context(Namespace(name))
        network.prepare(namespace, speaks_ip=True)
        interface = wiring.end_interface(name, addresses)
        return End(namespace, interface, gateway=interface)

    def _route(self, functions: tuple[Function, ...]) -> None:
        """Make the ends and the routers among `functions` each other's next hops."""
        names = tuple(each.name for each in functions)
        if names == self._routed_for:
            return
        client, server = self.client.interface, self.server.interface
        self.client.route_through(wiring.next_hop(functions, Direction.FORWARD, server))
        self.server.route_through(wiring.next_hop(functions, Direction.REVERSE, client))
        for index, function in enumerate(functions):
            if function.mode is not Mode.ROUTED:
                continue
            later = functions[index + 1 :]
            before = wiring.next_hop(functions[:index], Direction.REVERSE, client)
            after = wiring.next_hop(later, Direction.FORWARD, server)
            downstream = [address.ip for each in later for address in each.sides.addresses]
            downstream += [far for each in self.endpoints.values() for far in each.far_side]
            downstream += self._upstreams
            downstream += [each for f in later for each in addresses_of(f, "listener")]
            for each in self.instances[function.name]:
                network.route_across(each.namespace, function.sides, before, after, downstream)
                network.seed_neighbour(each.namespace, function.sides.ingress[0], before)
                network.seed_neighbour(each.namespace, function.sides.egress[0], after)
        self._routed_for = names


def _by_family(texts: Iterable[str]) -> dict[Family, Address]:
    try:
        addresses = [ip_address(text) for text in texts]
    except ValueError as error:
        raise InputError(str(error)) from None
    found = {Family.of(each.version): each for each in addresses}
    if len(found) < len(addresses) or not all(map(endpoints.is_host, addresses)):
        raise InputError("each end of the lab takes one unicast address of each family")
    return found
