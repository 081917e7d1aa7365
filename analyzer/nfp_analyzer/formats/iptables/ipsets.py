"""Reads `ipset save` files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import IPv4Address, summarize_address_range
from itertools import product
from pathlib import Path

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import WIDTH, Family, Protocol
from nfp_analyzer.formats.iptables import conditions
from nfp_analyzer.formats.iptables.ruleset import MAX_LINE, dump_words
from nfp_analyzer.literals import parse_network, parse_number
from nfp_analyzer.match import Range, network_range
from nfp_analyzer.source import read_text

MAX_ENTRIES = 1_000_000

type Entry = tuple[Range, ...]
"""For each dimension a range of addresses, or a protocol and a port."""

_TYPES = (
    *("bitmap:ip", "bitmap:ip,mac", "bitmap:port", "hash:ip", "hash:mac", "hash:ip,mac"),
    *("hash:net", "hash:net,net", "hash:ip,port", "hash:net,port", "hash:ip,port,ip"),
    *("hash:ip,port,net", "hash:ip,mark", "hash:net,port,net", "hash:net,iface", "list:set"),
)
_OLD_TYPES = {
    "ipmap": "bitmap:ip",
    "portmap": "bitmap:port",
    "iphash": "hash:ip",
    "nethash": "hash:net",
    "ipporthash": "hash:ip,port",
    "setlist": "list:set",
}
_VERBS = {
    spelling: verb
    for verb, others in (("create", "-N n"), ("add", "-A a"), ("flush", "-F f"))
    for spelling in (verb, f"--{verb}", *others.split())
}
_SET_FLAGS = ("counters", "comment", "skbinfo", "forceadd", "-4", "-6")
_SET_VALUES = (
    *("family", "hashsize", "maxelem", "netmask", "bitmask", "markmask", "timeout", "range"),
    *("size", "bucketsize", "initval", "probes", "resize"),
)
_ENTRY_VALUES = (
    *("timeout", "packets", "bytes", "comment", "skbmark", "skbprio", "skbqueue"),
    *("before", "after"),
)
_PROGRAM = re.compile(r"^(?:sudo\s+)?(?:/\S*/)?ipset\s+")
_PREFIX = re.compile(r"[^/]+(/\d+)?")
_UDPLITE = conditions.PROTOCOLS["udplite"]


@dataclass
class IpSet:
    kind: str
    family: Family | None
    """None: it serves both."""
    host_bits: int = 0
    """Those that `netmask` clears."""
    expires: bool = False
    understood: bool = True
    """Otherwise it depends on what rules cannot match here, such as a MAC address."""
    entries: dict[Entry, bool] = field(default_factory=dict)
    """False for an exception, which is written `nomatch`."""
    members: dict[str, None] = field(default_factory=dict)

    @cached_property
    def dimensions(self) -> list[str]:
        return self.kind.partition(":")[2].split(",")


def commands(path: Path) -> Iterator[tuple[Origin, str]]:
    """The lines that `ipset restore` would act on."""
    file = str(path)
    for number, raw in enumerate(read_text(path).split("\n"), 1):
        line = _PROGRAM.sub("", raw.strip())
        if line and line[0] != "#" and line != "COMMIT":
            yield Origin(file, number), line


def load(paths: Sequence[Path]) -> dict[str, IpSet]:
    sets: dict[str, IpSet] = {}
    room = MAX_ENTRIES
    for path in paths:
        for origin, line in commands(path):
            try:
                room -= _apply(sets, line, room)
            except ValueError as error:
                raise InputError(str(error), origin) from None
    return sets


def _apply(sets: dict[str, IpSet], line: str, room: int) -> int:
    """Returns the number of entries that the line adds."""
    if len(line) > MAX_LINE:
        raise ValueError(f"the line is longer than the limit of {MAX_LINE:,} characters")
    if line.startswith("Name:"):
        raise ValueError("this is a listing of ipset list; give the output of ipset save")
    given = dump_words(line) if '"' in line or "#" in line else line.split()
    words = [word for word in given if word not in ("-!", "-exist", "--exist")]
    verb = _VERBS.get(words[0]) if words else None
    if verb is None or len(words) < (2 if verb == "flush" else 3):
        raise ValueError(f"expected 'create NAME TYPE' or 'add NAME ENTRY', not {line[:60]!r}")
    name = words[1]
    if verb == "create":
        made = _create(words[2], _options(words[3:], _SET_FLAGS, _SET_VALUES))
        if name in sets and (words == given or sets[name].kind != made.kind):
            raise ValueError(f"the set {name[:60]} exists already")
        sets.setdefault(name, made)
        return 1
    if name not in sets:
        raise ValueError(f"no earlier line creates the set {name[:60]!r}")
    ipset = sets[name]
    if verb == "flush":
        ipset.entries.clear()
        ipset.members.clear()
        return 0
    options = _options(words[3:], ("nomatch", "wildcard"), _ENTRY_VALUES)
    if "nomatch" in options and "net" not in ipset.dimensions:
        raise ValueError(f"a {ipset.kind} set has no nomatch entries")
    if ipset.kind == "list:set":
        if words[2] not in sets or sets[words[2]].kind == "list:set":
            raise ValueError(f"{words[2][:60]!r} is not an earlier set, or is a list itself")
        ipset.members[words[2]] = None
        return 1
    return _add(ipset, words[2], "nomatch" not in options, room) if ipset.understood else 0


def _options(words: list[str], flags: Sequence[str], valued: Sequence[str]) -> dict[str, str]:
    options, rest = {}, iter(words)
    for word in rest:
        name = word.removeprefix("--")
        if name not in flags and name not in valued:
            raise ValueError(f"unknown option {word[:60]!r}")
        value = "" if name in flags else next(rest, None)
        if value is None:
            raise ValueError(f"{word} lacks its value")
        options[name] = value
    return options


def _create(kind: str, options: dict[str, str]) -> IpSet:
    kind = _OLD_TYPES.get(kind, kind)
    if kind not in _TYPES:
        raise ValueError(f"{kind[:60]!r} is not a type of set")
    name = options.get("family", "inet6" if "-6" in options else "inet")
    if name not in ("inet", "inet6", "ipv4", "ipv6"):
        raise ValueError(f"the family is inet or inet6, not {name[:60]!r}")
    family = Family.IPV6 if name.endswith("6") else Family.IPV4
    bits = WIDTH[family.source]
    return IpSet(
        kind,
        None if kind in ("bitmap:port", "hash:mac", "list:set") else family,
        bits - parse_number(options.get("netmask", str(bits)), bits),
        expires="timeout" in options,
        understood=not re.search("mac|mark|iface", kind) and "bitmask" not in options,
    )


def _add(ipset: IpSet, text: str, matches: bool, room: int) -> int:
    dimensions, parts = ipset.dimensions, text.split(",")
    if len(parts) != len(dimensions):
        raise ValueError(f"{text[:60]!r} is not an entry of a {ipset.kind} set")
    choices = [
        _services(ipset, part) if dimension == "port" else _addresses(ipset, part, dimension)
        for dimension, part in zip(dimensions, parts, strict=True)
    ]
    count = 1
    for each in choices:
        count *= len(each)
    if count > room:
        raise ValueError(f"more than the limit of {MAX_ENTRIES:,} entries")
    ipset.entries |= dict.fromkeys(product(*choices), matches)
    return count


def _addresses(ipset: IpSet, text: str, dimension: str) -> list[Range]:
    assert ipset.family is not None
    if "-" in text and ipset.family is Family.IPV4:
        low, high = sorted(conditions.address_range(text, ipset.family))
        if dimension == "net":
            networks = summarize_address_range(IPv4Address(low), IPv4Address(high))
            return list(map(network_range, networks))
    else:
        family, values = parse_network(text)
        conditions.check_family(family, text, ipset.family)
        if not _PREFIX.fullmatch(text):
            raise ValueError(f"{text!r} needs a prefix length, not a mask")
        ((low, high),) = values
    hosts = (1 << ipset.host_bits) - 1
    return [(low & ~hosts, high | hosts)]


def _services(ipset: IpSet, text: str) -> list[Range]:
    """An ICMP type and code make one port."""
    name, _, ports = text.rpartition(":")
    protocol = conditions.protocol_number(name or "tcp")
    if protocol in (Protocol.ICMP, Protocol.ICMPV6):
        family = Family.IPV4 if protocol == Protocol.ICMP else Family.IPV6
        kind, code = conditions.icmp_numbers(ports, family)
        return [(protocol, kind << 8 | (code or 0))]
    ipset.understood &= protocol != _UDPLITE
    low, high = conditions.port_range(ports.strip("[]"), "-" if ports[:1].isdigit() else ":")
    return [(protocol, port) for port in range(low, high + 1)]
