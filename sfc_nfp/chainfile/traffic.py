"""What a chain file says about packets: matches, and the fields that a function touches."""

from collections.abc import Mapping

from nfp_analyzer.fields import HEADER, PAYLOAD, Field
from nfp_analyzer.footprint import Footprint
from nfp_analyzer.match import Match
from nfp_analyzer.match_syntax import parse_match
from sfc_nfp.chainfile.document import Value

FOOTPRINT_KEYS = ("reads", "writes", "drops", "stateful", "answers")

_OVS_ALIASES = {
    Field.FAMILY: ("dl_type",),
    Field.NW_PROTO: ("ip_proto",),
    Field.FRAGMENT: ("nw_frag",),
    Field.NW_SRC: ("ip_src",),
    Field.NW_DST: ("ip_dst",),
    Field.TP_SRC: ("tcp_src", "udp_src", "sctp_src"),
    Field.TP_DST: ("tcp_dst", "udp_dst", "sctp_dst"),
    Field.ICMP_TYPE: ("icmpv6_type",),
    Field.ICMP_CODE: ("icmpv6_code",),
    Field.NW_TOS: ("ip_dscp", "ip_ecn", "nw_ecn"),
}
_FIELDS: dict[str, frozenset[str]] = {
    "header": frozenset(HEADER),
    PAYLOAD: frozenset({PAYLOAD}),
    **{
        name: frozenset({field})
        for field in Field
        if field is not Field.DIRECTION
        for name in (field.value, *_OVS_ALIASES.get(field, ()))
    },
}


def read_matches(value: Value) -> tuple[Match, ...]:
    if not value.items():
        raise value.error("an empty list matches nothing; leave the key out to match all traffic")
    return tuple(
        match
        for item in value.items()
        for match in parse_match(item.text("a match such as tcp,tp_dst=80"), item.origin)
    )


def read_footprint(keys: Mapping[str, Value], role: Footprint) -> Footprint | None:
    """The declared footprint, if there is one. What it leaves unsaid is as in the role's."""
    if keys.keys().isdisjoint(FOOTPRINT_KEYS):
        return None
    reads = _fields(keys["reads"]) if "reads" in keys else role.reads
    writes = _fields(keys["writes"]) if "writes" in keys else role.writes
    drops = keys["drops"].boolean() if "drops" in keys else role.drops
    stateful = keys["stateful"].boolean() if "stateful" in keys else role.stateful
    may_answer = stateful and (drops or bool(writes))
    answers = keys["answers"].boolean() if "answers" in keys else may_answer
    return Footprint(reads, writes, drops, stateful, answers)


def _fields(value: Value) -> frozenset[str]:
    return frozenset(field for item in value.items() for field in _FIELDS[item.choice(_FIELDS)])
