"""The window and the join as `apply` sets them up: real functions, and two poll-mode threads."""

import os
import select
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path

import pytest
from plugin_rig import PATIENCE, QUIET, Wire, frame, tagged

from nfp_analyzer.fields import Family
from sfc_nfp import chainfile
from sfc_nfp.lab.ids.suricata import Suricata
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.vswitch import SwitchOptions
from sfc_nfp.lab.wiring import END_DEVICE
from sfc_nfp.switch.apply import apply
from sfc_nfp.switch.status import status

JUMBO, MAX_LAG = 9000, 32
ADDRESS_FAMILY = {Family.IPV4: socket.AF_INET, Family.IPV6: socket.AF_INET6}
PLANTED = 'alert udp any any -> any any (msg:"planted"; content:"planted"; sid:1;)\n'
MIRRORED = {
    "chain.yaml": f"""
        name: mirrored
        functions: [{{name: ids, kind: snort, rules: ids.rules, max_lag: {MAX_LAG}}}]
    """,
    # The second rule would match a marker, if the IDS took it for IP.
    "ids.rules": PLANTED + "alert ip any any -> any any (ip_proto:!17; ip_proto:!6; sid:2;)\n",
}
FIREWALL = """*filter
-A FORWARD -p udp --dport 9 -j DROP
-A FORWARD -p udp --dport 23 -j REJECT
-A FORWARD -p tcp --dport 23 -j REJECT --reject-with tcp-reset
COMMIT
"""
JOINED = {
    "chain.yaml": """
        name: joined
        moves: [join]
        speculate: true
        functions:
          - {name: fw, kind: iptables, rules: [fw.v4, fw.v6], authoritative: true}
          - {name: ips, kind: snort, rules: ips.rules, authoritative: true}
    """,
    "fw.v4": FIREWALL.replace("COMMIT", "-A FORWARD -s 192.0.2.66 -j DROP\nCOMMIT"),
    "fw.v6": FIREWALL.replace("COMMIT", "-A FORWARD -s 2001:db8:66::1 -j DROP\nCOMMIT"),
    "ips.rules": 'drop udp any any -> any any (msg:"x"; content:"attack"; sid:1;)\n'
    'reject tcp any any -> any 80 (msg:"x"; content:"attack"; sid:2;)\n',
}


@contextmanager
def lab_of(files: dict[str, str], folder: Path, ids: str | None = None) -> Iterator[Lab]:
    for name, text in files.items():
        (folder / name).write_text(text)
    options = SwitchOptions(threads=2, mtu=JUMBO, ports=2)
    with Lab(chainfile.load(folder / "chain.yaml"), options, ids=ids) as lab:
        yield lab


def counters(lab: Lab, app: str, until=bool) -> dict:
    deadline = time.monotonic() + PATIENCE
    while not until(found := status(lab.switch)[0]["apps"][app]):
        assert time.monotonic() < deadline, found
    return found


def planted(first: int, count: int) -> list[bytes]:
    return [frame(b"planted", ports=(port, 9)) for port in range(first, first + count)]


def alerted(lab: Lab, count: int) -> list[int]:
    """The source ports of the alerts since the last call."""
    counters(lab, "ids/window", lambda now: not now["lag"] and len(lab.alerts()) >= count)
    ports = sorted(alert.source_port for alert in lab.alerts())
    lab.clear_alerts()
    return ports


@pytest.fixture(scope="module")
def mirrored(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Lab]:
    with lab_of(MIRRORED, tmp_path_factory.mktemp("mirrored")) as lab:
        yield lab


@pytest.fixture
def wires(mirrored: Lab) -> Iterator[list[Wire]]:
    mirrored.apply()
    made = [Wire(end.namespace, END_DEVICE) for end in (mirrored.client, mirrored.server)]
    with made[0].socket, made[1].socket:
        yield made


def test_the_ids_sees_every_kind_of_frame_and_keeps_its_mirror(mirrored: Lab, wires) -> None:
    families = ({}, {"source": "fd00::1", "destination": "fd01::1"})
    shapes = [(family, size) for family in families for size in (7, JUMBO - 60)]
    packets = [
        frame(b"planted".rjust(size), ports=(1000 + at, 9), **family)
        for at, (family, size) in enumerate(shapes)
    ]
    packets += [tagged(each, 5) for each in packets]
    # Mid-stream TCP, wrong checksums, and a packet cut short.
    odd = frame(tcp=True)
    packets += [odd, odd[:-1] + b"!", odd[:24] + b"!!" + odd[26:], odd[:-9]]
    for near, far in (wires, wires[::-1]):
        near.send(packets)
        assert sorted(far.take(len(packets))) == sorted(packets)
    assert alerted(mirrored, 16) == sorted([1000, 1001, 1002, 1003] * 4)
    window = counters(mirrored, "ids/window")
    assert window["released"] == window["returned"] == 2 * len(packets)
    assert window["swallowed"] == window["unmatched"] == window["in_line"] == 0


def test_a_stopped_or_killed_ids_holds_the_traffic(mirrored: Lab, wires) -> None:
    (client, server), [ids] = wires, mirrored.engines
    os.kill(ids.daemon.process.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, ids.daemon.process.pid, os.WSTOPPED)
    client.send(planted(1000, 100))
    assert server.take(MAX_LAG) + server.drain() == planted(1000, MAX_LAG)
    assert counters(mirrored, "ids/window", lambda now: now["held"] == 68)["lag"] == MAX_LAG
    os.kill(ids.daemon.process.pid, signal.SIGCONT)
    assert server.take(68) == planted(1000 + MAX_LAG, 68)
    assert alerted(mirrored, 100) == list(range(1000, 1100))

    ids.daemon.stop(signal.SIGKILL)
    client.send(planted(2000, 100))
    assert server.take(MAX_LAG) + server.drain() == planted(2000, MAX_LAG)
    mirrored.reset()
    assert server.take(68) == planted(2000 + MAX_LAG, 68)
    assert alerted(mirrored, 68) == list(range(2000 + MAX_LAG, 2100))
    window = counters(mirrored, "ids/window")
    assert (window["swallowed"], window["dropped"], window["in_line"]) == (MAX_LAG, 0, 0)


def test_nothing_passes_between_a_restart_and_the_next_apply(mirrored: Lab, wires) -> None:
    client, server = wires
    mirrored.vswitch.restart()
    client.send(planted(1000, 10))
    assert server.drain() == []
    assert status(mirrored.switch)[0]["state"] == "lost"
    apply(mirrored.switch, mirrored.chain)
    mirrored.vswitch.drop_cached_flows()
    client.send(planted(2000, 100))
    assert server.take(100) == planted(2000, 100)
    assert alerted(mirrored, 100) == list(range(2000, 2100))


@contextmanager
def ends(lab: Lab, family: Family, kind: int, port: int) -> Iterator[list[socket.socket]]:
    """A client, and a server that is bound to the port."""
    with ExitStack() as stack:
        made = [
            stack.enter_context(end.namespace.socket(ADDRESS_FAMILY[family], kind))
            for end in (lab.client, lab.server)
        ]
        for each in made:
            each.settimeout(PATIENCE)
        made[1].setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        made[1].bind((str(lab.server.address(family)), port))
        if kind == socket.SOCK_STREAM:
            made[1].listen()
        yield made


def echo(lab: Lab, family: Family, *payloads: bytes) -> None:
    """The last payload, and no other, gets to the server and back."""
    with ends(lab, family, socket.SOCK_DGRAM, 7) as (client, server):
        for each in payloads:
            client.sendto(each, server.getsockname())
        server.sendto(*server.recvfrom(JUMBO))
        assert client.recv(JUMBO) == payloads[-1]


@pytest.fixture(scope="module")
def resetting(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Lab]:
    configure = Suricata._configure
    with pytest.MonkeyPatch.context() as patch:
        # By default it would route its resets, and a bridged function has no routes.
        setting = ["--set", "host-mode=sniffer-only", "--reject-dev", "eth0"]
        patch.setattr(Suricata, "_configure", lambda self: configure(self) + setting)
        with lab_of(JOINED, tmp_path_factory.mktemp("joined"), "suricata") as lab:
            yield lab


@pytest.fixture
def joined(resetting: Lab) -> Lab:
    resetting.apply()
    echo(resetting, Family.IPV4, b"a new join walks first")
    return resetting


def test_status_says_which_branch_dropped(joined: Lab) -> None:
    for family in Family:
        with ends(joined, family, socket.SOCK_DGRAM, 9) as (client, server):
            for _ in range(3):
                client.sendto(b"denied", server.getsockname())
            echo(joined, family, b"attack".rjust(JUMBO - 60), b"fine".rjust(JUMBO - 60))
            assert not select.select([server], [], [], QUIET)[0]
    join = counters(joined, "fw/join/forward", lambda now: not now["held"])
    assert (join["forked"], join["walked"], join["released"]) == (10, 1, 3)
    assert (join["dropped"], join["returned"]) == ([6, 2], [5, 9])
    assert join["unmatched"] == join["timed_out"] == 0 < min(join["wait_ns"])


def test_a_reject_reaches_the_client(joined: Lab) -> None:
    for family, kind in product(Family, (socket.SOCK_DGRAM, socket.SOCK_STREAM)):
        refused = pytest.raises(ConnectionRefusedError)
        with ends(joined, family, kind, 23) as (client, server), refused:
            client.connect(server.getsockname())
            client.send(b"rejected")
            client.recv(1)
    join = counters(joined, "fw/join/forward")
    assert (join["forked"], join["restored"], join["released"]) == (4, 2, 1)


def test_an_ips_resets_the_connection(joined: Lab) -> None:
    for family in Family:
        with ends(joined, family, socket.SOCK_STREAM, 80) as (client, server):
            client.connect(server.getsockname())
            with server.accept()[0] as accepted:
                client.send(b"attack")
                with pytest.raises(ConnectionResetError):
                    client.recv(1)
                assert not select.select([accepted], [], [], QUIET)[0]
    assert counters(joined, "fw/join/forward", lambda now: not now["held"])["dropped"][1] >= 2


def test_a_join_is_made_again_after_a_restart(joined: Lab) -> None:
    joined.vswitch.restart()
    apply(joined.switch, joined.chain)
    joined.vswitch.drop_cached_flows()
    for family in Family:
        echo(joined, family, b"fine")
    join = counters(joined, "fw/join/forward")
    assert (join["walked"], join["forked"], join["released"]) == (1, 1, 2)
