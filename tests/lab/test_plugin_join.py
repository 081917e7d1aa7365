"""The join in a real switch with two poll-mode threads. The test plays the branches."""

import time
from collections.abc import Iterator

import dpkt
import pytest
from plugin_rig import LEFT_MAC, QUIET, RIGHT_MAC, Rig, frame, mac, numbered, rig_with, tagged

from nfp_analyzer.fields import SOURCE
from sfc_nfp.lab.vswitch import Cable
from sfc_nfp.plugin import apps, control
from sfc_nfp.plugin.apps import Branch, Join

STAMPS = 32768
BATCH = 512
V6 = {"source": "fd00::1", "destination": "fd01::1"}
NAT_MACS = ("02:00:00:00:01:01", "02:00:00:00:01:02")
FIREWALL_THEN_NAT = (Branch(), Branch(routed=True, writes=SOURCE, macs=NAT_MACS))
LONG = 600_000_000


@pytest.fixture(scope="module")
def rig() -> Iterator[Rig]:
    with rig_with("left", "right", *(f"b{at}" for at in range(8)), threads=2) as made:
        yield made


def flows(rig: Rig, join: Join) -> list[str]:
    made = [rig.feed("left", join.fork), rig.deliver(join.release, "right")]
    for at in range(len(join.branches)):
        made.append(rig.deliver(join.to_branch(at), f"b{at}"))
        made.append(rig.feed(f"b{at}", join.from_branch(at)))
    return made


def walk(rig: Rig, join: Join, packet: bytes) -> None:
    """Show that the packet is released once the branches, in turn, have returned it."""
    rig.wires["left"].send([packet])
    for at in range(len(join.branches)):
        rig.wires[f"b{at}"].send(rig.wires[f"b{at}"].take(1))
    assert rig.wires["right"].take(1) == [packet]


def start(rig: Rig, branches: tuple[Branch, ...] = (Branch(), Branch()), **options: int) -> Join:
    join = Join(branches=branches, **{"timeout_us": LONG, **options})
    rig.program(join, flows(rig, join))
    walk(rig, join, frame(b"a new join walks first"))
    return join


def fork(rig: Rig, packets: list[bytes], count: int = 2) -> list[list[bytes]]:
    rig.wires["left"].send(packets)
    return [rig.wires[f"b{at}"].take(len(packets)) for at in range(count)]


def nat(copy: bytes) -> bytes:
    l3 = dpkt.ethernet.Ethernet(copy).data
    l3.src, l3.ttl, l3.sum, l3.data.sport, l3.data.sum = bytes([192, 0, 2, 1]), l3.ttl - 1, 0, 7, 0
    return mac(NAT_MACS[1]) + mac(NAT_MACS[0]) + copy[12:14] + bytes(l3)


@pytest.mark.parametrize("count", [2, 8])
def test_packets_wait_for_every_branch_and_keep_their_order(rig: Rig, count: int) -> None:
    join = start(rig, (Branch(),) * count)
    for packets in (numbered(200, label=77), numbered(200, label=0xFFFFF, tcp=True, **V6)):
        *others, last = fork(rig, packets, count)
        for at, copies in enumerate(others):
            rig.wires[f"b{at}"].send(copies)
        assert rig.wires["right"].drain() == []
        rig.wires[f"b{count - 1}"].send(last)
        assert rig.wires["right"].take(200) == packets
    counters = rig.counters(join)
    assert (counters["forked"], counters["released"], counters["held"]) == (400, 401, 0)
    assert counters["returned"] == [401] * count
    assert counters["wait_ns"][-1] > counters["wait_ns"][0] > 0


@pytest.mark.parametrize(
    "packet",
    [
        pytest.param(frame(tcp=True, label=5), id="retransmission"),
        pytest.param(frame(b"", tcp=True, label=0), id="duplicate ACK with IP ID 0"),
        pytest.param(frame(**V6), id="IPv6"),
        pytest.param(tagged(frame(), apps.FIRST_GATE + 1), id="tagged as branch 0's return"),
        pytest.param(tagged(frame(), 0x8000 | apps.FIRST_GATE), id="tagged as released"),
    ],
)
def test_a_look_alike_does_not_stand_in_for_a_dropped_copy(rig: Rig, packet: bytes) -> None:
    join = start(rig)
    first, second = fork(rig, [packet] * 20)
    rig.wires["b0"].send(first[0::2] * 2)
    rig.wires["b1"].send(second[1::2] * 2)
    assert rig.counters(join, lambda now: now["unmatched"] == 20)["released"] == 1
    rig.wires["b1"].send(second[:1])
    assert rig.wires["right"].take(1) + rig.wires["right"].drain() == [packet]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_two_clients_that_a_nat_makes_identical(rig: Rig, order: tuple[int, int]) -> None:
    join = start(rig, FIREWALL_THEN_NAT)
    denied, allowed = frame(source="10.0.0.66", label=66), frame(source="10.0.0.1", label=1)
    at_firewall, at_nat = fork(rig, [denied, allowed] * 50)
    returns = (at_firewall[1::2], [nat(copy) for copy in at_nat])
    for at in order:
        rig.wires[f"b{at}"].send(returns[at])
        rig.counters(join, lambda now, at=at: now["returned"][at] == 1 + len(returns[at]))
    assert rig.wires["right"].take(50) + rig.wires["right"].drain() == [nat(allowed)] * 50


def test_a_fragment_is_never_forked_or_released(rig: Rig) -> None:
    join = start(rig)
    first, second = fork(rig, [frame()])
    more_follow = second[0][:20] + bytes([second[0][20] | 0x20]) + second[0][21:]
    rig.wires["left"].send([more_follow])
    rig.wires["b0"].send(first)
    rig.wires["b1"].send([more_follow])
    counters = rig.counters(join, lambda now: (now["malformed"], now["returned"][0]) == (2, 2))
    assert (counters["forked"], counters["walked"], counters["released"]) == (1, 1, 1)


def test_a_dead_branch_times_out_and_its_late_copies_are_dropped(rig: Rig) -> None:
    join = start(rig, timeout_us=2_000_000)
    first, second = fork(rig, numbered(10))
    rig.wires["b0"].send(first)
    assert rig.counters(join, lambda now: now["timed_out"] == 10)["dropped"] == [0, 10]
    rig.wires["b1"].send(second)
    assert rig.counters(join, lambda now: now["unmatched"] == 10)["held"] == 0
    assert rig.wires["right"].drain() == []


def test_a_nat_stalled_past_the_wrap_releases_no_denied_packet(rig: Rig) -> None:
    join = start(rig, FIREWALL_THEN_NAT)
    denied, allowed = frame(source="10.0.0.66", label=66), frame(source="10.0.0.1", label=1)
    stalled = fork(rig, [denied] * 300)[1]
    # The NAT's queue is full from here on. The firewall passes two laps of look-alikes.
    for _ in range(2 * STAMPS // BATCH + 2):
        rig.wires["left"].send([allowed] * BATCH)
        rig.wires["b0"].send(rig.wires["b0"].take(BATCH))
        rig.wires["b1"].take(BATCH)
    rig.wires["b1"].send([nat(copy) for copy in stalled])
    counters = rig.counters(join, lambda now: now["returned"][1] + now["unmatched"] == 301)
    assert (counters["forked"], counters["released"]) == (STAMPS, 1)
    assert counters["table_full"] == counters["walked"] - 1 - STAMPS > 0
    assert rig.wires["right"].drain() == []

    walk(rig, join, frame(b"the NAT is back"))
    # These reuse the denied packets' stamps. A random seed puts one packet in 16 in doubt, and that
    # one walks. The ports give each digest to just one or two of them.
    for port in range(32):
        walk(rig, join, frame(b"and forks resume", ports=(1, port)))
    assert rig.counters(join)["forked"] >= STAMPS + 24


def test_nothing_is_lost_while_the_thread_that_runs_the_join_is_stalled(rig: Rig) -> None:
    """More come than DPDK's ring holds, and than the join takes in one poll."""
    join = start(rig)
    [running] = [ports for ports in rig.polled().values() if apps.PORT not in ports]
    spare = next(name for name in running if name not in ("left", "right", "b0", "b1"))
    rig.switch.ofctl("add-flow", rig.feed(spare, join.fork))
    rig.running.drop_cached_flows()
    packets = numbered(2000)
    rig.wires[spare].send(packets[:1])
    rig.counters(join, lambda now: now["forked"] == 1)
    with rig.ring_stalled():
        rig.wires[spare].send(packets[1:])
        time.sleep(2 * QUIET)
    for name in ("b0", "b1"):
        rig.wires[name].send(rig.wires[name].take(len(packets)))
    assert rig.wires["right"].take(len(packets)) == packets


def test_a_reset_keeps_its_place_and_a_branch_may_send_its_own(rig: Rig) -> None:
    start(rig)
    b0, b1, right = (rig.wires[name] for name in ("b0", "b1", "right"))
    data, reset = frame(tcp=True), frame(b"", tcp=True, flags=dpkt.tcp.TH_RST)
    rig.wires["left"].send([data, reset])
    at_first = b0.take(2)
    at_second = b1.take(1)
    assert (at_first[1], b1.drain()) == (reset, [])
    b0.send(at_first)
    b1.send(at_second + b1.take(1))
    assert right.take(2) == [data, reset]

    b0.send([reset])
    assert (b1.take(1), right.drain()) == ([reset], [])
    b1.send([reset])
    assert right.take(1) == [reset]


def test_a_branch_behind_a_router_gets_the_macs_that_a_walker_had(rig: Rig) -> None:
    join = Join(branches=(Branch(routed=True, writes=SOURCE), Branch()), timeout_us=LONG)
    rig.program(join, flows(rig, join))
    rig.wires["left"].send([frame()])
    rig.wires["b0"].send([nat(*rig.wires["b0"].take(1))])
    rig.wires["b1"].send(rig.wires["b1"].take(1))
    assert rig.wires["right"].take(1) == [nat(frame())]
    [at_router], [behind] = fork(rig, [frame()])
    assert (at_router[:12], behind[:12]) == (frame()[:12], nat(frame())[:12])


def test_a_full_store_drops_and_counts(rig: Rig) -> None:
    join = start(rig, FIREWALL_THEN_NAT, memory_kib=4)
    at_firewall, at_nat = fork(rig, numbered(20))
    rig.wires["b1"].send([nat(copy) for copy in at_nat])
    rig.counters(join, lambda now: now["table_full"] == 4)
    rig.wires["b0"].send(at_firewall)
    released = rig.wires["right"].take(16) + rig.wires["right"].drain()
    assert released == [nat(each) for each in numbered(16)]


def test_copies_from_before_a_restart_release_nothing(rig: Rig) -> None:
    join = start(rig)
    old = fork(rig, [frame()] * 5)[1]
    rig.running.restart()
    rig.program(None, flows(rig, join))
    rig.wires["left"].send([frame()])
    assert rig.wires["b0"].drain() == rig.wires["right"].drain(0) == []

    with control.connect(rig.switch) as plugin:
        plugin.create(join)
    rig.wires["left"].send([frame()] * 5)
    walkers = rig.wires["b0"].take(5)
    rig.wires["b1"].send(old)
    assert rig.counters(join, lambda now: now["unmatched"] == 5)["released"] == 0
    rig.wires["b0"].send(walkers)
    rig.wires["b1"].send(rig.wires["b1"].take(5))
    assert rig.wires["right"].take(5) == [frame()] * 5


ROUTER_MACS = ("02:00:00:00:02:01", "02:00:00:00:02:02")


@pytest.fixture(scope="module")
def router(rig: Rig) -> None:
    """Real netfilter: it rejects port 23, and its way out has an MTU of 1400."""
    inside = rig.namespace("router")
    inside.sysctl({"ipv6/conf/default/disable_ipv6": 0, "ipv6/conf/default/accept_dad": 0})
    inside.sysctl({"ipv4/ip_forward": 1, "ipv6/conf/all/forwarding": 1})
    inside.sysctl({"ipv4/icmp_ratelimit": 0, "ipv6/icmp/ratelimit": 0})
    rig.running.connect(
        [Cable("r-in", inside, "in", RIGHT_MAC), Cable("r-out", inside, "out", ROUTER_MACS[0])]
    )
    commands = ["link set dev out mtu 1400"]
    for net, (device, neighbour) in enumerate((("in", LEFT_MAC), ("out", ROUTER_MACS[1]))):
        for prefix, length in ((f"10.0.{net}.", 24), (f"fd0{net}::", 64)):
            commands.append(f"address add {prefix}254/{length} dev {device}")
            commands.append(f"neighbour add {prefix}1 lladdr {neighbour} dev {device}")
    inside.ip(commands)
    for program in ("iptables-restore", "ip6tables-restore"):
        inside.run(program, stdin="*filter\n-A FORWARD -p udp --dport 23 -j REJECT\nCOMMIT\n")


def without_outer_id(error: bytes) -> bytes:
    """The kernel draws an ICMP error's own IP ID at random."""
    return error[:18] + error[20:24] + error[26:] if error[12:14] == b"\x08\0" else error


@pytest.mark.usefixtures("router")
def test_a_real_router_behaves_as_it_does_in_series(rig: Rig) -> None:
    left, right, b0 = rig.wires["left"], rig.wires["right"], rig.wires["b0"]
    ports = {name: rig.running.ofport(name) for name in ("left", "right", "r-in", "r-out")}
    # Each is a connection of its own, so that none walks for an earlier one's sake.
    packets = [frame(b"x" * 1450, label=9)]
    for family in ({}, V6):
        packets += [frame(label=9, ttl=ttl, ports=(ttl, 80), **family) for ttl in (64, 2, 1)]
        packets.append(frame(label=9, ports=(4000, 23), **family))
    packets.append(frame(b"x" * 1400, label=9, **V6))
    counts = [(2, 0), *[(1, 0), (1, 0), (0, 1), (0, 1)] * 2, (0, 1)]
    errors = ("icmp", "icmp6,icmp_type=1", "icmp6,icmp_type=2", "icmp6,icmp_type=3")
    fragments = f"priority=9,in_port={ports['r-out']},ip,ip_frag=yes,actions={ports['right']}"

    def observe(through_b0: bool) -> list[tuple[list[bytes], list[bytes]]]:
        seen = []
        for packet, (onward, back) in zip(packets, counts, strict=True):
            left.send([packet])
            if through_b0:
                b0.send(b0.take(1))
            seen.append((right.take(onward), [without_outer_id(each) for each in left.take(back)]))
        assert right.drain() == left.drain(0) == []
        return seen

    serial = [f"in_port={ports['left']},actions={ports['r-in']}", fragments]
    serial += [f"in_port={ports['r-out']},{p},actions={ports['right']}" for p in ("udp", "udp6")]
    serial += [f"in_port={ports['r-in']},{each},actions={ports['left']}" for each in errors]
    rig.program(None, serial)
    expected = observe(through_b0=False)

    join = Join(branches=(Branch(), Branch(routed=True)), mtu=1400, timeout_us=LONG)
    joined = [*flows(rig, join)[:4], fragments, rig.deliver(join.to_branch(1), "r-in")]
    joined += [rig.feed("r-out", join.from_branch(1), f"priority=5,{p}") for p in ("udp", "udp6")]
    joined += [rig.feed("r-in", join.restore_in(1), each) for each in errors]
    rig.program(join, [*joined, rig.deliver(join.restore_out(1), "left")])
    assert observe(through_b0=True) == expected
    counters = rig.counters(join)
    assert counters["restored"] == 5
    assert counters["forked"] >= 4
