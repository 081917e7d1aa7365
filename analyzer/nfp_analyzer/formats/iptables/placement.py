"""Conditions on interfaces and routes, settled by what the chain file says of each side."""

from collections.abc import Callable, Iterable

from nfp_analyzer.exits import Exit, Interfaces, exits, holders, own_addresses
from nfp_analyzer.fields import Direction, Family, Field
from nfp_analyzer.formats.iptables.cases import (
    FAILS,
    HOLDS,
    Case,
    Cases,
    either,
    merged,
    unsettled,
)
from nfp_analyzer.formats.iptables.spec import Clause, Module, spell, spell_module
from nfp_analyzer.function import Interface, Mode, Sides
from nfp_analyzer.match import Match, Range, Values, both, complement, one_of, overlap, ranges


class Placement:
    def __init__(self, sides: Sides, mode: Mode, family: Family) -> None:
        self.sides, self.family, self.routed = sides, family, mode is Mode.ROUTED
        self.names = {interface.name for interface in sides.ingress + sides.egress}
        self.names_its_bridge = len(self.names) == 1 and bool(sides.ingress and sides.egress)
        self.exits = {
            direction: exits(sides, direction, family)
            if self.routed
            else ((Exit(sides.leaving(direction)), ((0, family.destination.top),)),)
            for direction in Direction
        }

    def interface(self, clause: Clause, hook: str) -> Cases:
        """`-i`, `-o` or an option of physdev."""
        return _by_direction(lambda direction: self._interface(clause, hook, direction))

    def masquerades(self) -> dict[Range, tuple[Match, ...]]:
        """Each span of addresses from which MASQUERADE picks, with the packets that get it."""
        spans: dict[Range, dict[Direction, list[Range]]] = {}
        for direction, ways in self.exits.items():
            for way, values in ways:
                span = self._addresses(() if way.back else way.interfaces)
                spans.setdefault(span, {each: [] for each in Direction})[direction] += values
        field = self.family.destination
        return {
            span: _directed({each: _within(field, part) for each, part in parts.items()})
            for span, parts in spans.items()
        }

    def reverse_path(self, module: Module) -> Cases:
        """rpfilter: the best route to the source leads out of the interface of entry."""
        text, options = spell_module(module), {name for name, _, _ in module[1]}
        if not self.routed or options - {"--invert"}:
            return unsettled(text)
        routes = holders(self.sides.ingress + self.sides.egress, self.family)
        own = one_of(*own_addresses(self.sides, self.family))
        others = complement(self.family.source, own)

        def cases(direction: Direction) -> Cases:
            side = self.sides.entering(direction)
            if not (side and self.sides.leaving(direction)):
                return unsettled(text)
            found: list[Case] = []
            for vlans, entered in _by_vlan(side):
                answers: dict[bool | None, list[Range]] = {True: [], False: [], None: []}
                for best, values in routes:
                    passes = _agreed(one is other for one in entered for other in best)
                    answers[passes] += overlap(values, others)
                answers[None] += own
                sure, possible = (
                    both(vlans, _within(self.family.source, answers[answer]))
                    for answer in (not options, None)
                )
                found += either(sure, possible, text)
            return merged(found)

        return _by_direction(cases)

    def _interface(self, clause: Clause, hook: str, direction: Direction) -> Cases:
        option, arguments, negated = clause
        inward = option in ("-i", "--physdev-in", "--physdev-is-in")
        pattern, text = "".join(arguments), spell(clause)

        def always(answer: bool | None) -> Cases:
            return unsettled(text) if answer is None else HOLDS if answer != negated else FAILS

        if option.startswith("--physdev"):
            if self.routed or (hook == "PREROUTING" and not inward):
                return always(None)
            if not arguments or self.names_its_bridge:
                return always(None if arguments else True)
        elif pattern == "+":
            return always(True)
        elif pattern == "lo" or (hook == "PREROUTING" and not inward):
            return always(False)
        elif hook == "POSTROUTING" and inward:
            # Kernels since 5.5 still know the interface of entry here, and earlier ones do not.
            named = _named(pattern, self.sides.entering(direction))
            return always(False if self.routed and named is False else None)
        elif not (self.routed or self.names_its_bridge):
            return always(False if pattern in self.names else None)

        answers: dict[bool | None, list[Range]] = {True: [], False: [], None: []}
        if inward:
            side = self.sides.entering(direction)
            if not side or _named(pattern, side) is not None:
                return always(_named(pattern, side))
            for vlan in {each.vlan or 0 for each in side}:
                sharing = [each for each in side if (each.vlan or 0) == vlan]
                answers[_named(pattern, sharing)].append((vlan, vlan))
            if not (answers[True] or answers[False]):
                return always(None)
            answers[False] = list(complement(Field.VLAN, ranges(answers[True] + answers[None])))
        else:
            for way, values in self.exits[direction]:
                answer = _named(pattern, way.interfaces)
                answers[None if way.back and answer != negated else answer] += values
        field = Field.VLAN if inward else self.family.destination
        return either(_within(field, answers[not negated]), _within(field, answers[None]), text)

    def _addresses(self, leaving: Interfaces) -> Range:
        usable = [
            [
                int(address.ip)
                for address in interface.addresses
                if Family.of(address.version) is self.family and not address.ip.is_link_local
            ]
            for interface in leaving
        ]
        if not self.routed or not usable or not all(usable):
            return 0, self.family.source.top
        return min(map(min, usable)), max(map(max, usable))


def _by_direction(cases: Callable[[Direction], Cases]) -> Cases:
    each = {direction: cases(direction) for direction in Direction}
    if each[Direction.FORWARD] == each[Direction.REVERSE]:
        return each[Direction.FORWARD]
    return merged(
        case._replace(matches=both(case.matches, ({Field.DIRECTION: one_of(direction)},)))
        for direction in Direction
        for case in each[direction]
    )


def _directed(matches: dict[Direction, tuple[Match, ...]]) -> tuple[Match, ...]:
    (case,) = _by_direction(lambda direction: (Case(matches[direction]),))
    return case.matches


def _by_vlan(side: Interfaces) -> list[tuple[tuple[Match, ...], list[Interface]]]:
    """All frames, by the interfaces that may receive them."""
    sharing: dict[int, list[Interface]] = {}
    for each in side:
        sharing.setdefault(each.vlan or 0, []).append(each)
    if len(sharing) == 1:
        return [(({},), list(side))]
    groups: list[tuple[Values, list[Interface]]] = [
        (one_of(n), each) for n, each in sharing.items()
    ]
    groups.append((complement(Field.VLAN, one_of(*sharing)), []))
    return [(_within(Field.VLAN, vlans), each) for vlans, each in groups]


def _within(field: Field, parts: Iterable[Range]) -> tuple[Match, ...]:
    values = ranges(parts)
    return ({},) if values == ((0, field.top),) else ({field: values},) if values else ()


def _named(pattern: str, interfaces: Iterable[Interface]) -> bool | None:
    """Whether the one of `interfaces` that is meant, whichever it is, has that name."""
    return _agreed(None if each.name is None else _fits(each.name, pattern) for each in interfaces)


def _agreed(answers: Iterable[bool | None]) -> bool | None:
    distinct = set(answers)
    return distinct.pop() if len(distinct) == 1 else None


def _fits(name: str, pattern: str) -> bool:
    return name.startswith(pattern[:-1]) if pattern.endswith("+") else name == pattern
