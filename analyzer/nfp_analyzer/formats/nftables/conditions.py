"""Matches and lookups: operators, sets, concatenations and maps, over what `Keys` knows."""

from collections.abc import Collection, Sequence
from itertools import combinations

from nfp_analyzer.behaviour import Idle
from nfp_analyzer.formats.iptables.cases import (
    FAILS,
    HOLDS,
    Cases,
    conjoin,
    merged,
)
from nfp_analyzer.formats.nftables.keys import Keys, type_of
from nfp_analyzer.formats.nftables.place import doubtful
from nfp_analyzer.formats.nftables.ruleset import Table
from nfp_analyzer.formats.nftables.tree import (
    CATCH_ALL,
    Binary,
    Compare,
    Concat,
    Element,
    Elements,
    Expression,
    Key,
    Lookup,
    Named,
    Word,
)
from nfp_analyzer.formats.nftables.values import UnsettledError
from nfp_analyzer.match import both
from nfp_analyzer.partition import TooIntricateError

MAX_SUBTRACTED = 256
"""Concatenations whose complement is worked out. The work grows with their square."""
_MAX_REMAINDER = 4096


class Conditions:
    def __init__(self, table: Table, changing: Collection[str]) -> None:
        """`changing` names the table's sets that its rules add to or delete from."""
        self.table, self.changing = table, changing

    def compare(self, keys: Keys, compare: Compare) -> Cases:
        left, operator, right = compare.left, compare.operator, compare.right
        text, negated = str(compare), operator == "!="
        if (found := keys.place.looked_up(compare)) is not None:
            return found
        if isinstance(right, Elements | Named):
            if operator not in ("", "==", "!="):
                raise ValueError(f"a set cannot be compared with {operator}")
            elements = self.elements(right)
            if self.is_volatile(right):
                name = f"{self.table.name} {right}"
                idle = Idle() if elements else Idle(negated, checks=((name, 1),))
                return _unknown(keys, left, text, idle)
            if isinstance(right, Elements) and any(each.value for each in elements):
                return _unknown(keys, left, text)
            return self._among(keys, left, [each.key for each in elements], negated, text)
        kind = type_of(left)
        single = not (isinstance(right, Binary) and right.operator in ("-", "/"))
        if kind and kind.bitmask and single and isinstance(left, Key) and operator in ("", "!"):
            return keys.among(Binary("&", left, right), [Word("0")], not operator, text)
        if operator in ("", "==", "!="):
            return self._among(keys, left, [right], negated, text)
        if not kind or operator == "!":
            return _unknown(keys, left, text)
        try:
            limit = kind.number(right)
        except UnsettledError:
            return _unknown(keys, left, text)
        above = operator in (">", "<=")
        values = ((0, limit),) if above else ((limit, kind.top),)
        return keys.within(left, values, operator in (">", "<"), text)

    def lookup(self, keys: Keys, lookup: Lookup) -> dict[Expression | None, Cases]:
        """When each value is found. None stands for one that the files do not give."""
        text = str(lookup)
        if self.is_volatile(lookup.source):
            return {None: _unknown(keys, lookup.key, text)}
        groups: dict[Expression, list[Expression]] = {}
        otherwise = None
        for element in self.elements(lookup.source):
            if element.value is None:
                raise ValueError(f"the element {str(element)[:60]} of a map has no value")
            if element.key == CATCH_ALL:
                otherwise = element.value
            else:
                groups.setdefault(element.value, []).append(element.key)
        found: dict[Expression | None, Cases] = {
            value: self._among(keys, lookup.key, group, False, text)
            for value, group in groups.items()
        }
        listed = [key for group in groups.values() for key in group]
        if len(groups) > 1 and any(map(_has_intervals, listed)):
            found = _doubt_overlaps(found, text)
        if otherwise is not None:
            rest = self._among(keys, lookup.key, listed, True, text)
            found[otherwise] = merged(found.get(otherwise, FAILS) + rest)
        return found

    def elements(self, source: Expression) -> Sequence[Element]:
        if isinstance(source, Named):
            return self.table.set(source.name).elements
        if not isinstance(source, Elements):
            raise ValueError(f"{str(source)[:60]} is not a set or a map")
        return source.items

    def is_volatile(self, source: Expression) -> bool:
        if isinstance(source, Named) and (
            source.name in self.changing or self.table.set(source.name).volatile
        ):
            return True
        return any(each.volatile for each in self.elements(source))

    def _among(
        self, keys: Keys, subject: Expression, values: list[Expression], negated: bool, text: str
    ) -> Cases:
        if CATCH_ALL in values:
            values, negated = [], not negated
        parts = _parts(subject)
        present = HOLDS
        for part in parts if len(parts) > 1 or not values else ():
            present = conjoin(present, keys.among(part, [], True, text))
        if not values:
            return present if negated else FAILS
        if len(parts) == 1:
            return keys.among(subject, values, negated, text)
        rows = [_parts(value) for value in values]
        for value, row in zip(values, rows, strict=True):
            if len(row) != len(parts):
                raise ValueError(f"{str(value)[:60]} does not have the parts of {subject}")
        # Rows that differ only in their last part make one match.
        tails: dict[tuple[Expression, ...], list[Expression]] = {}
        for row in rows:
            tails.setdefault(row[:-1], []).append(row[-1])
        boxes = [[*([each] for each in head), last] for head, last in tails.items()]
        if not negated:
            return merged(case for box in boxes for case in _inside(keys, parts, box, text))
        try:
            for box in boxes:
                present = conjoin(present, _outside(keys, parts, box, text))
                if (
                    len(boxes) > MAX_SUBTRACTED
                    or sum(len(case.matches) for case in present) > _MAX_REMAINDER
                ):
                    raise TooIntricateError
        except TooIntricateError:
            return _unknown(keys, subject, text)
        return present


def _parts(value: Expression) -> tuple[Expression, ...]:
    return value.parts if isinstance(value, Concat) else (value,)


def _unknown(keys: Keys, subject: Expression, text: str, idle: Idle | None = None) -> Cases:
    cases = HOLDS
    for part in _parts(subject):
        cases = conjoin(cases, keys.unknown(part, text, idle))
    return cases


def _inside(
    keys: Keys, parts: Sequence[Expression], box: list[list[Expression]], text: str
) -> Cases:
    cases = HOLDS
    for part, values in zip(parts, box, strict=False):
        cases = conjoin(cases, keys.among(part, values, False, text))
    return cases


def _outside(
    keys: Keys, parts: Sequence[Expression], box: list[list[Expression]], text: str
) -> Cases:
    """By the first part that is outside, so that no two cases overlap."""
    return merged(
        case
        for index, part in enumerate(parts)
        for case in conjoin(
            _inside(keys, parts, box[:index], text), keys.among(part, box[index], True, text)
        )
    )


def _has_intervals(key: Expression) -> bool:
    return isinstance(key, Concat) and any(
        isinstance(part, Binary) or str(part).endswith("*") for part in key.parts
    )


def _doubt_overlaps(
    found: dict[Expression | None, Cases], text: str
) -> dict[Expression | None, Cases]:
    """The kernel lets concatenated intervals overlap, and then goes by their age."""
    matches = {value: [m for case in cases for m in case.matches] for value, cases in found.items()}
    doubted = set(found)
    if sum(map(len, matches.values())) <= 2 * MAX_SUBTRACTED:
        pairs = combinations(found, 2)
        doubted = {each for a, b in pairs if both(matches[a], matches[b]) for each in (a, b)}
    doubt = doubtful(text)
    return {v: conjoin(cases, doubt) if v in doubted else cases for v, cases in found.items()}
