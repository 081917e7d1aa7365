"""One iptables rule, before its table, hook and interfaces are taken into account."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from nfp_analyzer.behaviour import Idle
from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import Family, Field
from nfp_analyzer.formats.iptables import conditions, limiters
from nfp_analyzer.formats.iptables.conditions import MODULE_PROTOCOLS, Condition, Meaning, Use
from nfp_analyzer.formats.iptables.options import (
    DEFERRED,
    MODULE_ALIASES,
    MODULES,
    TARGET,
    Option,
    resolve,
    stray,
)
from nfp_analyzer.limits import Limit
from nfp_analyzer.literals import parse_number
from nfp_analyzer.match import Match, Values, both, one_of

MAX_ALTERNATIVES = 64
"""Each `--ports` in a rule doubles the matches that it stands for."""

_FAMILY = {family: one_of(family) for family in Family}
_NEVER_IDLE = Idle()
_PAYLOAD_MODULES = frozenset(
    ["string", "u32", "bpf", "layer7", "ndpi", "ipp2p", "length", "tcpmss"]
)
_REMEMBERING = frozenset(
    ["recent", "limit", "hashlimit", "quota", "connlimit", "nfacct", "statistic"]
)
_COUNTING = frozenset(
    [
        "connlimit",
        "connbytes",
        "connmark",
        "connlabel",
        "helper",
        "cluster",
        "--ctstatus",
        "--ctexpire",
    ]
)
_ADDRESS_TYPES = (
    *("UNSPEC", "UNICAST", "LOCAL", "BROADCAST", "ANYCAST", "MULTICAST", "BLACKHOLE"),
    *("UNREACHABLE", "PROHIBIT", "THROW", "NAT", "XRESOLVE"),
)

Clause = tuple[str, tuple[str, ...], bool]
"""An option, its arguments, and whether it is negated."""

Module = tuple[str, tuple[Clause, ...]]
"""One use of a match extension. iptables' own options have no name."""


@dataclass(slots=True)
class Spec:
    """Two are equal when `iptables -D` would take one for the other."""

    origin: Origin = field(compare=False)
    text: str = field(compare=False)
    matches: tuple[Match, ...] = ()
    protocol: int | None = None
    unknown: tuple[str, ...] = ()
    idle: Idle = _NEVER_IDLE
    limit: Limit | None = field(default=None, compare=False)
    limit_name: str = field(default="", compare=False)
    """Rules with the same share their allowances."""
    reads_payload: bool = False
    counts_connections: bool = False
    deferred: tuple[Module, ...] = ()
    """The conditions whose meaning depends on more than the rule."""
    prelude: Spec | None = field(default=None, compare=False)
    """A match that keeps state sees the packets that the matches after it turn down, too."""
    comment: tuple[str, ...] = ()
    target: str = ""
    goto: bool = False
    target_options: tuple[Clause, ...] = ()


def parse_spec(words: Sequence[str], family: Family, origin: Origin, text: str) -> Spec:
    """The words after the chain's name. Raises ValueError for a rule that iptables refuses."""
    spec = Spec(origin, text)
    match: dict[Field, Values] = {Field.FAMILY: _FAMILY[family]}
    others: list[tuple[Match, ...]] = []
    foreign: list[tuple[str, list[Clause]]] = []
    meaningful: list[tuple[Option, tuple[str, ...], bool]] = []
    loaded: tuple[str, ...] = ()
    cut, core = 0, list[str]()
    index, count = 0, len(words)
    while index < count:
        start = index
        negated = words[index] == "!"
        index += negated + 1
        if index > count:
            raise ValueError("nothing follows '!'")
        option = resolve(words[index - 1], loaded, spec.protocol)
        module, name, arity, meaning = option
        # The old spelling, `-d ! NET`. Before an option, a '!' belongs to that option.
        old_negation = index + 1 < count and words[index] == "!" and words[index + 1][:1] != "-"
        if old_negation and arity != 0:
            if negated:
                raise ValueError(f"{name} is negated twice")
            negated = True
            index += 1
        end = _end_of_arguments(words, index) if arity is None else index + arity
        if end > count:
            raise ValueError(f"{name} lacks its value")
        arguments = tuple(words[index:end])
        index = end
        if foreign:
            if not cut and _follows_state(option, arguments, foreign):
                cut = start
            if cut and not module and name not in ("-m", "-j", "-g"):
                core += words[start:end]
        if meaning:
            meaningful.append((option, arguments, negated))
        elif not module:
            loaded += _core(spec, (name, arguments, negated), meaningful)
            if name == "-m" and loaded[-1] not in MODULES:
                foreign.append((loaded[-1], []))
            elif name == "-m" and loaded[-1] in DEFERRED:
                spec.deferred += ((loaded[-1], ()),)
        else:
            _extension(spec, module, (name, arguments, negated), foreign)

    for module in loaded:
        if module in MODULE_PROTOCOLS and spec.protocol not in MODULE_PROTOCOLS[module]:
            needed = "tcp or -p udp" if module == "multiport" else module
            raise ValueError(f"-m {module} needs -p {needed}")
    for (_, name, _, meaning), arguments, negated in meaningful:
        matches, exact = _condition(name, meaning, arguments, negated, family, spec.protocol)
        if not exact:
            spec.unknown += (spell((name, arguments, negated)),)
        if len(matches) == 1 and match.keys().isdisjoint(matches[0]):
            match.update(matches[0])
        elif name in ("-s", "-d", "-p") and matches:
            raise ValueError(f"{name} is given twice")
        else:
            others.append(matches)
    spec.matches = (match,)
    for matches in others:
        spec.matches = both(spec.matches, matches)
        if len(spec.matches) > MAX_ALTERNATIVES:
            raise ValueError(f"it has more than the limit of {MAX_ALTERNATIVES} alternatives")
    if foreign:
        _add_foreign(spec, foreign)
        spec.limit_name = "".join(limiters.name_in(clauses) for _, clauses in foreign)
        if len(spec.unknown) == 1:
            spec.limit = limiters.read(*foreign[0], family)
    if spec.deferred:
        spec.deferred = _checked(spec.deferred)
    if cut:
        earlier = parse_spec([*core, *words[:cut]], family, origin, text)
        if (earlier.matches, earlier.deferred) != (spec.matches, spec.deferred):
            spec.prelude, spec.limit = replace(earlier, target="", limit=None), None
    spec.counts_connections |= spec.target == "CONNMARK"
    return spec


def _follows_state(
    option: Option, arguments: tuple[str, ...], foreign: list[tuple[str, list[Clause]]]
) -> bool:
    """Whether the option starts a match that the kernel tries after one that keeps state."""
    starts = arguments != ("comment",) if option.name == "-m" else option.module in MODULE_PROTOCOLS
    return starts and foreign[-1][0] in _REMEMBERING


@lru_cache(maxsize=1 << 12)
def _checked(modules: tuple[Module, ...]) -> tuple[Module, ...]:
    """In one order and one spelling."""
    for name, clauses in modules:
        if not clauses and name != "rpfilter":
            raise ValueError(f"-m {name} needs an option")
    return tuple(sorted((name, tuple(map(_clause, clauses))) for name, clauses in modules))


def _clause(clause: Clause) -> Clause:
    name, arguments, negated = clause
    if name in ("--state", "--ctstate"):
        return name, (",".join(conditions.state_names(arguments[0])),), negated
    if name == "--mark":
        conditions.mark_bits(arguments[0])
    elif name == "--match-set" and not re.fullmatch(
        r"(?i)(src|dst)(,(src|dst)){0,5}", arguments[1]
    ):
        raise ValueError(f"{name} takes a set's name, then src or dst for each of its dimensions")
    elif name.endswith("-type") and not {*arguments[0].upper().split(",")} <= {*_ADDRESS_TYPES}:
        raise ValueError(f"{name} takes some of {', '.join(_ADDRESS_TYPES)}")
    elif name == "--ctdir" and arguments[0].upper() not in ("ORIGINAL", "REPLY"):
        raise ValueError(f"{name} takes ORIGINAL or REPLY")
    return clause


def spell_module(module: Module) -> str:
    return " ".join(("-m", module[0], *map(spell, module[1])))


def spell(clause: Clause) -> str:
    name, arguments, negated = clause
    return " ".join(("!", name, *arguments) if negated else (name, *arguments))


def _end_of_arguments(words: Sequence[str], index: int) -> int:
    for end in range(index, len(words)):
        if words[end] == "!" or (words[end][:1] == "-" and not words[end][1:].isdigit()):
            return end
    return len(words)


@lru_cache(maxsize=1 << 14)
def _condition(
    name: str,
    meaning: Meaning,
    arguments: tuple[str, ...],
    negated: bool,
    family: Family,
    protocol: int | None,
) -> Condition:
    try:
        return meaning(Use(arguments, negated, family, protocol))
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


_PROTOCOL = Option("", "-p", 1, conditions.protocol)


def _core(
    spec: Spec, clause: Clause, meaningful: list[tuple[Option, tuple[str, ...], bool]]
) -> tuple[str, ...]:
    """Applies an option of iptables itself, and returns the module that it loads."""
    name, arguments, negated = clause
    if name == "-f":
        spec.deferred += (("", (clause,)),)
    elif arguments[0][:1] in ("-", ""):
        raise ValueError(f"{name} lacks its value")
    elif name == "-p":
        spec.protocol = None if negated else conditions.protocol_number(arguments[0])
        meaningful.append((_PROTOCOL, arguments, negated))
    elif name in ("-i", "-o"):
        spec.deferred += (("", (clause,)),)
    elif negated:
        raise ValueError(f"{name} cannot be negated")
    elif name == "-m":
        return (MODULE_ALIASES.get(arguments[0], arguments[0]),)
    elif name != "-c":
        if spec.target:
            raise ValueError("it has two targets")
        spec.target, spec.goto = arguments[0], name == "-g"
        return (TARGET,)
    return ()


def _extension(
    spec: Spec, module: str, clause: Clause, foreign: list[tuple[str, list[Clause]]]
) -> None:
    if module == "comment":
        spec.comment += clause[1]
    elif module in DEFERRED:
        modules = spec.deferred
        at = len(modules) - 1
        while modules[at][0] != module:
            at -= 1
        spec.deferred = (*modules[:at], (module, (*modules[at][1], clause)), *modules[at + 1 :])
        spec.counts_connections |= clause[0] in _COUNTING
    elif module == TARGET and not (foreign and spec.target in ("ACCEPT", "DROP", "RETURN")):
        if clause[0] in MODULES["tcp"]:
            raise ValueError(stray(clause[0]))
        spec.target_options += (clause,)
    elif foreign and module not in MODULES:
        foreign[-1][1].append(clause)
    else:
        spec.unknown += (spell(clause),)


def _add_foreign(spec: Spec, foreign: list[tuple[str, list[Clause]]]) -> None:
    """Keeps the modules that are not understood as unknown conditions."""
    holds: list[bool | None] = [None] if spec.unknown else []
    adds: list[str] = []
    checks: list[tuple[str, int]] = []
    for module, clauses in foreign:
        spec.unknown += (spell_module((module, tuple(clauses))),)
        spec.counts_connections |= module in _COUNTING
        spec.reads_payload |= module in _PAYLOAD_MODULES
        values = {name: "".join(arguments) for name, arguments, _ in clauses}
        holds.append(_when_idle(module, clauses))
        if module == "recent":
            name = values.get("--name", "DEFAULT")
            if "--set" in values:
                adds.append(name)
            else:
                checks.append((name, parse_number(values.get("--hitcount", "1"), 1 << 32)))
    settled = False if False in holds else None if None in holds else True
    if settled is not None or adds:
        spec.idle = Idle(settled, tuple(adds), tuple(checks))


_WHEN_IDLE = {
    "recent": {"--set": True, "--rcheck": False, "--update": False, "--remove": False},
    "hashlimit": {"--hashlimit": True, "--hashlimit-upto": True, "--hashlimit-above": False},
    "connlimit": {"--connlimit-upto": True, "--connlimit-above": False},
}


def _when_idle(module: str, clauses: list[Clause]) -> bool | None:
    if module == "limit":
        return True
    for name, arguments, negated in clauses:
        if name in _WHEN_IDLE.get(module, {}):
            # The packet's own connection counts, so it alone is above a limit of 0.
            return (_WHEN_IDLE[module][name] != negated) != (arguments == ("0",))
    return None
