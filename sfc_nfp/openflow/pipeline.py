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
    AWAITED = 5
    UNKNOWN = 6
    COLLISION = 7
    EVADED = 8
    LEARN = 9  # call

    # A packet has reached a hop.
    DISPATCH = 10

    # A packet has left the plug-in.
    RECEIVED = 11

    # A packet has left one of several instances, or that instance's window.
    RETURNED = 12
    RELEASED = 13
    ARRIVED = 14
    CLONE_LEFT = 15  # call
    LEAVING = 16
    CLAIM = 17
    CLAIMED = 18

    # The switch stands in for the function.
    ADMIT = 19
    ADDRESSED = 20  # call
    GATE = 21
    MEASURE = 22
    FIT = 23
    UNFIT = 24
    TRACKED = 25
    FIRST = 26
    REWRITE = 27  # call
    LATE = 28  # call
    TRANSLATED = 29
    RULES = 30  # call
    LOGGER = 31  # call
    NEXT_HOP = 32  # call
    PREVIOUS_HOP = 33  # call
    UNHELD = 34  # call
    FIRST_VERDICT = 35
    LATER_VERDICT = 36
    CARRY = 37
    COMMIT = 38
    COMMITTED = 39
    FORWARD = 40
    TAG = 41
    RETAG = 42
    SOURCE_MAC = 43  # call
    LEASE = 44  # call
    HAND_BACK = 45

    # A packet is about to visit a function that may reassemble.
    PARKED = 49  # call

    # A packet leaves a hop.
    VISIT = 50
    ONWARD = 51

    # A packet is for one of several instances.
    STEER = 52
    PINNED = 53
    PICK = 54
    SPREAD = 55
    PICKED = 56
    DELIVER = 57
    CLONE_ADDRESSED = 58  # call
    CLONE_MAC = 59  # call

    # A packet is at a function that runs inside the switch.
    SETTLED = 60
    # Each kind uses these as it likes.
    KIND = 68
    KIND_1 = 69
    KIND_2 = 70
    KIND_3 = 71
    KIND_4 = 72
    KIND_5 = 73
    KIND_6 = 74
    KIND_7 = 75

    # A packet is at a graph's junction, or on one of its links.
    RECALL = 100
    RECALLED = 101
    CHOOSE = 102
    ADMITTED = 103
    NOTE = 104  # call
    EXIT = 105
    BLOCKED = 106  # call
    GUARD = 107
    ASSOCIATED = 108  # call

    # A packet of a merged graph reaches a function, or leaves it.
    COUNT_IN = 109  # call
    COUNT_OUT = 110  # call

    @property
    def go(self) -> str:
        return f"resubmit(,{self.value})"


class Register(NamedTuple):
    name: str

    def has(self, value: int, mask: int | None = None) -> str:
        return f"{self.name}={value:#x}" + ("" if mask is None else f"/{mask:#x}")

    def set(self, value: int, mask: int | None = None) -> str:
        return f"set_field:{value:#x}" + ("" if mask is None else f"/{mask:#x}") + f"->{self.name}"


HOP = Register("reg0")
BOTH_DIRECTIONS = 0xFFFFFFFE
"""Masks HOP to a function."""
RULE_TABLE = Register("reg1")
"""Which of the function's tables RULES is to search."""
GATE = RULE_TABLE
"""In RECEIVED, the plug-in's gate that the packet came from."""
VERDICT = Register("reg2")
STATE = Register("reg3")
"""The connection state as netfilter would have it."""
DNAT = Register("reg4")
SNAT = Register("reg5")
"""The translation that the rules chose, from 1."""
RETURNED = Register("reg6")
"""The flags of nfp_analyzer.flatten."""
FACTS = Register("reg7")
NEXT = Register("xreg4")
PREVIOUS = Register("xreg5")
"""A neighbour: its MAC, and in the top 16 bits the VLAN that leads to it."""
PACKET_MARK = Register("reg12")
INSTANCE = Register("reg13")
"""An instance's id, an Errand, and the bits of a header that an instance is chosen by."""
ID_MASK, KEY_MASK = 0xFF, 0xFFFF0000
OUTPUT, OUTPUT_MASK = 0x1000, 0xF000
"""At a function with several outputs, INSTANCE also has the port's number times OUTPUT."""
WAY = INSTANCE
"""At a junction, a link's slot."""
DOWN = Register("reg14")
"""A bit for each instance of the function that is down."""
CLEAR_REGISTERS = ",".join(f"set_field:0->xxreg{number}" for number in range(4))

MARK = Register("ct_mark")
ORIGINAL_NEIGHBOUR = "ct_label[0..63]"
REPLY_NEIGHBOUR = "ct_label[64..127]"
"""The next hop in each direction when the connection opened, for when a learned one has expired."""


class Verdict(IntEnum):
    ACCEPT = 0
    DROP = 1
    UNDECIDED = 2
    POLICED = 16
    """Plus the number of the limit whose module must see the packet first."""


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
    UNHELD = 64
    KEPT = 128
    """The function would not pick its connection up."""
    POLICED = 0xFF00
    """A bit for each of the function's limits that a module has let it pass."""
    BLOCKED = 0x10000
    WATCHED = 0xFF000000
    """A bit for each limit on connections whose module has seen it."""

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


class Errand(IntFlag):
    """What a packet that enters or leaves one of several instances is."""

    COPY = 0x100
    PROXY = 0x200
    UNTRACKED = 0x400
    """A fragment for which the plug-in makes no proxy."""
    ADDRESSED = 0x800
    """A frame for the MAC of any of them."""

    @property
    def holds(self) -> str:
        return INSTANCE.has(self, self)

    def holds_at(self, instance: int) -> str:
        return INSTANCE.has(self | instance, self | ID_MASK)

    @property
    def note(self) -> str:
        return INSTANCE.set(self, self)


class Mark(IntFlag):
    """Who has a connection. One that has neither owner is refused."""

    SWITCH = 1
    FUNCTION = 2
    SNAT = 4
    DNAT = 8
    REFUSED = 16
    SHORTCUT = 32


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
    SHORTCUT = 12
    NO_INSTANCE = 20
    COLLIDED = 21
    SETTLED = 30
    REDIRECTED = 31
    UNROUTED = 50
    BLOCKED = 51


FURTHER_TAG = ("dl_type=0x8100", "dl_type=0x88a8")
"""The switch parses one VLAN tag, and sees the next as the frame's type."""
PARSE_AGAIN = f"type=select,selection_method=dp_hash,bucket={Table.RECEIVED.go}"
"""Hashing recirculates the packet, so a tenant's tag that lay behind a gate's is then parsed."""

LONGEST_TIMEOUT = 65_535
"""Of a flow, in seconds."""

SLOTS = 16
START = 127
"""The slot of the hop that stands before a chain's first function."""
_FIRST_ZONE = 4096
MAX_CHAINS = (65536 - _FIRST_ZONE) // (3 * SLOTS) - 1
SHARED = 0
"""The chain id of the flows that belong to the bridge."""


def hop_id(chain: int, slot: int, direction: Direction) -> int:
    return chain << 8 | slot << 1 | direction


def parse_group(chain: int) -> int:
    return hop_id(chain, START, Direction.FORWARD)


def zone(chain: int, slot: int) -> int:
    """A function's connections. The next zone holds the first packets that it is judging."""
    return _FIRST_ZONE + 2 * (chain * SLOTS + slot)


def instance_zone(chain: int, slot: int) -> int:
    """Which of a function's instances has each connection."""
    return zone(MAX_CHAINS + 1, 0) + chain * SLOTS + slot


METERS = 4096
"""For each function."""


def meter(chain: int, slot: int, index: int) -> int:
    return (chain * SLOTS + slot) * METERS + index


# A cookie is: our mark (12 bits), chain (12), transient (1), slot (7), then a Counter (32) or,
# under a set top bit, the file (8) and line (23) of a rule.
_OURS = 0x5FC << 52
_TRANSIENT = 1 << 39
_RULE = 1 << 31
ALL_COOKIES = f"cookie={_OURS:#x}/{0xFFF << 52:#x}"


class RuleId(NamedTuple):
    file: int
    line: int


def cookie(chain: int, slot: int = START, counter: Counter | RuleId = Counter.NONE) -> int:
    if isinstance(counter, RuleId):
        return cookie(chain, slot) | _RULE | counter.file % 256 << 23 | counter.line % (1 << 23)
    return _OURS | chain << 40 | slot << 32 | counter


def transient_cookie(chain: int, slot: int) -> int:
    """For flows that are not the program's: those that the switch learns, and the logger's."""
    return cookie(chain, slot) | _TRANSIENT


def written_cookies(chain: int | None) -> str:
    """Matches the chain's program, or every chain's."""
    mask = 0xFFF << 52 if chain is None else 0xFFFFFF << 40
    return f"cookie={cookie(chain or 0, 0):#x}/{mask | _TRANSIENT:#x}"


def read_cookie(value: int) -> tuple[int, int, Counter | RuleId]:
    """Its chain, slot and counter."""
    rule = RuleId(value >> 23 & 0xFF, value & (1 << 23) - 1)
    return value >> 40 & 0xFFF, value >> 32 & 0x7F, rule if value & _RULE else Counter(rule.line)
