"""The tunnel keys of the links between two hosts.

A key is a hash of its chain's id, its link and its direction. So the hosts agree without asking,
and one that is behind drops what it does not know: it cannot take it for another link's. Both hosts
have every chain that runs between them, so they see the same collisions, and use no such key. Only
the chains as the server describes them count there: how long a host takes to plan one, or keeps an
old revision, must not move another tenant's keys.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from sfc_nfp.neutron.agent.layout import Layout, Link
from sfc_nfp.switch.tunnels import distinct_keys


class Way(NamedTuple):
    chain: str
    link: str
    inward: bool
    """Towards the anchor."""


def way(layout: Layout, link: Link, *, inward: bool) -> Way:
    return Way(layout.chain.id, link.name, inward)


def keys(
    host: str, described: Iterable[Layout], older: Iterable[Layout] = ()
) -> dict[str, dict[Way, int]]:
    """By the host at the other end. A link that only `older` have gets a key if it is free."""
    now, before = _ways(host, described), _ways(host, older)
    found = {}
    for other in {*now, *before}:
        found[other] = given = distinct_keys(now[other], _spelled)
        if spare := distinct_keys(before[other] - now[other], _spelled):
            first_choices = (distinct_keys([each], _spelled)[each] for each in now[other])
            taken = {*given.values(), *first_choices}
            given |= {its: key for its, key in spare.items() if key not in taken}
    return found


def _ways(host: str, layouts: Iterable[Layout]) -> dict[str, set[Way]]:
    ways: dict[str, set[Way]] = defaultdict(set)
    for layout in layouts:
        for link, far in layout.crossings:
            ends = layout.anchor.host, far
            if host in ends:
                ways[str(ends[ends[0] == host])] |= {
                    way(layout, link, inward=each) for each in (False, True)
                }
    return ways


def _spelled(its: Way) -> str:
    return " ".join(map(str, its))
