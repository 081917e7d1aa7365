"""The tables, chains and sets that a run of nft commands leaves in the kernel.

A command that nft would refuse raises ValueError.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from nfp_analyzer.errors import Origin
from nfp_analyzer.formats.iptables.ruleset import MAX_RULES
from nfp_analyzer.formats.nftables.tree import Element, Line

_ROUTER_HOOKS = ("prerouting", "input", "forward", "output", "postrouting")
HOOKS = {
    "ip": _ROUTER_HOOKS,
    "ip6": _ROUTER_HOOKS,
    "inet": ("ingress", *_ROUTER_HOOKS),
    "bridge": _ROUTER_HOOKS,
    "netdev": ("ingress", "egress"),
    "arp": ("input", "output", "forward"),
}
_PRIORITIES = {
    "raw": -300,
    "mangle": -150,
    "dstnat": -100,
    "filter": 0,
    "security": 50,
    "srcnat": 100,
}
_BRIDGE_PRIORITIES = {"dstnat": -300, "filter": -200, "out": 100, "srcnat": 300}
_PRIORITY = re.compile(r"([a-z]*)\s*(?:([-+]?)\s*([0-9]{1,10}))?")
OBJECTS = ("counter", "quota", "limit", "secmark", "synproxy", "flowtable", "tunnel", "ct")
"""Declarations that do nothing until a rule names them."""


@dataclass(frozen=True, slots=True)
class Hook:
    type: str
    name: str
    priority: int
    devices: tuple[str, ...] = ()


@dataclass(slots=True)
class Chain:
    name: str
    origin: Origin
    """Where it was made, or its policy set."""
    hook: Hook | None = None
    policy: str = "accept"
    rules: list[Line] = field(default_factory=list)
    hooked: int = 0
    """Counts up as chains are given their hooks."""


@dataclass(slots=True)
class Set:
    elements: list[Element] = field(default_factory=list)
    volatile: bool = False
    """Its elements expire, or have a limit or quota each."""


@dataclass(slots=True)
class Table:
    family: str
    name: str
    chains: dict[str, Chain] = field(default_factory=dict)
    sets: dict[str, Set] = field(default_factory=dict)
    dormant: bool = False

    def chain(self, name: str) -> Chain:
        if name not in self.chains:
            raise ValueError(f"table {self.family} {self.name} has no chain {name[:60]!r}")
        return self.chains[name]

    def set(self, name: str) -> Set:
        if name not in self.sets:
            raise ValueError(f"table {self.family} {self.name} has no set or map {name[:60]!r}")
        return self.sets[name]

    def add_chain(self, name: str, origin: Origin) -> Chain:
        return self.chains.setdefault(name, Chain(name, origin))

    def remove_elements(self, name: str, elements: Iterable[Element]) -> None:
        held = self.set(name)
        gone = {each.key for each in elements}
        if absent := gone - {each.key for each in held.elements}:
            raise ValueError(f"{name} has no element written as {min(map(str, absent))}")
        held.elements = [each for each in held.elements if each.key not in gone]


class Ruleset:
    def __init__(self) -> None:
        self.tables: dict[tuple[str, str], Table] = {}
        self.presumed: set[tuple[str, str]] = set()
        """Tables that a script empties or deletes without making them, as left by its last run."""
        self._rules = self._hooks = 0

    def lines(self) -> Iterator[Line]:
        for table in self.tables.values():
            for chain in table.chains.values():
                yield from chain.rules

    def add_table(self, family: str, name: str) -> Table:
        if family not in HOOKS:
            raise ValueError(f"{family[:60]!r} is not one of {', '.join(HOOKS)}")
        return self.tables.setdefault((family, name), Table(family, name))

    def table(self, family: str, name: str) -> Table:
        if (family, name) not in self.tables:
            raise ValueError(f"there is no table {family} {name[:60]}")
        return self.tables[family, name]

    def flush(self, family: str | None) -> None:
        self.tables = {key: t for key, t in self.tables.items() if family not in (None, t.family)}

    def clear(self, verb: str, kind: str, family: str, table_name: str, name: str = "") -> None:
        """`flush`, `delete` or `destroy` of a table, chain, set or map."""
        if (family, table_name) not in self.tables:
            if verb == "destroy":
                return
            if kind == "table":
                self.presumed.add((family, table_name))
                self.add_table(family, table_name)
        table = self.table(family, table_name)
        if kind == "table" and verb == "flush":
            for chain in table.chains.values():
                chain.rules.clear()
        elif kind == "table":
            del self.tables[family, table_name]
        elif verb == "destroy":
            (table.chains if kind == "chain" else table.sets).pop(name, None)
        else:
            (table.chain(name).rules if kind == "chain" else table.set(name).elements).clear()
            if verb == "delete":
                del (table.chains if kind == "chain" else table.sets)[name]

    def hook(self, table: Table, chain: Chain, hook: Hook) -> None:
        if hook.name not in HOOKS[table.family]:
            raise ValueError(f"the family {table.family} has no hook {hook.name[:60]!r}")
        if hook.type not in ("filter", "nat", "route"):
            raise ValueError(f"{hook.type[:60]!r} is not one of filter, nat, route")
        routes = table.family in ("ip", "ip6", "inet") and hook.name not in ("ingress", "forward")
        if hook.type != "filter" and not (routes and (hook.type == "nat" or hook.name == "output")):
            raise ValueError(f"a {hook.type} chain does not work at {table.family} {hook.name}")
        if chain.hook not in (None, hook):
            raise ValueError(f"the chain {chain.name} has another hook, type or priority already")
        if not chain.hook:
            self._hooks += 1
            chain.hook, chain.hooked = hook, self._hooks

    def add_rule(self, chain: Chain, line: Line, insert: bool, index: int | None = None) -> None:
        self._rules += 1
        if self._rules > MAX_RULES:
            raise ValueError(f"more than the limit of {MAX_RULES:,} rules")
        if index is None:
            chain.rules.insert(0 if insert else len(chain.rules), line)
        elif 0 <= index < len(chain.rules):
            chain.rules.insert(index + (not insert), line)
        else:
            raise ValueError(f"the chain has no rule at index {index}")


def set_policy(chain: Chain, policy: str, origin: Origin) -> None:
    if policy not in ("accept", "drop"):
        raise ValueError("a policy is accept or drop")
    chain.policy, chain.origin = policy, origin


def priority_of(text: str, family: str) -> int:
    names = {"": 0, **(_BRIDGE_PRIORITIES if family == "bridge" else _PRIORITIES)}
    found = _PRIORITY.fullmatch(text)
    if not text or not found or found[1] not in names:
        raise ValueError(f"{text[:60]!r} is not a priority in the family {family}")
    return names[found[1]] + int(f"{found[2] or ''}{found[3] or 0}")


def needs_the_kernel(what: str) -> ValueError:
    return ValueError(
        f"{what} depends on the running kernel; give the output of `nft list ruleset`"
    )
