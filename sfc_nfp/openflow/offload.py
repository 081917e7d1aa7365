"""The switch in a function's place, and the packets that it leaves to the real function.

That keeps running, and gets whatever the switch cannot do exactly as netfilter would.
"""

from nfp_analyzer import traffic
from nfp_analyzer.fields import Family, Field, Protocol
from nfp_analyzer.match import both, one_of
from nfp_analyzer.routing import own_addresses
from sfc_nfp.openflow import log, nat, owners, router, verdicts
from sfc_nfp.openflow.pipeline import DNAT, MARK, Counter, Fact, Mark, Table
from sfc_nfp.openflow.site import Site
from sfc_nfp.plugin.apps import Reassembly

_ETHERNET_HEADER = 14
TRACKED_FRAGMENTS = both(
    traffic.FRAGMENTS,
    (
        {Field.FAMILY: one_of(Family.IPV4), Field.NW_PROTO: one_of(Protocol.TCP, Protocol.UDP)},
        {Field.FAMILY: one_of(Family.IPV6)},
    ),
)


def write(site: Site, mtu: int | None, reassembly: Reassembly | None) -> None:
    """`mtu` is the function's, if larger packets can reach it."""
    _gate(site)
    _fit(site, mtu)
    verdicts.write_first(site)
    if site.hop.function.logs:
        log.write(site)
    if site.routed:
        router.write(site)
    if site.offload.stateful:
        _fragments(site, reassembly)
        verdicts.write_later(site, owners.HELD)
        owners.write(site)


def _gate(site: Site) -> None:
    visit = Table.VISIT.go
    site.add(Table.ADMIT, 0, "", Table.ADDRESSED.go * site.routed, Table.GATE.go)
    site.add(Table.GATE, 40, Fact.ADDRESSED.fails if site.routed else router.TAGGED, visit)
    own = own_addresses(site.hop.function)
    sources = [*traffic.UNROUTABLE, *own, *router.nat_addresses(site)]
    destinations = [*traffic.UNROUTABLE, *([] if site.routed else own)]
    site.add(Table.GATE, 30, site.spelled(traffic.addressed(sources, source=True)), visit)
    site.add(Table.GATE, 30, site.spelled(traffic.addressed(destinations, source=False)), visit)
    kinds = (traffic.TRACKABLE if site.hop.offload else traffic.TRANSPORT) + traffic.ERRORS
    # Open vSwitch cannot give a ping another id, so pings that may need one go to the function.
    kinds += () if site.offload.stateful else traffic.ECHOES
    site.add(Table.GATE, 10, site.spelled(kinds), Table.MEASURE.go)
    site.add(Table.GATE, 0, "", visit)


def _fit(site: Site, mtu: int | None) -> None:
    """The function answers a packet that expires or is too large."""
    larger = mtu and f"check_pkt_larger({mtu + _ETHERNET_HEADER})->{Fact.OVERSIZE.bit}"
    site.add(Table.MEASURE, 0, "", larger or "", Table.FIT.go)
    unfit = [f"nw_ttl={ttl}" for ttl in (0, 1) if site.routed] + [Fact.OVERSIZE.holds] * bool(mtu)
    for each in unfit:
        answer = site.ct(then=Table.UNFIT) if site.translations else Table.VISIT.go
        site.add(Table.FIT, 20, site.with_ip(each), answer)
    judge = verdicts.track(site) if site.offload.stateful else Table.FIRST.go
    site.add(Table.FIT, 10, site.with_ip(), judge)
    if site.translations:
        # It has no state by which to route a reply.
        reply = site.with_ip("ct_state=+rpl", owners.SOURCE_TRANSLATED)
        site.add(Table.UNFIT, 10, reply, site.ct("nat"), Table.VISIT.go)
        site.add(Table.UNFIT, 0, "", Table.VISIT.go)
    if mtu:
        _leave_forwarded_ports(site)


def _leave_forwarded_ports(site: Site) -> None:
    """Without their state the function would fragment an oversize reply, and not translate it."""
    hand_over = nat.commit(site, Mark.FUNCTION), Table.VISIT.go
    for (_, translation), number in site.translations.items():
        if not translation.source:
            site.add(Table.COMMIT, 40, site.with_ip(DNAT.has(number)), *hand_over)
    if site.translations:
        # The switch took it before the MTUs came to differ.
        taken = "ct_state=+rpl", MARK.has(Mark.SWITCH | Mark.DNAT), Fact.OVERSIZE.holds
        site.add(Table.UNFIT, 20, site.with_ip(*taken), count=Counter.UNJUDGED)


def _fragments(site: Site, app: Reassembly | None) -> None:
    """Fragments never go to `ct`, which would match them with ports of 0."""
    fragments = site.spelled(TRACKED_FRAGMENTS)
    if app is None:
        site.add(Table.GATE, 20, fragments, count=Counter.FRAGMENTS_DROPPED)
        return
    site.add(Table.GATE, 20, fragments, site.send(app.fragment))
    site.receive(app.proxy, Fact.PROXY.note, Table.ADMIT.go)
    site.add(Table.ONWARD, 10, Fact.PROXY.holds, site.send(app.resume_onward))
    site.add(Table.VISIT, 10, Fact.PROXY.holds, site.send(app.resume_to_function))
    site.receive(app.onward, Table.ONWARD.go)
    site.receive(app.to_function, Table.VISIT.go)
