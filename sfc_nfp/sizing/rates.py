"""Arrival rates, from the counters of a chain that is applied."""

import re
import time
from typing import Any

from sfc_nfp.openflow import pipeline
from sfc_nfp.openflow.pipeline import Counter
from sfc_nfp.sizing.demand import Traffic
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.record import Record
from sfc_nfp.switch.status import status

_AGE_AND_COUNT = re.compile(r"duration=([\d.]+)s,.*? n_packets=(\d+),")


def measure(switch: Switch, name: str, seconds: float) -> Traffic | None:
    """None if no packet entered meanwhile."""
    [before], start = status(switch, name), time.monotonic()
    time.sleep(seconds)
    [after], end = status(switch, name), time.monotonic()
    entered = after["entered"] - before["entered"]
    if entered <= 0:
        return None
    earlier = _reached(before)
    shares = {
        function: (count - earlier[function]) / entered
        for function, count in _reached(after).items()
        # An update restarts the counters of the flows that it replaces.
        if count >= earlier.get(function, count + 1)
    }
    return Traffic(entered / (end - start), shares)


def since_applied(switch: Switch, record: Record) -> float:
    """The mean of the packets per second that have entered."""
    cookie = pipeline.cookie(record.id, counter=Counter.ENTERED)
    flows = _AGE_AND_COUNT.findall(switch.ofctl("dump-flows", f"cookie={cookie:#x}/-1"))
    return sum(int(count) / max(float(age), 1.0) for age, count in flows)


def _reached(chain: dict[str, Any]) -> dict[str, int]:
    """A packet counts once at each function, under whatever became of it there."""
    return {each["name"]: sum(each["packets"].values()) for each in chain["functions"]}
