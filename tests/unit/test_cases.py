"""The truth cases, through the command line."""

import json
import shutil
from pathlib import Path

import pytest

from nfp_analyzer.match_syntax import parse_packet
from sfc_nfp import chainfile
from sfc_nfp.cli.main import _dispatch as run
from traced import HERE, frame, outcome, write_pcap

CASES = Path(__file__).parents[1] / "cases"
RECORDED = sorted(path.parent.name for path in CASES.glob("*/expected.txt"))
Capture = pytest.CaptureFixture[str]


def traced(capsys: Capture, folder: Path, *arguments: object) -> str:
    assert run(["trace", str(folder / "chain.yaml"), *map(str, arguments)]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("name", RECORDED)
def test_verdicts_are_the_kernels(name: str, capsys: Capture) -> None:
    case = CASES / name
    expected = (case / "expected.txt").read_text()
    assert traced(capsys, case, "--packets", case / "packets.txt") == expected


@pytest.mark.parametrize("name", RECORDED)
def test_files_saved_on_windows_read_the_same(name: str, tmp_path: Path, capsys: Capture) -> None:
    case = Path(shutil.copytree(CASES / name, tmp_path / name))
    for path in (*case.glob("*.rules"), case / "packets.txt"):
        path.write_bytes(b"\xef\xbb\xbf# caf\xe9\r\n" + path.read_bytes().replace(b"\n", b" \r\n"))
    expected = (case / "expected.txt").read_text()
    assert traced(capsys, case, "--packets", case / "packets.txt") == expected


@pytest.mark.parametrize("next_generation", [False, True])
def test_a_capture_reads_like_text(next_generation: bool, tmp_path: Path, capsys: Capture) -> None:
    case = CASES / "dnat-before-filter"
    frames = [
        frame(parse_packet(line, HERE)) for line in (case / "packets.txt").read_text().split()
    ]
    tagged = frames[0][:12] + b"\x81\0\0\5" + frames[0][12:]
    arp, short = bytes(12) + b"\x08\x06" + bytes(28), frames[0][:36]
    frames = [tagged, *frames[1:], arp, short]
    capture = write_pcap(tmp_path / "in.pcap", frames, next_generation=next_generation)
    expected = (case / "expected.txt").read_text() + "unknown\n" * 2
    assert traced(capsys, case, "--packets", capture) == expected


def test_one_packet_is_shown_rule_by_rule(capsys: Capture) -> None:
    case = CASES / "snat-then-firewall"
    packet = ("--packet", "tcp,nw_src=10.1.0.5,nw_dst=203.0.113.8,tp_dst=80")
    table = traced(capsys, case, *packet)
    assert table.index("nat.rules:6") < table.index("fw.rules:6")
    assert table.endswith("accept nw_src=198.51.100.10\n")
    document = json.loads(traced(capsys, case, *packet, "--format", "json"))
    assert (document["verdict"], document["changes"]) == ("accept", {"nw_src": "198.51.100.10"})
    steps = [(step["function"], step["line"], step["action"]) for step in document["steps"]]
    assert steps == [("nat", 6, "snat"), ("fw", 6, "accept")]


@pytest.mark.parametrize(
    ("name", "source", "destination", "expected"),
    [
        ("ipset-missing", "10.1.0.5:1", "10.2.0.5:1", "unknown"),
        ("negation-old-spelling", "10.1.0.5:1", "10.2.0.5:1", "accept"),
        ("negation-old-spelling", "10.1.0.5:1", "10.3.0.5:1", "drop"),
        ("snort-escaped-semicolon", "10.1.0.5:1", "10.2.0.5:5000", "accept"),
        ("snort-escaped-semicolon", "10.1.0.5:1", "10.2.0.5:5001", "drop"),
        ("snort-missing-semicolon", "10.1.0.5:1", "10.2.0.5:5000", "drop"),
        ("snort-missing-semicolon", "10.1.0.5:1", "10.2.0.5:5001", "accept"),
        ("snort-list-spaces", "10.1.0.5:1", "10.2.0.5:5000", "drop"),
        ("snort-list-spaces", "10.2.0.5:5003", "10.1.0.5:1", "drop"),
        ("snort-list-spaces", "10.1.0.5:1", "10.2.0.5:5001", "accept"),
        ("snort-list-spaces", "10.1.0.5:1", "10.2.0.5:5004", "accept"),
        ("snort-list-spaces", "10.1.5.5:1", "10.2.0.5:5000", "accept"),
        ("snort-list-spaces", "10.3.0.5:1", "10.2.0.5:5000", "accept"),
    ],
)
def test_cases_told_in_words(name: str, source: str, destination: str, expected: str) -> None:
    policy = chainfile.load(CASES / name / "chain.yaml").policy
    ends = (*source.split(":"), *destination.split(":"))
    packet = "udp,nw_src={},tp_src={},nw_dst={},tp_dst={}".format(*ends)
    assert outcome(policy, packet) == outcome(policy, packet, idle=True) == expected
