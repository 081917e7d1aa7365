"""The options of an iptables rule: which module owns each, and how many words it takes."""

import operator
from functools import lru_cache
from typing import NamedTuple

from nfp_analyzer.fields import Field
from nfp_analyzer.formats.iptables import conditions
from nfp_analyzer.formats.iptables.conditions import Meaning


class Option(NamedTuple):
    module: str
    name: str
    arity: int | None = 1
    """None: every word up to the next option."""
    meaning: Meaning | None = None


def _options(
    module: str, spellings: str, arity: int = 1, meaning: Meaning | None = None
) -> dict[str, Option]:
    """Options apart by blanks, and the spellings of one by `|`."""
    return {
        spelling: Option(module, option.split("|")[0], arity, meaning)
        for option in spellings.split()
        for spelling in option.split("|")
    }


def _ports(module: str) -> dict[str, Option]:
    return {
        **_options(module, "--sport|--source-port", 1, conditions.ports(Field.TP_SRC)),
        **_options(module, "--dport|--destination-port", 1, conditions.ports(Field.TP_DST)),
    }


def _many_ports(spellings: str, *fields: Field) -> dict[str, Option]:
    return _options("multiport", spellings, 1, conditions.ports(*fields, many=True))


def _hop_count(module: str) -> dict[str, Option]:
    return {
        **_options(module, f"--{module}-eq|--{module}", 1, conditions.ttl(operator.eq)),
        **_options(module, f"--{module}-lt", 1, conditions.ttl(operator.lt)),
        **_options(module, f"--{module}-gt", 1, conditions.ttl(operator.gt)),
    }


CORE = {
    **_options("", "-s|--source|--src", 1, conditions.network(source=True)),
    **_options("", "-d|--destination|--dst", 1, conditions.network(source=False)),
    **_options("", "-p|--protocol -m|--match -j|--jump -g|--goto"),
    **_options("", "-i|--in-interface -o|--out-interface"),
    **_options("", "-f|--fragment|--fragments", 0),
    **_options("", "-c|--set-counters", 2),
}
MODULES = {
    "tcp": {
        **_ports("tcp"),
        **_options("tcp", "--tcp-flags", 2, conditions.tcp_flags),
        **_options("tcp", "--syn", 0, conditions.tcp_flags),
        **_options("tcp", "--tcp-option"),
    },
    "udp": _ports("udp"),
    "sctp": {**_ports("sctp"), **_options("sctp", "--chunk-types", 2)},
    "multiport": {
        **_many_ports("--sports|--source-ports", Field.TP_SRC),
        **_many_ports("--dports|--destination-ports", Field.TP_DST),
        **_many_ports("--ports", Field.TP_SRC, Field.TP_DST),
    },
    "icmp": _options("icmp", "--icmp-type", 1, conditions.icmp_type),
    "icmp6": _options("icmp6", "--icmpv6-type", 1, conditions.icmp_type),
    "state": _options("state", "--state"),
    "conntrack": {
        **_options("conntrack", "--ctstate --ctproto --ctstatus --ctexpire --ctdir"),
        **_options("conntrack", "--ctorigsrc --ctorigdst --ctorigsrcport --ctorigdstport"),
        **_options("conntrack", "--ctreplsrc --ctrepldst --ctreplsrcport --ctrepldstport"),
    },
    "iprange": {
        **_options("iprange", "--src-range", 1, conditions.addresses(source=True)),
        **_options("iprange", "--dst-range", 1, conditions.addresses(source=False)),
    },
    "ttl": _hop_count("ttl"),
    "hl": _hop_count("hl"),
    "tos": _options("tos", "--tos", 1, conditions.tos),
    "dscp": _options("dscp", "--dscp --dscp-class", 1, conditions.dscp),
    "comment": _options("comment", "--comment"),
    "mark": _options("mark", "--mark"),
    "set": {
        **_options("set", "--match-set|--set", 2),
        **_options("set", "--return-nomatch --update-counters --update-subcounters", 0),
        **_options(
            "set", "--packets-eq --packets-lt --packets-gt --bytes-eq --bytes-lt --bytes-gt"
        ),
    },
    "addrtype": {
        **_options("addrtype", "--src-type --dst-type"),
        **_options("addrtype", "--limit-iface-in --limit-iface-out", 0),
    },
    "rpfilter": _options("rpfilter", "--loose --validmark --accept-local --invert", 0),
    "physdev": {
        **_options("physdev", "--physdev-in --physdev-out"),
        **_options("physdev", "--physdev-is-in --physdev-is-out --physdev-is-bridged", 0),
    },
}
DEFERRED = frozenset(["state", "conntrack", "mark", "set", "addrtype", "rpfilter", "physdev"])
"""Modules whose meaning depends on the other rules, on the hook or on the chain file."""
MODULE_ALIASES = {"icmpv6": "icmp6", "ipv6-icmp": "icmp6"}

# Free text may look like an option, so these must be known even where their module is not.
TEXT_OPTIONS = frozenset(
    [
        "--comment",
        "--log-prefix",
        "--nflog-prefix",
        "--ulog-prefix",
        "--string",
        "--hex-string",
        "--name",
    ]
)
_IMPLIED = {1: "icmp", 6: "tcp", 17: "udp", 58: "icmp6", 132: "sctp", 33: "dccp", 135: "mh"}
_SHARED = {"connmark": ("--mark",), "recent": ("--set",)}
"""Options of modules that are not understood, which an understood one has too."""
TARGET = "-j"
"""Stands for the target among a rule's modules."""


@lru_cache(maxsize=4096)
def resolve(word: str, loaded: tuple[str, ...], protocol: int | None) -> Option:
    """The option that `word` names after the modules `loaded`, as getopt would find it."""
    if word in CORE:
        return CORE[word]
    if not word.startswith("--"):
        raise ValueError(f"expected an option, not {word[:60]!r}")
    latest = MODULES.get(loaded[-1], {}) if loaded else {}
    implied = _IMPLIED.get(protocol or 0, "")
    if found := latest.get(word) or _abbreviated(word, latest):
        return found
    if loaded and word in _SHARED.get(loaded[-1], ()):
        return Option(loaded[-1], word, None)
    for module in (*reversed(loaded), implied):
        if word in MODULES.get(module, {}):
            return MODULES[module][word]
    for module in (*reversed(loaded), implied):
        if module and module not in MODULES:
            return Option(module, word, 1 if word in TEXT_OPTIONS else None)
    if found := _abbreviated(word, CORE) or _abbreviated(word, MODULES.get(implied, {})):
        return found
    raise ValueError(stray(word))


def stray(word: str) -> str:
    """Why `word` is no option of this rule."""
    owners = [
        f"{'-p' if module in _IMPLIED.values() else '-m'} {module}"
        for module, options in MODULES.items()
        if word in options
    ]
    return f"{word} needs {' or '.join(owners)}" if owners else f"unknown option {word[:60]!r}"


def _abbreviated(word: str, options: dict[str, Option]) -> Option | None:
    found = {option for spelling, option in options.items() if spelling.startswith(word)}
    return found.pop() if len(found) == 1 and len(word) > 2 else None
