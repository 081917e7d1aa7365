"""Reads a hosts file: what each host can take, and which ends of the policy are on it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from nfp_analyzer import source
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import ETHERNET_MTU
from sfc_nfp.chainfile import document
from sfc_nfp.chainfile.document import Value

MAX_HOSTS = 1024
NAME_LENGTH = 63
_TUNNEL_BYTES = 50 + 24
"""VXLAN over IPv4, and what Ethernet adds on the wire."""


@dataclass(frozen=True, slots=True)
class Machine:
    name: str
    origin: Origin
    address: str
    """Its end of the tunnels."""
    cores: int
    bandwidth: float = math.inf
    """Gb/s each way."""
    flows: float = math.inf
    ends: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Inventory:
    origin: Origin
    hosts: tuple[Machine, ...]
    packet_size: int
    mtu: int

    def gigabits(self, packets: float) -> float:
        """What so many take of a link between hosts."""
        return packets * (self.packet_size + _TUNNEL_BYTES) * 8 / 1e9


def load(path: Path) -> Inventory:
    with source.reading():
        keys = document.read(path, "hosts").mapping(
            ("hosts", "packet_size", "mtu"), required=("hosts",)
        )
    if not keys["hosts"].is_list or not 1 <= len(entries := keys["hosts"].items()) <= MAX_HOSTS:
        raise keys["hosts"].expected(f"a list of 1 to {MAX_HOSTS}, with '- ' before each host")
    hosts = tuple(map(_machine, entries))
    document.refuse_repeats("host name", ((each.name, each.origin) for each in hosts))
    refuse_unreachable([(each.address, each.origin) for each in hosts])
    document.refuse_repeats("end", ((end, each.origin) for each in hosts for end in each.ends))
    mtu = read_mtu(keys)
    size = keys["packet_size"].integer(60, mtu + 18) if "packet_size" in keys else mtu
    return Inventory(Origin(str(path)), hosts, size, mtu)


def read_mtu(keys: Mapping[str, Value]) -> int:
    return keys["mtu"].integer(1280, 9600) if "mtu" in keys else ETHERNET_MTU


def read_address(value: Value) -> str:
    what = "the host's own address, such as 192.0.2.1"
    try:
        address = ip_address(value.matching(r"[\da-fA-F:.]+", what))
    except ValueError:
        raise value.expected(what) from None
    if address.is_multicast or address.is_unspecified or address.is_loopback:
        raise value.expected(what)
    return str(address)


def refuse_unreachable(addresses: Sequence[tuple[str, Origin]]) -> None:
    """Any two hosts may need a tunnel."""
    document.refuse_repeats("address", addresses)
    first = ip_address(addresses[0][0])
    for address, origin in addresses:
        if ip_address(address).version != first.version:
            raise InputError(f"no tunnel joins {address} and {first}; use one family", origin)


def _machine(value: Value) -> Machine:
    required = ("name", "address", "cores")
    keys = value.mapping((*required, "bandwidth", "flows", "ends"), required=required)
    return Machine(
        keys["name"].name(NAME_LENGTH),
        value.origin,
        read_address(keys["address"]),
        keys["cores"].integer(0, 65_536),
        keys["bandwidth"].number(1e-3, 1e5, "Gb/s") if "bandwidth" in keys else math.inf,
        keys["flows"].integer(0, 10**9) if "flows" in keys else math.inf,
        tuple(each.name(NAME_LENGTH) for each in keys["ends"].items()) if "ends" in keys else (),
    )
