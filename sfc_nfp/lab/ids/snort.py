"""Snort 3, with one packet thread for both devices."""

import re
from collections.abc import Mapping
from pathlib import Path

from sfc_nfp.lab.ids.engine import Alert, Engine
from sfc_nfp.lab.namespace import LabError, require

_CONFIGURATION = """\
HOME_NET = 'any'
EXTERNAL_NET = 'any'
dofile({defaults})
references = default_references
classifications = default_classifications
network = {{ checksum_eval = 'none' }}
stream = {{ }}
stream_ip = {{ }}
stream_icmp = {{ }}
stream_udp = {{ }}
stream_tcp = {{ }}
http_inspect = {{ }}
wizard = {{ spells = {{ default_wizard.spells[2] }} }}
{normalizer}
ips = {{ include = {rules}, variables = {{ nets = {nets}, ports = {ports} }} }}
alert_csv = {{ file = true, fields = 'sid proto src_addr src_port dst_addr dst_port' }}
"""
# Snort then inspects TCP data before it passes it on, so that a drop comes in time.
_NORMALIZER = "normalizer = { tcp = { ips = true } }"


class Snort(Engine):
    program = "snort"

    @property
    def alert_file(self) -> Path:
        return self.folder / "alert_csv.txt"

    def version(self) -> str:
        found = re.search(r"Version (\S+)", self.namespace.run(self.program, "-V"))
        return f"Snort {found[1]}" if found else "Snort"

    def _configure(self) -> list[str]:
        setup = self.setup
        nets, ports = setup.split_variables()
        path = self.folder / "snort.lua"
        path.write_text(
            _CONFIGURATION.format(
                defaults=_string(str(self._defaults())),
                normalizer=_NORMALIZER if setup.drops else "",
                rules=_string(str(self.rule_file)),
                nets=_table(nets),
                ports=_table(ports),
            )
        )
        # The buffer is split between a receive and a send ring for each device.
        slot = 1 << (setup.frame_bytes + 128).bit_length()
        megabytes = 2 * len(setup.devices) * setup.ring_frames * slot // 2**20 + 1
        return [
            *(require(self.program), "-c", str(path), "-l", str(self.folder)),
            *("--daq", "afpacket", "--daq-var", f"buffer_size_mb={megabytes}"),
            *("-i", ":".join(setup.devices), "-s", str(setup.frame_bytes), "-k", "none"),
            *(("-Q",) if len(setup.devices) == 2 else ()),
        ]

    def _defaults(self) -> Path:
        prefix = Path(require(self.program)).resolve().parent.parent
        for folder in (prefix / "etc/snort", Path("/etc/snort")):
            if (path := folder / "snort_defaults.lua").exists():
                return path
        raise LabError(
            f"the snort in {prefix} has no etc/snort/snort_defaults.lua; the lab runs Snort 3"
        )

    def _is_ready(self) -> bool:
        # Its log is buffered, so look for its sockets: bound to every protocol, and running.
        table = self.namespace.call(Path("/proc/thread-self/net/packet").read_text)
        rows = [line.split() for line in table.splitlines()[1:]]
        return sum(row[3] == "0003" and row[5] == "1" for row in rows) >= len(self.setup.devices)

    def _parse(self, line: str) -> Alert:
        return self._alert(*(field.strip() for field in line.split(",")))


def _string(text: str) -> str:
    """A Lua literal that can only be text."""
    return "'" + "".join(f"\\{byte:03}" for byte in text.encode()) + "'"


def _table(values: Mapping[str, str]) -> str:
    pairs = (f"[{_string(name)}] = {_string(value)}" for name, value in values.items())
    return "{ " + ", ".join(pairs) + " }"
