"""Every table, register, mark and cookie of the one pipeline that all chains on a bridge share.

A *hop* is one function met in one direction. Its id is in HOP, and nearly every flow matches it, so
the number of flows is a sum over functions. Tables marked "call" are resubmitted to as subroutines:
they set registers and return.
"""

from enum import IntEnum, IntFlag
from typing import NamedTuple

from nfp_analyzer.fields import Direction


class Table(IntEnum):
    PORTS = 0

    # A packet has left a real function.
    COPIES = 1
    BRANCHES = 2
    EMITTED = 3
    EMITTED_TRACKED = 4
    COLLISION = 5
    EVADED = 6
    LEARN = 7  # call

    # A packet has reached a hop.
    DISPATCH = 10

    # The switch stands in for the function.
    ADMIT = 20
    ADDRESSED = 21  # call
    GATE = 22
    FIT = 23
    UNFIT = 24
    TRACKED = 25
    FIRST = 26
    REWRITE = 27  # call
    LATE = 28  # call
    TRANSLATED = 29
    RULES = 30  # call
    UNHELD = 31  # call
    NEXT_HOP = 32  # call
    PREVIOUS_HOP = 33  # call
    FIRST_VERDICT = 34
    LATER_VERDICT = 35
    COMMIT = 36
    COMMITTED = 37
    FORWARD = 38
    SOURCE_MAC = 39  # call

    # A packet leaves a hop.
    VISIT = 50
    ONWARD = 51

    @property
    def go(self) -> str:
        return f"resubmit(,{self.value})"


class Register(NamedTuple):
    name: str

    def has(self, value: int, mask: int | None = None) -> str:
        return f"{self.name}={value:#x}" + ("" if mask is None else f"/{mask:#x}")

    @property
    def mac(self) -> str:
        return f"{self.name}[0..47]"

    def set(self, value: int, mask: int | None = None) -> str:
        return f"set_field:{value:#x}" + ("" if mask is None else f"/{mask:#x}") + f"->{self.name}"


HOP = Register("reg0")
RULE_TABLE = Register("reg1")
"""Which of the function's tables RULES is to search."""
VERDICT = Register("reg2")
STATE = Register("reg3")
"""The connection state as netfilter would have it."""
DNAT = Register("reg4")
SNAT = Register("reg5")
"""The translation that the rules chose, from 1."""
RETURNED = Register("reg6")
"""The flags of nfp_analyzer.flatten."""
FACTS = Register("reg7")
NEXT_MAC = Register("xreg4")
PREVIOUS_MAC = Register("xreg5")
CLEAR_REGISTERS = "set_field:0->xxreg0,set_field:0->xxreg1,set_field:0->xxreg2"

MARK = Register("ct_mark")
ORIGINAL_MAC = "ct_label[0..47]"
REPLY_MAC = "ct_label[64..111]"
"""The next hop in each direction when the connection opened, for when a learned one has expired."""


class Verdict(IntEnum):
    ACCEPT = 0
    DROP = 1
    UNDECIDED = 2


class Fact(IntFlag):
    ADDRESSED = 1
    """The frame is for the routed function's MAC."""
    NEXT_KNOWN = 2
    PREVIOUS_KNOWN = 4
    OVERSIZE = 8
    PROXY = 16
    """It stands for a datagram whose fragments the plug-in holds."""
    COPIED = 32
    """The function already has a copy."""

    @property
    def bit(self) -> str:
        return f"{FACTS.name}[{self.bit_length() - 1}]"

    @property
    def holds(self) -> str:
        return FACTS.has(self, self)

    @property
    def fails(self) -> str:
        return FACTS.has(0, self)

    @property
    def note(self) -> str:
        return FACTS.set(self, self)


class Mark(IntFlag):
    """Who has a connection. One that has neither owner is refused."""

    SWITCH = 1
    FUNCTION = 2
    SNAT = 4
    DNAT = 8
    REFUSED = 16


class Counter(IntEnum):
    """What a flow's packets count as in `status`."""

    NONE = 0
    ENTERED = 1
    VISITED = 2
    MIRRORED = 3
    SKIPPED = 4
    JOINED = 5
    OFFLOADED = 6
    DENIED = 7
    FRAGMENTS_DROPPED = 8
    UNJUDGED = 9
    AMBIGUOUS = 10
    UNCLASSIFIED = 11


SLOTS = 16
START = 127
"""The slot of the hop that stands before a chain's first function."""
_FIRST_ZONE = 4096
MAX_CHAINS = (65536 - _FIRST_ZONE) // SLOTS - 1
SHARED = 0
"""The chain id of the flows that belong to the bridge."""


def hop_id(chain: int, slot: int, direction: Direction) -> int:
    return chain << 8 | slot << 1 | direction


def zone(chain: int, slot: int) -> int:
    return _FIRST_ZONE + chain * SLOTS + slot


# A cookie is: our mark (16 bits), chain (16), learned (1), unused (15), slot (8), counter (8).
_OURS = 0x5FC0 << 48
_LEARNED = 1 << 31
ALL_COOKIES = f"cookie={_OURS:#x}/{0xFFFF << 48:#x}"


def cookie(chain: int, slot: int = START, counter: Counter = Counter.NONE) -> int:
    return _OURS | chain << 32 | slot << 8 | counter


def learned_cookie(chain: int, slot: int) -> int:
    return cookie(chain, slot) | _LEARNED


def written_cookies(chain: int) -> str:
    """Matches the chain's flows, but not those that the switch has learned for it."""
    return f"cookie={cookie(chain, 0):#x}/{0xFFFFFFFF << 32 | _LEARNED:#x}"


def read_cookie(value: int) -> tuple[int, int, Counter]:
    """Its chain, slot and counter."""
    return value >> 32 & 0xFFFF, value >> 8 & 0xFF, Counter(value & 0xFF)
