"""What `compile` prints, loaded into the real switch, against `trace`."""

import os
import re
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from nfp_analyzer.fields import Field, State
from nfp_analyzer.match_syntax import parse_packet
from random_rules import Dialect, boundary_packets, random_rules
from sfc_nfp.lab.vswitch import vswitch
from traced import HERE, function, outcome

VERDICTS = {(): "drop", ("2",): "accept", ("3",): "unknown"}


@pytest.fixture(scope="module")
def switch():
    with vswitch() as running:
        for number in (1, 2, 3):
            settings = "type=internal", f"ofport_request={number}"
            name = f"p{number}"
            running.switch.vsctl(
                "add-port", "br-nfp", name, "--", "set", "Interface", name, *settings
            )
        yield running.switch


def load(switch, path):
    command = [sys.executable, "-m", "sfc_nfp", "compile", path, "--interfaces", "eth0,eth1"]
    flows = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    switch.ofctl("del-flows")
    switch.ofctl("add-flows", "--bundle", "-", stdin=flows)


def judged(switch, packet, state="trk,new"):
    """The verdict, and the translation that the connection is committed with."""
    protocol = packet.split(",")[0].rstrip("6")
    packet = packet.replace("tp_", f"{protocol}_")
    packet = packet.replace("icmp_", "icmpv6_") if "icmp6" in packet else packet
    steps = switch.appctl("ofproto/trace", "br-nfp", f"in_port=1,{packet}", "--ct-next", state)
    return VERDICTS[tuple(re.findall(r"^ +output:(\d)", steps, re.M))], re.findall(
        r"nat\(\w+=(.*?)\)", steps
    )


@pytest.mark.parametrize("seed", range(10))
def test_random_rules(switch, tmp_path, seed):
    rng = Random(seed)
    tables = ("raw", "mangle", "nat", "filter") if seed > 3 else ("filter",)
    rules = random_rules(rng, Dialect(4 + seed % 2 * 2, tables, effects=True), 40)
    fw = function(tmp_path, rules.text)
    load(switch, tmp_path / "iptables-0.rules")
    for packet in boundary_packets(rng, rules, 80):
        invalid = parse_packet(packet, HERE)[Field.CT_STATE] == State.INVALID
        verdict, targets = judged(switch, packet, "trk,inv" if invalid else "trk,new")
        expected, *changes = outcome(fw, packet).split()
        addresses = [each.split("=")[1] for each in changes if not each.startswith("tp_")]
        assert verdict == expected, packet
        assert all(address in " ".join(targets) for address in addresses), packet


def test_unknown_rules_go_out_on_port_3(switch, tmp_path):
    path = tmp_path / "fw.rules"
    path.write_text(
        "*filter\n:FORWARD DROP [0:0]\n"
        "-A FORWARD -m state --state ESTABLISHED -j ACCEPT\n"
        "-A FORWARD -p udp -m recent --rcheck -j ACCEPT\nCOMMIT\n"
    )
    load(switch, path)
    packets = "udp", "tcp", "udp6", "udp,nw_frag=later"
    assert [judged(switch, each)[0] for each in packets] == [
        "unknown",
        "drop",
        "unknown",
        "unknown",
    ]
    assert judged(switch, "udp", "trk,est")[0] == "accept"


def test_snort_rules(switch, tmp_path):
    path = tmp_path / "ips.rules"
    path.write_text(
        "drop tcp any any -> any 23 (sid:1;)\n"
        'drop tcp any any -> any 80 (content:"x"; sid:2;)\n'
        'alert tcp any any -> any 25 (content:"x"; sid:3;)\n'
        'drop tcp any any -> any 80 (content:"y"; sid:4;)\n'
        'drop tcp any any -> any 21 (content:"x"; sid:5;)\n'
        "drop tcp any any -> any 21 (sid:6;)\n"
    )
    load(switch, path)
    verdicts = [judged(switch, f"tcp,tp_dst={port}")[0] for port in (23, 80, 25, 21)]
    assert verdicts == ["drop", "unknown", "accept", "drop"]


@pytest.mark.skipif("SFC_NFP_CORPUS" not in os.environ, reason="SFC_NFP_CORPUS is not set")
def test_the_corpus_loads(switch, tmp_path):
    corpus = Path(os.environ["SFC_NFP_CORPUS"])
    paths = [*corpus.glob("iptables/*.rules"), *corpus.glob("snort/*.rules")]
    paths += corpus.glob("classbench/*_1k")
    assert paths
    for path in paths:
        if path.name != "qubes.rules":  # It has prose before the dump.
            copy = tmp_path / path.name
            copy.write_bytes(path.read_bytes().replace(b"XX:XX:XX:XX:XX:XX", b"02:00:00:00:00:01"))
            load(switch, copy)
            assert judged(switch, "tcp,nw_src=10.0.0.1,tp_dst=80,tcp_flags=syn")[0]
