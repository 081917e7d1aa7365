"""Replies go to whoever last sent their headers, so no owner may be able to send another's."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from nfp_analyzer.carried import Matches
from nfp_analyzer.errors import InputError
from nfp_analyzer.graph import SINKS, Edge
from nfp_analyzer.match import both
from nfp_analyzer.overlaps import overlaps
from nfp_analyzer.pipelet import example


class Arrival(NamedTuple):
    """One owner's traffic on one edge."""

    owner: str
    starts: tuple[str, ...]
    edge: Edge
    traffic: Matches
    renamed: bool
    """Then `traffic` is what has the addresses of its NATs, which owners may share."""


def refuse_rivals(arrivals: Iterable[Arrival]) -> None:
    meeting: dict[str, dict[object, Arrival]] = defaultdict(dict)
    for each in (each for each in arrivals if each.edge.target not in SINKS):
        meeting[each.edge.target][each.owner, each.renamed, id(each.traffic)] = each
    for node, found in meeting.items():
        for starts in dict.fromkeys(each.starts for each in found.values()):
            own = [each for each in found.values() if each.starts == starts and not each.renamed]
            others = [each for each in found.values() if each.starts != starts]
            sides = [[(e, match) for e in side for match in e.traffic] for side in (own, others)]
            for overlap in overlaps([[match for _, match in side] for side in sides]):
                one = next(e for e, match in sides[0] if match is overlap.match)
                other = next(e for e, match in sides[1] if both([match], [overlap.shared]))
                raise InputError(
                    f"{one.owner} and {other.owner} start at different ends and meet at {node}, "
                    f"where a reply to {example(overlap.shared)} could be either's; narrow a "
                    "classifier",
                    other.edge.origin,
                )
