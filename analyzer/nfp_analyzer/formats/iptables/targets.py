"""What each iptables target does. Bad options raise ValueError."""

import re
from collections.abc import Container

from nfp_analyzer.behaviour import (
    Accept,
    Action,
    Count,
    Drop,
    Effect,
    Jump,
    Log,
    Opaque,
    Return,
    Translate,
)
from nfp_analyzer.fields import PAYLOAD, PORT_PROTOCOLS, Family, Field
from nfp_analyzer.formats.iptables.conditions import (
    address_range,
    check_family,
    dscp_bits,
    port_range,
    tos_bits,
)
from nfp_analyzer.formats.iptables.marks import new_mark
from nfp_analyzer.formats.iptables.options import stray
from nfp_analyzer.formats.iptables.spec import Spec
from nfp_analyzer.literals import parse_network, parse_number

_PLAIN: dict[str, Action] = {"": Count(), "ACCEPT": Accept(), "DROP": Drop(), "RETURN": Return()}
# fmt: off
_SILENT = (
    "ULOG", "AUDIT", "TRACE", "LED", "IDLETIMER", "RATEEST", "SET", "CONNMARK", "HMARK", "SECMARK",
    "CONNSECMARK", "CLASSIFY", "NETFLOW", "ACCOUNT",
)
_OPAQUE = (
    "TTL", "HL", "NFQUEUE", "QUEUE", "TPROXY", "SNPT", "DNPT", "SAME", "SYNPROXY", "TEE", "ECN",
    "CLUSTERIP", "MIRROR", "FLOWOFFLOAD", "FULLCONENAT", "IMQ",
)
# fmt: on
_EFFECTS = {
    **dict.fromkeys(_SILENT, Effect()),
    **dict.fromkeys(("TCPMSS", "TCPOPTSTRIP", "CHECKSUM"), Effect(frozenset({PAYLOAD}))),
}
_ANSWERING = ("REDIRECT", "TARPIT", "DELUDE", "CHAOS")
"""The packet goes no further than the function, which may answer it."""
_PREFIXES = {"LOG": "--log-prefix", "NFLOG": "--nflog-prefix"}
NAT_HOOKS = {
    "SNAT": ("POSTROUTING", "INPUT"),
    "MASQUERADE": ("POSTROUTING",),
    "DNAT": ("PREROUTING", "OUTPUT"),
    "REDIRECT": ("PREROUTING", "OUTPUT"),
    "NETMAP": ("PREROUTING", "POSTROUTING", "INPUT", "OUTPUT"),
}
_TO = {"SNAT": "--to-source", "DNAT": "--to-destination", "MASQUERADE": "--to-ports"}
_TOS = frozenset[str]({Field.NW_TOS})


def action_of(spec: Spec, family: Family, table: str, user_chains: Container[str]) -> Action:
    """MASQUERADE comes back with every address of the family, and NETMAP as a DNAT."""
    target, options = spec.target, spec.target_options
    if target in _PLAIN or target in user_chains:
        if options:
            raise ValueError(stray(options[0][0]))
        if target in user_chains:
            return Jump(target, spec.goto)
    if spec.goto:
        raise ValueError(f"table {table} has no user chain {target[:60]!r} to go to")
    if target in _PLAIN:
        return _PLAIN[target]
    if target == "REJECT":
        for name, _, _ in options:
            if not "--reject-with".startswith(name):
                raise ValueError(stray(name))
        return Drop(answers=True)
    if target in NAT_HOOKS and table != "nat":
        raise ValueError(f"{target} only works in table nat")
    if target in _ANSWERING:
        return Drop(answers=True)
    if target in NAT_HOOKS:
        return _map(spec, family) if target == "NETMAP" else _translate(spec, family)
    if target in _PREFIXES:
        given = (words for name, words, _ in options if _PREFIXES[target].startswith(name))
        return Log(" ".join(next(given, ())))
    if target == "MARK":
        return new_mark(spec)
    if target in ("NOTRACK", "CT"):
        if table != "raw":
            raise ValueError(f"{target} only works in table raw")
        return Effect()
    if target in ("TOS", "DSCP"):
        return Effect(_TOS, _new_tos(spec))
    if target in _EFFECTS:
        return _EFFECTS[target]
    # A chain takes no options, so a name that has some is an extension.
    if target in _OPAQUE or (options and target.isupper()):
        return Opaque()
    raise ValueError(f"{target[:60]!r} is neither a target nor a user chain of table {table}")


def untracks(spec: Spec) -> bool:
    return spec.target == "NOTRACK" or (
        spec.target == "CT" and any(name == "--notrack" for name, _, _ in spec.target_options)
    )


def _map(spec: Spec, family: Family) -> Action:
    match spec.target_options:
        case [("--to", [text], False)]:
            found, values = parse_network(text)
            check_family(found, text, family)
            if len(values) == 1:
                return Translate(False, values[0])
    raise ValueError("NETMAP takes --to and a prefix")


def _new_tos(spec: Spec) -> tuple[int, int] | None:
    match spec.target_options:
        case [("--set-tos", [text], False)]:
            return tos_bits(text)[::-1]
        case [("--set-dscp" | "--set-dscp-class", [text], False)]:
            return 0xFC, dscp_bits(text)
        case [("--and-tos", [text], False)]:
            return parse_number(text, 255) ^ 255, 0
        case [("--or-tos", [text], False)]:
            return parse_number(text, 255), parse_number(text, 255)
        case [("--xor-tos", [text], False)]:
            return 0, parse_number(text, 255)
    return None


def _translate(spec: Spec, family: Family) -> Action:
    to: list[str] = []
    random = False
    for name, arguments, negated in spec.target_options:
        if name in ("--random", "--random-fully", "--persistent") and not (arguments or negated):
            random |= name != "--persistent"
        elif not _TO[spec.target].startswith(name) or negated:
            raise ValueError(f"{spec.target} has no option {name}")
        elif len(arguments) != 1:
            raise ValueError(f"{name} takes one value")
        else:
            to += arguments
    if not to and spec.target != "MASQUERADE":
        raise ValueError(f"{spec.target} needs {_TO[spec.target]}")
    text = "".join(to)
    if len(to) > 1 or re.search(r":\d+-\d+/\d+$", text):
        return Opaque()
    if spec.target == "MASQUERADE":
        hosts, ports = "", text
    elif family is Family.IPV4 or text.count(":") == 1:
        hosts, _, ports = text.partition(":")
    else:
        hosts, _, ports = text.partition("]:")
    addresses = address_range(re.sub(r"[][]", "", hosts), family) if hosts else None
    if addresses and addresses[0] > addresses[1]:
        raise ValueError(f"the range {hosts} runs backwards")
    if spec.target == "MASQUERADE":
        addresses = (0, family.source.top)
    if ports and not spec.protocol:
        raise ValueError("a new port needs -p tcp or -p udp")
    if ports and spec.protocol not in PORT_PROTOCOLS:
        return Opaque()
    separator = "-" if ports[:1].isdigit() else ":"
    new_ports = port_range(ports, separator) if ports else None
    return Translate(spec.target != "DNAT", addresses, new_ports, random)
