"""What a function's connections need, if they are to be shared among several instances."""

from nfp_analyzer.behaviour import Opaque, Translate
from nfp_analyzer.effects import assumed_footprint
from nfp_analyzer.fields import DESTINATION, SOURCE, Direction
from nfp_analyzer.function import Function


def keeps_state(function: Function) -> bool:
    return any(assumed_footprint(function, each).stateful for each in Direction)


def hides_sources(function: Function) -> bool:
    """Whether it is a NAT that may give two clients the same address."""
    rules = function.behaviour.rules() if function.behaviour else ()
    translated = any(isinstance(each.action, Translate) and each.action.source for each in rules)
    return translated or function.kind == "nat"


def renames(function: Function) -> bool:
    """Whether a connection may leave it with other addresses or ports."""
    rules = function.behaviour.rules() if function.behaviour else ()
    if any(isinstance(each.action, Translate | Opaque) for each in rules):
        return True
    if function.role in ("firewall", "ips") and not function.declared:
        return False
    writes = assumed_footprint(function, Direction.FORWARD).writes
    return function.role == "proxy" or bool(writes & (SOURCE | DESTINATION))
