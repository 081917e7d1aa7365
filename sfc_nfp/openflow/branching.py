"""A graph's junctions and links as flows. `nfp_analyzer.junctions` says why they are right.

Each is a hop that is wholly in the switch. A junction's is for the packets that it sends out, and
a link has one for each direction, which brings packets in at its far side.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property

from nfp_analyzer import traffic
from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import Direction, Field, Protocol
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.graph import BLOCK, SINKS, Edge, Junction, Link, Outlet
from nfp_analyzer.interleaving import WAYPOINT
from nfp_analyzer.match import one_of
from nfp_analyzer.notation import UNTAGGED, joined, spell_matches
from nfp_analyzer.pipelet import uses_tags
from nfp_analyzer.plan import Hop, Plan
from nfp_analyzer.routing import only_mac
from sfc_nfp.chain import Conntrack
from sfc_nfp.openflow import accounts, associations, blocking, parking, stations
from sfc_nfp.openflow.offload import TRACKED_FRAGMENTS
from sfc_nfp.openflow.pipeline import (
    HOP,
    INSTANCE,
    OUTPUT,
    OUTPUT_MASK,
    WAY,
    Counter,
    Fact,
    RuleId,
    Table,
    cookie,
    hop_id,
)
from sfc_nfp.openflow.program import Allocation, Bindings, Flow, Zone
from sfc_nfp.openflow.router import TAGGED, UNICAST
from sfc_nfp.openflow.site import Site, at
from sfc_nfp.openflow.stations import JUNCTION_SLOTS, LINK_BITS, junction_key
from sfc_nfp.openflow.timeouts import timeout_policy
from sfc_nfp.plugin.apps import App, Reassembly

_MEMORY_KIB = 4096
_ABOVE_EVERY_PORT = 2000
_FRAGMENTS = spell_matches(TRACKED_FRAGMENTS)
_WHOLE = spell_matches([traffic.WHOLE])
_UNNOTED = spell_matches([*traffic.ERRORS, {Field.NW_PROTO: one_of(Protocol.SCTP)}])
"""The switch tracks SCTP without its ports, so one association would take another's replies."""


def wanted(plan: Plan, bindings: Bindings) -> dict[str, App]:
    """A junction that looks at ports reassembles what leaves it, and what each link brings in."""
    apps: dict[str, App] = {}
    for junction in plan.junctions:
        if junction.reassembles and plan.host.plugin:
            for link in (None, *(each for each in junction.links if each.target not in SINKS)):
                exits = 0 if link else len(junction.links)
                apps[_app_name(junction, link)] = Reassembly(
                    mtu=bindings.largest_mtu, memory_kib=_MEMORY_KIB, exits=exits
                )
    return apps


def _app_name(junction: Junction, link: Link | None) -> str:
    name = f"{junction_key(junction.name, junction.direction)}/reassembly"
    return f"{name}/{link}" if link else name


class Branching:
    """`sites` are the functions', and get flows too."""

    def __init__(
        self,
        plan: Plan,
        bindings: Bindings,
        allocation: Allocation,
        sites: Mapping[tuple[str, Direction], Site],
        apps: Mapping[str, App],
    ) -> None:
        self._plan, self._graph, self._bindings = plan, plan.policy.shape, bindings
        self._allocation, self._sites, self._apps = allocation, sites, apps
        self._junctions = {(each.name, each.direction): each for each in plan.junctions}
        self._stations: dict[tuple[int, Direction], Site] = {}
        self._numbers = {id(edge): RuleId(0, n) for n, edge in enumerate(self._graph.edges)}

    def flows(self) -> Iterator[Flow]:
        for end in self._graph.ends:
            if self._graph.links(end.name, end.direction):
                chain, slot = self._allocation.chain, stations.start(self._graph, end)
                start, onward = (
                    hop_id(chain, slot, end.direction),
                    self._leave(Outlet(end.name), end.direction),
                )
                entered = cookie(chain, counter=Counter.ENTERED)
                yield Flow(Table.ONWARD, 0, HOP.has(start), onward, entered)
        # Another chain may have the same hosts, and must not replace these flows.
        chain = self._allocation.chain
        forged = cookie(chain, counter=Counter.UNROUTED)
        for match in self._bindings.underlay:
            yield Flow(Table.PORTS, _ABOVE_EVERY_PORT + chain, match, "", forged)
        for (name, direction), site in self._sites.items():
            if site.hop.function.kind == WAYPOINT:
                site.add(Table.DISPATCH, 0, "", Table.ONWARD.go)
            if site.hop.next is None:
                self._leave_function(site, name, direction)
        for junction in self._plan.junctions:
            self._junction(junction)
        for link in stations.links(self._graph):
            for direction in [Direction.FORWARD] if link.target in SINKS else Direction:
                self._link(link, direction)
        for site in self._stations.values():
            yield from site.flows
        yield from accounts.write(self._plan, self._sites)

    def zones(self) -> Iterator[Zone]:
        """A junction remembers as many connections, for as long, as any function."""
        if any(each.recalled for each in self._plan.junctions):
            tables = [Conntrack(), *self._bindings.conntrack.values()]
            policies = [timeout_policy(each.timeouts) for each in tables]
            timeouts = {key: max(each[key] for each in policies) for key in policies[0]}
            yield Zone(self._zone, max(each.size for each in tables), timeouts)

    @property
    def _zone(self) -> int:
        return stations.memory_zone(self._allocation.chain)

    def _station(self, slot: int, direction: Direction) -> Site:
        if (slot, direction) not in self._stations:
            nothing = Function("", Origin(""), "probe", Mode.BRIDGED, "probe")
            hop = Hop(nothing, direction, self._plan.host.name, None)
            ring = self._bindings.ring.number if self._bindings.ring else 0
            self._stations[slot, direction] = Site(hop, self._allocation.chain, slot, (), ring)
        return self._stations[slot, direction]

    def _link_slot(self, link: Link) -> int:
        return self._allocation.stations[str(link)]

    def _junction_site(self, junction: Junction) -> Site:
        slot = self._allocation.stations[junction_key(junction.name, junction.direction)]
        return self._station(slot, junction.direction)

    def _along(self, link: Link, direction: Direction) -> str:
        return _go(self._station(self._link_slot(link), direction))

    def _leave(self, outlet: Outlet, direction: Direction) -> str:
        """Actions for a packet that leaves a node. In reverse the outlet is just the node."""
        if junction := self._junctions.get((str(outlet), direction)):
            return _go(self._junction_site(junction))
        if direction is Direction.FORWARD:
            return self._along(self._graph.outlets[outlet][0].link, direction)
        return self._along(self._graph.entering[outlet.node][0].link, direction)

    def _leave_function(self, site: Site, name: str, direction: Direction) -> None:
        function = site.hop.function
        ports = [each.name for each in function.outputs if each.tag is None] or [""]
        further = len(ports) > 1
        if direction is Direction.REVERSE:
            site.add(Table.ONWARD, 0, "", self._leave(Outlet(name), direction))
            lone = site.members[0].outputs if further and not site.several else ()
            for number, port in enumerate(lone, 1):
                visit = parking.counted(site), f"output:{port.number}"
                site.add(Table.VISIT, 1, _at_output(number), *visit, count=Counter.VISITED)
            return
        if self._blocks(name):
            blocking.guard(site)
        for member in site.present:
            for number, port in enumerate(member.outputs, 1):
                arrive = HOP.set(site.id), INSTANCE.set(member.id * site.several | number * OUTPUT)
                site.add_keyless(
                    Table.PORTS, 100, f"in_port={port.number}", *arrive, Table.BRANCHES.go
                )
        reads_tags = any(edge.tag for edge in self._graph.entering[name])
        for number, output in enumerate(ports):
            onward, way = (
                self._leave(Outlet(name, output), direction),
                _at_output(number) * further,
            )
            plain = UNTAGGED * uses_tags(function, self._graph)
            site.add(Table.ONWARD, int(bool(way or plain)), joined(way, plain), onward)
            if reads_tags:
                site.add(Table.ONWARD, 1, joined(way, TAGGED), "pop_vlan", onward)
        for each in (each for each in function.outputs if each.tag):
            onward = self._leave(Outlet(name, each.name), direction)
            site.add(
                Table.ONWARD, 2, joined(_at_output(0), f"dl_vlan={each.tag}"), "pop_vlan", onward
            )
        if further or uses_tags(function, self._graph):
            site.add(Table.ONWARD, 0, "", count=Counter.UNROUTED)

    def _label(self, junction: Junction) -> int:
        """The lowest of its bits."""
        return JUNCTION_SLOTS.index(self._junction_site(junction).slot) * LINK_BITS

    def _noting(self, site: Site, junction: Junction) -> str:
        """Actions that note the link in WAY as the connection's. They cost no recirculation."""
        if not junction.recalled:
            return ""
        low = self._label(junction)
        move = f"move:{WAY.name}[0..{LINK_BITS - 1}]->ct_label[{low}..{low + LINK_BITS - 1}]"
        site.add(Table.NOTE, 20, _UNNOTED)
        site.add(Table.NOTE, 10, _WHOLE, site.ct("commit", f"exec({move})", zone=self._zone))
        return Table.NOTE.go

    def _gather(
        self,
        site: Site,
        junction: Junction,
        link: Link | None,
        then: Table,
        count: Counter | RuleId = Counter.NONE,
    ) -> Reassembly | None:
        """Has a proxy stand in for each fragmented datagram, where the junction needs its ports."""
        app = self._apps.get(_app_name(junction, link))
        if not isinstance(app, Reassembly):
            if junction.reassembles:
                site.add(Table.DISPATCH, 20, _FRAGMENTS, count=Counter.FRAGMENTS_DROPPED)
            return None
        site.add(Table.DISPATCH, 20, _FRAGMENTS, site.send(app.fragment), count=count)
        site.receive(app.proxy, Fact.PROXY.note, then.go)
        site.receive(app.to_function, then.go)
        return app

    @cached_property
    def _link_talk(self) -> list[str]:
        flooding = any(each.routed for each in self._plan.entries.values())
        return ["arp", *spell_matches(traffic.ADDRESS_RESOLUTION * flooding)]

    def _junction(self, junction: Junction) -> None:
        site, direction = self._junction_site(junction), junction.direction
        flood = (f"clone({self._along(link, direction)})" for link in junction.flooded)
        site.add(Table.DISPATCH, 30, self._link_talk, *flood)
        app = self._gather(site, junction, None, Table.RECALL)
        site.add(Table.DISPATCH, 0, "", Table.RECALL.go)

        note = self._noting(site, junction)
        if unnoted := junction.unnoted.get(None):
            site.add_cover(
                Table.ADMITTED, unnoted, {0: ("", Counter.NONE), None: (note, Counter.NONE)}
            )
            note = Table.ADMITTED.go
        recall = site.ct(then=Table.RECALLED, zone=self._zone)
        outcomes = {0: (recall, Counter.NONE), None: (Table.CHOOSE.go, Counter.NONE)}
        site.add_cover(Table.RECALL, junction.recalled, outcomes)
        choices: dict[int | None, tuple[str, Counter | RuleId]] = {None: ("", Counter.UNROUTED)}
        for index, edge in enumerate(junction.edges):
            way = WAY.set(self._link_slot(edge.link))
            actions = joined(way, note * (edge.target not in SINKS), Table.EXIT.go)
            choices[index] = actions, self._counter(edge, direction)
        site.add_cover(Table.CHOOSE, junction.choice, choices)

        low, mask = self._label(junction), (1 << LINK_BITS) - 1
        if junction.recalled:
            site.add(Table.RECALLED, 0, "", "ct_clear", Table.CHOOSE.go)
        if junction.doubtful:
            associations.recall(site, map(self._link_slot, junction.links))
        for index, link in enumerate(junction.links):
            slot, along = self._link_slot(link), self._along(link, direction)
            site.add(Table.EXIT, 0, WAY.has(slot), along)
            if junction.recalled and link.target not in SINKS:
                noted = f"ct_label={slot << low:#x}/{mask << low:#x}"
                site.add(Table.RECALLED, 10, noted, "ct_clear", WAY.set(slot), Table.EXIT.go)
            if app:
                proxy = joined(WAY.has(slot), Fact.PROXY.holds)
                site.add(Table.EXIT, 10, proxy, site.send(app.resume_to_exit(index)))
                site.receive(app.to_exit(index), along)

    def _counter(self, edge: Edge, direction: Direction) -> Counter | RuleId:
        return self._numbers[id(edge)] if direction is Direction.FORWARD else Counter.NONE

    def _link(self, link: Link, direction: Direction) -> None:
        site = self._station(self._link_slot(link), direction)
        count: Counter | RuleId = Counter.NONE
        if (str(link.source), direction) not in self._junctions:
            count = self._counter(self._graph.outlets[link.source][0], direction)
        if link.target in SINKS:
            site.add(Table.DISPATCH, 0, "", count=count)
            if link.target == BLOCK:
                blocking.learn(site, self._sites[link.source.node, direction], count)
            return
        far = link.target if direction is Direction.FORWARD else str(link.source)
        junction = self._junctions.get((far, direction.opposite))
        site.add(
            Table.DISPATCH, 0, "", (Table.ADMITTED if junction else Table.EXIT).go, count=count
        )
        if junction:
            way, note = WAY.set(site.slot), self._noting(site, junction)
            if junction.doubtful:
                associations.note(site, self._junction_site(junction))
            admit = joined(way * bool(note), note, Table.EXIT.go)
            apart, outcome = junction.refused.get(link, ()), ("", Counter.UNROUTED)
            if link in junction.unnoted:
                apart, outcome = junction.unnoted[link], (Table.EXIT.go, Counter.NONE)
            site.add_cover(Table.ADMITTED, apart, {0: outcome, None: (admit, Counter.NONE)})
            if app := self._gather(site, junction, link, Table.ADMITTED, count):
                site.add(Table.EXIT, 30, Fact.PROXY.holds, site.send(app.resume_onward))
                site.receive(app.onward, Table.EXIT.go)
        self._deliver(site, link, direction)

    def _deliver(self, site: Site, link: Link, direction: Direction) -> None:
        node = link.head(direction)
        if node in self._graph.end:
            actions, mac = (
                f"output:{self._bindings.graph_ends[node].number}",
                self._graph.end[node].mac,
            )
        else:
            target = self._sites[node, direction]
            actions, mac = self._entering(target, link), self._first_router(target)
            if uses_tags(target.hop.function, self._graph):
                # The function's own tag could not be told from this one.
                site.add(Table.EXIT, 20, TAGGED, count=Counter.UNROUTED)
        site.add(Table.EXIT, 0, "", actions)
        if mac and self._graph.readdressing:
            site.add(Table.EXIT, 10, site.with_ip(UNICAST), f"set_field:{mac}->eth_dst", actions)

    def _entering(self, target: Site, link: Link) -> str:
        function, before = target.hop.function, ""
        if target.hop.direction is Direction.FORWARD and link.tag:
            before = f"push_vlan:0x8100,set_field:{0x1000 | link.tag}->vlan_vid"
        elif target.hop.direction is Direction.REVERSE:
            ports = [each.name for each in function.outputs if each.tag is None]
            if link.source.output in ports[1:]:
                before = INSTANCE.set(ports.index(link.source.output) * OUTPUT)
        then = blocking.GUARD if self._blocks(function.name) else Table.DISPATCH.go
        return joined(at(target.id), before, then)

    def _blocks(self, function: str) -> bool:
        return any(edge.target == BLOCK for edge in self._graph.leaving[function])

    def _first_router(self, site: Site) -> str | None:
        """The MAC of the first in the run."""
        while not site.routed and site.hop.next:
            site = self._sites[site.hop.next, site.hop.direction]
        return only_mac(site.hop.function, site.hop.direction.opposite) if site.routed else None


def _at_output(number: int) -> str:
    return INSTANCE.has(number * OUTPUT, OUTPUT_MASK)


def _go(site: Site) -> str:
    return joined(at(site.id), Table.DISPATCH.go)
