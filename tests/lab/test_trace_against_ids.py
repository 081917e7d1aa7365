"""The Snort reader against the real engine, which reads a capture and sends nothing."""

import re
import socket
from collections.abc import Callable
from itertools import product
from pathlib import Path

import pytest

from nfp_analyzer.match_syntax import parse_packet
from sfc_nfp import chainfile
from sfc_nfp.chain import Chain
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.namespace import Namespace, find_program
from traced import HERE, frame, function, outcome, write_pcap

RULES = """\
drop udp [10.1.0.0/16,!10.1.5.0/24] any <> 10.2.0.0/24 [5000,5002:5003] (msg:"a\\;b"; sid:1;)
drop udp any 6000: -> !10.2.0.0/24 :5001 (msg:"open ranges"; sid:2;)
drop tcp any any -> fd00:2::/64 !5000 (msg:"negated port"; sid:3;)
drop icmp 10.1.5.5 any -> any any (msg:"icmp"; sid:4;)
drop ip 10.3.0.0/16 any -> 10.2.0.9 any (msg:"ip"; sid:5;)
drop udp 10.1.5.5 any -> any 5004 (msg:"payload"; content:"evil"; sid:6;)
"""
HOSTS = {
    "nw": ("10.1.0.5", "10.1.5.5", "10.2.0.9", "10.3.0.5"),
    "ipv6": ("fd00:1::5", "fd00:2::5"),
}
PORTS = ((4000, 5000), (4001, 5001), (6000, 5001), (4003, 5003), (4004, 5004), (5002, 4005))


def fired(folder: Path, frames: list[bytes]) -> set[int]:
    """The indexes of the frames on which a rule fired. The capture holds one a second."""
    capture = write_pcap(folder / "sent.pcap", frames)
    rules = folder / "engine.rules"
    rules.write_text(RULES.replace("drop ", "alert "))
    with Namespace("ids") as space:
        if find_program("snort"):
            log = space.run("snort", "-q", "-R", rules, "-r", capture, "-A", "fast", "-U")
        else:
            space.run("suricata", "-S", rules, "-r", capture, "-l", folder, env={"TZ": "UTC"})
            log = (folder / "fast.log").read_text()
    return seconds(log)


def seconds(log: str) -> set[int]:
    times = re.findall(r"-00:(\d\d):(\d\d)\.", log)
    return {int(minutes) * 60 + int(seconds) - 1 for minutes, seconds in times}


def grid() -> list[str]:
    lines = []
    for prefix, hosts in HOSTS.items():
        six = "6" * (prefix == "ipv6")
        for source, destination in product(hosts, hosts):
            ends = f"{prefix}_src={source},{prefix}_dst={destination}"
            if source != destination:
                lines.append(f"icmp{six},{ends},icmp_type={128 if six else 8}")
                for name, (near, far) in product(("tcp", "udp"), PORTS):
                    lines.append(f"{name}{six},{ends},tp_src={near},tp_dst={far}")
    return lines


def test_headers_match_what_the_engine_matches(tmp_path: Path) -> None:
    lines = grid()
    frames = [frame(parse_packet(line, HERE), b"evil" * ("udp" in line)) for line in lines]
    hits = fired(tmp_path, frames)
    ips = function(tmp_path, RULES, kind="snort")
    verdicts = {line: outcome(ips, line) for line in lines}
    assert set(verdicts.values()) == {"accept", "drop", "unknown"}
    for index, line in enumerate(lines):
        if line.startswith("udp6") and "tp_src=6000" in line:
            # Only Snort takes IPv6 to lie outside an IPv4 network.
            assert verdicts[line] == "unknown"
        else:
            assert (index in hits) == (verdicts[line] != "accept"), line


def test_a_packet_in_a_tunnel_is_never_taken_as_safe(tmp_path: Path) -> None:
    first, second = (
        frame(parse_packet(f"udp,nw_src=10.3.0.{host},nw_dst=10.2.0.9,tp_src=9,tp_dst=9", HERE))
        for host in (5, 6)
    )
    ends = "nw_src=192.0.2.1,nw_dst=192.0.2.2"
    carriers = {
        f"ip,{ends},nw_proto=47": b"\0\0\x08\0" + first[14:],
        f"udp,{ends},tp_src=999,tp_dst=4789": b"\x08\0\0\0\0\0\1\0" + second,
    }
    frames = [frame(parse_packet(line, HERE), payload) for line, payload in carriers.items()]
    assert fired(tmp_path, frames) == {0, 1}
    ips = function(tmp_path, RULES, kind="snort")
    assert [outcome(ips, line) for line in carriers] == ["unknown", "unknown"]


INCLUDED = """\
alert udp $EXTERNAL_NET any -> $HOME_NET $WATCHED (msg:"in"; content:"evil"; sid:1;)
alert tcp $HOME_NET any -> !$HOME_NET !$WATCHED (msg:"out"; sid:2;)
"""
CONFIGURATIONS = {
    "snort.lua": """\
HOME_NET = '10.1.0.0/16'
-- HOME_NET = 'any'
HOME_NET = '[' .. HOME_NET .. ', fd00:2::/64]'
include('ports.lua')
ips = { include = 'top.rules', variables = {
    nets = { HOME_NET = HOME_NET, EXTERNAL_NET = '!$HOME_NET' }, ports = { WATCHED = PORTS },
} }
""",
    "suricata.yaml": """\
%YAML 1.1
---
vars:
  address-groups:
    HOME_NET: "[10.1.0.0/16, fd00:2::/64]"
    EXTERNAL_NET: "!$HOME_NET"
  port-groups:
    WATCHED: "[5000,5003:]"
decoder: {teredo: {ports: 3544}}
default-rule-path: .
rule-files: [included.rules]
outputs: [fast: {enabled: yes}]
""",
}


def configured(folder: Path, action: str, name: str) -> Chain:
    files = CONFIGURATIONS | {
        "ports.lua": "PORTS = [[\n  5000\n]] .. ' 5003:'",
        "top.rules": "include included.rules\n",
        "included.rules": INCLUDED.replace("alert", action),
        "chain.yaml": f"name: c\nfunctions: [{{name: ids, kind: snort, config: {name}}}]",
    }
    for each, text in files.items():
        (folder / each).write_text(text)
    return chainfile.load(folder / "chain.yaml")


def test_the_engine_reads_its_own_configuration_alike(tmp_path: Path) -> None:
    lines = [line for line in grid() if "icmp" not in line]
    frames = [frame(parse_packet(line, HERE), b"evil" * ("udp" in line)) for line in lines]
    capture = write_pcap(tmp_path / "sent.pcap", frames)
    name = "snort.lua" if find_program("snort") else "suricata.yaml"
    configured(tmp_path, "alert", name)
    with Namespace("ids") as space:
        command = [Path(name).stem, "-c", name, "-r", capture]
        command += ["-q", "-A", "fast", "-U"] if name == "snort.lua" else ["-l", tmp_path]
        engine = space.spawn(*command, log=tmp_path / "out", env={"TZ": "UTC"}, cwd=tmp_path)
        assert engine.process.wait(60) == 0, engine.output()
    hits = seconds(engine.output() if name == "snort.lua" else (tmp_path / "fast.log").read_text())
    assert 0 < len(hits) < len(lines) / 2
    for each in CONFIGURATIONS:
        ips = configured(tmp_path, "drop", each).policy
        assert {i for i, line in enumerate(lines) if outcome(ips, line) != "accept"} == hits


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_no_packet_that_alerts_is_taken_from_the_labs_ids(
    name: str, tmp_path: Path, start_lab: Callable[..., Lab]
) -> None:
    lab = start_lab(configured(tmp_path, "alert", name), client=["10.3.0.5"], server=["10.1.0.5"])
    lab.apply(lab.variant(authoritative=["ids"]))
    with (
        lab.client.namespace.socket(socket.AF_INET, socket.SOCK_DGRAM) as client,
        lab.server.namespace.socket(socket.AF_INET, socket.SOCK_DGRAM) as server,
    ):
        server.bind(("10.1.0.5", 5004))
        server.settimeout(5)
        for port in range(4999, 5005):
            client.sendto(b"evil", ("10.1.0.5", port))
        assert server.recv(9) == b"evil"
    lab.engines[0].daemon.wait_until(lambda: 5004 in [a.destination_port for a in lab.alerts()], 10)
    alerts = [each for each in lab.alerts(final=True) if each.protocol == "udp"]
    assert sorted(each.destination_port for each in alerts) == [5000, 5003, 5004]
