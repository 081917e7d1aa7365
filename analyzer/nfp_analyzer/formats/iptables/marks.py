"""The packet mark: which bits rules set and test, and three that the reader keeps for itself.

A packet enters with no mark, so a bit that no rule sets is 0, and a test of it is settled at once.
That frees such bits to carry what the connection state has no room for.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nfp_analyzer.behaviour import Action, Count, Effect, SetMark
from nfp_analyzer.fields import WIDTH, Field
from nfp_analyzer.formats.iptables.cases import FAILS, HOLDS, Case, Cases
from nfp_analyzer.formats.iptables.conditions import mark_bits
from nfp_analyzer.formats.iptables.spec import Clause, Spec, spell
from nfp_analyzer.literals import parse_number

_ALL = Field.MARK.top


class Private(NamedTuple):
    untracked: int
    templated: int
    """A CT rule has met the packet, after which NOTRACK does nothing."""
    redirected: int
    """DNAT has changed the packet."""


def private_bits(actions: Iterable[Action]) -> Private:
    """The highest bits that no rule sets. If there are too few, tests of the others suffer."""
    used = _union(each.flip for each in actions if isinstance(each, SetMark))
    bits = [1 << shift for shift in reversed(range(WIDTH[Field.MARK]))]
    return Private(*sorted(bits, key=lambda bit: bool(bit & used))[:3])


def new_mark(spec: Spec) -> SetMark:
    match spec.target_options:
        case [("--set-xmark", [text], False)]:
            value, mask = mark_bits(text)
            return SetMark(mask, value)
        case [("--set-mark", [text], False)]:
            value, mask = mark_bits(text)
            return SetMark(mask | value, value)
        case [("--and-mark", [text], False)]:
            return SetMark(parse_number(text, _ALL) ^ _ALL, 0)
        case [("--or-mark", [text], False)]:
            return SetMark(parse_number(text, _ALL), parse_number(text, _ALL))
        case [("--xor-mark", [text], False)]:
            return SetMark(0, parse_number(text, _ALL))
    raise ValueError("MARK takes one of --set-xmark, --set-mark, --and-mark, --or-mark, --xor-mark")


def unknown_bits(spec: Spec) -> int:
    """The bits of the mark to which the rule gives a value that the files do not show."""
    options = {name: "".join(arguments) for name, arguments, _ in spec.target_options}
    if spec.target == "CONNMARK" and any("--restore-mark".startswith(name) for name in options):
        masks = [options.get(name, options.get("--mask")) for name in ("--nfmask", "--ctmask")]
        if any("shift" in name for name in options):
            return _ALL
        return _union(_ALL if each is None else parse_number(each, _ALL) for each in masks)
    from_socket = any("--restore-skmark" in each for each in spec.unknown)
    return _ALL if spec.target == "HMARK" or "--map-mark" in options or from_socket else 0


class Marks:
    """The marks of one family's forwarding path. `rules` names the table of each."""

    def __init__(self, rules: list[tuple[str, Spec, Action]], private: Private) -> None:
        tests = [(table, *each) for table, spec, _ in rules for each in _tests(spec)]
        flipped = _union(action.flip for _, _, action in rules if isinstance(action, SetMark))
        self.private = private
        self.tested = _union(mask for _, _, mask in tests)
        self.sought = _union(value or mask for _, value, mask in tests)
        self.tested_after_nat = _union(mask for table, _, mask in tests if table != "nat")
        self.carried = flipped & self.tested & ~_union(private)
        self.unknown = flipped & _union(private)
        """It grows from table to table."""

    def test(self, clause: Clause) -> Cases:
        (value, mask), negated = mark_bits(clause[1][0]), clause[2]
        known = mask & self.carried & ~self.unknown
        if value & ~(known | mask & self.unknown):
            return HOLDS if negated else FAILS
        doubt = (spell(clause),) if mask & self.unknown else ()
        equal = Case(marked=((value & known, known, True),) if known else (), unknown=doubt)
        if not negated:
            return (equal,)
        differs = Case(marked=((value & known, known, False),))
        return (differs,) * bool(known) + (equal,) * bool(doubt)

    def actions(self, action: SetMark, table: str) -> list[Action]:
        """A mark that no rule looks for is meant for routing or tc, which only the function has.

        So is one that NAT sets for a filter: the connection's later packets go without it.
        """
        changed = action.clear | action.flip
        for_rules = changed & self.tested and not action.flip & ~self.sought
        actions: list[Action] = []
        if not for_rules or (table == "nat" and changed & self.tested_after_nat):
            actions.append(Effect())
        if changed & self.carried:
            actions.append(SetMark(action.clear & self.carried, action.flip & self.carried))
        return actions or [Count()]


def _tests(spec: Spec) -> Iterator[tuple[int, int]]:
    for name, clauses in spec.deferred:
        if name == "mark":
            yield from (mark_bits(arguments[0]) for _, arguments, _ in clauses)


def _union(masks: Iterable[int]) -> int:
    bits = 0
    for mask in masks:
        bits |= mask
    return bits
