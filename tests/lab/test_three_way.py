"""The real kernel, `trace`, and the compiled flows in the real switch, on the same real packets.

SFC_NFP_THREE_WAY_PACKETS sets how many go through the random rule sets.
"""

import os
import re
import select
import socket
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from random import Random

import pytest
from kernel_router import TABLES, Router, header
from test_corpus_against_kernel import DUMPS, aimed, loadable, sides_of, spelt
from test_trace_against_kernel import NETWORKS, SIDES

from nfp_analyzer.capture import stream_packets
from nfp_analyzer.fields import DESTINATION, SOURCE, Direction, Family, Field
from nfp_analyzer.function import Mode
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.passage import turned
from nfp_analyzer.plan import Policy
from nfp_analyzer.trace import Verdict, tracer
from random_rules import Dialect, boundary_packets, random_rules
from sfc_nfp.lab.namespace import Namespace
from sfc_nfp.lab.vswitch import Cable, SwitchOptions, vswitch
from sfc_nfp.openflow import standalone
from traced import HERE, frame, function, share_every_set, write_pcap

PACKETS = int(os.environ.get("SFC_NFP_THREE_WAY_PACKETS", 8000))
SETS = 32
CORPUS_PACKETS = int(os.environ.get("SFC_NFP_CORPUS_PACKETS", 300))
BURST = 100
TAG = b"three:"
ENDS = SOURCE | DESTINATION
COIN = "-m statistic --mode random --probability 0.5"
# Not IP, so it comes out on port 3, after the packets that went in before it.
LAST = b"\2\0\0\0\0\1" * 2 + b"\x88\xb5" + bytes(50)


class Compiled:
    """A switch that runs a compiled program between three wires."""

    def __init__(self, stack, folder):
        self.folder = folder
        self.running = stack.enter_context(vswitch(SwitchOptions(plugin=False)))
        self.switch, space = self.running.switch, stack.enter_context(Namespace("wires"))
        space.sysctl({"ipv6/conf/default/disable_ipv6": 1})
        self.wires = []
        for number in (1, 2, 3):
            self.running.connect([Cable(f"p{number}", space, f"wire{number}")])
            assert self.running.ofport(f"p{number}") == number
            self.wires.append(stack.enter_context(space.socket(socket.AF_PACKET, socket.SOCK_RAW)))
            self.wires[-1].bind((f"wire{number}", 3))

    def load(self, behaviour):
        self.switch.ofctl("del-flows")
        self.switch.ofctl(
            "add-flows", "--bundle", "-", stdin="\n".join(standalone.program(behaviour))
        )
        self.running.drop_cached_flows()

    def forward(self, packets, *, flush=True):
        """Each one's verdict, and its ends as it comes out. All enter by one port."""
        if flush:
            self.switch.appctl("dpctl/flush-conntrack")
        direction, arrived = packets[0][Field.DIRECTION], {}
        verdicts = {self.wires[1 - direction]: Verdict.ACCEPT, self.wires[2]: Verdict.UNKNOWN}
        for start in range(0, len(packets), BURST):
            for number, packet in enumerate(packets[start : start + BURST], start):
                data = frame(packet, TAG + number.to_bytes(4))
                if vlan := packet.get(Field.VLAN):
                    data = data[:12] + b"\x81\0" + vlan.to_bytes(2) + data[12:]
                self.wires[direction].send(data)
            # Recirculation may let one marker overtake the packets of its own batch, but not two.
            for _ in range(2):
                self.wires[direction].send(LAST)
                self._collect(verdicts, arrived)
        capture = write_pcap(self.folder / "switch.pcap", [data for _, data in arrived.values()])
        parsed = dict(zip(arrived, stream_packets(capture), strict=True))
        return [
            (arrived[n][0], ends(parsed[n])) if n in arrived else (Verdict.DROP, None)
            for n in range(len(packets))
        ]

    def _collect(self, verdicts, arrived):
        wait = 10
        while ready := select.select(list(verdicts), [], [], wait)[0]:
            data = ready[0].recv(2048)
            if data == LAST:
                wait = 0
            elif TAG in data:
                arrived[int.from_bytes(data[-4:])] = verdicts[ready[0]], data
        assert not wait, "the switch has stopped"


def ends(packet):
    return {field: value for field, value in packet.items() if field in ENDS and value}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    with ExitStack() as stack:
        yield Compiled(stack, tmp_path_factory.mktemp("compiled"))


@pytest.fixture(scope="module")
def router(tmp_path_factory):
    with ExitStack() as stack:
        yield Router(stack, tmp_path_factory.mktemp("router"), SIDES)


def traced(firewall, packets):
    return list(map(tracer(Policy("chain", (firewall,))), packets))


def batches(packets, traces):
    """Lists of positions. No two in one list could meet in a connection table."""
    found = []
    for position, (packet, way) in enumerate(zip(packets, traces, strict=True)):
        half = {**packet, **{f: way.packet[f] for f in DESTINATION if f in way.packet}}
        views = (packet, half, way.packet)
        keys = {(packet[Field.NW_PROTO], *sorted(ends(each).values())) for each in views}
        direction = packet[Field.DIRECTION]
        home = next((b for b in found if b[0] == direction and b[1].isdisjoint(keys)), None)
        if home is None:
            found.append(home := (direction, set(), []))
        home[1].update(keys)
        home[2].append(position)
    return [positions for _, _, positions in found]


def check_kernel(sent, way, came):
    if way.verdict is not Verdict.UNKNOWN:
        settled = came and {f: value for f, value in came.items() if f not in way.unsettled}
        expected = header(way.packet) if way.verdict is Verdict.ACCEPT else None
        assert header(settled) == expected, f"kernel: {spelt(sent)}"


def check_switch(sent, way, verdict, came):
    """A translation that the files leave open is undecided too, and so may discovery be."""
    if sent[Field.FAMILY] and sent.get(Field.ICMP_TYPE) in standalone.DISCOVERY:
        assert verdict in (way.verdict, Verdict.UNKNOWN), f"switch: {spelt(sent)}"
        return
    expected = Verdict.UNKNOWN if way.unsettled & ENDS else way.verdict
    assert verdict is expected, f"switch: {spelt(sent)}"
    assert verdict is not Verdict.ACCEPT or came == ends(way.packet), f"switch: {spelt(sent)}"


def with_coins(rng, text):
    """Makes some rules outside the nat table depend on chance."""
    tables = re.split(r"(?m)^(?=\*)", text)
    return "".join(
        re.sub(
            r"(?m) -[jg] (?!MARK|NOTRACK|CT)\w+$",
            lambda target: f" {COIN}" * (rng.random() < 0.5) + target[0],
            table,
        )
        if table.startswith(("*filter", "*raw"))
        else table
        for table in tables
    )


@pytest.mark.parametrize(
    ("version", "direction", "shared"),
    [
        *product([4, 6], Direction, [False]),
        (4, Direction.FORWARD, True),
        (6, Direction.REVERSE, True),
    ],
)
def test_random_rule_sets(router, compiled, tmp_path, monkeypatch, version, direction, shared):
    if shared:
        share_every_set(monkeypatch)
    near, far = (NETWORKS[side][version == 6] for side in (direction, direction.opposite))
    seen, count = Counter(), -(-PACKETS // SETS)
    for seed in range(SETS // 4):
        rng = Random(f"three {version} {direction} {seed}")
        dialect = Dialect(version, TABLES if seed % 4 else ("filter",), effects=True)
        dialect = replace(
            dialect, marks=seed % 3 == 1, source_network=near, destination_network=far
        )
        rules = random_rules(rng, dialect)
        text = with_coins(rng, rules.text) if seed % 2 == 0 else rules.text
        firewall = function(tmp_path, text, sides=SIDES)
        router.load(text, version)
        compiled.load(firewall.behaviour)
        lines = boundary_packets(rng, rules, count)
        packets = [{**parse_packet(line, HERE), Field.DIRECTION: direction} for line in lines]
        ways = traced(firewall, packets)
        for batch in batches(packets, ways):
            sent = [packets[n] for n in batch]
            forwarded = router.forward(sent[:1]) + router.forward(sent[1:], flush=False)
            answers = forwarded, compiled.forward(sent)
            for n, kernel, switch in zip(batch, *answers, strict=True):
                check_kernel(packets[n], ways[n], kernel)
                check_switch(packets[n], ways[n], *switch)
                seen[str(ways[n].verdict)] += 1
                seen["translated"] += ends(ways[n].packet) != ends(packets[n])
    print(dict(seen))
    assert seen.total() - seen["translated"] >= PACKETS / 4
    assert len(seen) == 4
    assert min(seen.values()) > PACKETS / 1000, seen


BOTH_ENDS = """\
*nat
-A PREROUTING -p udp -d 10.2.0.1 -j DNAT --to-destination 10.2.0.7:53
-A POSTROUTING -s 10.1.0.5 -j SNAT --to-source 10.1.0.99
COMMIT
*filter
:FORWARD DROP
-A FORWARD -i eth0 -s 10.1.0.4/31 -d 10.2.0.7 -j ACCEPT
-A FORWARD -s 10.2.0.7 -d 10.1.0.4/31 -m state --state ESTABLISHED -j ACCEPT
COMMIT
"""


@pytest.mark.parametrize("client", ["10.1.0.4", "10.1.0.5"])
@pytest.mark.parametrize("server", ["10.2.0.1", "10.2.0.7"])
def test_later_packets_follow_the_translation(router, compiled, tmp_path, client, server):
    router.load(BOTH_ENDS, 4)
    compiled.load(function(tmp_path, BOTH_ENDS, sides=SIDES).behaviour)
    request = parse_packet(f"udp,nw_src={client},nw_dst={server},tp_src=2000,tp_dst=5", HERE)
    packet = request = {**request, Field.DIRECTION: Direction.FORWARD}
    for step in range(4):
        (came,) = router.forward([packet], flush=not step)
        assert compiled.forward([packet], flush=not step) == [(Verdict.ACCEPT, ends(came))]
        packet = request if step % 2 else turned({**came, Field.DIRECTION: Direction.FORWARD})


@pytest.mark.parametrize("path", DUMPS, ids=lambda path: path.stem)
def test_the_corpus(compiled, tmp_path, path):
    text = loadable(path)
    sides = sides_of(text)
    firewall, rng = function(tmp_path, text, sides=sides), Random(path.name)
    matches = [match for rule in firewall.behaviour.rules() for match in rule.matches] or [{}]
    (family,) = firewall.behaviour.families
    packets = [aimed(rng, family, matches, sides) for _ in range(CORPUS_PACKETS)]
    compiled.load(firewall.behaviour)
    with ExitStack() as stack:
        router = Router(stack, tmp_path, sides)
        router.load(text, 6 if family is Family.IPV6 else 4)
        for each in zip(packets, traced(firewall, packets), router.forward(packets), strict=True):
            check_kernel(*each)
    # The compiled program does not route.
    ways, seen = traced(replace(firewall, mode=Mode.BRIDGED), packets), Counter()
    for batch in batches(packets, ways):
        for n, switch in zip(batch, compiled.forward([packets[n] for n in batch]), strict=True):
            seen[str(switch[0])] += 1
            # `--random` also picks a ping's id, which `trace` does not follow.
            translated = ends(ways[n].packet) != ends(packets[n])
            random_id = translated and "--random" in text and Field.ICMP_TYPE in packets[n]
            if not (random_id and switch[0] is Verdict.UNKNOWN):
                check_switch(packets[n], ways[n], *switch)
    print(path.stem, dict(seen))
