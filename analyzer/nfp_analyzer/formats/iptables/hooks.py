"""One table at one point of the forwarding path. A user chain means something else at each."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from nfp_analyzer.behaviour import (
    Accept,
    Action,
    Count,
    Drop,
    Effect,
    Idle,
    Jump,
    Rule,
    SetMark,
    Table,
    Translate,
)
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Family, Field, State
from nfp_analyzer.formats.iptables.address_types import address_type
from nfp_analyzer.formats.iptables.cases import HOLDS, Case, Cases, conjoin, either, meet, unsettled
from nfp_analyzer.formats.iptables.marks import Marks
from nfp_analyzer.formats.iptables.membership import Sets
from nfp_analyzer.formats.iptables.placement import Placement
from nfp_analyzer.formats.iptables.ruleset import Chain
from nfp_analyzer.formats.iptables.spec import Module, Spec, spell, spell_module
from nfp_analyzer.formats.iptables.targets import NAT_HOOKS, untracks
from nfp_analyzer.formats.iptables.tracking import Tracking
from nfp_analyzer.match import Match, Values, both, complement, one_of, overlap
from nfp_analyzer.partition import TooIntricateError, outside
from nfp_analyzer.traffic import ERRORS

MAX_MATCHES = 500_000
"""In one table. A rule with an ipset, or with NETMAP, may take thousands."""
MAX_MAPPED = 256
"""NETMAP is spelt out address by address up to this many."""

type Chains = dict[str, list[tuple[Spec, Action]]]
type _Steps = list[tuple[Case, Action]]

_ANY = Case()
_NEW = Case(({Field.CT_STATE: one_of(State.NEW)},))
_WHOLE, _FRAGMENT = ({Field.FRAGMENT: one_of(each)} for each in (0, 1))
_CONTEXTUAL = frozenset(["MARK", "NOTRACK", "CT", "SET", *NAT_HOOKS])


@dataclass
class Hook:
    name: str
    hook: str
    family: Family
    placement: Placement
    tracking: Tracking
    marks: Marks
    sets: Sets
    blind_to_tos: bool
    notes_dnat: bool
    """A later rule asks whether DNAT has changed the packet."""
    nat_addresses: Values
    """Those that NAT gives out, or more."""
    _known: dict[tuple[Module, ...], Cases] = field(default_factory=dict)
    _matches: int = 0

    @property
    def routed(self) -> bool:
        return self.placement.routed and self.hook != "PREROUTING"

    def table(self, chains: Chains, entry: Chain) -> Table:
        lead = self._last_for_untracked(chains[self.hook])
        rules = {self.hook: self._chain(chains[self.hook][:lead])}
        later = replace(self, tracking=replace(self.tracking, untracked=0), _known={})
        for name, each in chains.items():
            rest = each[lead:] if name == self.hook else each
            rules[name] = rules.get(name, ()) + (later if lead else self)._chain(rest)
        if self.name == "nat" and self.tracking.untracked:
            tracked = (0, self.tracking.untracked, True)
            rules[self.hook] = tuple(
                replace(rule, marked=(*rule.marked, tracked)) for rule in rules[self.hook]
            )
        verdict = Accept() if entry.policy == "ACCEPT" else Drop()
        return Table(
            self.name,
            self.family,
            self.hook,
            rules,
            Rule(entry.origin, f"-P {self.hook} {entry.policy}", ({},), verdict),
            translates=self.name == "nat",
            before_routing=self.hook == "PREROUTING",
        )

    def _last_for_untracked(self, rules: list[tuple[Spec, Action]]) -> int:
        """The number of the rule that decides all untracked packets ahead of any jump, or 0."""
        for number, (spec, action) in enumerate(rules, 1):
            if isinstance(action, Jump) or self.name == "raw" or not self.tracking.untracked:
                break
            match spec.deferred, action:
                case [[_, [("--state" | "--ctstate", [names], negated)]]], Accept() | Drop():
                    bare = not spec.unknown and [*map(len, spec.matches)] == [1]
                    if bare and ("untracked" in names) != negated:
                        return number
        return 0

    def _chain(self, written: list[tuple[Spec, Action]]) -> tuple[Rule, ...]:
        rules: list[Rule] = []
        for spec, action in written:
            try:
                if spec.prelude:
                    rules += self._rules(spec.prelude, Count())
                rules += self._rules(spec, action)
            except ValueError as error:
                raise InputError(str(error), spec.origin) from None
        return tuple(rules)

    def _rules(self, spec: Spec, action: Action) -> list[Rule]:
        """One for each case of its conditions, and for each thing that its target does."""
        own = Case(spec.matches, (), spec.unknown, spec.idle)
        if spec.matches and (Field.NW_TOS in spec.matches[0] or Field.NW_TTL in spec.matches[0]):
            own = self._as_on_entry(own)
        cases = [own]
        if spec.deferred:
            cases = [met for each in self._cases(spec.deferred) if (met := meet(own, each))]
        steps = [(case, action) for case in cases]
        if spec.target in _CONTEXTUAL:
            parts = self._steps(spec, action)
            steps = [(met, act) for c in cases for part, act in parts if (met := meet(c, part))]
            if spec.target == "SET":
                adds = self.sets.entered(spec)
                steps = [(c._replace(idle=_adding(c.idle, adds)), act) for c, act in steps]
            elif untracks(spec):
                steps = [(self._but_errors(c) if act == Effect() else c, act) for c, act in steps]
        for case, _ in steps:
            self._matches += len(case.matches)
        if self._matches > MAX_MATCHES:
            raise ValueError(f"the rules up to here take over {MAX_MATCHES:,} matches, the limit")
        rules = [
            Rule(spec.origin, spec.text, case.matches, act, case.unknown, case.idle, case.marked)
            for case, act in steps
        ]
        if spec.limit and all(rule.unknown == spec.unknown for rule in rules):
            rules = [replace(rule, limit=spec.limit) for rule in rules]
        return rules or [Rule(spec.origin, spec.text, (), action)]

    def _but_errors(self, case: Case) -> Case:
        """What NOTRACK keeps from the switch.

        An ICMP error from an untracked host may be about any connection, so the switch could hold
        none if it had to pass such errors on. It judges them by their mark, which is all that
        NOTRACK does to them unless NAT is involved.
        """
        field = self.family.destination
        plain = complement(field, self.nat_addresses)
        if not plain or any(field in match for match in case.matches):
            return case
        kept = outside([{**ERRORS[self.family], field: plain}])
        parts = (both([m], kept) if both([m], ERRORS) else (m,) for m in case.matches)
        return case._replace(matches=tuple(match for part in parts for match in part))

    def _as_on_entry(self, case: Case) -> Case:
        if self.routed and Field.NW_TTL in case.matches[0]:
            case = case._replace(matches=tuple(_before_routing(case.matches)))
        if self.blind_to_tos and case.matches and Field.NW_TOS in case.matches[0]:
            seen: tuple[Match, ...] = tuple(
                {f: v for f, v in m.items() if f != Field.NW_TOS} for m in case.matches
            )
            (doubt,) = unsettled("the TOS after a rule sets it")
            case = meet(case._replace(matches=seen), doubt) or case
        return case

    def _cases(self, modules: tuple[Module, ...]) -> Cases:
        known = self._known.get(modules)
        if known is None and len(modules) == 1:
            known = self._known[modules] = self._module(modules[0])
        if known is None:
            known = HOLDS
            for module in modules:
                try:
                    known = conjoin(known, self._cases((module,)))
                except TooIntricateError:
                    known = conjoin(known, unsettled(spell_module(module)))
            self._known[modules] = known
        return known

    def _module(self, module: Module) -> Cases:
        name, clauses = module
        if name in ("state", "conntrack"):
            return self.tracking.cases(module)
        if name == "set":
            return self.sets.cases(module, self.family)
        if name == "addrtype":
            return address_type(module, self.placement.sides, self.family, self.routed)
        if name == "rpfilter":
            return self.placement.reverse_path(module)
        cases = HOLDS
        for clause in clauses:
            if name == "mark":
                cases = conjoin(cases, self.marks.test(clause))
            elif clause[0] == "-f":
                cases = conjoin(cases, either([_WHOLE] * clause[2], [_FRAGMENT], spell(clause)))
            else:
                cases = conjoin(cases, self.placement.interface(clause, self.hook))
        return cases

    def _steps(self, spec: Spec, action: Action) -> _Steps:
        if isinstance(action, Jump):
            return [(_ANY, action)]
        if self.hook not in NAT_HOOKS.get(spec.target, self.hook):
            raise ValueError(f"{spec.target} does not work in {self.hook}")
        if isinstance(action, SetMark):
            first_only = _NEW if self.name == "nat" and self.marks.tested_after_nat else _ANY
            actions = self.marks.actions(action, self.name)
            return [(first_only if isinstance(each, SetMark) else _ANY, each) for each in actions]
        if isinstance(action, Translate):
            parts = self._translations(spec, action)
            return [step for case, each in parts for step in self._noted(case, each)]
        if spec.target in ("NOTRACK", "CT") and action == Effect() and self.tracking.untracked:
            # Whichever of the two meets the packet first has its way.
            bit, other = self.tracking.untracked, self.tracking.templated
            if not untracks(spec):
                bit, other = other, bit
            unmet = Case(marked=((0, other, True),) if other else ())
            return [(_ANY, action), (unmet, SetMark(bit, bit))]
        return [(_ANY, action)]

    def _translations(self, spec: Spec, action: Translate) -> list[tuple[Case, Translate]]:
        if spec.target == "MASQUERADE":
            spans = self.placement.masquerades().items()
            return [(Case(matches), replace(action, addresses=span)) for span, matches in spans]
        if spec.target != "NETMAP" or not action.addresses:
            return [(_ANY, action)]
        action = replace(action, source=self.hook == "POSTROUTING")
        end = self.family.source if action.source else self.family.destination
        first, last = action.addresses or (0, 0)
        mapped = {part for each in spec.matches for part in each.get(end, ((0, end.top),))}
        if sum(high - low + 1 for low, high in mapped) > MAX_MAPPED:
            return [(_ANY, action)]
        olds = sorted({old for low, high in mapped for old in range(low, high + 1)})
        return [
            (Case(({end: one_of(old)},)), replace(action, addresses=(new, new)))
            for old, new in ((old, first | old & (last - first)) for old in olds)
        ]

    def _noted(self, case: Case, action: Translate) -> _Steps:
        """The switch has no such mark on a connection's later packets, hence the Effect."""
        if action.source or not self.notes_dnat:
            return [(case, action)]
        same = {self.family.destination: (action.addresses,)} if action.addresses else {}
        if action.ports:
            same[Field.TP_DST] = (action.ports,)
        note = SetMark(self.marks.private.redirected, self.marks.private.redirected)
        steps: _Steps = [(case, Effect()), (Case(both(case.matches, outside([same]))), note)]
        if action.random or (action.addresses and action.addresses[0] != action.addresses[1]):
            steps.append((Case(both(case.matches, [same]), unknown=("the new address",)), note))
        return [*steps, (case, action)]


def _adding(idle: Idle, names: tuple[str, ...]) -> Idle:
    return replace(idle, adds=idle.adds + names)


def _before_routing(matches: tuple[Match, ...]) -> Iterator[Match]:
    """Routing has taken one off the TTL that these match."""
    for match in matches:
        earlier = tuple((low + 1, high + 1) for low, high in match[Field.NW_TTL])
        if values := overlap(earlier, ((0, Field.NW_TTL.top),)):
            yield {**match, Field.NW_TTL: values}
