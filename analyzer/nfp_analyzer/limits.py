"""Limits on packets a second and on connections at once, as rules state them."""

from dataclasses import dataclass

FIELDS = ("source", "destination", "source_port", "destination_port")
"""In the order of their bits in dataplane/modules/shared/subject.h."""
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


@dataclass(frozen=True, slots=True)
class Limit:
    """One allowance for each value of the fields in `per`."""

    allowance: Bucket | int
    """A number is one of connections."""
    per: frozenset[str] = frozenset()
    """Some of FIELDS."""
    prefixes: tuple[int, int] = (128, 128)
    """Of the source and the destination."""
    within: bool = True
    """The condition holds for packets within the allowance, or else for those beyond it."""

    @property
    def module(self) -> str | None:
        """The plug-in's module that it needs, if a meter will not do."""
        if not isinstance(self.allowance, Bucket):
            return "connlimit"
        return "hashlimit" if self.per or not self.allowance.fits_a_meter else None
