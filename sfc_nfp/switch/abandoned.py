"""The fragments that may still wait in the functions of deleted chains.

A deleted chain leaves nothing on the bridge, so this is a file beside the switch's sockets.
"""

import json
import time
from pathlib import Path
from typing import NamedTuple

from nfp_analyzer.fields import Family
from sfc_nfp.switch.client import Switch


class Place(NamedTuple):
    """What lies on either side of a function for the packets that enter one port, by name."""

    ahead: list[str]
    behind: list[str]
    wiring: str

    def overtakes(self, old: Place) -> bool:
        """A packet that came by `old`, and goes on from here, would miss functions of both."""
        gained, lost = {*self.ahead} - {*old.ahead}, {*old.behind} - {*self.behind}
        return self.wiring != old.wiring or bool(gained and lost)


class Waiting(NamedTuple):
    port: int
    family: Family
    until: float
    place: Place | None
    """None if they have come by more than one way."""


def read(switch: Switch) -> list[Waiting]:
    try:
        stored = json.loads(_file(switch).read_text())
    except FileNotFoundError:
        return []
    return [
        Waiting(port, Family(family), until, Place(*place) if place else None)
        for port, family, until, place in stored
        if until > time.time()
    ]


def add(switch: Switch, more: list[Waiting]) -> None:
    if waiting := read(switch) + more:
        draft = _file(switch).with_suffix(".draft")
        draft.write_text(json.dumps(waiting))
        draft.replace(_file(switch))
    else:
        forget(switch)


def forget(switch: Switch) -> None:
    _file(switch).unlink(missing_ok=True)


def _file(switch: Switch) -> Path:
    return switch.rundir / f"sfc-nfp-{switch.bridge}-fragments.json"
