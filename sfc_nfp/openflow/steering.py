"""Keeps each connection on one of a function's instances.

A zone of the function's own has an entry for every connection, with the instance's id in its mark.
Entries are made as packets enter an instance and as they leave it, so a connection that a NAT or a
proxy renames has one for each side.

The invariant: a packet leaves an instance only if the replies to it will come back to that one.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntFlag
from itertools import product

from nfp_analyzer import affinity, traffic
from nfp_analyzer.fields import Direction, Family, Field, Protocol
from nfp_analyzer.function import Mode
from nfp_analyzer.match import one_of
from nfp_analyzer.notation import joined, protocol_text, spell_matches
from nfp_analyzer.plan import Move
from sfc_nfp.openflow import clones, parking, pipeline, spread
from sfc_nfp.openflow.offload import TRACKED_FRAGMENTS
from sfc_nfp.openflow.pipeline import (
    DOWN,
    ID_MASK,
    INSTANCE,
    MARK,
    OUTPUT,
    OUTPUT_MASK,
    Counter,
    Errand,
    Table,
)
from sfc_nfp.openflow.program import Member
from sfc_nfp.openflow.site import Site, instance, timed_flow
from sfc_nfp.openflow.spread import Group, bit
from sfc_nfp.plugin.apps import Reassembly


class Pin(IntFlag):
    """The bits of a mark above the instance's id."""

    RECORDED = 0x100
    """Every entry has it, so a mark of 0 means that the packet could not get one."""
    CONFIRMED = 0x200
    """A packet of the connection has left the instance, which therefore knows it."""
    EMITTED = 0x400
    """The first that the instance had to do with it was to send a packet."""
    CONTESTED = 0x800
    """Another instance has used the same addresses and ports, and would take the replies."""

    @property
    def holds(self) -> str:
        return MARK.has(self, self)


_FOR_EVER = 0
_RESOLUTION = ("arp", *(f"icmp6,icmp_type={each}" for each in range(133, 138)))
_IP = spell_matches([{}])
_WHOLE = spell_matches([{Field.FRAGMENT: one_of(0)}])
_FRAGMENTS = spell_matches(TRACKED_FRAGMENTS)


def enter(site: Site, errand: Errand | None = None) -> str:
    """Actions that take a packet to its connection's instance."""
    return joined(errand.note if errand else "", _group(site, Group.STEER))


def release(site: Site, member: Member) -> str:
    """Actions for what an instance's window lets go. It is stale if that instance is down."""
    return joined(instance(member), _group(site, Group.RELEASED))


def write(
    site: Site,
    copy: Callable[[Member], str] | None,
    entering: Sequence[Reassembly | None],
    leaving: Sequence[Mapping[int, Reassembly]],
) -> None:
    """`copy` gives the actions that mirror a packet to an instance.

    The apps are by output, and those of `leaving` then by id.
    """
    _enter(site)
    _pick(site)
    _deliver(site, copy)
    _entering_fragments(site, entering)
    if site.hop.function.mode is not Mode.TAP:
        _leave(site)
        _leaving_fragments(site, leaving)
    if site.routed:
        clones.write(site)


def groups(site: Site) -> dict[int, str]:
    """Those that its flows use, as they are while every instance is up."""
    found = spread.groups(site.chain, site.slot, site.members)
    if site.hop.function.spread_by or affinity.hides_sources(site.hop.function):
        for unused in (Group.SYMMETRIC, Group.ONE_WAY):
            del found[unused.number(site.chain, site.slot)]
    return found


def adoption_flows(chain: int, slot: int, elder: int, seconds: int) -> Iterator[str]:
    """Send what may have opened while the function had one instance to that one.

    Only TCP shows whether a packet is its connection's first. For all else this lasts so long.
    """

    def flow(lifetime: int, priority: int, match: str, actions: str) -> str:
        return timed_flow(
            chain, slot, Table.PICK, priority, lifetime, joined(_up(elder), match), actions
        )

    adopt = joined(INSTANCE.set(elder, ID_MASK), Table.PICKED.go)
    yield flow(seconds, 10, MARK.has(0, ID_MASK), adopt)
    for family in Family:
        tcp = protocol_text(family, Protocol.TCP)
        yield flow(_FOR_EVER, 15, joined(tcp, MARK.has(Pin.RECORDED)), adopt)
        yield flow(_FOR_EVER, 20, joined(tcp, "tcp_flags=+syn-ack"), Table.SPREAD.go)


def adoption_match(chain: int, slot: int, elder: int) -> str:
    """Matches those flows, to delete them."""
    cookie = pipeline.transient_cookie(chain, slot)
    return f"table={Table.PICK.value},cookie={cookie:#x}/-1,{_up(elder)}"


def _group(site: Site, group: Group) -> str:
    return f"group:{group.number(site.chain, site.slot)}"


def _up(member: int) -> str:
    return DOWN.has(0, bit(member))


def _commit(site: Site, *changes: str, then: Table | None = None) -> str:
    zone = pipeline.instance_zone(site.chain, site.slot)
    return site.ct("commit", f"exec({joined(*changes)})", then=then, zone=zone)


def _add(pin: Pin) -> str:
    return MARK.set(pin, pin)


def _own(site: Site, pin: Pin) -> str:
    """Gives the connection to the instance that the packet is at."""
    return _commit(site, MARK.set(pin), f"move:{INSTANCE.name}[0..7]->{MARK.name}[0..7]")


def _enter(site: Site) -> None:
    site.add(Table.VISIT, 0, "", parking.counted(site), enter(site))
    site.add(Table.STEER, 10, _WHOLE, _commit(site, _add(Pin.RECORDED), then=Table.PINNED))
    site.add(Table.STEER, 0, "", Table.PICK.go)
    for member in site.members:
        pinned = joined(MARK.has(member.id, ID_MASK), _up(member.id))
        site.add(Table.PINNED, 20, pinned, "ct_clear", instance(member), Table.DELIVER.go)
    site.add(Table.PINNED, 10, Pin.CONTESTED.holds, count=Counter.COLLIDED)
    site.add(Table.PINNED, 0, "", Table.PICK.go)


def _pick(site: Site) -> None:
    site.add(Table.PICK, 0, "", Table.SPREAD.go)
    if site.hop.function.spread_by:
        _spread_by_fields(site)
    elif affinity.hides_sources(site.hop.function):
        _spread_by_ports(site)
    else:
        _spread_by_hash(site)

    deliver = joined("ct_clear", Table.DELIVER.go)
    site.add(Table.PICKED, 20, INSTANCE.has(0, ID_MASK), count=Counter.NO_INSTANCE)
    entered = [joined(each, "ct_state=-rel", Pin.RECORDED.holds) for each in _IP]
    site.add(Table.PICKED, 10, entered, _own(site, Pin.RECORDED), deliver)
    site.add(Table.PICKED, 0, "", deliver)


def _spread_by_hash(site: Site) -> None:
    symmetric = _group(site, Group.SYMMETRIC)
    # Without an entry, only the hash can keep the two directions together.
    recorded = [joined(each, Pin.RECORDED.holds) for each in spell_matches([traffic.UDP])]
    site.add(Table.SPREAD, 30, recorded, _group(site, Group.ONE_WAY))
    site.add(Table.SPREAD, 20, spell_matches(traffic.TRANSPORT), symmetric)
    # The hash takes in the protocol, which only the first of a datagram's IPv6 fragments shows.
    for family in Family:
        ends = f"{family.source}[0..7]", f"{family.destination}[0..7]"
        site.add(Table.SPREAD, 10, protocol_text(family), _keyed(site, ends))
    site.add(Table.SPREAD, 0, "", symmetric)


def _spread_by_ports(site: Site) -> None:
    """A NAT keeps a client's port if it can, so clients with the same ports need the same instance.

    The lowest bit is left out, since Linux keeps it even.
    """
    for protocol in (Protocol.TCP, Protocol.UDP):
        name, kinds = protocol.name.lower(), [protocol_text(each, protocol) for each in Family]
        site.add(Table.SPREAD, 10, kinds, _keyed(site, (f"{name}_src[1..8]", f"{name}_dst[1..8]")))
    site.add(Table.SPREAD, 0, "", _group(site, Group.KEYED))


def _spread_by_fields(site: Site) -> None:
    """The key's 16 bits are shared among the lowest of those fields that a packet has."""
    turned = {"src": "dst", "dst": "src"} if site.hop.direction is Direction.REVERSE else {}
    for family, protocol in product(Family, (Protocol.TCP, Protocol.UDP, None)):
        layers = {"eth": "eth", "ip": "ip" if family is Family.IPV4 else "ipv6"}
        layers |= {protocol.name.lower(): protocol.name.lower()} if protocol else {}
        named = (each.split("_") for each in sorted(set(site.hop.function.spread_by)))
        fields = [(layers[layer], turned.get(end, end)) for layer, end in named if layer in layers]
        width, moves = min(8, 16 // max(1, len(fields))), []
        for at, (layer, end) in enumerate(fields):
            low, to = int(layer in ("tcp", "udp")), 16 + at * width
            bits = f"{layer}_{end}[{low}..{low + width - 1}]"
            moves.append(f"move:{bits}->{INSTANCE.name}[{to}..{to + width - 1}]")
        kind = protocol_text(family, protocol)
        site.add(Table.SPREAD, 20 if protocol else 10, kind, *moves, _group(site, Group.KEYED))
    site.add(Table.SPREAD, 0, "", _group(site, Group.KEYED))


def _keyed(site: Site, ends: tuple[str, str]) -> str:
    """Chooses by 8 bits of the source and of the destination, which keeps the cached flows few."""
    near, far = ends[site.hop.direction], ends[site.hop.direction.opposite]
    key = f"move:{near}->{INSTANCE.name}[16..23],move:{far}->{INSTANCE.name}[24..31]"
    return joined(key, _group(site, Group.KEYED))


def _deliver(site: Site, copy: Callable[[Member], str] | None) -> None:
    address = clones.ADDRESS * site.routed
    for member in site.members:
        output = f"output:{member.ports.entering(site.hop.direction).number}"
        chosen = INSTANCE.has(member.id, ID_MASK)
        site.add(Table.DELIVER, 0, chosen, address, output, count=Counter.VISITED)
        for number, port in enumerate(member.outputs if site.hop.direction else (), 1):
            further = INSTANCE.has(member.id | number * OUTPUT, ID_MASK | OUTPUT_MASK)
            site.add(Table.DELIVER, 5, further, f"output:{port.number}", count=Counter.VISITED)
        if copy:
            site.add(Table.DELIVER, 10, Errand.COPY.holds_at(member.id), address, copy(member))
            site.add(Table.RELEASED, 0, joined(chosen, _up(member.id)), Table.ONWARD.go)
    if site.routed:
        # Any of them may have asked, or may be about to take over.
        everyone = (f"clone({instance(each)},{Table.DELIVER.go})" for each in site.members)
        site.add(Table.STEER, 40, _RESOLUTION, *everyone)


def _entering_fragments(site: Site, apps: Sequence[Reassembly | None]) -> None:
    """They never go to `ct`. A proxy finds their instance, and each instance has a way out."""
    if apps[0] is None:
        _refuse_fragments(site, Table.STEER)
        return
    # Where only some traffic is mirrored, fragments are not.
    errand = Errand.COPY if site.hop.rest is Move.MIRROR else Errand(0)
    site.add(Table.STEER, 30, Errand.UNTRACKED.holds, Table.PICK.go)
    mask = OUTPUT_MASK * (len(apps) > 1)
    for number, app in enumerate(filter(None, apps)):
        way = number * OUTPUT
        here, back = INSTANCE.has(way, mask) * bool(mask), INSTANCE.set(way) * bool(way)
        site.add(Table.STEER, 20, [joined(here, f) for f in _FRAGMENTS], site.send(app.fragment))
        site.receive(app.proxy, back, enter(site, errand | Errand.PROXY))
        site.receive(app.to_function, back, enter(site, errand | Errand.UNTRACKED))
        for member in site.members:
            proxy = INSTANCE.has(member.id | way | Errand.PROXY, ID_MASK | mask | Errand.PROXY)
            site.add(Table.DELIVER, 20, proxy, site.send(app.resume_to_exit(member.id - 1)))
            chosen = INSTANCE.set(member.id | way | errand)
            site.receive(app.to_exit(member.id - 1), chosen, Table.DELIVER.go)


def _refuse_fragments(site: Site, table: Table) -> None:
    """With no proxy they go by their addresses. At a NAT that could be to another client."""
    if affinity.hides_sources(site.hop.function):
        site.add(table, 20, _FRAGMENTS, count=Counter.FRAGMENTS_DROPPED)


def _leave(site: Site) -> None:
    renames = affinity.renames(site.hop.function)
    site.add(Table.BRANCHES, 0, "", _group(site, Group.ARRIVED))
    site.add(Table.ARRIVED, 0, "", Table.CLONE_LEFT.go * site.routed, Table.LEAVING.go)
    site.add(Table.ARRIVED, 5, Errand.PROXY.holds, Table.LEAVING.go)
    site.add(Table.LEAVING, 10, _WHOLE, _commit(site, _add(Pin.RECORDED), then=Table.CLAIM))
    site.add(Table.LEAVING, 0, "", Table.EMITTED.go)
    site.add(Table.CLAIMED, 0, "", Table.EMITTED.go)

    def claim(priority: int, match: str, *actions: str, count: Counter = Counter.NONE) -> None:
        site.add(Table.CLAIM, priority, [joined(ip, match) for ip in _IP], *actions, count=count)

    onward = joined("ct_clear", Table.CLAIMED.go)
    for member in site.members:
        sender = INSTANCE.has(member.id, ID_MASK)
        site.add(Table.ARRIVED, 10, joined(sender, DOWN.has(bit(member.id), bit(member.id))))
        confirmed = MARK.has(member.id | Pin.CONFIRMED, ID_MASK | Pin.CONFIRMED)
        claim(70, joined(sender, confirmed), onward)
        own = joined(sender, MARK.has(member.id, ID_MASK))
        claim(50, own, _commit(site, _add(Pin.CONFIRMED)), onward)
        contest = _commit(site, _add(Pin.CONTESTED)) * renames
        claim(40, joined(confirmed, _up(member.id)), contest, count=Counter.COLLIDED)
    claim(60, "ct_state=+rel", onward)
    claim(30, Pin.CONTESTED.holds, count=Counter.COLLIDED)
    claim(20, Pin.RECORDED.holds, _own(site, Pin.RECORDED | Pin.CONFIRMED | Pin.EMITTED), onward)
    if renames:
        # The zone is full.
        claim(10, "ct_state=+new", count=Counter.UNJUDGED)
    claim(0, "", onward)


def _leaving_fragments(site: Site, apps: Sequence[Mapping[int, Reassembly]]) -> None:
    if not apps[0]:
        _refuse_fragments(site, Table.LEAVING)
    mask = ID_MASK | OUTPUT_MASK * (len(apps) > 1)
    for number, its in enumerate(apps):
        for member, app in its.items():
            sender = member | number * OUTPUT
            sent = [joined(INSTANCE.has(sender, mask), each) for each in _FRAGMENTS]
            site.add(Table.LEAVING, 20, sent, site.send(app.fragment))
            proxy = sender | Errand.PROXY
            site.receive(app.proxy, INSTANCE.set(proxy), _group(site, Group.ARRIVED))
            resume = site.send(app.resume_to_function)
            site.add(Table.CLAIMED, 10, INSTANCE.has(proxy, mask | Errand.PROXY), resume)
            site.receive(app.to_function, INSTANCE.set(sender) * bool(number), Table.EMITTED.go)
