"""One match as few flows: a product of its fields' alternatives, or a conjunction if that is less.

OpenFlow matches some fields whole or not at all, so that `! -p tcp` would take 255 flows. Those
fields are copied into a register, which takes any mask.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import product
from math import prod

from nfp_analyzer.cover import masks
from nfp_analyzer.fields import TRANSPORT_FIELDS, Family, Field
from nfp_analyzer.match import Match, Values
from nfp_analyzer.notation import joined, protocol_text, terms
from sfc_nfp.openflow.pipeline import STATE, Register

COPIES = Register("xreg7")
_SHIFTS = {
    Field.NW_PROTO: 0,
    Field.NW_TTL: 8,
    Field.NW_TOS: 16,
    Field.ICMP_TYPE: 24,
    Field.ICMP_CODE: 32,
}
_Copied = tuple[int, int]
"""A value of COPIES, and its mask."""


def each_value(values: Values) -> Iterator[int]:
    return (value for low, high in values for value in range(low, high + 1))


@lru_cache(maxsize=1 << 14)
def _alternatives(field: Field, values: Values) -> tuple[list[str], list[_Copied]]:
    """As terms of the field itself, or else as masks of its copy."""
    masked = masks(field, values)
    if field is Field.CT_STATE:
        return [STATE.has(bits.value, bits.mask) for bits in masked], []
    spelled = [term for bits in masked for term in terms(bits)]
    if field in _SHIFTS and len(masked) < len(spelled):
        return [], [(bits.value << _SHIFTS[field], bits.mask << _SHIFTS[field]) for bits in masked]
    return spelled, []


def _choices(match: Match, skipped: Iterable[Field]) -> list[list[str]]:
    found = [_alternatives(f, values) for f, values in match.items() if f not in skipped]
    choices = [spelled for spelled, _ in found if spelled]
    if len(choices) < len(found):
        # A flow can name the register only once.
        copies = product(*(copied for _, copied in found if copied))
        choices.append([COPIES.has(*map(sum, zip(*each, strict=True))) for each in copies])
    return choices


def copying(matches: Iterable[Match], families: Iterable[Family]) -> list[tuple[int, str, str]]:
    """The priority, match and actions of the flows that make the copies which `matches` need."""
    needed = {
        field
        for match in matches
        for field in _SHIFTS.keys() & match.keys()
        if _alternatives(field, match[field])[1]
    }
    flows = []
    for family in families if needed else ():
        icmp = "icmp" if family is Family.IPV4 else "icmpv6"
        moves = {
            Field.NW_PROTO: _move("nw_proto", 0, 8),
            Field.NW_TTL: _move("nw_ttl", 8, 8),
            Field.NW_TOS: joined(_move("nw_ecn", 16, 2), _move("ip_dscp", 18, 6)),
            Field.ICMP_TYPE: _move(f"{icmp}_type", 24, 8),
            Field.ICMP_CODE: _move(f"{icmp}_code", 32, 8),
        }
        for priority, fields in enumerate((needed - TRANSPORT_FIELDS, needed)):
            if fields and not (priority and needed.isdisjoint(TRANSPORT_FIELDS)):
                kind = protocol_text(family, family.icmp if priority else None)
                flows.append((priority, kind, joined(*(moves[f] for f in moves if f in fields))))
    return flows


def _move(source: str, shift: int, width: int) -> str:
    return f"move:{source}[]->{COPIES.name}[{shift}..{shift + width - 1}]"


def flows(
    key: str, match: Match, actions: str, number: int, *more: list[str]
) -> Iterator[tuple[str, str]]:
    """Matches and actions, all for one priority. `key` must cover the direction.

    `number` names the conjunction, if there is one. A packet must also fit one of each of `more`.
    """
    skipped = [Field.DIRECTION, Field.FAMILY]
    protocols: Iterable[int | None] = [None]
    if not TRANSPORT_FIELDS.isdisjoint(match):
        protocols = each_value(match[Field.NW_PROTO])
        skipped.append(Field.NW_PROTO)
    families = each_value(match.get(Field.FAMILY, ((0, 1),)))
    choices = [*_choices(match, skipped), *more]
    fixed = joined(*(each[0] for each in choices if len(each) == 1))
    choices = [each for each in choices if len(each) > 1]
    conjunctive = prod(map(len, choices)) > sum(map(len, choices)) + 1
    for family, protocol in product(families, protocols):
        head = joined(key, protocol_text(Family(family), protocol), fixed)
        if not conjunctive:
            yield from ((joined(head, *chosen), actions) for chosen in product(*choices))
            continue
        for clause, alternatives in enumerate(choices, 1):
            part = f"conjunction({number},{clause}/{len(choices)})"
            yield from ((joined(head, each), part) for each in alternatives)
        yield joined(head, f"conj_id={number}"), actions
