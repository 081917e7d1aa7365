"""The distribution of a delay through queues that stand in series, side by side, or in a fork.

A delay is a fixed number of draws from its distribution, scaled to the exact mean. Sums, maxima and
mixtures are then plain array arithmetic, and a seeded generator makes every answer repeatable.
Means of queues in series are exact; a 99th percentile is good to about 2 %.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nfp_queueing.models import Load, SteadyState

_DRAWS = 1 << 15
_EVENLY = (np.arange(_DRAWS) + 0.5) / _DRAWS
_NEARLY_CONSTANT = 1e-6


@dataclass(frozen=True, slots=True, eq=False)
class Delay:
    draws: NDArray[np.float64]
    """Seconds, in random order."""

    @property
    def mean(self) -> float:
        return float(self.draws.mean())

    def percentile(self, percent: float) -> float:
        return float(np.percentile(self.draws, percent))

    def __add__(self, other: Delay) -> Delay:
        """One after the other. Queues in series are taken as independent, as M/M/c queues are."""
        return Delay(self.draws + other.draws)


def fixed(seconds: float) -> Delay:
    return Delay(np.full(_DRAWS, seconds))


def sojourn(load: Load, state: SteadyState, random: np.random.Generator) -> Delay:
    """The wait, and a service time from the gamma distribution with the load's variability."""
    service = random.gamma(1 / max(load.variability, _NEARLY_CONSTANT), size=_DRAWS)
    wait = random.permutation(np.log(np.maximum(state.p_wait / _EVENLY, 1)))
    return _scaled(service, 1 / load.service_rate) + _scaled(wait, state.mean_wait_s)


def mixture(
    delays: Sequence[Delay], weights: Sequence[float], random: np.random.Generator
) -> Delay:
    """Each arrival takes one of them."""
    if len(delays) == 1:
        return delays[0]
    shares = np.array(weights) / sum(weights)
    chosen = np.searchsorted(np.cumsum(shares), random.permutation(_EVENLY))
    draws = np.stack([each.draws for each in delays])[chosen, np.arange(_DRAWS)]
    return _scaled(draws, float(shares @ [each.mean for each in delays]))


def fork_join(branches: Sequence[Delay], utilisation: float) -> Delay:
    """Each arrival takes all of them, and waits for the last.

    The queues share their arrivals, so they tend to be long at the same time, and the maximum of
    independent draws overstates what the others add to the slowest. Taking 1 - ρ/4 of that is
    exact for two equal M/M/1 queues (Nelson and Tantawi).
    """
    slowest = max(branches, key=lambda each: each.mean).draws
    last = np.max([each.draws for each in branches], axis=0)
    return Delay(slowest + (last - slowest) * (1 - utilisation / 4))


def _scaled(draws: NDArray[np.float64], mean: float) -> Delay:
    drawn = draws.mean()
    return Delay(draws * (mean / drawn)) if drawn else fixed(mean)
