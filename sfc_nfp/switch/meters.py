"""Meters cannot be in a bundle. They are set before the flows that use them, and removed after."""

import re
from collections.abc import Iterable, Mapping

from sfc_nfp.switch.client import Switch


def set_all(switch: Switch, wanted: Mapping[int, str], before: Mapping[int, str]) -> None:
    """One that is as it was keeps its bucket."""
    present = _present(switch) if wanted else set()
    for number, meter in wanted.items():
        if number not in present:
            switch.ofctl("add-meter", f"meter={number},{meter}")
        elif before.get(number) != meter:
            switch.ofctl("mod-meter", f"meter={number},{meter}")


def remove(switch: Switch, numbers: Iterable[int]) -> None:
    """Any flow that still uses one goes with it."""
    for number in numbers:
        switch.ofctl("del-meter", f"meter={number}")


def _present(switch: Switch) -> set[int]:
    return set(map(int, re.findall(r"\bmeter=(\d+)", switch.ofctl("dump-meters"))))
