"""Replies go to whoever last sent their headers, so no owner may be able to send another's.

Where two owners meet, what they send as a matter of course must differ, or the merge is refused.
Two kinds of packet are dropped instead, before they can meet: those that a NAT lets out
untranslated, as netfilter does with invalid ones, and those that come in with a NAT's address.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from nfp_analyzer.affinity import hides_sources
from nfp_analyzer.carried import SOURCE_ADDRESSES, Matches, distinct, less
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Field
from nfp_analyzer.function import Function
from nfp_analyzer.graph import SINKS, Edge, Sender
from nfp_analyzer.match import Match, both, without
from nfp_analyzer.match_index import MatchIndex, members
from nfp_analyzer.pipelet import example
from nfp_analyzer.senders import lent

_NOT_THE_SENDER = frozenset(Field) - SOURCE_ADDRESSES - {Field.FAMILY}


class Arrival(NamedTuple):
    """Some of one class's traffic on one edge."""

    owners: tuple[str, ...]
    starts: tuple[str, ...]
    edge: Edge
    sender: Sender


def impostors(arrivals: Iterable[Arrival], functions: Mapping[str, Function]) -> dict[str, Matches]:
    """What must be dropped as it leaves each node. Raises where that would not be enough."""
    meeting: dict[str, dict[object, Arrival]] = defaultdict(dict)
    for each in (each for each in arrivals if each.edge.target not in SINKS):
        key = each.starts, each.sender.key
        first = meeting[each.edge.target].setdefault(key, each)
        if first.owners != each.owners:
            # Many classes may share a NAT. Of any two, one is another class than a rival's.
            meeting[each.edge.target].setdefault((key, "again"), each)
    found: dict[str, list[Match]] = defaultdict(list)
    for node, its in meeting.items():
        for one, other, shared in _pairs([*its.values()]):
            for place in _places(node, one, other, shared, functions):
                own = lent(functions[place]) or () if place in functions else ()
                found[place] += without([less(shared, _NOT_THE_SENDER)], own)
    return {place: distinct(matches) for place, matches in found.items() if matches}


def _pairs(arrivals: list[Arrival]) -> Iterator[tuple[Arrival, Arrival, Match]]:
    """Those of different classes that overlap, each in both orders."""
    index = MatchIndex([each.sender.match for each in arrivals])
    for one in arrivals:
        for other in (arrivals[at] for at in members(index.meeting(one.sender.match))):
            if one.owners != other.owners:
                for shared in both([one.sender.match], [other.sender.match]):
                    yield one, other, shared


def _places(
    node: str, one: Arrival, other: Arrival, shared: Match, functions: Mapping[str, Function]
) -> tuple[str, ...]:
    """Where `one`'s part of an overlap is to be dropped."""
    ours, theirs, together = one.sender, other.sender, one.starts == other.starts
    if (ours.giver and ours.giver == theirs.giver) or (ours.past and ours.past == theirs.past):
        return ()
    # The senders at one end can pose as each other anyway, but not as a NAT further on.
    if together and not (theirs.giver and hides_sources(functions[theirs.giver])):
        return ()
    if theirs.known and ours.past:
        return (ours.past,)
    if theirs.known and together and not (ours.giver and ours.known):
        return (ours.giver,) if ours.giver else one.starts
    if theirs.past or ours.past:
        return ()
    names = " and ".join(sorted({_name(one, other), _name(other, one)}))
    for vague in (each for each in (theirs, ours) if not each.known):
        raise InputError(
            f"{names} meet at {node}, where a packet from {vague.giver} could be either's; give "
            "the `address` of its egress in `interfaces`, or `writes` if it keeps the source",
            functions[vague.giver].origin,
        )
    raise InputError(
        f"{names}{' start at different ends and' * (not together)} meet at {node}, where a reply "
        f"to {example(shared)} could be either's; narrow a classifier, or change a NAT's address",
        other.edge.origin,
    )


def _name(one: Arrival, other: Arrival) -> str:
    return next((each for each in one.owners if each not in other.owners), one.owners[-1])
