"""`bench openstack`: networking-sfc's stock driver against ours, on one stack with one host."""

import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import permutations

from nfp_analyzer.function import Interface, Sides
from sfc_nfp.lab.bench import workloads
from sfc_nfp.lab.bench.rig import Progress
from sfc_nfp.lab.bench.samples import Result, Sample, computer
from sfc_nfp.lab.bench.signatures import Coverage
from sfc_nfp.lab.namespace import LabError, require
from sfc_nfp.lab.openstack import edge
from sfc_nfp.lab.openstack.cloud import cloud
from sfc_nfp.lab.openstack.edge import DENIED_PORT, OPEN_PORTS, SERVER, SIGNATURE, Edge
from sfc_nfp.lab.openstack.rest import Resource
from sfc_nfp.lab.openstack.site import HOSTS, NFP, STOCK
from sfc_nfp.lab.openstack.stream import Stream, stream
from sfc_nfp.lab.openstack.tenancy import Appliance, Tenancy

ROUNDS = 3
CHAINS = 50
STEER, UPDATE, LATENCY = "create a chain", "update a chain", "sockperf 2000/s"
MANY, RESYNC = f"create {CHAINS} chains", f"restart the agent with {CHAINS} chains"
SWITCH = f"restart the switch with {CHAINS} chains"

_CHAINS = "sfc/port_chains"
_AGENT, _SWITCH = f"agent@{HOSTS[0]}", f"switch@{HOSTS[0]}"
_ECHO_PORT, _PLANT_PORT = OPEN_PORTS[-1], OPEN_PORTS[-2]
_NATS = 8
_PLANTED = 10
_SOCKPERF_IDLES = 2


def run(rounds: int, seed: int, progress: Progress) -> Result:
    result = Result("openstack", rounds, seed, computer())
    with cloud(progress=progress) as made, Tenancy(made, tidy=False) as tenancy:
        progress("starting the NAT, the firewall and the IDS")
        ids = workloads.snort_rules(seed, drops=False)
        firewall = workloads.firewall_rules(seed)
        chain = edge.write_chain(made.scratch / "edge", firewall, ids)
        built = edge.build(tenancy, chain)
        nats = _nats(built)
        result.machine["ids"] = built.ids.version()
        made.admin.neutron.update("quotas", tenancy.project.id, port_chain=-1, port_pair_group=-1)
        ours = _Trial(built, nats, NFP, result, progress)
        ours.measure()
        ours.restart_switch()
        ours.clear()
        progress("changing to the stock driver")
        made.use_driver(STOCK)
        built.suit_stock_driver()
        _Trial(built, nats, STOCK, result, progress).measure()
        made.check()
    result.figures = _figures(result)
    result.notes.append(f"{STOCK} is the stock driver. It runs after ours, not in turn with it.")
    return result


def _nats(built: Edge) -> list[Appliance]:
    """The edge's own, and more with its rules."""
    first = built.appliances["nat"]
    function, deployment = first.instance.function, first.instance.deployment
    sides = Sides((Interface("lan"),), (Interface("wan"),))
    others = [
        built.tenancy.appliance(replace(function, name=f"nat{number}", sides=sides), deployment)
        for number in range(1, _NATS)
    ]
    built.tenancy.wait_active()
    return [first, *others]


class _Trial:
    def __init__(
        self, built: Edge, nats: list[Appliance], driver: str, result: Result, progress: Progress
    ) -> None:
        self.edge = built
        self.nats = nats
        self.cloud = built.tenancy.cloud
        self.neutron = built.tenancy.project.neutron
        self.driver = driver
        self.result = result
        self.progress = progress

    def measure(self) -> None:
        self._one_chain()
        self.clear()
        self._many_chains()

    def restart_switch(self) -> None:
        with stream(self.edge, OPEN_PORTS[:CHAINS]) as traffic:
            traffic.wait_steered(time.monotonic())
            start = self._begin(SWITCH)
            self.cloud.restart(_SWITCH)
            self._record(SWITCH, traffic, start, traffic.wait_steered(time.monotonic()))

    def clear(self) -> None:
        names = (
            "port_chains",
            "vnf_profiles",
            "flow_classifiers",
            "port_pair_groups",
            "port_pairs",
        )
        for name in names:
            if self.driver == NFP or name != "vnf_profiles":
                for each in self.neutron.list(f"sfc/{name}", "fields=id"):
                    self.neutron.delete(f"sfc/{name}", each["id"])
        with stream(self.edge, OPEN_PORTS[:CHAINS]) as traffic:
            traffic.wait_direct()

    def _one_chain(self) -> None:
        """The paper's. It has no profiles until the round trips are measured."""
        udp, tcp = (self.edge.classifier(protocol=each) for each in ("udp", "tcp"))
        groups = self.edge.groups()
        chain: Resource = {}
        with stream(self.edge, (OPEN_PORTS[0], DENIED_PORT)) as traffic:
            for _ in range(self.result.rounds):
                if chain:
                    self.neutron.delete(_CHAINS, chain["id"])
                traffic.wait_direct()
                start = self._begin(STEER)
                chain = self.edge.chain(groups, udp)
                self._record(STEER, None, start, traffic.wait_steered(start))
            for number in range(self.result.rounds):
                start = self._begin(UPDATE)
                classifiers = [each["id"] for each in (udp, tcp)[: 2 - number % 2]]
                self.neutron.update(_CHAINS, chain["id"], flow_classifiers=classifiers)
                self._record(UPDATE, traffic, start, traffic.wait_steered(time.monotonic()))
        if self.driver == NFP:
            # A NAT that has open connections stays in its function, so the chain is made anew.
            self.neutron.delete(_CHAINS, chain["id"])
            self.edge.add_profiles(groups)
            self.edge.tenancy.wait_for_plan(self.edge.chain(groups, udp))
        self._begin(LATENCY)
        with _timing(self.edge):
            for _ in range(self.result.rounds):
                self.result.record(LATENCY, self.driver, _round_trips(self.edge))

    def _many_chains(self) -> None:
        """Each takes one UDP port through one NAT or two: no two may have the same groups."""
        # Chains that share a group are told apart by their headers as they leave it.
        mapping = {"egress_n_tuple": {"source_ip_prefix": f"{edge.TRANSLATED}/32"}}
        parameters = {"port_pair_group_parameters": {"ppg_n_tuple_mapping": mapping}}
        groups = [self.edge.tenancy.group("nat", each, **parameters) for each in self.nats]
        # The translated address is the first NAT's own, so that one would refuse it as a source.
        pairs = (each for each in permutations(groups, 2) if each[1] is not groups[0])
        paths = iter([*permutations(groups, 1), *pairs])
        ports = OPEN_PORTS[: CHAINS + 1]
        *classifiers, last = (
            self.edge.classifier(
                source_ip_prefix=None,
                protocol="udp",
                destination_port_range_min=port,
                destination_port_range_max=port,
            )
            for port in ports
        )

        def create(classifier: Resource) -> None:
            self.edge.chain(list(next(paths)), classifier, symmetric=False)

        with stream(self.edge, ports[:-1]) as traffic, stream(self.edge, ports[-1:]) as further:
            traffic.wait_direct()
            start = self._begin(MANY)
            for each in classifiers:
                create(each)
            self._record(MANY, None, start, traffic.wait_steered(start))
            # An agent whose flows outlive it has resynchronised only when it takes a change again.
            start = self._begin(RESYNC)
            self.cloud.restart(_AGENT)
            create(last)
            end = max(further.wait_steered(start), traffic.wait_steered(start))
            self._record(RESYNC, traffic, start, end)

    def _begin(self, test: str) -> float:
        self.progress(f"{self.driver}: {test}")
        return time.monotonic()

    def _record(self, test: str, traffic: Stream | None, start: float, end: float) -> None:
        values = {"wall_ms": 1000 * (end - start)}
        if traffic:
            sent = traffic.since(start)
            values["sent"] = len(sent)
            values["bypassed"] = sum(each.bypassed for each in sent)
            values["lost"] = sum(each.lost for each in sent)
        self.result.record(test, self.driver, Sample(values, Coverage()))


@contextmanager
def _timing(built: Edge) -> Iterator[None]:
    """The switch polls without sleeping, and everything else keeps off its core."""
    host, cores = built.client.host, os.sched_getaffinity(0)
    setting = ("set", "Open_vSwitch", ".")
    sleep = host.switch.vsctl("get", *setting[1:], "other_config:pmd-maxsleep").strip()
    others = ",".join(map(str, host.other_cores))
    host.namespace.run("taskset", "-apc", others, str(built.ids.daemon.process.pid))
    host.switch.vsctl(*setting, "other_config:pmd-maxsleep=0")
    os.sched_setaffinity(0, host.other_cores)
    echo = built.server.namespace.spawn(
        *("taskset", "-c", others, require("sockperf"), "server", "--port", str(_ECHO_PORT)),
        log=host.folder / "sockperf-server.log",
    )
    try:
        echo.wait_until(lambda: built.server.namespace.run("ss", "-Hlun", f"sport = :{_ECHO_PORT}"))
        yield
    finally:
        echo.stop()
        os.sched_setaffinity(0, cores)
        host.switch.vsctl(*setting, f"other_config:pmd-maxsleep={sleep}")


def _round_trips(built: Edge) -> Sample:
    host = built.client.host
    built.ids.clear_alerts()
    client = built.client.namespace.spawn(
        *("taskset", "-c", ",".join(map(str, host.other_cores)), "sockperf", "ping-pong"),
        *("--ip", SERVER, "--port", str(_ECHO_PORT), "--msg-size", "256"),
        *("--mps", "2000", "--time", "1", "--full-rtt"),
        log=host.folder / "sockperf.log",
    )
    time.sleep(_SOCKPERF_IDLES)
    with built.server.namespace.socket(kind=socket.SOCK_DGRAM) as sink:
        sink.bind((SERVER, _PLANT_PORT))
        for _ in range(_PLANTED):
            time.sleep(1 / _PLANTED)
            with built.client.namespace.socket(kind=socket.SOCK_DGRAM) as planter:
                planter.sendto(SIGNATURE, (SERVER, _PLANT_PORT))
        client.process.wait(60)
    found = dict(re.findall(r"percentile (50|99)\.0+ = *([\d.]+)", client.output()))
    if not found:
        raise LabError("measuring failed: no round trip came back through the chain")
    deadline = time.monotonic() + 2
    while len(built.ids.alerts()) < _PLANTED and time.monotonic() < deadline:
        time.sleep(0.05)
    matched = len({each.source_port for each in built.ids.alerts()})
    values = {f"p{name}_us": float(found[name]) for name in ("50", "99")}
    return Sample(values, Coverage(planted=_PLANTED, matched=matched))


def _figures(result: Result) -> dict[str, float]:
    def ours(name: str, *tests: str) -> int:
        return int(sum(sum(result.series[test, NFP].rounds()[name]) for test in tests))

    times = {"steer_gain": STEER, "fifty_chains_gain": MANY, "resync_gain": RESYNC}
    return {name: result.ratio(test, "wall_ms", STOCK, NFP) for name, test in times.items()} | {
        "end_to_end_gain": result.ratio(LATENCY, "p50_us", STOCK, NFP),
        "ids_coverage": min(result.series[LATENCY, NFP].shares()),
        "bypassed": ours("bypassed", UPDATE, RESYNC),
        "lost": ours("lost", UPDATE, RESYNC),
        "switch_restart_bypassed": ours("bypassed", SWITCH),
    }
