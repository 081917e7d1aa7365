"""Reports logged packets and NAT sessions to the logger, a process beside the switch.

The logger keeps a short-lived flow in LOGGER. Without it a logging rule is undecided, so the real
function sees the packet and logs it.
"""

from nfp_analyzer.fields import Direction
from sfc_nfp.openflow import pipeline
from sfc_nfp.openflow.pipeline import HOP, VERDICT, Table, Verdict
from sfc_nfp.openflow.site import Site

NAT_SESSION = "nat-session"
_HEADER_BYTES = 128
_TEXT_BYTES = 200


def record(text: str) -> str:
    data = text.strip().encode()[-_TEXT_BYTES:]
    return f"controller(max_len={_HEADER_BYTES},userdata={data.hex('.')})"


def write(site: Site) -> None:
    site.add(Table.LOGGER, 0, "", VERDICT.set(Verdict.UNDECIDED))


def heartbeat(chain: int, slot: int, seconds: int) -> str:
    hops = HOP.has(pipeline.hop_id(chain, slot, Direction.FORWARD), pipeline.BOTH_DIRECTIONS)
    head = f"cookie={pipeline.transient_cookie(chain, slot):#x},table={Table.LOGGER.value}"
    return f"{head},priority=1,hard_timeout={seconds},{hops},actions=drop"
