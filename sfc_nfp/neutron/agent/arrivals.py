"""Keeps a new port from sending until its chains are known, and never holds the agent up long."""

import threading
from collections.abc import Callable, Mapping

from oslo_log import log

from sfc_nfp.neutron.agent import tables
from sfc_nfp.switch.client import Switch

LOG = log.getLogger(__name__)

COOKIE = tables.COOKIE + 1
PATIENCE = 2.0


class Arrivals:
    """Its methods may be called from any thread."""

    def __init__(self, switch: Switch, wired: Mapping[str, int], hint: Callable[[], None]) -> None:
        """`wired` has the numbers of the ports that could send before the agent started."""
        self._switch, self._known, self._hint = switch, dict(wired), hint
        self._changed = threading.Condition()
        self._awaited: dict[str, int] = {}
        """How many pulls had begun when each came."""
        self._held: dict[str, int] = {}
        self._written: dict[str, int] | None = None
        self._pulls = 0

    def arrive(self, port: str, number: int) -> None:
        """From now until the port has its hooks, the IP packets that it sends are dropped."""
        with self._changed:
            if self._known.get(port) == number:
                return
            patience = 0 if self._held else PATIENCE
            self._awaited[port], self._held[port] = self._pulls, number
            self._hint()
            self.restore()
            if not self._changed.wait_for(lambda: port not in self._awaited, patience):
                LOG.warning("port %s cannot send until its port chains are known", port)
            self._known[port] = number

    def leave(self, port: str) -> None:
        with self._changed:
            for known in (self._known, self._awaited, self._held):
                known.pop(port, None)

    def begin_pull(self) -> int:
        with self._changed:
            self._pulls += 1
            return self._pulls

    def settle(self, pull: int, hooked: Callable[[str], bool]) -> None:
        """The host has been brought in line with what that pull said."""
        with self._changed:
            for port in [p for p, before in self._awaited.items() if before < pull and hooked(p)]:
                del self._awaited[port]
                self._held.pop(port, None)
            self._changed.notify_all()
            if self._held != self._written:
                self.restore()

    def restore(self) -> None:
        with self._changed:
            drops = (
                f"flow add cookie={COOKIE:#x},priority=65001,in_port={number},{family},actions=drop"
                for number in self._held.values()
                for family in tables.IP
            )
            self._switch.bundle([f"flow delete cookie={COOKIE:#x}/-1", *drops])
            self._written = dict(self._held)
