"""Reports logged packets and NAT sessions to the logger, a process beside the switch.

The logger keeps a short-lived flow in LOGGER. Without it a logging rule is undecided, so the real
function sees the packet and logs it.
"""

from sfc_nfp.openflow.pipeline import VERDICT, Table, Verdict
from sfc_nfp.openflow.site import Site, timed_flow

NAT_SESSION = "nat-session"
_HEADER_BYTES = 128
_TEXT_BYTES = 200


def record(text: str) -> str:
    data = text.strip().encode()[-_TEXT_BYTES:]
    return f"controller(max_len={_HEADER_BYTES},userdata={data.hex('.')})"


def write(site: Site) -> None:
    site.add(Table.LOGGER, 0, "", VERDICT.set(Verdict.UNDECIDED))


def heartbeat(chain: int, slot: int, seconds: int) -> str:
    return timed_flow(chain, slot, Table.LOGGER, 1, seconds)
