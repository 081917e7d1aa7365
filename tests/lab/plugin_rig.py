"""A real switch with the plug-in, hand-written flows, and raw sockets at the ends of its ports."""

import ctypes
import os
import re
import select
import socket
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address
from pathlib import Path

import dpkt

from sfc_nfp.lab.namespace import Namespace
from sfc_nfp.lab.vswitch import Cable, SwitchOptions, VSwitch, vswitch
from sfc_nfp.plugin import apps, control
from sfc_nfp.plugin.apps import App, Counters

LEFT_MAC, RIGHT_MAC = "02:00:00:00:00:01", "02:00:00:00:00:02"
QUIET = 0.15
"""Seconds without a frame after which none is expected."""
PATIENCE = 10.0

_ALL_TYPES, _SOL_PACKET, _AUXDATA, _IGNORE_OUTGOING, _RCVBUFFORCE = 3, 263, 8, 23, 33
_VLAN_VALID = 0x10
_PTRACE_SEIZE, _PTRACE_INTERRUPT, _PTRACE_DETACH, _ANY_THREAD = 0x4206, 0x4207, 17, 0x40000000


def mac(text: str) -> bytes:
    return bytes.fromhex(text.replace(":", ""))


def frame(
    payload: bytes = b"x" * 32,
    *,
    source: str = "10.0.0.1",
    destination: str = "10.0.1.1",
    ports: tuple[int, int] = (4000, 80),
    tcp: bool = False,
    flags: int = dpkt.tcp.TH_ACK,
    label: int = 0,
    ttl: int = 64,
    macs: tuple[str, str] = (LEFT_MAC, RIGHT_MAC),
) -> bytes:
    """`label` is the IP ID or the flow label."""
    if tcp:
        l4 = dpkt.tcp.TCP(sport=ports[0], dport=ports[1], flags=flags, data=payload)
    else:
        l4 = dpkt.udp.UDP(sport=ports[0], dport=ports[1], ulen=8 + len(payload), data=payload)
    protocol = socket.IPPROTO_TCP if tcp else socket.IPPROTO_UDP
    ends = {"src": ip_address(source).packed, "dst": ip_address(destination).packed}
    if ":" in source:
        l3 = dpkt.ip6.IP6(**ends, nxt=protocol, hlim=ttl, plen=len(l4), data=l4)
        l3.flow = label
    else:
        l3 = dpkt.ip.IP(**ends, p=protocol, ttl=ttl, id=label, data=l4)
    return mac(macs[1]) + mac(macs[0]) + (b"\x86\xdd" if ":" in source else b"\x08\0") + bytes(l3)


def tagged(plain: bytes, tci: int) -> bytes:
    return plain[:12] + struct.pack("!HH", 0x8100, tci) + plain[12:]


def numbered(count: int, start: int = 0, **fields: object) -> list[bytes]:
    return [frame(b"%032d" % number, **fields) for number in range(start, start + count)]


class Wire:
    """The far end of a switch port."""

    def __init__(self, namespace: Namespace, device: str) -> None:
        self.socket = namespace.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self.socket.setsockopt(socket.SOL_SOCKET, _RCVBUFFORCE, 1 << 26)
        self.socket.setsockopt(_SOL_PACKET, _AUXDATA, 1)
        self.socket.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
        self.socket.bind((device, _ALL_TYPES))

    def send(self, frames: Sequence[bytes]) -> None:
        for each in frames:
            self.socket.send(each)

    def take(self, count: int) -> list[bytes]:
        """Exactly that many frames."""
        frames = []
        while len(frames) < count:
            assert self._ready(PATIENCE), f"only {len(frames)} of {count} frames came"
            frames.append(self._read())
        return frames

    def drain(self, quiet: float = QUIET) -> list[bytes]:
        frames = []
        while self._ready(quiet):
            frames.append(self._read())
        return frames

    def _ready(self, seconds: float) -> bool:
        return bool(select.select([self.socket], [], [], seconds)[0])

    def _read(self) -> bytes:
        data, [(_, _, auxiliary)], _, _ = self.socket.recvmsg(65536, 64)
        status, tci = struct.unpack_from("I12xH", auxiliary)
        return tagged(data, tci) if status & _VLAN_VALID else data


class Rig:
    def __init__(self, running: VSwitch, stack: ExitStack) -> None:
        self.running = running
        self.switch = running.switch
        self.wires: dict[str, Wire] = {}
        self._stack = stack
        self._ends = self.namespace("ends")

    def namespace(self, name: str) -> Namespace:
        made = self._stack.enter_context(Namespace(name))
        made.sysctl({"ipv6/conf/default/disable_ipv6": 1})
        return made

    def add_wires(self, *names: str) -> None:
        self.running.connect(Cable(name, self._ends, name) for name in names)
        for name in names:
            self.wires[name] = Wire(self._ends, name)
            self._stack.callback(self.wires[name].socket.close)

    def feed(self, port: str, gate: int, match: str = "") -> str:
        flow = f"in_port={self.running.ofport(port)},actions={apps.send(gate, self.ring)}"
        return f"{match},{flow}" if match else flow

    def deliver(self, gate: int, port: str) -> str:
        return f"{apps.receive(gate, self.ring)},actions=pop_vlan,{self.running.ofport(port)}"

    @property
    def ring(self) -> int:
        return self.running.ofport(apps.PORT)

    def program(self, app: App | None, flows: Sequence[str]) -> None:
        """Start afresh, with these flows and a new instance."""
        text = "\n".join((apps.control_flow(self.ring), *flows))
        self.switch.ofctl("replace-flows", "-", stdin=text)
        self.running.drop_cached_flows()
        with control.connect(self.switch) as plugin:
            for old in plugin.instances():
                plugin.destroy(old.base)
            if app:
                plugin.create(app)
        for wire in self.wires.values():
            wire.drain(0)

    @contextmanager
    def ring_stalled(self) -> Iterator[None]:
        """Stop the thread that polls the ring, as a busy host's scheduler may."""
        core = next(core for core, ports in self.polled().items() if apps.PORT in ports)
        names = Path(f"/proc/{self.running.daemon.process.pid}/task").glob("*/comm")
        [name] = [each for each in names if each.read_text().startswith(f"pmd-c{core:02}/")]
        thread, ptrace = int(name.parent.name), ctypes.CDLL(None).ptrace
        assert ptrace(_PTRACE_SEIZE, thread, None, None) == 0
        try:
            ptrace(_PTRACE_INTERRUPT, thread, None, None)
            os.waitpid(thread, _ANY_THREAD)
            yield
        finally:
            ptrace(_PTRACE_DETACH, thread, None, None)

    def polled(self) -> dict[int, list[str]]:
        """The ports of each core."""
        threads = self.switch.appctl("dpif-netdev/pmd-rxq-show").split("core_id ")[1:]
        return {int(each.split(":")[0]): re.findall(r"port: (\S+)", each) for each in threads}

    def counters(self, app: App, until: Callable[[Counters], object] = bool) -> Counters:
        deadline = time.monotonic() + PATIENCE
        with control.connect(self.switch) as plugin:
            while not until(counters := plugin.counters(app.base)):
                assert time.monotonic() < deadline, counters
                time.sleep(0.01)
        return counters


@contextmanager
def rig_with(*wires: str, threads: int = 1, mtu: int = 1500) -> Iterator[Rig]:
    options = SwitchOptions(plugin=True, threads=threads, mtu=mtu)
    with vswitch(options) as running, ExitStack() as stack:
        made = Rig(running, stack)
        made.add_wires(*wires)
        yield made
