"""What an operator should know of a plan besides its stages."""

from collections.abc import Iterator, Sequence

from nfp_analyzer.behaviour import Opaque
from nfp_analyzer.effects import assumed_footprint, inspects
from nfp_analyzer.fields import Direction
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.plan import Finding, Hop, Host, Move, Policy
from nfp_analyzer.policing import policers


def findings(policy: Policy, host: Host, hops: Sequence[Hop]) -> tuple[Finding, ...]:
    found = [each for function in policy.functions for each in _unknown_rules(function)]
    if not host.plugin:
        found += _without_plugin(policy, host, hops)
    return tuple(found)


def _unknown_rules(function: Function) -> Iterator[Finding]:
    if function.behaviour is None or function.native or inspects(function.behaviour):
        return
    for rule in function.behaviour.rules():
        if rule.matches and (rule.unknown or rule.action == Opaque()):
            what = ", ".join(rule.unknown) or "its target"
            message = f"the files do not settle {what}, so packets that meet it visit the function"
            yield Finding("unknown", function.name, rule.origin, message, rule.text)


def _without_plugin(policy: Policy, host: Host, hops: Sequence[Hop]) -> Iterator[Finding]:
    for hop in hops[: len(policy.functions)]:
        function = hop.function
        reads = assumed_footprint(function, Direction.FORWARD).only_reads
        if hop.offload and hop.offload.stateful:
            message = "fragments that need the switch's connection state are dropped and counted"
        elif (
            reads
            and not function.native
            and Move.MIRROR in policy.moves
            and Move.MIRROR not in (*hop.moves, hop.rest)
        ):
            cost = (host.hop_cost + (function.latency or 0)) * 1e6
            message = f"packets wait for this reader, at least {cost:.0f} µs each way"
        else:
            continue
        yield Finding(
            "no-plugin", function.name, function.origin, f"without the plug-in, {message}"
        )


def gives_up(policy: Policy, hops: Sequence[Hop]) -> tuple[str, ...]:
    said = [sentence for hop in hops for sentence in _relaxed(hop)]
    if policy.speculate and any(hop.branches for hop in hops):
        said.append(
            "speculate: a function may see, and alert on, packets that an earlier one drops"
        )
    return tuple(dict.fromkeys(said))


def _relaxed(hop: Hop) -> Iterator[str]:
    function, moves = hop.function, (*hop.moves, hop.rest)
    if not function.native and (hop.offload or Move.SKIP in moves):
        lost = ["it no longer sees the traffic that the switch carries for it"]
        if hop.offload and hop.offload.translations:
            lost.append("the NAT may pick other free ports")
        if hop.offload and hop.offload.stateful:
            lost += [
                "TCP window checks are the switch's",
                "its state is lost if the switch restarts",
            ]
        yield f"{function.name} is authoritative: {'; '.join(lost)}"
    if not function.native and hop.offload and policers(hop.offload):
        yield f"{function.name} has split_limits: a sender can get up to twice each limit"
    if Move.MIRROR in moves and (function.best_effort or function.mode is Mode.TAP):
        setting = "a tap" if function.mode is Mode.TAP else "best_effort"
        yield f"{function.name} is {setting}: it misses the copies that it is too slow for"
