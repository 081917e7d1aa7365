"""The base chains that a forwarded packet meets, in the kernel's order, as `Table`s."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from nfp_analyzer.behaviour import Accept, Action, Drop, Jump, Rule, Table
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Family, Field
from nfp_analyzer.formats.iptables.cases import HOLDS, Case, Cases, conjoin
from nfp_analyzer.formats.iptables.placement import Placement
from nfp_analyzer.formats.iptables.tracking import Tracking
from nfp_analyzer.formats.nftables import ruleset
from nfp_analyzer.formats.nftables.blindness import Stage, settled
from nfp_analyzer.formats.nftables.conditions import Conditions
from nfp_analyzer.formats.nftables.keys import UNTRACKED, Keys
from nfp_analyzer.formats.nftables.lowering import Budget, Lowering
from nfp_analyzer.formats.nftables.place import Place, doubtful
from nfp_analyzer.formats.nftables.tree import Does, Line, Nat, Simple, Word
from nfp_analyzer.match import one_of

MAX_NAT_CHAINS = 16
"""At one hook. Each nests the next."""

SEES = {"ip": (Family.IPV4,), "ip6": (Family.IPV6,), "arp": ()}
"""Tables of the other families see both."""

_ORDER = ("ingress", "prerouting", "forward", "postrouting", "egress")
_FRAMES = ("bridge", "netdev")
_REASSEMBLY, _CONNTRACK = -400, -200
# NAT has one place at each hook. A nat chain's own priority only orders it among the others.
_NAT = {"prerouting": -100, "postrouting": 100}
_LAST = 1 << 40
# Where br_netfilter hands a frame to the IP hooks, among the chains of the bridge.
_FROM_BRIDGE = {"prerouting": 0, "forward": -1, "postrouting": _LAST}


class _Base(NamedTuple):
    position: tuple[int, int, int]
    table: ruleset.Table
    chain: ruleset.Chain
    hook: ruleset.Hook

    @property
    def name(self) -> str:
        return f"{self.table.family} {self.table.name}"

    @property
    def priority(self) -> int:
        return _NAT[self.hook.name] if self.hook.type == "nat" else self.hook.priority

    def is_ahead_of(self, priority: int) -> bool:
        early = self.hook.name == "prerouting" and self.priority < priority
        return early or self.hook.name == "ingress"


@dataclass
class Route:
    """Through one function, for one IP version."""

    tables: Sequence[ruleset.Table]
    placement: Placement
    budget: Budget

    def __post_init__(self) -> None:
        family = self.placement.family
        self.tables = [each for each in self.tables if family in SEES.get(each.family, Family)]
        said = {
            id(table): [s for c in table.chains.values() for r in c.rules for s in r.statements]
            for table in self.tables
        }
        simple = {key: [s for s in each if isinstance(s, Simple)] for key, each in said.items()}
        self._changing = {
            key: {s.detail for s in each if s.does is Does.METER} for key, each in simple.items()
        }
        kinds = {s.kind for each in said.values() for s in each if isinstance(s, Nat)}
        does = {s.does for each in simple.values() for s in each}
        foreign = Does.OPAQUE in does
        redirects = foreign or not kinds.isdisjoint(("dnat", "redirect"))
        untracked = UNTRACKED * (Does.NOTRACK in does)
        self.tracking = Tracking(
            family, False, 0, untracked, 0, redirects, redirects, foreign or bool(kinds)
        )
        self.reached: set[tuple[str, str, str]] = set()
        """Family, table and chain."""

    def lower(self) -> list[Table]:
        # Of two chains with one priority, the kernel runs the newer first.
        bases = sorted(
            self._bases(),
            key=lambda b: (b.position, b.hook.type == "nat", b.hook.priority, -b.chain.hooked),
        )
        stages: list[Stage] = []
        for (_, translates), group in groupby(bases, lambda b: (b.position, b.hook.type == "nat")):
            together = list(group)
            stages += map(self._stage, [together] if translates else [[b] for b in together])
        return settled(stages, self.tracking)

    def check_unreached(self, done: set[tuple[str, str, str]]) -> None:
        """A damaged rule is refused wherever it is."""
        for table in self.tables:
            lowering = self._lowering(table, None)
            lowering.reached = {n for n in table.chains if (table.family, table.name, n) in done}
            for name in table.chains:
                lowering.lower(name)
                done.add((table.family, table.name, name))

    def _bases(self) -> Iterator[_Base]:
        for table in self.tables:
            for chain in table.chains.values():
                hook = chain.hook
                acts = not table.dormant and (chain.rules or chain.policy == "drop")
                if hook and acts and (position := self._position(table.family, hook)):
                    yield _Base(position, table, chain, hook)

    def _position(self, family: str, hook: ruleset.Hook) -> tuple[int, int, int] | None:
        if family == "bridge" and self.placement.routed:
            # A router's interface may be a bridge, which hands frames up and takes them down.
            edge = {
                "prerouting": (0, 1),
                "input": (0, 2),
                "output": (4, -2),
                "postrouting": (4, -1),
            }
            return (*edge[hook.name], hook.priority) if hook.name in edge else None
        if hook.name not in _ORDER:
            return None
        priority = _NAT[hook.name] if hook.type == "nat" else hook.priority
        if family == "bridge":
            return _ORDER.index(hook.name), priority, 0
        outer = 0 if self.placement.routed else _FROM_BRIDGE.get(hook.name, 0)
        return _ORDER.index(hook.name), outer, priority

    def _lowering(self, table: ruleset.Table, base: _Base | None) -> Lowering:
        place = Place(self.placement, self.tracking, "forward", table.family in _FRAMES)
        if base:
            tracking = replace(self.tracking, ahead=base.is_ahead_of(_CONNTRACK))
            tied = base.priority == _CONNTRACK and base.hook.name == "prerouting"
            if tied or (table.family == "bridge" and self.placement.routed):
                # Conntrack may or may not have run: the state is as unknown as behind a template.
                tracking = replace(tracking, ahead=True, templated=1)
            hook = _ORDER[base.position[0]]
            place = Place(self.placement, tracking, hook, place.frames, self._is_declared(base))
        conditions = Conditions(table, self._changing[id(table)])
        return Lowering(conditions, Keys(place, table.family), self.budget, base and base.hook)

    def _is_declared(self, base: _Base) -> bool:
        if base.hook.name not in ("ingress", "egress"):
            return not (base.table.family == "bridge" and self.placement.routed)
        sides = self.placement.sides
        tagged = any(each.vlan for each in sides.ingress + sides.egress)
        named = {*self.placement.names, "lo"}.issuperset(base.hook.devices)
        return named and bool(base.hook.devices) and not tagged

    def _gate(self, base: _Base, place: Place) -> Cases:
        """The packets that meet the chain at all."""
        hook, family = base.hook, base.table.family
        if hook.name in ("ingress", "egress"):
            text = f"whether it passes the device {', '.join(hook.devices)}"
            if not place.declared:
                return doubtful(text)
            key = "meta iifname" if hook.name == "ingress" else "meta oifname"
            return replace(place, frames=True).named(key, [*map(Word, hook.devices)], False, text)
        if self.placement.routed:
            return doubtful("whether an interface is a bridge") if family == "bridge" else HOLDS
        if family not in _FRAMES and any(each.family in _FRAMES for each in self.tables):
            return doubtful("whether br_netfilter shows it bridged frames")
        return HOLDS

    def _stage(self, bases: list[_Base]) -> Stage:
        """One filter chain, or the nat chains of a hook: those run until one of them translates."""
        first = bases[0]
        if len(bases) > MAX_NAT_CHAINS:
            cause = f"more than the limit of {MAX_NAT_CHAINS} nat chains at one hook"
            raise InputError(cause, first.chain.origin)
        chains: dict[str, tuple[Rule, ...]] = {}
        onward: Action = Accept()
        loses_mark = False
        for base, later in zip(bases[::-1], [None, *bases[::-1]], strict=False):
            lowering = self._lowering(base.table, base)
            lowering.accept = onward
            lowering.prefix = f"{base.name} {base.chain.name}: " * (len(bases) > 1)
            entry = lowering.lower(base.chain.name)
            line = Line(base.chain.origin, f"policy {base.chain.policy}", ())
            policy = Drop() if base.chain.policy == "drop" else onward
            gate = self._gate(base, lowering.keys.place)
            if later and later.hook.priority == base.hook.priority:
                gate = conjoin(gate, doubtful("the order of two nat chains with one priority"))
            if base.hook.type == "nat" and self.tracking.untracked:
                gate = conjoin(gate, (Case(marked=((0, UNTRACKED, True),)),))
            if len(bases) > 1 or gate != HOLDS or base.is_ahead_of(_REASSEMBLY + 1):
                entry, policy = _wrapped(lowering, base, entry, gate, policy), Accept()
            onward = Jump(entry, goto=True)
            chains |= lowering.chains
            loses_mark |= lowering.loses_mark
            self.reached |= {(base.table.family, base.table.name, n) for n in lowering.reached}
        translates = first.hook.type == "nat"
        early = first.position[0] == 0 or first.is_ahead_of(_NAT["prerouting"] + 1)
        table = Table(
            first.name,
            self.placement.family,
            entry,
            chains,
            Rule(line.origin, line.text, ({},), policy),
            translates,
            early or (first.hook.name == "prerouting" and not self.tracking.translates),
        )
        return Stage(table, first.position, loses_mark)


def _wrapped(lowering: Lowering, base: _Base, entry: str, gate: Cases, policy: Action) -> str:
    """A chain that sends what passes the gate to the base chain and its policy, and the rest on."""
    everything, origin = lowering.everything, base.chain.origin
    heading = Line(origin, f"chain {base.chain.name}", ())
    body = lowering.rules(heading, [(everything, Jump(entry))])
    if isinstance(policy, Drop):
        body += lowering.rules(Line(origin, "policy drop", ()), [(everything, policy)])
    drops = isinstance(policy, Drop) or any(
        isinstance(rule.action, Drop) for rules in lowering.chains.values() for rule in rules
    )
    if drops and base.is_ahead_of(_REASSEMBLY + 1):
        apart = doubtful("fragments ahead of reassembly", {Field.FRAGMENT: one_of(1)})
        body = lowering.rules(heading, [(conjoin(everything, apart), Drop())]) + body
    inside = Jump(lowering.inner(heading, body))
    rules = lowering.rules(heading, [(conjoin(everything, gate), inside)])
    if lowering.prefix:
        rules += lowering.rules(heading, [(everything, lowering.accept)])
    return lowering.inner(heading, rules)
