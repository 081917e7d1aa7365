"""An alert of a function inside the switch, as it comes in an answer or in a packet-in."""

import struct
from dataclasses import dataclass
from datetime import UTC, datetime
from ipaddress import ip_address
from typing import Any

from nfp_analyzer.fields import Direction, Protocol
from sfc_nfp.plugin.script import POLICIES, Label, text

LAYOUT = struct.Struct("<QQQBBH4x32s128s96s")
_PROTOCOLS = {each.value: each.name.lower() for each in Protocol}


@dataclass(frozen=True, slots=True)
class Alert:
    label: Label
    number: int
    """Its function's alerts count from 1."""
    time_ns: int
    reason: str
    value: int
    policy: str
    direction: Direction
    quoted: bytes
    """The start of the packet, from its IP header on."""

    @staticmethod
    def decode(record: bytes) -> Alert:
        number, time, value, policy, way, size, reason, label, quoted = LAYOUT.unpack(record)
        return Alert(
            *(Label.decode(label), number, time, text(reason), value),
            *(str(POLICIES[policy]), Direction(way), quoted[:size]),
        )

    @property
    def packet(self) -> str:
        """Its protocol and two ends. It has ports unless it is a fragment or has IPv6 options."""
        quoted = self.quoted
        if quoted[0] >> 4 == 4:
            protocol, addresses, form = quoted[9], (quoted[12:16], quoted[16:20]), "{}:{}"
            later = int.from_bytes(quoted[6:8]) & 0x1FFF
            ports = b"" if later else quoted[(quoted[0] & 15) * 4 :][:4]
        else:
            protocol, addresses, form = quoted[6], (quoted[8:24], quoted[24:40]), "[{}]:{}"
            ports = quoted[40:44]
        ends = [str(ip_address(each)) for each in addresses]
        if protocol in (Protocol.TCP, Protocol.UDP) and len(ports) == 4:
            ends = list(map(form.format, ends, struct.unpack("!HH", ports), strict=True))
        return f"{_PROTOCOLS.get(protocol, f'protocol {protocol}')} {ends[0]} > {ends[1]}"

    def document(self) -> dict[str, Any]:
        time = datetime.fromtimestamp(self.time_ns / 1e9, UTC)
        return {
            "number": self.number,
            "time": time.isoformat(timespec="milliseconds"),
            "reason": self.reason,
            "value": self.value,
            "policy": self.policy,
            "cluster": self.label.cluster or None,
            "direction": self.direction.name.lower(),
            "packet": self.packet,
        }

    def __str__(self) -> str:
        cluster = f" in cluster {self.label.cluster}" * bool(self.label.cluster)
        found = f"{self.reason} ({self.value:,}){cluster}"
        return f"{self.label.function}: {found}, {self.packet}: {self.policy}"
