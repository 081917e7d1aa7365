"""Writes a packet in the syntax that `trace --packet` reads."""

from nfp_analyzer.fields import PORT_PROTOCOLS, TCP_FLAG, Direction, Family, Field, Protocol, State
from nfp_analyzer.literals import format_value
from nfp_analyzer.match import Packet
from nfp_analyzer.match_syntax import DEFAULT_TTL, first_state
from nfp_analyzer.notation import protocol_text

_STATES = {
    State.NEW: "new",
    State.ESTABLISHED: "est",
    State.RELATED: "rel",
    State.INVALID: "inv",
}


def spell(packet: Packet) -> str:
    family, protocol = Family(packet[Field.FAMILY]), packet[Field.NW_PROTO]
    shown = [family.source, family.destination]
    if protocol in PORT_PROTOCOLS:
        shown += [Field.TP_SRC, Field.TP_DST]
    elif protocol == family.icmp:
        shown += [Field.ICMP_TYPE, Field.ICMP_CODE]
    terms = [protocol_text(family, protocol)]
    terms += [f"{field}={format_value(field, packet[field])}" for field in shown]

    state, tos = State(packet[Field.CT_STATE]), packet[Field.NW_TOS]
    if protocol == Protocol.TCP:
        shown.append(Field.TCP_FLAGS)
        flags = packet[Field.TCP_FLAGS]
        if flags != TCP_FLAG["ack" if state is State.ESTABLISHED else "syn"]:
            terms.append(f"tcp_flags={flags:#x}")
    implied = first_state({field: packet[field] for field in (Field.FAMILY, *shown)})
    unusual = {
        f"dl_vlan={packet.get(Field.VLAN) or '0xffff'}": Field.VLAN in packet,
        "ip_frag=first": packet[Field.FRAGMENT],
        f"nw_tos={tos & ~3}": tos & ~3,
        f"nw_ecn={tos & 3}": tos & 3,
        f"nw_ttl={packet[Field.NW_TTL]}": packet[Field.NW_TTL] != DEFAULT_TTL,
        f"ct_state={_STATES[state]}": state is not implied,
        "direction=reverse": packet[Field.DIRECTION] == Direction.REVERSE,
    }
    return ",".join(terms + [term for term, holds in unusual.items() if holds])
