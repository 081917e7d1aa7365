"""Runs a function's rules on a packet in netfilter's order, and acts on the verdict."""

from nfp_analyzer.fields import State
from nfp_analyzer.notation import joined
from sfc_nfp.openflow import nat, rules
from sfc_nfp.openflow.pipeline import (
    FACTS,
    MARK,
    NEXT,
    ORIGINAL_NEIGHBOUR,
    REPLY_NEIGHBOUR,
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
    return site.ct("nat" if site.translations and not filters(site) else "", then=Table.TRACKED)


def write_first(site: Site) -> None:
    """FIRST judges a connection's first packet, or any packet if the function keeps no state."""
    stateful, unheld = site.offload.stateful, site.offload.unheld[site.hop.direction]
    judge = joined(
        rules.run(site, early=True, first=True), (Table.REWRITE if stateful else Table.LATE).go
    )
    site.add(
        Table.FIRST,
        0,
        "",
        judge if site.offload.opens else VERDICT.set(Verdict.UNDECIDED),
        Table.UNHELD.go * bool(unheld),
        Table.PREVIOUS_HOP.go * (site.routed and stateful),
        Table.FIRST_VERDICT.go,
    )
    late = rules.run(site, early=False, first=True)
    site.add(Table.LATE, 0, "", late, Table.NEXT_HOP.go * site.routed)
    if unheld:
        outcomes = {0: (Fact.UNHELD.note, Counter.NONE), None: ("", Counter.NONE)}
        site.add_cover(Table.UNHELD, unheld, outcomes)

    # A packet with no known next hop may be for the function itself, under other rules.
    routed = Fact.NEXT_KNOWN if site.routed else Fact(0)
    known = routed | (Fact.PREVIOUS_KNOWN if site.routed and stateful else Fact(0))
    verdict = Table.FIRST_VERDICT
    site.add(verdict, 30, joined(_DROPPED, routed.holds if routed else ""), count=Counter.DENIED)
    held = joined(_ACCEPTED, FACTS.has(known, known | Fact.UNHELD))
    site.add(verdict, 30, held, (Table.COMMIT if stateful else Table.FORWARD).go)
    site.add(verdict, 0, "", Table.VISIT.go)
    if stateful:
        nat.write(site)

    counted = Counter.OFFLOADED if site.hop.offload else Counter.NONE
    leave = joined("ct_clear" * stateful, (Table.TAG if site.routed else Table.ONWARD).go)
    site.add(Table.FORWARD, 0, "", leave, count=counted)
    if site.offload.shortcut:
        carried = MARK.has(Mark.SHORTCUT, Mark.SHORTCUT)
        site.add(Table.FORWARD, 10, carried, leave, count=Counter.SHORTCUT)


def write_later(site: Site, owner: str, undecided: str = "") -> None:
    """The packets after the first, of the connections that fit `owner`.

    The function lacks their state, so one that the switch cannot judge is by default dropped.
    """
    early, late = (rules.run(site, early=each, first=False) for each in (True, False))
    late = joined(late, Table.NEXT_HOP.go * site.routed, Table.LATER_VERDICT.go)
    for flags, state in _STATES.items():
        for reply in ("-rpl", "+rpl") if state in (State.ESTABLISHED, State.RELATED) else ("",):
            tracked = f"ct_state={flags}{reply}"
            remembered = REPLY_NEIGHBOUR if reply == "+rpl" else ORIGINAL_NEIGHBOUR
            begin = joined(STATE.set(state), f"move:{remembered}->{NEXT.name}[]" * site.routed)
            site.add(Table.TRACKED, 40, joined(tracked, owner), begin, early, late)
            if state is State.INVALID:
                # Netfilter would let it leave untranslated, if the rules accept it.
                for mark in (Mark.SNAT, Mark.DNAT) if site.translations else ():
                    translated = joined(tracked, MARK.has(Mark.SWITCH | mark))
                    site.add(Table.TRACKED, 41, translated, count=Counter.UNJUDGED)
            elif site.translations and filters(site):
                # Netfilter rewrites a destination before routing, and a source after the filters.
                mark = Mark.SWITCH | (Mark.SNAT if reply == "+rpl" else Mark.DNAT)
                then = site.ct("nat", then=Table.TRANSLATED)
                site.add(
                    Table.TRACKED, 41, site.with_ip(tracked, MARK.has(mark)), begin, early, then
                )

    verdict = Table.LATER_VERDICT
    if site.translations and filters(site):
        site.add(Table.TRANSLATED, 0, "", late)
        for mark in (Mark.SNAT, Mark.DNAT):
            pending = site.with_ip(_ACCEPTED, MARK.has(mark, mark), "ct_state=-snat-dnat")
            site.add(verdict, 30, pending, site.ct("nat", then=Table.FORWARD))
    site.add(verdict, 20, _DROPPED, count=Counter.DENIED)
    site.add(verdict, 10, _ACCEPTED, Table.FORWARD.go)
    site.add(verdict, 0, "", undecided, count=Counter.UNJUDGED)
