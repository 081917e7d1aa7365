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
from sfc_nfp.neutron.agent.tables import hashed

KEY_BYTES = 3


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
        given, tried = _distinct(now[other])
        spare = _distinct(before[other] - now[other])[0].items()
        found[other] = given | {its: key for its, key in spare if key not in tried}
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


def _distinct(ways: Iterable[Way]) -> tuple[dict[Way, int], set[int]]:
    """Also returns the keys that were contested."""
    found: dict[Way, int] = {}
    tried: set[int] = set()
    left, attempt = [*ways], 0
    while left:
        rivals: dict[int, list[Way]] = defaultdict(list)
        for each in left:
            rivals[hashed(" ".join(map(str, (attempt, *each))), KEY_BYTES)].append(each)
        found |= {its[0]: key for key, its in rivals.items() if len(its) == 1 and key not in tried}
        tried |= rivals.keys()
        left, attempt = [each for each in left if each not in found], attempt + 1
    return found, tried
