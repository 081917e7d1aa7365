"""Closes a chain's entry for an update. What arrives waits in the plug-in, or else is dropped.

The flows time out, so a chain opens again even if the update never ends.
"""

from collections.abc import Iterator
from typing import NamedTuple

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
_ANSWERS = "arp", "icmp6,icmp_type=136"


class Closure(NamedTuple):
    chain: int
    keeps: bool
    """What arrives waits, and is not dropped."""
    ends: tuple[int, ...]
    """By direction, the ports at which it is classified again as it leaves. Empty if it is not."""
    start: int = START
    """A graph has a closure for each pair of its ends."""
    resolves: bool = False
    """Until `resolved`, a router's neighbours can still answer it."""


def _group(chain: int) -> int:
    return parse_group(chain) + 1


def _flows(
    closure: Closure, hold: apps.Hold | None, ring: int, early: bool
) -> Iterator[tuple[Table, int, str, str]]:
    chain, _, ends, slot, resolves = closure
    for direction in Direction:
        start = hop_id(chain, slot, direction)
        arriving = joined(HOP.has(start), GATE.has(0))
        for answer in _ANSWERS * (resolves and not early):
            past = joined(GATE.set(1), Table.ONWARD.go)
            yield Table.ONWARD, _PRIORITY + 1, joined(arriving, answer), past
        if hold is None:
            yield from [(Table.ONWARD, _PRIORITY, arriving, "")] * (not early)
            continue
        into = (hold.forward_in, hold.reverse_in)[direction]
        out = (hold.forward_out, hold.reverse_out)[direction]
        released, arrive = (
            apps.receive(out, ring),
            joined("pop_vlan", HOP.set(start), GATE.set(out)),
        )
        onward = f"resubmit({ends[direction]},{Table.PORTS.value})" if ends else Table.ONWARD.go
        if early:
            send = apps.send(hold.early_in[direction], ring)
            for family in ("ip", "ipv6"):
                yield Table.ONWARD, _PRIORITY - 1, joined(arriving, family, "ip_frag=yes"), send
        else:
            yield Table.ONWARD, _PRIORITY, arriving, apps.send(into, ring)
        yield Table.PORTS, _PRIORITY, released, joined(arrive, onward)
        for hidden in FURTHER_TAG:
            parse = joined(arrive, f"group:{_group(chain)}")
            yield Table.PORTS, _PRIORITY + 1, joined(released, hidden), parse
        yield Table.RECEIVED, 0, HOP.has(start), onward


def closing(
    closure: Closure, hold: apps.Hold | None, ring: int, seconds: int, *, early: bool
) -> list[str]:
    """Commands for a bundle, like the others here.

    The `early` ones go in first, so that the hold cuts no datagram in two; see hold.c.
    """
    cookie = transient_cookie(closure.chain, START)
    return [
        f"group add_or_mod group_id={_group(closure.chain)},{PARSE_AGAIN}",
        *(
            f"flow add hard_timeout={seconds},{Flow(*each, cookie)}"
            for each in _flows(closure, hold, ring, early)
        ),
    ]


def _entry(chain: int) -> str:
    return f"table={Table.ONWARD.value},cookie={transient_cookie(chain, START):#x}/-1"


def resolved(chain: int) -> list[str]:
    return [f"flow delete {_entry(chain)},{answer}" for answer in _ANSWERS]


def opening(chain: int) -> str:
    return f"flow delete {_entry(chain)}"


def dropping(chain: int) -> str:
    """If the chain is closed it stays so, but sends no more to its hold."""
    return f"flow modify {_entry(chain)},actions=drop"


def removal(chain: int) -> list[str]:
    return [
        f"flow delete cookie={transient_cookie(chain, START):#x}/-1",
        f"group delete group_id={_group(chain)}",
    ]
