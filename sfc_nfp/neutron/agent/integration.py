"""Keeps the hooks in br-int, also from the moment that the switch or the agent starts again."""

import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from nfp_analyzer.function import Mode
from sfc_nfp.neutron.agent import hooks, ports
from sfc_nfp.neutron.agent.hooks import COOKIE, Hook, Steered
from sfc_nfp.neutron.agent.layout import Layout
from sfc_nfp.neutron.agent.ports import Ports
from sfc_nfp.neutron.agent.prepared import blocked
from sfc_nfp.neutron.description import PortChain
from sfc_nfp.switch.client import Switch

_OURS = f"cookie={COOKIE:#x}/-1"


class Integration:
    """Its methods may be called from any thread."""

    def __init__(self, switch: Switch, host: str, state_path: Path) -> None:
        self.switch = switch
        self._host = host
        self._file = state_path / f"port-chains-{switch.bridge}.json"
        self._lock = threading.Lock()
        self._chains: Sequence[Steered] | None = None
        self._ports: Ports | None = None
        self._hooks: list[Hook] = []
        self._count = 0
        self._wires: set[int] = set()

    def restore(self) -> None:
        """If the hooks are gone. Until the server has been heard, they drop the chains' traffic."""
        with self._lock:
            if not self._present():
                chains = self._saved() if self._chains is None else self._chains
                self._write(hooks.hooks(self._host, found := ports.read(self.switch), chains))
                self._stop_floods(chains, found)

    def widen(self, chains: Sequence[Steered], found: Ports) -> None:
        """Add the chains' links to the hooks that are there, and steer nothing new to them."""
        with self._lock:
            new = (h for h in hooks.hooks(self._host, found, chains) if h.table != hooks.ENTERING)
            if self._hooks:
                self._write([*({h[:3]: h for h in new} | {h[:3]: h for h in self._hooks}).values()])

    def install(self, chains: Sequence[Steered], found: Ports) -> None:
        with self._lock:
            if chains != self._chains:
                self._save(chains)
            elif found == self._ports and self._present() == self._count:
                return
            self._write(hooks.hooks(self._host, found, chains))
            self._stop_floods(chains, found)
            self._chains, self._ports = chains, found

    def _present(self) -> int:
        return int(re.findall(r"flow_count=(\d+)", self.switch.ofctl("dump-aggregate", _OURS))[0])

    def _write(self, wanted: list[Hook]) -> None:
        if not self._present():
            self._wires.clear()
        self.switch.bundle([f"flow delete {_OURS}", *(f"flow add {each}" for each in wanted)])
        self._hooks, self._count, self._ports = wanted, self._present(), None

    def _stop_floods(self, chains: Sequence[Steered], found: Ports) -> None:
        """What br-int flooded to a wire would enter the chain half way, and then be flooded again.

        It lasts until the switch restarts, since a wire on one network loops without a chain too.
        """
        wires = {
            found.plugged[link.port.id]
            for chain in chains
            for link in chain.layout.links
            if link.port and link.group and link.port.id in found.plugged
            if (chain.modes or {}).get(link.group.name) is Mode.BRIDGED
        }
        for number in wires - self._wires:
            replace(self.switch, protocol="OpenFlow10").ofctl("mod-port", str(number), "no-flood")
        self._wires = wires

    def _save(self, chains: Sequence[Steered]) -> None:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        draft = self._file.with_suffix(".new")
        draft.write_bytes(
            msgspec.json.encode([each.layout.chain.with_files({}) for each in chains])
        )
        draft.replace(self._file)

    def _saved(self) -> list[Steered]:
        with suppress(FileNotFoundError):
            described = msgspec.json.decode(self._file.read_bytes(), type=list[PortChain])
            return [blocked(Layout(each)).steered for each in described]
        return []
