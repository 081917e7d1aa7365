"""Notices a function that keeps sending packets which fit none of its chains, or several.

No description shows that it translates, if its tenant has not said so. The drops do.
"""

import re
import time

from sfc_nfp.neutron.agent.tables import Table
from sfc_nfp.switch.client import Switch

_LOOK_SECONDS, _MEMORY_SECONDS = 1, 30
_COUNTED = re.compile(r"n_packets=(\d+),.*in_port=(\d+)")


class Strays:
    def __init__(self, switch: Switch) -> None:
        self._switch = switch
        self._counts: dict[int, int] = {}
        self._times: dict[int, list[float]] = {}
        self._look_at = 0.0

    def ports(self) -> list[int]:
        """Those with drops at two looks lately. One may be what a deleted chain left behind."""
        now = time.monotonic()
        if now > self._look_at:
            listed = _COUNTED.findall(self._switch.ofctl("dump-flows", f"table={Table.STRAY:d}"))
            counts = {int(port): int(packets) for packets, port in listed}
            self._times = {
                port: (self._times.get(port, []) + [now] * (n > self._counts.get(port, n)))[-2:]
                for port, n in counts.items()
            }
            self._counts, self._look_at = counts, now + _LOOK_SECONDS
        recent = now - _MEMORY_SECONDS
        return [port for port, times in self._times.items() if times[1:] and times[0] > recent]
