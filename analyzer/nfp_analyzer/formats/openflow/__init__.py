"""An OpenFlow switch's flows, as one table with a chain for each flow table.

A flow is exact if all it does is drop, send the packet to one side, or go on to one other table.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

from nfp_analyzer.behaviour import Accept, Action, Behaviour, Drop, Jump, Opaque, Rule, Table
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import Direction, Family, Field
from nfp_analyzer.formats.openflow.conditions import Condition, Ports, condition
from nfp_analyzer.formats.openflow.priorities import Conjunction, Entry, in_order
from nfp_analyzer.formats.openflow.syntax import DEFAULT_PRIORITY, Flow, flows, parse_table
from nfp_analyzer.function import Sides
from nfp_analyzer.literals import parse_number
from nfp_analyzer.match import Match, both, one_of

MAX_DEPTH = 64

_ENTRY = "table 0"
_ID = 0xFFFF_FFFF
_JUMP = re.compile(r"goto_table[:=(](\S+?)\)?|resubmit\(\s*,\s*([^,\s]+)\s*\)", re.IGNORECASE)
_OUTPUT = re.compile(r"(?:output[:=(])?(\"[^\"]*\"|[\w.-]+)\)?", re.IGNORECASE)
_CLAUSE = re.compile(r"conjunction\(\s*(\w+)\s*,\s*([0-9]{1,2})/([0-9]{1,2})\s*\)")
_LEARN = re.compile(r"\blearn\(([^)]*)\)?")


def read(paths: Sequence[Path], sides: Sides) -> Behaviour:
    tables = _Tables(Ports(sides), Origin(str(paths[0])))
    found = list(flows(paths))
    # As in the switch, a flow replaces an earlier one that differs only in its actions.
    latest = {(flow.table, flow.priority, frozenset(flow.terms)): flow for flow in found}
    for flow in latest.values():
        try:
            tables.add(flow)
        except ValueError as error:
            raise InputError(str(error), flow.origin) from None
    tables.follow(_ENTRY, {})
    table = Table("flows", None, _ENTRY, tables.chains, tables.miss(_ENTRY))
    is_exact = all(rule.action != Opaque() for chain in table.chains.values() for rule in chain)
    role = "firewall" if is_exact else "opaque"
    return Behaviour("openflow", role, len(found), frozenset(Family), (table,))


class _Tables:
    def __init__(self, ports: Ports, file: Origin) -> None:
        self.chains: dict[str, tuple[Rule, ...]] = {}
        self._ports, self._file = ports, file
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        self._clauses: dict[str, dict[Conjunction, dict[int, list[Condition]]]] = defaultdict(dict)
        self._learnt: set[tuple[str, int]] = set()
        self._heights: dict[str, int] = {}

    def add(self, flow: Flow) -> None:
        table, fit = f"table {flow.table}", condition(flow, self._ports)
        actions = [each for each in flow.actions if not each.lower().startswith("note:")]
        for learn in _LEARN.findall(",".join(actions)):
            self._learn(flow, dict(re.findall(r"\b(table|priority)=([^,\s]+)", learn)))
        if any(each.startswith("conjunction") for each in actions):
            for text in actions:
                key, clause = _clause(flow, text)
                self._clauses[table].setdefault(key, defaultdict(list))[clause].append(fit)
            return
        conj_ids = [parse_number(value, _ID) for name, value in flow.terms if name == "conj_id"]
        for matches, action in self._outcomes(actions, fit.matches):
            if matches:
                rule = Rule(flow.origin, flow.text, matches, action, fit.unknown)
                self._entries[table].append(Entry(flow.priority, rule, fit, *conj_ids[:1]))

    def miss(self, table: str) -> Rule:
        return Rule(self._file, f"no flow of {table} fits", ({},), Drop())

    def follow(self, table: str, way: dict[str, Rule]) -> int:
        """Builds its chain and gives its height. `way` has the jump taken in each table so far."""
        if table not in self._heights:
            rules = list(in_order(self._entries[table], self._clauses[table]))
            height = 0
            for index, rule in enumerate(rules):
                if not isinstance(rule.action, Jump):
                    continue
                target, longer = rule.action.chain, way | {table: rule}
                if target in longer:
                    _refuse_loop(list(longer.values())[list(longer).index(target) :])
                    rules[index] = replace(rule, action=Opaque())
                    continue
                if len(longer) <= MAX_DEPTH:
                    height = max(height, 1 + self.follow(target, longer))
                if max(len(longer), len(way) + height) > MAX_DEPTH:
                    cause = f"a packet passes more than the limit of {MAX_DEPTH} tables"
                    raise InputError(cause, rule.origin)
            self.chains[table] = (*rules, self.miss(table)) if way else tuple(rules)
            self._heights[table] = height
        return self._heights[table]

    def _learn(self, flow: Flow, settings: dict[str, str]) -> None:
        """The table that it fills may hold flows that the file does not."""
        table = f"table {parse_table(settings.get('table', '1'))}"
        priority = parse_number(settings.get("priority", str(DEFAULT_PRIORITY)), 0xFFFF)
        if (table, priority) not in self._learnt:
            self._learnt.add((table, priority))
            rule = Rule(flow.origin, flow.text, ({},), Opaque(), ("the flows that it has learnt",))
            self._entries[table].append(Entry(priority, rule, Condition(())))

    def _outcomes(
        self, actions: list[str], matches: tuple[Match, ...]
    ) -> Iterator[tuple[tuple[Match, ...], Action]]:
        if any(each.lower() == "drop" for each in actions) and len(actions) > 1:
            raise ValueError("drop cannot go with other actions")
        if not actions or actions[0].lower() == "drop":
            yield matches, Drop()
        elif len(actions) == 1 and (jump := _JUMP.fullmatch(actions[0])):
            yield matches, Jump(f"table {parse_table(jump[1] or jump[2])}")
        else:
            forward, reverse = (self._sent(actions, each) for each in Direction)
            if forward == reverse:
                yield matches, forward
                return
            for direction, action in zip(Direction, (forward, reverse), strict=True):
                yield both(matches, [{Field.DIRECTION: one_of(direction)}]), action

    def _sent(self, actions: list[str], direction: Direction) -> Action:
        """The switch skips an output to the port by which the packet came."""
        copies = 0
        for action in actions:
            output = _OUTPUT.fullmatch(action)
            if output and self._ports.on_side(output[1], direction.opposite):
                copies += 1
            elif not output or not self._ports.entered(output[1], direction):
                return Opaque()
        return Drop() if not copies else Accept() if copies == 1 else Opaque()


def _clause(flow: Flow, action: str) -> tuple[Conjunction, int]:
    found = _CLAUSE.fullmatch(action)
    if not found or not 1 <= int(found[2]) <= int(found[3]) or int(found[3]) < 2:
        raise ValueError(f"expected only actions like conjunction(7,1/2), not {action[:60]!r}")
    return Conjunction(flow.priority, parse_number(found[1], _ID), int(found[3])), int(found[2])


def _refuse_loop(jumps: list[Rule]) -> None:
    """Pipelines do go back to a table, for packets that then take another flow."""
    start: tuple[Match, ...] = ({},)
    shared = reduce(lambda so_far, rule: both(so_far[:64], rule.matches), jumps, start)
    if shared and not any(rule.unknown for rule in jumps):
        raise InputError("this flow sends packets round a loop of tables", jumps[-1].origin)
