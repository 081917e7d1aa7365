"""Who has each connection of a stateful function: the switch, or the real function.

A connection's mark says which. The switch takes only TCP connections that open with a SYN, and UDP.
It notes those of the function as their packets leave it, so one that the function drops leaves no
trace. For the shortcut it must know that a packet left as it came: it notes a first packet in a
zone of its own, and takes the connection if that very packet comes out.
"""

from nfp_analyzer import traffic
from nfp_analyzer.fields import Family, Field, Protocol, State
from nfp_analyzer.match import one_of
from nfp_analyzer.notation import UNTAGGED, joined, protocol_text, spell_matches
from nfp_analyzer.routing import leaving
from sfc_nfp.openflow import nat, rules, verdicts
from sfc_nfp.openflow.pipeline import (
    FACTS,
    MARK,
    PACKET_MARK,
    STATE,
    VERDICT,
    Counter,
    Fact,
    Mark,
    Table,
    Verdict,
)
from sfc_nfp.openflow.site import Site, timed_flow

AWAITED_SECONDS = 2
HALF_OPEN = "tcp_timeout_syn_sent"
_GIVEN_OUT = 3
"""A mark in the zone of first packets. The shortcut's are 1 and 2."""
HELD = MARK.has(Mark.SWITCH, Mark.SWITCH)
SOURCE_TRANSLATED = MARK.has(Mark.SNAT, Mark.SNAT)
_UNSEEN = joined("ct_state=+new", MARK.has(0))
_UNTRANSLATED = MARK.has(Mark.SWITCH, Mark.SWITCH | Mark.SNAT | Mark.DNAT)
_TCP = {Field.FAMILY: one_of(Family.IPV4), Field.NW_PROTO: one_of(Protocol.TCP)}
_ONWARD = joined("ct_clear", Table.ONWARD.go)


def write(site: Site) -> None:
    _entering(site)
    _leaving(site)
    if site.offload.notes_openings:
        site.add(Table.AWAITED, 0, "", "ct_clear", Table.UNKNOWN.go)
    if site.offload.shortcut:
        _shortcut(site)
    if site.offload.draining and not (site.translations or site.hop.function.logs):
        _hand_back(site)
    if site.translations:
        _collisions(site)
        _half_open(site)
    else:
        site.add(Table.UNKNOWN, 0, site.with_ip(), nat.commit(site, Mark.FUNCTION), _ONWARD)


def _entering(site: Site) -> None:
    visit = Table.VISIT.go
    hand_over = joined(nat.commit(site, Mark.FUNCTION), visit)
    opening = [joined(_UNSEEN, each) for each in site.spelled(traffic.OPENING)]
    site.add(Table.TRACKED, 20, opening, Table.FIRST.go)
    site.add(Table.TRACKED, 10, MARK.has(Mark.REFUSED), count=Counter.UNJUDGED)
    site.add(Table.TRACKED, 0, "", visit)
    if site.translations and verdicts.filters(site):
        evaded = site.with_ip(MARK.has(Mark.FUNCTION | Mark.SNAT))
        site.add(Table.TRACKED, 10, evaded, site.ct("nat"), visit)
    if not site.translations:
        # An update has taken the rule away that translated it.
        gone = (MARK.has(Mark.SWITCH | each) for each in (Mark.SNAT, Mark.DNAT))
        site.add(Table.TRACKED, 50, gone, count=Counter.UNJUDGED)
    # Until there is a reply, the function has all the state that it needs.
    site.add(Table.LATER_VERDICT, 5, joined("ct_state=+new", _UNTRANSLATED), visit)
    # An update has added a rule that only the function can run. Netfilter picks the connection up.
    site.add(Table.LATER_VERDICT, 5, site.with_ip("ct_state=+est", _UNTRANSLATED), hand_over)

    # These will not be recognised as they leave: fragments are not tracked, and a NAT changes the
    # rest. Yet the switch must not take their next packet, once it knows the next hop.
    accepted, undecided = (VERDICT.has(each) for each in (Verdict.ACCEPT, Verdict.UNDECIDED))
    for each in (accepted, undecided):
        site.add(Table.FIRST_VERDICT, 20, site.with_ip(each, Fact.PROXY.holds), hand_over)
    for each in (accepted, undecided)[: 1 + _wavers(site)] if site.translations else ():
        site.add(Table.FIRST_VERDICT, 15, site.with_ip(each), hand_over)


def _wavers(site: Site) -> bool:
    """What the switch leaves undecided now, it may later judge by the same rules."""
    return site.hop.function.refreshed or site.offload.draining


def _hand_back(site: Site) -> None:
    """Netfilter picks a connection up in mid-stream, from a packet that its rules accept as new.

    The connection is the function's once that packet has left it, so no reply gets there first.
    """
    whole = MARK.has(Mark.SWITCH)
    as_new = (rules.run(site, early=each, first=False) for each in (True, False))
    judge = joined(STATE.set(State.NEW), *as_new, Table.HAND_BACK.go)
    for kind in site.spelled(traffic.MID_STREAM):
        onward = joined("ct_state=-rpl-rel-inv", whole, kind)
        site.add(Table.TRACKED, 45, joined(onward, FACTS.has(0, Fact.KEPT | Fact.PROXY)), judge)
        site.add(Table.EMITTED_TRACKED, 35, onward, nat.commit(site, Mark.FUNCTION), _ONWARD)
    site.add(Table.HAND_BACK, 10, VERDICT.has(Verdict.ACCEPT), Table.VISIT.go)
    again = VERDICT.set(Verdict.ACCEPT), PACKET_MARK.set(0), Fact.KEPT.note, Table.TRACKED.go
    site.add(Table.HAND_BACK, 0, "", *again)


def grace(chain: int, slot: int, seconds: int) -> list[str]:
    """For when the switch has just taken over: what it takes for a new UDP flow, and would drop,
    may be the reply in one that the function knows.
    """
    dropped = VERDICT.has(Verdict.DROP)
    return [
        timed_flow(
            chain, slot, Table.FIRST_VERDICT, 31, seconds, joined(dropped, udp), Table.VISIT.go
        )
        for udp in (protocol_text(family, Protocol.UDP) for family in Family)
    ]


def _leaving(site: Site) -> None:
    translating = bool(site.translations)
    learn = Table.LEARN.go * site.routed
    track = site.ct("nat" * translating, then=Table.EMITTED_TRACKED)
    tagged = site.routed and any(
        each.vlan for each in leaving(site.hop.function, site.hop.direction)
    )
    for each in site.spelled(traffic.TRACKABLE + traffic.ERRORS * translating):
        site.add(Table.EMITTED, 10, joined("" if tagged else UNTAGGED, each), learn, track)

    tracked = Table.EMITTED_TRACKED
    site.add(tracked, 30, ["ct_state=+rel", _UNTRANSLATED], _ONWARD)
    site.add(tracked, 20, HELD, count=Counter.UNJUDGED)
    site.add(tracked, 10, _UNSEEN, Table.UNKNOWN.go)
    site.add(tracked, 0, "", _ONWARD)


def _shortcut(site: Site) -> None:
    zone, awaited = site.zone + 1, 1 + site.hop.direction
    note = site.ct("commit", f"exec({MARK.set(awaited)})", zone=zone)
    holdable = site.with_ip(FACTS.has(0, Fact.UNHELD | Fact.PROXY))
    site.add(Table.FIRST_VERDICT, 10, holdable, note, Table.VISIT.go)
    opening = [joined(_UNSEEN, each) for each in site.spelled(traffic.OPENING)]
    site.add(Table.EMITTED_TRACKED, 15, opening, "ct_clear", site.ct(then=Table.AWAITED, zone=zone))

    neighbours = joined(Table.NEXT_HOP.go, Table.PREVIOUS_HOP.go) * site.routed
    same = joined("ct_state=+new", MARK.has(awaited))
    site.add(Table.AWAITED, 10, same, "ct_clear", neighbours, Table.CARRY.go)
    known = (Fact.NEXT_KNOWN | Fact.PREVIOUS_KNOWN).holds * site.routed
    take = nat.commit(site, Mark.SWITCH | Mark.SHORTCUT)
    site.add(Table.CARRY, 10, site.with_ip(known), take, _ONWARD)
    site.add(Table.CARRY, 0, site.with_ip(), nat.commit(site, Mark.FUNCTION), _ONWARD)


def _collisions(site: Site) -> None:
    """The function's NAT does not know which ports the switch has given out.

    So look up the reply to a new connection of its, which the switch might hand to another client.
    """
    for family in site.offload.families:
        for protocol in (Protocol.TCP, Protocol.UDP):
            kind, turn = protocol_text(family, protocol), _turn(family, protocol)
            site.add(Table.UNKNOWN, 0, kind, turn, site.ct(then=Table.COLLISION))
            site.add(Table.COLLISION, 0, kind, turn, nat.commit(site, Mark.FUNCTION), _ONWARD)
            for address, ports in nat.sources(site, family).items():
                taken = joined(kind, SOURCE_TRANSLATED, f"{family.destination}={address}")
                site.add(Table.COLLISION, 20, taken, turn, _evade(site, address, *ports))
    site.add(Table.COLLISION, 10, HELD, count=Counter.UNJUDGED)
    site.add(Table.EVADED, 10, SOURCE_TRANSLATED, _ONWARD)
    site.add(Table.EVADED, 0, "", count=Counter.UNJUDGED)


def _half_open(site: Site) -> None:
    """A turned segment must not meet a connection that has had no answer: the switch would take its
    numbers for the server's, and refuse the real ones. So such ports are noted as they go out.
    """
    zone, tcp = site.zone + 1, protocol_text(Family.IPV4, Protocol.TCP)
    sources = nat.sources(site, Family.IPV4)
    if sources:
        opening = joined(tcp, "ct_state=+new-rpl", MARK.has(Mark.SWITCH | Mark.SNAT))
        note = site.ct("commit", f"exec({MARK.set(_GIVEN_OUT)})", zone=zone)
        leave = note, "ct_clear", Table.TAG.go
        site.add(Table.FORWARD, 20, opening, *leave, count=Counter.OFFLOADED)
    for address, (low, high) in sources.items():
        sent, look = joined(tcp, f"nw_src={address}"), site.ct(then=Table.AWAITED, zone=zone)
        site.add(Table.EMITTED_TRACKED, 16, joined(_UNSEEN, sent), "ct_clear", look)
        taken = joined(sent, MARK.has(_GIVEN_OUT))
        if low == high:
            site.add(Table.AWAITED, 20, taken, count=Counter.UNJUDGED)
            continue
        # A note may outlast its connection, and a port must not be translated to itself; see `nat`.
        middle = (low + high) // 2
        lower = {**_TCP, Field.TP_SRC: ((low, middle),)}
        below = (joined(each, f"nw_src={address}") for each in spell_matches([lower]))
        moved = "ct_clear", _evade(site, address, middle + 1, high)
        site.add(Table.AWAITED, 21, (joined(e, MARK.has(_GIVEN_OUT)) for e in below), *moved)
        site.add(Table.AWAITED, 20, taken, "ct_clear", _evade(site, address, low, middle))


def _evade(site: Site, address: str, low: int, high: int) -> str:
    """Moves a connection of the function's to a free port."""
    move = f"nat(src={address}:{low}-{high})"
    return nat.commit(site, Mark.FUNCTION | Mark.SNAT, move, then=Table.EVADED)


def _turn(family: Family, protocol: Protocol) -> str:
    name = protocol.name.lower()
    ends = (family.source, family.destination), (f"{name}_src", f"{name}_dst")
    return joined("ct_clear", *(f"push:{a}[],push:{b}[],pop:{a}[],pop:{b}[]" for a, b in ends))
