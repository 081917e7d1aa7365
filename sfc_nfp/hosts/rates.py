"""The packets a second on every edge of a policy, from those that its file gives."""

from collections.abc import Sequence

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction
from nfp_analyzer.graph import Edge
from sfc_nfp.chain import Chain


def of_edges(chain: Chain, total: float | None = None) -> list[tuple[Edge, float]]:
    """Edges without a rate share evenly what the others leave. `total` scales them all."""
    graph = chain.policy.shape
    starts = [edge for end in graph.side(Direction.FORWARD) for edge in graph.leaving[end.name]]
    written = chain.arrival_rate or total
    if written is None and any(edge.rate is None for edge in starts):
        cause = "the load is not known: give the policy an `arrival_rate`, or use --arrival-rate"
        raise InputError(cause, chain.origin)
    rated = _shared(starts, written or 0)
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


def _shared(edges: Sequence[Edge], entering: float) -> list[tuple[Edge, float]]:
    given = [edge.rate for edge in edges if edge.rate is not None]
    rest = max(0, entering - sum(given)) / max(1, len(edges) - len(given))
    return [(edge, rest if edge.rate is None else edge.rate) for edge in edges]
