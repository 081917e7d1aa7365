"""`verify` finds plans the same as their serial chains, and finds the faults planted here."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from random_chains import random_chain

from nfp_analyzer.errors import Origin
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.plan import Move
from sfc_nfp.chain import Chain
from sfc_nfp.cli.main import main
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.verify.packets import Header
from sfc_nfp.lab.verify.report import Report, verify
from sfc_nfp.openflow import pipeline
from sfc_nfp.switch.apply import Change

SEEDS = int(os.environ.get("SFC_NFP_SEEDS", "1"))
StartLab = Callable[..., Lab]
WriteChain = Callable[..., Chain]
FIREWALL = {
    f"fw.v{version}": f"""
    *filter
    -A FORWARD -p tcp --dport 23 -j DROP
    -A FORWARD -p udp --dport 69:70 -d {network} -j DROP
    COMMIT
    """
    for version, network in ((4, "198.51.100.0/24"), (6, "2001:db8:2::/64"))
}


def assert_same(report: Report, *moves: Move) -> None:
    shown = [
        (
            each.kind,
            report.title(each),
            *(p and str(Header(p.data)) for p in (each.serial, each.planned)),
        )
        for each in report.packet_differences
    ]
    assert (shown, report.missing_alerts, report.differences, report.unrepeatable) == ([], [], 0, 0)
    assert 100 < report.serial.run.delivered <= report.serial.run.sent
    assert [move for move in moves if not report.moves[move]] == []


def command(capsys: pytest.CaptureFixture[str], *words: object) -> tuple[int, dict[str, Any]]:
    status = main(["verify", *map(str, words), "--format", "json"])
    return status, json.loads(capsys.readouterr().out)


def plant(monkeypatch: pytest.MonkeyPatch, *flows: str) -> None:
    """Add the flows, ahead of all others, whenever a lab applies more than the serial chain."""
    apply = Lab.apply

    def apply_wrongly(lab: Lab, chain: Chain) -> Change:
        change = apply(lab, chain)
        for flow in flows if chain.policy.moves else ():
            ours = f"cookie={pipeline.cookie(pipeline.SHARED):#x},priority=60000"
            ports = {name: lab.vswitch.ofport(name) for name in ("client", "server")}
            lab.switch.ofctl("add-flow", f"{ours},{flow.format(**ports)}")
        return change

    monkeypatch.setattr(Lab, "apply", apply_wrongly)


def test_edge_example(edge_lab: Lab) -> None:
    report = verify(edge_lab)
    assert_same(report, Move.OFFLOAD, Move.MIRROR)
    assert list(report.blind_spots()) == []
    assert {each.sid for each in report.planned.run.alerts} == set(range(1000001, 1000008))
    arrived = [
        (way, Header(each.data))
        for transcript in report.planned.run.transcripts
        for way, arrivals in enumerate(transcript.arrivals)
        for each in arrivals
    ]
    for kind in (lambda h: h.tcp_numbers, lambda h: h.offset, lambda h: h.quoted):
        assert len({(way, header.family) for way, header in arrived if kind(header)}) == 4


@pytest.mark.parametrize("name", ["ids-firewall", "vpn-ids"])
def test_table_one_examples(name: str, examples: Path, capsys: pytest.CaptureFixture[str]) -> None:
    status, result = command(capsys, examples / name / "chain.yaml", "--seed", 2)
    assert (status, result["differences"], result["warnings"]) == (0, 0, [])
    assert (
        min(result["delivered"], result["dropped"], result["alerts"], result["moves"]["mirror"]) > 0
    )


def test_planted_flows_are_caught(
    write_chain: WriteChain,
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
    capsys: pytest.CaptureFixture[str],
) -> None:
    write_chain(
        "{name: c, functions: [{name: fw, kind: iptables, mode: bridged, rules: [fw.v4, fw.v6]}]}",
        {**FIREWALL, "packets": "".join(f"tcp,tp_dst={port}\n" for port in range(20, 26))},
    )
    plant(
        monkeypatch,
        "in_port={client},tcp,tp_dst=21,actions=drop",
        "in_port={client},tcp,tp_dst=22,actions=dec_ttl,output:{server}",
        "in_port={client},tcp,tp_dst=23,actions=output:{server}",
        "in_port={client},tcp,tp_dst=24,actions=mod_dl_dst:02:00:00:00:00:99,output:{server}",
        "in_port={client},tcp,tp_dst=25,actions=push_vlan:0x8100,mod_vlan_vid:5,output:{server}",
    )
    words = tmp_path / "chain.yaml", "--packets", tmp_path / "packets"
    status, result = command(capsys, *words)
    assert (status, result["packets"], result["differences"]) == (1, 6, 5)
    kinds = [each["kind"] for each in result["packet_differences"]]
    assert kinds == ["missing", "changed", "extra", "changed", "changed"]
    assert main(["verify", *map(str, words)]) == 1
    shown = capsys.readouterr().out
    assert "extra at the server" in shown and "tp_dst=23,tcp_flags=syn" in shown
    assert "bytes   8: 40>3f" in shown and "with a VLAN tag" in shown


def test_a_packet_that_the_ids_never_saw_is_caught(
    start_lab: StartLab, write_chain: WriteChain, monkeypatch: pytest.MonkeyPatch
) -> None:
    rules = {"ids.rules": 'alert udp any any -> any 7 (msg:"echo"; sid:5;)'}
    lab = start_lab(
        write_chain("{name: c, functions: [{name: ids, kind: snort, rules: ids.rules}]}", rules)
    )
    plant(monkeypatch, "in_port={client},udp,actions=output:{server}")
    report = verify(lab, packets=[parse_packet("udp,tp_dst=7", Origin("test"))])
    assert (report.differences, [each.sid for each in report.missing_alerts]) == (1, [5])


def test_without_the_plugin_lost_fragments_are_reported_apart(
    write_chain: WriteChain, tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    write_chain(
        "{name: c, functions: [{name: nat, kind: iptables, rules: nat.v4, authoritative: true}]}",
        {"nat.v4": "*nat\n-A POSTROUTING -o eth1 -j MASQUERADE\nCOMMIT\n"},
    )
    status, result = command(capsys, tmp_path / "chain.yaml", "--no-plugin")
    assert (status, result["packet_differences"]) == (0, [])
    assert result["fragments_dropped"] > 0 and result["moves"]["offload"] > 0


def test_bridged_functions_and_skip(start_lab: StartLab, write_chain: WriteChain) -> None:
    chain = write_chain(
        """
        name: bridged
        functions:
          - {name: fw, kind: iptables, mode: bridged, rules: [fw.v4, fw.v6], authoritative: true}
          - {name: dpi, kind: dpi, watches: "tcp,tp_dst=80"}
        """,
        FIREWALL,
    )
    report = verify(start_lab(chain))
    assert_same(report, Move.SKIP, Move.OFFLOAD, Move.MIRROR)
    assert report.serial.run.delivered < report.serial.run.sent


def test_ids_joined_with_firewall(start_lab: StartLab, write_chain: WriteChain) -> None:
    chain = write_chain(
        """
        name: joined
        moves: [join]
        functions:
          - {name: ids, kind: snort, rules: ids.rules, max_lag: 0}
          - {name: fw, kind: iptables, rules: [fw.v4, fw.v6], authoritative: true}
        """,
        {**FIREWALL, "ids.rules": 'alert udp any any -> any 69 (msg:"x"; content:"bait"; sid:1;)'},
    )
    report = verify(start_lab(chain))
    assert_same(report, Move.JOIN)
    assert report.planned.run.alerts


def test_firewall_joined_with_ips(start_lab: StartLab, write_chain: WriteChain) -> None:
    chain = write_chain(
        """
        name: speculative
        moves: [join]
        speculate: true
        functions:
          - {name: fw, kind: iptables, rules: [fw.v4, fw.v6], authoritative: true}
          - {name: ips, kind: snort, rules: ips.rules, authoritative: true}
        """,
        {
            **FIREWALL,
            "ips.rules": """
            drop tcp any any -> any 80 (msg:"x"; content:"attack"; sid:1;)
            drop udp any any -> any 69 (msg:"behind the firewall"; content:"attack"; sid:2;)
            """,
        },
    )
    report = verify(start_lab(chain))
    assert_same(report, Move.JOIN)
    assert 1 in {each.sid for each in report.serial.run.alerts}
    assert {each.sid for each in report.extra_alerts} == {2}


@pytest.mark.parametrize("seed", range(5, 5 + SEEDS))
def test_random_chains(seed: int, start_lab: StartLab, write_chain: WriteChain) -> None:
    report = verify(start_lab(write_chain(*random_chain(seed))), seed=seed)
    assert_same(report)
    assert any(report.moves.values())


def test_the_reference_has_one_instance_so_a_fault_in_the_steering_shows(
    write_chain: WriteChain, start_lab: StartLab
) -> None:
    function = "{name: fw, kind: firewall, mode: bridged, instances: [{standby: true}, {}]}"
    lab = start_lab(write_chain(f"{{name: c, functions: [{function}]}}"))
    lab.instances["fw"][1].namespace.run("ip", "link", "set", "eth1", "down")
    report = verify(lab, packets=[parse_packet("udp,tp_dst=53", Origin("packets"))])
    assert report.serial.run.delivered > report.planned.run.delivered == 0
    assert report.differences
