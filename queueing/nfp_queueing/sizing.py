"""The fewest servers that meet a waiting-time target, and the smallest ring for a loss target."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from nfp_queueing.models import (
    MAX_SERVERS,
    Load,
    ModelError,
    SteadyState,
    mmc,
    mmck_loss,
    split_mm1,
)

DEFAULT_LOSS = 1e-6
_MAX_CAPACITY = 1 << 40


class Dispatch(StrEnum):
    SHARED = "shared"
    """Any server takes the next arrival."""
    RSS = "rss"
    """Each connection is tied to one server's queue."""

    def state(self, load: Load, servers: int) -> SteadyState:
        return mmc(load, servers) if self is Dispatch.SHARED else split_mm1(load, servers)


@dataclass(frozen=True, slots=True)
class Sizing:
    state: SteadyState
    queues: int
    capacity: int
    """The fewest places in each queue that meet the loss target, counting those being served."""
    ring_size: int
    """`capacity`, rounded up to a power of two."""
    p_loss: float
    """With rings of `ring_size`."""


def size(
    load: Load,
    dispatch: Dispatch,
    *,
    servers: int | None = None,
    wait: float | None = None,
    loss: float = DEFAULT_LOSS,
) -> Sizing:
    """Without `servers`, the fewest whose mean wait is within `wait`, or else one service time."""
    target = _target(load, wait)
    if not 0 < loss < 1:
        raise ModelError(f"the loss must be between 0 and 1, not {loss:g}")
    if servers is None:
        servers = _least(
            range(load.fewest_servers, MAX_SERVERS + 1),
            lambda count: dispatch.state(load, count).mean_wait_s <= target,
            f"a mean wait of {target:g} s takes more than {MAX_SERVERS} servers",
        )
    state = dispatch.state(load, servers)

    queues = 1 if dispatch is Dispatch.SHARED else servers
    share = load.part(1 / queues)
    sharing = servers // queues
    capacity = _least(
        range(sharing, _MAX_CAPACITY),
        lambda places: mmck_loss(share, sharing, places) <= loss,
        f"no ring keeps the loss under {loss:g} at this utilisation",
    )
    ring_size = 1 << (capacity - 1).bit_length()
    return Sizing(state, queues, capacity, ring_size, mmck_loss(share, sharing, ring_size))


def fewest_pools(
    load: Load, dispatch: Dispatch, servers: int, wait: float | None = None
) -> int | None:
    """How many pools of `servers`, each with an equal share of the load, meet `wait`, if any do."""
    target = _target(load, wait)

    def suffice(pools: int) -> bool:
        each = load.part(1 / pools)
        return each.offered < servers and dispatch.state(each, servers).mean_wait_s <= target

    # By doubling, since a light load cut into very many shares is too small a rate for the model.
    enough = next((1 << n for n in range(MAX_SERVERS.bit_length()) if suffice(1 << n)), None)
    return enough and bisect_left(range(enough), True, lo=enough // 2 + 1, key=suffice)


def _target(load: Load, wait: float | None) -> float:
    if wait is not None and not 0 < wait < math.inf:
        raise ModelError(f"the waiting time must be more than 0 seconds, not {wait:g}")
    return wait or 1 / load.service_rate


def _least(candidates: range, suffices: Callable[[int], bool], failure: str) -> int:
    if not candidates or not suffices(candidates[-1]):
        raise ModelError(failure)
    return candidates[bisect_left(candidates, True, key=suffices)]
