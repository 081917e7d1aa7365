"""The kinds of function that run inside the switch, one module for each, found by its name.

`l4-balancer` is `l4_balancer.py`. A module whose name starts with `_` is no kind. Each has:

- `KEYS`, the keys of its `params`, and perhaps `REQUIRED`;
- `read(params: Params) -> Spec`, which raises `Value.error` for whatever is wrong;
- `write(place: Place, settings)`, if it gives `Spec.settings`;
- perhaps `check(function, policy)`, which raises if the function cannot be in that chain.

A detector also sets `POLICY`, its default `Response`. Its `params` then take `policy`, `redirect`
and `cluster`. One that sets `DIRECTIONS`, its default, takes `direction`.

`FILES` lists the keys that name files. With `INTERFACES` or `FOOTPRINT` set, the function may have
`interfaces`, or declare its footprint.
"""

import pkgutil
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from nfp_analyzer.behaviour import Behaviour
from nfp_analyzer.errors import Origin
from nfp_analyzer.footprint import Footprint
from nfp_analyzer.function import Sides
from nfp_analyzer.native import Code, Response

if TYPE_CHECKING:
    from sfc_nfp.chainfile.document import Value


@dataclass(frozen=True, slots=True)
class Params:
    keys: Mapping[str, Value]
    """Only those in the kind's `KEYS`."""
    origin: Origin
    folder: Path
    """Of the chain file. Read files only through `nfp_analyzer.source`."""
    sides: Sides
    response: Response = Response.ALERT
    clustered: bool = False

    def integer(self, key: str, low: int, high: int, default: int) -> int:
        return self.keys[key].integer(low, high) if key in self.keys else default

    def number(self, key: str, low: float, high: float, unit: str, default: float) -> float:
        return self.keys[key].number(low, high, unit) if key in self.keys else default

    def boolean(self, key: str, default: bool = False) -> bool:
        return self.keys[key].boolean() if key in self.keys else default


@dataclass(frozen=True, slots=True)
class Spec:
    """What a kind makes of its `params`: code, flows, or both."""

    summary: str
    """For `plan` and `trace`: "detects more than 100 Mb/s"."""
    footprint: Footprint
    """A policy other than `alert` adds `drops` to it."""
    code: Code | None = None
    settings: Hashable = None
    """Frozen plain data for the kind's `write`."""
    recirculations: int = 0
    """The most that a packet needs in the flows that `write` gives."""
    role: str = "probe"
    """One that rewrites addresses must give "nat" or "load-balancer", for replies to find it."""
    behaviour: Behaviour | None = None
    """What it does as tables, where that can be said. `trace` and the findings then follow them."""
    reassembles: bool = False
    """Its flows want `Place.reassembly`."""
    offloaded: bool = False
    """The switch runs `behaviour` as offloaded rules. What they leave goes to Table.KIND."""


@cache
def names() -> tuple[str, ...]:
    modules = (each.name for each in pkgutil.iter_modules(__path__))
    return tuple(name.replace("_", "-") for name in modules if not name.startswith("_"))


def load(kind: str) -> ModuleType:
    return import_module(f"{__name__}.{kind.replace('-', '_')}")
