"""Gives a reader its copies: through the plug-in's window, or else by a plain group."""

from nfp_analyzer.fields import Direction
from nfp_analyzer.notation import joined
from sfc_nfp.openflow.pipeline import Counter, Fact, Table
from sfc_nfp.openflow.site import Site
from sfc_nfp.plugin.apps import MARKER_ETH_TYPE, Window


def plain(site: Site, groups: dict[int, str]) -> str:
    """Returns the actions that mirror a packet."""
    # A bridged reader needs both directions on one port, to see them in their true order.
    port = site.ports.entering(site.hop.direction if site.routed else Direction.FORWARD)
    onward = Table.ADMIT if site.routed else Table.ONWARD
    # The copy is first, since a NAT further on changes the packet for later buckets too.
    groups[site.id] = f"type=all,bucket=output:{port.number},bucket={onward.go}"
    _returning(site, "")
    if site.routed:
        site.add(Table.VISIT, 10, Fact.COPIED.holds)
    return joined(Fact.COPIED.note * site.routed, f"group:{site.id}")


def windowed(site: Site, window: Window) -> str:
    """Returns the actions that mirror a packet."""
    direction = site.hop.direction
    forward = direction is Direction.FORWARD
    site.receive(window.forward_out if forward else window.reverse_out, Table.ONWARD.go)
    to_reader = window.to_reader_ingress if forward else window.to_reader_egress
    site.deliver(to_reader)
    returned = site.send(window.from_reader_egress if forward else window.from_reader_ingress)
    _returning(site, returned)
    if site.hop.copies:
        site.add(Table.COPIES, 1, f"dl_type={MARKER_ETH_TYPE:#x}", returned)
    return site.send(window.forward_in if forward else window.reverse_in)


def _returning(site: Site, actions: str) -> None:
    """`actions` are for the copies that leave the function, and only for those."""
    others = Table.BRANCHES.go if site.hop.copies else actions
    outcomes = {0: (actions, Counter.NONE), None: (others, Counter.NONE)}
    site.add_cover(Table.COPIES, site.hop.copies, outcomes)
