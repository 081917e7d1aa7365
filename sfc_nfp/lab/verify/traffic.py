"""Chooses the conversations for a chain. The same seed gives the same ones."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from random import Random

from nfp_analyzer.behaviour import Rule
from nfp_analyzer.fields import PORT_PROTOCOLS, TCP_FLAG, Direction, Family, Field, Protocol
from nfp_analyzer.function import Mode
from nfp_analyzer.match import Match, Packet, contains
from nfp_analyzer.match_syntax import DEFAULT_TTL
from nfp_analyzer.plan import Policy
from nfp_analyzer.trace import Verdict, trace
from sfc_nfp.lab.endpoints import Endpoints, address_of, is_host
from sfc_nfp.lab.verify import scripts
from sfc_nfp.lab.verify.aims import Aims
from sfc_nfp.lab.verify.packets import ECHO_REQUEST, HEADER_BYTES, Flow
from sfc_nfp.lab.verify.scripts import Conversation, Script
from sfc_nfp.lab.verify.signatures import bait
from sfc_nfp.lab.verify.voice import Voice

MAX_RULES = 300
"""Of each function; a sample beyond that."""
MAX_PROBES = 1500
MAX_SIGNATURES = 40
"""Of each IDS."""

_MAX_TRACED = 300
_TOS_VALUES = (0, 0, 0, 0x02, 0x03, 0x10, 0xB8)
_EXPERIMENTAL_PROTOCOL = 253
_FIRST_PORT, _PORT_COUNT = 20_000, 10_000


class Traffic:
    def __init__(
        self, policy: Policy, ends: Mapping[Family, Endpoints], mtu: int, seed: int
    ) -> None:
        self._policy, self._mtu = policy, mtu
        self._random = Random(seed)
        self._aims = Aims(policy, ends, self._random)
        self._routers = sum(each.mode is Mode.ROUTED for each in policy.functions)
        self._serial_numbers = count()
        self._counting = [
            match
            for function in policy.functions
            for rule in (function.behaviour.rules() if function.behaviour else ())
            if any(hits > 1 for _, hits in rule.idle.checks)
            for match in rule.matches
        ]

    def generated(self) -> list[Conversation]:
        matches = list(self._matches())
        inside = [(match, packet) for match in matches for packet in self._aims.inside(match)]
        centres = _distinct(packet for _, packet in inside if self._aims.is_repeatable(packet))
        edges = _distinct(edge for pair in inside for edge in self._aims.edges(*pair))
        probes = self._sample(centres, MAX_PROBES // 2)
        probes += self._sample(edges, MAX_PROBES - len(probes))
        return [
            *(each for packet in self._typical(centres) for each in self._scenarios(packet)),
            *(each for rule in self._signatures() for each in self._baits(rule)),
            *map(self._probe, filter(self._aims.is_repeatable, _apart(probes))),
        ]

    def given(self, packets: Iterable[Packet]) -> list[Conversation]:
        """One conversation for each flow among the packets. Absent addresses are the ends'."""
        flows: dict[tuple[Direction, Flow], list[tuple[Flow, Packet]]] = {}
        for packet in packets:
            direction = Direction(packet.get(Field.DIRECTION, Direction.FORWARD))
            usual = self._aims.between_ends(Family(packet[Field.FAMILY]), direction)[0]
            flow = self._flow({**usual, **packet})
            flows.setdefault((direction, replace(flow, tos=0, ttl=0)), []).append((flow, packet))
        return [
            Conversation(
                "given packets",
                direction,
                partial(scripts.given, described=described),
                has_fragments=any(packet.get(Field.FRAGMENT) for _, packet in described),
            )
            for (direction, _), described in flows.items()
        ]

    def _matches(self) -> Iterator[Match]:
        yield {}
        for protocol in (Protocol.SCTP, _EXPERIMENTAL_PROTOCOL):
            yield {Field.NW_PROTO: ((protocol, protocol),)}
        yield from self._policy.classifier
        filters = [match for edge in self._policy.shape.edges for match in edge.filter or ()]
        yield from self._sample(filters, MAX_RULES)
        for function in self._policy.functions:
            yield from function.watches or ()
            rules = list(function.behaviour.rules()) if function.behaviour else []
            yield from self._sample([each for rule in rules for each in rule.matches], MAX_RULES)

    def _signatures(self) -> Iterator[Rule]:
        for function in self._policy.functions:
            if function.kind == "snort" and function.behaviour:
                rules = [each for each in function.behaviour.rules() if "content" in each.text]
                yield from self._sample(rules, MAX_SIGNATURES)

    def _typical(self, packets: list[Packet]) -> list[Packet]:
        """One opening for each direction, family, protocol, verdict and kind of translation."""
        chosen: dict[tuple[object, ...], Packet] = {}
        plain = [each for each in packets if _is_plain(each)]
        # Those for the match of everything come first, and go from end to end.
        for packet in plain[:20] + self._sample(plain[20:], _MAX_TRACED):
            family = Family(packet[Field.FAMILY])
            opening = {Field.NW_TTL: DEFAULT_TTL, **packet}
            if packet[Field.NW_PROTO] == Protocol.TCP:
                opening[Field.TCP_FLAGS] = TCP_FLAG["syn"]
            elif packet[Field.NW_PROTO] == family.icmp:
                opening[Field.ICMP_TYPE] = ECHO_REQUEST[family]
            way = trace(self._policy, opening, idle=True)
            addresses = (family.source, family.destination)
            changed = tuple(way.packet.get(each) != packet[each] for each in addresses)
            outside = any(not step.function for step in way.steps)
            kind = (packet[Field.DIRECTION], family, packet[Field.NW_PROTO])
            chosen.setdefault((*kind, way.verdict is Verdict.DROP, changed, outside), packet)
        return list(chosen.values())

    def _scenarios(self, packet: Packet) -> Iterator[Conversation]:
        say = partial(self._conversation, packet)
        family, protocol = Family(packet[Field.FAMILY]), packet[Field.NW_PROTO]
        room = self._mtu - HEADER_BYTES[family]
        if protocol == Protocol.TCP:
            for ending in ("fin", "reset", "far reset"):
                sizes = [room - 20, *(self._random.randint(1, 1200) for _ in range(5))]
                data = [self._random.randbytes(size) for size in sizes]
                script = partial(scripts.session, request=data, response=data[::-1], ending=ending)
                yield say(f"a connection ended by {ending}", script)
            yield replace(say("repeated segments", scripts.repeats), numbered=False)
            yield say("a refused connection", scripts.refused)
            for flags in ("ack", "rst", "fin ack", "syn ack", "syn fin"):
                yield say(f"a stray {flags}", partial(scripts.stray, flags=flags))
        else:
            sizes = [room - 8, 8, 9, *(self._random.randint(8, 1200) for _ in range(9))]
            yield say("a burst", partial(scripts.burst, sizes=sizes))
            yield replace(
                say("alike datagrams", partial(scripts.burst, sizes=[16] * 4)), numbered=False
            )
            for backwards in (False, True):
                script = partial(scripts.fragmented, backwards=backwards)
                title = "fragments, last first" if backwards else "fragments"
                yield replace(say(title, script), has_fragments=True)
        if protocol == family.icmp:
            yield say("an unasked echo reply", scripts.unasked_reply)
        elif (family, protocol) == (Family.IPV4, Protocol.UDP):
            yield say("no checksum", scripts.unsummed)
        yield say("ICMP errors", scripts.errors)
        yield say("an unrelated ICMP error", scripts.unrelated_error)
        yield say("two hosts with one port", scripts.rivals)
        for ttl in range(1, self._routers + 2):
            yield say(f"TTL {ttl}", partial(scripts.expiring, ttl=ttl))
            yield say(f"TTL {ttl} in an open connection", partial(scripts.expiring_later, ttl=ttl))

    def _baits(self, rule: Rule) -> Iterator[Conversation]:
        if not (found := bait(rule.text)):
            return
        payload, title = found.payload, f"the signature at {rule.origin}"
        matches = [_turned(each) if found.from_responder else each for each in rule.matches]
        aimed = _distinct(packet for match in matches for packet in self._aims.inside(match))
        for packet in self._sample([each for each in aimed if _is_plain(each)], 24):
            say = partial(self._conversation, packet, title)
            if packet[Field.NW_PROTO] == Protocol.TCP:
                half = len(payload) // 2
                for parts in ([payload], [payload[:half] or b".", payload[half:]]):
                    sides = ([b"hello"], parts) if found.from_responder else (parts, [b"hello"])
                    yield say(
                        partial(scripts.session, request=sides[0], response=sides[1], ending="fin")
                    )
            else:
                asked, answered = (b"", payload) if found.from_responder else (payload, b"")
                yield say(partial(scripts.brief, payload=asked, reply=answered))
                yield replace(say(partial(scripts.fragmented, payload=payload)), has_fragments=True)

    def _probe(self, packet: Packet) -> Conversation:
        title = "a rule's boundary"
        if packet.keys().isdisjoint((Field.TCP_FLAGS, Field.ICMP_TYPE)):
            in_turn = partial(scripts.in_turn, direction=Direction(packet[Field.DIRECTION]))
            return self._conversation(
                packet, title, scripts.brief if _has_own_port(packet) else in_turn
            )
        script = partial(scripts.given, described=[(self._flow(packet), packet)])
        return self._opening_with(packet, title, script)

    def _conversation(
        self, packet: Packet, title: str, script: Callable[[Flow, Voice], Script]
    ) -> Conversation:
        flow = self._flow({Field.NW_TOS: self._random.choice(_TOS_VALUES), **packet})
        return self._opening_with(packet, title, partial(script, flow))

    def _opening_with(
        self, packet: Packet, title: str, script: Callable[[Voice], Script]
    ) -> Conversation:
        counted = any(
            all(contains(match[field], packet[field]) for field in match.keys() & packet.keys())
            for match in self._counting
        )
        return Conversation(title, Direction(packet[Field.DIRECTION]), script, counted=counted)

    def _flow(self, packet: Packet) -> Flow:
        family, protocol = Family(packet[Field.FAMILY]), packet.get(Field.NW_PROTO, 0)
        # Each flow has a port of its own. The next one stays free, for a NAT that needs another.
        port = _FIRST_PORT + 4 * (next(self._serial_numbers) % _PORT_COUNT)
        ports = (port, port) if protocol == family.icmp else (0, 0)
        if protocol in PORT_PROTOCOLS:
            ports = packet.get(Field.TP_SRC, port), packet.get(Field.TP_DST, 0)
        return Flow(
            address_of(family, packet[family.source]),
            address_of(family, packet[family.destination]),
            protocol,
            *ports,
            tos=packet.get(Field.NW_TOS, 0),
            ttl=packet.get(Field.NW_TTL, DEFAULT_TTL),
        )

    def _sample[T](self, items: Sequence[T], most: int) -> list[T]:
        return list(items) if len(items) <= most else self._random.sample(items, most)


def _distinct(packets: Iterable[Packet]) -> list[Packet]:
    return list({frozenset(packet.items()): packet for packet in packets}.values())


def _has_own_port(packet: Packet) -> bool:
    protocols = (*PORT_PROTOCOLS, Family(packet[Field.FAMILY]).icmp)
    return packet[Field.NW_PROTO] in protocols and Field.TP_SRC not in packet


def _apart(packets: Iterable[Packet]) -> list[Packet]:
    """Of those whose ports are both fixed, one for each connection."""

    def connection(packet: Packet) -> object:
        if Field.TP_SRC not in packet:
            return frozenset(packet.items())
        family = Family(packet[Field.FAMILY])
        ends = ((family.source, Field.TP_SRC), (family.destination, Field.TP_DST))
        return packet[Field.NW_PROTO], frozenset((packet[a], packet[port]) for a, port in ends)

    return list({connection(packet): packet for packet in packets}.values())


def _is_plain(packet: Packet) -> bool:
    """Whether whole conversations can start from it, each from a port of its own."""
    family = Family(packet[Field.FAMILY])
    return (
        packet[Field.NW_PROTO] in (Protocol.TCP, Protocol.UDP, family.icmp)
        and packet.keys().isdisjoint((Field.TP_SRC, Field.TCP_FLAGS, Field.ICMP_TYPE))
        and all(is_host(address_of(family, packet[f])) for f in (family.source, family.destination))
    )


def _turned(match: Match) -> Match:
    """The requests whose replies it matches."""
    pairs = [(each.source, each.destination) for each in Family] + [(Field.TP_SRC, Field.TP_DST)]
    swapped = {a: b for pair in pairs for a, b in (pair, pair[::-1])}
    return {swapped.get(field, field): values for field, values in match.items()}
