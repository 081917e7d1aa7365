"""What a kind of in-switch function writes its own flows with."""

from dataclasses import dataclass, field

from sfc_nfp.chain import Conntrack
from sfc_nfp.openflow import pipeline
from sfc_nfp.openflow.pipeline import Table
from sfc_nfp.openflow.program import Zone
from sfc_nfp.openflow.site import Site, at
from sfc_nfp.openflow.timeouts import timeout_policy
from sfc_nfp.plugin.apps import Reassembly

_FIRST_GROUP = 256


@dataclass(frozen=True, slots=True)
class Place:
    """One direction of a function. Every frame arrives in Table.KIND, and by default goes on."""

    site: Site
    conntrack: Conntrack
    reassembly: Reassembly | None = None
    """If the kind asks for it, and the switch has the plug-in."""
    to_module: str = ""
    """Actions that send an IP packet to the function's module. What comes out goes on."""
    groups: dict[int, str] = field(default_factory=dict)
    meters: dict[int, str] = field(default_factory=dict)
    zones: dict[int, Zone] = field(default_factory=dict)

    @property
    def onward(self) -> str:
        return Table.ONWARD.go

    @property
    def back(self) -> str:
        """Actions that send a packet out of the function on the side where it came in."""
        return f"set_field:0->in_port,{at(self.site.opposite_id)},{Table.ONWARD.go}"

    def zone(self, table: Conntrack | None = None, *, second: bool = False) -> int:
        """Both directions share it. The first is the one that `site.ct` uses by default."""
        table, number = table or self.conntrack, self.site.zone + second
        self.zones[number] = Zone(number, table.size, timeout_policy(table.timeouts))
        return number

    def group(self, index: int, group: str) -> str:
        """The action for a group of this direction, such as `type=select,bucket=...`."""
        number = _FIRST_GROUP + index << 20 | self.site.id
        self.groups[number] = group
        return f"group:{number}"

    def meter(self, index: int, meter: str) -> str:
        """The action for a meter that both directions share: `pktps,band=type=drop,rate=9`."""
        number = pipeline.meter(self.site.chain, self.site.slot, index)
        self.meters[number] = meter
        return f"meter:{number}"
