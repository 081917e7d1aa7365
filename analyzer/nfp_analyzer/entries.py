"""What enters a graph at each of its ends."""

from dataclasses import replace

from nfp_analyzer.claims import Claims, claims
from nfp_analyzer.function import Mode
from nfp_analyzer.graph import End, Entry
from nfp_analyzer.plan import Policy


def entries(policy: Policy, whole: Claims) -> dict[str, Entry]:
    """`whole` are the policy's claims. A chain has just those."""
    graph = policy.graph
    if graph is None:
        return {}
    # ARP does not reach these by passing straight, so it must enter.
    lone = [e for e in graph.ends if not e.opposite or graph.end[e.opposite].opposite != e.name]

    def entry(end: End) -> Entry:
        reached = graph.beyond([end.name], end.direction)
        functions = tuple(each for each in policy.functions if each.name in reached)
        claim = whole[end.direction]
        if end.classifier is not None:
            own = replace(policy, classifier=end.classifier, functions=functions, graph=None)
            claim = claims(own)[end.direction]
        routed = any(each.mode is Mode.ROUTED for each in functions)
        return Entry(claim.own, claim.related, routed or any(e.name in reached for e in lone))

    return {end.name: end.entry or entry(end) for end in graph.ends}
