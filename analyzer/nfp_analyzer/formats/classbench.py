"""ClassBench filter sets, as a stateless list in which the first filter that fits decides.

The generator writes no actions, and its sets end in filters that cover every packet. Were all to
accept, the verdict would not depend on any of them. So filters without an action take turns.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from nfp_analyzer.behaviour import Accept, Behaviour, Drop, Rule, Table
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import PORT_PROTOCOLS, Family, Field, Protocol
from nfp_analyzer.literals import parse_network, parse_number
from nfp_analyzer.match import Match, Values, masked, one_of, overlap
from nfp_analyzer.source import read_text

MAX_FILTERS = 200_000

_ACCEPT, _DROP = Accept(), Drop()
_ACTIONS: dict[str, Accept | Drop] = {
    **dict.fromkeys(("accept", "permit", "allow", "pass"), _ACCEPT),
    **dict.fromkeys(("drop", "deny", "discard", "block"), _DROP),
}
_PORTS = r"([0-9]{1,5})\s*+:\s*+([0-9]{1,5})"
_FILTER = re.compile(
    rf"@\s*+(\S++)\s++(\S++)\s++{_PORTS}\s++{_PORTS}\s++(\w++/\w++)(?:\s++(\w++/\w++))?+(.*)"
)
_SHAPE = "@SOURCE DESTINATION LOW : HIGH LOW : HIGH PROTOCOL/MASK [FLAGS/MASK] [ACTION]"
_EVERY = {field: ((0, field.top),) for field in Field}
_FAMILIES = {family: (one_of(family), family.source, family.destination) for family in Family}


def read(paths: Sequence[Path]) -> Behaviour:
    rules: list[Rule] = []
    families: set[Family] = set()
    with_actions = False
    for path in paths:
        name = str(path)
        for number, line in enumerate(read_text(path).split("\n"), 1):
            if not (text := line.partition("#")[0].strip()):
                continue
            try:
                if len(rules) == MAX_FILTERS:
                    raise ValueError(f"more than the limit of {MAX_FILTERS:,} filters")
                family, matches, action = _filter(text)
                if rules and with_actions != bool(action):
                    raise ValueError("give every filter an action, or none")
            except ValueError as error:
                raise InputError(str(error), Origin(name, number)) from None
            with_actions = bool(action)
            families.add(family)
            action = action or (_DROP if len(rules) % 2 else _ACCEPT)
            rules.append(Rule(Origin(name, number), " ".join(text.split()), matches, action))
    if not rules:
        raise InputError("it holds no filter", Origin(str(paths[0])))
    policy = Rule(Origin(str(paths[0])), "no filter fits", ({},), _DROP)
    only = next(iter(families)) if len(families) == 1 else None
    table = Table("filters", only, "filters", {"filters": tuple(rules)}, policy)
    return Behaviour("classbench", "firewall", len(rules), frozenset(families), (table,))


def _filter(text: str) -> tuple[Family, tuple[Match, ...], Accept | Drop | None]:
    found = _FILTER.fullmatch(text)
    if not found:
        raise ValueError(f"not a filter: expected {_SHAPE}")
    family, sources = parse_network(found[1])
    other, destinations = parse_network(found[2])
    if other is not family:
        raise ValueError("the filter mixes IPv4 and IPv6")
    only, source, destination = _FAMILIES[family]
    addresses = {Field.FAMILY: only}
    if sources != _EVERY[source]:
        addresses[source] = sources
    if destinations != _EVERY[destination]:
        addresses[destination] = destinations
    transport = _transport(family, *found.group(3, 4, 5, 6, 7, 8))
    word = found[9].strip()
    if word and word.lower() not in _ACTIONS:
        raise ValueError(f"{word[:60]!r} is not an action: write accept or drop")
    return family, tuple(addresses | each for each in transport), _ACTIONS.get(word.lower())


@lru_cache(maxsize=8192)
def _transport(family: Family, *columns: str | None) -> tuple[dict[Field, Values], ...]:
    """The columns after the addresses. A packet without ports fits only the full ranges."""
    low, high, first, last, protocol, flags = (column or "0/0" for column in columns)
    match = {Field.TP_SRC: _ports(low, high), Field.TP_DST: _ports(first, last)}
    match = _narrowing(match)
    protocols = _masked(Field.NW_PROTO, *_value_and_mask(protocol, 0xFF))
    if match:
        protocols = overlap(protocols, one_of(*PORT_PROTOCOLS))
    value, mask = _value_and_mask(flags, 0xFFFF)
    variants: list[dict[Field, Values]] = [{Field.NW_PROTO: protocols}]
    if mask:
        variants = [
            {
                Field.NW_PROTO: overlap(protocols, one_of(Protocol.TCP)),
                Field.TCP_FLAGS: _masked(Field.TCP_FLAGS, value >> 8, mask >> 8),
            },
            {
                Field.NW_PROTO: overlap(protocols, one_of(family.icmp)),
                Field.ICMP_TYPE: _masked(Field.ICMP_TYPE, value >> 8, mask >> 8),
                Field.ICMP_CODE: _masked(Field.ICMP_CODE, value & 0xFF, mask & 0xFF),
            },
        ]
        if mask & 0xFF and variants[0][Field.NW_PROTO]:
            raise ValueError(f"TCP's flags are the first two digits of {flags}, not the last two")
    return tuple(_narrowing(match | each) for each in variants if each[Field.NW_PROTO])


_masked = lru_cache(maxsize=1024)(masked)


def _narrowing(match: dict[Field, Values]) -> dict[Field, Values]:
    return {field: values for field, values in match.items() if values != _EVERY[field]}


def _ports(low: str, high: str) -> Values:
    if not int(low) <= int(high) <= Field.TP_SRC.top:
        raise ValueError(f"{low} : {high} is not a range of ports")
    return ((int(low), int(high)),)


def _value_and_mask(text: str, top: int) -> tuple[int, int]:
    value, _, mask = text.partition("/")
    return parse_number(value, top), parse_number(mask, top)
