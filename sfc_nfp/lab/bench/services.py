"""Finds ports on the lab's server that the chain lets through, and one that it forbids."""

from collections.abc import Iterator
from itertools import islice

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Field, Protocol
from nfp_analyzer.match import fits
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.trace import Verdict, trace
from sfc_nfp.lab.lab import Lab

SOURCE_PORTS = range(10_000, 30_000)

_UNREMARKABLE = range(5201, 5205)
_OFTEN_FORBIDDEN = (23, 445)
_TRIES = 64


def open_ports(lab: Lab, protocol: Protocol, count: int) -> list[int]:
    ports = list(islice(_ports(lab, protocol, dropped=False), count))
    if len(ports) < count:
        raise InputError(
            f"measuring takes {count} {protocol.name} port{'s' * (count > 1)} that the chain lets "
            f"through from {lab.client.address()} to {lab.target()}, and it has {len(ports)}",
            lab.chain.origin,
        )
    return ports


def forbidden(lab: Lab) -> tuple[Protocol, int] | None:
    """A service whose first packet the rules surely drop."""
    for protocol in (Protocol.TCP, Protocol.UDP):
        for port in _ports(lab, protocol, dropped=True):
            return protocol, port
    return None


def _ports(lab: Lab, protocol: Protocol, *, dropped: bool) -> Iterator[int]:
    policy = lab.chain.policy
    matches = [*policy.classifier]
    for function in policy.functions:
        rules = function.behaviour.rules() if function.behaviour else ()
        matches += (match for rule in rules for match in rule.matches)
    named = (
        port
        for match in matches
        for low, high in match.get(Field.TP_DST, ())
        for port in range(max(low, 1), high + 1)[: len(_UNREMARKABLE)]
    )
    usual = _OFTEN_FORBIDDEN if dropped else _UNREMARKABLE
    flow = f"{protocol.name.lower()},nw_src={lab.client.address()},nw_dst={lab.target()}"
    for port in islice(dict.fromkeys((*usual, *named)), _TRIES):
        packet = parse_packet(f"{flow},tp_src={SOURCE_PORTS[0]},tp_dst={port}", lab.chain.origin)
        if not any(fits(match, packet) for match in policy.classifier):
            continue
        way = trace(policy, packet, idle=True)
        if (way.verdict is Verdict.DROP) == dropped and way.packet.get(Field.TP_DST, port) == port:
            yield port
