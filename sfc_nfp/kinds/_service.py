"""What the two balancers share: a virtual address, its servers, and the rules that they come to."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address

from nfp_analyzer.behaviour import Accept, Behaviour, Drop, Endpoint, Rule, Table, Translate
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import Direction, Family, Field, Protocol, State
from nfp_analyzer.function import Function
from nfp_analyzer.match import Match, one_of
from nfp_analyzer.plan import Policy
from nfp_analyzer.traffic import UNROUTABLE
from sfc_nfp.chainfile.document import Value
from sfc_nfp.chainfile.wiring import MAX_WEIGHT, read_mac
from sfc_nfp.kinds import Params

Address = IPv4Address | IPv6Address
ROLE = "load-balancer"
_LAST_PORT = 65_535
_FORWARD: Match = {Field.DIRECTION: one_of(Direction.FORWARD)}


@dataclass(frozen=True, slots=True)
class End:
    address: Address
    port: int
    protocol: Protocol

    @property
    def family(self) -> Family:
        return Family.of(self.address.version)

    def __str__(self) -> str:
        host = self.address if self.family is Family.IPV4 else f"[{self.address}]"
        return f"{host}:{self.port}"

    def host(self, *, source: bool = False) -> Match:
        address = self.family.source if source else self.family.destination
        return {Field.FAMILY: one_of(self.family), address: one_of(int(self.address))}

    def match(self, *, source: bool = False) -> Match:
        port = Field.TP_SRC if source else Field.TP_DST
        transport = {Field.NW_PROTO: one_of(self.protocol), port: one_of(self.port)}
        return {**self.host(source=source), **transport}


@dataclass(frozen=True, slots=True)
class Server:
    end: End
    weight: int
    mac: str | None
    origin: Origin = field(compare=False)


def read_listeners(params: Params, protocol: Protocol) -> tuple[End, ...]:
    value, port = params.keys["address"], params.integer("port", 1, _LAST_PORT, 80)
    ends = tuple(End(_address(each), port, protocol) for each in value.items())
    if not ends or len({each.family for each in ends}) < len(ends):
        raise value.error("give an IPv4 address, an IPv6 address, or one of each")
    return ends


def read_servers(value: Value, listeners: Sequence[End], most: int) -> tuple[Server, ...]:
    if len(value.items()) > most:
        raise value.error(f"there is room for {most}")
    found: dict[End, Server] = {}
    for item in value.items():
        server = _server(item, listeners)
        if server.end in found:
            raise item.error(f"{server.end} is already on line {found[server.end].origin.line}")
        found[server.end] = server
    for listener in listeners:
        if all(each.family is not listener.family for each in found):
            raise value.error(f"{listener} needs an IPv{listener.address.version} server")
    return tuple(found.values())


def _server(value: Value, listeners: Sequence[End]) -> Server:
    keys = {"address": value}
    if value.is_mapping:
        keys = value.mapping(("address", "port", "weight", "mac"), required=("address",))
    address = _address(keys["address"])
    listener = next((e for e in listeners if e.address.version == address.version), None)
    if listener is None:
        raise value.error(f"{address} needs the balancer to have an IPv{address.version} address")
    if address == listener.address:
        raise value.error(f"{address} is the balancer's own address")
    port = keys["port"].integer(1, _LAST_PORT) if "port" in keys else listener.port
    return Server(
        End(address, port, listener.protocol),
        keys["weight"].integer(0, MAX_WEIGHT) if "weight" in keys else 1,
        read_mac(keys["mac"]) if "mac" in keys else None,
        value.origin,
    )


def _address(value: Value) -> Address:
    what = "a unicast address with no port, such as 192.0.2.1"
    try:
        address = ip_address(value.matching(r"[\da-fA-F:.]+", what))
    except ValueError as error:
        raise value.expected(what) from error
    if any(address in each for each in UNROUTABLE):
        raise value.expected(what)
    return address


def check_macs(servers: Sequence[Server]) -> None:
    """A frame that is tried on a second server must not keep the first one's MAC."""
    if any(each.mac for each in servers) and not all(each.mac for each in servers):
        bare = next(each for each in servers if not each.mac)
        raise InputError(f"{bare.end} needs a `mac`, since another server has one", bare.origin)


def check(function: Function, policy: Policy) -> None:
    """It must see its servers' replies, and no other balancer may hide them from it."""
    own = _upstreams(function)
    if own and not policy.symmetric:
        cause = f"{function.name} translates replies, so the chain must be `symmetric`"
        raise InputError(cause, function.origin)
    for other in () if policy.graph else policy.functions[: policy.functions.index(function)]:
        for shared in _upstreams(other).keys() & own.keys():
            cause = f"{other.name} already has this server; give each balancer a port of its own"
            raise InputError(cause, own[shared])


def _upstreams(function: Function) -> dict[object, Origin]:
    ends = function.behaviour.endpoints if function.native and function.behaviour else ()
    return {(e.address, e.protocol, e.ports): e.origin for e in ends if e.use == "upstream"}


def behaviour(
    kind: str,
    origin: Origin,
    listeners: Sequence[End],
    servers: Sequence[Server],
    refusals: Iterable[Rule] = (),
) -> Behaviour:
    """`refusals` come before the choice of a server. With no `servers`, nothing is translated."""
    passes = Rule(origin, "not for the balancer", ({},), Accept())
    guards = (*refusals, *(_guards(origin, listeners, servers) if servers else ()))
    tables = [Table("filter", None, "", {"": guards}, passes, before_routing=True)]
    for listener in listeners if servers else ():
        choices = {"": tuple(_choices(listener, servers))}
        tables.append(Table("nat", listener.family, "", choices, passes, True, True))
    endpoints = (
        *(_endpoint(origin, "listener", each) for each in listeners),
        *(_endpoint(each.origin, "upstream", each.end) for each in servers),
    )
    count = len(servers)
    return Behaviour(kind, ROLE, count, frozenset(Family), tuple(tables), endpoints=endpoints)


def _endpoint(origin: Origin, use: str, end: End) -> Endpoint:
    return Endpoint(origin, use, str(end.address), end.protocol.name.lower(), (end.port, end.port))


def _guards(origin: Origin, listeners: Sequence[End], servers: Sequence[Server]) -> Iterator[Rule]:
    unknown = {Field.CT_STATE: one_of(State.NEW, State.INVALID)}
    unasked = {**unknown, Field.DIRECTION: one_of(Direction.REVERSE)}
    for end, server in {each.end: each for each in servers}.items():
        matches = {**end.match(), **_FORWARD}, {**end.match(source=True), **unasked}
        yield Rule(server.origin, f"{end} is reached only through the balancer", matches, Drop())
    for listener in listeners:
        offered = any(each.weight and each.end.family is listener.family for each in servers)
        states = [State.INVALID, *[State.NEW] * (not offered)]
        match = {**listener.match(), **_FORWARD, Field.CT_STATE: one_of(*states)}
        yield Rule(origin, f"no server takes it for {listener}", (match,), Drop())


def _choices(listener: End, servers: Sequence[Server]) -> Iterator[Rule]:
    """One with no weight opens nothing, but is listed so that its replies still enter the chain."""
    own = sorted((s for s in servers if s.end.family is listener.family), key=lambda s: s.weight)
    for server in own:
        address, port = int(server.end.address), server.end.port
        state = {} if server.weight else {Field.CT_STATE: one_of(State.ESTABLISHED)}
        yield Rule(
            server.origin,
            f"{listener} to {server.end}",
            ({**listener.match(), **_FORWARD, **state},),
            Translate(source=False, addresses=(address, address), ports=(port, port)),
            unknown=() if server is own[-1] else ("which server is chosen",),
        )
