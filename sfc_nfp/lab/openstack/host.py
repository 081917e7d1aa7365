"""A compute host of a running stack, as any process can use it."""

import ctypes
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path

from sfc_nfp.lab.namespace import LabError, Namespace
from sfc_nfp.lab.vswitch import Cable, SwitchOptions, VSwitch
from sfc_nfp.switch.client import Switch

INTEGRATION_BRIDGE = "br-int"
_CLONE_NEWNET = 0x40000000


class Visit(Namespace):
    """Someone else's namespace. Closing it ends only the processes that were started through it."""

    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name)
        with path.open() as file:
            if self.call(lambda: ctypes.CDLL(None).setns(file.fileno(), _CLONE_NEWNET)):
                raise LabError(f"the lab cannot enter the namespace of {name}")

    def _end_processes(self) -> None:
        for child in self._children:
            child.kill()
            child.wait()


class Host(VSwitch):
    """`switch` is the bridge of the chains, and `integration` is Neutron's."""

    def __init__(
        self, namespace: Namespace, rundir: Path, options: SwitchOptions, scratch: Path
    ) -> None:
        scratch.mkdir()
        super().__init__(scratch, namespace, options)
        self.name = namespace.name
        self.switch = Switch(rundir, self.switch.bridge)
        self.integration = Switch(rundir, INTEGRATION_BRIDGE, protocol="OpenFlow13")
        self._wires: set[str] = set()

    def plug(self, bridge: str, cables: Iterable[tuple[Cable, Mapping[str, str]]]) -> None:
        """Add ports, each with its `external_ids`."""
        commands: list[str] = []
        for cable, labels in cables:
            veth = self._veths[cable.port] = f"v{secrets.token_hex(5)}"
            self._make_veth(veth, cable, offloads=False)
            commands += ["--", "add-port", bridge, cable.port, "--", "set", "Interface", cable.port]
            commands += self._port_settings(veth)
            commands += (f'external_ids:{key}="{value}"' for key, value in labels.items())
        self.switch.vsctl(*commands)

    def stop_floods(self, ports: Iterable[str] = ()) -> None:
        """A wire with both ends on one network would send what is flooded round for ever.

        The switch forgets this when it restarts, so each call covers the earlier ports too.
        """
        self._wires.update(ports)
        bridge = f"unix:{self.switch.rundir / INTEGRATION_BRIDGE}.mgmt"
        for port in self._wires:
            self.namespace.run(
                "ovs-ofctl", "-O", "OpenFlow10", "mod-port", bridge, port, "no-flood"
            )

    def unplug(self, port: str) -> None:
        self._wires.discard(port)
        super().unplug(port)
