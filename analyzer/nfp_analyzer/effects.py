"""A function's footprint: what its rules show, and what may be assumed of it."""

from nfp_analyzer.behaviour import Behaviour, Drop, Effect, Log, Opaque, Rule, Translate
from nfp_analyzer.fields import (
    DESTINATION,
    FIVE_TUPLE,
    HEADER,
    PAYLOAD,
    SOURCE,
    Direction,
    Family,
    Field,
)
from nfp_analyzer.footprint import OPAQUE, ROLES, Footprint
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.match import contains

_NOT_IN_THE_PACKET = {Field.DIRECTION, Field.FAMILY, Field.FRAGMENT, Field.VLAN, Field.CT_STATE}
_ROUTING = Footprint(frozenset({Field.NW_DST, Field.IPV6_DST}))


def inspects(behaviour: Behaviour) -> bool:
    """Whether the function works on packets in ways that its rules do not spell out."""
    return behaviour.beyond != Footprint()


def tracks(behaviour: Behaviour) -> bool:
    """Whether one packet's fate may depend on the packets that came before it."""
    return any(
        rule.unknown
        or isinstance(rule.action, Translate | Opaque)
        or any(Field.CT_STATE in match for match in rule.matches)
        for rule in behaviour.rules()
    )


def rule_footprint(behaviour: Behaviour, direction: Direction) -> Footprint:
    """The footprint of all the rules together, on packets that go in `direction`."""
    # An IDS's rules share a few headers and actions.
    alike = {(id(r.matches), id(r.action), not r.unknown): r for r in behaviour.rules()}
    rules = [rule for rule in alike.values() if rule.matches]
    actions = {rule.action for rule in rules}
    remembers = tracks(behaviour)
    stateful = remembers or any(isinstance(action, Effect | Log) for action in actions)
    reads: set[str] = {field for rule in rules for match in rule.matches for field in match}
    if stateful:
        reads |= FIVE_TUPLE
    if any(rule.unknown for rule in rules):
        reads |= HEADER | {PAYLOAD}
    writes = {field for rule in rules for field in _writes(rule, direction)}
    absent = set(Family) - behaviour.families
    foreign = {field for each in absent for field in (each.source, each.destination)}
    footprint = behaviour.beyond | Footprint(
        frozenset(reads - _NOT_IN_THE_PACKET - foreign),
        frozenset(writes - foreign),
        drops=any(isinstance(action, Drop) for action in actions),
        stateful=stateful,
        answers=Drop(answers=True) in actions or (remembers and not inspects(behaviour)),
    )
    return footprint | OPAQUE if Opaque() in actions else footprint


def _writes(rule: Rule, direction: Direction) -> frozenset[str]:
    action = rule.action
    if isinstance(action, Effect):
        return action.writes
    if not isinstance(action, Translate):
        return frozenset()
    written: frozenset[str] = frozenset()
    for opened in Direction:
        if any(contains(match.get(Field.DIRECTION, ((0, 1),)), opened) for match in rule.matches):
            written |= SOURCE if action.source == (opened is direction) else DESTINATION
    return written


def assumed_footprint(function: Function, direction: Direction) -> Footprint:
    """What holds for all its traffic. Rules only add to it, unless they are authoritative."""
    assumed = function.declared or ROLES[function.role]
    if function.behaviour is not None:
        shown = rule_footprint(function.behaviour, direction)
        assumed = shown if function.authoritative and not function.declared else assumed | shown
    return assumed | _ROUTING if function.mode is Mode.ROUTED else assumed
