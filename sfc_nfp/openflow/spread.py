"""The groups that hold the states of a function's instances, and share new connections among them.

A connection hashes to one of SHARES equal buckets. Each belongs to one instance, and goes to
another only while that one takes no connections, so a change of state moves no other bucket.
"""

from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum
from typing import Protocol

from nfp_analyzer.fields import Direction
from sfc_nfp.openflow.pipeline import DOWN, ID_MASK, INSTANCE, KEY_MASK, Table, hop_id

SHARES = 128
_SYMMETRIC_HASH = 1 << 32


class Group(IntEnum):
    # These note which instances are down, and go on to the table of their name.
    STEER = 1
    ARRIVED = 2
    RELEASED = 3

    SYMMETRIC = 4
    """Hashes both directions alike, but for UDP only by address."""
    ONE_WAY = 5
    KEYED = 6

    def number(self, chain: int, slot: int) -> int:
        return self << 20 | hop_id(chain, slot, Direction.FORWARD)


_METHODS = {
    Group.SYMMETRIC: f"dp_hash,selection_method_param={_SYMMETRIC_HASH}",
    Group.ONE_WAY: "dp_hash",
    Group.KEYED: f"hash,fields({INSTANCE.name}={KEY_MASK:#x})",
}


class Candidate(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def weight(self) -> int: ...
    @property
    def standby(self) -> bool: ...


def bit(instance: int) -> int:
    """Its place in DOWN."""
    return 1 << instance - 1


def groups(
    chain: int,
    slot: int,
    instances: Sequence[Candidate],
    down: Collection[int] = (),
    drained: Collection[int] = (),
) -> dict[int, str]:
    note = DOWN.set(sum(map(bit, down)))
    buckets = ",".join(
        f"bucket={INSTANCE.set(owner, ID_MASK)},{Table.PICKED.go}"
        for owner in shares(instances, down, drained)
    )
    return {
        each.number(chain, slot): (
            f"type=select,selection_method={_METHODS[each]},{buckets}"
            if each in _METHODS
            else f"type=indirect,bucket={note},{Table[each.name].go}"
        )
        for each in Group
    }


def shares(
    instances: Sequence[Candidate], down: Collection[int], drained: Collection[int]
) -> list[int]:
    """The instance that has each bucket, or 0 if none is left."""
    regular = {each.id: each.weight for each in instances if not each.standby}
    willing = [each for each in instances if each.id not in down and each.id not in drained]
    peers = {each.id: each.weight for each in willing if not each.standby}
    standbys = {each.id: each.weight for each in willing if each.standby}
    homes = _deal(regular, SHARES)
    owners = list(homes)
    for absent in regular.keys() - peers.keys():
        heirs = (standbys or peers) if absent in down else (peers or standbys)
        places = [place for place, home in enumerate(homes) if home == absent]
        for place, heir in zip(places, _deal(heirs, len(places)), strict=True):
            owners[place] = heir
    return owners


def _deal(weights: Mapping[int, int], count: int) -> list[int]:
    """In proportion to the weights, but that each gets one before any gets two."""
    held = dict.fromkeys(sorted(weights), 0)
    dealt = []
    for _ in range(count if weights else 0):
        dealt.append(min(held, key=lambda each: held[each] / weights[each]))
        held[dealt[-1]] += 1
    return dealt or [0] * count
