"""The detectors and limiters in a real switch: just under each threshold, and just past it."""

import os
import random
import re
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from ipaddress import ip_address
from itertools import count
from pathlib import Path

import dpkt
import pytest
from test_apps import written
from wire import ACK, CLIENT, IN_KERNEL, SERVER, SYN, Wire, segment

from nfp_analyzer.fields import Protocol
from sfc_nfp.lab.bench.scene import until
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.verify import packets
from sfc_nfp.lab.verify.packets import Flow
from sfc_nfp.lab.wiring import END_DEVICE
from sfc_nfp.switch import bridge
from sfc_nfp.switch.apply import apply, delete
from sfc_nfp.switch.status import status

ENDS = {4: (CLIENT, SERVER), 6: (ip_address("2001:db8:1::10"), ip_address("2001:db8:2::10"))}
PORTS = count(6000)
MARKER = 0x88B6
DETECTORS = ("dos", "anomaly", "vscan", "hscan", "session")
both_versions = pytest.mark.parametrize("version", ENDS)


def inside(kind, name=None, **params):
    return {"name": name or kind, "kind": kind, "params": params}


def flow(version, protocol=Protocol.UDP, port=53):
    return Flow(*ENDS[version], protocol, next(PORTS), port)


def says(its, payload):
    return packets.whole(its, packets.udp(its, payload), 1)


def abort(*sockets):
    """So that nothing is sent again during a later test."""
    for each in sockets:
        if each.fileno() >= 0:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


class Site:
    def __init__(self, lab, stack, folder):
        self.lab, self.folder, self.stack = lab, folder, stack
        kind = socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(MARKER)
        ends = lab.client, lab.server
        self.sockets = [stack.enter_context(end.namespace.socket(*kind)) for end in ends]
        self.macs = [bytes.fromhex(end.gateway.mac.replace(":", "")) for end in ends]

    def send(self, side, packet):
        kind = {4: 0x800, 6: 0x86DD, 0: MARKER}[packet[0] >> 4]
        self.sockets[side].sendto(packet, (END_DEVICE, kind, 0, 0, self.macs[side]))

    def catch_up(self, side):
        """Until the switch has taken all that this end has sent."""
        self.send(side, bytes(46))
        self.sockets[not side].settimeout(30)
        self.sockets[not side].recv(100)

    def wire(self, version=4):
        return Wire(self.lab, self.stack, IN_KERNEL, ipv6=version == 6)

    def apply(self, *functions, **keys):
        return apply(self.lab.switch, written(self.folder, *functions, **keys))

    def functions(self):
        return {each["name"]: each for each in status(self.lab.switch, "apps")[0]["functions"]}

    def fired(self):
        """The reason and value of each function's first alert."""
        alerts = ((name, each["alerts"]) for name, each in self.functions().items())
        return {name: (its[0]["reason"], its[0]["value"]) for name, its in alerts if its}

    def nmap(self, version, *arguments):
        options = f"-{version}", "-n", "-Pn", "--send-ip", "--max-retries=0", "--min-rate=2000"
        patient = "--min-rtt-timeout=20s", "--initial-rtt-timeout=20s", "--max-rtt-timeout=20s"
        self.lab.client.namespace.run("nmap", *options, *patient, *map(str, arguments))

    def listen(self, version):
        family = socket.AF_INET if version == 4 else socket.AF_INET6
        listener = self.stack.enter_context(self.lab.server.namespace.socket(family))
        listener.bind(("", next(PORTS)))
        listener.listen()
        listener.settimeout(30)

        def connect():
            client = self.stack.enter_context(self.lab.client.namespace.socket(family))
            client.settimeout(30)
            client.connect((str(ENDS[version][1]), listener.getsockname()[1]))
            server = self.stack.enter_context(listener.accept()[0])
            server.settimeout(30)
            self.stack.callback(abort, client, server)
            return client, server

        return connect


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    chain = written(tmp_path_factory.mktemp("detectors"), inside("dos"))
    clients, servers = ([str(each[side]) for each in ENDS.values()] for side in (0, 1))
    with Lab(chain, client=clients, server=servers) as running:
        yield running
        running.check()


@pytest.fixture
def site(lab, tmp_path):
    with ExitStack() as stack:
        yield Site(lab, stack, tmp_path)
    for name in bridge.read(lab.switch).records:
        delete(lab.switch, name)
    for end in (lab.client, lab.server):
        end.namespace.run("sh", "-c", "iptables -t raw -F; ip6tables -t raw -F")


@both_versions
def test_dos_and_hashlimit_stop_what_is_past_their_thresholds(site, version):
    wire, first = site.wire(version), flow(version)
    second = replace(first, source=first.source + 1)
    size = 1000 - len(says(first, b""))
    site.apply(
        inside("dos", mbps=0.016, time=10, per="source", policy="discard"),
        inside("hashlimit", rate=0.001, burst=30, per="destination"),
    )
    assert len(wire.out(*[says(first, bytes(size))] * 21, *[says(second, b"")] * 10)) == 30
    assert site.fired() == {"dos": ("kbps", 16)}
    assert not wire.out(says(second, b""))
    assert site.fired()["hashlimit"] == ("burst", 30)


def test_hashlimit_for_all_is_a_meter(site):
    wire = site.wire()
    program = site.apply(inside("hashlimit", rate=1, burst=40, per="all")).program
    assert program.meters and not program.apps
    assert 40 <= len(wire.out(*[says(flow(4), b"")] * 100)) < 60
    assert len(wire.back(*[says(flow(4).answer(), b"")] * 100)) == 100


def test_anomaly_fires_just_past_its_percentage(site):
    wire, packet = site.wire(), says(flow(4), bytes(972))
    site.apply(inside("anomaly", percent=100, floor_mbps=0.08, time=1, policy="discard"))
    assert wire.out(packet)
    time.sleep(4)  # It learns for four windows by the clock. Longer does no harm.
    assert len(wire.out(*[packet] * 21)) == 20
    assert site.fired() == {"anomaly": ("percent", 110)}


@both_versions
def test_nmap_is_detected_at_its_first_probe_too_many(site, version):
    server = ENDS[version][1]
    site.lab.server.namespace.ip(f"address replace {server + n} dev lo" for n in range(1, 12))
    site.apply(
        inside("vscan", ports=100, time=600),
        inside("hscan", hosts=10, time=600),
        inside("session", invalid=20, time=600),
    )
    site.nmap(version, "-sS", "-p1-80", server)
    site.nmap(version, "-sX", "-p81-90", server)
    site.nmap(version, "-sA", "-p1-10", server)
    site.nmap(version, "-sT", "-p91-100", server)
    site.nmap(version, "-sS", "-p80", *(server + n for n in range(10)))
    assert site.fired() == {}
    site.nmap(version, "-sS", "-p80", server + 10)
    assert site.fired() == {"hscan": ("hosts", 11)}
    site.nmap(version, "-sN", "-p101", server)
    assert site.fired() == {
        "vscan": ("ports", 101),
        "hscan": ("hosts", 11),
        "session": ("invalid", 21),
    }


@both_versions
@pytest.mark.parametrize("fast", [False, True])
def test_connlimit_resets_one_connection_too_many(site, version, fast):
    site.apply(inside("connlimit", limit=2, fast_path=fast))
    connect = site.listen(version)
    (client, server), _ = connect(), connect()
    with pytest.raises(ConnectionRefusedError):
        connect()
    for _ in range(20):
        client.sendall(b"x")
        assert server.recv(1) == b"x"
    assert (site.functions()["connlimit"]["counters"]["packets"] < 20) == fast
    client.close()
    assert not server.recv(1)
    server.close()
    until(lambda: site.functions()["connlimit"]["counters"]["connections"] == 1, "it stays open")
    connect()


@both_versions
def test_dpi_is_not_evaded_by_how_a_pattern_is_cut(site, version):
    wire = site.wire(version)
    site.apply(
        inside("dpi", "first", literals=[r"\x00/etc/passwd"], policy="discard"),
        inside("dpi", "second", regexes=[r"select\s+\*\s+from"], caseless=True, policy="discard"),
    )

    def passing(text, *cuts, size=0):
        """Of the segments, or with a size, of their fragments."""
        its = flow(version, Protocol.TCP)
        assert wire.out(segment(its, SYN, 99)) and wire.back(
            segment(its.answer(), SYN | ACK, 7, 100)
        )
        bodies = [packets.tcp(its, ACK, 100 + start, 8, text[start:end]) for start, end in cuts]
        if size:
            return len(wire.out(*packets.fragments(its, bodies[0], next(PORTS), size)[::-1]))
        return len(wire.out(*(packets.whole(its, body, 1) for body in bodies)))

    shuffled = (12, 40), (0, 5), (3, 9), (0, 9), (8, 13), (8, 13)
    assert passing(b"x SELECT  * FRAM the rest", *shuffled) == 6
    assert passing(b"x SELECT  * FROM the rest", *shuffled) == 4
    assert passing(b"\0/etc/passwd", *((at, at + 1) for at in range(12))) == 11
    assert passing(bytes(14) + b"/etc/passwx", (0, 40), size=24) == 2
    assert passing(bytes(24) + b"/etc/passwd", (0, 40), size=24) == 0
    its = flow(version)
    assert not wire.out(*packets.fragments(its, packets.udp(its, b"select * from"), 9, 16))
    assert site.fired() == {"first": ("pattern", 1), "second": ("pattern", 1)}


def test_dpi_carries_real_tcp_through_loss_and_stops_it_at_a_pattern(site):
    site.apply(
        inside("dpi", literals=["forbidden"], policy="discard"), inside("session", invalid=0)
    )
    client, server = site.listen(4)()
    lossy = "-p tcp -m statistic --mode nth --every 50 --packet 9 -j DROP"
    site.lab.server.namespace.run("iptables", "-t", "raw", "-A", "PREROUTING", *lossy.split())
    data = random.Random(1).randbytes(2_000_000) + b"forbid"
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(client.sendall, data)
        assert server.makefile("rb").read(len(data)) == data
        sending.result()
    assert site.fired() == {}
    client.sendall(b"den")
    until(lambda: site.fired() == {"dpi": ("pattern", 1)}, "no alert")
    server.setblocking(False)
    with pytest.raises(BlockingIOError):
        server.recv(1)


def test_a_million_sources_neither_grow_memory_nor_touch_another_chain(site):
    wire, small = site.wire(), {"size": 4096}
    site.apply(
        inside("dos", per="source", time=10, **small),
        *(inside(kind, time=600, **small) for kind in ("vscan", "hscan", "session")),
        inside("dpi", literals=["none"], buffer_mib=1, **small),
        inside("connlimit", limit=9, per="source", policy="alert", **small),
        inside("hashlimit", rate=0.001, **small),
        classifier="tcp",
    )
    site.apply(inside("hashlimit", rate=0.0001, burst=1, **small), name="other", classifier="udp")
    assert len(wire.out(*[says(flow(4), b"")] * 2)) == 1
    its = replace(flow(4, Protocol.TCP), source=ip_address(0))
    syn = packets.whole(its, packets.tcp(its, SYN, 1, 0, b"data"), 1)
    sums = int.from_bytes(syn[10:12]), int.from_bytes(syn[36:38])
    layout = struct.Struct("!10sHI20sH6s")

    def resident_kib_after(sources):
        for source in sources:
            ip, tcp = (sums[0] - source) % 0xFFFF, (sums[1] - source) % 0xFFFF
            site.send(0, layout.pack(syn, ip, source, syn[16:], tcp, syn[38:]))
            if source % 1000 == 0:
                site.catch_up(0)
        text = Path(f"/proc/{site.lab.vswitch.daemon.process.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s*(\d+)", text)[1])

    sources = range(10 << 24, (10 << 24) + 1_010_000)
    full = resident_kib_after(sources[:100_000])
    assert resident_kib_after(sources[100_000:]) - full < 4096
    counters = {name: each["counters"] for name, each in site.functions().items()}
    last = counters["hashlimit"]
    assert last["packets"] > 1_000_000 and last["packets"] - last["discarded"] < 3 * 4096
    assert all(each["table_full"] > 500_000 for name, each in counters.items() if name != "dpi")
    wire.out()
    assert not wire.out(says(flow(4), b""))


def own_address(address, known):
    """One that no host has, with the same sum, so that every checksum stays as it was."""
    head = b"\x0a" if len(address) == 4 else ip_address("2001:db8:3::").packed[:13]
    head += bytes([known.setdefault(address, len(known))])
    return head + ((int.from_bytes(address) - int.from_bytes(head)) % 0xFFFF).to_bytes(2)


def test_ordinary_captures_raise_no_alert(site):
    if not (corpus := os.environ.get("SFC_NFP_CORPUS")):
        pytest.skip("SFC_NFP_CORPUS is not set")
    for version in ENDS:
        site.wire(version)
    site.apply(*map(inside, DETECTORS), inside("dpi", literals=["/etc/shadow"]))
    sent, conflicts = 0, {}
    for path in sorted(Path(corpus, "pcap").glob("*.pcap")):
        known, clients = {}, {}
        with path.open("rb") as stream:
            frames = [frame for _, frame in dpkt.pcap.UniversalReader(stream)]
        for frame in frames:
            if found := re.match(rb"(?s).{12}(?:\x81\0..)*(?:\x08\0|\x86\xdd)(.*)", frame):
                version, packet = found[1][0] >> 4, found[1]
                at, size = (12, 4) if version == 4 else (8, 16)
                ends = [own_address(packet[at + n : at + n + size], known) for n in (0, size)]
                side = clients.setdefault(frozenset(ends), ends[0]) != ends[0]
                sent += 1
                site.send(side, packet[:at] + b"".join(ends) + packet[at + 2 * size :])
                site.catch_up(side)
        counters = {name: each["counters"] for name, each in site.functions().items()}
        conflicts[path.name] = counters["dpi"]["detected"] - sum(conflicts.values())
    assert counters["dos"]["packets"] > 0.8 * sent > 500
    # That capture was edited: it gives other commands and replies the same sequence numbers.
    assert {name for name, found in conflicts.items() if found} == {"ftp.pcap"}
    assert counters["dpi"]["detected"] == counters["dpi"]["ambiguous"]
    assert site.fired() == {"dpi": ("conflict", 0)}
