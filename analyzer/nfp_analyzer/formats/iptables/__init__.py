"""iptables and ip6tables: the tables that a forwarded packet meets, in the kernel's order.

Rules are read as they apply to whole datagrams, which is what they see behind conntrack.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from nfp_analyzer.behaviour import (
    Action,
    Behaviour,
    Drop,
    Effect,
    Jump,
    Opaque,
    SetMark,
    Table,
    Translate,
)
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import PAYLOAD, Family, Field
from nfp_analyzer.footprint import Footprint
from nfp_analyzer.formats.iptables import ipsets as set_files
from nfp_analyzer.formats.iptables.hooks import Chains, Hook
from nfp_analyzer.formats.iptables.marks import Marks, Private, private_bits, unknown_bits
from nfp_analyzer.formats.iptables.membership import Sets
from nfp_analyzer.formats.iptables.placement import Placement
from nfp_analyzer.formats.iptables.ruleset import BUILT_IN, Chain, load
from nfp_analyzer.formats.iptables.spec import Spec
from nfp_analyzer.formats.iptables.targets import action_of, untracks
from nfp_analyzer.formats.iptables.tracking import Tracking, spared_by
from nfp_analyzer.function import Mode, Sides
from nfp_analyzer.match import Match, ranges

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

_Stop = tuple[str, str, Chain, Chains]
"""A table, a hook, the built-in chain there, and all that it reaches."""


def read(paths: Sequence[Path], sides: Sides, mode: Mode, ipsets: Sequence[Path] = ()) -> Behaviour:
    ruleset = load(paths)
    resolved = {key: _resolve(*key, chains) for key, chains in ruleset.items()}
    specs = [spec for table in ruleset.values() for chain in table.values() for spec in chain.rules]
    if any(spec.limit for spec in specs):
        _forget_shared_limits(resolved)
    sets = Sets(set_files.load(ipsets), specs)
    helper = next((spec.origin for spec in specs if _attaches_helper(spec)), None)
    stops: dict[Family, list[_Stop]] = {family: [] for family, _ in sorted(ruleset)}
    for family, path in stops.items():
        for name, hook in _PATH:
            entry = ruleset.get((family, name), {}).get(hook)
            if entry and (entry.rules or entry.policy != "ACCEPT"):
                path.append((name, hook, entry, _reached(resolved[family, name], hook)))
    met = [rule for path in stops.values() for rule in _rules(path)]
    private = private_bits(action for _, _, action in met)
    tables = [
        table
        for family, path in stops.items()
        for table in _tables(path, Placement(sides, mode, family), sets, private, bool(helper))
    ]
    reads_payload = any(spec.reads_payload for _, spec, _ in met)
    return Behaviour(
        "iptables",
        "nat" if only_translates(tables) else "firewall",
        len(specs),
        frozenset(stops),
        tuple(tables),
        Footprint(reads=frozenset({PAYLOAD})) if reads_payload else Footprint(),
        helper,
        next((spec.origin for _, spec, _ in met if spec.counts_connections), None),
        untracked=private.untracked * any(untracks(spec) for _, spec, _ in met),
    )


def _forget_shared_limits(resolved: Mapping[tuple[Family, str], Chains]) -> None:
    """Traffic at another hook, or at another rule, would draw on the same allowance."""
    met = [
        (spec, (family, spec.limit_name or id(spec)))
        for (family, table), chains in resolved.items()
        for hook in chains.keys() & BUILT_IN[table]
        for chain in _reached(chains, hook).values()
        for spec, _ in chain
    ]
    uses = Counter(allowance for _, allowance in met)
    for spec, allowance in met:
        if uses[allowance] > 1:
            spec.limit = None


def _rules(path: Sequence[_Stop]) -> list[tuple[str, Spec, Action]]:
    return [(stop[0], *rule) for stop in path for chain in stop[3].values() for rule in chain]


def _tables(
    path: list[_Stop], placement: Placement, sets: Sets, private: Private, helper: bool
) -> Iterator[Table]:
    rules = _rules(path)
    marks = Marks(rules, private)
    raw = [spec for table, spec, _ in rules if table == "raw" and spec.target in ("NOTRACK", "CT")]
    templated = private.templated * (not all(map(untracks, raw)))
    untracked = private.untracked * any(map(untracks, raw))
    nat = [
        (hook, action)
        for stop in path
        for hook in stop[1:2] * (stop[0] == "nat")
        for _, _, action in _rules([stop])
        if isinstance(action, Translate | Opaque)
    ]
    dnat = [action for hook, action in nat if hook == "PREROUTING"]
    # The packets that reach a user chain of the raw table are narrowed in ways not seen there.
    flat = not any(table == "raw" and isinstance(action, Jump) for table, _, action in rules)
    nat_addresses = ranges(
        (flat and isinstance(action, Translate) and action.addresses)
        or (0, placement.family.source.top)
        for _, action in nat
    )
    notes_dnat = bool(dnat) and any(_asks_for_dnat(spec) for _, spec, _ in rules)
    blind_to_tos = after_dnat = False
    spared: tuple[Match, ...] = ()
    for stop in path:
        name, hook, entry, chains = stop
        here = _rules([stop])
        for _, spec, action in here:
            if isinstance(action, Effect):
                blind_to_tos |= Field.NW_TOS in action.writes
            if spec.unknown or isinstance(action, Effect):
                try:
                    marks.unknown |= unknown_bits(spec)
                except ValueError as error:
                    raise InputError(str(error), spec.origin) from None
        tracking = Tracking(
            placement.family,
            ahead=name == "raw",
            templated=templated,
            untracked=untracked,
            redirected=private.redirected * (after_dnat and notes_dnat),
            redirects=bool(dnat),
            redirects_unseen=after_dnat and Opaque() in dnat,
            translates=bool(nat),
            spared=spared,
        )
        table = Hook(
            name,
            hook,
            placement.family,
            placement,
            tracking,
            marks,
            sets,
            blind_to_tos,
            notes_dnat,
            nat_addresses,
        ).table(chains, entry)
        yield table
        if name == "raw" and untracked:
            spared = spared_by(table, untracked)
        after_dnat |= name == "nat"
        # Of the related packets, only those that open a connection meet the NAT rules.
        for _, _, action in here if helper and name == "nat" else ():
            if isinstance(action, SetMark):
                marks.unknown |= (action.clear | action.flip) & marks.tested_after_nat


def _asks_for_dnat(spec: Spec) -> bool:
    return any(
        option.startswith("--ctorigdst") or "dnat" in arguments[0]
        for name, clauses in spec.deferred
        if name == "conntrack"
        for option, arguments, _ in clauses
    )


def _attaches_helper(spec: Spec) -> bool:
    return spec.target == "CT" and any(name == "--helper" for name, _, _ in spec.target_options)


def only_translates(tables: list[Table]) -> bool:
    actions = {table.policy.action for table in tables}
    actions |= {r.action for table in tables for chain in table.chains.values() for r in chain}
    return any(isinstance(action, Translate) for action in actions) and not any(
        isinstance(action, Drop | Opaque) or (isinstance(action, Effect) and action.writes)
        for action in actions
    )


def _resolve(family: Family, table: str, chains: dict[str, Chain]) -> Chains:
    """Gives each rule its action, and refuses jumps that loop or nest too deep."""
    user_chains = chains.keys() - BUILT_IN[table]
    resolved: Chains = {name: [] for name in chains}
    for name, chain in chains.items():
        for spec in chain.rules:
            try:
                resolved[name].append((spec, action_of(spec, family, table, user_chains)))
            except ValueError as error:
                raise InputError(str(error), spec.origin) from None
    refuse_loops(
        {
            name: [(act.chain, spec.origin) for spec, act in rules if isinstance(act, Jump)]
            for name, rules in resolved.items()
        }
    )
    return resolved


def refuse_loops(jumps: Mapping[str, Sequence[tuple[str, Origin]]]) -> None:
    """And chains that nest too deep. Each chain has the targets of its jumps, and their places."""
    heights: dict[str, int] = {}

    def height(path: tuple[str, ...]) -> int:
        if path[-1] not in heights:
            deepest = 0
            for target, origin in jumps[path[-1]]:
                if target in path:
                    loop = " -> ".join((*path[path.index(target) :], target))
                    raise InputError(f"the chains form a loop: {loop}", origin)
                if len(path) <= MAX_NESTING:
                    deepest = max(deepest, 1 + height((*path, target)))
                if len(path) > MAX_NESTING or deepest > MAX_NESTING:
                    raise InputError(f"chains nest deeper than the limit of {MAX_NESTING}", origin)
            heights[path[-1]] = deepest
        return heights[path[-1]]

    for name in jumps:
        height((name,))


def _reached(chains: Chains, entry: str) -> Chains:
    reached = {entry: chains[entry]}
    pending = [entry]
    while pending:
        for _, action in chains[pending.pop()]:
            if isinstance(action, Jump) and action.chain not in reached:
                reached[action.chain] = chains[action.chain]
                pending.append(action.chain)
    return reached
