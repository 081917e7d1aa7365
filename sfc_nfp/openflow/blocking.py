"""A function has the switch block a connection, by sending a packet along an edge to `block`.

The switch learns one flow for each direction, which keeps the connection's TCP or UDP from the
function. Until those reach its cache, the function goes on judging the packets.
"""

from itertools import product

from nfp_analyzer.fields import Direction, Family, Protocol
from nfp_analyzer.notation import joined, protocol_text
from sfc_nfp.openflow.pipeline import (
    BOTH_DIRECTIONS,
    HOP,
    Counter,
    Fact,
    RuleId,
    Table,
    transient_cookie,
)
from sfc_nfp.openflow.router import ETH_TYPE
from sfc_nfp.openflow.site import Site

IDLE_SECONDS = 300
MAX_FLOWS = 65_536
"""Of one function."""
GUARD = joined(Table.BLOCKED.go, Table.GUARD.go)
"""Actions for a packet that has reached such a function."""


def learn(link: Site, function: Site, count: Counter | RuleId) -> None:
    """`link` leads to `block` from the function."""
    for family, protocol in product(Family, (Protocol.TCP, Protocol.UDP)):
        learning = (_learn(function, family, protocol, each) for each in Direction)
        whole = joined(protocol_text(family, protocol), "ip_frag=no")
        link.add(Table.DISPATCH, 10, whole, *learning, count=count)


def guard(function: Site) -> None:
    hops = HOP.has(function.id, BOTH_DIRECTIONS)
    function.add_keyless(Table.GUARD, 10, joined(hops, Fact.BLOCKED.holds), count=Counter.BLOCKED)
    function.add_keyless(Table.GUARD, 0, hops, Table.DISPATCH.go)


def _learn(function: Site, family: Family, protocol: Protocol, direction: Direction) -> str:
    name = protocol.name.lower()
    ends = (family.source, family.destination), (f"{name}_src", f"{name}_dst")
    specs = [
        f"{pair[side]}[]={pair[side ^ direction]}[]" for pair in ends for side in range(len(pair))
    ]
    return "learn({})".format(
        joined(
            f"table={Table.BLOCKED.value},idle_timeout={IDLE_SECONDS},limit={MAX_FLOWS}",
            f"cookie={transient_cookie(function.chain, function.slot):#x}",
            HOP.has(function.id | direction),
            f"eth_type={ETH_TYPE[family]},nw_proto={protocol.value}",
            *specs,
            f"load:1->{Fact.BLOCKED.bit}",
        )
    )
