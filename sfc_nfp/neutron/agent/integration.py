"""Keeps the hooks in br-int, also from the moment that the switch or the agent starts again."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
from oslo_log import log

from nfp_analyzer.function import Mode
from nfp_analyzer.notation import joined
from sfc_nfp.neutron.agent import hooks, ports
from sfc_nfp.neutron.agent.hooks import Hooks, Steering
from sfc_nfp.neutron.agent.meters import Meters, Rates
from sfc_nfp.neutron.agent.ports import Ports
from sfc_nfp.neutron.agent.prepared import blocked
from sfc_nfp.neutron.agent.tables import COOKIE
from sfc_nfp.neutron.agent.wiring import Steered
from sfc_nfp.neutron.description import PortChain
from sfc_nfp.switch.client import Switch

LOG = log.getLogger(__name__)

_OURS = f"cookie={COOKIE:#x}/-1"


class Integration:
    """Its methods may be called from any thread."""

    def __init__(self, switch: Switch, host: str, state_path: Path, rates: Rates) -> None:
        self.switch, self.ports = switch, ports.Watch(switch)
        self.hooks = Hooks()
        self._host, self._rates, self._meters = host, rates, Meters(switch)
        self._file = state_path / f"port-chains-{switch.bridge}.json"
        self._cache = state_path / f"hooks-{switch.bridge}.json"
        """With it, a restarted agent can write the hooks before it has planned the chains again."""
        self._lock = threading.Lock()
        self._steering = self._cached()
        self._written: tuple[Steering, Ports] | None = None
        self._count: int | None = None
        self._wires: set[int] = set()
        self._gone: set[str] = set()

    def restore(self) -> None:
        """If the hooks are gone. A chain that is known only by name has its traffic dropped."""
        with self._lock:
            if not self._present():
                self._write(self._steering or Steering([blocked(e).steered for e in self._saved()]))

    def install(self, steering: Steering) -> None:
        with self._lock:
            self._write(steering)
            if self._steering is None or self._steering.chains != steering.chains:
                self._save(steering)
            self._steering = steering

    def follow(self) -> None:
        """The ports may have changed."""
        with self._lock:
            if self._steering:
                self._write(self._steering)

    def unwire(self, port: str) -> None:
        """Neutron is about to free the port's VLAN, and may then give it to another's network."""
        with self._lock:
            self._gone.add(port)
        self.follow()

    def wire(self, port: str) -> None:
        with self._lock:
            self._gone.discard(port)

    def steered(self) -> Sequence[Steered]:
        return self._steering.chains if self._steering else ()

    def _present(self) -> int:
        return self.switch.total("flow", _OURS)

    def _write(self, steering: Steering) -> None:
        found, present = self.ports.read(), self._present()
        self._gone &= found.plugged.keys()
        vlans = {port: vlan for port, vlan in found.vlans.items() if port not in self._gone}
        found = replace(found, vlans=vlans)
        if (intact := present == self._count) and (steering, found) == self._written:
            return
        if not (intact and present):
            self._meters.look()
        rates = self._rates if self._meters.supported else None
        wanted, old = hooks.of(self._host, found, steering, rates), self.hooks.flows
        added = wanted.flows - old
        gone = {each[:3] for each in old - wanted.flows} - {each[:3] for each in added}
        # If one flow has two spellings, deleting either would take the other with it.
        if intact and (not gone or present == len(old)):
            removals = [
                f"flow delete_strict {joined(f'table={table:d},priority={priority}', match)}"
                for table, priority, match in gone
            ]
        else:
            removals, added = [f"flow delete {_OURS}"], wanted.flows
        self._count = None
        self._meters.provide(wanted.meters)
        self.switch.bundle([*removals, *(f"flow add {each}" for each in added)])
        self.hooks = wanted
        self._meters.keep(wanted.meters)
        self._stop_floods(steering, found, self._wires if present else set())
        self._written, self._count = (steering, found), self._present()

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
        draft.write_bytes(msgspec.json.encode(steering.chains))
        draft.replace(self._cache)

    def _saved(self) -> list[PortChain]:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=list[PortChain])
        except FileNotFoundError:
            return []
        except (OSError, msgspec.DecodeError) as error:
            LOG.error("%s: no port chain is known until the server answers: %s", self._file, error)
            return []

    def _cached(self) -> Steering | None:
        """It is not synced, so it counts only if it agrees with the file that is."""
        with suppress(OSError, msgspec.DecodeError):
            chains = msgspec.json.decode(self._cache.read_bytes(), type=list[Steered])
            if [each.layout.chain for each in chains] == self._saved():
                return Steering(chains)
        return None

    def remembered(self) -> set[str]:
        """The chains that had hooks when the agent last ran."""
        return {each.id for each in self._saved()}
