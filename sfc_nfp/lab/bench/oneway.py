"""Poisson traffic from the client's hosts to the server, timed one way.

No program answers or reads while it runs, so the only queues are the chain's.
"""

import random
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle
from statistics import fmean, quantiles

from sfc_nfp.lab.bench import clock, marks, services, signatures, timing
from sfc_nfp.lab.bench.planter import MESSAGE_BYTES
from sfc_nfp.lab.bench.samples import Sample
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.namespace import LabError

# A connection stays with whoever holds its state, so none is reused under another program.
SOURCE_PORTS = cycle(services.SOURCE_PORTS)
_SIDS = cycle(signatures.UDP_SIDS)
_PLANTED = 100
_TRIES, _PATIENCE = 5, 0.4
_STALL = 0.002
"""A sender that is later than this was stopped. It starts afresh, and sends no backlog."""
_QUIET = 0.1
_LAST_ARRIVAL = 1.0
"""Seconds without a new datagram, after which the rest count as lost."""


class Unreachable(LabError):
    """The measuring traffic does not get through."""


@dataclass(frozen=True, slots=True)
class Flows:
    lab: Lab
    clients: Sequence[socket.socket]
    server: socket.socket


@contextmanager
def flows(lab: Lab, target: str, port: int, hosts: Sequence[str] = ("",)) -> Iterator[Flows]:
    """A UDP flow from each of the client's addresses. Each is answered once, to establish it."""
    with ExitStack() as stack:
        server = stack.enter_context(lab.server.namespace.socket(kind=socket.SOCK_DGRAM))
        marks.record(server).bind(("", port))
        clients = []
        for host in hosts:
            clients.append(stack.enter_context(lab.client.namespace.socket(kind=socket.SOCK_DGRAM)))
            clients[-1].bind((host, next(SOURCE_PORTS)))
            clients[-1].connect((target, port))
            if not any(_answered(clients[-1], server) for _ in range(_TRIES)):
                lab.check()
                raise Unreachable(f"no datagram gets from the client to {target}, port {port}")
        # The first packet of an established flow takes the switch's slow path again.
        for client in clients:
            client.send(b"warm")
        time.sleep(_QUIET)
        yield Flows(lab, clients, server)


def measure(over: Flows, rate: float, seconds: float, seed: int, *, plant: bool = True) -> Sample:
    """Each datagram comes from a host drawn at random, so each host is a Poisson source too."""
    draw = random.Random(seed)
    count = max(2, round(rate * seconds))
    planted = range(0, count, max(1, count // _PLANTED)) if plant else range(0)
    sids = {index: next(_SIDS) for index in planted}
    numbers, schedule = [], []
    for index in range(count):
        number, message = marks.new()
        message += signatures.payload(sids[index]) if index in sids else b""
        send = draw.choice(over.clients).send
        numbers.append(number)
        schedule.append((draw.expovariate(rate), send, message.ljust(MESSAGE_BYTES, b".")))

    sent: list[float] = []
    with clock.exact_sleeps(), timing.first_in_line():
        due = time.time()
        for gap, send, message in schedule:
            due += gap
            clock.sleep_until(due)
            sent.append(now := time.time())
            send(message)
            if now - due > _STALL:
                due = now
    arrived: dict[int, float] = {}
    deadline = time.monotonic() + _LAST_ARRIVAL
    while not arrived.keys() >= {*numbers} and time.monotonic() < deadline:
        time.sleep(_QUIET)
        if more := marks.seen(over.server):
            arrived, deadline = arrived | more, time.monotonic() + _LAST_ARRIVAL

    delays = [(arrived[n] - at) * 1e6 for n, at in zip(numbers, sent, strict=True) if n in arrived]
    if len(delays) < 2:
        over.lab.check()
        raise Unreachable(f"nothing arrived at {rate:.0f} datagrams a second")
    percentiles = quantiles(delays, n=100)
    values = {
        "mean_us": fmean(delays),
        "p50_us": percentiles[49],
        "p99_us": percentiles[98],
        "per_second": (count - 1) / (sent[-1] - sent[0]),
        "sent": count,
        "lost": count - len(delays),
    }
    delivered = (sid for index, sid in sids.items() if numbers[index] in arrived)
    coverage = signatures.count_matches(over.lab, delivered, [over.server.getsockname()[1]])
    over.lab.clear_alerts()
    return Sample(values, coverage)


def _answered(client: socket.socket, server: socket.socket) -> bool:
    _, greeting = marks.new()
    client.settimeout(_PATIENCE)
    server.settimeout(_PATIENCE)
    with suppress(OSError):
        client.send(greeting)
        while (heard := server.recvfrom(MESSAGE_BYTES))[0] != greeting:
            pass
        server.sendto(*heard)
        client.recv(MESSAGE_BYTES)
        client.settimeout(None)
        return True
    return False
