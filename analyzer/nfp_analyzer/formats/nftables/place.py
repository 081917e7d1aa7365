"""What is known at one point of the forwarding path: interfaces, routes and connections."""

from collections.abc import Sequence
from dataclasses import dataclass

from nfp_analyzer.behaviour import Idle
from nfp_analyzer.fields import Family
from nfp_analyzer.formats.iptables.address_types import address_type
from nfp_analyzer.formats.iptables.cases import FAILS, HOLDS, Case, Cases, conjoin, merged
from nfp_analyzer.formats.iptables.placement import Placement
from nfp_analyzer.formats.iptables.tracking import Tracking
from nfp_analyzer.formats.nftables.tree import Compare, Elements, Expression, Word
from nfp_analyzer.match import Match

INTERFACE_KEYS = ("meta iif", "meta iifname", "meta oif", "meta oifname")
_HOOKS = {"ingress": "PREROUTING", "egress": "POSTROUTING"}
_ADDRESS_TYPES = {"fib saddr type": "--src-type", "fib daddr type": "--dst-type"}
_TYPE_NAMES = {"local", "unicast", "broadcast", "multicast"}
_FOUND = {"0": False, "missing": False, "exists": True}


def fitting(match: Match) -> Cases:
    return (Case((match,)),) if all(match.values()) else FAILS


def doubtful(text: str, match: Match | None = None, idle: Idle | None = None) -> Cases:
    return (Case((match or {},), (), (text,), idle or Idle()),)


@dataclass(frozen=True)
class Place:
    placement: Placement
    tracking: Tracking
    hook: str
    frames: bool
    """Its table is of the bridge or netdev family, and so names ports and not their bridge."""
    declared: bool = True
    """Otherwise it may be at a device that lies below those of the chain file."""

    @property
    def family(self) -> Family:
        return self.placement.family

    @property
    def has_routed(self) -> bool:
        return self.placement.routed and self.hook not in ("ingress", "prerouting")

    def named(self, key: str, names: Sequence[Expression], negated: bool, text: str) -> Cases:
        each = [self._interface(key, name, negated, text) for name in dict.fromkeys(names)]
        if not negated:
            cases = _saying(tuple(case for cases in each for case in cases), text)
            return tuple(sorted(cases, key=lambda case: bool(case.unknown)))
        cases = HOLDS
        for other in each:
            cases = _saying(conjoin(cases, other), text)
        return cases

    def states(self, names: Sequence[str], text: str) -> Cases:
        """In iptables' words, so `snat` and `dnat` are states too."""
        module = ("state", (("--state", (",".join(names),), False),))
        return _saying(self.tracking.cases(module), text) if names else FAILS

    def looked_up(self, compare: Compare) -> Cases | None:
        """The usual questions to the routing table and to NAT. None for any other."""
        key, right, text = str(compare.left), compare.right, str(compare)
        negated = compare.operator == "!="
        listed = [each.key for each in right.items] if isinstance(right, Elements) else [right]
        words = [str(each) for each in listed]
        if self.frames or compare.operator not in ("", "==", "!=") or not words:
            return None
        if key == "ct status" and not compare.operator and words in (["dnat"], ["snat"]):
            return self.states(words, text)
        if key in _ADDRESS_TYPES and self.placement.routed and _TYPE_NAMES.issuperset(words):
            module = ("addrtype", ((_ADDRESS_TYPES[key], (",".join(words),), negated),))
            cases = address_type(module, self.placement.sides, self.family, self.has_routed)
            return _saying(cases, text)
        if key == "fib saddr . iif oif" and self.hook == "prerouting" and str(right) in _FOUND:
            inverted = (("--invert", (), False),) * (_FOUND[str(right)] == negated)
            return _saying(self.placement.reverse_path(("rpfilter", inverted)), text)
        return None

    def _interface(self, key: str, name: Expression, negated: bool, text: str) -> Cases:
        if not isinstance(name, Word):
            raise ValueError(f"{str(name)[:60]} is not the name of an interface")
        inward, pattern = key.startswith("meta i"), name.text
        by_number = pattern.isdecimal() and not key.endswith("name")
        if by_number or pattern.endswith(("+", "\\*")) or not (pattern and self.declared):
            return doubtful(text)
        hook = _HOOKS.get(self.hook, self.hook.upper())
        option = "-i" if inward else "-o"
        if self.frames and not self.placement.routed:
            if hook == "POSTROUTING" and inward:
                return doubtful(text)
            option = "--physdev-in" if inward else "--physdev-out"
        if pattern.endswith("*"):
            pattern = f"{pattern[:-1]}+"
        return _saying(self.placement.interface((option, (pattern,), negated), hook), text)


def _saying(cases: Cases, text: str) -> Cases:
    """With what is unknown in the rule's own words."""
    said = merged(case._replace(unknown=(text,)) if case.unknown else case for case in cases)
    return tuple(case._replace(matches=_distinct(case.matches)) for case in said)


def _distinct(matches: tuple[Match, ...]) -> tuple[Match, ...]:
    return tuple({frozenset(each.items()): each for each in matches}.values())
