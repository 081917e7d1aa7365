"""The meters on br-int, which bound what one project can send to the parts that all share."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from oslo_log import log

from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.tunnels import hashed

LOG = log.getLogger(__name__)

_FIRST = 0x6000_0000
"""Neutron draws its ids from 1 to the number of meters that the switch can hold."""
_IDS = 1 << 28
_FEWEST_ANSWERS, _MOST_ANSWERS, _ANSWER_BURST = 200, 5000, 128


class Limited(StrEnum):
    ANSWERS = "answers"
    """To probes. Each is a packet-in, and a flood of them would cost others theirs."""
    PLUGIN = "plugin"
    """What enters the programs that use the plug-in, from their ends and from their functions."""

    def meter(self, project: str) -> int:
        return _FIRST + hashed(f"{self} {project}", 4) % _IDS


@dataclass(frozen=True, slots=True)
class Rates:
    """In packets a second."""

    plugin: int
    """0 for no limit."""
    probes: float
    """To one link."""

    def band(self, kind: Limited, links: int) -> str | None:
        if kind is Limited.PLUGIN:
            burst = max(self.plugin // 10, 1)
            return f"rate={self.plugin},burst_size={burst}" if self.plugin else None
        # Rounded up, so that a new chain seldom changes it.
        rate = _FEWEST_ANSWERS * (2 + int(2 * self.probes * links) // _FEWEST_ANSWERS)
        return f"rate={min(rate, _MOST_ANSWERS)},burst_size={_ANSWER_BURST}"


class Meters:
    """A bundle cannot hold them. They are added before their flows, and removed after."""

    def __init__(self, switch: Switch) -> None:
        self._switch = switch
        self._bands: dict[int, str] = {}
        self.supported = False

    def look(self) -> None:
        """After a start of the switch or of the agent. Old kernels' datapaths have no meters."""
        self.supported = not re.search(r"max_meter:0\b", self._switch.ofctl("meter-features"))
        if not self.supported:
            LOG.warning("the switch has no meters, so nothing limits a project's packets")
        present = map(int, re.findall(r"meter=(\d+)", self._switch.ofctl("dump-meters")))
        self._bands = {each: "" for each in present if _FIRST <= each < _FIRST + _IDS}

    def provide(self, wanted: Mapping[int, str]) -> None:
        for meter, band in wanted.items():
            if self._bands.get(meter) != band:
                command = "mod-meter" if meter in self._bands else "add-meter"
                self._switch.ofctl(
                    command, f"meter={meter},pktps,burst,stats,band=type=drop,{band}"
                )
                self._bands[meter] = band

    def keep(self, wanted: Mapping[int, str]) -> None:
        for meter in self._bands.keys() - wanted.keys():
            self._switch.ofctl("del-meters", f"meter={meter}")
            del self._bands[meter]
