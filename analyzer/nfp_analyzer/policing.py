"""Which limits the switch can enforce in a function's place.

The switch and the function each have their own count, and a meter can only drop. So a limit moves
only if all that it decides is whether a packet is silently dropped. The switch then charges every
packet that meets the rule. One that goes on to visit the function is within the allowance there
too, since the function sees only part of what the switch has let through. But some packets,
such as fragments, reach the function uncharged, so none of this happens without `split_limits`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from nfp_analyzer import traffic
from nfp_analyzer.behaviour import Accept, Behaviour, Drop, Jump, Police, Return, Rule, Table
from nfp_analyzer.effects import tracks
from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import TCP_FLAG, Field, Protocol, State
from nfp_analyzer.flatten import Entry
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.limits import Limit
from nfp_analyzer.match import Match, both, masked, one_of, without
from nfp_analyzer.outcomes import Fate, Outcomes
from nfp_analyzer.plan import Host, Offload
from nfp_analyzer.routing import own_addresses
from nfp_analyzer.space import Headers, Space

MAX_LIMITS = 8
"""For one IP version. Each has a bit in a register."""
_MAX_TRIED = 32
"""Each costs a few evaluations of the whole rule set."""
_UNSURE = (Fate.OBSERVED, Fate.UNFORESEEN, Fate.OPAQUE)
_SYN, _RST, _ACK = (TCP_FLAG[each] for each in ("syn", "rst", "ack"))
OPENS: Match = {
    Field.NW_PROTO: one_of(Protocol.TCP),
    Field.TCP_FLAGS: masked(Field.TCP_FLAGS, _SYN, _SYN | _RST | _ACK),
}

_Rewrite = Callable[[Rule], Iterable[Rule]]


def policed(function: Function, outcomes: Outcomes, host: Host) -> Outcomes:
    """Of the same rules, with `Police` in place of each limit that the switch can enforce."""
    if not function.split_limits or function.instances > 1:
        return outcomes
    space, written = outcomes.space, outcomes.behaviour
    modules = {None, *(host.modules if host.plugin else ())}
    found = {
        (index, rule.origin): limit
        for index, table in enumerate(written.tables)
        for rule in _in_order(table, table.entry, set())
        if (limit := rule.limit) and limit.module in modules and _polices(rule, limit)
    }
    if not found:
        return outcomes

    def moved(*, stateful: bool) -> Behaviour:
        behaviour, counts = written, Counter[int]()
        for (index, origin), limit in list(found.items())[:_MAX_TRIED]:
            place = _Place(function, space, behaviour, behaviour.tables[index], origin, limit)
            family = place.table.family or 0
            if counts[family] < MAX_LIMITS and place.movable(stateful=stateful):
                behaviour = place.moved(family * MAX_LIMITS + counts[family])
                counts[family] += 1
        return behaviour

    # Any limit that stays makes the switch track connections, and then fewer can move.
    if all(rule.limit or not rule.unknown for rule in written.rules()):
        behaviour = moved(stateful=False)
        if not tracks(behaviour):
            return Outcomes(space, behaviour)
    behaviour = moved(stateful=True)
    return outcomes if behaviour is written else Outcomes(space, behaviour)


def policers(offload: Offload) -> dict[Police, list[Entry]]:
    found: dict[Police, list[Entry]] = {}
    for entry in (entry for flat in offload.tables for entry in flat.entries):
        if isinstance(entry.rule.action, Police):
            found.setdefault(entry.rule.action, []).append(entry)
    return found


def _polices(rule: Rule, limit: Limit) -> bool:
    return isinstance(rule.action, Accept | Return) if limit.within else rule.action == Drop()


def _in_order(table: Table, chain: str, seen: set[str]) -> Iterator[Rule]:
    seen.add(chain)
    for rule in table.chains[chain]:
        yield rule
        if isinstance(rule.action, Jump) and rule.action.chain not in seen:
            yield from _in_order(table, rule.action.chain, seen)


@dataclass(frozen=True)
class _Place:
    """One rule with a limit. A reader may have made several `Rule`s of it, which do not overlap."""

    function: Function
    space: Space
    behaviour: Behaviour
    table: Table
    origin: Origin
    limit: Limit

    @property
    def of_connections(self) -> bool:
        return self.limit.module == "connlimit"

    def movable(self, *, stateful: bool) -> bool:
        # A packet that comes back from a module starts over, so it must not have been translated.
        translates = any(table.translates for table in self.behaviour.tables)
        if self.table.translates or (self.limit.module and (translates or not self._met_once())):
            return False
        stopped = Outcomes(self.space, self._with(_stopping, _silent))
        met = stopped.may(Fate.ANSWERED) & self.space.matching([traffic.WHOLE])
        before = stopped.may(*_UNSURE, *[Fate.LOGGED] * (not self.function.logs))
        if (met & (before | ~self._charged(stateful))).satisfiable():
            return False
        not_just_dropped = (Fate.ACCEPTED, Fate.ANSWERED, Fate.LOGGED, *_UNSURE)
        if self.limit.within and self._may(met, self._with(lambda _: ()), *not_just_dropped):
            return False
        # Netfilter does not count a connection that a later rule refuses.
        opening = met & self.space.matching([{**OPENS, Field.CT_STATE: one_of(State.NEW)}])
        return not (
            self.of_connections and self._may(opening, self.moved(0), Fate.DROPPED, *_UNSURE)
        )

    def moved(self, number: int) -> Behaviour:
        routes = self.function.mode is Mode.ROUTED and not self.table.before_routing
        own = traffic.addressed(own_addresses(self.function) if routes else (), source=False)

        def rewrite(rule: Rule) -> Iterator[Rule]:
            sure = replace(rule, unknown=(), limit=None)
            matches = both(without(rule.matches, own), [OPENS if self.of_connections else {}])
            yield replace(sure, matches=matches, action=Police(self.limit, number))
            if self.limit.within:
                yield sure

        return self._with(rewrite)

    def _charged(self, stateful: bool) -> Headers:
        """What runs through the switch's rules, whoever then gets its connection."""
        space = self.space
        kinds = space.matching(traffic.TRANSPORT)
        if self.of_connections:
            kinds = space.having(Field.NW_PROTO, Protocol.TCP)
        if stateful:
            return kinds & (
                space.matching([OPENS]) | space.having(Field.CT_STATE, State.NEW, State.INVALID)
            )
        if self.of_connections:
            return space.matching([OPENS])
        return kinds | space.matching(traffic.ERRORS + traffic.ECHOES)

    def _met_once(self) -> bool:
        """Whether only one line of jumps leads to it."""
        chains, wanted = self.table.chains, {self.origin}
        while len(wanted) == 1:
            holder = next(
                n for n, rules in chains.items() if any(r.origin in wanted for r in rules)
            )
            jumps = (Jump(holder), Jump(holder, goto=True))
            wanted = {r.origin for rules in chains.values() for r in rules if r.action in jumps}
        return not wanted

    def _with(self, this: _Rewrite, other: Callable[[Rule], Rule] = lambda rule: rule) -> Behaviour:
        def rewritten(table: Table, rules: tuple[Rule, ...]) -> Iterator[Rule]:
            for rule in rules:
                here = table is self.table and rule.origin == self.origin and rule.limit
                yield from this(rule) if here else [other(rule)]

        tables = tuple(
            replace(
                t, chains={name: tuple(rewritten(t, rules)) for name, rules in t.chains.items()}
            )
            for t in self.behaviour.tables
        )
        return replace(self.behaviour, tables=tables)

    def _may(self, headers: Headers, behaviour: Behaviour, *fates: Fate) -> bool:
        return (headers & Outcomes(self.space, behaviour).may(*fates)).satisfiable()


def _stopping(rule: Rule) -> list[Rule]:
    """Once no other rule answers, the packets that are answered are those that meet this one."""
    return [replace(rule, unknown=(), action=Drop(answers=True))]


def _silent(rule: Rule) -> Rule:
    return replace(rule, action=Drop()) if isinstance(rule.action, Drop) else rule
