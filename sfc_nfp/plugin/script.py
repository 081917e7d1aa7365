"""The steps of a pass, packed as dataplane/src/pass.h lays them out."""

import hashlib
import struct
from dataclasses import dataclass
from typing import NamedTuple

from nfp_analyzer.fields import Direction
from nfp_analyzer.native import DEFAULT_MEMORY_MIB, Code, Response

HEADER = struct.Struct("<32s16s16s128sIIBBBBBBH")
POLICIES = (None, Response.ALERT, Response.DISCARD, Response.REDIRECT)
_ALIGN = 16


class Label(NamedTuple):
    chain: str
    function: str
    cluster: str = ""

    def encode(self) -> bytes:
        # A chain's name may be cut short, and is the one that a reader can do without.
        return "/".join(reversed(self)).encode()

    @staticmethod
    def decode(field: bytes) -> Label:
        cluster, function, chain = (text(field) + "//").split("/")[:3]
        return Label(chain, function, cluster)


@dataclass(frozen=True, slots=True)
class Step:
    code: Code
    label: Label
    owner: tuple[str, ...]
    """Steps with the same owner, module and setup share a state, whichever passes they are in."""
    function: int = 0
    """The position of its function in the pass."""
    response: Response | None = Response.ALERT
    """None: it only counts."""
    exit: int = 0
    """Where it redirects to, from 1."""
    directions: frozenset[Direction] = frozenset(Direction)
    primary: bool = True
    """The function's counters are this step's."""
    serves: bool = False
    """It only prepares packets for later steps, so it has no say in what is final."""
    memory_mib: int = DEFAULT_MEMORY_MIB

    @property
    def state_key(self) -> bytes:
        return digest(repr((self.owner, self.code.module)).encode(), self.code.setup)

    def pack(self) -> bytes:
        code = self.code
        header = HEADER.pack(
            code.module.encode(),
            self.state_key,
            digest(repr(self.label[:2]).encode()),
            self.label.encode(),
            len(code.setup),
            len(code.rule),
            self.function,
            sum(1 << each for each in self.directions),
            POLICIES.index(self.response),
            self.exit,
            self.primary,
            self.serves,
            self.memory_mib,
        )
        return b"".join(
            part + bytes(-len(part) % _ALIGN) for part in (header, code.setup, code.rule)
        )


def digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"\0".join(parts)).digest()[:16]


def text(field: bytes) -> str:
    """What a module wrote, safe to print."""
    decoded = field.partition(b"\0")[0].decode("ascii", "replace")
    return "".join(each if each.isprintable() else "?" for each in decoded)
