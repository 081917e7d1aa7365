"""Which packets are a port chain's, at the ports where it shares them with others."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_network
from typing import Any, NamedTuple

from nfp_analyzer import traffic
from nfp_analyzer.claims import claims, replies
from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import SOURCE, Direction, Field
from nfp_analyzer.match import Match, both, ranges
from nfp_analyzer.match_syntax import parse_match
from nfp_analyzer.notation import spell_matches
from nfp_analyzer.plan import Claim, Policy
from sfc_nfp.neutron import translation
from sfc_nfp.neutron.agent.layout import Layout
from sfc_nfp.neutron.description import Classifier, Port, PortChain

ELSEWHERE = "elsewhere"
"""As an entry's MAC: any that no other entry takes."""
MAX_ADDRESSES = 1024
_EVERY_PORT = 50
_RECEIVER = (Field.FAMILY, Field.NW_DST, Field.IPV6_DST)
_ADDRESSES = (*_RECEIVER, Field.NW_SRC, Field.IPV6_SRC)
_BLANK_CLASSIFIER = dict.fromkeys(
    f"{end}_{field}"
    for end in ("source", "destination")
    for field in ("ip_prefix", "port_range_min", "port_range_max")
)


class Entry(NamedTuple):
    """What enters the chain from one port, or else from the chains that it follows."""

    port: Port | None
    direction: Direction
    claim: Claim
    mac: str | None = None
    """If set, only frames that are addressed to it."""


@dataclass(frozen=True, slots=True)
class Traffic:
    entries: tuple[Entry, ...]
    inside: tuple[Claim, Claim]
    """By direction, what its packets may look like as they leave any of its functions."""
    guessed: tuple[Claim, Claim] = (Claim(), Claim())
    """The same with any source, if one of its functions may be a NAT that nobody has declared."""

    def size(self, layout: Layout) -> int:
        """About how many hooks it needs, if one host has all its ports."""
        entering = sum(_count(each.claim) for each in self.entries)
        leaving = sum(map(_count, (*self.inside, *self.guessed)))
        leaving += _EVERY_PORT + sum(len(port.addresses) for port in layout.ends(Direction.FORWARD))
        return 3 * entering + len(layout.links) * leaving + 8 * address_count(layout.chain)


def _count(claim: Claim) -> int:
    return len(spell_matches(claim.own + claim.related))


def address_count(chain: PortChain) -> int:
    return sum(len(port.addresses) + len(port.address_pairs) for port in {*chain.ports()})


def of(layout: Layout, policy: Policy | None) -> Traffic:
    """Without a policy its functions get no packet, so none is translated."""
    chain, entries = layout.chain, []
    known = policy or Policy(chain.name, (), symmetric=chain.symmetric)
    inside: list[Match] = []
    for classifier in chain.classifiers:
        source, named = classifier.source, _parsed(classifier.matches)
        assert source, "a layout has no classifier without one"
        forward, reverse = claims(replace(known, classifier=named))
        entries.append(Entry(None if layout.follows else source, Direction.FORWARD, forward))
        if chain.symmetric:
            mapped = replies(_mapped(layout, named)) if policy else ()
            claim = Claim(reverse.own + mapped, reverse.related)
            entries += _replies(layout, classifier, claim, translated=policy is not None)
        if not policy:
            continue
        if source.port_security and not layout.follows:
            named = both(named, having([source], source=True, pairs=True))
        # Translations count on the way out too, where replies are not steered.
        answers = claims(replace(known, classifier=named, symmetric=True))[Direction.REVERSE]
        inside += replies(_without_fragment(answers.own)) if named else ()
        inside += _mapped(layout, named)
    guessed = from_anywhere(inside) if layout.undeclared else []
    return Traffic(tuple(entries), _both_ways(inside), _both_ways(guessed))


def from_anywhere(matches: Iterable[Match]) -> list[Match]:
    return _keeping(matches, [each for each in Field if each not in SOURCE])


def arriving(claim: Claim) -> tuple[Match, ...]:
    """The packets that those of an entry answer."""
    return both(replies(_without_fragment(claim.own)), [traffic.WHOLE])


def _both_ways(forward: Sequence[Match]) -> tuple[Claim, Claim]:
    return _with_companions(forward), _with_companions(replies(forward))


def having(ports: Iterable[Port], *, source: bool, pairs: bool = False) -> tuple[Match, ...]:
    """Packets from, or else to, their addresses. With `pairs`, their allowed ones count too."""
    listed = [*ports]
    own = (ip_network(each.ip) for port in listed for each in port.interfaces)
    more = (each for port in listed for _, each in port.address_pairs if pairs)
    networks = (*own, *(ip_network(each, strict=False) for each in more))
    return traffic.addressed(networks, source=source)


def _with_companions(own: Sequence[Match]) -> Claim:
    """A fragment has no ports, and an ICMP error may come from anyone, if its receiver is known."""
    fragments = both(_keeping(own, _ADDRESSES), traffic.FRAGMENTS)
    named = [each for each in own if each.keys() & _RECEIVER[1:]]
    rest = [each for each in own if not each.keys() & _RECEIVER[1:]]
    errors = both([*_keeping(named, _RECEIVER), *_keeping(rest, _ADDRESSES)], traffic.ERRORS)
    return Claim(both(own, [traffic.WHOLE]), fragments + errors)


def _parsed(texts: Iterable[str]) -> tuple[Match, ...]:
    return tuple(match for text in texts for match in parse_match(text, Origin("classifier")))


def _without_fragment(matches: Iterable[Match]) -> list[Match]:
    return [
        {f: values for f, values in each.items() if f is not Field.FRAGMENT} for each in matches
    ]


def _keeping(matches: Iterable[Match], kept: Sequence[Field]) -> list[Match]:
    found = (tuple((field, each[field]) for field in kept if field in each) for each in matches)
    return [dict(each) for each in dict.fromkeys(found)]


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


def _replies(
    layout: Layout, classifier: Classifier, claim: Claim, *, translated: bool
) -> Iterator[Entry]:
    """They are on their way to the source port, or to a function that stands for it."""
    destination = classifier.destination
    if not (classifier.source and destination and destination.host):
        return
    sources = layout.ends(Direction.FORWARD) if layout.follows else [classifier.source]
    macs = [mac for port in sources for mac in (port.mac, *(m for m, _ in port.address_pairs))]
    macs += (port.mac for port in layout.passed if translated)
    for mac in dict.fromkeys(macs):
        yield Entry(destination, Direction.REVERSE, claim, mac)
    # A frame for any other MAC may be flooded, and so reach the source all the same.
    own = having(sources, source=False, pairs=True)
    if address_count(layout.chain) > MAX_ADDRESSES:
        own = ({},)  # It is refused, and dropping its traffic must not take too many flows either.
    named = (each for each in claim.own if each.keys() & _RECEIVER[1:])
    astray = (*both(claim.own, own), *(() if all(p.port_security for p in sources) else named))
    yield Entry(destination, Direction.REVERSE, Claim(astray, both(claim.related, own)), ELSEWHERE)
    # A function without a profile may translate, and what is sent to it is then a reply.
    guess = _with_companions(replies(from_anywhere(_parsed(classifier.matches))))
    for link in layout.links if translated else ():
        if not (link.port and (group := link.group)):
            continue
        if not (group.profile or group.shared or group.tap):
            yield Entry(destination, Direction.REVERSE, Claim(related=({},)), link.port.mac)
        elif group in layout.undeclared:
            related = Claim(related=guess.own + guess.related)
            yield Entry(destination, Direction.REVERSE, related, link.port.mac)
