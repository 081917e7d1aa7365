"""Turns conditions on interfaces into directions, from what the chain file says of each side."""

from nfp_analyzer.fields import Direction, Family
from nfp_analyzer.formats.iptables.spec import Clause, spell
from nfp_analyzer.function import Interface, Mode, Sides
from nfp_analyzer.match import Range

Placed = dict[Direction, tuple[str, ...]]
"""The directions in which a rule can match, each with the conditions that stay unknown."""


def place(clauses: tuple[Clause, ...], hook: str, sides: Sides, mode: Mode) -> Placed:
    placed: Placed = {}
    for direction in Direction:
        unknown = []
        for clause in clauses:
            holds = _holds(clause, hook, direction, sides, mode)
            if holds is None:
                unknown.append(spell(clause))
            elif holds == clause[2]:
                break
        else:
            placed[direction] = tuple(unknown)
    return placed


def masquerade(family: Family, leaving: tuple[Interface, ...], mode: Mode) -> Range:
    """The span of the addresses from which MASQUERADE picks."""
    usable = [
        [
            int(address.ip)
            for address in interface.addresses
            if Family.of(address.version) is family and not address.ip.is_link_local
        ]
        for interface in leaving
    ]
    if mode is not Mode.ROUTED or not usable or not all(usable):
        return 0, family.source.top
    return min(map(min, usable)), max(map(max, usable))


def _holds(
    clause: Clause, hook: str, direction: Direction, sides: Sides, mode: Mode
) -> bool | None:
    """Whether the clause holds, its negation aside."""
    option, arguments, _ = clause
    inward = option in ("-i", "--physdev-in", "--physdev-is-in")
    side = sides.entering(direction) if inward else sides.leaving(direction)
    bridged = mode is not Mode.ROUTED
    names = {interface.name for interface in sides.ingress + sides.egress}
    only_the_bridge_is_named = len(names) == 1 and bool(sides.ingress and sides.egress)
    if option.startswith("--physdev"):
        if not bridged or (hook == "PREROUTING" and not inward):
            return None
        if not arguments:
            return True
        return None if only_the_bridge_is_named else _on_side(arguments[0], side)
    pattern = arguments[0]
    if pattern == "+":
        return True
    if pattern == "lo" or (hook == "PREROUTING" and not inward):
        return False
    if hook == "POSTROUTING" and inward:
        # Kernels since 5.5 still know the interface of entry here, and earlier ones do not.
        return False if not bridged and _on_side(pattern, side) is False else None
    if bridged and not only_the_bridge_is_named:
        return False if pattern in names else None
    return _on_side(pattern, side)


def _on_side(pattern: str, side: tuple[Interface, ...]) -> bool | None:
    answers = {None if each.name is None else _is_named(each.name, pattern) for each in side}
    return answers.pop() if len(answers) == 1 else None


def _is_named(name: str, pattern: str) -> bool:
    return name.startswith(pattern[:-1]) if pattern.endswith("+") else name == pattern
