"""Suricata 7, with one worker on each device."""

import re
from pathlib import Path

import yaml

from sfc_nfp.lab.ids.engine import Alert, Engine
from sfc_nfp.lab.namespace import LabError, require

_ALERT = re.compile(r"\[\*\*\] \[\d+:(\d+):\d+\] .*\{(.+)\} (\S+):(\d+) -> (\S+):(\d+)$")
_LOADED = re.compile(r"(\d+) rules successfully loaded, (\d+) rules failed")


class Suricata(Engine):
    program = "suricata"

    @property
    def alert_file(self) -> Path:
        return self.folder / "fast.log"

    def version(self) -> str:
        return "Suricata " + self.namespace.run(self.program, "-V").split("version ")[-1].split()[0]

    def refused_rules(self) -> int:
        counts = _LOADED.search(self.daemon.output())
        return int(counts[2]) if counts else len(re.findall("error parsing", self.daemon.output()))

    def _configure(self) -> list[str]:
        nets, ports = self.setup.split_variables()
        empty = self.folder / "empty.config"
        empty.write_text("")
        settings = {
            "vars": {"address-groups": nets, "port-groups": ports},
            "default-log-dir": str(self.folder),
            "rule-files": [str(self.rule_file)],
            "threshold-file": str(empty),
            "outputs": [{"fast": {"enabled": True, "filename": self.alert_file.name}}],
            "logging": {"default-log-level": "info", "outputs": [{"console": {"enabled": True}}]},
            "stats": {"enabled": False},
            "unix-command": {"enabled": False},
            "runmode": "workers",
            "af-packet": [self._capture(device) for device in self.setup.devices],
            "default-packet-size": self.setup.frame_bytes,
            # One late ACK can bring megabytes to be matched. Past 255 it falls back to 15.
            "packet-alert-max": 255,
            "livedev": {"use-for-tracking": False},
            # Only a rule may drop a packet.
            "exception-policy": "ignore",
            "stream": {
                "inline": self.setup.drops,
                "drop-invalid": False,
                "midstream": True,
                "checksum-validation": False,
                "memcap": "256mb",
                "reassembly": {"depth": 0, "memcap": "512mb", "randomize-chunk-size": False},
            },
        }
        path = self.folder / "suricata.yaml"
        path.write_text("%YAML 1.1\n---\n" + yaml.safe_dump(settings, sort_keys=False))
        return [require(self.program), "-c", str(path), "--af-packet", "-k", "none"]

    def _capture(self, device: str) -> dict[str, object]:
        capture: dict[str, object] = {
            "interface": device,
            "threads": 1,
            "cluster-id": 1 + self.setup.devices.index(device),
            "cluster-type": "cluster_flow",
            "defrag": False,
            "use-mmap": True,
            "tpacket-v3": False,
            "ring-size": self.setup.ring_frames,
            "disable-offloading": False,
        }
        for other in set(self.setup.devices) - {device}:
            capture |= {"copy-mode": "ips" if self.setup.drops else "tap", "copy-iface": other}
        return capture

    def _is_ready(self) -> bool:
        return "Engine started" in self.daemon.output()

    def _parse(self, line: str) -> Alert:
        found = _ALERT.search(line)
        if not found:
            raise LabError(f"Suricata logged an alert that the lab cannot read: {line}")
        return self._alert(*found.groups())
