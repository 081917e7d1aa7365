"""Which functions inside the switch share a pass through the plug-in."""

from collections.abc import Iterator, Sequence

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction
from nfp_analyzer.function import Function
from nfp_analyzer.native import Native
from nfp_analyzer.plan import Policy

MAX_FUNCTIONS = 16

Members = Sequence[tuple[Function, Native]]


def passes(policy: Policy) -> list[Members]:
    """Each in forward order. A function that writes flows of its own is alone in its pass."""
    found: list[list[tuple[Function, Native]]] = []
    for function in policy.functions:
        if (native := function.native) and native.uses:
            if not (found and _continues(policy, found[-1], function, native)):
                found.append([])
            found[-1].append((function, native))
    return list(found)


def _continues(policy: Policy, members: Members, function: Function, native: Native) -> bool:
    last, its = members[-1]
    if its.settings is not None or native.settings is not None or len(members) == MAX_FUNCTIONS:
        return False
    graph = policy.shape
    leaving, entering = graph.leaving[last.name], graph.entering[function.name]
    alone = len(leaving) == 1 and list(leaving) == list(entering)
    return alone and leaving[0].filter is None and last.host == function.host


def settled_directions(members: Members) -> frozenset[Direction]:
    """Those in which a connection may leave the pass for the fast path."""
    ways = {native.directions for _, native in members}
    able = all(n.settings is None and u.code.settles for _, n in members for u in n.uses)
    return ways.pop() if able and len(ways) == 1 else frozenset()


def recirculations(policy: Policy, budget: int) -> int:
    """The most that a packet needs at all the functions inside the switch."""
    total = 0
    for function, count in _needs(policy):
        total += count
        if total > budget:
            cause = f"with {function.name}, the switch would recirculate a packet too often"
            raise InputError(f"{cause}; use fewer such functions", function.origin)
    return total


def _needs(policy: Policy) -> Iterator[tuple[Function, int]]:
    settling = {members[0][0].name for members in passes(policy) if settled_directions(members)}
    for function in policy.functions:
        if function.native:
            yield function, function.native.recirculations + (function.name in settling)


def clusters(policy: Policy) -> Iterator[tuple[str, bytes, Function]]:
    """Each part in a cluster: the cluster's full name, and the setup that the function gives it."""
    for function in policy.functions:
        for use in function.native.uses if function.native else ():
            if use.cluster and not use.code.needs:
                yield f"{policy.tenant}/{use.code.module}/{use.cluster}", use.code.setup, function


def disagreement(cluster: str, function: Function, other: str) -> InputError:
    _, module, name = cluster.split("/")
    return InputError(
        f"{function.name} and {other} share the {module} cluster {name}, so the parameters that "
        "shape its tables must be equal; only thresholds may differ",
        function.origin,
    )


def check(policy: Policy, plugin: bool) -> None:
    first: dict[str, tuple[bytes, str]] = {}
    for cluster, setup, function in clusters(policy):
        agreed, other = first.setdefault(cluster, (setup, function.name))
        if setup != agreed:
            raise disagreement(cluster, function, other)
    for (function, _), *_ in () if plugin else passes(policy):
        raise NoPluginError(f"{function.name} needs the switch's plug-in", function.origin)


class NoPluginError(InputError):
    """Nothing else can do the function's work, and traffic must not go past it."""
