"""Commits a connection that the rules have accepted, with the translation that they chose."""

from nfp_analyzer.behaviour import Translate
from nfp_analyzer.fields import Family, Field, Protocol
from nfp_analyzer.match import Match, one_of
from nfp_analyzer.notation import address_text, joined, protocol_text, spell_matches
from sfc_nfp.openflow import log
from sfc_nfp.openflow.pipeline import (
    DNAT,
    MARK,
    NEXT,
    ORIGINAL_NEIGHBOUR,
    PREVIOUS,
    REPLY_NEIGHBOUR,
    SNAT,
    Counter,
    Mark,
    Table,
)
from sfc_nfp.openflow.site import Site

_EPHEMERAL = 1024, 65535
_PORT_FIELD = {Protocol.TCP: "tcp_dst", Protocol.UDP: "udp_dst"}


def commit(site: Site, mark: Mark, *options: str, then: Table | None = None) -> str:
    stored = MARK.set(mark)
    if site.routed and Mark.SWITCH in mark:
        stored += (
            f",move:{NEXT.name}[]->{ORIGINAL_NEIGHBOUR},move:{PREVIOUS.name}[]->{REPLY_NEIGHBOUR}"
        )
    return site.ct("commit", *options, f"exec({stored})", then=then)


def sources(site: Site, wanted: Family) -> dict[str, tuple[int, int]]:
    """Each source that the NAT gives, with the range of ports to which a packet may be moved."""
    found = {}
    for family, translation in site.translations:
        if family is wanted and translation.source and translation.addresses:
            address = address_text(family, translation.addresses[0])
            found[address] = translation.ports or _EPHEMERAL
    return found


def write(site: Site) -> None:
    site.add(Table.REWRITE, 0, "", Table.LATE.go)
    untranslated = site.with_ip(DNAT.has(0), SNAT.has(0))
    site.add(Table.COMMIT, 1, untranslated, commit(site, Mark.SWITCH), Table.FORWARD.go)
    # One `ct` cannot translate both ends.
    site.add(Table.COMMIT, 0, "", Table.VISIT.go)
    for (family, translation), number in site.translations.items():
        _translation(site, family, translation, number)
    if site.translations:
        # Its port collided, and the next free one was outside the rule's range.
        stray = site.with_ip(MARK.has(Mark.SWITCH, Mark.SWITCH))
        site.add(Table.COMMITTED, 1, stray, commit(site, Mark.REFUSED), count=Counter.UNJUDGED)
        site.add(Table.COMMITTED, 0, "", count=Counter.UNJUDGED)


def _translation(site: Site, family: Family, translation: Translate, number: int) -> None:
    source, ports = translation.source, translation.ports
    assert translation.addresses, "only exact translations are offloaded"
    address = address_text(family, translation.addresses[0])
    chosen = joined(SNAT.has(number if source else 0), DNAT.has(0 if source else number))

    result: Match = {
        Field.FAMILY: one_of(family),
        family.source if source else family.destination: (translation.addresses,),
    }
    in_range: Match = {Field.FAMILY: one_of(family)}
    if ports:
        port = Field.TP_SRC if source else Field.TP_DST
        in_range = {**in_range, Field.NW_PROTO: one_of(*_PORT_FIELD), port: (ports,)}
    done = [joined(chosen, each) for each in spell_matches([{**result, **in_range}])]

    def translate(priority: int, matches: Match, target: str) -> None:
        mark = Mark.SWITCH | (Mark.SNAT if source else Mark.DNAT)
        nat = f"nat({'src' if source else 'dst'}={target})"
        action = commit(site, mark, nat, then=Table.COMMITTED)
        site.add(
            Table.COMMIT, priority, (joined(chosen, m) for m in spell_matches([matches])), action
        )

    # A translation that changes nothing leaves the switch two entries with one key, and
    # Open vSwitch 3.1 aborts when it meets them expired.
    site.add(Table.COMMIT, 30, done, Table.VISIT.go)
    host = address if family is Family.IPV4 else f"[{address}]"
    if source or not ports:
        # Given a range, Open vSwitch would move even a port that lies in it.
        translate(20, in_range, host)
    if ports:
        transport = {Field.FAMILY: one_of(family), Field.NW_PROTO: one_of(*_PORT_FIELD)}
        translate(10, transport, f"{host}:{ports[0]}-{ports[1]}")
    # A commit that fails, as in a full table, hands the packet back unchanged.
    session = log.record(log.NAT_SESSION) * site.hop.function.logs
    site.add(Table.COMMITTED, 10, done, session, Table.FORWARD.go)
    if not source:
        _judge_as_rewritten(site, family, address, ports[0] if ports else None, number)


def _judge_as_rewritten(
    site: Site, family: Family, address: str, port: int | None, number: int
) -> None:
    """The tables after DNAT see the new destination, but only the commit may really write it."""
    for protocol, port_field in _PORT_FIELD.items() if port is not None else [(None, "")]:
        written = {str(family.destination): address} | (
            {port_field: str(port)} if port_field else {}
        )
        site.add(
            Table.REWRITE,
            10,
            joined(DNAT.has(number), protocol_text(family, protocol)),
            *(f"push:{field}[],set_field:{value}->{field}" for field, value in written.items()),
            Table.LATE.go,
            *(f"pop:{field}[]" for field in reversed(written)),
        )
