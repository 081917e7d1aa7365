"""iptables and ip6tables: the tables that a forwarded packet meets, in the kernel's order.

Rules are read as they apply to whole datagrams, which is what they see behind conntrack.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from nfp_analyzer.behaviour import (
    Accept,
    Action,
    Behaviour,
    Drop,
    Effect,
    Idle,
    Jump,
    Opaque,
    Rule,
    Table,
    Translate,
)
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import PAYLOAD, Family, Field
from nfp_analyzer.footprint import Footprint
from nfp_analyzer.formats.iptables.placement import Placed, masquerade, place
from nfp_analyzer.formats.iptables.ruleset import BUILT_IN, Chain, load
from nfp_analyzer.formats.iptables.spec import Clause, Spec
from nfp_analyzer.formats.iptables.targets import NAT_HOOKS, action_of
from nfp_analyzer.function import Mode, Sides
from nfp_analyzer.match import Match, both, one_of, overlap

MAX_NESTING = 64

_PATH = (
    ("raw", "PREROUTING"),
    ("mangle", "PREROUTING"),
    ("nat", "PREROUTING"),
    ("mangle", "FORWARD"),
    ("filter", "FORWARD"),
    ("security", "FORWARD"),
    ("mangle", "POSTROUTING"),
    ("nat", "POSTROUTING"),
)

_Chains = dict[str, list[tuple[Spec, Action]]]


def read(paths: Sequence[Path], sides: Sides, mode: Mode, ipsets: Sequence[Path] = ()) -> Behaviour:
    ruleset = load(paths)
    resolved = {key: _resolve(*key, chains) for key, chains in ruleset.items()}
    families = frozenset(family for family, _ in ruleset)
    tables = []
    reads_payload = False
    for family in sorted(families):
        written: set[str] = set()
        for name, hook in _PATH:
            entry = ruleset.get((family, name), {}).get(hook)
            if not entry or (not entry.rules and entry.policy == "ACCEPT"):
                continue
            chains = _reached(resolved[family, name], hook)
            for rules in chains.values():
                for spec, action in rules:
                    reads_payload |= spec.reads_payload
                    if isinstance(action, Effect):
                        written |= action.writes
            blind = {Field.NW_TOS: "the TOS after a rule sets it"} if "nw_tos" in written else {}
            if name == "raw":
                blind[Field.CT_STATE] = "the state ahead of conntrack"
            tables.append(_Hook(name, hook, family, sides, mode, blind).table(chains, entry))
    specs = [spec for table in ruleset.values() for chain in table.values() for spec in chain.rules]
    return Behaviour(
        "iptables",
        "nat" if _only_translates(tables) else "firewall",
        len(specs),
        families,
        tuple(tables),
        Footprint(reads=frozenset({PAYLOAD})) if reads_payload else Footprint(),
        next((spec.origin for spec in specs if _attaches_helper(spec)), None),
    )


def _attaches_helper(spec: Spec) -> bool:
    return spec.target == "CT" and any(name == "--helper" for name, _, _ in spec.target_options)


def _only_translates(tables: list[Table]) -> bool:
    actions = {table.policy.action for table in tables}
    actions |= {r.action for table in tables for chain in table.chains.values() for r in chain}
    return any(isinstance(action, Translate) for action in actions) and not any(
        isinstance(action, Drop | Opaque) or (isinstance(action, Effect) and action.writes)
        for action in actions
    )


def _resolve(family: Family, table: str, chains: dict[str, Chain]) -> _Chains:
    """Gives each rule its action, and refuses jumps that loop or nest too deep."""
    user_chains = chains.keys() - BUILT_IN[table]
    resolved: _Chains = {name: [] for name in chains}
    for name, chain in chains.items():
        for spec in chain.rules:
            try:
                resolved[name].append((spec, action_of(spec, family, table, user_chains)))
            except ValueError as error:
                raise InputError(str(error), spec.origin) from None
    heights: dict[str, int] = {}

    def height(path: tuple[str, ...]) -> int:
        if path[-1] not in heights:
            deepest = 0
            for spec, action in resolved[path[-1]]:
                if not isinstance(action, Jump):
                    continue
                if action.chain in path:
                    loop = " -> ".join((*path[path.index(action.chain) :], action.chain))
                    raise InputError(f"the chains form a loop: {loop}", spec.origin)
                if len(path) <= MAX_NESTING:
                    deepest = max(deepest, 1 + height((*path, action.chain)))
                if len(path) > MAX_NESTING or deepest > MAX_NESTING:
                    cause = f"chains nest deeper than the limit of {MAX_NESTING}"
                    raise InputError(cause, spec.origin)
            heights[path[-1]] = deepest
        return heights[path[-1]]

    for name in chains:
        height((name,))
    return resolved


def _reached(chains: _Chains, entry: str) -> _Chains:
    reached = {entry: chains[entry]}
    pending = [entry]
    while pending:
        for _, action in chains[pending.pop()]:
            if isinstance(action, Jump) and action.chain not in reached:
                reached[action.chain] = chains[action.chain]
                pending.append(action.chain)
    return reached


class _Hook:
    """One table at one point of the forwarding path. A user chain means something else at each."""

    def __init__(
        self,
        name: str,
        hook: str,
        family: Family,
        sides: Sides,
        mode: Mode,
        blind: dict[Field, str],
    ) -> None:
        self.name, self.hook, self.family, self.sides, self.mode = name, hook, family, sides, mode
        self.blind = blind
        self.routed = mode is Mode.ROUTED and hook != "PREROUTING"
        self.placed: dict[tuple[Clause, ...], Placed] = {}

    def table(self, chains: _Chains, entry: Chain) -> Table:
        verdict = Accept() if entry.policy == "ACCEPT" else Drop()
        return Table(
            self.name,
            self.family,
            self.hook,
            {
                name: tuple(rule for pair in rules for rule in self.rules(*pair))
                for name, rules in chains.items()
            },
            Rule(entry.origin, f"-P {self.hook} {entry.policy}", ({},), verdict),
            translates=self.name == "nat",
            before_routing=self.hook == "PREROUTING",
        )

    def rules(self, spec: Spec, action: Action) -> list[Rule]:
        """More than one where they differ by direction or by fragment, so at most one matches."""
        if self.hook not in NAT_HOOKS.get(spec.target, self.hook):
            raise InputError(f"{spec.target} does not work in {self.hook}", spec.origin)
        rule = Rule(spec.origin, spec.text, spec.matches, action, spec.unknown, spec.idle)
        for field, condition in self.blind.items():
            if any(field in match for match in rule.matches):
                seen = tuple({f: v for f, v in each.items() if f != field} for each in rule.matches)
                rule = _narrowed(replace(rule, matches=seen), {}, (condition,))
        if self.routed and rule.matches and Field.NW_TTL in rule.matches[0]:
            rule = replace(rule, matches=tuple(_on_entry(rule.matches)))
        rules = [rule]
        if spec.placement or spec.target == "MASQUERADE":
            rules = self.by_direction(rule, spec)
        if spec.fragment is not None:
            whole = [] if spec.fragment else [(0, ())]
            cases = [*whole, (1, ("-f" if spec.fragment else "! -f",))]
            rules = [
                _narrowed(each, {Field.FRAGMENT: one_of(fragment)}, unknown)
                for each in rules
                for fragment, unknown in cases
            ]
        return rules

    def by_direction(self, rule: Rule, spec: Spec) -> list[Rule]:
        if spec.placement not in self.placed:
            self.placed[spec.placement] = place(spec.placement, self.hook, self.sides, self.mode)
        cases = {}
        for direction, unknown in self.placed[spec.placement].items():
            action = rule.action
            if spec.target == "MASQUERADE" and isinstance(action, Translate):
                addresses = masquerade(self.family, self.sides.leaving(direction), self.mode)
                action = replace(action, addresses=addresses)
            cases[direction] = (action, unknown)
        if len(cases) == 2 and len(alike := set(cases.values())) == 1:
            action, unknown = alike.pop()
            return [_narrowed(rule, {}, unknown, action)]
        return [
            _narrowed(rule, {Field.DIRECTION: one_of(direction)}, unknown, action)
            for direction, (action, unknown) in cases.items()
        ] or [Rule(rule.origin, rule.text, (), rule.action)]


def _narrowed(
    rule: Rule, match: Match, unknown: tuple[str, ...], action: Action | None = None
) -> Rule:
    idle = Idle(None, rule.idle.adds) if unknown and rule.idle.holds else rule.idle
    matches = both(rule.matches, (match,))
    return Rule(
        rule.origin, rule.text, matches, action or rule.action, rule.unknown + unknown, idle
    )


def _on_entry(matches: tuple[Match, ...]) -> Iterator[Match]:
    """Routing has taken one off the TTL that these match."""
    for match in matches:
        earlier = tuple((low + 1, high + 1) for low, high in match[Field.NW_TTL])
        if values := overlap(earlier, ((0, Field.NW_TTL.top),)):
            yield {**match, Field.NW_TTL: values}
