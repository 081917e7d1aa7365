"""The tables and registers that the hooks use on br-int, and what a hook is."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from nfp_analyzer.match import Match, both
from nfp_analyzer.match_index import MatchIndex, members
from nfp_analyzer.notation import joined, spell_matches
from nfp_analyzer.plan import Claim

COOKIE = 0x5FC0_0000_0000_0001


class Table(IntEnum):
    # Neutron's.
    LOCAL_SWITCHING = 0
    TRANSIENT = 60
    ACCEPT_OR_INGRESS = 73
    ACCEPTED_INGRESS = 92
    ACCEPTED_NORMAL = 94

    ARRIVED = 120
    LEAVING = 121
    """A function has sent it."""
    UNWRAPPED = 122
    ENTERING = 123
    """The source's security groups have accepted it."""
    RESUME = 124
    DELIVER = 125
    """It has come over a link, and is for a function or for the network."""
    ADDRESS = 126  # call
    DESTINATION = 127  # call
    INJECT = 128
    BRANCH = 129
    """It has left a chain that others follow."""
    STRAY = 130
    """A function has sent it, and it fits no chain or several."""
    METER = 131  # call

    @property
    def go(self) -> str:
        return f"resubmit(,{self.value})"


SEEN, CALLER, LINK = "reg13", "reg14", "xreg5"
IP = ("ip", "ipv6")
OWN, RELATED, CONTESTED = 800, 600, 100
"""Priorities. The last is added to the others."""
GUESSED = -500
"""Added to them for what a function may have made of a chain's packets, though nobody said so."""
_FEW_OVERLAPS = 8


class Hook(NamedTuple):
    table: Table
    priority: int
    match: str
    actions: str = ""

    def __str__(self) -> str:
        head = f"cookie={COOKIE:#x},table={self.table.value},priority={self.priority}"
        return joined(head, self.match, f"actions={self.actions or 'drop'}")


class Taker(NamedTuple):
    """One chain's claim on the packets at a port."""

    owner: Hashable
    path: Hashable
    """Equal for takers whose packets meet the same functions, and end in the same place."""
    claim: Claim
    actions: str
    above: int = 0
    """Added to its priorities. It takes what it shares with lower takers of its owner."""


def shared(
    table: Table, key: str, takers: Sequence[Taker], above: int = 0, dropping: str = ""
) -> Iterator[Hook]:
    """What two chains may own is dropped: through one, it would get past the other's functions.

    A fragment or an ICMP error often fits several. Any will do, of those that have one path.
    """
    for priority, claimed in (
        (OWN, [(each.owner, each.claim.own) for each in takers]),
        (RELATED, [(each.path, each.claim.related) for each in takers]),
    ):
        for taker, (_, matches) in zip(takers, claimed, strict=True):
            for match in spell_matches(matches):
                yield Hook(table, priority + above + taker.above, joined(key, match), taker.actions)
        for match in spell_matches(part for _, _, part in contested(claimed)):
            yield Hook(table, priority + above + CONTESTED, joined(key, match), dropping)


def contested(
    claimed: Iterable[tuple[Hashable, Sequence[Match]]],
) -> Iterator[tuple[set[Hashable], Match, Match]]:
    """A match's owners, the match, and a part of it that another owner has too.

    A match with many such parts is given up whole, so that they cannot multiply.
    """
    having: dict[frozenset[object], set[Hashable]] = defaultdict(set)
    distinct: dict[frozenset[object], Match] = {}
    for owner, matches in claimed:
        for match in matches:
            distinct[frozenset(match.items())] = match
            having[frozenset(match.items())].add(owner)
    listed, owners = [*distinct.values()], [*having.values()]
    if len(set().union(*owners)) < 2:
        return
    index = MatchIndex(listed)
    for match, own in zip(listed, owners, strict=True):
        parts: list[Match] = []
        for at in members(index.meeting(match)):
            parts += both([match], [listed[at]]) if len(own | owners[at]) > 1 else ()
            if match in parts or len(parts) > _FEW_OVERLAPS:
                parts = [match]
                break
        yield from ((own, match, part) for part in parts)
