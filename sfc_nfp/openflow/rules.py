"""A function's flattened tables as flows in RULES, each rule at a priority of its own.

Rules are neither merged nor removed, since each one's flows count its hits.
"""

from dataclasses import replace
from functools import partial

from nfp_analyzer.behaviour import Count, Drop, Log, Police, SetMark, Translate
from nfp_analyzer.cover import mask_count
from nfp_analyzer.fields import Direction, Family, Field
from nfp_analyzer.flatten import Entry, FlatTable, Raise, Result, Undecided
from nfp_analyzer.match import Match
from nfp_analyzer.notation import joined
from nfp_analyzer.plan import Hop
from sfc_nfp.openflow import log, matches, policers, sets
from sfc_nfp.openflow.pipeline import (
    DNAT,
    HOP,
    PACKET_MARK,
    RETURNED,
    RULE_TABLE,
    SNAT,
    VERDICT,
    Counter,
    RuleId,
    Table,
    Verdict,
)
from sfc_nfp.openflow.site import Site, timed_flow

_TOP = 65_000
_COPYING = 0xFFFF
"""In RULE_TABLE, the flows that copy the fields which take no mask."""
_SETS = 1 << 16
"""In RULE_TABLE, times a shared set's number from 1, plus its table's: the set's members."""


def run(site: Site, *, early: bool, first: bool) -> str:
    """Actions that search the tables before routing, or those after it, until one does not accept.

    Only a connection's `first` packet meets the NAT tables.
    """
    actions = [RULE_TABLE.set(_COPYING), Table.RULES.go] if early and _copying(site) else []
    judging = first or any(not flat.table.translates for flat in site.offload.tables)
    if early and judging and site.hop.function.refreshed:
        # No rule matches a packet that is undecided.
        actions += [VERDICT.set(Verdict.UNDECIDED), Table.LEASE.go]
    for number, flat in enumerate(site.offload.tables):
        if flat.table.before_routing == early and (first or not flat.table.translates):
            fresh = _lower_flags(flat), sets.forget(flat.shared)
            actions += [RULE_TABLE.set(number), *fresh, Table.RULES.go]
    return joined(*actions)


def lease(chain: int, slot: int, seconds: int) -> str:
    """The flow without which the switch does not run the rules of a function with `refresh`."""
    return timed_flow(chain, slot, Table.LEASE, 1, seconds, actions=VERDICT.set(Verdict.ACCEPT))


def _copying(site: Site) -> list[tuple[int, str, str]]:
    tested = (entry.match for flat in site.offload.tables for entry in flat.entries)
    return matches.copying(tested, sorted(site.offload.families))


def _lower_flags(flat: FlatTable) -> str:
    return RETURNED.set(0) if any(entry.down for entry in flat.entries) else ""


def write(site: Site) -> None:
    """For both directions of the function."""
    for priority, kind, moves in _copying(site):
        key = joined(_hops(site, {}), RULE_TABLE.has(_COPYING), kind)
        site.add_keyless(Table.RULES, priority, key, moves)
    waypoints = policers.waypoints(site.offload)
    for number, flat in enumerate(site.offload.tables):
        searched = joined(RULE_TABLE.has(number), VERDICT.has(Verdict.ACCEPT))
        look_up = _write_sets(site, flat, number)
        for position, entry in enumerate(flat.entries):
            rest, in_sets = sets.split(flat.shared, entry.match)
            if in_sets:
                entry = replace(entry, match=rest)
                if look_up:
                    pending = joined(_hops(site, {}), searched, sets.PENDING)
                    site.add_keyless(Table.RULES, _TOP - position, pending, look_up)
                    look_up = ""
            down = RETURNED.has(0, entry.down) if entry.down else ""
            key = joined(_hops(site, entry.match), searched, down, in_sets)
            add = partial(_entry, site, _TOP - position)
            passed = waypoints.get((number, position))
            add(joined(key, passed.fails if passed else ""), entry, _actions(site, flat, entry))
            if passed and not policers.asks_a_module(entry):
                again = replace(entry, result=_quietly(entry.result))
                add(joined(key, passed.holds), again, _actions(site, flat, again), counts=False)


def _write_sets(site: Site, flat: FlatTable, table: int) -> str:
    """Returns the actions that look a packet up in them, and search the table again."""
    actions = [sets.BEGIN]
    for number, each in enumerate(flat.shared.sets):
        searched, found = (number + 1) * _SETS + table, sets.found(number)
        key = joined(_hops(site, {}), RULE_TABLE.has(searched))
        for member in sets.members(each):
            site.add_keyless(Table.RULES, 0, f"{key},{member}", found)
        actions += [RULE_TABLE.set(searched), Table.RULES.go]
    return joined(*actions, RULE_TABLE.set(table), Table.RULES.go)


def _quietly(result: Result) -> Result:
    """For a packet's second time through, when it has been logged and metered."""
    if isinstance(result, Raise) and not isinstance(result.doing, SetMark):
        return Raise(result.flag)
    return result


def flow_count(hop: Hop) -> int:
    """About how many flows `write` makes."""
    count = 0
    for flat in hop.offload.tables if hop.offload else ():
        count += sum(mask_count(*each) for each in flat.shared.sets)
        for entry in flat.entries:
            rest, _ = sets.split(flat.shared, entry.match)
            count += sum(1 for _ in matches.flows("", rest, "", _TOP, [""]))
    return count


def _hops(site: Site, match: Match) -> str:
    forward = site.id & ~1
    directions = (
        list(matches.each_value(match[Field.DIRECTION]))
        if Field.DIRECTION in match
        else list(Direction)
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
        case Raise(doing=Police(limit=limit, number=number)) if limit.module:
            return VERDICT.set(Verdict.POLICED + number)
        case Raise(flag=flag, doing=doing):
            return joined(_doing(site, entry, doing), RETURNED.set(flag, flag), Table.RULES.go)
        case Translate(source=source) as translation:
            number = site.translations[Family(flat.table.family or 0), translation]
            return (SNAT if source else DNAT).set(number)
    return ""


def _doing(site: Site, entry: Entry, action: Count | Log | SetMark | None) -> str:
    if isinstance(action, Police):
        return f"meter:{policers.meter_of(site, action)}"
    if isinstance(action, Log):
        return joined(Table.LOGGER.go, log.record(f"{entry.rule.origin} {action.prefix}"))
    if isinstance(action, SetMark) and action.clear:
        return PACKET_MARK.set(action.flip, action.clear)
    return ""


def _entry(
    site: Site, priority: int, key: str, entry: Entry, actions: str, *, counts: bool = True
) -> None:
    match, origin = entry.match, entry.rule.origin
    rule = RuleId(site.files[origin.file], origin.line)
    # A limit's rule matches only some of the packets that meet it.
    hit = counts and entry.result != Undecided() and not isinstance(entry.rule.action, Police)
    counted = rule if hit else Counter.NONE
    marks = [PACKET_MARK.has(value, mask) if mask else "" for value, mask in entry.marks]
    for text, action in matches.flows(key, match, actions, priority, marks):
        count = counted if action == actions else Counter.NONE
        site.add_keyless(Table.RULES, priority, text, action, count=count)
