"""How many instances a function needs, from the packets that the switch sends it."""

from dataclasses import dataclass

from sfc_nfp.chain import Scale
from sfc_nfp.sizing.demand import Station

MARGIN = 1.25
"""An instance goes only if the rest could take so many times the load."""


@dataclass
class Gauge:
    """More are wanted after two readings in a row, and fewer after `calm` seconds of them."""

    rate: float = 0
    _last: tuple[float, int, object] | None = None
    _high: int = 0
    _low_since: float | None = None
    _low: int = 0

    def next_at(self, scale: Scale) -> float:
        return self._last[0] + scale.every if self._last else 0

    def count(self, now: float, packets: int, program: object) -> bool:
        """Whether that gave a new `rate`. Another `program` may have restarted the counters."""
        before, self._last = self._last, (now, packets, program)
        if before is None or before[2] != program or packets < before[1]:
            return False
        self.rate = (packets - before[1]) / (now - before[0])
        return True

    def wanted(self, now: float, station: Station, scale: Scale, present: int) -> int:
        # Only a supervisor that scales pays for numpy.
        from sfc_nfp.sizing.needs import instances_for

        def needed(rate: float) -> int:
            return min(instances_for(station, rate, scale.wait) or scale.most, scale.most)

        high, low = needed(self.rate), needed(self.rate * MARGIN)
        twice, self._high = min(high, self._high), high
        if low >= present:
            self._low_since = None
            return max(twice, present)
        if self._low_since is None:
            self._low_since, self._low = now, low
        self._low = max(self._low, low)
        if now < self._low_since + scale.calm:
            return present
        self._low_since = None
        return min(self._low, present)
