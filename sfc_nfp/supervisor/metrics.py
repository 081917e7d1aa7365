"""The supervisor's Prometheus metrics. The switch's counters are read when they are scraped."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from nfp_analyzer.errors import InputError
from sfc_nfp.shadow import process as shadow
from sfc_nfp.supervisor.supervisor import Supervisor
from sfc_nfp.switch import bridge
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.status import status

LOOPBACK = "127.0.0.1"

_INSTANCE = ("chain", "function", "instance_name")
_OWNER = ("chain", "owner", "function", "direction")
_GAUGES = {
    "switch_up": ("Whether the switch answers.", ()),
    "chain_active": ("Whether the switch holds the chain's whole program.", ("chain",)),
    "problems": ("Reloads, refreshes and repairs that are failing.", ("chain",)),
    "instance_up": ("Whether the instance is healthy.", _INSTANCE),
    "instance_probed": ("Whether it answers probes. If not, its link alone decides.", _INSTANCE),
    "bypassed": ("Whether traffic goes past the function.", ("chain", "function")),
    "lease_seconds": ("How long its refreshed rules still hold.", ("chain", "function")),
    "owner_dropped": ("An owner's packets that entered a function and have not left.", _OWNER),
    "module": (
        "A counter or level of a function inside the switch.",
        ("chain", "function", "name"),
    ),
    "app": ("A counter or level of one of the plug-in's apps.", ("chain", "app", "name", "branch")),
}
_COUNTERS = {
    "events": ("What the supervisor has done or met.", ("chain", "kind")),
    "detected_packets": (
        "Packets that a function inside the switch has detected.",
        ("chain", "function"),
    ),
    "shadow_packets": ("Packets of a chain in shadow.", ("chain", "counter")),
    "owner_in_packets": ("An owner's packets that reached a function.", _OWNER),
    "owner_out_packets": ("An owner's packets that left a function.", _OWNER),
    "entered_packets": ("Packets that entered the chain.", ("chain",)),
    "function_packets": ("Packets, by what became of them.", ("chain", "function", "counter")),
}

_Sample = tuple[str, tuple[str, ...], float]


class _Collector(Collector):
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def collect(self) -> Iterator[Metric]:
        families: dict[str, GaugeMetricFamily | CounterMetricFamily] = {
            name: kind(f"sfc_nfp_{name}", text, labels=labels)
            for kind, table in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS))
            for name, (text, labels) in table.items()
        }
        for name, labels, value in self._samples():
            families[name].add_metric(labels, value)
        yield from families.values()

    def _samples(self) -> Iterator[_Sample]:
        supervisor = self._supervisor
        yield "switch_up", (), supervisor.connected
        yield from (("events", key, count) for key, count in supervisor.events.counts().items())
        for name, report in supervisor.report().items():
            yield "problems", (name,), len(report["problems"])
        for each in supervisor.verdicts:
            yield "instance_up", each[:3], not each.down
            yield "instance_probed", each[:3], each.probed
        with suppress(InputError):
            if supervisor.connected:
                yield from _switch(supervisor.switch)


def _switch(switch: Switch) -> Iterator[_Sample]:
    for chain in status(switch):
        yield from _chain(chain)
    for name, record in bridge.read(switch).records.items():
        report = shadow.report(switch, record) or {}
        for counter in report.keys() & {"compared", "disagreements"}:
            yield "shadow_packets", (name, counter), report[counter]


def _chain(chain: dict[str, Any]) -> Iterator[_Sample]:
    name = chain["name"]
    yield "chain_active", (name,), chain["state"] == "active"
    yield "entered_packets", (name,), chain["entered"]
    for function in chain["functions"]:
        which = name, function["name"]
        yield "bypassed", which, function["bypassed"]
        if function["lease_s"] is not None:
            yield "lease_seconds", which, function["lease_s"]
        for counter, packets in function["packets"].items():
            yield "function_packets", (*which, counter), packets
        if counters := function.get("counters"):
            yield "detected_packets", which, counters["detected"]
            yield from (("module", (*which, key), value) for key, value in counters.items())
    for row in chain.get("owners", ()):
        labels = name, *(row[key] for key in _OWNER[1:])
        for key, metric in (("in", "in_packets"), ("out", "out_packets"), ("dropped", "dropped")):
            if row[key] is not None:
                yield f"owner_{metric}", labels, row[key]
    for app, counters in chain["apps"].items():
        for counter, value in counters.items():
            for branch, each in enumerate(value) if isinstance(value, list) else [("", value)]:
                yield "app", (name, app, counter, str(branch)), each


@contextmanager
def serve(supervisor: Supervisor, port: int) -> Iterator[int]:
    """Gives the port, which is a free one if `port` is 0."""
    registry = CollectorRegistry()
    registry.register(_Collector(supervisor))
    try:
        server, _ = start_http_server(port, LOOPBACK, registry)
    except OSError as error:
        cause = f"cannot serve metrics on {LOOPBACK}:{port}: {error.strerror}; set metrics_port"
        raise InputError(cause) from error
    with server:
        try:
            yield server.server_port
        finally:
            server.shutdown()
