"""Finds the fastest plan that behaves like a serial chain.

The invariant: each function is replaced, hop by hop, by something that maps the packets that reach
it to the packets that would have left it. A move is decided from that one function's rules and the
header as it arrives there, and a join from its neighbours' as well. So moves compose with no proof
about the chain as a whole, and whatever no move claims visits the real function in its turn.
A graph is planned the same way, with `junctions` where it branches.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from oxidd.util import DDMemoryError

from nfp_analyzer import joins, passes, ways
from nfp_analyzer.claims import claims
from nfp_analyzer.cover import Cover, cover
from nfp_analyzer.dependencies import dependencies
from nfp_analyzer.effects import assumed_footprint
from nfp_analyzer.entries import entries
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction, Field
from nfp_analyzer.findings import findings, gives_up
from nfp_analyzer.function import Mode
from nfp_analyzer.graph import Edge, Junction
from nfp_analyzer.junctions import junctions
from nfp_analyzer.pipelet import steered
from nfp_analyzer.plan import Hop, Host, Move, Plan, Policy, TrafficClass
from nfp_analyzer.regions import MAX_CUBES, Treatment, in_line, in_switch, treat
from nfp_analyzer.reorder import given_up, reordered
from nfp_analyzer.space import MAX_NODES, Headers, Space

MAX_RECIRCULATIONS = 6
"""The datapath drops a packet that needs more between two ports."""
_DEFAULT_HOST = Host()


def plan(
    policy: Policy, host: Host = _DEFAULT_HOST, *, explain: bool = True, space: Space | None = None
) -> Plan:
    """If the sets outgrow their limit, the function with most rules is known by role alone.

    Without `explain` it has no classes, which only people need. Small chains are planned much
    faster in one `space`.
    """
    if space:
        with suppress(DDMemoryError):
            return _plan(space, policy, host, (), explain)
    sizes = {each.name: each.behaviour.rule_count for each in policy.functions if each.behaviour}
    largest = sorted(sizes, key=lambda name: -sizes[name])
    for count in range(len(largest) + 1):
        with suppress(DDMemoryError):
            return _plan(Space(), policy, host, largest[:count], explain)
    raise InputError(f"the classifier needs over {MAX_NODES:,} BDD nodes")


def _plan(
    space: Space, written: Policy, host: Host, too_large: Collection[str], explain: bool
) -> Plan:
    policy, swaps = reordered(written)
    passes.check(policy, host.plugin)
    forks = tuple(junctions(space, policy))
    treatments = list(_treatments(space, policy, host, too_large, forks))
    ends = claims(policy)
    hops: list[Hop] = []
    classes: list[TrafficClass] = []
    for direction in Direction:
        line = treatments if direction is Direction.FORWARD else treatments[::-1]
        found = joins.find(space, line, direction, policy, host)
        line = [_joined(treatment, found) for treatment in line]
        hops += _hops(space, line, direction, found, policy, host)
        if explain:
            entering = space.matching(ends[direction].own)
            classes += ways.classes(space, line, direction, entering, policy, host)
    forward = ((each.name, assumed_footprint(each, Direction.FORWARD)) for each in policy.functions)
    shape, strands = policy.shape, (each.strands for each in forks if each.strands)
    reached = {each.name: shape.beyond([each.name], Direction.FORWARD) for each in policy.functions}
    return Plan(
        policy,
        host,
        ends,
        tuple(hops),
        tuple(e for e in dependencies(forward) if e.second in reached[e.first]),
        tuple(classes),
        findings(policy, host, hops),
        (*given_up(policy, swaps), *gives_up(policy, hops), *strands),
        written,
        forks,
        entries(policy, ends),
    )


def _treatments(
    space: Space, policy: Policy, host: Host, too_large: Collection[str], forks: Sequence[Junction]
) -> Iterator[Treatment]:
    several = sum(each.instances > 1 for each in policy.functions)
    # A packet needs two to find one of several instances, and one as it leaves another.
    budget = MAX_RECIRCULATIONS - policy.recirculations - 2 * (several > 0) - (several > 1)
    budget -= passes.recirculations(policy, budget)
    graph = policy.shape
    recalling = {link for each in forks if each.recalled for link in each.links}
    debts = dict.fromkeys(graph.end, (0, min(policy.recirculations, 1)))

    def toll(edge: Edge) -> int:
        return edge.link in recalling

    for function in policy.functions:
        entering, leaving = graph.entering[function.name], graph.leaving[function.name]
        spent = max(debts[edge.source.node][0] + toll(edge) for edge in entering)
        surcharge = max(debts[edge.source.node][1] for edge in entering)
        onward = max(map(toll, leaving))
        if function.native:
            if onward and spent + surcharge + onward > budget:
                cause = f"the junctions up to {function.name} would recirculate a packet too often"
                raise InputError(cause, function.origin)
            debts[function.name] = spent, surcharge
            yield in_switch(space, function, function.native)
            continue
        if function.name in too_large:
            text = f"its rules need over {MAX_NODES:,} BDD nodes, so only its role is known"
            by_role = in_line(space, replace(function, authoritative=False), text)
            treatment = replace(by_role, outcomes=None)
        elif why := steered(function, graph):
            treatment = in_line(space, function, why)
        else:
            treatment = treat(space, function, policy, host)
        offload = treatment.offload
        spent += offload.recirculations if offload else 0
        # A tagged packet that leaves the plug-in needs one, to be parsed again.
        tagged = any(each.vlan for each in function.sides.ingress + function.sides.egress)
        surcharge = max(surcharge, offload.surcharge if offload else 0, tagged and bool(offload))
        if (offload or onward) and spent + surcharge + onward > budget:
            text = f"the switch recirculates a packet at most {MAX_RECIRCULATIONS} times"
            treatment = in_line(space, function, text)
        if not treatment.offload and treatment.moved(space, None).valid():
            spent = surcharge = 0
        debts[function.name] = spent, surcharge
        yield treatment


def _joined(treatment: Treatment, found: Sequence[joins.Join]) -> Treatment:
    for join in found:
        names = [branch.function for branch in join.branches]
        if treatment.function.name in names:
            text = (
                f"no RAW or WAW between {', '.join(names)}, "
                f"and a join should save {join.saving * 1e6:.0f} µs"
            )
            return treatment.marking(
                join.headers, move=Move.JOIN, text=text, origin=None, stage=names[0]
            )
    return treatment


def _hops(
    space: Space,
    line: Sequence[Treatment],
    direction: Direction,
    found: Sequence[joins.Join],
    policy: Policy,
    host: Host,
) -> Iterator[Hop]:
    opened = {join.branches[0].function: join for join in found}

    def going(headers: Headers) -> Headers:
        return space.given(headers, Field.DIRECTION, ((direction, direction),))

    def listed(*sets: Headers) -> Cover:
        return cover(space, sets, MAX_CUBES**2)

    for position, treatment in enumerate(line):
        function = treatment.function
        following = line[position + 1].function.name if position + 1 < len(line) else None
        if following and not policy.adjoins(function.name, following):
            following = None
        sets = {move: going(treatment.moved(space, move)) for move in (Move.SKIP, Move.MIRROR)}
        if join := opened.get(function.name):
            sets[Move.JOIN] = going(join.headers)
        rest = Move.OFFLOAD if treatment.offload else None
        if function.mode is not Mode.ROUTED and (sets[Move.SKIP] | sets[Move.MIRROR]).valid():
            rest = Move.MIRROR
            del sets[Move.MIRROR]
        sets = {move: headers for move, headers in sets.items() if headers.satisfiable()}
        yield Hop(
            function,
            direction,
            host.name,
            following,
            moves=tuple(sets),
            dispatch=listed(*sets.values()),
            rest=rest,
            copies=listed(sets[Move.MIRROR]) if Move.MIRROR in sets else (),
            offload=treatment.offload,
            branches=join.branches if join else (),
            used=frozenset(region.move for region in treatment.regions if region.move),
        )
