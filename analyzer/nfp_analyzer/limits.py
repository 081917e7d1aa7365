"""Limits on packets a second and on connections at once, as rules state them."""

from dataclasses import dataclass

_LARGEST_RATE_PER_BURST = 250


@dataclass(frozen=True, slots=True)
class Bucket:
    rate: float
    """Packets a second."""
    burst: int

    @property
    def fits_a_meter(self) -> bool:
        """A meter's rate is whole, and it refills by the millisecond."""
        return self.rate == int(self.rate) <= _LARGEST_RATE_PER_BURST * self.burst
