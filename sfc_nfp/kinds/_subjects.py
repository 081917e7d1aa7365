"""Whom a detector counts packets against, and the parameters that say so."""

import struct
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from nfp_analyzer.fields import HEADER
from nfp_analyzer.footprint import Footprint
from nfp_analyzer.limits import FIELDS
from sfc_nfp.kinds import Params

KEYS = ("per", "prefix", "prefix6", "size")
ADDRESSES = FIELDS[:2]
FOOTPRINT = Footprint(HEADER, stateful=True)
DEFAULT_SIZE = 65_536
NANOSECONDS = 10**9
_ALL = "all"


@dataclass(frozen=True, slots=True)
class Grouping:
    fields: frozenset[str]
    size: int = DEFAULT_SIZE
    prefixes: tuple[int, int, int, int] = (32, 32, 128, 128)
    """Of the source and the destination, for IPv4 and then for IPv6."""

    def __bytes__(self) -> bytes:
        bits = sum(1 << FIELDS.index(each) for each in self.fields)
        return struct.pack("=II4B4x", self.size, bits, *self.prefixes)

    def __str__(self) -> str:
        named = (each.replace("_", " ") for each in FIELDS if each in self.fields)
        return f"per {' and '.join(named)}" if self.fields else "in all"


def table_size(params: Params) -> int:
    return params.integer("size", 16, 1 << 22, DEFAULT_SIZE)


def grouping(params: Params, default: Iterable[str], known: Collection[str] = FIELDS) -> Grouping:
    fields = frozenset(default)
    if per := params.keys.get("per"):
        fields = frozenset(each.choice((*known, _ALL)) for each in per.items())
        if not fields or (_ALL in fields and len(fields) > 1):
            raise per.error(f"give either {_ALL} or some of {', '.join(known)}")
    for key in ("prefix", "prefix6"):
        if key in params.keys and fields.isdisjoint(ADDRESSES):
            raise params.keys[key].error("it needs an address in `per`")
    four, six = params.integer("prefix", 0, 32, 32), params.integer("prefix6", 0, 128, 128)
    return Grouping(fields - {_ALL}, table_size(params), (four, four, six, six))


def window(params: Params, default: float, longest: float = 3600) -> float:
    return params.number("time", 0.01, longest, "seconds", default)


def nanoseconds(seconds: float) -> int:
    return round(seconds * NANOSECONDS)
