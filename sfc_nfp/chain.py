"""A chain file once it is read: the policy to plan, and what binds it to a switch or the lab."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import Direction
from nfp_analyzer.plan import Policy
from nfp_analyzer.source import Files


@dataclass(frozen=True, slots=True)
class Ports:
    """Names of switch ports. A tap has no egress."""

    ingress: str
    egress: str | None
    origin: Origin
    outputs: tuple[str, ...] = ()
    """Of a function's further outputs. `egress` is its first."""

    @staticmethod
    def of(names: Iterable[str], origin: Origin) -> Ports:
        ingress, *rest = names
        return Ports(ingress, rest[0] if rest else None, origin, tuple(rest[1:]))

    @property
    def names(self) -> tuple[str, ...]:
        return self.ingress, *filter(None, [self.egress]), *self.outputs

    def entering(self, direction: Direction) -> str | None:
        return self.ingress if direction is Direction.FORWARD else self.egress


@dataclass(frozen=True, slots=True)
class Instance:
    """One running copy of a function. On a switch it goes by the name of its ingress port."""

    ports: Ports | None = None
    weight: int = 1
    standby: bool = False


@dataclass(frozen=True, slots=True)
class Conntrack:
    """The connection table of a function that is offloaded or has several instances."""

    size: int = 262_144
    timeouts: Mapping[str, int] = field(default_factory=dict)
    """Seconds, under the names of netfilter's sysctls less `nf_conntrack_`: `udp_timeout`."""


@dataclass(frozen=True, slots=True)
class Refresh:
    """How to reread the rules that a function is running. Times are in seconds."""

    command: tuple[str, ...]
    every: float
    max_age: int


@dataclass(frozen=True, slots=True)
class Scale:
    """How the supervisor adds instances to those that are listed. Times are in seconds."""

    origin: Origin
    most: int
    command: tuple[str, ...] = ()
    url: str = ""
    wait: float | None = None
    """The mean wait in an instance's queue to stay within. By default one service time."""
    every: float = 5
    calm: float = 120
    timeout: float = 300


@dataclass(frozen=True, slots=True)
class Deployment:
    """What a chain file says of a function that the analyzer has no use for."""

    instances: tuple[Instance, ...] = (Instance(),)
    rules: tuple[Path, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    conntrack: Conntrack = Conntrack()
    log: Path | None = None
    lab_command: tuple[str, ...] | None = None
    ipsets: tuple[Path, ...] = ()
    refresh: Refresh | None = None
    workers: int = 1
    """In each instance."""
    variability: float = 1.0
    """Of its service time: the variance over the squared mean."""
    sources: tuple[Path, ...] = ()
    """Every file that was read for it, included ones too."""
    scale: Scale | None = None


@dataclass(frozen=True, slots=True)
class Placement:
    """Where a chain that spans hosts has its parts."""

    addresses: Mapping[str, str]
    """Of each host's end of the tunnels."""
    ends: Mapping[str, str]
    instances: Mapping[str, tuple[str, ...]]
    """By function, the host of each. The first is the function's home; it may have no instance."""
    mtu: int


@dataclass(frozen=True, slots=True)
class Tunnel:
    local: str
    peer: str
    key: int
    mtu: int


@dataclass(frozen=True, slots=True)
class Chain:
    origin: Origin
    policy: Policy
    ports: Ports | None
    deployments: Mapping[str, Deployment]
    """By function name."""
    arrival_rate: float | None = None
    """Packets per second to size the ports for."""
    files: Files = field(default_factory=Files, compare=False)
    """All that loading it read, from which it can be loaded again."""
    ends: Mapping[str, str] = field(default_factory=dict)
    """The port of each end of a graph. `ports` has those of the first on each side."""
    placement: Placement | None = None
    tunnels: Mapping[str, Tunnel] = field(default_factory=dict)
    """In one host's part of a placed chain, those of its ports that lead to other hosts."""
    underlay: tuple[str, ...] = ()
    """There too, a match for each host: what it would take for a packet of a tunnel."""

    def having(self, deployments: Mapping[str, Deployment]) -> Chain:
        """The chain with other instances."""
        functions = tuple(
            replace(each, instances=len(deployments[each.name].instances))
            for each in self.policy.functions
        )
        policy = replace(self.policy, functions=functions)
        return replace(self, policy=policy, deployments=deployments)

    @property
    def end_ports(self) -> Mapping[str, str]:
        """`ends`, whether it is a chain or a graph."""
        if self.policy.graph or not self.ports:
            return self.ends
        first, last = self.policy.shape.end
        return {first: self.ports.ingress, last: self.ports.egress or self.ports.ingress}

    @property
    def digest(self) -> str:
        """Of the files that it was read from, less those that a refresh replaces."""
        live = {path for each in self.deployments.values() if each.refresh for path in each.sources}
        return self.files.digest(path for path in self.files.contents if path not in live)
