"""The workers, queues and rings that a chain's functions need at a load."""

from collections.abc import Iterable
from dataclasses import dataclass

from nfp_queueing.models import Load
from nfp_queueing.sizing import DEFAULT_LOSS, Dispatch, Sizing, fewest_pools, size
from sfc_nfp.sizing.demand import Station

NOVA_QUEUE = (256, 1024)
"""The limits of Nova's rx_queue_size."""
_LEAST_RATE = 1e-3
"""A function that nothing reaches is sized for next to nothing."""


@dataclass(frozen=True, slots=True)
class Targets:
    wait: float | None = None
    loss: float = DEFAULT_LOSS
    servers: int | None = None
    dispatch: Dispatch | None = None


@dataclass(frozen=True, slots=True)
class Need:
    station: Station
    load: Load
    """Of the whole function."""
    dispatch: Dispatch
    sizing: Sizing
    """Of its busiest instance."""
    instances: int | None
    """How many would do in place of more workers, with equal weights. None: too many."""

    @property
    def overloaded(self) -> bool:
        return self.load.arrival_rate >= self.station.capacity

    def shortfall(self) -> str | None:
        """What to tell the operator, if it has too few workers."""
        station, workers = self.station, self.sizing.state.servers
        if workers <= station.workers:
            return None
        each = f" in each of its {len(station.weights)} instances" * (len(station.weights) > 1)
        instead = f", or {self.instances:,} instances of equal weight" if self.instances else ""
        return (
            f"{station.name} is {'overloaded' if self.overloaded else 'short of workers'}: it gets "
            f"{self.load.arrival_rate:,.0f} packets a second and saturates at "
            f"{station.capacity:,.0f}. It needs {workers:,} workers{each} where it has "
            f"{station.workers:,}{instead}"
        )


def dispatch_of(station: Station) -> Dispatch:
    """A connection must stay with the worker that holds its state."""
    return Dispatch.RSS if station.stateful else Dispatch.SHARED


def load_of(station: Station, rate: float) -> Load:
    return Load(max(rate, _LEAST_RATE), station.service_rate, station.variability)


def need(station: Station, load: Load, targets: Targets) -> Need:
    dispatch = targets.dispatch or dispatch_of(station)
    busiest = load.part(station.largest_share)
    sizing = size(busiest, dispatch, servers=targets.servers, wait=targets.wait, loss=targets.loss)
    instances = fewest_pools(load, dispatch, station.workers, targets.wait)
    return Need(station, load, dispatch, sizing, instances)


def instances_for(station: Station, rate: float, wait: float | None) -> int | None:
    """How many of equal weight keep the mean wait within `wait`. None: too many."""
    return fewest_pools(load_of(station, rate), dispatch_of(station), station.workers, wait)


@dataclass(frozen=True, slots=True)
class Queues:
    """What one port should have."""

    count: int
    ring: int
    """Descriptors in each."""


def by_port(needs: Iterable[Need], ends: Iterable[str]) -> dict[str, Queues]:
    """A function's ports get a queue for each of its own. The ends carry all of its instances'."""
    wanted: dict[str, Queues] = {}
    at_ends = Queues(1, 1)
    for each in needs:
        count, ring = each.sizing.queues, each.sizing.ring_size
        window = 1 << max(each.station.max_lag - 1, 0).bit_length()
        wanted |= dict.fromkeys(each.station.ports, Queues(count, max(ring, window)))
        count *= len(each.station.weights)
        at_ends = Queues(max(at_ends.count, count), max(at_ends.ring, ring))
    return wanted | dict.fromkeys(ends, at_ends)


def for_nova(queues: Queues) -> dict[str, int | str | None]:
    """For a vhost-user port, whose guest picks its queues. None: no value is enough."""
    least, most = NOVA_QUEUE
    ring = max(queues.ring, least) if queues.ring <= most else None
    return {
        "hw:vif_multiqueue_enabled": str(queues.count > 1).lower(),
        "vcpus": queues.count,
        "rx_queue_size": ring,
        "tx_queue_size": ring,
    }
