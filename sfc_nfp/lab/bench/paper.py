"""`bench paper`: Figure 3 of the SFC-NFP paper, the latency of NAT, firewall and IDS by hosts.

The paper does not say what a host sends. Here all hosts send alike, and 250 of them offer 80 % of
the rate that the serial chain with DPDK carries without loss, as `bench latency` does.
"""

import signal
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from ipaddress import IPv4Address
from itertools import islice

from nfp_analyzer.fields import Protocol
from sfc_nfp import chart
from sfc_nfp.chain import Chain
from sfc_nfp.lab import network
from sfc_nfp.lab.bench import oneway, services, signatures, timing, ways, workloads
from sfc_nfp.lab.bench.calibration import calibrate
from sfc_nfp.lab.bench.predicted import Model
from sfc_nfp.lab.bench.rig import HOST, Progress
from sfc_nfp.lab.bench.samples import Result, Sample, in_turn, machine
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.lifetime import scratch_folder
from sfc_nfp.lab.wiring import CLIENT, END_DEVICE, SERVER

ROUNDS = 3
HOSTS = (50, 100, 150, 200, 250)
SECONDS = 1.0
RATES = [round(2000 * 2 ** (step / 8)) for step in range(63)]
KERNEL, SERIAL, PLAN = "serial without DPDK", "serial with DPDK", "plan"

_LOAD = 0.8
_FIRST_HOST = IPv4Address("10.1.0.2")
_CORES = (2, 4, 8)
"""The paper's. Half are taken to poll, so each function has half as many workers."""
_LONGEST_BACKLOG_US = 50_000
"""Beyond it, rings are hiding an overload that a longer run would turn into loss."""
_KEPT_UP = 0.9

_Run = Callable[[int, float, int], Sample]
"""Takes the number of hosts, their rate together, and a seed."""


def run(rounds: int, seed: int, progress: Progress) -> Result:
    result = Result("paper", rounds, seed)
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        chain = signatures.add_rules(workloads.nat_firewall_ids(folder, seed), folder)
        lab = stack.enter_context(timing.timing_lab(chain, progress))
        result.machine = machine(lab)
        measure = _hosts(lab)
        chains = {SERIAL: lab.serial(), PLAN: ways.authoritative(lab)}
        models = _models(lab, chains, progress)

        lab.apply(chains[SERIAL])
        per_host = _LOAD * _loss_free_rate(measure, seed, progress) / max(HOSTS)
        programs = {KERNEL: partial(_bridged, lab)}
        programs |= {way: partial(_applied, lab, each) for way, each in chains.items()}
        for number in range(rounds):
            for way in in_turn(programs, number):
                progress(f"round {number + 1} of {rounds}: {way}")
                with programs[way]():
                    for hosts in HOSTS:
                        sample = measure(hosts, hosts * per_host, seed + number)
                        result.record(_test(hosts), way, sample)
        lab.check()

    busiest = _test(max(HOSTS))
    result.figures = {
        "paper_gain": result.ratio(busiest, "mean_us", SERIAL, PLAN),
        "paper_gain_p50": result.ratio(busiest, "p50_us", SERIAL, PLAN),
        "baseline_gain": result.ratio(busiest, "mean_us", KERNEL, PLAN),
        "ids_coverage": min(x for each in result.series.values() for x in each.shares()),
        "packets_per_host": per_host,
    }
    for hosts in HOSTS:
        for cores in _CORES:
            for way, model in models.items():
                if predicted := model.at(hosts * per_host, cores // 2, exponential=True):
                    result.record(_test(hosts), _modelled(way, cores), predicted)
    result.notes += [
        f"{max(HOSTS)} hosts offer {_LOAD:.0%} of the loss-free rate of the chain, {SERIAL}.",
        "Without DPDK, kernel bridges stand in for Open vSwitch's kernel datapath.",
        "In the plan the NAT and the firewall are authoritative. The lab runs one poll-mode thread "
        "and one IDS worker; rows marked M/M/c come from the model.",
    ]
    return result


def plot(result: Result) -> chart.Chart:
    def points(way: str) -> dict[float, float]:
        found = {hosts: result.series.get((_test(hosts), way)) for hosts in HOSTS}
        return {hosts: each.median("mean_us") for hosts, each in found.items() if each}

    colours = {SERIAL: chart.SERIAL, PLAN: chart.PLAN, KERNEL: chart.THIRD}
    measured = [chart.Line(way, points(way), each, measured=True) for way, each in colours.items()]
    panels = []
    for cores in _CORES:
        lines = [
            chart.Line(f"{way}, M/M/c", points(_modelled(way, cores)), colours[way], dashed=True)
            for way in (SERIAL, PLAN)
        ]
        if cores == min(_CORES):
            panels.append(chart.Panel(f"{cores} cores: measured, and the model", measured + lines))
        else:
            panels.append(chart.Panel(f"{cores} cores: the model only", lines))
    title = (
        f"NAT → firewall → IDS, {result.figures['packets_per_host']:.0f} packets a second from "
        f"each host; lowest IDS coverage {int(100 * result.figures['ids_coverage'])} %"
    )
    return chart.Chart(title, "client hosts", "mean µs, one way", panels)


def _test(hosts: int) -> str:
    return f"{hosts} hosts"


def _modelled(way: str, cores: int) -> str:
    return f"{way}, M/M/c for {cores} cores"


def _hosts(lab: Lab) -> _Run:
    """Gives the client an address for each host."""
    addresses = [str(_FIRST_HOST + number) for number in range(max(HOSTS))]
    lab.client.namespace.ip(f"address replace {each}/32 dev {END_DEVICE}" for each in addresses)
    [port] = services.open_ports(lab, Protocol.UDP, 1)

    def measure(hosts: int, rate: float, seed: int) -> Sample:
        with oneway.flows(lab, str(lab.target()), port, addresses[:hosts]) as over:
            return oneway.measure(over, rate, SECONDS, seed)

    return measure


def _models(lab: Lab, chains: Mapping[str, Chain], progress: Progress) -> dict[str, Model]:
    progress("calibrating")
    measured = {name: calibrate(lab, name, SECONDS) for name in lab.functions}
    lab.apply(ways.bare(lab))
    [port] = services.open_ports(lab, Protocol.UDP, 1)
    with oneway.flows(lab, str(lab.server.address()), port) as over:
        bare = oneway.measure(over, RATES[0], SECONDS / 2, 0, plant=False).values["p50_us"]
    return {way: Model(chain, measured, bare) for way, chain in chains.items()}


def _loss_free_rate(measure: _Run, seed: int, progress: Progress) -> float:
    """To within about a tenth. One stall of the machine must not halve it, so it tries twice."""

    def fails(rate: float) -> bool:
        progress(f"trying {rate:,.0f} datagrams a second")
        return all(
            each["lost"]
            or each["p99_us"] > _LONGEST_BACKLOG_US
            or each["per_second"] < _KEPT_UP * rate
            for each in (measure(max(HOSTS), rate, seed).values for _ in range(2))
        )

    return RATES[max(0, bisect_left(RATES, True, lo=1, key=fails) - 1)]


@contextmanager
def _applied(lab: Lab, chain: Chain) -> Iterator[None]:
    lab.apply(chain, host=HOST)
    yield


@contextmanager
def _bridged(lab: Lab) -> Iterator[None]:
    """Kernel bridges in place of the switch, which stops and leaves its core to them."""
    lab.apply(lab.serial())
    lab.switch.ofctl("del-flows")
    lab.vswitch.drop_cached_flows()
    inner = (cable.port for each in lab.functions.values() for cable in each.cables())
    devices = iter([lab.vswitch.veth(port) for port in (CLIENT, *inner, SERVER)])
    namespace, switch = lab.vswitch.namespace, lab.vswitch.daemon.process
    with ExitStack() as undo:
        switch.send_signal(signal.SIGSTOP)
        undo.callback(switch.send_signal, signal.SIGCONT)
        while pair := tuple(islice(devices, 2)):
            network.make_wire(namespace, f"br-{pair[0]}", pair)
            undo.callback(namespace.ip, [f"link delete br-{pair[0]}"])
        # The kernel carries a packet on the core that sent it.
        undo.enter_context(timing.on_cores(lab.vswitch.poll_cores))
        yield
