"""One port chain as the server describes it to a back end, and what the back end says of it.

A description is complete: whoever holds one needs nothing else from Neutron. Its revision is a
digest of its content, so no counter has to be kept in step and equal revisions mean equal chains.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from functools import cached_property, lru_cache
from ipaddress import IPv4Interface, IPv6Interface, ip_interface
from typing import Any

VERSION = 1
"""Raised when a back end that ignored the change would forward wrongly."""

_interface = lru_cache(maxsize=1 << 14)(ip_interface)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class Network:
    id: str
    type: str | None = None
    segmentation_id: int | None = None
    physical_network: str | None = None
    mtu: int | None = None


@dataclass(frozen=True, slots=True)
class Port:
    id: str
    mac: str
    network: Network
    addresses: tuple[str, ...] = ()
    """With their subnets' prefix lengths."""
    host: str | None = None
    """None unless it is bound to an Open vSwitch agent, or is being bound to one."""
    tunnel_ip: str | None = None
    """Of its host."""
    port_security: bool = True
    driver: str | None = None
    """The mechanism driver that bound it."""
    device_owner: str = ""
    address_pairs: tuple[tuple[str, str], ...] = ()
    """Its allowed address pairs: a MAC, and an address or a prefix."""

    @property
    def interfaces(self) -> list[IPv4Interface | IPv6Interface]:
        return [*map(_interface, self.addresses)]


@dataclass(frozen=True, slots=True)
class Classifier:
    id: str
    matches: tuple[str, ...]
    """In Open vSwitch's syntax; any one will do."""
    source: Port | None
    destination: Port | None = None


@dataclass(frozen=True, slots=True)
class Pair:
    id: str
    ingress: Port
    egress: Port
    """The same port as `ingress`, for a function that has only one."""
    weight: int = 1
    correlation: str | None = None


@dataclass(frozen=True, slots=True)
class Profile:
    kind: str
    authoritative: bool
    settings: Mapping[str, Any]
    """Other keys of a function in a chain file. Those that list files name them in `files`."""
    bundle: str
    """The digest of `files`."""
    files: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Text by name. A name is absolute only where a rule file includes it so."""

    @property
    def in_switch(self) -> bool:
        """The server gives every such profile `params`, if only empty ones."""
        return "params" in self.settings


@dataclass(frozen=True, slots=True)
class Group:
    id: str
    name: str
    """The function's name in the chain file. The server's outlasts a renaming of the group."""
    pairs: tuple[Pair, ...]
    profile: Profile | None = None
    tap: bool = False
    lb_fields: tuple[str, ...] = ()
    n_tuple_mapping: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """`ppg_n_tuple_mapping`, less whatever is empty in it."""
    shared: bool = False
    """More than one chain has its pairs."""

    @property
    def in_switch(self) -> bool:
        """Its function runs inside the switch, so it has no pairs."""
        return bool(self.profile and self.profile.in_switch)


@dataclass(frozen=True, slots=True)
class PlanSettings:
    moves: tuple[str, ...] | None = None
    """None for all."""
    shadow: bool = False
    speculate: bool = False
    reorder: bool = False
    arrival_rate: int | None = None
    move_nat: bool = False
    """Offload a NAT although it may have open connections. A chain file has no such key."""


@dataclass(frozen=True, slots=True)
class Graph:
    """A chain's place in a service graph."""

    follows: tuple[str, ...] = ()
    """The ids of the chains whose output it classifies."""
    leads: tuple[str, ...] = ()
    sources: tuple[Port, ...] = ()
    """Where traffic enters the topmost chains above it."""
    functions: tuple[Port, ...] = ()
    """Of all the chains above it."""


@dataclass(frozen=True)
class PortChain:
    id: str
    name: str
    """The chain's name in the chain file. The server's outlasts a renaming of the chain."""
    project_id: str
    number: int
    """networking-sfc's `chain_id`: 1 to 65535, and unique in the cloud."""
    classifiers: tuple[Classifier, ...]
    groups: tuple[Group, ...]
    symmetric: bool = False
    correlation: str = "mpls"
    plan: PlanSettings = PlanSettings()
    refusal: str | None = None
    """Why it cannot run as described. Its classifiers' traffic must then be dropped."""
    graph: Graph | None = None
    version: int = VERSION

    @cached_property
    def revision(self) -> str:
        stated = asdict(self.with_files({}))
        # An agent that is older than a setting agrees on the revision for as long as it is off.
        if not self.plan.move_nat:
            del stated["plan"]["move_nat"]
        return digest(stated)[:32]

    @property
    def hosts(self) -> frozenset[str]:
        return frozenset(port.host for port in self.ports() if port.host)

    def ports(self) -> Iterator[Port]:
        for classifier in self.classifiers:
            yield from filter(None, (classifier.source, classifier.destination))
        for group in self.groups:
            for pair in group.pairs:
                yield from (pair.ingress, pair.egress)
        if self.graph:
            yield from (*self.graph.sources, *self.graph.functions)

    def with_files(self, bundles: Mapping[str, Mapping[str, str]]) -> PortChain:
        """With each profile's files taken from `bundles`, or left out if they are not there."""

        def filled(profile: Profile | None) -> Profile | None:
            return profile and replace(profile, files=bundles.get(profile.bundle, {}))

        groups = tuple(replace(each, profile=filled(each.profile)) for each in self.groups)
        return replace(self, groups=groups)


class State(StrEnum):
    """From best to worst. Only the server uses UNKNOWN."""

    ACTIVE = "ACTIVE"
    DEGRADED = "DEGRADED"
    PENDING = "PENDING"
    UNKNOWN = "UNKNOWN"
    ERROR = "ERROR"


@dataclass(frozen=True, slots=True)
class Handover:
    """With `backend = odl`: the anchor has made a chain's links, and awaits its program."""

    switch: str
    """What OpenDaylight calls the chains' bridge."""
    document: Mapping[str, Any]
    """The chain file, as data. Its functions name files as their profiles do."""


@dataclass(frozen=True, slots=True)
class Report:
    """One host's word on one revision of a chain. The chain's tenant reads most of it."""

    chain_id: str
    revision: str
    state: State
    reason: str = ""
    plan: Mapping[str, Any] | None = None
    """As `plan --format json` prints it. None from a host that runs none of the functions."""
    sizing: Mapping[str, Any] | None = None
    counters: Mapping[str, Any] | None = None
    alerts: Sequence[Mapping[str, Any]] | None = None
    """The latest of its in-switch functions, oldest first."""
    handover: Handover | None = None
