"""A function's service time, from the kernel's stamps on packets as they enter and leave it.

One worker starts on a packet when it has arrived and the one before has left. So in a burst the
gaps between departures are service times, whatever the switch and the sender cost. A packet that
comes alone shows the function's latency, with the time that it takes to wake.
"""

import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle, pairwise
from statistics import fmean, median, pvariance
from typing import NamedTuple

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Protocol
from nfp_analyzer.function import Mode
from sfc_nfp.lab.bench import marks, oneway, services, timing
from sfc_nfp.lab.bench.oneway import Unreachable
from sfc_nfp.lab.bench.planter import MESSAGE_BYTES
from sfc_nfp.lab.lab import Lab

BURST = 48
_BATCHES = 5
"""Each figure is the median over these, so that one stall of the machine cannot set it."""
_ALONE_SHARE = 0.3
_FLOWS = 16
_PATIENCE = 2.0
"""Longer than the longest `latency` that a chain file takes."""
_LEAST_PAUSE = 200e-6
_MARK_EVERY = 64

_Send = Callable[[int], None]
"""Sends so many packets, back to back."""


@dataclass(frozen=True, slots=True)
class Calibration:
    service_rate: float
    variability: float
    latency: float
    hop_cost: float
    """One crossing of the switch, which is what a visit adds to a packet's way."""
    packets: int
    protocol: str


class Passage(NamedTuple):
    """When a packet reached the switch from the port before, the function, and the switch again."""

    offered: float
    entered: float
    left: float


def service_times(burst: Sequence[Passage]) -> list[float]:
    """Of the packets that found the worker busy. The kernel finishes each as it is handed over."""
    pairs = list(pairwise(sorted(burst, key=lambda each: each.left)))
    queued = [each.left - before.left for before, each in pairs if each.entered < before.left]
    if 2 * len(queued) >= len(pairs):
        return queued
    return [each.left - max(each.entered, before.left) for before, each in pairs]


def calibrate(lab: Lab, name: str, seconds: float) -> Calibration:
    """The function alone, so that it gets whole bursts; or in the chain, if it needs the others."""
    if lab.functions[name].function.mode is Mode.TAP:
        raise Unreachable("a tap returns nothing to time")
    failure = Unreachable("its rules let neither UDP nor TCP through to the server")
    for protocol, talk in ((Protocol.UDP, _datagrams), (Protocol.TCP, _segments)):
        try:
            [port] = services.open_ports(lab, protocol, 1)
        except InputError:
            continue
        for only in [[name], list(lab.functions)][: len(lab.functions)]:
            lab.apply(lab.variant(moves=(), only=only))
            try:
                with talk(lab, port) as send, _taps(lab, name, only) as taps:
                    return _measure(_Trial(send, taps), seconds, protocol)
            except Unreachable as error:
                failure = error
    raise failure


class _Trial:
    def __init__(self, send: _Send, taps: Sequence[socket.socket]) -> None:
        self._send, self._taps = send, taps
        self._pauses: dict[int, float] = {}

    def repeat(self, count: int, seconds: float) -> list[list[Passage]]:
        end = time.monotonic() + seconds
        bursts = [self._once(count)]
        while time.monotonic() < end:
            bursts.append(self._once(count))
        return bursts

    def _once(self, count: int) -> list[Passage]:
        """It sleeps through the burst, since it may share the function's core."""
        seen: list[dict[int, float]] = [{} for _ in self._taps]
        offered, entered, left = seen
        pause = self._pauses.get(count, _LEAST_PAUSE)
        with timing.first_in_line():
            self._send(count)
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline and not (offered and offered.keys() <= left.keys()):
            time.sleep(pause)
            for times, tap in zip(seen, self._taps, strict=True):
                times |= marks.seen(tap)
        whole = offered.keys() & entered.keys() & left.keys()
        if not whole:
            raise Unreachable("the packets that enter it cannot be told in those that leave it")
        burst = [Passage(offered[each], entered[each], left[each]) for each in whole]
        took = max(each.left for each in burst) - min(each.offered for each in burst)
        self._pauses[count] = (pause + max(_LEAST_PAUSE, 1.5 * took)) / 2
        return burst


def _measure(trial: _Trial, seconds: float, protocol: Protocol) -> Calibration:
    trial.repeat(BURST, seconds / 20)
    means, variabilities, latencies, packets = [], [], [], 0
    hops: list[float] = []
    for _ in range(_BATCHES):
        bursts = trial.repeat(BURST, seconds * (1 - _ALONE_SHARE) / _BATCHES)
        alone = [each for each, *_ in trial.repeat(1, seconds * _ALONE_SHARE / _BATCHES)]
        times = [each for burst in bursts for each in service_times(burst)]
        if not any(times):
            raise Unreachable("it lets no burst through")
        means.append(fmean(times))
        variabilities.append(pvariance(times) / means[-1] ** 2)
        latencies.append(fmean(each.left - each.entered for each in alone))
        hops += (each.entered - each.offered for each in alone)
        packets += len(times)
    figures = 1 / median(means), median(variabilities), median(latencies), median(hops)
    return Calibration(*figures, packets, protocol.name.lower())


@contextmanager
def _taps(lab: Lab, name: str, line: Sequence[str]) -> Iterator[list[socket.socket]]:
    wired = (each for each in line if lab.functions[each].function.mode is not Mode.TAP)
    outlets = {each: lab.functions[each].cables()[-1].port for each in wired}
    before = [lab.client.namespace.name, *outlets.values()][list(outlets).index(name)]
    ingress, switch = lab.functions[name].cables()[0], lab.vswitch
    with (
        marks.tap(switch.namespace, switch.veth(before)) as offered,
        marks.tap(ingress.namespace, ingress.device) as entered,
        marks.tap(switch.namespace, switch.veth(outlets[name])) as left,
    ):
        yield [offered, entered, left]


@contextmanager
def _datagrams(lab: Lab, port: int) -> Iterator[_Send]:
    with oneway.flows(lab, str(lab.target()), port, [""] * _FLOWS) as over:
        clients = cycle(over.clients)

        def send(count: int) -> None:
            marks.seen(over.server)
            for message in [marks.new()[1].ljust(MESSAGE_BYTES, b".") for _ in range(count)]:
                next(clients).send(message)

        yield send


@contextmanager
def _segments(lab: Lab, port: int) -> Iterator[_Send]:
    with ExitStack() as stack:
        listener, client = (
            stack.enter_context(end.namespace.socket()) for end in (lab.server, lab.client)
        )
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, MESSAGE_BYTES)
        for each in (listener, client):
            each.settimeout(_PATIENCE)

        def send(count: int) -> None:
            with suppress(BlockingIOError):
                while server.recv(1 << 16):
                    pass
            # Segments may be cut anywhere, and each must hold a mark.
            pieces = count * MESSAGE_BYTES // _MARK_EVERY - 1
            client.sendall(b"".join(marks.new()[1].ljust(_MARK_EVERY) for _ in range(pieces)))

        try:
            listener.bind(("", port))
            listener.listen()
            client.bind(("", next(oneway.SOURCE_PORTS)))
            client.connect((str(lab.target()), port))
            server = stack.enter_context(listener.accept()[0])
            server.setblocking(False)
            yield send
        except OSError as error:
            lab.check()
            raise Unreachable(f"no TCP stream gets to {lab.target()}, port {port}") from error
