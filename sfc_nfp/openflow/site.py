"""One hop in its place on a switch: its numbers and ports, and the flows written for it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from nfp_analyzer.behaviour import Translate
from nfp_analyzer.cover import Cover
from nfp_analyzer.fields import Direction, Family, Field
from nfp_analyzer.function import Mode
from nfp_analyzer.match import Match, both, one_of
from nfp_analyzer.notation import joined, spell, spell_matches
from nfp_analyzer.plan import Hop, Offload
from sfc_nfp.openflow import pipeline
from sfc_nfp.openflow.pipeline import (
    CLEAR_REGISTERS,
    FURTHER_TAG,
    GATE,
    HOP,
    ID_MASK,
    INSTANCE,
    Counter,
    RuleId,
    Table,
)
from sfc_nfp.openflow.program import Flow, Member
from sfc_nfp.plugin import apps

_NO_RULES = Offload((), frozenset(Family))
_TOP = 65_000


def at(hop: int) -> str:
    """Actions that put a packet at a hop, with nothing left over from the one before."""
    return f"{CLEAR_REGISTERS},{HOP.set(hop)}"


def instance(member: Member) -> str:
    """Actions that put a packet at one of its hop's instances."""
    return INSTANCE.set(member.id, ID_MASK)


def timed_flow(
    chain: int,
    slot: int,
    table: Table,
    priority: int,
    seconds: int,
    match: str = "",
    actions: str = "",
    count: Counter = Counter.NONE,
) -> str:
    """A flow for both directions of a function. It is not the program's, and ends by itself."""
    hops = HOP.has(pipeline.hop_id(chain, slot, Direction.FORWARD), pipeline.BOTH_DIRECTIONS)
    cookie = pipeline.transient_cookie(chain, slot) | count
    return f"hard_timeout={seconds},{Flow(table, priority, joined(hops, match), actions, cookie)}"


@dataclass
class Site:
    hop: Hop
    chain: int
    slot: int
    members: tuple[Member, ...]
    ring: int = 0
    flows: list[Flow] = field(default_factory=list)

    @property
    def several(self) -> bool:
        return len(self.members) > 1

    @property
    def present(self) -> list[Member]:
        return [each for each in self.members if each.present]

    @property
    def id(self) -> int:
        return pipeline.hop_id(self.chain, self.slot, self.hop.direction)

    @property
    def opposite_id(self) -> int:
        return self.id ^ 1

    @property
    def zone(self) -> int:
        return pipeline.zone(self.chain, self.slot)

    @property
    def routed(self) -> bool:
        return self.hop.function.mode is Mode.ROUTED

    @property
    def offload(self) -> Offload:
        """A router that is skipped or mirrored is imitated like one without rules."""
        return self.hop.offload or _NO_RULES

    @cached_property
    def translations(self) -> Mapping[tuple[Family, Translate], int]:
        return {each: number for number, each in enumerate(self.offload.translations, 1)}

    @cached_property
    def files(self) -> Mapping[str, int]:
        return {file: index for index, file in enumerate(self.offload.files)}

    def with_ip(self, *match: str) -> list[str]:
        """The match for each family, which `ct` and `dec_ttl` need to be named."""
        return [joined(*match, family) for family in self.spelled([{}])]

    def ct(self, *options: str, then: Table | None = None, zone: int | None = None) -> str:
        table = "" if then is None else f"table={then.value}"
        return f"ct({joined(f'zone={zone or self.zone}', table, *options)})"

    def spelled(self, matches: Iterable[Match]) -> list[str]:
        """The matches, within the families that the function's rules speak of."""
        return spell_matches(both([{Field.FAMILY: one_of(*self.offload.families)}], matches))

    def add(
        self,
        table: Table,
        priority: int,
        match: str | Iterable[str],
        *actions: str,
        count: Counter | RuleId = Counter.NONE,
    ) -> None:
        """One flow for packets at this hop, or one for each of several matches."""
        for each in [match] if isinstance(match, str) else match:
            self.add_keyless(table, priority, joined(HOP.has(self.id), each), *actions, count=count)

    def add_keyless(
        self,
        table: Table,
        priority: int,
        match: str,
        *actions: str,
        count: Counter | RuleId = Counter.NONE,
    ) -> None:
        cookie = pipeline.cookie(self.chain, self.slot, count)
        self.flows.append(Flow(table, priority, match, joined(*actions), cookie))

    def add_cover(
        self,
        table: Table,
        cover: Cover,
        outcomes: Mapping[int | None, tuple[str, Counter | RuleId]],
        match: str = "",
    ) -> None:
        """Actions and a counter for each set of the cover, and under None for all else."""
        for position, (cube, index) in enumerate(cover):
            actions, count = outcomes[index]
            matches = [joined(match, each) for each in spell(cube)]
            self.add(table, _TOP - position, matches, actions, count=count)
        actions, count = outcomes[None]
        self.add(table, 0, "", actions, count=count)

    def send(self, gate: int) -> str:
        return apps.send(gate, self.ring)

    def receive(self, gate: int, *actions: str) -> None:
        """What comes from one of the plug-in's gates is at this hop."""
        match = apps.receive(gate, self.ring)
        arrive = joined("pop_vlan", HOP.set(self.id), GATE.set(gate))
        self.add_keyless(Table.PORTS, 100, match, arrive, Table.RECEIVED.go)
        for hidden in FURTHER_TAG:
            parse = f"group:{pipeline.parse_group(self.chain)}"
            self.add_keyless(Table.PORTS, 101, joined(match, hidden), arrive, parse)
        self.add(Table.RECEIVED, 0, GATE.has(gate), *actions)

    def deliver(self, gate: int, member: Member, count: Counter = Counter.NONE) -> None:
        """What comes from the gate goes into the instance."""
        output = f"output:{member.ports.entering(self.hop.direction).number}"
        self.add_keyless(
            Table.PORTS, 100, apps.receive(gate, self.ring), "pop_vlan", output, count=count
        )
