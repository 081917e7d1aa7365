"""What sizing needs to know of a chain. It is kept with the chain, so `status` needs no file."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from nfp_analyzer.footprint import ROLES
from nfp_analyzer.function import Function
from sfc_nfp.chain import Chain, Deployment, Ports
from sfc_nfp.switch.client import SwitchError


@dataclass(frozen=True, slots=True)
class Station:
    """A function that has a service rate."""

    name: str
    service_rate: float
    variability: float = 1.0
    workers: int = 1
    """In each instance."""
    weights: tuple[int, ...] = (1,)
    """Of the instances that take traffic."""
    stateful: bool = False
    ports: tuple[str, ...] = ()
    """Of all instances, since a standby must be ready for another's load."""
    max_lag: int = 0
    """The copies that a window may send it at once."""

    @property
    def largest_share(self) -> float:
        return max(self.weights) / sum(self.weights)

    @property
    def capacity(self) -> float:
        """Packets per second at which its busiest instance saturates."""
        return self.workers * self.service_rate / self.largest_share


@dataclass(frozen=True, slots=True)
class Demand:
    arrival_rate: float | None
    ends: tuple[str, ...]
    stations: tuple[Station, ...]


@dataclass(frozen=True, slots=True)
class Traffic:
    rate: float
    """Packets per second that enter the chain, at both ends together."""
    shares: Mapping[str, float] = field(default_factory=dict)
    """By function: how much of that reaches its place in the chain. By default all."""

    def at(self, function: str) -> float:
        return self.rate * self.shares.get(function, 1.0)


def of(chain: Chain) -> Demand:
    stations = (
        _station(each, each.service_rate, chain.deployments[each.name])
        for each in chain.policy.functions
        if each.service_rate
    )
    return Demand(chain.arrival_rate, _names(chain.ports), tuple(stations))


def encode(chain: Chain) -> str:
    """Empty if there is nothing to size."""
    demand = of(chain)
    return json.dumps(asdict(demand), separators=(",", ":")) if demand.stations else ""


def decode(text: str) -> Demand:
    try:
        stored = json.loads(text)
        stations = (
            Station(**each | {key: tuple(each[key]) for key in ("weights", "ports")})
            for each in stored["stations"]
        )
        return Demand(stored["arrival_rate"], tuple(stored["ends"]), tuple(stations))
    except (ValueError, KeyError, TypeError) as error:
        raise SwitchError(f"a chain's service rates on the switch are damaged: {error}") from error


def _station(function: Function, service_rate: float, deployment: Deployment) -> Station:
    footprint = function.declared or ROLES[function.role]
    return Station(
        function.name,
        service_rate,
        deployment.variability,
        deployment.workers,
        tuple(each.weight for each in deployment.instances if not each.standby),
        footprint.stateful,
        tuple(name for each in deployment.instances for name in _names(each.ports)),
        function.max_lag if footprint.only_reads else 0,
    )


def _names(ports: Ports | None) -> tuple[str, ...]:
    return tuple(filter(None, (ports.ingress, ports.egress))) if ports else ()
