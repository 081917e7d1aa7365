"""Steady states of queues with Poisson arrivals and exponential service.

With arrival rate λ, service rate µ and c servers, the offered load is a = λ/µ and the utilisation
is ρ = λ/(cµ). State n has weight a^n/n! up to c, and ρ^(n-c) a^c/c! beyond. Those overflow a float
from about 170 servers on, so everything here is derived from Erlang's B, summed as logarithms.

Other service times scale the wait by (1 + variability) / 2 (Allen and Cunneen). For one server
that is the Pollaczek–Khinchine formula, and exact.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

MAX_SERVERS = 100_000


class ModelError(ValueError):
    """Parameters for which a model has no answer. The message is for the user."""


@dataclass(frozen=True, slots=True)
class Load:
    """Rates per second: of all arrivals, and of one server."""

    arrival_rate: float
    service_rate: float
    variability: float = 1.0
    """Of the service time: its variance over its squared mean. 0: constant. 1: exponential."""

    def __post_init__(self) -> None:
        for name, rate in (("arrival", self.arrival_rate), ("service", self.service_rate)):
            if not 1e-12 <= rate <= 1e15:
                raise ModelError(f"the {name} rate must be from 1e-12 to 1e15, not {rate:g}")
        if not 0 <= self.variability <= 1000:
            raise ModelError(f"the variability must be from 0 to 1000, not {self.variability:g}")

    def part(self, share: float) -> Load:
        return replace(self, arrival_rate=self.arrival_rate * share)

    @property
    def stretch(self) -> float:
        """The wait, as a multiple of that with exponential service."""
        return (1 + self.variability) / 2

    @property
    def offered(self) -> float:
        """The mean number of busy servers."""
        return self.arrival_rate / self.service_rate

    @property
    def fewest_servers(self) -> int:
        """With fewer, the queue grows without bound."""
        return math.floor(self.offered) + 1


@dataclass(frozen=True, slots=True)
class SteadyState:
    servers: int
    utilisation: float
    p_wait: float
    """The share of arrivals that find their server, or all servers, busy."""
    mean_queue: float
    """Waiting, over all queues; those being served are not counted."""
    mean_wait_s: float

    def wait_percentile(self, percent: float) -> float:
        """Seconds. Those who wait at all wait for an exponential time."""
        if not 0 <= percent < 100:
            raise ModelError(f"a percentile must be from 0 to below 100, not {percent:g}")
        beyond = 1 - percent / 100
        if self.p_wait <= beyond:
            return 0.0
        return self.mean_wait_s / self.p_wait * math.log(self.p_wait / beyond)


def mmc(load: Load, servers: int) -> SteadyState:
    """M/M/c: all servers take from one queue."""
    utilisation = _stable_utilisation(load, servers)
    blocked = math.exp(_log_erlang_b(load.offered, servers))
    p_wait = blocked / (1 - utilisation + utilisation * blocked)
    return _steady_state(load, servers, 1, p_wait)


def split_mm1(load: Load, servers: int) -> SteadyState:
    """c × M/M/1: a hash, such as RSS, deals arrivals evenly to one queue for each server."""
    return _steady_state(load, servers, servers, _stable_utilisation(load, servers))


def mmck_loss(load: Load, servers: int, capacity: int) -> float:
    """M/M/c/K: the share of arrivals that find all `capacity` places taken, servers included.

    With a variability above 1, each waiting place counts for less, as the queue is that much
    longer. One below 1 earns nothing, since the same scaling would then understate the loss.
    """
    _check_servers(servers)
    if capacity < servers:
        raise ModelError(f"{servers} servers need at least as many places, not {capacity}")
    waiting = (capacity - servers) / max(1.0, load.stretch)
    log_b = _log_erlang_b(load.offered, servers)
    if not waiting:
        return math.exp(log_b)
    # Taking the states up to c as weight 1, state c + n has weight B ρ^n. The sum over n is its
    # largest term times a falling geometric series, whichever side of 1 ρ is on.
    log_rho = math.log(load.offered / servers)
    fall = -abs(log_rho)
    series = math.expm1(waiting * fall) / math.expm1(fall) if fall else waiting
    log_queued = log_b + max(log_rho, waiting * log_rho) + math.log(series)
    return math.exp(log_b + waiting * log_rho - np.logaddexp(0, log_queued))


def _steady_state(load: Load, servers: int, queues: int, p_wait: float) -> SteadyState:
    mean_queue = queues * p_wait * load.stretch * load.offered / (servers - load.offered)
    return SteadyState(
        servers, load.offered / servers, p_wait, mean_queue, mean_queue / load.arrival_rate
    )


def _log_erlang_b(offered: float, servers: int) -> float:
    """1/B is the sum of the weights of states c down to 0, each as a multiple of state c's."""
    log_weights = np.cumsum(np.log(np.arange(servers, 0, -1) / offered))
    return -float(np.logaddexp.reduce(log_weights, initial=0.0))


def _stable_utilisation(load: Load, servers: int) -> float:
    _check_servers(servers)
    if servers < load.fewest_servers:
        raise ModelError(
            f"at a utilisation of {load.offered / servers:.3g} the queue grows without bound: "
            f"this load needs at least {load.fewest_servers} servers"
        )
    return load.offered / servers


def _check_servers(servers: int) -> None:
    if not 1 <= servers <= MAX_SERVERS:
        raise ModelError(f"the number of servers must be from 1 to {MAX_SERVERS}, not {servers}")
