"""A networking-sfc service graph as a pipelet.

Each port chain is a run of functions. Its classifiers become the filter of the edges that lead to
it, and what fits no chain below goes to the network, which is the end `egress`.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nfp_analyzer.errors import InputError
from nfp_analyzer.graph import EGRESS, INGRESS, SINKS
from nfp_analyzer.plan import Move
from nfp_analyzer.source import Files
from sfc_nfp import chainfile
from sfc_nfp.chainfile.functions import NAME_LENGTH
from sfc_nfp.neutron import translation
from sfc_nfp.neutron.description import Group, PlanSettings, PortChain
from sfc_nfp.remote import bundle

type Branches = Mapping[str, Sequence[str]]
"""A service graph's `port_chains`: the ids of the chains below each."""


def files(name: str, branches: Branches, chains: Sequence[PortChain]) -> Files:
    """The chain file, at `bundle.PATH`, and all that it names.

    A group that several chains have is listed for each, under names of its own.
    """
    if not (chains := _reached(branches, chains)):
        raise InputError("no chain at the top of the service graph has a flow classifier")
    taken = {INGRESS, EGRESS, *SINKS, bundle.PATH.name}
    named = {
        chain.id: replace(chain, groups=tuple(_named(each, taken) for each in chain.groups))
        for chain in chains
    }
    below = set().union(*branches.values())
    tops = [each for each in named.values() if each.id not in below]
    # Their classifiers may differ in nothing but the port from which they take traffic.
    ends = [INGRESS, *(_unused(f"from-{each.name}", taken) for each in tops[1:])]
    edges: list[dict[str, Any]] = []
    for end, top in zip(ends, tops, strict=False):
        edges += _onward(end, [top]) if len(tops) > 1 else [{"from": end, "to": top.groups[0].name}]
    for chain in named.values():
        edges += [
            {"from": one.name, "to": other.name} for one, other in itertools.pairwise(chain.groups)
        ]
        edges += _onward(
            chain.groups[-1].name, [named[e] for e in branches.get(chain.id, ()) if e in named]
        )
    whole = replace(
        chains[0],
        name=name,
        classifiers=tuple(each for top in tops for each in top.classifiers),
        groups=tuple(group for chain in named.values() for group in chain.groups),
        plan=_common([each.plan for each in chains]),
    )
    further: dict[str, Any] = {"ends": {each: {} for each in ends[1:]}} if ends[1:] else {}
    return translation.files(whole, translation.document(whole) | further | {"edges": edges})


def refusal(branches: Branches, chains: Sequence[PortChain]) -> str | None:
    """Why it is no sound graph, as when two chains below one both take a packet.

    No profile is read: each chain stands as one function of its name.
    """
    if not _reached(branches, chains):
        return None
    bare = [replace(each, groups=(Group(each.id, each.name, ()),)) for each in chains]
    try:
        chainfile.load(bundle.PATH, files=files("graph", branches, bare))
    except InputError as error:
        return re.sub(r" on line \d+", "", error.cause)
    return None


def _reached(branches: Branches, chains: Sequence[PortChain]) -> list[PortChain]:
    """Nothing is steered to a chain without a classifier, nor on to those below it."""
    steered = {each.id for each in chains if each.classifiers}
    found = list(steered.difference(*branches.values()))
    for each in found:
        found += steered.intersection(branches.get(each, ())).difference(found)
    return [each for each in chains if each.id in found]


def _onward(source: str, chains: Sequence[PortChain]) -> Iterator[dict[str, Any]]:
    for chain in chains:
        matches = [text for each in chain.classifiers for text in each.matches]
        yield {"from": source, "to": chain.groups[0].name, "match": list(dict.fromkeys(matches))}
    yield {"from": source, "to": EGRESS}


def _common(plans: Sequence[PlanSettings]) -> PlanSettings:
    """What all the chains allow."""
    lists = [each.moves for each in plans if each.moves is not None]
    return PlanSettings(
        moves=tuple(e.value for e in Move if all(e in its for its in lists)) if lists else None,
        speculate=all(each.speculate for each in plans),
        reorder=all(each.reorder for each in plans),
    )


def _named(group: Group, taken: set[str]) -> Group:
    return replace(group, name=_unused(group.name, taken))


def _unused(name: str, taken: set[str]) -> str:
    numbered = (f"{name[: NAME_LENGTH - 5]}-{number}" for number in itertools.count(2))
    found = next(
        each for each in itertools.chain([name[:NAME_LENGTH]], numbered) if each not in taken
    )
    taken.add(found)
    return found
