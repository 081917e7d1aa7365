"""snat, dnat, masquerade and redirect: the action of each, by the cases in which it applies."""

from collections.abc import Iterator
from dataclasses import replace

from nfp_analyzer.behaviour import Action, Drop, Opaque, Translate
from nfp_analyzer.fields import PORT_PROTOCOLS, Family, Field
from nfp_analyzer.formats.iptables.cases import (
    HOLDS,
    Case,
    Cases,
    conjoin,
)
from nfp_analyzer.formats.nftables.conditions import Conditions
from nfp_analyzer.formats.nftables.keys import Keys
from nfp_analyzer.formats.nftables.place import doubtful, fitting
from nfp_analyzer.formats.nftables.tree import Binary, Concat, Expression, Lookup, Nat
from nfp_analyzer.formats.nftables.values import ADDRESS, PORT, UnsettledError, is_constant
from nfp_analyzer.match import complement, one_of

HOOKS = {
    "snat": ("postrouting", "input"),
    "masquerade": ("postrouting",),
    "dnat": ("prerouting", "output"),
    "redirect": ("prerouting", "output"),
}
_FAMILIES = {"ip": Family.IPV4, "ip6": Family.IPV6}
_WITH_PORTS = fitting({Field.NW_PROTO: one_of(*PORT_PROTOCOLS)})
_WITHOUT_PORTS = fitting({Field.NW_PROTO: complement(Field.NW_PROTO, one_of(*PORT_PROTOCOLS))})


def translations(conditions: Conditions, keys: Keys, nat: Nat) -> Iterator[tuple[Cases, Action]]:
    if nat.family not in (None, *_FAMILIES):
        raise ValueError("the family of a translation is ip or ip6")
    if nat.family and _FAMILIES[nat.family] is not keys.family:
        return
    ports = _choices(conditions, keys, nat.port)
    for address, where in _choices(conditions, keys, nat.address):
        for port, when in ports:
            cases = conjoin(where, when)
            host = address
            if isinstance(address, Concat) and len(address.parts) == 2:
                host, port = address.parts
            if _is_foreign(host, keys):
                continue
            action = _action(nat, keys.family, host, port)
            if isinstance(action, Translate) and action.ports:
                yield conjoin(cases, _WITHOUT_PORTS), Opaque()
                cases = conjoin(cases, _WITH_PORTS)
            if isinstance(action, Translate) and nat.kind == "masquerade":
                for addresses, leaving in keys.place.placement.masquerades().items():
                    yield conjoin(cases, (Case(leaving),)), replace(action, addresses=addresses)
            else:
                yield cases, action


def _choices(
    conditions: Conditions, keys: Keys, value: Expression | None
) -> list[tuple[Expression | None, Cases]]:
    """A map that the files do not settle stands for itself."""
    if isinstance(value, Lookup):
        return [(found or value, cases) for found, cases in conditions.lookup(keys, value).items()]
    if value is None or is_constant(value) or isinstance(value, Concat):
        return [(value, HOLDS)]
    return [(value, doubtful(str(value)))]


def _is_foreign(host: Expression | None, keys: Keys) -> bool:
    """In an inet table, a translation leaves the packets of the other IP version alone."""
    if host is None or keys.table_family != "inet" or not is_constant(host):
        return False
    first = str(host.left if isinstance(host, Binary) else host)
    if ":" in first:
        return keys.family is Family.IPV4
    return first[:1].isdigit() and keys.family is Family.IPV6


def _action(nat: Nat, family: Family, host: Expression | None, port: Expression | None) -> Action:
    if nat.kind == "redirect":
        return Drop(answers=True)
    given = all(each is None or is_constant(each) for each in (host, port))
    if "netmap" in nat.flags or not given:
        return Opaque()
    if host is None and port is None and nat.kind != "masquerade":
        raise ValueError(f"{nat.kind} needs an address or a port")
    try:
        addresses = None if host is None else ADDRESS[family].span(host)
    except UnsettledError:
        addresses = (0, family.source.top)
    ports = None if port is None else PORT.span(port)
    random = "random" in nat.flags or "fully-random" in nat.flags
    return Translate(nat.kind != "dnat", addresses, ports, random)
