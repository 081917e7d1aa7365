"""A junction's memory of SCTP. The switch's connection tracker does not see its ports.

So each link learns a flow for the replies to what it brings in. One that is not learned, since the
junction has too many, leaves them with no link, and they are dropped.
"""

from collections.abc import Iterable

from nfp_analyzer.fields import Family, Protocol
from nfp_analyzer.notation import joined, protocol_text
from sfc_nfp.openflow.pipeline import HOP, WAY, Table, transient_cookie
from sfc_nfp.openflow.router import ETH_TYPE
from sfc_nfp.openflow.site import Site

SECONDS = 300
"""After the last forward packet. An idle association has a heartbeat every 30 s or so."""
MAX_FLOWS = 32_768
_ABOVE_THE_COVER = 65_100


def _whole(family: Family) -> str:
    return joined(protocol_text(family, Protocol.SCTP), "ip_frag=no")


def _ends(family: Family) -> tuple[tuple[str, str], ...]:
    return (family.source, family.destination), ("sctp_src", "sctp_dst")


def note(link: Site, junction: Site) -> None:
    for family in Family:
        learned = joined(
            f"table={Table.ASSOCIATED.value},hard_timeout={SECONDS},limit={MAX_FLOWS}",
            f"cookie={transient_cookie(junction.chain, junction.slot):#x}",
            HOP.has(junction.id),
            f"eth_type={ETH_TYPE[family]},nw_proto={Protocol.SCTP.value}",
            *(f"{a}[]={b}[],{b}[]={a}[]" for a, b in _ends(family)),
            f"load:{link.slot}->{WAY.name}[]",
        )
        link.add(Table.NOTE, 30, _whole(family), f"learn({learned})")


def recall(junction: Site, links: Iterable[int]) -> None:
    """`links` are slots. A flow may outlive its link, and then counts for nothing."""
    for family in Family:
        # Reading them keeps a miss from being cached for others, whose flows are yet to be learned.
        read = (f"push:{field}[],pop:{field}[]" for pair in _ends(family) for field in pair)
        look = Table.ASSOCIATED.go, Table.RECALLED.go
        junction.add(Table.RECALL, _ABOVE_THE_COVER, _whole(family), *read, *look)
    junction.add(Table.RECALLED, 5, map(WAY.has, links), Table.EXIT.go)
