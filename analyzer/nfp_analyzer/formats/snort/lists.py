"""The address and port fields of a rule's header, with their variables. Raises ValueError.

The engines differ on a negation inside a nested list: Snort pools all that is negated and takes it
from the rest, while Suricata works from the inside out. And to Snort alone, the opposite of an IPv4
network holds all of IPv6. So a field has the values that either matches, and those that both do.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from nfp_analyzer.fields import Family, Field
from nfp_analyzer.literals import parse_address, parse_network
from nfp_analyzer.match import Values, overlap, ranges

MAX_NESTING = 32

_IPV6_START = Field.NW_SRC.top + 1
"""Addresses of both families lie on one line, IPv4 first."""

_TOKEN = re.compile(r"[][!]|[^][!,\s]+")
_VARIABLE = re.compile(r"\$(?:(\w+)|\((\w+)\))")


class Selection(NamedTuple):
    values: Values
    agreed: Values
    unknown: tuple[str, ...] = ()


class _List(NamedTuple):
    nested: Values
    """Suricata's reading."""
    included: Values
    excluded: Values
    undefined: frozenset[str] = frozenset()


class Lists:
    """Reads fields of one kind, under one set of variables."""

    def __init__(
        self, families: Values, item: Callable[[str], Values], variables: Mapping[str, str]
    ) -> None:
        self._top = families[-1][1]
        self.every: Values = ((0, self._top),)
        self._families, self._item, self._variables = families, item, variables
        self._expanded: dict[str, _List] = {}

    def select(self, text: str) -> Selection:
        found = self._text(text, ())
        if found.undefined:
            names = sorted(found.undefined)
            return Selection(self.every, (), tuple(f"${name} is not defined" for name in names))
        pooled = self._without(found.included or self.every, found.excluded)
        if not pooled and not found.nested:
            if "$" in text:
                # The stock files say `any`, and the engine's command line then narrows it.
                return Selection(self.every, (), (f"{text[:60]} excludes everything",))
            raise ValueError(f"{text[:60]} excludes everything")
        named = ranges(found.included + found.excluded)
        families = ranges(each for each in self._families if overlap((each,), named))
        agreed = overlap(overlap(pooled, found.nested), families)
        return Selection(ranges(pooled + found.nested), agreed)

    def _without(self, values: Values, removed: Values) -> Values:
        gaps = zip(
            (-1, *(high for _, high in removed)), (*removed, (self._top + 1, 0)), strict=True
        )
        rest = tuple((end + 1, low - 1) for end, (low, _) in gaps if end + 1 < low)
        return overlap(values, rest)

    def _text(self, text: str, path: tuple[str, ...]) -> _List:
        tokens = iter([*_TOKEN.findall(text), "]"])
        found = self._list(tokens, path)
        if next(tokens, None):
            raise ValueError(f"{text[:60]} has a ']' too many")
        return found

    def _list(self, tokens: Iterator[str], path: tuple[str, ...]) -> _List:
        """Reads up to the closing bracket. `path` has the variables and brackets around it."""
        if len(path) > MAX_NESTING:
            raise ValueError(f"lists and variables nest deeper than the limit of {MAX_NESTING}")
        plain: list[_List] = []
        negated: list[_List] = []
        negate = False
        for token in tokens:
            if token == "]":
                break
            if token != "!":
                (negated if negate else plain).append(self._member(token, tokens, path))
            negate = token == "!" and not negate
        else:
            raise ValueError("a '[' is not closed")
        if negate or not (plain or negated):
            raise ValueError("a list is empty, or ends in '!'")
        kept = _union([each.nested for each in plain]) if plain else self.every
        return _List(
            self._without(kept, _union([each.nested for each in negated])),
            _union([each.included for each in plain] + [each.excluded for each in negated]),
            _union([each.excluded for each in plain] + [each.included for each in negated]),
            frozenset().union(*(each.undefined for each in plain + negated)),
        )

    def _member(self, token: str, tokens: Iterator[str], path: tuple[str, ...]) -> _List:
        if token == "[":
            return self._list(tokens, (*path, token))
        if variable := _VARIABLE.fullmatch(token):
            return self._variable(variable[1] or variable[2], path)
        values = self.every if token.lower() == "any" else self._item(token)
        # To Snort an address of zeros is any address, of either family.
        zeros = token.partition("/")[0] in ("0.0.0.0", "::")
        return _List(values, self.every if zeros else values, ())

    def _variable(self, name: str, path: tuple[str, ...]) -> _List:
        if name in path:
            raise ValueError(f"${name} is defined by itself")
        if name not in self._variables:
            return _List((), (), (), frozenset({name}))
        if name not in self._expanded:
            try:
                self._expanded[name] = self._text(self._variables[name], (*path, name))
            except ValueError as error:
                raise ValueError(error if path else f"in ${name}: {error}") from None
        return self._expanded[name]


def _union(parts: list[Values]) -> Values:
    return ranges(part for values in parts for part in values)


def address_lists(variables: Mapping[str, str]) -> Lists:
    families = ((0, _IPV6_START - 1), (_IPV6_START, _IPV6_START + Field.IPV6_SRC.top))
    return Lists(families, _addresses, variables)


def port_lists(variables: Mapping[str, str]) -> Lists:
    return Lists(((0, Field.TP_SRC.top),), _ports, variables)


def of_family(addresses: Values, family: Family) -> Values:
    start = 0 if family is Family.IPV4 else _IPV6_START
    own = overlap(addresses, ((start, start + family.source.top),))
    return tuple((low - start, high - start) for low, high in own)


def _addresses(text: str) -> Values:
    first, dash, last = text.partition("-")
    family, values = parse_network(first)
    if dash:
        last_family, high = parse_address(last)
        if last_family is not family or high < values[0][0]:
            raise ValueError(f"{text!r} is not a range of addresses")
        values = ((values[0][0], high),)
    start = 0 if family is Family.IPV4 else _IPV6_START
    return tuple((low + start, high + start) for low, high in values)


def _ports(text: str) -> Values:
    if re.fullmatch(r"[0-9]{1,5}(:[0-9]{0,5})?|:[0-9]{1,5}", text):
        first, colon, last = text.partition(":")
        low, high = int(first or 0), int((last or 65535) if colon else first)
        if low <= high <= 65535:
            return ((low, high),)
    raise ValueError(f"{text[:60]!r} is not a port or a range of ports")
