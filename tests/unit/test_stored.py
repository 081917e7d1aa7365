"""What an earlier version left in a switch's database still opens whole."""

import json
from pathlib import Path

from sfc_nfp.switch.record import decode

STORED = Path(__file__).parents[1] / "stored"


def holds(new, old):
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    return new == old


def test_a_record_of_format_1():
    text = (STORED / "record-1.json").read_text()
    record = decode("web", text)
    assert [each.moves for each in record.functions.values()] == [("offload",), ("mirror",)]
    assert decode("web", record.encode()) == record
    assert holds(json.loads(record.encode()), json.loads(text))
