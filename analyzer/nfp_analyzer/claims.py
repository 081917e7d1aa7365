"""Widens a classifier until it holds every packet of the connections that it names."""

from collections import defaultdict
from collections.abc import Iterable

from nfp_analyzer import traffic
from nfp_analyzer.behaviour import Effect, Opaque, Translate
from nfp_analyzer.fields import (
    DESTINATION,
    PORT_PROTOCOLS,
    SOURCE,
    TRANSPORT_FIELDS,
    Direction,
    Family,
    Field,
)
from nfp_analyzer.function import Function
from nfp_analyzer.match import Match, Range, both, complement, one_of, overlap, ranges
from nfp_analyzer.match_index import MatchIndex, members
from nfp_analyzer.plan import Claim, Policy

Claims = tuple[Claim, Claim]
"""By direction."""

_MAX_IMAGES = 256
_FEW = 16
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


def claims(policy: Policy) -> Claims:
    """Whatever enters at one end may open a connection, whose replies must enter at the other."""
    classifier = _whole(policy.classifier)
    # A classifier that names flags or a TOS still needs the connection's other packets.
    there = _keeping(classifier, _REPLY_FIELD)
    if not policy.symmetric:
        return _claim(classifier, there), Claim()
    if there == ({},):
        return _claim(classifier, there), Claim(there)
    answers = replies(_through(policy, there, Direction.FORWARD, guessing=False))
    # Connections seldom open from a server's port, and a translation to an unknown address takes
    # in everything. Neither should keep other chains off the port, so those are only related.
    opening = tuple(match for match in answers if Field.TP_SRC not in match)
    images = _beyond(opening, _through(policy, opening, Direction.REVERSE, guessing=False))
    named = [match for match in replies(images) if match.keys() & (_ADDRESSES - {Field.FAMILY})]
    own = classifier + _whole(_beyond(there, named))
    while True:
        back = replies(_through(policy, there, Direction.FORWARD, guessing=True))
        more = _beyond(there, replies(_through(policy, back, Direction.REVERSE, guessing=True)))
        if not more:
            return _claim(own, there), _claim(_whole(answers), back)
        there = _beyond(more, there) + more


def _claim(own: tuple[Match, ...], connections: tuple[Match, ...]) -> Claim:
    possible = _whole(connections)
    return Claim(own, _beyond(own, possible + _companions(possible)))


def _through(
    policy: Policy, matches: tuple[Match, ...], direction: Direction, *, guessing: bool
) -> tuple[Match, ...]:
    """What the first packets that enter as `matches` may look like as they leave."""
    for function in policy.functions[:: 1 if direction is Direction.FORWARD else -1]:
        matches = _translated(matches, function, direction)
        if guessing:
            matches = _rewritten(matches, function, direction)
    return matches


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


def replies(matches: Iterable[Match]) -> tuple[Match, ...]:
    return tuple({_REPLY_FIELD[f]: values for f, values in match.items()} for match in matches)


def _beyond(own: tuple[Match, ...], related: Iterable[Match]) -> tuple[Match, ...]:
    """Those of `related` that no one match of `own` holds whole."""
    index = MatchIndex(own) if len(own) > _FEW else None

    def held(match: Match) -> bool:
        holders = (own[n] for n in members(index.holding(match))) if index else own
        return any(both([match], [each]) == (match,) for each in holders)

    return tuple(match for match in _distinct(related) if not held(match))


def _companions(matches: tuple[Match, ...]) -> tuple[Match, ...]:
    """Their fragments, which have no ports and in IPv6 no protocol, and anyone's ICMP errors."""
    ipv4, ipv6 = ({Field.FAMILY: one_of(each), Field.FRAGMENT: one_of(1)} for each in Family)
    return (
        both(_keeping(matches, _ADDRESSES | {Field.NW_PROTO}), [ipv4])
        + both(_keeping(matches, _ADDRESSES), [ipv6])
        + both(_keeping(matches, _RECEIVER), traffic.ERRORS)
    )


def _translated(
    matches: tuple[Match, ...], function: Function, direction: Direction
) -> tuple[Match, ...]:
    """The matches, and what the function's NAT rules may make of them."""
    for table in function.behaviour.tables if function.behaviour else ():
        if not table.translates or table.family is None:
            continue
        rules = [rule for chain in table.chains.values() for rule in chain]
        images = []
        for match in both(matches, [{Field.FAMILY: one_of(table.family)}]):
            targets: dict[bool, list[Translate]] = defaultdict(list)
            going = [{**match, Field.DIRECTION: one_of(direction)}]
            for rule in rules:
                if isinstance(rule.action, Translate) and both(going, rule.matches):
                    targets[rule.action.source].append(rule.action)
            images += [_image(match, table.family, each) for each in targets.values()]
        added = _beyond(matches, images)
        matches += added
        if len(added) > _MAX_IMAGES:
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


def _rewritten(
    matches: tuple[Match, ...], function: Function, direction: Direction
) -> tuple[Match, ...]:
    """The matches without the fields that the function is said to write, to unknown values."""
    if function.native and function.behaviour:
        return matches
    if not function.declared and function.behaviour and function.behaviour.touches is not None:
        # It opens connections of its own, or unwraps them.
        touched = _keeping(function.behaviour.touches, _REPLY_FIELD)
        return matches + touched if direction is Direction.FORWARD else matches
    written = function.declared.writes if function.declared else frozenset()
    if direction is Direction.REVERSE:
        written = frozenset(_REPLY_FIELD[field] for field in _REPLY_FIELD if field in written)
    if function.behaviour is None and not function.declared and function.role in _TRANSLATING_ROLES:
        written = SOURCE | DESTINATION
    for rule in function.behaviour.rules() if function.behaviour else ():
        if isinstance(rule.action, Opaque) and rule.matches:
            written |= SOURCE | DESTINATION
        elif isinstance(rule.action, Effect):
            written |= rule.action.writes
    return _keeping(matches, set(Field) - written)
