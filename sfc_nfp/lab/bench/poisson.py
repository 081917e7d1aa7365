"""Open-loop load: datagrams leave at Poisson times, whether or not the replies keep up.

The sender sleeps between datagrams, since it shares its core with the functions. The kernel stamps
each reply as it arrives, so replies can wait in the socket until the run is over.
"""

import random
import socket
import time
from bisect import bisect_left
from contextlib import suppress
from itertools import accumulate
from statistics import quantiles

from sfc_nfp.lab.bench import clock, signatures
from sfc_nfp.lab.bench.planter import HEADER, MESSAGE_BYTES, echo_request, planter
from sfc_nfp.lab.bench.rig import Progress, Rig
from sfc_nfp.lab.bench.samples import Sample

_SECONDS = 2
_PLANTED_DATAGRAMS = 200
_PLANTED_SEGMENTS = 20
_LAST_REPLY = 0.3
_RATES = [round(1000 * 2 ** (step / 8)) for step in range(63)]
_LONGEST_BACKLOG_US = 50_000
"""Beyond it, rings are hiding an overload that a longer run would turn into loss."""


def measure(rig: Rig, rate: float, seed: int) -> Sample:
    draw = random.Random(seed)
    count = int(rate * _SECONDS)
    offsets = list(accumulate(draw.expovariate(rate) for _ in range(count)))
    messages = [echo_request(sequence) for sequence in range(count)]
    for sequence in range(0, count, max(1, count // _PLANTED_DATAGRAMS)):
        messages[sequence] = echo_request(sequence, signatures.payload(next(rig.udp_sids)))
    between_segments = count // _PLANTED_SEGMENTS

    with planter(rig) as beside, rig.datagrams() as wire:
        clock.stamp_arrivals(wire)
        # The first packet of a flow takes the switch's slow path, which is not what is measured.
        wire.send(echo_request(count))
        time.sleep(0.05)
        sent: list[float] = []
        with clock.exact_sleeps():
            start = time.time()
            for offset, message in zip(offsets, messages, strict=True):
                clock.sleep_until(start + offset)
                sent.append(time.time())
                wire.send(message)
                if len(sent) % between_segments == 0:
                    beside.plant()
        trips, delivered = _replies(wire, sent)
        coverage = beside.finish(delivered)

    if len(trips) < 2:
        raise rig.failure(f"no replies at {rate:.0f} datagrams a second")
    percentiles = quantiles(trips, n=100)
    lateness = [(at - start - offset) * 1e6 for at, offset in zip(sent, offsets, strict=True)]
    values = {
        "p50_us": percentiles[49],
        "p99_us": percentiles[98],
        "per_second": count / (sent[-1] - start),
        "lost": count - len(trips),
        "sent_late_p99_us": quantiles(lateness, n=100)[98],
    }
    return Sample(values, coverage)


def loss_free_rate(rig: Rig, seed: int, progress: Progress) -> float:
    """The highest rate at which every datagram is answered, to within about a tenth."""

    def holds(rate: float) -> bool:
        progress(f"trying {rate:,.0f} datagrams a second")
        # One stall of the machine must not halve the rate, so a failure is tried again.
        trials = (measure(rig, rate, seed).values for _ in range(2))
        return any(
            not each["lost"] and max(each["p99_us"], each["sent_late_p99_us"]) < _LONGEST_BACKLOG_US
            for each in trials
        )

    first_failing = bisect_left(_RATES, True, key=lambda rate: not holds(rate))
    if not first_failing:
        raise rig.failure(f"the chain loses datagrams at {_RATES[0]} a second")
    return _RATES[first_failing - 1]


def _replies(wire: socket.socket, sent: list[float]) -> tuple[list[float], set[int]]:
    """Round trips in microseconds, and the signatures that were echoed."""
    trips: dict[int, float] = {}
    delivered: set[int] = set()
    # Reading takes the core from the functions, so let them finish first.
    time.sleep(_LAST_REPLY)
    wire.setblocking(False)
    with suppress(BlockingIOError):
        while True:
            reply, arrived = clock.receive(wire, MESSAGE_BYTES)
            sequence = HEADER.unpack_from(reply)[0]
            if sequence < len(sent):
                trips[sequence] = (arrived - sent[sequence]) * 1e6
                delivered |= signatures.found_in(reply)
    return list(trips.values()), delivered
