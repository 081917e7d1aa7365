"""Snort 2, Snort 3 and Suricata rules, as one table in the order in which the engine acts.

Traffic on which no rule can drop or rewrite may be taken off the function's path, so each rule's
`matches` hold every packet on which any of these engines could fire it.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from nfp_analyzer.behaviour import Accept, Action, Behaviour, Drop, Effect, Opaque, Rule, Table
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import HEADER, ICMP_ERRORS, PAYLOAD, Family, Field, Protocol
from nfp_analyzer.footprint import Footprint
from nfp_analyzer.formats.snort.header import Headers
from nfp_analyzer.formats.snort.sources import DROPS, MISSING, TUNNELS, Sources
from nfp_analyzer.formats.snort.syntax import IN_BLOCK, Setting, Signature
from nfp_analyzer.match import Match, complement, one_of, ranges

_PASS, _REJECT, _DROP = Accept(), Drop(answers=True), Drop()
_REWRITE, _ALERT = Effect(frozenset({PAYLOAD})), Effect()
_ORDER: tuple[Action, ...] = (_PASS, _REJECT, _DROP, _REWRITE, _ALERT)
_ACTIONS: dict[str, Action] = {
    "pass": _PASS,
    **dict.fromkeys(("reject", "rejectsrc", "rejectdst", "rejectboth", "react"), _REJECT),
    **dict.fromkeys(("drop", "block", "sdrop", "sblock"), _DROP),
    "rewrite": _REWRITE,
    **dict.fromkeys(("alert", "log", "activate", "dynamic", "file_id", "config"), _ALERT),
}
# fmt: off
_DESCRIPTIVE = frozenset({
    "msg", "sid", "gid", "rev", "classtype", "priority", "reference", "metadata", "rem", "target",
})
# Any other option may name a buffer, such as http_uri, that ties its rule to a service.
_TIED_TO_PORTS = _DESCRIPTIVE | {
    "content", "nocase", "rawbytes", "depth", "offset", "distance", "within", "fast_pattern",
    "startswith", "endswith", "pcre", "regex", "isdataat", "byte_test", "byte_jump",
    "byte_extract", "byte_math", "dsize", "flow", "flowbits", "flags", "seq", "ack", "window",
    "ttl", "tos", "id", "ipopts", "fragbits", "fragoffset", "ip_proto", "sameip", "itype", "icode",
    "icmp_id", "icmp_seq", "stream_size", "threshold", "detection_filter", "tag", "replace",
    "resp", "react", "pkt_data", "raw_data", "enable", "noalert", IN_BLOCK,
}
# fmt: on
_SERVICE_METADATA = re.compile(r"[:,]\s*+service\s")
_OTHER_GENERATOR = re.compile(r"gid\s*:\s*(?!1\s*[;)])\d")
_TUNNEL_PORTS = {
    "GTP_PORTS": "[2123,2152,3386]",
    "TEREDO_PORTS": "3544",
    "VXLAN_PORTS": "4789",
    "GENEVE_PORTS": "6081",
}


def read(paths: Sequence[Path], variables: Mapping[str, str], *, inline: bool = True) -> Behaviour:
    """`variables` override those that the files define. Settings only act on packets `inline`."""
    sources = Sources(paths, variables)
    found, settings = sources.signatures, sources.settings
    if sources.is_blank:
        raise InputError("it is empty", Origin(str(paths[0])))
    headers = Headers(_TUNNEL_PORTS | sources.variables)
    reordered = any(re.match(r"order\b", each.value) for each in settings)
    by_action: dict[Action, list[Rule]] = {action: [] for action in _ORDER}
    for signature in found:
        variants = _rules(signature, headers, reordered)
        by_action[variants[0].action] += variants
    first = list(_configured(settings)) if inline else []
    rules = [rule for action in _ORDER for rule in by_action[action]]
    for kinds in ((_REJECT, _DROP), (_REWRITE,)):
        if cause := next((rule for rule in rules if rule.action in kinds), None):
            first += _carried(cause, headers, settings)
    policy = Rule(Origin(str(paths[0])), "no rule drops it", ({},), _PASS)
    return Behaviour(
        "snort",
        "ips" if first else "ids",
        len(found),
        frozenset(Family),
        (Table("rules", None, "rules", {"rules": (*first, *rules)}, policy),),
        Footprint(frozenset[str](HEADER | {PAYLOAD}), stateful=True),
    )


def _rules(signature: Signature, headers: Headers, reordered: bool) -> list[Rule]:
    origin, text, header, options = signature
    verb, *rest = header.split(None, 1) or [""]
    try:
        action, unknown, by_service = _options(verb, options)
        if not by_service and _SERVICE_METADATA.search(text.partition("metadata")[2]):
            by_service, unknown = True, (*unknown, "service")
        matches, agreed, doubts = headers.read(rest[0] if rest else "", by_service)
    except ValueError as error:
        raise InputError(str(error), origin) from None
    if not rest or "soid" in options or ("gid" in options and _OTHER_GENERATOR.search(text)):
        matches, doubts = ({},), ("code of the engine's own",)
    if reordered and action is _PASS:
        doubts += ("the order of actions",)
    if unknown or doubts or agreed == matches:
        return [Rule(origin, text, matches, action, unknown + doubts)]
    doubt = ("how the engine reads its negations",)
    return [Rule(origin, text, agreed, action), Rule(origin, text, matches, action, doubt)]


@lru_cache(maxsize=4096)
def _options(verb: str, options: frozenset[str]) -> tuple[Action, tuple[str, ...], bool]:
    """The action, the detection options, and whether they may tie the rule to a service."""
    if verb.lower() not in _ACTIONS:
        raise ValueError(f"{verb[:60]!r} is not a rule action, such as alert, drop or pass")
    action = _ACTIONS[verb.lower()]
    options = frozenset(map(str.lower, options))
    if options & {"resp", "react"}:
        action = _REJECT
    elif "replace" in options and not isinstance(action, Drop):
        action = _REWRITE
    return action, tuple(sorted(options - _DESCRIPTIVE)), not options <= _TIED_TO_PORTS


def _configured(settings: list[Setting]) -> Iterator[Rule]:
    """Settings that drop or change packets with no rule to say so."""
    for origin, keyword, value in settings:
        text = " ".join((keyword, *value.split()))
        if keyword == MISSING:
            yield Rule(origin, value, ({},), Opaque(), ("rules or settings that are not at hand",))
        elif text == "preprocessor normalize_tcp: ips":
            tcp = {Field.NW_PROTO: one_of(Protocol.TCP)}
            yield Rule(origin, text, (tcp,), _REWRITE, ("a retransmission that differs",))
        elif re.match(r"preprocessor normalize_", text):
            changes = Effect(frozenset({PAYLOAD, Field.NW_TOS}))
            yield from (Rule(origin, text, ({},), each, (keyword,)) for each in (changes, _DROP))
        elif keyword == DROPS:
            yield Rule(origin, value, ({},), _DROP, ("a setting",))
        elif re.match(
            r"preprocessor smtp:.*xlink2state *{[^}]*\bdrop"
            r"|preprocessor reputation|config enable_\w+_drops"
            r"|rate_filter .*new_action (?!alert|log|pass)|config checksum_drop",
            text,
        ):
            yield Rule(origin, text, ({},), _DROP, (keyword,))


def _carried(cause: Rule, headers: Headers, settings: list[Setting]) -> Iterator[Rule]:
    """The engines also match a packet inside another, of which the outer header says nothing."""
    try:
        texts = [*_TUNNEL_PORTS.values(), *(f"${name}" for name in _TUNNEL_PORTS)]
        texts += ["any" for each in settings if each.value.startswith("enable_deep_teredo")]
        texts += [each.value for each in settings if each.keyword == TUNNELS]
        ports = ranges(part for text in texts for part in headers.ports(text).values)
    except ValueError as error:
        raise InputError(str(error), cause.origin) from None
    udp = {Field.NW_PROTO: one_of(Protocol.UDP)}
    carriers: dict[str, list[Match]] = {
        "a UDP tunnel": [udp | {Field.TP_DST: ports}, udp | {Field.TP_SRC: ports}],
        "a protocol other than TCP, UDP and ICMP": [],
        "an ICMP error": [],
    }
    _, others, errors = carriers.values()
    for family in Family:
        own = {Field.FAMILY: one_of(family)}
        plain = one_of(Protocol.TCP, Protocol.UDP, family.icmp)
        others.append(own | {Field.NW_PROTO: complement(Field.NW_PROTO, plain)})
        errors.append(
            own
            | {Field.NW_PROTO: one_of(family.icmp), Field.ICMP_TYPE: one_of(*ICMP_ERRORS[family])}
        )
    for carrier, matches in carriers.items():
        text = f"{carrier} may carry a packet that this or a later rule acts on"
        yield Rule(cause.origin, text, tuple(matches), cause.action, ("the inner packet",))
