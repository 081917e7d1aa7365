"""Closes a chain's entry for an update. What arrives waits in the plug-in, or else is dropped.

The flows time out, so a chain opens again even if the update never ends.
"""

from collections.abc import Iterator

from nfp_analyzer.fields import Direction
from nfp_analyzer.notation import joined
from sfc_nfp.openflow.pipeline import (
    FURTHER_TAG,
    GATE,
    HOP,
    PARSE_AGAIN,
    START,
    Table,
    hop_id,
    parse_group,
    transient_cookie,
)
from sfc_nfp.openflow.program import Flow
from sfc_nfp.plugin import apps

_PRIORITY = 100


def _group(chain: int) -> int:
    return parse_group(chain) + 1


def _flows(chain: int, hold: apps.Hold | None, ring: int) -> Iterator[tuple[Table, int, str, str]]:
    for direction in Direction:
        start = hop_id(chain, START, direction)
        arriving = joined(HOP.has(start), GATE.has(0))
        if hold is None:
            yield Table.ONWARD, _PRIORITY, arriving, ""
            continue
        into = (hold.forward_in, hold.reverse_in)[direction]
        out = (hold.forward_out, hold.reverse_out)[direction]
        released, arrive = (
            apps.receive(out, ring),
            joined("pop_vlan", HOP.set(start), GATE.set(out)),
        )
        yield Table.ONWARD, _PRIORITY, arriving, apps.send(into, ring)
        yield Table.PORTS, _PRIORITY, released, joined(arrive, Table.ONWARD.go)
        for hidden in FURTHER_TAG:
            parse = joined(arrive, f"group:{_group(chain)}")
            yield Table.PORTS, _PRIORITY + 1, joined(released, hidden), parse
        yield Table.RECEIVED, 0, HOP.has(start), Table.ONWARD.go


def closing(chain: int, hold: apps.Hold | None, ring: int, seconds: int) -> list[str]:
    """Commands for a bundle, like the others here."""
    cookie = transient_cookie(chain, START)
    return [
        f"group add_or_mod group_id={_group(chain)},{PARSE_AGAIN}",
        *(
            f"flow add hard_timeout={seconds},{Flow(*each, cookie)}"
            for each in _flows(chain, hold, ring)
        ),
    ]


def opening(chain: int) -> str:
    return f"flow delete table={Table.ONWARD.value},cookie={transient_cookie(chain, START):#x}/-1"


def removal(chain: int) -> list[str]:
    return [
        f"flow delete cookie={transient_cookie(chain, START):#x}/-1",
        f"group delete group_id={_group(chain)}",
    ]
