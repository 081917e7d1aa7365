"""Keeps the hooks in br-int, also from the moment that the switch or the agent starts again."""

import os
import threading
from dataclasses import replace
from pathlib import Path

import msgspec
from oslo_log import log

from nfp_analyzer.function import Mode
from sfc_nfp.neutron.agent import hooks, ports
from sfc_nfp.neutron.agent.hooks import Hooks, Steering
from sfc_nfp.neutron.agent.ports import Ports
from sfc_nfp.neutron.agent.prepared import blocked
from sfc_nfp.neutron.agent.tables import COOKIE
from sfc_nfp.neutron.description import PortChain
from sfc_nfp.switch.client import Switch

LOG = log.getLogger(__name__)

_OURS = f"cookie={COOKIE:#x}/-1"


class Integration:
    """Its methods may be called from any thread."""

    def __init__(self, switch: Switch, host: str, state_path: Path) -> None:
        self.switch = switch
        self.hooks = Hooks()
        self._host = host
        self._file = state_path / f"port-chains-{switch.bridge}.json"
        self._lock = threading.Lock()
        self._steering: Steering | None = None
        self._ports: Ports | None = None
        self._count: int | None = None
        self._wires: set[int] = set()

    def restore(self) -> None:
        """If the hooks are gone. Until the server has been heard, they drop the chains' traffic."""
        with self._lock:
            if not self._present():
                self._write(self._steering or self._saved(), ports.read(self.switch), 0)

    def install(self, steering: Steering, found: Ports) -> None:
        with self._lock:
            before, present = self._steering, self._present()
            if (steering, found, present) != (before, self._ports, self._count):
                self._write(steering, found, present)
                if before is None or before.chains != steering.chains:
                    self._save(steering)
                self._steering = steering

    def _present(self) -> int:
        return self.switch.total("flow", _OURS)

    def _write(self, steering: Steering, found: Ports, present: int) -> None:
        wanted, old = hooks.of(self._host, found, steering), self.hooks.flows
        # One flow may have two spellings, so none is ever deleted by itself.
        places = {each[:3] for each in wanted.flows}
        grows = present == self._count and all(each[:3] in places for each in old)
        added = (f"flow add {each}" for each in (wanted.flows - old if grows else wanted.flows))
        self._count = None
        self.switch.bundle([*([] if grows else [f"flow delete {_OURS}"]), *added])
        self.hooks = wanted
        self._stop_floods(steering, found, self._wires if present else set())
        self._ports, self._count = found, self._present()

    def _stop_floods(self, steering: Steering, found: Ports, stopped: set[int]) -> None:
        """What br-int flooded to a wire would enter the chain half way, and then be flooded again.

        It lasts until the switch restarts, since a wire on one network loops without a chain too.
        """
        wires = {
            found.plugged[link.port.id]
            for chain in (*steering.chains, *steering.spare)
            for link in chain.layout.links
            if link.port and link.group and link.port.id in found.plugged
            if (chain.modes or {}).get(link.group.name) is Mode.BRIDGED
        }
        for number in wires - stopped:
            replace(self.switch, protocol="OpenFlow10").ofctl("mod-port", str(number), "no-flood")
        self._wires = wires

    def _save(self, steering: Steering) -> None:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with (draft := self._file.with_suffix(".new")).open("wb") as file:
            file.write(msgspec.json.encode([each.layout.chain for each in steering.chains]))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._file)

    def _saved(self) -> Steering:
        try:
            described = msgspec.json.decode(self._file.read_bytes(), type=list[PortChain])
        except FileNotFoundError:
            return Steering()
        except (OSError, msgspec.DecodeError) as error:
            LOG.error("%s: no port chain is known until the server answers: %s", self._file, error)
            return Steering()
        return Steering([blocked(each).steered for each in described])

    def remembered(self) -> set[str]:
        """The chains that had hooks when the agent last ran."""
        return {each.layout.chain.id for each in self._saved().chains}
