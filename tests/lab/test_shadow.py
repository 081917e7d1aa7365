"""`shadow` and `capture`, on a real NAT, firewall, bridge and IDS."""

import io
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from ipaddress import ip_address
from itertools import count

import dpkt
import pytest

from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import Family, Field
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.plan import Move
from sfc_nfp import chainfile
from sfc_nfp.lab.lab import Lab
from sfc_nfp.shadow import process
from sfc_nfp.switch import bridge
from sfc_nfp.switch.apply import apply, delete

PATIENCE = 90
CHAIN = """\
name: tried
functions:
  - name: nat
    kind: iptables
    rules: [nat.rules, nat6.rules]
    interfaces:
      ingress: {name: lan, address: [10.1.0.1/24, "fd00:1::1/64"]}
      egress: {name: wan, address: [192.0.2.1/24, "2001:db8:1::1/64"]}
    authoritative: true
  - {name: fw, kind: iptables, rules: [fw.v4, fw.v6], authoritative: true}
  - {name: meter, kind: probe, authoritative: true, watches: ["udp,tp_dst=0x1400/0xff00"]}
  - {name: ids, kind: snort, rules: ids.rules}
"""
FIREWALL = """\
*filter
:FORWARD DROP [0:0]
-A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -p tcp --dport 23 -j DROP
-A FORWARD -p tcp --dport 5000:5999 -j ACCEPT
-A FORWARD -p udp --dport 5000:5999 -j ACCEPT
-A FORWARD -p ICMP -j ACCEPT
COMMIT
"""
SKIPPED, WATCHED = 5000, 0x1400
ADDRESS_FAMILY = {Family.IPV4: socket.AF_INET, Family.IPV6: socket.AF_INET6}
SOURCE_PORTS = count(20_000)


@pytest.fixture(scope="module")
def lab(tmp_path_factory, examples):
    folder = tmp_path_factory.mktemp("tried")
    files = {name: (examples / "edge" / name).read_text() for name in ("nat.rules", "nat6.rules")}
    files["fw.v4"], files["fw.v6"] = (FIREWALL.replace("ICMP", p) for p in ("icmp", "ipv6-icmp"))
    files["ids.rules"] = 'alert udp any any -> any any (msg:"x"; content:"planted"; sid:1;)\n'
    for name, text in {**files, "chain.yaml": CHAIN}.items():
        (folder / name).write_text(text)
    with Lab(chainfile.load(folder / "chain.yaml")) as running:
        yield running


def until(condition, meanwhile=lambda: None):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        meanwhile()
        time.sleep(0.1)
    return found


def exchange(lab, kind, port, family=Family.IPV4, payload=b"hello", source=None, times=1, wait=0.3):
    """Whether the server got the payload, and the client its answer."""
    with ExitStack() as stack, suppress(TimeoutError):
        client, server = (
            stack.enter_context(end.namespace.socket(ADDRESS_FAMILY[family], kind))
            for end in (lab.client, lab.server)
        )
        for each in (client, server):
            each.settimeout(wait)
            each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.bind(("", port))
        client.bind(source or ("", next(SOURCE_PORTS)))
        if kind == socket.SOCK_STREAM:
            server.listen()
        client.connect((str(lab.target(family)), port))
        if kind == socket.SOCK_STREAM:
            server = stack.enter_context(server.accept()[0])
            server.settimeout(wait)
        for _ in range(times):
            client.send(payload)
            _, peer = server.recvfrom(9000)
            server.send(b"answer") if peer is None else server.sendto(b"answer", peer)
            client.recv(100)
        return True
    return False


def udp(lab, port, **options):
    return exchange(lab, socket.SOCK_DGRAM, port, **options)


def tcp(lab, port, **options):
    return exchange(lab, socket.SOCK_STREAM, port, **options)


def ping(lab, family):
    request = b"\x08\0\xf7\xff" if family is Family.IPV4 else b"\x80\0\0\0"
    with lab.client.namespace.socket(ADDRESS_FAMILY[family], socket.SOCK_RAW, family.icmp) as raw:
        raw.sendto(request + bytes(4), (str(lab.target(family)), 0))


def flood(lab, packets, pause=0.002):
    with lab.client.namespace.socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
        for number in range(packets):
            client.sendto(b"%d" % number, (str(lab.target()), SKIPPED))
            if number % 50 == 0:
                time.sleep(pause)


def report(lab):
    said = process.report(lab.switch, bridge.read(lab.switch).records["tried"])
    assert not (said and said.get("cause")), next(lab.switch.rundir.glob("*.err")).read_text()
    return said


def shadowed(lab, **variant):
    chain = lab.variant(**variant)
    chain = replace(chain, policy=replace(chain.policy, shadow=True))
    assert not any(hop.moves or hop.rest for hop in lab.apply(chain).plan.hops)
    until(lambda: report(lab)["state"] == "watching")
    return chain


@contextmanager
def planted(lab, rules):
    """By function, what it does that its files do not say."""
    with ExitStack() as stack:
        for name, (family, hook, lines) in rules.items():
            run = lab.functions[name].namespace.run
            chain = f"chain c {{ type {hook}; {'; '.join(lines)}; }}"
            run("nft", f"table {family} planted {{ {chain}; }}")
            stack.callback(run, "nft", f"delete table {family} planted")
        yield


def found(lab):
    return {
        (e["function"], e["move"], e["kind"], *e["fields"], os.path.basename(e["file"]), e["line"])
        for e in report(lab)["examples"]
    }


def leftovers(lab):
    flows = [each for each in lab.switch.ofctl("dump-flows").splitlines() if "reg15" in each]
    meters = [each for each in lab.switch.ofctl("dump-meters").splitlines() if "band" in each]
    rows = lab.switch.vsctl("list", "IPFIX").split()
    return flows + meters + rows + list(lab.switch.rundir.glob("sfc-nfp-tap-*"))


def test_a_faithful_chain_has_no_disagreement_and_an_unfaithful_one_has_each(lab):
    shadowed(lab)
    neighbour = str(lab.client.address() + 1)
    lab.client.namespace.ip([f"address add {neighbour}/32 dev {lab.client.interface.name}"])
    for_it = f"{neighbour} lladdr {lab.client.interface.mac} dev lan"
    lab.functions["nat"].namespace.ip([f"neighbour replace {for_it}"])

    def ordinary():
        for family in Family:
            tcp(lab, SKIPPED, family=family, times=3)
            udp(lab, WATCHED, family=family, times=3)
            udp(lab, SKIPPED, family=family, payload=bytes(3000))
            ping(lab, family)
        # The NAT must give the second client another port.
        port = next(SOURCE_PORTS)
        for client in (str(lab.client.address()), neighbour):
            udp(lab, SKIPPED, source=(client, port), times=2)

    assert not tcp(lab, 23)
    until(lambda: (r := report(lab))["latency"] and r["compared"] > 1000, ordinary)
    clean = report(lab)
    assert (clean["disagreements"], clean["examples"]) == (0, [])
    moves = {each["name"]: set(each["moves"]) for each in clean["functions"]}
    assert moves["nat"] == moves["fw"] == {"offload", "serial"}
    assert {"skip", "mirror"} <= moves["meter"]
    assert moves["ids"] == {"mirror"}
    assert 0 < clean["latency"]["planned_s"] < clean["latency"]["serial_s"]
    assert 0 < clean["share"] <= 1

    rules = {
        "nat": ("ip", "nat hook postrouting priority 50", ["tcp dport 5002 snat to 192.0.2.9"]),
        "fw": (
            "inet",
            "filter hook forward priority -10",
            ["tcp dport 5001 drop", "udp dport 5003 ct state established ip dscp set 8"],
        ),
        "meter": (
            "bridge",
            "filter hook forward priority 0",
            [
                f"udp dport {WATCHED + 1} drop",
                f"udp dport {WATCHED + 2} @th,64,8 set 0x58",
                "udp dport 5004 drop",
            ],
        ),
    }
    expected = {
        ("nat", "offload", "rewrote", "nw_src", "nat.rules", 8),
        ("fw", "offload", "dropped", "fw.v6", 5),
        ("fw", "offload", "delivered", "fw.v4", 4),
        ("fw", "offload", "rewrote", "nw_tos", "fw.v4", 3),
        ("meter", "mirror", "dropped", "chain.yaml", 11),
        ("meter", "mirror", "rewrote", "payload", "chain.yaml", 11),
        ("meter", "skip", "dropped", "chain.yaml", 11),
    }

    def provoking():
        tcp(lab, 5001, family=Family.IPV6)
        tcp(lab, 5002)
        tcp(lab, 23)
        for port in (5003, WATCHED + 1, WATCHED + 2, 5004):
            udp(lab, port, times=2)

    opening = "FORWARD", "-p", "tcp", "--dport", "23", "-j", "ACCEPT"
    lab.functions["fw"].namespace.run("iptables", "-I", *opening)
    with planted(lab, rules):
        until(lambda: found(lab) >= expected, provoking)
    lab.functions["fw"].namespace.run("iptables", "-D", *opening)
    assert found(lab) == expected
    [leak] = [each for each in report(lab)["examples"] if each["kind"] == "delivered"]
    packet = parse_packet(leak["packet"], Origin(""))
    assert (packet[Field.NW_SRC], packet[Field.TP_DST]) == (int(ip_address("192.0.2.1")), 23)
    with sfc_nfp(lab, "status") as child:
        table = child.communicate()[0].decode()
    assert "fw.v4:4: -A FORWARD -p tcp --dport 23 -j DROP" in table
    assert leak["packet"] in table


def test_a_shortcut_and_a_join_are_held_to_what_they_assume(lab):
    shadowed(lab, moves=[Move.SHORTCUT, Move.JOIN])
    rules = {
        "fw": ("ip", "filter hook forward priority -10", ["udp sport 5001 drop"]),
        "meter": (
            "bridge",
            "filter hook forward priority 0",
            ["udp dport 5002 ip dscp set 8", "udp dport 5003 drop"],
        ),
    }
    expected = {
        ("fw", "shortcut", "dropped", "fw.v4", 3),
        ("meter", "join", "rewrote", "nw_tos", "chain.yaml", 11),
    }
    with planted(lab, rules):
        # A branch may drop, so the first of these is no disagreement.
        until(lambda: found(lab) >= expected, lambda: [udp(lab, p) for p in (5003, 5002, 5001)])
    assert found(lab) == expected


def test_what_the_tap_loses_is_no_disagreement(lab):
    shadowed(lab)
    pid = report(lab)["pid"]

    def whole(said):
        return (said["state"], said["sampling"]) == ("watching", 1)

    with lab.server.namespace.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.bind(("", SKIPPED))
        # First behind the meter, then at it.
        os.kill(pid, signal.SIGSTOP)
        flood(lab, 500, pause=0.1)
        os.kill(pid, signal.SIGCONT)
        until(lambda: report(lab)["sampling"] < 1)
        until(lambda: whole(report(lab)))
        until(lambda: report(lab)["sampling"] < 1, lambda: flood(lab, 2000))
    until(lambda: whole(report(lab)))
    # A real drop is reported no sooner than any that came before it.
    with planted(lab, {"fw": ("ip", "filter hook forward priority -10", ["tcp dport 5001 drop"])}):
        until(lambda: found(lab), lambda: tcp(lab, 5001))
    assert found(lab) == {("fw", "offload", "dropped", "fw.v4", 5)}
    assert 0 < report(lab)["share"] < 1


def test_the_watcher_lives_as_long_as_its_chain_is_in_shadow(lab):
    chain = shadowed(lab)
    first = report(lab)["pid"]
    with sfc_nfp(lab, "status", "--format", "json") as child:
        assert json.load(child.stdout)["chains"][0]["shadow"]["pid"] == first
    apply(lab.switch, chain)
    assert report(lab)["pid"] == first
    os.kill(first, signal.SIGKILL)
    until(lambda: process.stopped(lab.switch, bridge.read(lab.switch).records["tried"]))
    assert report(lab)["state"] == "stopped"
    apply(lab.switch, chain)
    until(lambda: report(lab)["state"] == "watching")
    apply(lab.switch, lab.serial())
    assert report(lab) is None
    until(lambda: not leftovers(lab))


def sfc_nfp(lab, *words):
    return subprocess.Popen(
        [sys.executable, "-m", "sfc_nfp", *map(str, words)],
        env={**os.environ, "OVS_RUNDIR": str(lab.switch.rundir)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


@contextmanager
def capturing(lab, function, *options):
    with sfc_nfp(lab, "capture", "tried", "--at", function, *options) as child:
        try:
            assert child.stderr.readline().startswith(b"capturing")
            yield child
        finally:
            child.kill()


def datagrams(pcap):
    frames = [dpkt.ethernet.Ethernet(frame) for _, frame in dpkt.pcap.Reader(io.BytesIO(pcap))]
    assert all(each.type == dpkt.ethernet.ETH_TYPE_IP for each in frames)
    return [each.data for each in frames]


@pytest.mark.parametrize("moves", [None, [Move.JOIN]], ids=["offloaded", "joined"])
def test_a_capture_has_each_packet_as_it_enters_and_leaves(lab, moves):
    change = lab.apply(lab.variant(moves=moves))
    assert any(hop.branches for hop in change.plan.hops) == bool(moves)
    assert udp(lab, WATCHED, times=3, wait=PATIENCE)
    only = "--match", f"udp,tp_dst={WATCHED + 7}", "--match", f"udp,tp_src={WATCHED + 7}"
    with ExitStack() as stack:
        children = {
            name: stack.enter_context(capturing(lab, name, *only, "--count", 4))
            for name in ("nat", "meter", "ids")
        }
        assert udp(lab, WATCHED, wait=PATIENCE)
        assert udp(lab, WATCHED + 7, wait=PATIENCE)
        ended = {name: child.communicate(timeout=PATIENCE) for name, child in children.items()}
    assert {errors for _, errors in ended.values()} == {b"4 packets captured, 0 missed\n"}
    client, public, server = "10.1.0.10", "192.0.2.1", "198.51.100.10"
    taken = {name: datagrams(pcap) for name, (pcap, _) in ended.items()}
    ends = [(str(ip_address(ip.src)), str(ip_address(ip.dst))) for ip in taken["nat"]]
    assert ends == [(client, server), (public, server), (server, public), (server, client)]
    for packets in taken.values():
        assert [ip.data.data for ip in packets] == [b"hello"] * 2 + [b"answer"] * 2
        assert [ip.id for ip in packets] == [ip.id for ip in taken["nat"]]
    assert not leftovers(lab)


def test_a_capture_counts_what_it_misses_and_costs_no_packet(lab, tmp_path):
    lab.apply()
    assert udp(lab, SKIPPED, wait=PATIENCE)
    path = tmp_path / "fw.pcap"
    path.touch(0o644)
    options = "--rate", 10, "--snaplen", 40, "--match", "udp", "-o", path, "--format", "json"
    with (
        capturing(lab, "meter", *options) as child,
        lab.server.namespace.socket(socket.AF_INET, socket.SOCK_DGRAM) as server,
    ):
        assert not apply(lab.switch, lab.chain).changed
        server.bind(("", SKIPPED))
        server.settimeout(PATIENCE)
        flood(lab, 150)
        assert sorted(int(server.recv(9)) for _ in range(150)) == list(range(150))
        child.terminate()
        said = json.loads(child.communicate(timeout=PATIENCE)[0])
    assert child.returncode == 0
    assert said["missed"] == 300 - said["packets"] > 0
    with path.open("rb") as file:
        assert [len(frame) for _, frame in dpkt.pcap.Reader(file)] == [40] * said["packets"]
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_capture_leaves_nothing_behind(lab, tmp_path):
    lab.apply()
    with capturing(lab, "fw"):
        assert leftovers(lab)
    until(lambda: not leftovers(lab))

    kept = tmp_path / "kept"
    kept.write_text("kept")
    with sfc_nfp(lab, "capture", "tried", "--at", "fx", "-o", kept) as child:
        assert b"has no function fx; it has nat, fw" in child.communicate()[1]
    assert (child.returncode, kept.read_text()) == (2, "kept")

    with capturing(lab, "fw") as child:
        delete(lab.switch, "tried")
        assert b"ended early" in child.communicate(timeout=PATIENCE)[1]
    assert (child.returncode, leftovers(lab)) == (1, [])
