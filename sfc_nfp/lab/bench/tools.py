"""Measurements by sockperf, qperf and iperf3, with signatures planted while they run."""

import json
import re
import signal
import time
from itertools import count

from nfp_analyzer.fields import Protocol
from sfc_nfp.chain import Chain
from sfc_nfp.lab.bench import services
from sfc_nfp.lab.bench.planter import MESSAGE_BYTES, Planter, planter
from sfc_nfp.lab.bench.rig import TIMEOUT, Rig
from sfc_nfp.lab.bench.samples import Sample
from sfc_nfp.lab.bench.signatures import Coverage
from sfc_nfp.lab.namespace import Daemon

_SECONDS = 1
_PLANT_EVERY = 0.1
"""Seldom enough to leave the 99th percentile of 2,000 round trips a second alone."""
_SOCKPERF_IDLES = 2
_RUNS = count()


class Sockperf:
    """One run of UDP round trips through a variant, one at a time, at up to `rate` a second.

    A client sleeps for 2 s before it sends. So it is started early and stopped while it sleeps.
    """

    def __init__(self, rig: Rig, chain: Chain, rate: int | None) -> None:
        self._rig = rig
        self._client = _start(
            rig,
            *("sockperf", "ping-pong", "--ip", rig.target_of(chain), "--port", str(rig.echo_port)),
            *("--client_port", str(next(rig.source_ports)), "--msg-size", str(MESSAGE_BYTES)),
            *("--mps", str(rate or "max"), "--time", str(_SECONDS), "--full-rtt"),
        )
        self._client.wait_until(lambda: "Warmup stage" in self._client.output())
        self._client.process.send_signal(signal.SIGSTOP)
        self._wakes = time.monotonic() + _SOCKPERF_IDLES

    def measure(self) -> Sample:
        rig = self._rig
        time.sleep(max(0, self._wakes - time.monotonic()))
        with planter(rig) as beside:
            self._client.process.send_signal(signal.SIGCONT)
            text, coverage = _attend(rig, self._client, beside)
        valid = r"\[Valid Duration\] RunTime="
        values = {
            "p50_us": _number(rig, r"percentile 50\.0+ = *([\d.]+)", text),
            "p99_us": _number(rig, r"percentile 99\.0+ = *([\d.]+)", text),
            "per_second": _number(rig, valid + r".*ReceivedMessages=(\d+)", text)
            / _number(rig, valid + r"([\d.]+)", text),
        }
        return Sample(values, coverage)


class Qperf:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._control = services.open_ports(rig.lab, Protocol.TCP, 2)[-1]
        self._data = services.open_ports(rig.lab, Protocol.UDP, 2)[-1]
        rig.serve(self._control, "qperf", "--listen_port", str(self._control))

    def measure(self) -> Sample:
        """The mean of back-to-back UDP round trips. qperf itself prints half of it."""
        text, coverage = _run(
            self._rig,
            *("qperf", self._rig.target, "--listen_port", str(self._control)),
            *("--ip_port", str(self._data), "--msg_size", str(MESSAGE_BYTES)),
            *("--time", str(_SECONDS), "--unify_units", "--precision", "5", "udp_lat"),
        )
        one_way_ns = _number(self._rig, r"latency += +([\d.]+) ns", text)
        return Sample({"mean_us": 2 * one_way_ns / 1000}, coverage)


class Iperf:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._port = services.open_ports(rig.lab, Protocol.TCP, 3)[-1]
        rig.serve(self._port, "iperf3", "--server", "--port", str(self._port))

    def measure(self) -> Sample:
        """One TCP stream, as the server received it."""
        text, coverage = _run(
            self._rig,
            *("iperf3", "--client", self._rig.target, "--port", str(self._port)),
            *("--time", str(_SECONDS), "--json"),
        )
        report = json.loads(text)
        if "error" in report:
            raise self._rig.failure(f"iperf3: {report['error']}")
        bits = report["end"]["sum_received"]["bits_per_second"]
        return Sample({"mbit_s": bits / 1e6}, coverage)


def _run(rig: Rig, *command: str) -> tuple[str, Coverage]:
    with planter(rig) as beside:
        return _attend(rig, _start(rig, *command), beside)


def _start(rig: Rig, *command: str) -> Daemon:
    log = rig.lab.vswitch.folder / f"{command[0]}-{next(_RUNS)}.log"
    return rig.lab.client.namespace.spawn(*rig.pinned(*command), log=log, name=command[0])


def _attend(rig: Rig, client: Daemon, beside: Planter) -> tuple[str, Coverage]:
    deadline = time.monotonic() + _SECONDS + TIMEOUT
    time.sleep(_PLANT_EVERY)
    while client.process.poll() is None:
        if time.monotonic() > deadline:
            raise rig.failure(f"{client.name} did not end")
        beside.plant()
        time.sleep(_PLANT_EVERY)
    if client.process.returncode:
        client.check()
    return client.output(), beside.finish()


def _number(rig: Rig, pattern: str, text: str) -> float:
    found = re.search(pattern, text)
    if not found:
        raise rig.failure(" | ".join(text.strip().splitlines()[-2:]))
    return float(found[1])
