"""Whether a function's rules fit the table searches that the switch allows one packet.

Between two ports it allows 4,096, of which 64 may be nested searches of an earlier table or of the
same one, and drops a packet that needs more. Every hop nests one, and so does every flag that a
rule raises. A packet may meet no real function on its way, so the longest path counts.
"""

from collections import defaultdict

from nfp_analyzer.flatten import FlatTable, Raise
from nfp_analyzer.plan import Offload, Policy

_MOST_NESTED, _MOST_SEARCHES = 56, 3800
"""The rest is left for captures, and for the bridges that lead to the chain."""
_AT_A_JUNCTION = 3
"""The junction, the link and the function are a hop each."""
_MOST_HOPS = 15 * _AT_A_JUNCTION
"""A switch takes no longer graph, so one that is longer has yet to be placed."""
_SEARCHES_A_HOP = 16


def fits(policy: Policy, offload: Offload) -> bool:
    # The look-up of shared sets searches again, as a flag does.
    flags = [_flags(each) + bool(each.shared.sets) for each in offload.tables]
    # A rule that logs searches twice.
    searches = sum(1 + 2 * each for each in flags) + _SEARCHES_A_HOP
    searches += sum(len(each.shared.sets) for each in offload.tables)

    def within(hops: int) -> bool:
        # Tracking a packet recirculates it, and the nesting starts again.
        nested = max(flags, default=0) + hops * (not offload.stateful)
        functions = min(hops, len(policy.functions))
        return nested <= _MOST_NESTED and searches * functions <= _MOST_SEARCHES

    return within(_MOST_HOPS) or within(_longest_path(policy))


def _flags(flat: FlatTable) -> int:
    return len({each.result.flag for each in flat.entries if isinstance(each.result, Raise)})


def _longest_path(policy: Policy) -> int:
    """In hops on one host."""
    graph = policy.shape
    hosts = {each.name: each.host for each in policy.functions}
    hops: dict[str, int] = defaultdict(int)
    for function in policy.functions:
        for edge in graph.entering[function.name]:
            source = edge.source.node
            before = hops[source] if hosts.get(source) == function.host else 0
            step = 1 if policy.adjoins(source, function.name) else _AT_A_JUNCTION
            hops[function.name] = max(hops[function.name], before + step)
    return max(hops.values())
