"""Gives a reader its copies: through the plug-in's window, or else by a plain group."""

from collections.abc import Mapping

from nfp_analyzer.fields import Direction
from nfp_analyzer.notation import joined
from sfc_nfp.openflow import steering
from sfc_nfp.openflow.pipeline import ID_MASK, INSTANCE, Counter, Errand, Fact, Table
from sfc_nfp.openflow.program import Member
from sfc_nfp.openflow.site import Site
from sfc_nfp.plugin.apps import MARKER_ETH_TYPE, Window


def plain(site: Site, groups: dict[int, str]) -> str:
    """Returns the actions that mirror a packet."""
    onward = Table.ADMIT if site.routed else Table.ONWARD
    # The copy is first, since a NAT further on changes the packet for later buckets too.
    groups[site.id] = f"type=all,bucket={_to_reader(site, {})},bucket={onward.go}"
    _returning(site, "")
    if site.routed:
        site.add(Table.VISIT, 10, Fact.COPIED.holds)
    return joined(Fact.COPIED.note * site.routed, f"group:{site.id}")


def windowed(site: Site, windows: Mapping[int, Window]) -> str:
    """Returns the actions that mirror a packet. Each instance has a window, under its id."""
    forward = site.hop.direction is Direction.FORWARD
    returned = ""
    for member in site.members:
        window = windows[member.id]
        onward = steering.release(site, member) if site.several else Table.ONWARD.go
        site.receive(window.forward_out if forward else window.reverse_out, onward)
        site.deliver(window.to_reader_ingress if forward else window.to_reader_egress, member)
        returned = site.send(window.from_reader_egress if forward else window.from_reader_ingress)
        if site.several:
            site.add(Table.RETURNED, 0, INSTANCE.has(member.id, ID_MASK), returned)
    returned = Table.RETURNED.go if site.several else returned
    _returning(site, returned)
    if site.hop.copies:
        site.add(Table.COPIES, 1, f"dl_type={MARKER_ETH_TYPE:#x}", returned)
    return _to_reader(site, windows)


def copy(site: Site, windows: Mapping[int, Window], member: Member) -> str:
    """Actions that mirror a packet to one instance."""
    direction = site.hop.direction
    if window := windows.get(member.id):
        return site.send(window.forward_in if direction is Direction.FORWARD else window.reverse_in)
    # A bridged reader needs both directions on one port, to see them in their true order.
    port = member.ports.entering(direction if site.routed else Direction.FORWARD)
    return f"output:{port.number}"


def _to_reader(site: Site, windows: Mapping[int, Window]) -> str:
    if site.several:
        return steering.enter(site, Errand.COPY)
    return copy(site, windows, site.members[0])


def _returning(site: Site, actions: str) -> None:
    """`actions` are for the copies that leave the function, and only for those."""
    others = Table.BRANCHES.go if site.hop.copies else actions
    outcomes = {0: (actions, Counter.NONE), None: (others, Counter.NONE)}
    site.add_cover(Table.COPIES, site.hop.copies, outcomes)
