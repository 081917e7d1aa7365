"""Load with no generator process: the chain's two ends become DPDK ports that replay from memory.

The poll-mode thread takes a burst from each end for every burst that it takes from a function. So
what runs on its core, the kernel's functions included, is offered exactly as much as it can carry.
Only a function on another core can be overrun, and then a policer on each end sets the rate.
"""

import re
import struct
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from nfp_analyzer.fields import Protocol
from sfc_nfp.lab.bench import signatures
from sfc_nfp.lab.bench.samples import Sample
from sfc_nfp.lab.bench.signatures import Coverage
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.namespace import LabError
from sfc_nfp.lab.verify import packets
from sfc_nfp.lab.verify.packets import Flow
from sfc_nfp.lab.wiring import CLIENT, SERVER, Address

_ENDS = CLIENT, SERVER
_ETHERNET, _CHECK_SEQUENCE, _IP_AND_UDP = 14, 4, 28
_PCAP_HEADER = struct.pack("=IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65_535, 1)
_FIRST_PORT, _SOURCE_PORTS, _SERVICE, _HOSTS = 10_000, 50_000, 5000, 200
_SECONDS, _PLANTED, _BURST, _HALVINGS, _PATIENCE = 0.5, 100, 64, 4, 30
_PORT = r"port +{}: " + r".*?pkts=(\d+), \S+ drop=(\d+)" * 2 + r".*?duration=([\d.]+)s"


class Totals(NamedTuple):
    seconds: float
    offered: int
    delivered: int


class Replay:
    """UDP both ways. It takes the place of the lab's client and server."""

    def __init__(self, lab: Lab, folder: Path) -> None:
        self._lab, self._folder = lab, folder
        self.ports = [lab.vswitch.ofport(each) for each in _ENDS]
        self._sids = cycle(signatures.UDP_SIDS)
        self._seen_as: Address | None = None
        self._connections, self._mean_bytes, self._loads = 0, 0.0, 0
        # A replaying port keeps a buffer for each frame, and a pool of its own is too small.
        lab.switch.vsctl("set", "Open_vSwitch", ".", "other_config:per-port-memory=false")
        lab.vswitch.restart()

    def load(self, sizes: Sequence[int], connections: int, seen_as: Address | None) -> None:
        """For the functions that the lab now routes through. `seen_as` is their NAT's address."""
        switch = self._lab.switch
        flows = [self._flow(number) for number in range(connections)]
        self._seen_as, replies = seen_as, map(self._reply, flows)
        payloads = [bytes(each - _ETHERNET - _CHECK_SEQUENCE - _IP_AND_UDP) for each in sizes]
        self._connections, self._loads = connections, self._loads + 1
        self._mean_bytes = _IP_AND_UDP + sum(map(len, payloads)) / len(payloads)
        for end in _ENDS:
            switch.vsctl("del-port", end)
        for end, number, own in zip(_ENDS, self.ports, (flows, replies), strict=True):
            path = self._folder / f"{end}.pcap"
            pairs = islice(zip(cycle(own), cycle(payloads)), max(connections, len(payloads)))
            _write(path, (self._frame(end, *each) for each in pairs))
            driver = f"net_pcap_{end}{self._loads},rx_pcap={path},infinite_rx=1"
            settings = "type=dpdk", f"options:dpdk-devargs={driver}", f"ofport_request={number}"
            switch.vsctl("add-port", switch.bridge, end, "--", "set", "Interface", end, *settings)
            switch.ofctl("mod-port", end, "down")

    def loss_free(self, *, watched: bool = False) -> Sample:
        """For a program that has just been applied. `watched`: it has an IDS."""
        self._introduce_hosts()
        self._open_connections(1e4 if watched else None)
        best = self._trial(None, watched)
        if not best.values["lost"]:
            return best
        low, high, found = best.values["per_second"] / 4, best.values["per_second"] * 2, None
        for _ in range(_HALVINGS):
            trial = self._trial(rate := (low * high) ** 0.5, watched)
            low, high = (low, rate) if trial.values["lost"] else (rate, high)
            found = found if trial.values["lost"] else trial
        return found or trial

    def _flow(self, number: int) -> Flow:
        """No two have the same ports, so a NAT keeps them."""
        service, port = divmod(number, _SOURCE_PORTS)
        client, server = self._lab.client.address() + number % _HOSTS, self._lab.server.address()
        return Flow(client, server, Protocol.UDP, _FIRST_PORT + port, _SERVICE + service)

    def _reply(self, flow: Flow) -> Flow:
        return replace(flow, source=self._seen_as or flow.source).answer()

    def _introduce_hosts(self) -> None:
        """A host's connections visit a router until the switch has seen one reply to that host."""
        flows = [replace(self._flow(each), source_port=2000 + each) for each in range(_HOSTS)]
        for end, own in zip(_ENDS, (flows, map(self._reply, flows)), strict=True):
            self._inject(end, ((each, b"hello") for each in own))
            self._drained()
        self._lab.switch.settle()

    def _frame(self, end: str, flow: Flow, payload: bytes) -> bytes:
        sender = self._lab.client if end == CLIENT else self._lab.server
        macs = f"{sender.gateway.mac}{sender.interface.mac}0800".replace(":", "")
        return bytes.fromhex(macs) + packets.whole(flow, packets.udp(flow, payload), 1)

    def _open_connections(self, rate: float | None) -> None:
        """Every request comes before its reply, and the switch has cached its flows for both."""
        self._police(rate)
        for end in _ENDS:
            goal, deadline = (
                self._totals().delivered + 2 * self._connections,
                time.time() + _PATIENCE,
            )
            self._turn("up", [end])
            while self._totals().delivered < goal:
                if time.time() > deadline:
                    self._lab.check()
                    raise LabError(f"measuring failed: the {end}'s packets do not get through")
            self._turn("down", [end])
            self._drained()

    def _trial(self, rate: float | None, watched: bool) -> Sample:
        self._police(rate)
        sids = list(islice(self._sids, _PLANTED * watched))
        before = self._totals()
        self._turn("up", _ENDS)
        first = self._totals()
        time.sleep(_SECONDS / 2)
        self._inject(CLIENT, ((self._flow(0), signatures.payload(each)) for each in sids))
        time.sleep(_SECONDS / 2)
        last = self._totals()
        self._turn("down", _ENDS)
        after = self._drained()
        lost = after.offered - before.offered + len(sids) - (after.delivered - before.delivered)
        per_second = (last.delivered - first.delivered) / (last.seconds - first.seconds)
        # Where packets were lost, nothing says which signatures were delivered.
        coverage = Coverage() if lost else signatures.count_matches(self._lab, sids, [_SERVICE])
        self._lab.clear_alerts()
        mbit_s = per_second * (self._mean_bytes + _ETHERNET + _CHECK_SEQUENCE) * 8 / 1e6
        return Sample({"per_second": per_second, "mbit_s": mbit_s, "lost": lost}, coverage)

    def _inject(self, end: str, datagrams: Iterable[tuple[Flow, bytes]]) -> None:
        port = self.ports[_ENDS.index(end)]
        frames = (self._frame(end, *each).hex() for each in datagrams)
        lines = (f"packet-out in_port={port} packet={each} actions=table" for each in frames)
        self._lab.switch.bundle(lines, renewal=True)

    def _police(self, rate: float | None) -> None:
        """The policer counts bytes from the IP header on."""
        kbit = self._mean_bytes * 8 / 1000
        settings = (
            f"ingress_policing_rate={round((rate or 0) / len(_ENDS) * kbit)}",
            f"ingress_policing_burst={round(_BURST * kbit)}",
        )
        self._lab.switch.vsctl(*(w for end in _ENDS for w in ("--", "set", "Int", end, *settings)))

    def _turn(self, state: str, ends: Iterable[str]) -> None:
        for end in ends:
            self._lab.switch.ofctl("mod-port", end, state)

    def _drained(self) -> Totals:
        earlier = None
        while (totals := self._totals()).delivered != earlier:
            earlier = totals.delivered
            time.sleep(0.05)
        return totals

    def _totals(self) -> Totals:
        """What a policer dropped was not offered. What reached an end that was off has arrived."""
        text = self._lab.switch.ofctl("dump-ports")
        client, server = (
            [float(each) for each in re.findall(_PORT.format(number), text, re.DOTALL)[0]]
            for number in self.ports
        )
        received, policed, sent, unsent, _ = map(sum, zip(client, server, strict=True))
        return Totals(client[-1], int(received - policed), int(sent + unsent))


def _write(path: Path, frames: Iterable[bytes]) -> None:
    records = (struct.pack("=4I", 0, 0, len(each), len(each)) + each for each in frames)
    path.write_bytes(_PCAP_HEADER + b"".join(records))
