"""What the health monitor asks the switch about ports."""

import struct

from sfc_nfp.plugin.apps import PORT
from sfc_nfp.plugin.channel import Channel
from sfc_nfp.plugin.control import Control, PluginError
from sfc_nfp.switch.client import Switch

_FLOW_DESCRIPTION, _PORT_STATISTICS, _PORT_DESCRIPTION = 1, 4, 13
_ALL_PORTS = struct.pack("!I4x", 0xFFFFFFFF)
_PORT = struct.Struct("!I12x16sII")
_STATISTICS = struct.Struct("!4xI8xQ")
_DOWN = 1
_NAME_BYTES = 15


class Ports(Channel):
    """A connection apart from the probes', whose answers it would swallow."""

    def __init__(self, switch: Switch) -> None:
        super().__init__(switch.rundir / f"{switch.bridge}.mgmt", switch.timeout)
        self._links: dict[int, tuple[bytes, bool]] = {}
        self._plugin_seen = False

    def __len__(self) -> int:
        return len(self._links)

    def look(self) -> bool:
        """Read every port's link, and say whether any port has come, gone or been renumbered."""
        before = self._names()
        found = map(_PORT.unpack_from, self._describe(_PORT_DESCRIPTION, _ALL_PORTS, length_at=4))
        self._links = {
            number: (name.rstrip(b"\0"), not (config | state) & _DOWN)
            for number, name, config, state in found
        }
        return self._names() != before

    def is_up(self, name: str, number: int) -> bool:
        return self._links.get(number) == (name.encode()[:_NAME_BYTES], True)

    def received(self) -> dict[int, int]:
        """The packets that have come in, by port."""
        found = self._describe(_PORT_STATISTICS, _ALL_PORTS, length_at=0)
        return dict(map(_STATISTICS.unpack_from, found))

    def catches(self, port: int) -> bool:
        """Whether a flow of table 0 sends anything from the port to a controller."""
        request = struct.pack("!4xII20xHHII4x", 0xFFFFFFFD, 0xFFFFFFFF, 1, 12, 0x80000004, port)
        return bool(self._describe(_FLOW_DESCRIPTION, request, length_at=0))

    def forwards(self, seconds: float) -> bool:
        """Whether a frame gets round the plug-in's ring. True on a switch where none ever has."""
        ring = next((n for n, name in self._names().items() if name == PORT.encode()), None)
        if ring is None:
            return True
        try:
            Control(self, ring, seconds).hello()
        except PluginError:
            return not self._plugin_seen
        self._plugin_seen = True
        return True

    def _names(self) -> dict[int, bytes]:
        return {number: name for number, (name, _) in self._links.items()}
