"""The tunnel keys of the links between two hosts.

A key is a hash of its chain's id, its link and its direction. So the hosts agree without asking,
and one that is behind drops what it does not know: it cannot take it for another link's. Both hosts
have every chain that runs between them, so they see the same collisions, and use no such key.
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


def keys(host: str, layouts: Iterable[Layout]) -> dict[str, dict[Way, int]]:
    """By the host at the other end."""
    ways: dict[str, set[Way]] = defaultdict(set)
    for layout in layouts:
        for link, far in layout.crossings:
            ends = layout.anchor.host, far
            if host in ends:
                ways[str(ends[ends[0] == host])] |= {
                    way(layout, link, inward=each) for each in (False, True)
                }
    return {other: _distinct(each) for other, each in ways.items()}


def _distinct(ways: Iterable[Way]) -> dict[Way, int]:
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
    return found
