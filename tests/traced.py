"""Builds a chain from rule text and asks `trace` about it, without a chain file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from nfp_analyzer import formats, shared_sets
from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import Field
from nfp_analyzer.function import Function, Interface, Mode, Sides
from nfp_analyzer.literals import format_value
from nfp_analyzer.match import Packet
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.plan import Policy
from nfp_analyzer.trace import trace, tracer

HERE = Origin("test")
SIDES = Sides((Interface("eth0"),), (Interface("eth1"),))


def function(
    folder: Path,
    *texts: str,
    kind: str = "iptables",
    sides: Sides = SIDES,
    mode: Mode | None = None,
    variables: Mapping[str, str] | None = None,
    ipsets: str = "",
) -> Function:
    paths = [folder / f"{kind}-{number}.rules" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    mode = mode or (Mode.ROUTED if kind == "iptables" else Mode.BRIDGED)
    sets = [folder / "sets.ipset"] if ipsets else []
    for path in sets:
        path.write_text(ipsets)
    behaviour = formats.read(
        kind, paths, sides=sides, mode=mode, variables=variables or {}, ipsets=sets
    )
    return Function(kind, HERE, kind, mode, behaviour.role, behaviour, sides=sides)


def share_every_set(monkeypatch) -> None:
    """Even one prefix that one rule names is then looked up as a shared set."""
    monkeypatch.setattr(shared_sets, "LEAST_RANGES", 1)
    monkeypatch.setattr(shared_sets, "LEAST_SAVING", 0)


def outcome(chain: Function | Policy, packet: str | Packet, *, idle: bool = False) -> str:
    """The verdict, and after `accept` each changed field but the TTL."""
    policy = chain if isinstance(chain, Policy) else Policy("chain", (chain,))
    sent = parse_packet(packet, HERE) if isinstance(packet, str) else packet
    traced = trace(policy, sent, idle=idle)
    assert replace(tracer(policy, idle=idle)(sent), steps=traced.steps) == traced
    words = [str(traced.verdict)]
    for field in Field if traced.verdict == "accept" else ():
        if field in traced.unsettled:
            words.append(f"{field}=unknown")
        elif field is not Field.NW_TTL and traced.packet.get(field) != sent.get(field):
            words.append(f"{field}={format_value(field, traced.packet[field])}")
    return " ".join(words)


def frame(packet: Packet, payload: bytes = b"", to: bytes = b"\x02\0\0\0\0\x01") -> bytes:
    """An Ethernet frame with right checksums."""
    import dpkt

    protocol = packet.get(Field.NW_PROTO, 0)
    ports = {"sport": packet.get(Field.TP_SRC, 0), "dport": packet.get(Field.TP_DST, 0)}
    icmp = {"type": packet.get(Field.ICMP_TYPE, 0), "code": packet.get(Field.ICMP_CODE, 0)}
    inner = {
        1: dpkt.icmp.ICMP(**icmp, data=b"\0\1\0\1" + payload),
        6: dpkt.tcp.TCP(**ports, seq=1, ack=1, flags=packet.get(Field.TCP_FLAGS, 0), data=payload),
        17: dpkt.udp.UDP(**ports, ulen=8 + len(payload), data=payload),
        58: dpkt.icmp6.ICMP6(**icmp, data=b"\0\1\0\1" + payload),
    }.get(protocol, payload)
    tos, ttl = packet.get(Field.NW_TOS, 0), packet[Field.NW_TTL]
    if packet[Field.FAMILY]:
        source, destination = (packet[f].to_bytes(16) for f in (Field.IPV6_SRC, Field.IPV6_DST))
        ip = dpkt.ip6.IP6(src=source, dst=destination, nxt=protocol, hlim=ttl, plen=len(inner))
        ip.fc, ip.p, ip.data = tos, protocol, inner
    else:
        source, destination = (packet[f].to_bytes(4) for f in (Field.NW_SRC, Field.NW_DST))
        ip = dpkt.ip.IP(src=source, dst=destination, p=protocol, ttl=ttl, tos=tos, data=inner)
    ether_type = b"\x86\xdd" if packet[Field.FAMILY] else b"\x08\x00"
    return to + b"\x02\0\0\0\0\x99" + ether_type + bytes(ip)


def write_pcap(path: Path, frames: list[bytes], *, next_generation: bool = False) -> Path:
    import dpkt

    with path.open("wb") as file:
        writer = (dpkt.pcapng if next_generation else dpkt.pcap).Writer(file)
        for second, each in enumerate(frames, 1):
            writer.writepkt(each, ts=second)
    return path
