"""The switch in a function's place: which packets it judges, and who owns each connection.

The real function keeps running, and gets whatever the switch cannot do exactly as netfilter would.
A connection's mark says which of the two has its state. The switch takes only TCP connections that
open with a SYN, and UDP; it notes those of the function as their packets leave it.
"""

from nfp_analyzer import traffic
from nfp_analyzer.fields import Family, Field, Protocol
from nfp_analyzer.match import both, one_of
from nfp_analyzer.notation import joined, protocol_text
from nfp_analyzer.routing import own_addresses
from sfc_nfp.openflow import nat, router, verdicts
from sfc_nfp.openflow.pipeline import MARK, VERDICT, Counter, Fact, Mark, Table, Verdict
from sfc_nfp.openflow.site import Site
from sfc_nfp.plugin.apps import Reassembly

_HELD = MARK.has(Mark.SWITCH, Mark.SWITCH)
_TRANSLATED = MARK.has(Mark.SNAT, Mark.SNAT)
_UNSEEN = joined("ct_state=+new", MARK.has(0))
_ETHERNET_HEADER = 14
_TRACKED_FRAGMENTS = both(
    traffic.FRAGMENTS,
    (
        {Field.FAMILY: one_of(Family.IPV4), Field.NW_PROTO: one_of(Protocol.TCP, Protocol.UDP)},
        {Field.FAMILY: one_of(Family.IPV6)},
    ),
)


def write(site: Site, mtu: int | None, reassembly: Reassembly | None) -> None:
    """`mtu` is the function's, if larger packets can reach it."""
    _gate(site, mtu)
    verdicts.write_first(site)
    if site.routed:
        router.write(site)
    if site.offload.stateful:
        _fragments(site, reassembly)
        _owners(site)
        verdicts.write_later(site, _HELD)
        _emitted(site)


def _gate(site: Site, mtu: int | None) -> None:
    stateful, visit = site.offload.stateful, Table.VISIT.go
    site.add(Table.ADMIT, 0, "", Table.ADDRESSED.go * site.routed, Table.GATE.go)
    site.add(
        Table.GATE, 40, Fact.ADDRESSED.fails if site.routed else "vlan_tci=0x1000/0x1000", visit
    )
    own = own_addresses(site.hop.function)
    sources = [*traffic.UNROUTABLE, *own, *router.nat_addresses(site)]
    destinations = [*traffic.UNROUTABLE, *([] if site.routed else own)]
    special = traffic.addressed(sources, source=True) + traffic.addressed(
        destinations, source=False
    )
    site.add(Table.GATE, 30, site.spelled(special), visit)

    kinds = (traffic.TRACKABLE if site.hop.offload else traffic.TRANSPORT) + traffic.ERRORS
    # Open vSwitch cannot give a ping another id, so pings that may need one go to the function.
    kinds += () if stateful else traffic.ECHOES
    measure = f"check_pkt_larger({mtu + _ETHERNET_HEADER})->{Fact.OVERSIZE.bit}" if mtu else ""
    site.add(Table.GATE, 10, site.spelled(kinds), measure, Table.FIT.go)
    site.add(Table.GATE, 0, "", visit)

    # The function sends the ICMP error. It quotes the header that it is given, which for a reply
    # must be the one that its own NAT would have routed by.
    unfit = f"ct(zone={site.zone},table={Table.UNFIT.value})" if site.translations else visit
    for family in site.spelled([{}]):
        expiring = [f"{family},nw_ttl={ttl}" for ttl in (0, 1) if site.routed]
        site.add(Table.FIT, 20, expiring + [joined(family, Fact.OVERSIZE.holds)] * bool(mtu), unfit)
        site.add(Table.FIT, 10, family, verdicts.track(site) if stateful else Table.FIRST.go)
        if site.translations:
            reply = joined(family, "ct_state=+rpl", _TRANSLATED)
            site.add(Table.UNFIT, 10, reply, f"ct(zone={site.zone},nat)", visit)
    if site.translations:
        site.add(Table.UNFIT, 0, "", visit)


def _fragments(site: Site, app: Reassembly | None) -> None:
    """Fragments never go to `ct`, which would match them with ports of 0."""
    fragments = site.spelled(_TRACKED_FRAGMENTS)
    if app is None:
        site.add(Table.GATE, 20, fragments, count=Counter.FRAGMENTS_DROPPED)
        return
    site.add(Table.GATE, 20, fragments, site.send(app.fragment))
    site.receive(app.proxy, Fact.PROXY.note, Table.ADMIT.go)
    site.add(Table.ONWARD, 10, Fact.PROXY.holds, site.send(app.resume_onward))
    site.add(Table.VISIT, 10, Fact.PROXY.holds, site.send(app.resume_to_function))
    site.receive(app.onward, Table.ONWARD.go)
    site.receive(app.to_function, Table.VISIT.go)
    # The fragments that leave the function will not be tracked.
    undecided = joined(Fact.PROXY.holds, VERDICT.has(Verdict.UNDECIDED))
    _hand_over(site, 40, undecided)


def _hand_over(site: Site, priority: int, match: str) -> None:
    matches = [joined(match, family) for family in site.spelled([{}])]
    site.add(
        Table.FIRST_VERDICT, priority, matches, nat.commit(site, Mark.FUNCTION), Table.VISIT.go
    )


def _owners(site: Site) -> None:
    opening = [joined(_UNSEEN, each) for each in site.spelled(traffic.OPENING)]
    site.add(Table.TRACKED, 20, opening, Table.FIRST.go)
    site.add(Table.TRACKED, 10, MARK.has(Mark.REFUSED), count=Counter.UNJUDGED)
    site.add(Table.TRACKED, 0, "", Table.VISIT.go)
    if site.translations and verdicts.filters(site):
        evaded = (joined(MARK.has(Mark.FUNCTION | Mark.SNAT), ip) for ip in site.spelled([{}]))
        site.add(Table.TRACKED, 10, evaded, f"ct(zone={site.zone},nat)", Table.VISIT.go)
    if site.routed:
        # The next hop will soon be learned, and the connection must not change owner then.
        for priority, fact in enumerate((Fact.NEXT_KNOWN, Fact.PREVIOUS_KNOWN), 41):
            _hand_over(site, priority, joined(fact.fails, VERDICT.has(Verdict.ACCEPT)))


def _emitted(site: Site) -> None:
    onward = joined("ct_clear", Table.ONWARD.go)
    learn = Table.LEARN.go * site.routed
    translating = bool(site.translations)
    track = f"ct(zone={site.zone},{'nat,' * translating}table={Table.EMITTED_TRACKED.value})"
    for each in site.spelled(traffic.TRACKABLE + traffic.ERRORS * translating):
        site.add(Table.EMITTED, 10, joined(router.UNTAGGED, each), learn, track)

    tracked = Table.EMITTED_TRACKED
    site.add(tracked, 30, "ct_state=+rel", onward)
    site.add(tracked, 20, _HELD, count=Counter.UNJUDGED)
    site.add(tracked, 0, "", onward)
    note = joined(nat.commit(site, Mark.FUNCTION), onward)
    for family in site.offload.families:
        for protocol in (Protocol.TCP, Protocol.UDP):
            kind = protocol_text(family, protocol)
            if not site.translations:
                site.add(tracked, 10, joined(_UNSEEN, kind), note)
                continue
            # The function's NAT does not know which ports the switch has given out. Look up the
            # reply, which the switch would deliver to another client.
            name = protocol.name.lower()
            ends = (family.source, family.destination), (f"{name}_src", f"{name}_dst")
            turn = joined(*(f"push:{a}[],push:{b}[],pop:{a}[],pop:{b}[]" for a, b in ends))
            probe = f"ct(zone={site.zone},table={Table.COLLISION.value})"
            site.add(tracked, 10, joined(_UNSEEN, kind), "ct_clear", turn, probe)
            site.add(Table.COLLISION, 0, kind, "ct_clear", turn, note)
            for source, evasion in nat.evasions(site).items():
                replied_to = source.replace("_src", "_dst")
                moved = nat.commit(
                    site, Mark.FUNCTION | Mark.SNAT, evasion, f"table={Table.EVADED.value}"
                )
                site.add(
                    Table.COLLISION,
                    20,
                    joined(kind, _TRANSLATED, replied_to),
                    "ct_clear",
                    turn,
                    moved,
                )
    if site.translations:
        site.add(Table.COLLISION, 10, _HELD, count=Counter.UNJUDGED)
        site.add(Table.EVADED, 10, _TRANSLATED, onward)
        site.add(Table.EVADED, 0, "", count=Counter.UNJUDGED)
