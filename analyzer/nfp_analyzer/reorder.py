"""A better order for a chain: an IDS behind the firewall that follows it, or ahead of a VPN.

Only a function that neither drops, writes nor routes is ever moved. Such a function is a wire to
all the others, so wherever it sits they get the same packets from the same neighbours, and the
chain delivers the same bytes. What changes is what it sees.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nfp_analyzer.behaviour import Drop, Opaque
from nfp_analyzer.effects import assumed_footprint, rule_footprint
from nfp_analyzer.fields import Direction, Field
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.graph import Graph
from nfp_analyzer.match import Match, both, one_of
from nfp_analyzer.plan import Citation, Move, Policy, Swap

INSPECTORS = frozenset({"ids", "ips", "dpi"})
"""The roles that look into the payload."""


def reordered(policy: Policy) -> tuple[Policy, tuple[Swap, ...]]:
    """The chain in the order that its plan takes, and the swaps that lead to it."""
    if not (policy.reorder and Move.REORDER in policy.moves):
        return policy, ()
    if policy.graph:
        return _reordered_runs(policy, policy.graph)
    order = {function.name: function for function in policy.functions}
    names = list(order)
    made = tuple(swap for swap in swaps(policy) if not swap.obstacle)
    for swap in made:
        names.remove(swap.inspector)
        names.insert(names.index(swap.passed) + (not swap.ahead), swap.inspector)
    return replace(policy, functions=tuple(order[name] for name in names)), made


def _reordered_runs(policy: Policy, graph: Graph) -> tuple[Policy, tuple[Swap, ...]]:
    """Each function takes over the edges of the one whose place it gets."""
    runs = [reordered(replace(run, classifier=policy.classifier)) for run in policy.runs()]
    functions = tuple(each for run, _ in runs for each in run.functions)
    now = {old.name: new.name for old, new in zip(policy.functions, functions, strict=True)}
    made = tuple(swap for _, swaps in runs for swap in swaps)
    return replace(policy, functions=functions, graph=graph.renamed(now)), made


def swaps(policy: Policy) -> list[Swap]:
    """In the order in which to make them, so that inspectors that move together keep theirs."""
    ahead, behind = [], []
    for position, function in enumerate(policy.functions):
        if function.role not in INSPECTORS:
            continue
        earlier = _unchanged_up_to(policy.functions[:position][::-1])
        later = _unchanged_up_to(policy.functions[position + 1 :])
        firewalls = [each for each in later if _only_filters(each)]
        stays = True
        if earlier and earlier[-1].role == "vpn" and _may_encrypt(earlier[-1], policy):
            obstacle = _obstacle(function) or _doubt(earlier[-1], policy)
            ahead.append(Swap(function.name, earlier[-1].name, True, obstacle))
            stays = obstacle is not None
        if firewalls and stays:
            behind.append(Swap(function.name, firewalls[-1].name, False, _obstacle(function)))
    return ahead + behind[::-1]


def given_up(policy: Policy, made: Sequence[Swap]) -> Iterator[str]:
    for swap in made:
        ids, other = swap.inspector, swap.passed
        if swap.ahead:
            yield (
                f"reorder: {ids} runs ahead of {other}: it no longer sees the tunnel's own "
                "packets, and it sees packets that may be dropped after it"
            )
            continue
        lost = [f"it no longer sees, or alerts on, the packets that {other} drops"]
        if policy.symmetric:
            lost.append(f"it sees replies before {other} has judged them")
        firewall = next(each for each in policy.functions if each.name == other)
        if any(assumed_footprint(firewall, each).writes for each in Direction):
            lost.append(f"it sees whatever {other} may rewrite that no rule file shows")
        yield f"reorder: {ids} runs behind {other}: {'; '.join(lost)}"


def wrapped(vpn: Function) -> list[tuple[Citation, tuple[Match, ...]]]:
    """The forward traffic that goes into the tunnel. A VPN with no files is the paper's: all."""
    forward = [{Field.DIRECTION: one_of(Direction.FORWARD)}]
    if vpn.behaviour is None:
        return [(Citation(vpn.name, vpn.origin), both(vpn.watches or [{}], forward))]
    return [
        (Citation(vpn.name, rule.origin, rule.text), both(rule.matches, forward))
        for rule in vpn.behaviour.rules()
        if isinstance(rule.action, Opaque) and not rule.unknown
    ]


def _may_encrypt(vpn: Function, policy: Policy) -> bool:
    known = [match for _, matches in wrapped(vpn) for match in matches]
    return not known or bool(both(known, policy.classifier))


def _doubt(vpn: Function, policy: Policy) -> str | None:
    """Ahead of the end of a tunnel that decrypts, an inspector would be blind."""
    aimed = [each for each in policy.classifier if each.keys() & {Field.NW_DST, Field.IPV6_DST}]
    if vpn.behaviour is None or any(both(matches, aimed) for _, matches in wrapped(vpn)):
        return None
    return f"{vpn.name} may be the end that decrypts: `classifier` names no network of its tunnel"


def _unchanged_up_to(line: Sequence[Function]) -> list[Function]:
    """The functions up to and with the first past which an inspector would see other packets."""
    passed = []
    for function in line:
        passed.append(function)
        if function.role not in {"firewall", "probe", *INSPECTORS} or rewrites(function):
            break
    return passed


def rewrites(function: Function) -> bool:
    """Whether its rules or the operator say so. Its role alone only says that it might."""
    behaviour, declared = function.behaviour, function.declared
    shown = behaviour and any(rule_footprint(behaviour, each).writes for each in Direction)
    return bool(shown or (declared and declared.writes))


def _only_filters(function: Function) -> bool:
    if function.role != "firewall" or rewrites(function):
        return False
    if function.behaviour is None:
        return function.declared is None or function.declared.drops
    return any(
        rule.matches and isinstance(rule.action, Drop) for rule in function.behaviour.rules()
    )


def _obstacle(inspector: Function) -> str | None:
    if not all(assumed_footprint(inspector, each).only_reads for each in Direction):
        return f"{inspector.name} may drop or rewrite, so other packets could be delivered"
    if inspector.mode is Mode.ROUTED:
        return f"{inspector.name} routes, so its neighbours would change"
    return None
