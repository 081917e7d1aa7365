"""`bench openstack`: networking-sfc's stock driver against ours, on one stack with one host.

Neutron runs one driver at a time, so changes are timed under the stock driver and then under ours.
Round trips need only flows: the stock driver's are put back beside ours, and the two take turns.
"""

import os
import re
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import count, groupby, permutations
from typing import NamedTuple

from nfp_analyzer.function import Interface, Sides
from sfc_nfp.lab.bench import workloads
from sfc_nfp.lab.bench.rig import Progress
from sfc_nfp.lab.bench.samples import Result, Sample, computer, in_turn
from sfc_nfp.lab.bench.signatures import Coverage
from sfc_nfp.lab.namespace import LabError, require
from sfc_nfp.lab.openstack import edge
from sfc_nfp.lab.openstack.cloud import Cloud, cloud, eventually
from sfc_nfp.lab.openstack.edge import DENIED_PORT, OPEN_PORTS, SERVER, SIGNATURE, TRANSLATED, Edge
from sfc_nfp.lab.openstack.rest import Resource
from sfc_nfp.lab.openstack.site import HOSTS, NFP, STOCK, Options
from sfc_nfp.lab.openstack.stream import Stream, stream
from sfc_nfp.lab.openstack.tenancy import Tenancy
from sfc_nfp.switch.client import Switch

ROUNDS = 3
CHAINS = 50
STEER, UPDATE, LATENCY = "create a chain", "update a chain", "sockperf 2000/s"
MANY, RESYNC = "create many chains", "restart the agent with many chains"
SWITCH = "restart the switch with many chains"

_CHAINS = "sfc/port_chains"
_AGENT, _SWITCH = f"agent@{HOSTS[0]}", f"switch@{HOSTS[0]}"
_ECHO_PORT, _PLANT_PORT = OPEN_PORTS[-1], OPEN_PORTS[-2]
_PLANTED = 10
_SOCKPERF_IDLES = 2
_PAST_OUR_HOOKS = "cookie=0x5fcb,priority=65002,reg13=0,{},actions={}"
_AS_IF_SEEN = "set_field:1->reg13,set_field:1->reg14,resubmit(,0)"


def run(rounds: int, seed: int, progress: Progress) -> Result:
    with cloud(Options(driver=STOCK), progress) as made:
        return measure(made, rounds, seed, progress, CHAINS)


def measure(made: Cloud, rounds: int, seed: int, progress: Progress, chains: int) -> Result:
    """On a stack that runs the stock driver. It is left running ours, with the chains in place."""
    result = Result("openstack", rounds, seed, computer())
    with Tenancy(made, tidy=False) as tenancy:
        progress("starting the NAT, the firewall and the IDS")
        rules = workloads.firewall_rules(seed), workloads.snort_rules(seed, drops=False)
        built = edge.build(tenancy, edge.write_chain(made.scratch / "edge", *rules))
        result.machine["ids"] = built.ids.version()
        trial = _Trial(built, chains, result, progress)
        with _suiting_stock_driver(built):
            chain = trial.one_chain()
        stock = _StockFlows.of(built.client.host.integration)
        trial.delete([chain])
        many = trial.many_chains()
        progress("changing to our driver")
        made.use_driver(NFP)
        trial.driver = NFP
        _StockFlows.of(built.client.host.integration).remove()
        trial.delete(many)
        # The stock driver's rounds, too, began with no work left over.
        links = "--bare", "--columns=name", "find", "Port", "external_ids:sfc-nfp=true"
        eventually(lambda: not built.client.host.switch.vsctl(*links), "the chains' links to go")
        trial.round_trips(trial.one_chain(), stock)
        trial.many_chains()
        trial.restart_switch()
        made.check()
    result.figures = _figures(result)
    result.notes.append(
        f"{STOCK} is the stock driver. Only the round trips take turns; many is {chains}."
    )
    return result


class _StockFlows(NamedTuple):
    switch: Switch
    cookie: str
    flows: list[str]
    groups: list[str]

    @staticmethod
    def of(switch: Switch) -> _StockFlows:
        [cookie] = {*re.findall(r"cookie=0x\w+", switch.ofctl("dump-flows", "table=0,mpls"))}
        flows = switch.ofctl("dump-flows", f"{cookie}/-1", "--no-stats").splitlines()
        groups = re.findall(r"group_id=.*", switch.ofctl("dump-groups"))
        return _StockFlows(switch, cookie, flows, groups)

    def remove(self) -> None:
        self.switch.bundle([f"flow delete {self.cookie}/-1", "group delete group_id=all"])

    @contextmanager
    def in_charge(self, built: Edge) -> Iterator[None]:
        """Our agent runs on, and its probes pass, but no IP packet meets its hooks."""
        past = [_PAST_OUR_HOOKS.format(each, _AS_IF_SEEN) for each in ("ip", "mpls")]
        groups = (f"group add {each}" for each in self.groups)
        self.switch.bundle([*groups, *(f"flow add {each}" for each in (*self.flows, *past))])
        with _suiting_stock_driver(built):
            yield
        self.remove()
        self.switch.bundle([f"flow delete {_PAST_OUR_HOOKS.partition(',')[0]}/-1"])


@contextmanager
def _suiting_stock_driver(built: Edge) -> Iterator[None]:
    built.suit_stock_driver()
    yield
    built.appliances["ids"].instance.namespace.run("nft", "flush", "ruleset", "netdev")


class _Trial:
    """Both drivers get the same groups and classifiers."""

    def __init__(self, built: Edge, chains: int, result: Result, progress: Progress) -> None:
        self.edge, self.result, self.progress = built, result, progress
        self.cloud, self.neutron = built.tenancy.cloud, built.tenancy.project.neutron
        self.driver = STOCK
        unlimited = dict.fromkeys(("port_chain", "port_pair_group"), -1)
        self.cloud.admin.neutron.update("quotas", built.tenancy.project.id, **unlimited)
        self.groups = built.groups()
        self.paths = self._paths(chains + 1)
        self.ports = OPEN_PORTS[: chains + 1]
        self.classifiers: list[Resource] = []
        self.udp, self.tcp = (built.classifier(protocol=each) for each in ("udp", "tcp"))

    def _paths(self, number: int) -> list[list[Resource]]:
        """Through one NAT or two, since no two chains may have the same groups."""
        first, tenancy = self.edge.appliances["nat"].instance, self.edge.tenancy
        function = replace(first.function, sides=Sides((Interface("lan"),), (Interface("wan"),)))
        more = next(n for n in count(1) if 1 + n + n * n >= number)
        nats = [
            tenancy.appliance(replace(function, name=f"nat{each}"), first.deployment)
            for each in range(more)
        ]
        tenancy.wait_active()
        # Chains that share a group are told apart by their headers as they leave it.
        mapping = {"egress_n_tuple": {"source_ip_prefix": f"{TRANSLATED}/32"}}
        parameters = {"port_pair_group_parameters": {"ppg_n_tuple_mapping": mapping}}
        groups = [self.groups[0], *(tenancy.group("nat", each, **parameters) for each in nats)]
        # The translated address is the first NAT's own, so that one would refuse it as a source.
        pairs = ([*each] for each in permutations(groups, 2) if each[1] is not groups[0])
        return [*([each] for each in groups), *pairs][:number]

    def delete(self, chains: list[Resource]) -> None:
        for each in chains:
            self.neutron.delete(_CHAINS, each["id"])

    def one_chain(self) -> Resource:
        """The paper's, with no profiles."""
        chains: list[Resource] = []
        with stream(self.edge, (OPEN_PORTS[0], DENIED_PORT)) as traffic:
            for _ in range(self.result.rounds):
                self.delete(chains)
                traffic.wait_direct()
                start = self._begin(STEER)
                chains = [self.edge.chain(self.groups, self.udp)]
                self._record(STEER, None, start, traffic.wait_steered(start))
            for number in range(self.result.rounds):
                start = self._begin(UPDATE)
                classifiers = [each["id"] for each in (self.udp, self.tcp)[: 2 - number % 2]]
                self.neutron.update(_CHAINS, chains[0]["id"], flow_classifiers=classifiers)
                self._record(UPDATE, traffic, start, traffic.wait_steered(time.monotonic()))
        return chains[0]

    def round_trips(self, chain: Resource, stock: _StockFlows) -> None:
        """It deletes the chain."""
        profiles = self.edge.add_profiles(self.groups)
        self.neutron.update("sfc/port_chain_plans", chain["id"], move_nat=True)
        self.edge.tenancy.wait_for_plan(chain)

        ways = dict.fromkeys((STOCK, NFP))
        turns = [name for number in range(self.result.rounds) for name in in_turn(ways, number)]
        with _timing(self.edge):
            # Taken out and put back at once, the stock driver's flows pass nothing for seconds.
            for name, its in groupby(turns):
                with stock.in_charge(self.edge) if name == STOCK else nullcontext():
                    for _ in its:
                        self.progress(f"{name}: {LATENCY}")
                        self.result.record(LATENCY, name, _round_trips(self.edge))
        self.delete([chain])
        for each in profiles:
            self.cloud.admin.neutron.delete("sfc/vnf_profiles", each["id"])

    def many_chains(self) -> list[Resource]:
        """Each takes one UDP port. The last is created while the agent is away."""
        # A one-way chain of routers does not use its destination port. With the server's, these
        # classifiers could not exist beside the paper's.
        unused = self.edge.appliances["ids"].ports[0]["id"]
        self.classifiers = self.classifiers or [
            self.edge.classifier(
                logical_destination_port=unused,
                source_ip_prefix=None,
                protocol="udp",
                destination_port_range_min=port,
                destination_port_range_max=port,
            )
            for port in self.ports
        ]
        *first, last = zip(self.paths, self.classifiers, strict=True)
        with (
            stream(self.edge, self.ports[:-1]) as traffic,
            stream(self.edge, self.ports[-1:]) as further,
            ThreadPoolExecutor(1) as beside,
        ):
            traffic.wait_direct()
            start = self._begin(MANY)
            chains = [self.edge.chain(*each, symmetric=False) for each in first]
            self._record(MANY, None, start, traffic.wait_steered(start))
            # An agent whose flows outlive it has resynchronised only when it takes a change again.
            start = self._begin(RESYNC)
            self.cloud.stop(_AGENT)
            starting = beside.submit(self._start_agent)
            chains.append(self.edge.chain(*last, symmetric=False))
            first_pass_ms = 1000 * (starting.result() - start)
            end = max(further.wait_steered(start), traffic.wait_steered(start))
            self._record(RESYNC, traffic, start, end, first_pass_ms=first_pass_ms)
        return chains

    def _start_agent(self) -> float:
        self.cloud.start(_AGENT)
        return time.monotonic()

    def restart_switch(self) -> None:
        with stream(self.edge, self.ports) as traffic:
            traffic.wait_steered(time.monotonic())
            start = self._begin(SWITCH)
            self.cloud.restart(_SWITCH)
            self._record(SWITCH, traffic, start, traffic.wait_steered(time.monotonic()))

    def _begin(self, test: str) -> float:
        self.progress(f"{self.driver}: {test}")
        return time.monotonic()

    def _record(
        self, test: str, traffic: Stream | None, start: float, end: float, **more: float
    ) -> None:
        values = {"wall_ms": 1000 * (end - start), **more}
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
    eventually(lambda: built.seen_from(_PLANT_PORT) == TRANSLATED, "traffic to take the chain")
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
