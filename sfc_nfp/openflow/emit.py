"""A plan as one switch's program.

The switch is a set of patch cables: from the chain's ingress to the first function, from each
function to the next, and from the last to the egress. A move replaces one function on that line.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from nfp_analyzer.affinity import renames
from nfp_analyzer.fields import Direction
from nfp_analyzer.function import Mode
from nfp_analyzer.notation import joined
from nfp_analyzer.plan import Hop, Move, Plan
from sfc_nfp.chain import Conntrack
from sfc_nfp.openflow import (
    apps,
    clones,
    join,
    mirror,
    natives,
    offload,
    parking,
    policers,
    rules,
    steering,
)
from sfc_nfp.openflow.branching import Branching
from sfc_nfp.openflow.owners import AWAITED_SECONDS, HALF_OPEN
from sfc_nfp.openflow.pipeline import (
    HOP,
    PARSE_AGAIN,
    START,
    Counter,
    Table,
    cookie,
    hop_id,
    instance_zone,
    parse_group,
)
from sfc_nfp.openflow.probe import probe_flows
from sfc_nfp.openflow.program import Allocation, Bindings, Flow, Member, Program, Zone
from sfc_nfp.openflow.site import Site, at, instance
from sfc_nfp.openflow.timeouts import TIMEOUTS, timeout_policy
from sfc_nfp.plugin.apps import App, Join, Reassembly, Window


def emit(plan: Plan, bindings: Bindings, allocation: Allocation) -> Program:
    """Everything but `ends.shared_flows`."""
    return _Emitter(plan, bindings, allocation).program()


class _Emitter:
    def __init__(self, plan: Plan, bindings: Bindings, allocation: Allocation) -> None:
        self.plan, self.bindings, self.chain = plan, bindings, allocation.chain
        self.allocation = allocation
        self.apps: Mapping[str, App] = {
            name: replace(app, base=allocation.gates[name])
            for name, app in apps.wanted(plan, bindings).items()
        }
        ring = bindings.ring.number if bindings.ring else 0
        self.sites = {
            (name, hop.direction): Site(
                hop, self.chain, allocation.slots[name], bindings.functions[name], ring
            )
            for hop in plan.hops
            for name in [hop.function.name]
        }
        self.groups = {parse_group(self.chain): PARSE_AGAIN} if self.apps else {}
        self.meters: dict[int, str] = {}

    def program(self) -> Program:
        for site in self.sites.values():
            self._hop(site)
        inside = natives.write(self.plan.policy, self.sites, self.bindings, self.apps)
        if self.plan.policy.graph:
            graph = Branching(self.plan, self.bindings, self.allocation, self.sites, self.apps)
            flows, zones = list(graph.flows()), list(graph.zones())
        else:
            flows, zones = list(self._entries()), []
        flows += [flow for site in self.sites.values() for flow in site.flows]
        for function in self.plan.policy.functions:
            flows += self._probes({way: self.sites[function.name, way] for way in Direction})
        zones += [zone for site in self.sites.values() for zone in self._zones(site)]
        zones += [zone for zone in inside.zones if zone not in zones]
        groups = {**self.groups, **inside.groups}
        return Program(
            tuple(flows), groups, tuple(zones), self.apps, {**self.meters, **inside.meters}
        )

    def _entries(self) -> Iterator[Flow]:
        for way in Direction:
            line = (name for name, direction in self.sites if direction is way)
            start, first = HOP.has(hop_id(self.chain, START, way)), self._to(next(line, None), way)
            entered = cookie(self.chain, counter=Counter.ENTERED)
            yield Flow(Table.ONWARD, 0, start, first, entered)

    def _probes(self, sites: dict[Direction, Site]) -> Iterator[Flow]:
        site = sites[Direction.FORWARD]
        for member in site.present:
            for flow in probe_flows(self.chain, site.hop.function, member.ports):
                if site.several and site.routed:
                    yield clones.overhearing(flow, sites, member)
                else:
                    yield flow

    def _zones(self, site: Site) -> Iterator[Zone]:
        if site.hop.direction is not Direction.FORWARD:
            return
        table = self.bindings.conntrack.get(site.hop.function.name, Conntrack())
        if site.several:
            # A connection that is renamed has an entry for each side.
            size = table.size * (1 + renames(site.hop.function))
            yield Zone(instance_zone(self.chain, site.slot), size, timeout_policy(table.timeouts))
        if site.offload.stateful:
            yield Zone(site.zone, table.size, timeout_policy(table.timeouts))
            if site.offload.notes_openings:
                briefly = dict.fromkeys(TIMEOUTS, AWAITED_SECONDS)
                if site.offload.picks_ports:
                    briefly[HALF_OPEN] = {**TIMEOUTS, **table.timeouts}[HALF_OPEN]
                yield Zone(site.zone + 1, table.size, timeout_policy(briefly))

    def _app[A: (Join, Reassembly, Window)](self, kind: type[A], name: str) -> A | None:
        app = self.apps.get(name)
        return app if isinstance(app, kind) else None

    def _each[A: (Join, Reassembly, Window)](
        self, kind: type[A], site: Site, name: Callable[[Hop, Member], str]
    ) -> dict[int, A]:
        """The app of each instance, by its id."""
        found = {each.id: self._app(kind, name(site.hop, each)) for each in site.members}
        return {member: app for member, app in found.items() if app}

    def _to(self, function: str | None, direction: Direction) -> str:
        if function is None:
            return f"output:{self.bindings.ends.leaving(direction).number}"
        return joined(at(self.sites[function, direction].id), Table.DISPATCH.go)

    def _hop(self, site: Site) -> None:
        hop = site.hop
        if hop.next or not self.plan.policy.graph:
            site.add(Table.ONWARD, 0, "", self._to(hop.next, hop.direction))
        if hop.function.native:
            return
        moves = (*hop.moves, hop.rest)
        outcomes = {
            index: self._move(site, move)
            for index, move in [*enumerate(hop.moves), (None, hop.rest)]
        }
        site.add_cover(Table.DISPATCH, hop.dispatch, outcomes)
        if site.several:
            self._steer(site, Move.MIRROR in moves)
        else:
            port = site.members[0].ports.entering(hop.direction).number
            visit = parking.counted(site), f"output:{port}"
            site.add(Table.VISIT, 0, "", *visit, count=Counter.VISITED)
        parking.write(site)

        imitated = hop.offload or (site.routed and (Move.SKIP in moves or Move.MIRROR in moves))
        if imitated:
            mtu = apps.mtu(hop.function, self.bindings)
            fits = self.bindings.largest_mtu <= mtu
            offload.write(
                site, None if fits else mtu, self._app(Reassembly, apps.reassembly_name(hop))
            )
            if hop.direction is Direction.FORWARD:
                rules.write(site)
            self.meters |= policers.write(site, self.apps)
        if hop.function.mode is not Mode.TAP:
            then = Table.COPIES if Move.MIRROR in moves else Table.BRANCHES
            for member in site.present:
                leaving = f"in_port={member.ports.leaving(hop.direction).number}"
                left = joined(HOP.set(site.id), instance(member) * site.several)
                site.add_keyless(Table.PORTS, 100, leaving, left, then.go)
            if not site.several:
                site.add(Table.BRANCHES, 0, "", Table.EMITTED.go)
            learn = Table.LEARN.go if imitated and site.routed else ""
            site.add(Table.EMITTED, 0, "", learn, Table.ONWARD.go)

    def _steer(self, site: Site, mirrored: bool) -> None:
        copy = partial(mirror.copy, site, self._each(Window, site, apps.window_name))
        outputs = range(1 + len(site.members[0].outputs))
        entering = [self._app(Reassembly, apps.entering_name(site.hop, n)) for n in outputs]
        names = (partial(apps.leaving_name, output=n) for n in outputs)
        leaving = [self._each(Reassembly, site, name) for name in names]
        steering.write(site, copy if mirrored else None, entering, leaving)
        self.groups |= steering.groups(site)

    def _move(self, site: Site, move: Move | None) -> tuple[str, Counter]:
        hop = site.hop
        if move is Move.OFFLOAD:
            return Table.ADMIT.go, Counter.NONE
        if move is Move.SKIP:
            return (Table.ADMIT if site.routed else Table.ONWARD).go, Counter.SKIPPED
        if move is Move.MIRROR:
            windows = self._each(Window, site, apps.window_name)
            actions = mirror.windowed(site, windows) if windows else mirror.plain(site, self.groups)
            return actions, Counter.MIRRORED
        if move is Move.JOIN and (app := self._app(Join, apps.join_name(hop))):
            names = [branch.function for branch in hop.branches]
            ways = hop.direction, hop.direction.opposite
            join.write(app, [(self.sites[n, ways[0]], self.sites[n, ways[1]]) for n in names])
            return site.send(app.fork), Counter.NONE
        return Table.VISIT.go, Counter.NONE
