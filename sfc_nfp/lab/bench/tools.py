"""Measurements by sockperf, qperf and iperf3, with signatures planted while they run."""

import json
import re
import time

from nfp_analyzer.fields import Protocol
from sfc_nfp.lab.bench import services
from sfc_nfp.lab.bench.planter import MESSAGE_BYTES, planter
from sfc_nfp.lab.bench.rig import TIMEOUT, Rig
from sfc_nfp.lab.bench.samples import Sample
from sfc_nfp.lab.bench.signatures import Coverage

_SECONDS = 1
_PLANT_EVERY = 0.1
"""Seldom enough to leave the 99th percentile of 2,000 round trips a second alone."""
_SOCKPERF_IDLES = 2


def sockperf(rig: Rig, rate: int | None) -> Sample:
    """UDP round trips, one at a time, at up to `rate` a second."""
    text, coverage = _run(
        rig,
        *("sockperf", "ping-pong", "--ip", rig.target, "--port", str(rig.echo_port)),
        *("--client_port", str(next(rig.source_ports)), "--msg-size", str(MESSAGE_BYTES)),
        *("--mps", str(rate or "max"), "--time", str(_SECONDS), "--full-rtt"),
        idles=_SOCKPERF_IDLES,
    )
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


def _run(rig: Rig, *command: str, idles: float = 0) -> tuple[str, Coverage]:
    """Run a client, which sends nothing for its first `idles` seconds."""
    log = rig.lab.vswitch.folder / f"{command[0]}.log"
    with planter(rig) as beside:
        client = rig.lab.client.namespace.spawn(*rig.pinned(*command), log=log, name=command[0])
        deadline = time.monotonic() + idles + _SECONDS + TIMEOUT
        time.sleep(idles + _PLANT_EVERY)
        while client.process.poll() is None:
            if time.monotonic() > deadline:
                raise rig.failure(f"{command[0]} did not end")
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
