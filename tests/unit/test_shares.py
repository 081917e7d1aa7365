"""The share of a capture that a plan speeds up."""

import os
from itertools import chain, repeat
from pathlib import Path
from random import Random

import pytest

from nfp_analyzer import source
from nfp_analyzer.capture import stream_packets
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Field
from nfp_analyzer.match import both, fits, ranges
from nfp_analyzer.match_index import MatchIndex, members
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.plan import Move
from nfp_analyzer.planner import plan
from nfp_analyzer.shares import shares
from sfc_nfp import chainfile
from traced import HERE, frame, write_pcap

ESTABLISHED = "-A FORWARD -m state --state ESTABLISHED,RELATED -j ACCEPT"
SNAT = "*nat\n-A POSTROUTING -o eth1 -j SNAT --to-source 192.0.2.1\nCOMMIT\n"
ROUTED = (
    "interfaces: {ingress: {name: eth0, mac: '02:00:00:00:00:01', "
    "routes: [{to: 10.0.0.0/8, mac: '02:00:00:00:00:02'}]}, "
    "egress: {name: eth1, mac: '02:00:00:00:00:03', "
    "routes: [{to: 0.0.0.0/0, mac: '02:00:00:00:00:04'}]}}"
)


def filtering(*rules):
    return "\n".join(["*filter", ":FORWARD DROP [0:0]", *rules, "COMMIT\n"])


@pytest.fixture
def planned(tmp_path):
    def make(keys="", sides=ROUTED, more=(), **files):
        lines = ["name: c", keys, "functions:"]
        for name, text in files.items():
            (tmp_path / name).write_text(text)
            lines.append(
                f"  - {{name: {name}, kind: iptables, rules: {name}, {sides}, authoritative: true}}"
            )
        (tmp_path / "chain.yaml").write_text("\n".join([*lines, *more]))
        return plan(chainfile.load(tmp_path / "chain.yaml").policy)

    return make


def tcp(port, flags="syn >syn|ack ack psh|ack >ack fin|ack >fin|ack ack", client="10.1.0.5"):
    """`>` marks a packet from the server."""
    out = f"nw_src={client},nw_dst=198.51.100.7,tp_src=40000,tp_dst={port}"
    back = f"nw_dst={client},nw_src=198.51.100.7,tp_dst=40000,tp_src={port}"
    return [
        parse_packet(f"tcp,{back if '>' in each else out},tcp_flags={each.lstrip('>')}", HERE)
        for each in flags.split()
    ]


def test_a_rule_that_holds_connections_back_is_named(planned):
    rules = filtering(
        ESTABLISHED,
        "-A FORWARD -p tcp --dport 22 -m statistic --mode random --probability 0.5 -j ACCEPT",
        "-A FORWARD -p tcp --dport 80 -j ACCEPT",
    )
    result = shares(
        planned("moves: [offload]", fw=rules), [*tcp(80), *tcp(22), *tcp(23, "syn"), None]
    )
    assert (result.packets, result.entered, result.unhindered) == (18, 17, 9)
    assert result.functions[0][1:] == (17, {Move.OFFLOAD: 9, None: 8}, 1)
    assert [(each.origin.line, each.packets) for each in result.held_back] == [(4, 8)]
    assert result.document()["functions"][0]["moves"] == {"offload": 9, "serial": 8}


def test_a_function_behind_a_nat_sees_translated_packets(planned):
    rules = filtering(
        "-A FORWARD -i eth0 -s 192.0.2.1 -j ACCEPT", "-A FORWARD -i eth1 -d 192.0.2.1 -j ACCEPT"
    )
    sides = ROUTED.replace("10.0.0.0/8", "0.0.0.0/1").replace("0.0.0.0/0", "198.0.0.0/8")
    chained = planned(sides=sides, more=["  - {name: ids, kind: ids}"], nat=SNAT, fw=rules)
    result = shares(chained, tcp(80))
    assert [(each.reached, each.denied) for each in result.functions] == [(8, 0)] * 3
    assert result.functions[0].moves == {Move.OFFLOAD: 8}
    assert result.functions[2].moves == {Move.MIRROR: 8}


def test_the_classifier_tells_who_is_inside(planned):
    rules = filtering(ESTABLISHED, "-A FORWARD -i eth0 -j ACCEPT")
    chained = planned("classifier: ip,nw_src=10.1.0.0/24", fw=rules)
    packets = tcp(80) + tcp(81, ">syn >syn") + tcp(80, client="10.9.0.1") + tcp(82, ">ack ack")
    result = shares(chained, packets)
    assert (result.packets, result.entered, result.functions[0].denied) == (20, 12, 2)


def test_a_next_hop_is_learned_from_the_first_connection(planned):
    rules = filtering(ESTABLISHED, "-A FORWARD -i eth0 -j ACCEPT")
    chained = planned("moves: [offload]", "interfaces: {ingress: eth0, egress: eth1}", fw=rules)
    result = shares(chained, tcp(80) + tcp(80) + tcp(81))
    assert result.functions[0].moves == {None: 8, Move.OFFLOAD: 16}
    assert "`routes`" in result.held_back[0].text


def test_fragments_and_errors_follow_their_connection(planned):
    ends = "nw_src=10.1.0.5,nw_dst=198.51.100.7"
    lines = [
        line
        for port in (53, 54)
        for line in (
            f"udp,{ends},tp_src=9,tp_dst={port},nw_frag=first",
            f"udp,{ends},nw_frag=later",
        )
    ]
    lines.insert(2, "icmp,nw_dst=10.1.0.5,nw_src=198.51.100.7,icmp_type=3")
    chained = planned(fw=filtering(ESTABLISHED, "-A FORWARD -p udp --dport 53 -j ACCEPT"))
    result = shares(chained, [parse_packet(line, HERE) for line in lines])
    assert result.functions[0][1:] == (5, {Move.OFFLOAD: 5}, 2)


def test_a_long_connection_is_judged_a_few_times(planned, monkeypatch):
    chained = planned(fw=filtering(ESTABLISHED, "-A FORWARD -i eth0 -j ACCEPT"))
    searches, search = [], MatchIndex.at
    monkeypatch.setattr(MatchIndex, "at", lambda *given: searches.append(1) or search(*given))
    packets = chain(tcp(80, "syn >syn|ack"), *repeat(tcp(80, "ack >ack"), 5000))
    assert shares(chained, packets).unhindered == 10_002
    assert len(searches) == 4


def test_a_capture_is_read_past_the_limit_on_files(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_BYTES", 100)
    path = write_pcap(tmp_path / "a.pcap", [frame(each) for each in tcp(80)])
    assert list(stream_packets(path)) == [
        {**p, Field.FRAGMENT: 0, Field.NW_TOS: 0} for p in tcp(80)
    ]
    path.write_bytes(path.read_bytes()[:30])
    with pytest.raises(InputError, match="cut off"):
        list(stream_packets(path))


@pytest.mark.parametrize("size", [0, 40, 5000])
def test_the_index_misses_nothing(size):
    rng, fields = Random(size), (Field.TP_SRC, Field.TP_DST, Field.NW_SRC)

    def match():
        chosen = rng.sample(fields, rng.randint(0, 3))
        return {f: ranges(tuple(sorted(rng.sample(range(9000), 2))) for _ in "ab") for f in chosen}

    matches = [match() for _ in range(size)]
    index = MatchIndex(matches)
    for asked in (match() for _ in range(6)):
        packet = {field: values[0][1] for field, values in asked.items()}
        shared = [both([each], [asked]) for each in matches]
        assert {n for n, m in enumerate(matches) if fits(m, packet)} <= {*members(index.at(packet))}
        assert {n for n, s in enumerate(shared) if s} <= {*members(index.meeting(asked))}
        assert {n for n, s in enumerate(shared) if s == (asked,)} <= {
            *members(index.holding(asked))
        }
        assert not size or index.at(packet).bit_count() < size


def test_a_long_list_of_addresses_leaves_only_the_one_that_fits():
    index = MatchIndex([{Field.NW_SRC: ((4 * n, 4 * n + 1),)} for n in range(20_000)])
    for value in (*range(200), *range(79_900, 80_010)):
        fitting = [value // 4] * (value % 4 < 2 and value < 80_000)
        assert list(members(index.at({Field.NW_SRC: value}))) == fitting


@pytest.mark.parametrize("kind", ["pcap", "text"])
def test_packets_come_whole_through_a_pipe(tmp_path, kind):
    path = write_pcap(tmp_path / "a", [frame(each) for each in tcp(80)])
    if kind == "text":
        path.write_text("".join(f"udp,tp_dst={n}\n" for n in range(1000)))
    reader, writer = os.pipe()
    with open(reader, "rb"):
        with open(writer, "wb") as pipe:
            pipe.write(path.read_bytes())
        assert list(stream_packets(Path(f"/dev/fd/{reader}"))) == list(stream_packets(path))
