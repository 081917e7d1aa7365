"""What a function reads and writes, and the footprint of each role."""

from dataclasses import dataclass

from nfp_analyzer.fields import DESTINATION, HEADER, PAYLOAD, SOURCE, WRITABLE_HEADER


@dataclass(frozen=True, slots=True)
class Footprint:
    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    drops: bool = False
    stateful: bool = False
    """It keeps state or logs, so a packet that it sees leaves a trace."""
    answers: bool = False
    """It may send packets of its own for one that it sees, or admit replies because of it."""

    def __or__(self, other: Footprint) -> Footprint:
        return Footprint(
            self.reads | other.reads,
            self.writes | other.writes,
            self.drops or other.drops,
            self.stateful or other.stateful,
            self.answers or other.answers,
        )

    @property
    def only_reads(self) -> bool:
        return not (self.writes or self.drops or self.answers)


_ALL = frozenset[str](HEADER | {PAYLOAD})
_ALL_WRITABLE = frozenset[str](WRITABLE_HEADER | {PAYLOAD})
_READER = Footprint(_ALL, stateful=True)


def _inline(reads: frozenset[str], writes: frozenset[str]) -> Footprint:
    return Footprint(reads, writes, drops=True, stateful=True, answers=True)


OPAQUE = _inline(_ALL, _ALL_WRITABLE)

ORIGINATING = frozenset({"vpn", "proxy", "load-balancer", "opaque"})
"""The roles whose output may be packets of their own making."""

# The header and payload columns are Table II of the SFC-NFP paper. That table has no column for
# drops: a proxy only reads there, but it ends connections, so it must stay on the path.
ROLES = {
    "probe": Footprint(HEADER, stateful=True),
    "nat": _inline(HEADER, SOURCE | DESTINATION),
    "firewall": _inline(HEADER, WRITABLE_HEADER),
    "proxy": _inline(_ALL, frozenset()),
    "ids": _READER,
    "ips": _inline(_ALL, WRITABLE_HEADER),
    "load-balancer": _inline(_ALL, WRITABLE_HEADER),
    "vpn": OPAQUE,
    "dpi": _READER,
    "opaque": OPAQUE,
}
