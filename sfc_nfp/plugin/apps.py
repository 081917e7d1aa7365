"""The plug-in's apps: their parameters, gates and counters. dataplane/ holds the other half."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from nfp_analyzer.fields import ETHERNET_MTU, PAYLOAD, Direction, Field
from sfc_nfp.plugin.script import Step, digest

PORT = "nfp-ring"
"""The loopback port that the plug-in listens on."""

OUTPUT = 0x4000
"""Set in every gate that the plug-in sends from, and in none that it listens on."""
CONTROL = 1
FIRST_GATE = 16
GATE_LIMIT = OUTPUT
"""Instances own blocks of gates within range(FIRST_GATE, GATE_LIMIT)."""
MARKER_ETH_TYPE = 0x88B5
MAX_BRANCHES = 8
MAX_LAG = 65536

_TAG_PRESENT = 0x1000


def vlan_tci(gate: int) -> int:
    """The value of Open vSwitch's `vlan_tci` field that stands for a gate."""
    return (gate >> 12) << 13 | _TAG_PRESENT | gate & 0xFFF


def send(gate: int, port: int | str = PORT) -> str:
    """Actions that hand a packet to an input. They leave it tagged, with in_port cleared."""
    tag = f"push_vlan:0x8100,set_field:{vlan_tci(gate):#x}->vlan_tci"
    return f"{tag},set_field:0->in_port,output:{port}"


def receive(gate: int, port: int | str = PORT) -> str:
    """The match for a packet from an output. Its actions must begin with pop_vlan."""
    return f"in_port={port},vlan_tci={vlan_tci(gate):#x}"


def control_flow(port: int | str = PORT) -> str:
    """The flow that brings the plug-in's answers to `control`, less table, priority and cookie."""
    return f"{receive(OUTPUT | CONTROL, port)},actions=controller"


@dataclass(frozen=True, slots=True, kw_only=True)
class _App:
    kind: ClassVar[str]
    code: ClassVar[int]
    counter_names: ClassVar[tuple[str, ...]]

    base: int = FIRST_GATE
    """The first gate of the instance's block, and its name in the switch."""
    memory_kib: int = 16384
    """Room for the packets that it holds."""

    def _input(self, index: int) -> int:
        return self.base + index

    def _output(self, index: int) -> int:
        return OUTPUT | self.base + index


@dataclass(frozen=True, slots=True, kw_only=True)
class _BothWays(_App):
    @property
    def forward_in(self) -> int:
        return self._input(0)

    @property
    def reverse_in(self) -> int:
        return self._input(1)

    @property
    def forward_out(self) -> int:
        return self._output(0)

    @property
    def reverse_out(self) -> int:
        return self._output(1)


@dataclass(frozen=True, slots=True, kw_only=True)
class Window(_BothWays):
    """Mirrors both directions to a reader, and holds packets while it is `max_lag` behind."""

    kind = "window"
    code = 1
    counter_names = (
        *("lag", "held", "in_line", "released", "returned", "swallowed", "dropped", "changed"),
        *("unmatched", "table_full", "markers"),
    )
    gate_count: ClassVar[int] = 4

    max_lag: int = 1024
    max_held: int = 8192
    copy_delay_us: int = 20000
    """Copies gather for this long, or until they fill a quarter of the window."""
    marker_interval_us: int = 10000
    strikes: int = 3
    """Go in line once the reader has lost or changed copies this many times, up to 8. 0: never."""

    @property
    def from_reader_egress(self) -> int:
        """For everything that comes from the reader's egress port."""
        return self._input(2)

    @property
    def from_reader_ingress(self) -> int:
        """For everything that comes from the reader's ingress port."""
        return self._input(3)

    @property
    def to_reader_ingress(self) -> int:
        """Copies of both directions, and markers. In line: forward packets."""
        return self._output(2)

    @property
    def to_reader_egress(self) -> int:
        """In line: reverse packets."""
        return self._output(3)

    def parameters(self) -> bytes:
        timers = (self.copy_delay_us, self.marker_interval_us)
        return _words(self.memory_kib, self.max_lag, self.max_held, *timers, self.strikes)


_ROUTED, _KNOWN_MACS, _SPEAKS = 1, 2, 4
_WRITE_GROUP: dict[str, int] = {
    Field.NW_SRC: 1,
    Field.IPV6_SRC: 1,
    Field.NW_DST: 2,
    Field.IPV6_DST: 2,
    Field.TP_SRC: 4,
    Field.TP_DST: 8,
    Field.NW_TOS: 16,
    Field.TCP_FLAGS: 32,
    PAYLOAD: 32,
}


@dataclass(frozen=True, slots=True)
class Branch:
    routed: bool = False
    writes: frozenset[str] = frozenset()
    """As in a Footprint. The payload stands for all of TCP's header but the ports, too."""
    macs: tuple[str, str] | None = None
    """The source and destination that a routed branch puts on its output, if known."""
    speaks: bool = False
    """It is the only router, behind readers, and the join lets its own packets go."""

    def parameters(self) -> bytes:
        flags = (
            _ROUTED * self.routed | _KNOWN_MACS * (self.macs is not None) | _SPEAKS * self.speaks
        )
        groups = sum({_WRITE_GROUP.get(field, 0) for field in self.writes})
        source, destination = self.macs or ("", "")
        macs = bytes.fromhex((destination + source).replace(":", ""))
        return _words(flags, groups) + struct.pack("12s", macs)


@dataclass(frozen=True, slots=True, kw_only=True)
class Join(_App):
    """Sends a packet to every branch, and releases it once all have returned it."""

    kind = "join"
    code = 2
    counter_names = (
        *("held", "released", "forked", "walked", "timed_out", "unmatched", "table_full"),
        *("malformed", "restored"),
    )
    branch_counter_names: ClassVar[tuple[str, ...]] = ("dropped", "returned", "wait_ns")

    branches: tuple[Branch, ...]
    """In the order in which this direction of the serial chain meets them; one may write."""
    mtu: int = ETHERNET_MTU
    """The smallest that any branch forwards whole."""
    timeout_us: int = 1_000_000

    @property
    def gate_count(self) -> int:
        return 1 + 2 * len(self.branches)

    @property
    def forks(self) -> bool:
        """False if a routed branch follows one whose MACs are unknown: all packets then walk."""
        routed = [branch for branch in self.branches if branch.routed]
        return all(branch.macs for branch in routed[:-1])

    @property
    def fork(self) -> int:
        return self._input(0)

    def from_branch(self, index: int) -> int:
        return self._input(1 + 2 * index)

    def restore_in(self, index: int) -> int:
        """For ICMP errors that the branch sends back against this join's direction."""
        return self._input(2 + 2 * index)

    @property
    def release(self) -> int:
        return self._output(0)

    def to_branch(self, index: int) -> int:
        return self._output(1 + 2 * index)

    def restore_out(self, index: int) -> int:
        return self._output(2 + 2 * index)

    def parameters(self) -> bytes:
        head = _words(self.memory_kib, self.mtu, self.timeout_us, len(self.branches))
        return head + b"".join(branch.parameters() for branch in self.branches)


@dataclass(frozen=True, slots=True, kw_only=True)
class Reassembly(_App):
    """Holds a fragmented datagram while the flows judge one small packet in its place."""

    kind = "reassembly"
    code = 3
    counter_names = (
        *("held", "proxied", "resumed", "passed", "denied", "timed_out", "duplicates"),
        *("invalid", "unmatched", "table_full"),
    )

    max_datagrams: int = 1024
    mtu: int = ETHERNET_MTU
    """Of the function's way out."""
    ipv4_timeout_us: int = 30_000_000
    ipv6_timeout_us: int = 60_000_000
    ticket_timeout_us: int = 200_000
    exits: int = 0
    """Up to 32 further gates that work like `to_function`."""

    @property
    def gate_count(self) -> int:
        return 3 + self.exits

    def resume_to_exit(self, index: int) -> int:
        return self._input(3 + index)

    def to_exit(self, index: int) -> int:
        return self._output(3 + index)

    @property
    def fragment(self) -> int:
        return self._input(0)

    @property
    def resume_onward(self) -> int:
        return self._input(1)

    @property
    def resume_to_function(self) -> int:
        return self._input(2)

    @property
    def proxy(self) -> int:
        return self._output(0)

    @property
    def onward(self) -> int:
        return self._output(1)

    @property
    def to_function(self) -> int:
        return self._output(2)

    def parameters(self) -> bytes:
        timers = (self.ipv4_timeout_us, self.ipv6_timeout_us, self.ticket_timeout_us)
        return _words(self.memory_kib, self.max_datagrams, self.mtu, *timers, self.exits)


@dataclass(frozen=True, slots=True, kw_only=True)
class Hold(_BothWays):
    """Keeps packets in order until `Control.open`, and then sends them on at a measured pace."""

    kind = "hold"
    code = 4
    counter_names = ("held", "released", "table_full", "open")
    gate_count: ClassVar[int] = 4
    grace: ClassVar[float] = 0.02
    """Seconds for which the rest of a datagram may follow a fragment that came early."""

    memory_kib: int = 65536

    @property
    def early_in(self) -> tuple[int, int]:
        """By direction, for fragments until the chain closes. They leave by the usual outputs."""
        return self._input(2), self._input(3)

    def parameters(self) -> bytes:
        return _words(self.memory_kib)


@dataclass(frozen=True, kw_only=True)
class Pass(_App):
    """Runs the modules of consecutive functions. Exit 0 leads on, and the redirects follow."""

    kind = "pass"
    code = 5
    counter_names = (
        *("steps", "malformed", "no_room"),
        *("fragments_refused", "datagrams_held", "datagrams_timed_out"),
    )

    steps: tuple[Step, ...]
    settles: bool = False
    """Final verdicts have outputs of their own, and blocked connections a last exit."""
    guards: bool = True
    """A function may drop or rewrite, so what cannot be judged is dropped."""
    memory_kib: int = 4096

    @cached_property
    def script(self) -> bytes:
        return b"".join(step.pack() for step in self.steps)

    @cached_property
    def digest(self) -> bytes:
        return digest(self.script)

    @property
    def redirects(self) -> int:
        return max(step.exit for step in self.steps)

    @property
    def gate_count(self) -> int:
        return self._index(self.redirects + 1 + self.settles, final=False)

    def input(self, direction: Direction) -> int:
        return self._input(direction)

    def output(self, exit: int, direction: Direction, *, final: bool = False) -> int:
        return self._output(self._index(exit, final) + direction)

    def _index(self, exit: int, final: bool) -> int:
        return 2 * (2 * exit + final if self.settles else exit)

    def parameters(self) -> bytes:
        flags = self.settles, self.guards
        return _words(len(self.script), self.redirects, *flags, self.memory_kib) + self.digest


type App = Window | Join | Reassembly | Hold | Pass
type Counters = dict[str, int | list[int]]
"""A list has one entry for each branch."""

APPS: dict[int, type[App]] = {app.code: app for app in (Window, Join, Reassembly, Hold, Pass)}


def name_counters(app: type[App], values: Sequence[int]) -> Counters:
    counters: Counters = dict(zip(app.counter_names, values, strict=False))
    if app is Join:
        names, rest = Join.branch_counter_names, values[len(Join.counter_names) :]
        counters |= {name: list(rest[at :: len(names)]) for at, name in enumerate(names)}
    return counters


def _words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}I", *values)
