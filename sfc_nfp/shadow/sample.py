"""Which connections the tap copies, when all of them would be too many."""

from dataclasses import dataclass
from random import Random

from nfp_analyzer.cover import Bits
from nfp_analyzer.fields import Direction, Family, Field, Protocol
from nfp_analyzer.match import Packet
from nfp_analyzer.notation import spell

MAX_BITS = 12


@dataclass(frozen=True, slots=True)
class Sample:
    """Those with given low bits at one end. Unlike a hash, that costs few cached flows."""

    bits: int = 0
    value: int = 0
    end: Direction = Direction.FORWARD
    """The end whose packets go this way."""
    by_port: bool = False
    """Only TCP then: a fragment has no ports, and one of UDP may open a connection."""

    def next(self, step: int, random: Random) -> Sample:
        """Another, with `step` more bits. Which end tells most connections apart is not known."""
        bits = min(max(self.bits + step, 0), MAX_BITS)
        by_port = self.by_port != bool(self.end)
        return Sample(bits, random.getrandbits(bits), self.end.opposite, by_port)

    def _field(self, family: Family, direction: int) -> Field:
        if self.by_port:
            return Field.TP_SRC if direction == self.end else Field.TP_DST
        return family.source if direction == self.end else family.destination

    def field(self, packet: Packet) -> Field | None:
        """The one that must stay as it is, if the packet is to be seen on both sides."""
        family = Family(packet[Field.FAMILY])
        return self._field(family, packet[Field.DIRECTION]) if self.bits else None

    def matches(self, direction: Direction) -> list[str]:
        if not self.bits:
            return spell(())
        protocol = (Bits(Field.NW_PROTO, Protocol.TCP, Field.NW_PROTO.top),) * self.by_port
        mask = (1 << self.bits) - 1
        cubes = (
            (Bits(Field.FAMILY, f, 1), *protocol, Bits(self._field(f, direction), self.value, mask))
            for f in Family
        )
        return [match for cube in cubes for match in spell(cube)]
