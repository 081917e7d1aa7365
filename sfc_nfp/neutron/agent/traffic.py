"""Which packets are a port chain's, at the ports where it shares them with others."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_interface
from itertools import combinations
from typing import Any, NamedTuple

from nfp_analyzer import traffic
from nfp_analyzer.claims import claims, replies
from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import Direction, Field
from nfp_analyzer.match import Match, both, ranges
from nfp_analyzer.match_syntax import parse_match
from nfp_analyzer.plan import Claim, Policy
from sfc_nfp.neutron import translation
from sfc_nfp.neutron.agent.layout import Layout
from sfc_nfp.neutron.description import Classifier, Port

_BLANK_CLASSIFIER = dict.fromkeys(
    f"{end}_{field}"
    for end in ("source", "destination")
    for field in ("ip_prefix", "port_range_min", "port_range_max")
)


class Entry(NamedTuple):
    """What enters the chain from one port."""

    port: Port
    direction: Direction
    claim: Claim
    mac: str | None = None
    """If set, only frames that are addressed to it."""


@dataclass(frozen=True, slots=True)
class Traffic:
    entries: tuple[Entry, ...]
    inside: tuple[Claim, Claim]
    """By direction, what its packets may look like as they leave any of its functions."""


def of(layout: Layout, policy: Policy | None) -> Traffic:
    """Without a policy, nothing is known of what its functions do to addresses."""
    chain, entries = layout.chain, []
    policy = policy or Policy(chain.name, (), symmetric=chain.symmetric)
    own: list[Match] = []
    related: list[Match] = []
    for classifier in chain.classifiers:
        named = _parsed(classifier.matches)
        forward, reverse = claims(replace(policy, classifier=named))
        mapped = _mapped(layout, named)
        reverse = Claim(reverse.own + replies(mapped), reverse.related)
        assert classifier.source, "a layout has no classifier without one"
        entries.append(Entry(classifier.source, Direction.FORWARD, forward))
        entries += _replies(layout, classifier, reverse) if chain.symmetric else ()
        # Translations count on the way out too, where replies are not steered.
        onward = claims(replace(policy, classifier=named, symmetric=True))[Direction.REVERSE]
        own += [*forward.own, *mapped, *replies(_without_fragment(onward.own))]
        related += both(_addresses(own), traffic.FRAGMENTS) + traffic.ERRORS
    whole = both(own, [traffic.WHOLE])
    turned = both(replies(_without_fragment(own)), [traffic.WHOLE])
    back = (*both(_addresses(turned), traffic.FRAGMENTS), *traffic.ERRORS)
    return Traffic(tuple(entries), (Claim(whole, tuple(related)), Claim(turned, back)))


def _parsed(texts: Iterable[str]) -> tuple[Match, ...]:
    return tuple(match for text in texts for match in parse_match(text, Origin("classifier")))


def _without_fragment(matches: Iterable[Match]) -> list[Match]:
    return [
        {f: values for f, values in each.items() if f is not Field.FRAGMENT} for each in matches
    ]


def _addresses(matches: Iterable[Match]) -> list[Match]:
    kept = (Field.FAMILY, Field.NW_SRC, Field.NW_DST, Field.IPV6_SRC, Field.IPV6_DST)
    return [{field: each[field] for field in kept if field in each} for each in matches]


def _mapped(layout: Layout, named: Sequence[Match]) -> tuple[Match, ...]:
    """The matches as each `ppg_n_tuple_mapping` in turn leaves them."""
    found: list[Match] = []
    for group in layout.chain.groups:
        if leaving := group.n_tuple_mapping.get("egress_n_tuple"):
            named = [_overridden(match, leaving) for match in named]
            found += [match for match in named if match not in found]
    return tuple(found)


def _overridden(match: Match, fields: Mapping[str, Any]) -> Match:
    six = any(":" in str(value) for value in fields.values())
    ported = Field.NW_PROTO in match and any("port" in key for key in fields)
    given = {key: value for key, value in fields.items() if ported or "port" not in key}
    head = {"ethertype": "IPv6" if six else "IPv4", "protocol": "tcp" if ported else None}
    written = _parsed(translation.matches(_BLANK_CLASSIFIER | given | head))
    if any("prefix" in key for key in given) and not both(
        [match], [{Field.FAMILY: written[0][Field.FAMILY]}]
    ):
        return match
    values: dict[Field, Any] = {}
    for each in written:
        for field in each.keys() - {Field.FAMILY, Field.NW_PROTO}:
            values[field] = ranges((*values.get(field, ()), *each[field]))
    return {**match, **values}


def _replies(layout: Layout, classifier: Classifier, claim: Claim) -> Iterator[Entry]:
    """They are on their way to the source port, or to a function that stands for it."""
    source, destination = classifier.source, classifier.destination
    if not (source and destination and destination.host):
        return
    for mac in dict.fromkeys(port.mac for port in (source, *layout.function_ports)):
        yield Entry(destination, Direction.REVERSE, claim, mac)
    # A function without a profile may translate, and what is sent to it is then a reply.
    for link in layout.links:
        group = link.group
        if link.port and group and not (group.profile or group.shared or group.tap):
            yield Entry(destination, Direction.REVERSE, Claim(related=({},)), link.port.mac)


def addresses(ports: Iterable[Port]) -> list[str]:
    """Matches for what comes from their own addresses."""
    own = (ip_interface(each).ip for port in ports for each in port.addresses)
    return [f"ip,nw_src={ip}" if ip.version == 4 else f"ipv6,ipv6_src={ip}" for ip in own]


def contested(owners: Sequence[Sequence[Match]]) -> list[Match]:
    """What two of the owners have."""
    counts: dict[object, tuple[Match, set[int]]] = {}
    for owner, matches in enumerate(owners):
        for match in matches:
            counts.setdefault(frozenset(match.items()), (match, set()))[1].add(owner)
    found = [match for match, having in counts.values() if len(having) > 1]
    single = [(match, having) for match, having in counts.values() if len(having) == 1]
    for (first, one), (second, other) in combinations(single, 2):
        found += both([first], [second]) if one != other else ()
    return found
