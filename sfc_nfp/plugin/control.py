"""Creates, reads and destroys app instances in a running switch, through OpenFlow alone."""

import os
import struct
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

from nfp_analyzer.errors import InputError
from sfc_nfp.plugin import apps
from sfc_nfp.plugin.apps import PORT, App, Counters, Pass
from sfc_nfp.plugin.channel import Channel
from sfc_nfp.switch.client import Switch

PROTOCOL = 3
TIMEOUT = 5.0
_HELLO_TIMEOUT = 1.5
_RETRY = 0.05
_LONGEST_JOB = 120.0
"""For as long as the plug-in says that it is busy: a module may compile its patterns."""
_IN_FLIGHT = 64
"""The plug-in's MAX_JOBS. The switch queues 100 packet-ins for a connection."""
# dataplane/src/control.c: MACs, tag, type; then the fields in the order that `_send` packs them.
_ETHERNET = struct.Struct("!6s6sHHH")
_MESSAGE = struct.Struct("<BBBBIHHHH")
_QUESTION = struct.Struct("<QI4x")
_SHORTEST_FRAME = 64
_SCRIPT_PIECE = 1024
OFFLOAD_COUNTERS = (
    *("segment_mtu", "segmented", "segments", "checksummed"),
    *("malformed", "no_buffer", "queue_full"),
)


class PluginError(InputError):
    """The plug-in did not answer, or refused."""


class Operation(IntEnum):
    HELLO = 1
    CREATE = 2
    DESTROY = 3
    READ = 4
    OPEN = 5
    LOAD = 6
    WRITE = 7
    INSPECT = 8
    ALERTS = 9
    PULL = 10
    PUSH = 11


_OK, _NONE, _BUSY = 0, 1, 2
_REFUSALS = {
    3: "it does not understand the request; if it is older, install it and restart the switch",
    4: "a parameter is out of range",
    5: "another instance owns those gates",
    6: "it is out of memory",
    7: f"it speaks another version than {PROTOCOL}; run `sfc-nfp plugin install`",
    8: f"{PORT} must have n_rxq=1",
    13: "the module does not take that",
    14: "the module has no state to push or pull",
}
_LOAD_REFUSALS = {
    6: "it needs more memory than `memory_mib`, or than the host has",
    9: "the operator has not allowed it; on the switch's host, run `sfc-nfp plugin allow {}`",
    10: "others than root and the switch's user could change it, its folder or the allowed list",
    11: "the switch's host has no {}.so",
    12: "it is no module of this version, or needs a library that is missing",
    13: "it refuses these parameters",
}


@dataclass(frozen=True, slots=True)
class Instance:
    kind: str
    base: int
    gate_count: int
    parameters: bytes
    counters: Counters

    def runs(self, app: App) -> bool:
        return (self.kind, self.base, self.parameters) == (app.kind, app.base, app.parameters())


class Request(NamedTuple):
    operation: Operation
    base: int = 0
    code: int = 0
    parameters: bytes = b""


def question(operation: Operation, base: int, step: int, at: int = 0, more: bytes = b"") -> Request:
    """A request about a pass."""
    return Request(operation, base, Pass.code, _QUESTION.pack(at, step) + more)


class Answer(NamedTuple):
    status: int
    code: int
    serial: int
    base: int
    gate_count: int
    parameters: bytes
    counters: bytes

    @property
    def missing(self) -> bool:
        return self.status == _NONE

    @property
    def values(self) -> list[int]:
        return [value for (value,) in struct.iter_unpack("<Q", self.counters)]

    def instance(self) -> Instance:
        app = apps.APPS[self.code]
        counters = apps.name_counters(app, self.values)
        return Instance(app.kind, self.base, self.gate_count, self.parameters, counters)


class Control:
    """Made by `connect`. Every request is idempotent, so a lost one is simply sent again."""

    def __init__(self, channel: Channel, port: int, timeout: float) -> None:
        self.mac = b"\x02" + os.urandom(5)
        self._channel = channel
        self._port = port
        self._timeout = timeout
        self._serial = 0

    def hello(self) -> None:
        self.ask([Request(Operation.HELLO)])

    def offload_counters(self) -> dict[str, int]:
        """What became of the packets that asked for offloads, on the whole switch."""
        [answer] = self.ask([Request(Operation.HELLO)])
        return dict(zip(OFFLOAD_COUNTERS, answer.values, strict=True))

    def create(self, app: App) -> None:
        """An equal instance keeps its state. A different one on the same gates is an error."""
        self.create_all([app])

    def create_all(self, wanted: Iterable[App]) -> None:
        """After an error, any of them may exist."""
        made = list(wanted)
        answers = self.ask(
            [Request(Operation.CREATE, a.base, a.code, a.parameters()) for a in made]
        )
        found = zip(made, answers, strict=True)
        self._load([a for a, it in found if isinstance(a, Pass) and not any(it.values[:1])])

    def _load(self, empty: Sequence[Pass]) -> None:
        self.ask(
            [
                question(Operation.WRITE, each.base, 0, at, each.script[at : at + _SCRIPT_PIECE])
                for each in empty
                for at in range(0, len(each.script), _SCRIPT_PIECE)
            ]
        )
        answers = self._exchange([Request(Operation.LOAD, each.base) for each in empty])
        for each, answer in zip(empty, answers, strict=True):
            if answer.status != _OK:
                step = each.steps[answer.gate_count]
                cause = _LOAD_REFUSALS.get(answer.status) or _REFUSALS.get(
                    answer.status, "it is gone"
                )
                raise PluginError(
                    f"function {step.label.function} of chain {step.label.chain} cannot load the "
                    f"module {step.code.module}: {cause.format(step.code.module)}"
                )

    def destroy(self, *bases: int) -> None:
        """What an instance holds is dropped. It is no error if there is none."""
        self.ask([Request(Operation.DESTROY, base) for base in bases])

    def open(self, base: int) -> None:
        """Let a hold's packets go. It is empty once its `held` counter is 0."""
        [answer] = self.ask([Request(Operation.OPEN, base)])
        if answer.code != apps.Hold.code:
            raise PluginError(f"the plug-in has no hold at gate {base}")

    def forget_fragments(self, bases: Iterable[int]) -> None:
        """Drop the incomplete datagrams of those instances. None may be a hold."""
        self.ask([Request(Operation.OPEN, base) for base in bases])

    def instances(self, bases: Iterable[int] | None = None) -> list[Instance]:
        """All of them, or those that there are at these bases."""
        if bases is not None:
            reads = [Request(Operation.READ, base) for base in bases]
            answers = zip(reads, self.ask(reads), strict=True)
            return [
                each.instance() for read, each in answers if each.code and each.base == read.base
            ]
        found: list[Instance] = []
        while True:
            [answer] = self.ask([Request(Operation.READ, found[-1].base + 1 if found else 0)])
            if answer.status == _NONE:
                return found
            found.append(answer.instance())

    def counters(self, base: int) -> Counters | None:
        return next((instance.counters for instance in self.instances([base])), None)

    def ask(self, requests: Sequence[Request]) -> list[Answer]:
        """A refusal is raised only once nothing is under way, so that the caller can undo all."""
        answers = self._exchange(requests)
        for request, answer in zip(requests, answers, strict=True):
            if cause := _REFUSALS.get(answer.status):
                action = request.operation.name.lower()
                raise PluginError(f"the plug-in refused {action} at gate {request.base}: {cause}")
        return answers

    def _exchange(self, requests: Sequence[Request]) -> list[Answer]:
        serials = range(self._serial, self._serial + len(requests))
        self._serial = serials.stop
        unsent = zip(serials, requests, strict=True)
        waiting: dict[int, Request] = {}
        answers: dict[int, Answer] = {}
        heard = answered = time.monotonic()
        while len(answers) < len(requests):
            if time.monotonic() > min(heard + self._timeout, answered + _LONGEST_JOB):
                advice = "run `sfc-nfp plugin install`"
                raise PluginError(f"the plug-in does not answer on {PORT}; {advice}")
            self._send(waiting.items())
            waiting |= self._send(islice(unsent, _IN_FLIGHT - len(waiting)))
            for answer in self._answers():
                heard = time.monotonic()
                if answer.status != _BUSY and answer.serial in waiting:
                    del waiting[answer.serial]
                    answers[answer.serial] = answer
                    answered = heard
                    waiting |= self._send(islice(unsent, 1))
                    if not waiting:
                        break
        return [answers[serial] for serial in serials]

    def _send(self, numbered: Iterable[tuple[int, Request]]) -> dict[int, Request]:
        sent = dict(numbered)
        for serial, (operation, base, code, parameters) in sent.items():
            frame = _ETHERNET.pack(self.mac, self.mac, 0x8100, apps.CONTROL, apps.MARKER_ETH_TYPE)
            frame += _MESSAGE.pack(
                PROTOCOL, operation, _OK, code, serial, base, 0, len(parameters), 0
            )
            self._channel.packet_out(self._port, (frame + parameters).ljust(_SHORTEST_FRAME, b"\0"))
        return sent

    def _answers(self) -> Iterator[Answer]:
        for reply in self._channel.packets_in(_RETRY):
            body = reply[_ETHERNET.size :]
            if reply.startswith(self.mac) and len(body) >= _MESSAGE.size:
                _, _, status, code, serial, base, gates, size, count = _MESSAGE.unpack_from(body)
                rest = body[_MESSAGE.size :]
                yield Answer(
                    status, code, serial, base, gates, rest[:size], rest[size:][: 8 * count]
                )


@contextmanager
def connect(
    switch: Switch, timeout: float = TIMEOUT, *, port: int | None = None
) -> Iterator[Control]:
    """Without `apps.control_flow` in table 0, a flow of its own stands in while it is open.

    `port` is the ring's OpenFlow number, which saves listing the bridge's ports.
    """
    try:
        with ExitStack() as stack:
            channel = Channel(switch.rundir / f"{switch.bridge}.mgmt", switch.timeout)
            stack.callback(channel.close)
            port = port or channel.port_number(PORT)
            if port is None:
                advice = "run `sfc-nfp plugin install`"
                raise PluginError(f"{switch.bridge} has no port {PORT}; {advice}")
            control = Control(channel, port, timeout)
            gate = apps.OUTPUT | apps.CONTROL
            if not channel.brings_back(port, apps.vlan_tci(gate)):
                own = f"table=0,{apps.receive(gate, port)},dl_src={control.mac.hex(':')}"
                switch.ofctl("add-flow", f"{own},priority=65535,idle_timeout=30,actions=controller")
                stack.callback(switch.ofctl, "del-flows", own)
            yield control
    except OSError as error:
        raise PluginError(f"cannot reach the plug-in on {switch.bridge}: {error}") from error


def tso_enabled(switch: Switch) -> bool:
    key = "other_config:userspace-tso-enable"
    setting = switch.vsctl("--if-exists", "get", "Open_vSwitch", ".", key)
    return setting.strip('"\n').lower() == "true"


def obstacle(switch: Switch, port: int | None = None, least_mtu: int | None = None) -> str | None:
    """Why programs for this switch must do without the plug-in, or None if they can use it.

    `least_mtu` is that of the chain's smallest port.
    """
    try:
        with connect(switch, _HELLO_TIMEOUT, port=port) as control:
            segment_mtu = control.offload_counters()["segment_mtu"]
    except PluginError as error:
        return error.cause
    # netdev_send_prepare_packet() would drop such packets before the plug-in could see them.
    if not segment_mtu and tso_enabled(switch):
        return (
            f"userspace-tso-enable is on, and {PORT} does not take packets that need segmentation; "
            "run `sfc-nfp plugin install`"
        )
    if least_mtu and segment_mtu > least_mtu:
        return (
            f"TSO packets would be cut to {segment_mtu} bytes, and a port's MTU is {least_mtu}; "
            f"give the chain's ports one MTU and run `sfc-nfp plugin install --mtu {least_mtu}`"
        )
    return None
