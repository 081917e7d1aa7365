"""The packets a second on every edge of a policy, from those that its file gives."""

from collections.abc import Sequence
from dataclasses import replace

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction
from nfp_analyzer.graph import Edge, Graph
from sfc_nfp.chain import Chain


def of_edges(chain: Chain, total: float | None = None) -> list[tuple[Edge, float]]:
    """Edges without a rate share evenly what the others leave. `total` scales them all."""
    graph = chain.policy.shape
    if total is None and not known(chain):
        cause = "the load is not known: give the policy an `arrival_rate`, or use --arrival-rate"
        raise InputError(cause, chain.origin)
    rated = _shared(_starts(graph), chain.arrival_rate or total or 0)
    entering = sum(rate for _, rate in rated)
    reaching = dict.fromkeys(graph.order, 0.0)
    counted = 0
    for node in (each for each in graph.order if each not in graph.end):
        for edge, rate in rated[counted:]:
            reaching[edge.target] += rate
        counted = len(rated)
        rated += _shared(graph.leaving[node], reaching[node])
    factor = total / entering if total and entering else 1
    return [(edge, rate * factor) for edge, rate in rated]


def known(chain: Chain) -> bool:
    return bool(chain.arrival_rate) or all(e.rate is not None for e in _starts(chain.policy.shape))


def spelled_out(chain: Chain) -> Chain:
    """With a rate on every edge."""
    graph = chain.policy.shape
    found = of_edges(replace(chain, policy=replace(chain.policy, graph=graph)))
    rates = {id(edge): rate for edge, rate in found}
    graph = replace(graph, edges=tuple(e._replace(rate=rates[id(e)]) for e in graph.edges))
    return replace(chain, policy=replace(chain.policy, graph=graph))


def _starts(graph: Graph) -> list[Edge]:
    return [edge for end in graph.side(Direction.FORWARD) for edge in graph.leaving[end.name]]


def _shared(edges: Sequence[Edge], entering: float) -> list[tuple[Edge, float]]:
    given = [edge.rate for edge in edges if edge.rate is not None]
    rest = max(0, entering - sum(given)) / max(1, len(edges) - len(given))
    return [(edge, rest if edge.rate is None else edge.rate) for edge in edges]
