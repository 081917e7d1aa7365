"""A service graph as one chain file with `edges`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from nfp_analyzer.errors import InputError
from nfp_analyzer.graph import EGRESS, INGRESS
from nfp_analyzer.plan import Move
from sfc_nfp.neutron import translation
from sfc_nfp.neutron.description import PlanSettings, PortChain

Links = Mapping[str, Sequence[str]]
"""networking-sfc's `port_chains`: by each chain's id, those that follow it."""


def flattened(name: str, chains: Sequence[PortChain]) -> PortChain:
    """With all their groups, whose names must differ, and only what every plan allows."""
    plans = [each.plan for each in chains]
    limits = [each.moves for each in plans if each.moves is not None]
    moves = tuple(move.value for move in Move if all(move.value in each for each in limits))
    plan = PlanSettings(
        moves if limits else None,
        speculate=all(each.speculate for each in plans),
        reorder=all(each.reorder for each in plans),
    )
    groups = tuple(group for each in chains for group in each.groups)
    return replace(chains[0], name=name, classifiers=(), groups=groups, plan=plan)


def document(name: str, chains: Sequence[PortChain], links: Links) -> dict[str, Any]:
    by_id = {each.id: each for each in chains}
    followers = {each for below in links.values() for each in below}
    edges = [*_branches(INGRESS, [each for each in chains if each.id not in followers])]
    for chain in chains:
        edges += ({"from": a.name, "to": b.name} for a, b in pairwise(chain.groups))
        edges += _branches(chain.groups[-1].name, [by_id[i] for i in links.get(chain.id, ())])
    return translation.document(flattened(name, chains)) | {"edges": edges}


def _branches(source: str, chains: Sequence[PortChain]) -> Iterator[dict[str, Any]]:
    """What fits none of them goes to the network."""
    for chain in chains:
        if not chain.classifiers:
            raise InputError(
                f"port chain {chain.name} has no flow classifier, so nothing enters it"
            )
        yield {"from": source, "to": chain.groups[0].name, "match": chain.matches}
    yield {"from": source, "to": EGRESS}
