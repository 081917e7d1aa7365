"""Creates, reads and destroys app instances in a running switch, through OpenFlow alone."""

import os
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import IntEnum

from nfp_analyzer.errors import InputError
from sfc_nfp.plugin import apps
from sfc_nfp.plugin.apps import PORT, App, Counters
from sfc_nfp.plugin.channel import Channel
from sfc_nfp.switch.client import Switch

PROTOCOL = 2
TIMEOUT = 5.0
_HELLO_TIMEOUT = 1.5
_RETRY = 0.05
# dataplane/src/control.c: MACs, tag, type; then the fields in the order that `_ask` packs them.
_ETHERNET = struct.Struct("!6s6sHHH")
_MESSAGE = struct.Struct("<BBBBIHHHH")
_SHORTEST_FRAME = 64


class PluginError(InputError):
    """The plug-in did not answer, or refused."""


class _Operation(IntEnum):
    HELLO = 1
    CREATE = 2
    DESTROY = 3
    READ = 4
    OPEN = 5


_OK, _NONE, _BUSY = 0, 1, 2
_REFUSALS = {
    3: "it does not understand the request",
    4: "a parameter is out of range",
    5: "another instance owns those gates",
    6: "it is out of memory",
    7: f"it speaks another version than {PROTOCOL}; run `sfc-nfp plugin install`",
    8: f"{PORT} must have n_rxq=1",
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


class Control:
    """Made by `connect`. Every request is idempotent, so a lost one is simply sent again."""

    def __init__(self, channel: Channel, port: int, timeout: float) -> None:
        self.mac = b"\x02" + os.urandom(5)
        self._channel = channel
        self._port = port
        self._timeout = timeout
        self._serial = 0

    def hello(self) -> None:
        self._ask(_Operation.HELLO)

    def create(self, app: App) -> None:
        """An equal instance keeps its state. A different one on the same gates is an error."""
        self._ask(_Operation.CREATE, app.base, app.code, app.parameters())

    def destroy(self, base: int) -> None:
        """What the instance holds is dropped. It is no error if there is none."""
        self._ask(_Operation.DESTROY, base)

    def open(self, base: int) -> None:
        """Let a hold's packets go. It is empty once its `held` counter is 0."""
        instance = self._ask(_Operation.OPEN, base)
        if not instance or instance.kind != apps.Hold.kind:
            raise PluginError(f"the plug-in has no hold at gate {base}")

    def instances(self) -> list[Instance]:
        found: list[Instance] = []
        while instance := self._ask(_Operation.READ, found[-1].base + 1 if found else 0):
            found.append(instance)
        return found

    def counters(self, base: int) -> Counters | None:
        instance = self._ask(_Operation.READ, base)
        return instance.counters if instance and instance.base == base else None

    def _ask(
        self, operation: _Operation, base: int = 0, code: int = 0, parameters: bytes = b""
    ) -> Instance | None:
        self._serial += 1
        frame = _ETHERNET.pack(self.mac, self.mac, 0x8100, apps.CONTROL, apps.MARKER_ETH_TYPE)
        frame += _MESSAGE.pack(
            PROTOCOL, operation, _OK, code, self._serial, base, 0, len(parameters), 0
        )
        answer = self._exchange((frame + parameters).ljust(_SHORTEST_FRAME, b"\0"))
        _, _, status, code, _, base, gates, size, count = _MESSAGE.unpack_from(answer)
        if status in _REFUSALS:
            action = operation.name.lower()
            raise PluginError(f"the plug-in refused {action} at gate {base}: {_REFUSALS[status]}")
        if operation not in (_Operation.READ, _Operation.OPEN) or status == _NONE:
            return None
        parameters, *values = struct.unpack_from(f"<{size}s{count}Q", answer, _MESSAGE.size)
        app = apps.APPS[code]
        return Instance(app.kind, base, gates, parameters, apps.name_counters(app, values))

    def _exchange(self, frame: bytes) -> bytes:
        deadline = time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            self._channel.packet_out(self._port, frame)
            for reply in self._channel.packets_in(_RETRY):
                answer = reply[_ETHERNET.size :]
                if reply.startswith(self.mac) and len(answer) >= _MESSAGE.size:
                    _, _, status, _, serial, *_ = _MESSAGE.unpack_from(answer)
                    if serial == self._serial and status != _BUSY:
                        return answer
        raise PluginError(f"the plug-in does not answer on {PORT}; run `sfc-nfp plugin install`")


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


def offload_obstacle(switch: Switch) -> str | None:
    """netdev_send_prepare_packet() drops such packets before the plug-in could see them."""
    key = "other_config:userspace-tso-enable"
    if switch.vsctl("--if-exists", "get", "Open_vSwitch", ".", key).strip('"\n').lower() != "true":
        return None
    return (
        "userspace-tso-enable is on, and Open vSwitch drops packets that need segmentation "
        "or a checksum on their way to a ring port"
    )


def obstacle(switch: Switch, port: int | None = None) -> str | None:
    """Why programs for this switch must do without the plug-in, or None if they can use it."""
    if offload := offload_obstacle(switch):
        return offload
    try:
        with connect(switch, _HELLO_TIMEOUT, port=port) as control:
            control.hello()
    except PluginError as error:
        return error.cause
    return None
