"""`demo`: a chain's plan is faster than the serial chain, and still drops and still alerts."""

import select
import socket
from dataclasses import dataclass

from nfp_analyzer.fields import Protocol
from sfc_nfp.lab.bench import services, tools, ways
from sfc_nfp.lab.bench.rig import Progress, Rig
from sfc_nfp.lab.bench.samples import Result, in_turn, machine
from sfc_nfp.lab.bench.ways import BARE, SERIAL

PARALLEL = "parallel"
TEST = "sockperf 2000/s"
_RATE = 2000
_ROUNDS = 2
_ARRIVAL = 0.5


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    passed: bool | None
    """None: the chain has nothing to check."""
    detail: str


def run(bench: Rig, progress: Progress) -> tuple[Result, list[Check]]:
    lab = bench.lab
    result = Result("demo", _ROUNDS, seed=0, machine=machine(lab))
    variants = {BARE: ways.bare(lab), SERIAL: lab.serial(), PARALLEL: lab.chain}
    service = services.forbidden(lab)
    arrivals: dict[str, bool] = {}
    for number in range(_ROUNDS):
        clients = {way: tools.Sockperf(bench, chain, _RATE) for way, chain in variants.items()}
        for way in in_turn(variants, number):
            progress(f"round {number + 1} of {_ROUNDS}: timing {way}")
            bench.use(variants[way])
            result.record(TEST, way, clients[way].measure())
            if service and way not in arrivals:
                arrivals[way] = _arrives(bench, *service)
    lab.check()
    result.figures["gain"] = result.ratio(TEST, "p50_us", SERIAL, PARALLEL)
    return result, [_still_drops(service, arrivals), _still_alerts(bench, result)]


def _arrives(bench: Rig, protocol: Protocol, port: int) -> bool:
    """Whether the first packet of a connection reaches the server."""
    kind = socket.SOCK_STREAM if protocol is Protocol.TCP else socket.SOCK_DGRAM
    with (
        bench.lab.server.namespace.socket(kind=socket.SOCK_RAW, protocol=protocol) as watcher,
        bench.lab.client.namespace.socket(kind=kind) as client,
    ):
        client.setblocking(False)
        client.bind(("", next(bench.source_ports)))
        client.connect_ex((bench.target, port))
        if protocol is Protocol.UDP:
            client.send(b"forbidden")
        while select.select([watcher], [], [], _ARRIVAL)[0]:
            packet = watcher.recv(128)
            ports = packet[4 * (packet[0] & 0xF) :]
            if int.from_bytes(ports[2:4]) == port:
                return True
    return False


def _still_drops(service: tuple[Protocol, int] | None, arrivals: dict[str, bool]) -> Check:
    name = "a forbidden packet is dropped"
    if not service:
        return Check(name, None, "no rule surely drops a packet from the lab's client")
    fates = ", ".join(
        f"{way}: {'arrives' if seen else 'dropped'}" for way, seen in arrivals.items()
    )
    passed = arrivals == {BARE: True, SERIAL: False, PARALLEL: False}
    return Check(name, passed, f"{service[0].name} to port {service[1]}; {fates}")


def _still_alerts(bench: Rig, result: Result) -> Check:
    name = "the IDS alerts"
    if not bench.lab.engines:
        return Check(name, None, "the chain has no Snort rules")
    coverage = result.series[TEST, PARALLEL].coverage
    return Check(
        name,
        coverage.share == 1,
        f"{bench.lab.ids_name} matched {coverage.matched} of {coverage.planted} signatures "
        "planted in UDP and TCP",
    )
