"""Turns the rules that one base chain reaches into `Rule`s, for one IP version.

An nft rule runs its statements from left to right, and may have several actions. Each action
becomes a `Rule` that holds the conditions to its left.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from nfp_analyzer.behaviour import (
    Accept,
    Action,
    Count,
    Drop,
    Effect,
    Idle,
    Jump,
    Log,
    Opaque,
    Return,
    Rule,
    SetMark,
)
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import PAYLOAD, Family, Field
from nfp_analyzer.formats.iptables.cases import (
    HOLDS,
    Case,
    Cases,
    conjoin,
    merged,
)
from nfp_analyzer.formats.nftables import nat
from nfp_analyzer.formats.nftables.conditions import Conditions
from nfp_analyzer.formats.nftables.keys import Keys, type_of
from nfp_analyzer.formats.nftables.place import doubtful, fitting
from nfp_analyzer.formats.nftables.ruleset import Hook
from nfp_analyzer.formats.nftables.tree import (
    Assign,
    Compare,
    Does,
    Expression,
    Key,
    Line,
    Lookup,
    Nat,
    Simple,
    Statement,
    Verdict,
    Word,
)
from nfp_analyzer.formats.nftables.values import (
    DSCP,
    ECN,
    MARK,
    UnsettledError,
    is_constant,
    sole_key,
)
from nfp_analyzer.match import one_of
from nfp_analyzer.partition import TooIntricateError

MAX_TOTAL = 2_000_000
"""Matches in all of a function's rules, with its sets and maps written out."""

_MARK = Key("meta mark")
_TOS = {"ip dscp": DSCP, "ip6 dscp": DSCP, "ip ecn": ECN, "ip6 ecn": ECN}
_UNSEEN = (
    *("ct mark", "ct label", "ct event", "ct secmark"),
    *("meta priority", "meta nftrace", "meta secmark"),
)
_PROTOCOL_KEYS = (Key("meta l4proto"), Key("ip protocol"), Key("ip6 nexthdr"))
_ANSWERS = {
    "icmp": Compare(Key("meta protocol"), "", Word("ip")),
    "icmpv6": Compare(Key("meta protocol"), "", Word("ip6")),
    "tcp": Compare(Key("meta l4proto"), "", Word("tcp")),
}
_SIMPLE: dict[Does, Action] = {
    Does.REJECT: Drop(answers=True),
    Does.NOTRACK: Opaque(),
    Does.OPAQUE: Opaque(),
}

_Branches = Iterable[tuple[Cases, Action]]


@dataclass
class Budget:
    left: int = MAX_TOTAL


@dataclass
class Lowering:
    conditions: Conditions
    keys: Keys
    budget: Budget
    hook: Hook | None
    """None for chains that are only checked, as nothing on the forwarding path reaches them."""
    prefix: str = ""
    accept: Action = field(default_factory=Accept)
    chains: dict[str, tuple[Rule, ...]] = field(default_factory=dict)
    reached: set[str] = field(default_factory=set)
    loses_mark: bool = False
    """A rule sets the mark to a value that the files do not give."""
    _pending: list[str] = field(default_factory=list)
    _compared: dict[tuple[Compare, bool], Cases] = field(default_factory=dict)

    def lower(self, entry: str) -> str:
        """Lowers a chain and those that it reaches, and returns the name that it has then."""
        name = self._reach(entry)
        while self._pending:
            chain = self.conditions.table.chains[self._pending.pop()]
            rules = (rule for line in chain.rules for rule in self._line(line))
            self.chains[self.prefix + chain.name] = tuple(rules)
        return name

    @cached_property
    def everything(self) -> Cases:
        return fitting({Field.FAMILY: one_of(self.keys.family)})

    def rules(self, line: Line, branches: _Branches) -> list[Rule]:
        """Rules for branches of which a packet takes at most one."""
        rules = [
            Rule(
                line.origin,
                line.text,
                case.matches,
                action,
                case.unknown,
                case.idle,
                case.marked,
            )
            for cases, action in branches
            for case in cases
        ]
        self.budget.left -= sum(len(rule.matches) for rule in rules)
        if self.budget.left < 0:
            cause = f"with sets written out, the rules pass the limit of {MAX_TOTAL:,} matches"
            raise InputError(cause, line.origin)
        coming_back = [rule for rule in rules if _may_come_back_marked(rule.action)]
        if len(coming_back) < 2 or not any(rule.marked for rule in coming_back):
            return rules
        # With its new mark a packet might take a second branch, so each leaves a chain of its own.
        gotos = [replace(rule, action=self._goto(line, rule.action)) for rule in coming_back]
        last = self.rules(line, [(self.everything, Jump(self.inner(line, gotos)))])
        return [rule for rule in rules if not _may_come_back_marked(rule.action)] + last

    def inner(self, line: Line, rules: Iterable[Rule]) -> str:
        """Makes a chain that the files do not have."""
        name = f"{self.prefix}({line.origin}, {len(self.chains)})"
        self.chains[name] = tuple(rules)
        return name

    def _goto(self, line: Line, action: Action) -> Jump:
        if isinstance(action, Jump):
            return Jump(action.chain, goto=True)
        return Jump(self.inner(line, self.rules(line, [(self.everything, action)])), goto=True)

    def _reach(self, name: str) -> str:
        if name not in self.reached:
            self.conditions.table.chain(name)
            self.reached.add(name)
            self._pending.append(name)
        return self.prefix + name

    def _line(self, line: Line) -> list[Rule]:
        statements = line.statements
        last = statements[-1] if statements else None
        if isinstance(last, Simple) and last.does is Does.REJECT and last.detail in _ANSWERS:
            statements = (_ANSWERS[last.detail], *statements)
        try:
            for each in statements[:-1]:
                if _is_terminal(each):
                    raise ValueError(f"nothing may follow `{each}`, which ends the rule")
            rules = self._run(line, statements, self.everything)
        except ValueError as error:
            raise InputError(str(error), line.origin) from None
        return rules or [Rule(line.origin, line.text, (), Count())]

    def _run(self, line: Line, statements: Sequence[Statement], cases: Cases) -> list[Rule]:
        keys, tracking = self.keys, self.keys.place.tracking
        rules: list[Rule] = []
        metered = False
        # What can never match is still read, for its faults, but only for one IP version.
        checked = keys.family is Family.IPV6 and keys.table_family != "ip6"
        for index, statement in enumerate(statements):
            if not cases and checked:
                break
            if metered and isinstance(statement, Compare | Lookup | Assign | Nat):
                # A meter counts the packets that the rest of the rule turns away too.
                rules += self.rules(line, [(cases, Count())])
            metered = metered and _is(statement, Does.COUNT)
            match statement:
                case Compare():
                    cases = self._narrowed(cases, keys, statement)
                    if statement.left in _PROTOCOL_KEYS:
                        keys = keys.after_a_protocol()
                case Simple(does=Does.METER):
                    name = f"{self.conditions.table.name} @{statement.detail}"
                    idle = Idle(statement.idle, (name,) if statement.detail else ())
                    cases, metered = conjoin(cases, doubtful(statement.text, idle=idle)), True
                case Simple(does=Does.COUNT):
                    pass
                case Simple(does=Does.NOTRACK) if tracking.ahead and not tracking.templated:
                    untrack = SetMark(tracking.untracked, tracking.untracked)
                    rules += self.rules(line, [(cases, Effect())])
                    if any(mask & untrack.flip for case in cases for _, mask, _ in case.marked):
                        return rules + self.rules(line, [(cases, Opaque())])
                    rules += self.rules(line, [(cases, untrack)])
                case Simple():
                    action = _SIMPLE.get(statement.does) or Log(statement.detail)
                    rules += self.rules(line, [(cases, action)])
                case Verdict():
                    rules += self.rules(line, [(cases, self._verdict(statement))])
                case Nat():
                    rules += self.rules(line, _within(cases, self._nat(keys, statement)))
                case Lookup():
                    found = self.conditions.lookup(keys, statement)
                    branches = _within(cases, ((c, self._verdict(v)) for v, c in found.items()))
                    rules += self.rules(line, branches)
                    cases = merged(case for c, act in branches if act == Count() for case in c)
                case Assign():
                    branches = _within(cases, self._assign(keys, statement))
                    cases = merged(case for each, _ in branches for case in each)
                    rest = [each for each in statements[index + 1 :] if not _is(each, Does.COUNT)]
                    if statement.key == _MARK and rest and any(case.marked for case in cases):
                        return rules + self._after_marking(line, branches, cases, rest)
                    rules += self.rules(line, branches)
        if metered or not rules:
            rules += self.rules(line, [(cases, Count())])
        return rules

    def _after_marking(
        self, line: Line, branches: _Branches, cases: Cases, rest: list[Statement]
    ) -> list[Rule]:
        """The rule's test of the mark no longer holds for its rest, which so becomes a chain."""
        tail = self._run(line, rest, merged(Case(case.matches) for case in cases))
        leaves = any(_leaves(rule.action) for rule in tail if rule.action != self.accept)
        if leaves and not all(isinstance(each, Verdict) or _is(each, Does.LOG) for each in rest):
            return self.rules(line, [(cases, Opaque())])
        onward = self.rules(line, [(self.everything, Jump(self.inner(line, tail), goto=True))])

        def marking(action: Action) -> Jump:
            body = self.rules(line, [(self.everything, action)]) + onward
            return Jump(self.inner(line, body), goto=leaves)

        return self.rules(line, [(each, marking(action)) for each, action in branches])

    def _narrowed(self, cases: Cases, keys: Keys, compare: Compare) -> Cases:
        key = (compare, keys.protocol_known)
        try:
            if key not in self._compared:
                self._compared[key] = self.conditions.compare(keys, compare)
            return conjoin(cases, self._compared[key])
        except TooIntricateError:
            return conjoin(cases, doubtful(str(compare)))

    def _verdict(self, verdict: Expression | None) -> Action:
        if verdict is None:
            return Opaque()
        if not isinstance(verdict, Verdict):
            raise ValueError(f"{str(verdict)[:60]} is not a verdict")
        if verdict.kind in ("jump", "goto"):
            return Jump(self._reach(verdict.chain), verdict.kind == "goto")
        plain: dict[str, Action] = {"accept": self.accept, "drop": Drop(), "return": Return()}
        return plain.get(verdict.kind, Count())

    def _nat(self, keys: Keys, statement: Nat) -> _Branches:
        hook = self.hook
        if hook and (hook.type != "nat" or hook.name not in nat.HOOKS[statement.kind]):
            raise ValueError(
                f"{statement.kind} does not work in a {hook.type} chain at {hook.name}"
            )
        return nat.translations(self.conditions, keys, statement)

    def _assign(self, keys: Keys, assign: Assign) -> _Branches:
        key, value, text = assign.key, assign.value, str(assign)
        required = HOLDS if key.name.startswith("ct ") else keys.requires(key, text)
        if isinstance(value, Lookup):
            found = self.conditions.lookup(keys, value)
            return _within(required, ((c, self._write(key, v)) for v, c in found.items()))
        read = sole_key(value)
        if read and (type_of(read) or read.name in ("ct mark", "rt mtu")):
            required = conjoin(required, keys.requires(read, text))
        elif not is_constant(value):
            # Reading it may fail, which ends the rule.
            required = conjoin(required, doubtful(text))
        return [(required, self._write(key, value))]

    def _write(self, key: Key, value: Expression | None) -> Action:
        constant = value if value and is_constant(value) else None
        if key == _MARK:
            with suppress(UnsettledError):
                if value and (constant or sole_key(value) == _MARK):
                    keep, flip = (0, MARK.number(value)) if constant else MARK.bitwise(value)
                    private = self.keys.place.tracking.untracked
                    if not flip & private:
                        return SetMark(MARK.top & ~keep & ~private, flip)
            self.loses_mark = True
            return Effect()
        if kind := _TOS.get(key.name):
            shift = 2 if kind is DSCP else 0
            bits = (kind.top << shift, kind.number(constant) << shift) if constant else None
            return Effect(frozenset({Field.NW_TOS}), bits)
        if key.name.startswith("tcp option"):
            return Effect(frozenset({PAYLOAD}))
        return Effect() if key.name in _UNSEEN else Opaque()


def _within(cases: Cases, branches: _Branches) -> list[tuple[Cases, Action]]:
    return [(conjoin(cases, each), action) for each, action in branches]


def _is(statement: Statement, does: Does) -> bool:
    return isinstance(statement, Simple) and statement.does is does


def _is_terminal(statement: Statement) -> bool:
    return isinstance(statement, Verdict | Nat) or _is(statement, Does.REJECT)


def _leaves(action: Action) -> bool:
    return isinstance(action, Return) or (isinstance(action, Jump) and action.goto)


def _may_come_back_marked(action: Action) -> bool:
    return isinstance(action, SetMark) or (isinstance(action, Jump) and not action.goto)
