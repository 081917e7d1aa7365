"""Real rule files and captures, from the folder that SFC_NFP_CORPUS names."""

import os
import re
from pathlib import Path

import pytest

from nfp_analyzer import formats
from nfp_analyzer.behaviour import Behaviour
from nfp_analyzer.capture import stream_packets
from nfp_analyzer.errors import InputError
from nfp_analyzer.function import Mode
from traced import SIDES

CORPUS = Path(os.environ.get("SFC_NFP_CORPUS", ""))
REFUSED = {"listing-not-save.txt": "iptables -L", "qubes.rules": "not a line of iptables-save"}

pytestmark = pytest.mark.skipif(not CORPUS.name, reason="SFC_NFP_CORPUS is not set")


def files(pattern: str) -> list[Path]:
    found = sorted(CORPUS.glob(pattern))
    assert found
    return found


def read(path: Path) -> Behaviour:
    return formats.read(formats.detect(path), [path], sides=SIDES, mode=Mode.ROUTED, variables={})


@pytest.mark.parametrize(
    ("pattern", "rule"), [("iptables/*", r"^(\[\d+:\d+\] )?-A "), ("snort/*.rules", r"^alert ")]
)
def test_every_rule_is_read_at_its_line(pattern: str, rule: str) -> None:
    for path in files(pattern):
        if path.name in REFUSED:
            with pytest.raises(InputError, match=f":1: .*{REFUSED[path.name]}"):
                read(path)
            continue
        behaviour, lines = read(path), path.read_text(errors="replace").split("\n")
        assert behaviour.kind == path.parent.name
        assert behaviour.rule_count == sum(bool(re.match(rule, line)) for line in lines), path
        for table in behaviour.tables:
            for each in (each for chain in table.chains.values() for each in chain):
                assert each.text in lines[each.origin.line - 1]


def test_captures_hold_mostly_ip() -> None:
    for path in files("pcap/*.pcap"):
        packets = list(stream_packets(path))
        assert packets.count(None) < len(packets) / 2, path
