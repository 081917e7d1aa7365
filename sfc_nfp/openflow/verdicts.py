"""Runs a function's rules on a packet in netfilter's order, and acts on the verdict."""

from nfp_analyzer.fields import State
from nfp_analyzer.notation import joined
from sfc_nfp.openflow import nat, router, rules
from sfc_nfp.openflow.pipeline import (
    MARK,
    NEXT_MAC,
    ORIGINAL_MAC,
    REPLY_MAC,
    STATE,
    VERDICT,
    Counter,
    Fact,
    Mark,
    Table,
    Verdict,
)
from sfc_nfp.openflow.site import Site

_ACCEPTED = VERDICT.has(Verdict.ACCEPT)
_DROPPED = VERDICT.has(Verdict.DROP)
_STATES = {
    "+new": State.NEW,
    "+est": State.ESTABLISHED,
    "-new-est+rel": State.RELATED,
    "+inv": State.INVALID,
}


def filters(site: Site) -> bool:
    return any(not flat.table.translates for flat in site.offload.tables)


def track(site: Site) -> str:
    """A pure NAT may translate at once. Filters must see a header that is only half translated."""
    at_once = site.translations and not filters(site)
    return f"ct(zone={site.zone},{'nat,' if at_once else ''}table={Table.TRACKED.value})"


def write_first(site: Site) -> None:
    """FIRST judges a connection's first packet, or any packet if the function keeps no state."""
    stateful = site.offload.stateful
    site.add(
        Table.FIRST,
        0,
        "",
        rules.run(site, early=True, first=True),
        Table.REWRITE.go if stateful else Table.LATE.go,
        Table.UNHELD.go * bool(site.offload.unheld),
        Table.PREVIOUS_HOP.go * (site.routed and stateful),
        Table.FIRST_VERDICT.go,
    )
    site.add(
        Table.LATE, 0, "", rules.run(site, early=False, first=True), Table.NEXT_HOP.go * site.routed
    )
    if site.offload.unheld:
        outcomes = {0: (VERDICT.set(Verdict.UNDECIDED), Counter.NONE), None: ("", Counter.NONE)}
        site.add_cover(Table.UNHELD, site.offload.unheld, outcomes, _ACCEPTED)

    verdict = Table.FIRST_VERDICT
    if site.routed:
        # It may be for the function itself, and then these rules were not the ones to ask.
        site.add(verdict, 30, Fact.NEXT_KNOWN.fails, Table.VISIT.go)
    site.add(verdict, 20, _DROPPED, count=Counter.DENIED)
    site.add(verdict, 10, _ACCEPTED, Table.COMMIT.go if stateful else Table.FORWARD.go)
    site.add(verdict, 0, "", Table.VISIT.go)
    if stateful:
        nat.write(site)

    counted = Counter.OFFLOADED if site.hop.offload else Counter.NONE
    leave = joined("ct_clear" * stateful, router.LEAVE * site.routed, Table.ONWARD.go)
    site.add(Table.FORWARD, 0, site.spelled([{}]), leave, count=counted)


def write_later(site: Site, owner: str, undecided: str = "") -> None:
    """The packets after the first, of the connections that fit `owner`.

    The function lacks their state, so one that the switch cannot judge is by default dropped.
    """
    early, late = (rules.run(site, early=each, first=False) for each in (True, False))
    late = joined(late, Table.NEXT_HOP.go * site.routed, Table.LATER_VERDICT.go)
    translate = f"ct(zone={site.zone},nat,table={{}})"
    for flags, state in _STATES.items():
        for reply in ("-rpl", "+rpl") if state in (State.ESTABLISHED, State.RELATED) else ("",):
            tracked = f"ct_state={flags}{reply}"
            remembered = REPLY_MAC if reply == "+rpl" else ORIGINAL_MAC
            begin = joined(STATE.set(state), f"move:{remembered}->{NEXT_MAC.mac}" * site.routed)
            site.add(Table.TRACKED, 40, joined(tracked, owner), begin, early, late)
            if state is State.INVALID:
                # Netfilter would let it leave untranslated, if the rules accept it.
                for mark in (Mark.SNAT, Mark.DNAT) if site.translations else ():
                    translated = joined(tracked, MARK.has(Mark.SWITCH | mark))
                    site.add(Table.TRACKED, 41, translated, count=Counter.UNJUDGED)
            elif site.translations and filters(site):
                # Netfilter rewrites a destination before routing, and a source after the filters.
                mark = Mark.SWITCH | (Mark.SNAT if reply == "+rpl" else Mark.DNAT)
                then = translate.format(Table.TRANSLATED.value)
                for each in site.spelled([{}]):
                    site.add(
                        Table.TRACKED, 41, joined(tracked, MARK.has(mark), each), begin, early, then
                    )

    verdict = Table.LATER_VERDICT
    if site.translations and filters(site):
        site.add(Table.TRANSLATED, 0, "", late)
        for mark in (Mark.SNAT, Mark.DNAT):
            pending = joined(_ACCEPTED, MARK.has(mark, mark), "ct_state=-snat-dnat")
            for each in site.spelled([{}]):
                site.add(verdict, 30, joined(pending, each), translate.format(Table.FORWARD.value))
    site.add(verdict, 20, _DROPPED, count=Counter.DENIED)
    site.add(verdict, 10, _ACCEPTED, Table.FORWARD.go)
    site.add(verdict, 0, "", undecided, count=Counter.UNJUDGED)
