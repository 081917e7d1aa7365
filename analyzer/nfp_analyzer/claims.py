"""Widens a classifier until it holds every packet of the connections that it names."""

from collections import defaultdict
from collections.abc import Iterable

from nfp_analyzer import traffic
from nfp_analyzer.behaviour import Effect, Opaque, Translate
from nfp_analyzer.fields import DESTINATION, PORT_PROTOCOLS, SOURCE, TRANSPORT_FIELDS, Family, Field
from nfp_analyzer.function import Function
from nfp_analyzer.match import Match, Range, both, complement, one_of, overlap, ranges
from nfp_analyzer.plan import Claim, Policy

_MAX_MATCHES = 256
_TRANSLATING_ROLES = {"nat", "load-balancer", "vpn"}
_REPLY_FIELD = {
    Field.FAMILY: Field.FAMILY,
    Field.NW_PROTO: Field.NW_PROTO,
    Field.NW_SRC: Field.NW_DST,
    Field.NW_DST: Field.NW_SRC,
    Field.IPV6_SRC: Field.IPV6_DST,
    Field.IPV6_DST: Field.IPV6_SRC,
    Field.TP_SRC: Field.TP_DST,
    Field.TP_DST: Field.TP_SRC,
}
_RECEIVER = {Field.FAMILY, Field.NW_DST, Field.IPV6_DST}
_ADDRESSES = _RECEIVER | {Field.NW_SRC, Field.IPV6_SRC}


def claims(policy: Policy) -> tuple[Claim, Claim]:
    classifier = _whole(policy.classifier)
    # A classifier that names flags or a TOS still needs the connection's other packets.
    connections = _keeping(classifier, _REPLY_FIELD)
    forward = Claim(classifier, _beyond(classifier, _whole(connections) + _companions(classifier)))
    if not policy.symmetric:
        return forward, Claim()
    known = guessed = connections
    for function in policy.functions:
        known = _translated(known, function)
        guessed = _rewritten(_translated(guessed, function), function)
    own, possible = _whole(_replies(known)), _whole(_replies(guessed))
    return forward, Claim(own, _beyond(own, possible + _companions(possible)))


def _whole(matches: Iterable[Match]) -> tuple[Match, ...]:
    """The switch reads a fragment's ports as 0, which must not make it one chain's own."""
    return tuple(
        match if TRANSPORT_FIELDS.isdisjoint(match) else {Field.FRAGMENT: one_of(0), **match}
        for match in matches
    )


def _distinct(matches: Iterable[Match]) -> tuple[Match, ...]:
    return tuple({frozenset(match.items()): match for match in matches}.values())


def _keeping(matches: Iterable[Match], fields: Iterable[str]) -> tuple[Match, ...]:
    kept = set(fields)
    return _distinct({f: values for f, values in match.items() if f in kept} for match in matches)


def _replies(matches: Iterable[Match]) -> tuple[Match, ...]:
    return tuple({_REPLY_FIELD[f]: values for f, values in match.items()} for match in matches)


def _beyond(own: tuple[Match, ...], related: Iterable[Match]) -> tuple[Match, ...]:
    """Those of `related` that no one match of `own` holds whole."""
    return tuple(
        match
        for match in _distinct(related)
        if not any(both([match], [each]) == (match,) for each in own)
    )


def _companions(matches: tuple[Match, ...]) -> tuple[Match, ...]:
    """Their fragments, which have no ports and in IPv6 no protocol, and anyone's ICMP errors."""
    ipv4, ipv6 = ({Field.FAMILY: one_of(each), Field.FRAGMENT: one_of(1)} for each in Family)
    return (
        both(_keeping(matches, _ADDRESSES | {Field.NW_PROTO}), [ipv4])
        + both(_keeping(matches, _ADDRESSES), [ipv6])
        + both(_keeping(matches, _RECEIVER), traffic.ERRORS)
    )


def _translated(matches: tuple[Match, ...], function: Function) -> tuple[Match, ...]:
    """The matches, and what the function's NAT rules may make of them."""
    for table in function.behaviour.tables if function.behaviour else ():
        if not table.translates or table.family is None:
            continue
        rules = [rule for chain in table.chains.values() for rule in chain]
        images = []
        for match in both(matches, [{Field.FAMILY: one_of(table.family)}]):
            targets: dict[bool, list[Translate]] = defaultdict(list)
            for rule in rules:
                forward = both([{**match, Field.DIRECTION: one_of(0)}], rule.matches)
                if isinstance(rule.action, Translate) and forward:
                    targets[rule.action.source].append(rule.action)
            images += [_image(match, table.family, each) for each in targets.values()]
        matches += _beyond(matches, images)
        if len(matches) > _MAX_MATCHES:
            matches = _keeping(matches, {Field.FAMILY, Field.NW_PROTO})
    return matches


def _image(match: Match, family: Family, targets: list[Translate]) -> Match:
    image = dict(match)

    def write(field: Field, parts: list[Range | None]) -> None:
        kept = match.get(field, complement(field, ()))
        values = ranges(each for part in parts for each in ([part] if part else kept))
        image.pop(field, None)
        if complement(field, values):
            image[field] = values

    source = targets[0].source
    write(family.source if source else family.destination, [each.addresses for each in targets])
    protocols = match.get(Field.NW_PROTO)
    if source:
        image.pop(Field.TP_SRC, None)
    elif protocols and overlap(protocols, one_of(*PORT_PROTOCOLS)) == protocols:
        write(Field.TP_DST, [each.ports for each in targets])
    return image


def _rewritten(matches: tuple[Match, ...], function: Function) -> tuple[Match, ...]:
    """The matches without the fields that the function is said to write, to unknown values."""
    if not function.declared and function.behaviour and function.behaviour.touches is not None:
        # It opens connections of its own, or unwraps them.
        return matches + _keeping(function.behaviour.touches, _REPLY_FIELD)
    written = function.declared.writes if function.declared else frozenset()
    if function.behaviour is None and not function.declared and function.role in _TRANSLATING_ROLES:
        written = SOURCE | DESTINATION
    for rule in function.behaviour.rules() if function.behaviour else ():
        if isinstance(rule.action, Opaque) and rule.matches:
            written |= SOURCE | DESTINATION
        elif isinstance(rule.action, Effect):
            written |= rule.action.writes
    return _keeping(matches, set(Field) - written)
