"""Shares the connections to a virtual address among servers, with a select group and `ct`.

A connection's entry holds its server's address and MAC, so no later list of servers can move it.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from nfp_analyzer import traffic
from nfp_analyzer.fields import DESTINATION, HEADER, SOURCE, Direction, Family, Field, Protocol
from nfp_analyzer.footprint import Footprint
from nfp_analyzer.match import Match, both, one_of
from nfp_analyzer.notation import joined, protocol_text, spell_matches
from sfc_nfp.kinds import Params, Spec, _service
from sfc_nfp.kinds._service import End, Server
from sfc_nfp.openflow import spread
from sfc_nfp.openflow.offload import TRACKED_FRAGMENTS
from sfc_nfp.openflow.pipeline import FURTHER_TAG, MARK, Counter, Fact, Table

if TYPE_CHECKING:
    from sfc_nfp.openflow.place import Place

KEYS, REQUIRED = ("address", "port", "protocol", "servers"), ("address", "port", "servers")
MAX_SERVERS = 64
check = _service.check

_TRACKED, _COMMITTED, _ERROR = Table.KIND_1, Table.KIND_2, Table.KIND_3
_BALANCED, _READDRESSED = 0x100, 0x200
"""Bits of a connection's mark."""
_OURS = MARK.has(_BALANCED, _BALANCED)
_SERVER_MAC = "ct_label[0..47]"
_WITH_A_NUMBER = 2, 4
"""The ICMPv6 errors whose second word is not zero: too big, and parameter problem."""


@dataclass(frozen=True, slots=True)
class Settings:
    listeners: tuple[End, ...]
    servers: tuple[Server, ...]


class _Share(NamedTuple):
    id: int
    weight: int
    standby: bool = False


def read(params: Params) -> Spec:
    name = params.keys["protocol"].choice(("tcp", "udp")) if "protocol" in params.keys else "tcp"
    listeners = _service.read_listeners(params, Protocol[name.upper()])
    servers = _service.read_servers(params.keys["servers"], listeners, MAX_SERVERS)
    _service.check_macs(servers)
    return Spec(
        f"shares {name} {' and '.join(map(str, listeners))} among {len(servers)} servers",
        Footprint(HEADER, SOURCE | DESTINATION, drops=True, stateful=True, answers=True),
        settings=Settings(listeners, servers),
        recirculations=3,
        role=_service.ROLE,
        behaviour=_service.behaviour("l4-balancer", params.origin, listeners, servers),
        reassembles=True,
    )


def write(place: Place, settings: Settings) -> None:
    place.zone()
    site = place.site
    for listener in settings.listeners:
        servers = [each for each in settings.servers if each.end.family is listener.family]
        if site.hop.direction is Direction.FORWARD:
            _requests(place, listener, servers)
        else:
            _replies(place, listener, servers)
    # The switch cannot see whom they are for, and a server may strip both tags.
    site.add(Table.KIND, 20, FURTHER_TAG, count=Counter.UNJUDGED)
    for table in (_TRACKED, _ERROR):
        site.add(table, 0, "", "ct_clear", place.onward)
    site.add(_TRACKED, 20, _OURS, count=Counter.UNJUDGED)
    if app := place.reassembly:
        site.receive(app.proxy, Fact.PROXY.note, Table.KIND.go)
        site.add(Table.ONWARD, 10, Fact.PROXY.holds, site.send(app.resume_onward))
        site.receive(app.onward, place.onward)
        # It got no proxy, so nothing says whose it is. Without its first fragment it is lost.
        site.receive(app.to_function, Table.KIND_4.go)
        kinds = (protocol_text(each.family, each.protocol) for each in settings.listeners)
        site.add(Table.KIND_4, 10, kinds, count=Counter.UNJUDGED)
        site.add(Table.KIND_4, 0, "", place.onward)


def _fragments(place: Place, listener: End, hosts: list[Match]) -> None:
    """They never go to `ct`, which would match them with ports of 0."""
    protocols = listener.protocol, *[Protocol.IPV6_FRAGMENT] * (listener.family is Family.IPV6)
    kind = {Field.FAMILY: one_of(listener.family), Field.NW_PROTO: one_of(*protocols)}
    fragments = spell_matches(both(both(TRACKED_FRAGMENTS, [kind]), hosts))
    if place.reassembly:
        place.site.add(Table.KIND, 40, fragments, place.site.send(place.reassembly.fragment))
    else:
        place.site.add(Table.KIND, 40, fragments, count=Counter.FRAGMENTS_DROPPED)


def _requests(place: Place, listener: End, servers: list[Server]) -> None:
    site = place.site
    _fragments(place, listener, [listener.host(), *(each.end.host() for each in servers)])
    trackable = spell_matches(both([listener.match()], traffic.TRACKABLE))
    site.add(Table.KIND, 30, trackable, site.ct("nat", then=_TRACKED))
    hidden = [listener.match(), *(each.end.match() for each in servers)]
    site.add(Table.KIND, 20, spell_matches(hidden), count=Counter.DENIED)

    family = protocol_text(listener.family)
    for table in (_TRACKED, _COMMITTED):
        for bits, readdress in ((0, ""), (_READDRESSED, f"move:{_SERVER_MAC}->eth_dst[]")):
            translated = joined(family, "ct_state=+dnat-inv", MARK.has(_BALANCED | bits))
            site.add(table, 30, translated, readdress, *_leave(place), count=Counter.OFFLOADED)
    if choose := _choice(place, listener, servers):
        opening = spell_matches(both([listener.match()], traffic.OPENING))
        site.add(_TRACKED, 15, [joined("ct_state=+new", each) for each in opening], choose)
    site.add(_TRACKED, 10, spell_matches([listener.match()]), count=Counter.DENIED)
    # A commit that fails, as in a full table, hands the packet back unchanged.
    site.add(_COMMITTED, 0, family, count=Counter.UNJUDGED)

    errors = both([listener.host()], traffic.ERRORS)
    _errors(place, listener, errors, "")
    if listener.family is Family.IPV6 and listener.protocol is Protocol.UDP:
        # Open vSwitch would take that word for a UDP checksum, and adjust it.
        spoilt = spell_matches(both(errors, [{Field.ICMP_TYPE: one_of(*_WITH_A_NUMBER)}]))
        site.add(_ERROR, 20, [joined(_OURS, each) for each in spoilt], count=Counter.UNJUDGED)


def _replies(place: Place, listener: End, servers: list[Server]) -> None:
    """A server that is no longer listed may still have connections, so every source is tracked."""
    site, family = place.site, {Field.FAMILY: one_of(listener.family)}
    _fragments(place, listener, [{}])
    whole = {**family, Field.NW_PROTO: one_of(listener.protocol), **traffic.WHOLE}
    site.add(Table.KIND, 30, spell_matches([whole]), site.ct("nat", then=_TRACKED))
    translated = joined(protocol_text(listener.family), "ct_state=+snat-inv", _OURS)
    site.add(_TRACKED, 30, translated, *_leave(place), count=Counter.OFFLOADED)
    unasked = spell_matches(each.end.match(source=True) for each in servers)
    site.add(_TRACKED, 10, unasked, count=Counter.DENIED)
    # As it changes an ICMPv6 error's source, Open vSwitch adjusts a TCP or UDP checksum that is
    # not there. With the source already changed, it adjusts by nothing.
    source = f"set_field:{listener.address}->{listener.family.source}"
    _errors(place, listener, both([family], traffic.ERRORS), source)


def _errors(place: Place, listener: End, errors: tuple[Match, ...], prepare: str) -> None:
    site = place.site
    site.add(Table.KIND, 30, spell_matches(errors), site.ct(then=_ERROR))
    related = joined(protocol_text(listener.family), "ct_state=+rel", _OURS)
    site.add(_ERROR, 10, related, "ct_clear", prepare, site.ct("nat", then=_TRACKED))


def _leave(place: Place) -> tuple[str, str]:
    return "ct_clear", place.onward


def _choice(place: Place, listener: End, servers: list[Server]) -> str:
    """Equal buckets, since Open vSwitch would round weights to as few as 16 shares."""
    willing = [each for each in servers if each.weight]
    commits = []
    for server in willing:
        stored = MARK.set(_BALANCED | _READDRESSED * bool(server.mac))
        stored += f",load:0x{server.mac.replace(':', '')}->{_SERVER_MAC}" if server.mac else ""
        options = "commit", f"nat(dst={server.end})", f"exec({stored})"
        commits.append(place.site.ct(*options, then=_COMMITTED))
    if len(commits) < 2:
        return joined(*commits)
    shares = spread.shares([_Share(at, each.weight) for at, each in enumerate(willing)], (), ())
    buckets = ",".join(f"bucket={commits[at]}" for at in shares)
    return place.group(listener.family, f"type=select,selection_method=dp_hash,{buckets}")
