"""How a chain and its functions sit on the wire: switch ports and interfaces."""

from collections.abc import Mapping, Sequence
from ipaddress import IPv4Interface, IPv6Interface, ip_interface

from nfp_analyzer.function import Interface, Output, Route, Sides
from sfc_nfp.chain import Instance, Ports
from sfc_nfp.chainfile.document import Value

MAX_INSTANCES = 16
MAX_WEIGHT = 100

_SIDES = ("ingress", "egress")
_PORT_NAME_LENGTH = 63
_INTERFACE_NAME_LENGTH = 15


def read_port(value: Value) -> str:
    return value.name(_PORT_NAME_LENGTH)


def read_ports(value: Value, *, tap: bool = False, outputs: Sequence[Output] = ()) -> Ports:
    if outputs:
        names = ["ingress", *(each.name for each in outputs if each.tag is None)]
        keys = value.mapping(names, required=names)
        ingress, first, *further = (read_port(keys[name]) for name in names)
        return Ports(ingress, first, value.origin, tuple(further))
    if tap and not value.is_mapping:
        return Ports(read_port(value), None, value.origin)
    keys = value.mapping(_SIDES, required=("ingress",) if tap else _SIDES)
    if tap and "egress" in keys:
        raise keys["egress"].error("a tap has one port, its ingress")
    egress = None if tap else read_port(keys["egress"])
    return Ports(read_port(keys["ingress"]), egress, value.origin)


def read_instances(
    function: Mapping[str, Value], *, tap: bool, outputs: Sequence[Output]
) -> tuple[Instance, ...]:
    """From a function's keys, where `ports` stands for a list of one."""
    if "instances" not in function:
        return (_instance(function, tap, outputs),)
    value = function["instances"]
    if "ports" in function:
        raise function["ports"].error("with `instances`, each instance has its own")
    if not value.is_list:
        raise value.expected("a list, with '- ' before each instance")
    entries = value.items()
    if len(entries) > MAX_INSTANCES:
        raise entries[MAX_INSTANCES].error(f"a function has at most {MAX_INSTANCES}")
    instances = tuple(
        _instance(e.mapping(("ports", "weight", "standby")), tap, outputs) for e in entries
    )
    if all(each.standby for each in instances):
        raise value.error("a function needs one that is not a standby")
    return instances


def _instance(keys: Mapping[str, Value], tap: bool, outputs: Sequence[Output]) -> Instance:
    return Instance(
        ports=read_ports(keys["ports"], tap=tap, outputs=outputs) if "ports" in keys else None,
        weight=keys["weight"].integer(1, MAX_WEIGHT) if "weight" in keys else 1,
        standby="standby" in keys and keys["standby"].boolean(),
    )


def read_sides(value: Value) -> Sides:
    return Sides(
        **{
            side: tuple(map(_interface, interfaces.items()))
            for side, interfaces in value.mapping(_SIDES).items()
        }
    )


def _interface(value: Value) -> Interface:
    if not value.is_mapping:
        return Interface(value.name(_INTERFACE_NAME_LENGTH))
    keys = value.mapping(("name", "address", "mac", "vlan", "mtu", "routes"))
    return Interface(
        name=keys["name"].name(_INTERFACE_NAME_LENGTH) if "name" in keys else None,
        addresses=tuple(map(_address, keys["address"].items())) if "address" in keys else (),
        mac=read_mac(keys["mac"]) if "mac" in keys else None,
        vlan=keys["vlan"].integer(1, 4094) if "vlan" in keys else None,
        mtu=keys["mtu"].integer(68, 65535) if "mtu" in keys else None,
        routes=tuple(map(_route, keys["routes"].items())) if "routes" in keys else (),
    )


def _address(
    value: Value, what: str = "an address such as 192.0.2.1/24"
) -> IPv4Interface | IPv6Interface:
    # The pattern keeps out an IPv6 scope, which may be any text.
    try:
        return ip_interface(value.matching(r"[\da-fA-F:./]+", what))
    except ValueError as error:
        raise value.expected(what) from error


def _route(value: Value) -> Route:
    keys = value.mapping(("to", "mac"), required=("to",)) if value.is_mapping else {"to": value}
    prefix = _address(keys["to"], "a prefix such as 192.0.2.0/24, 0.0.0.0/0 or ::/0")
    if prefix.ip != prefix.network.network_address:
        raise keys["to"].error(f"{prefix} has host bits set; did you mean {prefix.network}?")
    return Route(prefix.network, read_mac(keys["mac"]) if "mac" in keys else None)


def read_mac(value: Value) -> str:
    text = value.matching(
        r"[\da-fA-F][02468aceACE]([:-][\da-fA-F]{2}){5}",
        "a unicast MAC address such as 02:00:00:00:00:01",
    )
    return text.lower().replace("-", ":")
