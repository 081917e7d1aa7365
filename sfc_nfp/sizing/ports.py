"""Gives a running switch's ports their queues, and the switch its poll-mode threads.

Open vSwitch stops a port to change its queues, and removes one that then fails to start. It also
gives a port fewer queues than it was asked for, with no error. So each change is read back, and
undone unless it took effect.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sfc_nfp.plugin.apps import PORT
from sfc_nfp.sizing import cores
from sfc_nfp.sizing.needs import NOVA_QUEUE, Queues, for_nova
from sfc_nfp.switch.client import Switch

DESCRIPTORS = (64, 4096)
"""The least that NICs commonly take, and the most that Open vSwitch does."""
MASK = "pmd-cpu-mask"

_BEFORE_3_2 = {
    "configured_rxq_descriptors": "n_rxq_desc",
    "configured_txq_descriptors": "n_txq_desc",
}
_QUEUE_LINE = re.compile(r"^  port: (.*?) +queue-id:", re.MULTILINE)
_PORT_LINE = re.compile(r"^    (\S.*) \d+/\d+: \(\w+(?:: (.*))?\)$", re.MULTILINE)
_AF_PACKET = "net_af_packet"
"""It deals packets to all its `qpairs`, whether or not they are polled, and sizes its own rings.
It closes its sockets when it is stopped, and then reports a port that is up but cannot send."""
_AF_XDP = "net_af_xdp"


@dataclass(frozen=True, slots=True)
class Port:
    kind: str
    running: Mapping[str, str]
    """What the datapath reports, by the options' names. Empty if the port is down."""
    options: Mapping[str, str]
    status: Mapping[str, str]

    @property
    def driver(self) -> str:
        return self.status.get("driver_name", "")

    def value(self, option: str) -> int:
        return int(self.running.get(option, 0))


@dataclass(frozen=True, slots=True)
class Step:
    """A change to one port, or with no port, to the whole switch."""

    port: str | None
    settings: Mapping[str, int | str]
    before: Mapping[str, str]
    """The database's values. A setting that is not here was at its default."""

    def __str__(self) -> str:
        settings = " ".join(f"{key}={value}" for key, value in self.settings.items())
        return f"{self.port or 'the switch'}: {settings}"


@dataclass(frozen=True, slots=True)
class Tuning:
    steps: tuple[Step, ...]
    notes: tuple[str, ...]
    """What the switch cannot be given."""


def propose(
    switch: Switch, wanted: Mapping[str, Queues], core_budget: int, *, shrink: bool = False
) -> Tuning:
    """Without `shrink` no port loses a queue or a descriptor, as other traffic may need them."""
    ports, root = _read(switch)
    steps, notes, polled = [], [], {}
    for name, queues in wanted.items():
        port = ports.get(name)
        if name == PORT:
            continue
        if port is None or not port.running:
            notes.append(f"{name} is not up, and was not sized")
        elif port.driver == _AF_XDP:
            notes.append(f"{name} is an af_xdp port, which may not start again, and was not sized")
        elif port.kind == "dpdk":
            settings = _settings(port, queues, shrink)
            polled[name] = settings["n_rxq"]
            notes += (f"{name} {text}" for text in _limits(port, queues, settings))
            if changed := {key: each for key, each in settings.items() if each != port.value(key)}:
                steps.append(Step(name, changed, port.options))
        elif port.kind.startswith("dpdkvhostuser"):
            polled[name] = queues.count
            if queues.count > port.value("n_rxq") or queues.ring > NOVA_QUEUE[0]:
                notes.append(f"{name} gets its queues from its guest: {_nova(queues)}")
        elif queues.count > 1:
            notes.append(f"{name} is not a DPDK port, so it cannot have {queues.count} queues")
    if not polled:
        return Tuning(tuple(steps), tuple(notes))

    present = _polling(switch)
    useful = max(polled.values())
    count = min(useful if shrink else max(useful, len(present)), core_budget or len(present))
    nodes = {max(0, int(ports[name].status.get("numa_id", 0))) for name in polled}
    chosen = cores.place(count, present, nodes, cores.topology()) if core_budget else present
    if chosen != present and any(port.driver == _AF_XDP for port in ports.values()):
        notes.append(f"{MASK}={cores.mask(chosen)} would stop the switch's af_xdp ports for good")
    elif chosen != present:
        steps.insert(0, Step(None, {MASK: cores.mask(chosen)}, root))
    if len(chosen) < useful:
        limit = "the machine's cores allow" if len(chosen) < count else "core_budget allows"
        notes.append(f"{useful} queues could use {useful} poll-mode threads; {limit} {len(chosen)}")
    return Tuning(tuple(steps), tuple(notes))


def carry_out(switch: Switch, steps: tuple[Step, ...]) -> dict[str, str]:
    """Returns the steps that were undone, each with the reason."""
    undone = {}
    for step in steps:
        up = {name for name, port in _read(switch)[0].items() if port.running}
        try:
            _write(switch, step, step.settings)
            fault = _fault(switch, step, up)
        except BaseException:
            _write(switch, step, step.before)
            raise
        if fault:
            _write(switch, step, step.before)
            undone[str(step)] = fault
    return undone


def _settings(port: Port, queues: Queues, shrink: bool) -> dict[str, int]:
    most = int(port.status.get("max_rx_queues", 1))
    if port.driver == _AF_PACKET:
        return {"n_rxq": most}
    count = min(queues.count, most)
    # Fewer queues than were wanted must hold as many packets between them.
    ring = 1 << (queues.ring * queues.count // count - 1).bit_length()
    ring = min(max(ring, DESCRIPTORS[0]), DESCRIPTORS[1])
    settings = {"n_rxq": count, "n_rxq_desc": ring, "n_txq_desc": ring}
    return {key: each if shrink else max(each, port.value(key)) for key, each in settings.items()}


def _limits(port: Port, queues: Queues, settings: Mapping[str, int]) -> Iterator[str]:
    kernel = port.driver == _AF_PACKET
    if settings["n_rxq"] < queues.count:
        remedy = "; `qpairs` in its dpdk-devargs sets that" * kernel
        yield f"needs {queues.count} queues and takes {settings['n_rxq']}{remedy}"
    if kernel:
        given = re.search(r"framecnt=(\d+)", port.options.get("dpdk-devargs", ""))
        if queues.ring > (int(given[1]) if given else 512):
            yield f"needs framecnt={queues.ring} in its dpdk-devargs"
    elif queues.ring > DESCRIPTORS[1]:
        yield f"needs a ring of {queues.ring} and takes {DESCRIPTORS[1]}"


def _nova(queues: Queues) -> str:
    settings = for_nova(queues)
    ring = settings["rx_queue_size"] or NOVA_QUEUE[1]
    words = f"set rx_queue_size={ring} and tx_queue_size={ring} in Nova's [libvirt] group"
    if queues.count > 1:
        words += f", and use a flavor with hw:vif_multiqueue_enabled=true and {queues.count} vCPUs"
    return words + f" (it needs a ring of {queues.ring})" * (queues.ring > NOVA_QUEUE[1])


def _read(switch: Switch) -> tuple[dict[str, Port], dict[str, str]]:
    """Every port of the switch, and the switch's `other_config`."""
    listing = switch.vsctl(
        *("--format=json", "--", "--columns=name,type,options,status", "list", "Interface"),
        *("--", "--columns=other_config", "list", "Open_vSwitch"),
    )
    interfaces, [[root]] = (json.loads(line)["data"] for line in listing.splitlines())
    # From 3.3, dpif/show gives only the number of queues that was asked for.
    queues = Counter(_QUEUE_LINE.findall(_threads(switch)))
    running = {
        name: {
            **{_BEFORE_3_2.get(k, k): v for k, v in re.findall(r"([\w-]+)=([^,]*)", settings)},
            "n_rxq": str(queues[name]),
        }
        for name, settings in _PORT_LINE.findall(switch.appctl("dpif/show"))
    }
    ports = {
        name: Port(kind, running.get(name, {}), dict(options[1]), dict(status[1]))
        for name, kind, options, status in interfaces
    }
    return ports, dict(root[1])


def _threads(switch: Switch) -> str:
    """Nothing, on a switch that has only the kernel's datapath."""
    if "netdev@" not in switch.appctl("dpif/dump-dps"):
        return ""
    return switch.appctl("dpif-netdev/pmd-rxq-show", "ovs-netdev")


def _polling(switch: Switch) -> frozenset[int]:
    threads = _threads(switch)
    return frozenset(map(int, re.findall(r"^pmd thread .* core_id (\d+):", threads, re.MULTILINE)))


def _write(switch: Switch, step: Step, values: Mapping[str, int | str]) -> None:
    row = ("Interface", step.port) if step.port else ("Open_vSwitch", ".")
    column = "options" if step.port else "other_config"
    words: list[str] = []
    for key in step.settings:
        if key in values:
            words += ["--", "set", *row, f"{column}:{key}={json.dumps(str(values[key]))}"]
        else:
            words += ["--", "remove", *row, column, key]
    stopped = [
        name
        for name, port in _read(switch)[0].items()
        if port.driver == _AF_PACKET and port.running and step.port in (None, name)
    ]
    switch.vsctl(*words)
    for name in stopped:
        _reopen(switch, name)


def _reopen(switch: Switch, name: str) -> None:
    """Make the switch close a device and open it again, under the number that flows know it by."""
    row = ("Interface", name)
    number, requested = switch.vsctl("get", *row, "ofport", "ofport_request").split()
    pinned = [f"ofport_request={number}"] if int(number) > 0 else []
    try:
        switch.vsctl("set", *row, "type=dpdk-reopening", *pinned)
    finally:
        switch.vsctl("set", *row, "type=dpdk")
        switch.vsctl("set", *row, f"ofport_request={requested}")


def _fault(switch: Switch, step: Step, up: set[str]) -> str | None:
    ports = _read(switch)[0]
    if stopped := sorted(name for name in up & ports.keys() if not ports[name].running):
        return f"{', '.join(stopped)} did not start again"
    if step.port is None:
        polling = cores.mask(_polling(switch))
        return None if polling == step.settings[MASK] else f"it then polled on {polling}"
    taken = {key: ports[step.port].value(key) for key in step.settings}
    return None if taken == step.settings else f"it took {Step(step.port, taken, {})}"
