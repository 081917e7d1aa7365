"""A function's flattened tables as flows in RULES, each rule at a priority of its own."""

from collections.abc import Iterable
from itertools import product
from math import prod

from nfp_analyzer.behaviour import Count, Drop, Log, SetMark, Translate
from nfp_analyzer.cover import masks
from nfp_analyzer.fields import WIDTH, Direction, Family, Field
from nfp_analyzer.flatten import Entry, FlatTable, Raise, Undecided
from nfp_analyzer.match import Match, Values
from nfp_analyzer.notation import joined, protocol_text, terms
from sfc_nfp.openflow import log
from sfc_nfp.openflow.pipeline import (
    DNAT,
    HOP,
    PACKET_MARK,
    RETURNED,
    RULE_TABLE,
    SNAT,
    STATE,
    VERDICT,
    Counter,
    RuleId,
    Table,
    Verdict,
)
from sfc_nfp.openflow.site import Site

_TOP = 65_000
_PAST_THE_PROTOCOL = {
    Field.TP_SRC,
    Field.TP_DST,
    Field.TCP_FLAGS,
    Field.ICMP_TYPE,
    Field.ICMP_CODE,
}


def run(site: Site, *, early: bool, first: bool) -> str:
    """Actions that search the tables before routing, or those after it, until one does not accept.

    Only a connection's `first` packet meets the NAT tables.
    """
    actions = []
    for number, flat in enumerate(site.offload.tables):
        if flat.table.before_routing == early and (first or not flat.table.translates):
            actions += [RULE_TABLE.set(number), _lower_flags(flat), Table.RULES.go]
    return joined(*actions)


def _lower_flags(flat: FlatTable) -> str:
    return RETURNED.set(0) if any(entry.down for entry in flat.entries) else ""


def write(site: Site) -> None:
    """For both directions of the function."""
    for number, flat in enumerate(site.offload.tables):
        searched = joined(RULE_TABLE.has(number), VERDICT.has(Verdict.ACCEPT))
        for position, entry in enumerate(flat.entries):
            down = RETURNED.has(0, entry.down) if entry.down else ""
            key = joined(_hops(site, entry.match), searched, down)
            _entry(site, _TOP - position, key, entry, _actions(site, flat, entry))


def _each(values: Values) -> Iterable[int]:
    return (value for low, high in values for value in range(low, high + 1))


def _hops(site: Site, match: Match) -> str:
    forward = site.id & ~1
    directions = (
        list(_each(match[Field.DIRECTION])) if Field.DIRECTION in match else list(Direction)
    )
    return (
        HOP.has(forward | directions[0]) if len(directions) == 1 else HOP.has(forward, 0xFFFFFFFE)
    )


def _actions(site: Site, flat: FlatTable, entry: Entry) -> str:
    match entry.result:
        case Drop():
            return VERDICT.set(Verdict.DROP)
        case Undecided():
            return VERDICT.set(Verdict.UNDECIDED)
        case Raise(flag=flag, doing=doing):
            return joined(_doing(entry, doing), RETURNED.set(flag, flag), Table.RULES.go)
        case Translate(source=source) as translation:
            number = site.translations[Family(flat.table.family or 0), translation]
            return (SNAT if source else DNAT).set(number)
    return ""


def _doing(entry: Entry, action: Count | Log | SetMark | None) -> str:
    if isinstance(action, Log):
        return joined(Table.LOGGER.go, log.record(f"{entry.rule.origin} {action.prefix}"))
    if isinstance(action, SetMark) and action.clear:
        return PACKET_MARK.set(action.flip, action.clear)
    return ""


def _alternatives(field: Field, values: Values) -> list[str]:
    if field is Field.CT_STATE:
        whole = (1 << WIDTH[field]) - 1
        return [STATE.has(bits.value, bits.mask & whole) for bits in masks(field, values)]
    return [term for bits in masks(field, values) for term in terms(bits)]


def _entry(site: Site, priority: int, key: str, entry: Entry, actions: str) -> None:
    match, origin = entry.match, entry.rule.origin
    rule = RuleId(site.files[origin.file], origin.line)
    counted = Counter.NONE if entry.result == Undecided() else rule
    fields = {f: values for f, values in match.items() if f not in (Field.DIRECTION, Field.FAMILY)}
    protocols: list[int | None] = [None]
    if not _PAST_THE_PROTOCOL.isdisjoint(fields):
        protocols = list(_each(fields.pop(Field.NW_PROTO)))
    families = map(Family, _each(match[Field.FAMILY])) if Field.FAMILY in match else iter(Family)
    choices = [_alternatives(field, values) for field, values in fields.items()]
    choices.append([PACKET_MARK.has(value, mask) if mask else "" for value, mask in entry.marks])
    fixed = joined(*(each[0] for each in choices if len(each) == 1))
    choices = [each for each in choices if len(each) > 1]
    conjunctive = prod(map(len, choices)) > sum(map(len, choices)) + 1
    for family, protocol in product(families, protocols):
        head = joined(key, protocol_text(family, protocol), fixed)
        if not conjunctive:
            for chosen in product(*choices):
                site.add_keyless(
                    Table.RULES, priority, joined(head, *chosen), actions, count=counted
                )
            continue
        for clause, alternatives in enumerate(choices, 1):
            part = f"conjunction({priority},{clause}/{len(choices)})"
            for each in alternatives:
                site.add_keyless(Table.RULES, priority, joined(head, each), part)
        site.add_keyless(
            Table.RULES, priority, joined(head, f"conj_id={priority}"), actions, count=counted
        )
