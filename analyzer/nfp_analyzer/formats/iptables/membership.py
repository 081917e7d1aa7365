"""The set match: which packets an ipset holds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from nfp_analyzer.behaviour import Idle
from nfp_analyzer.fields import PORT_PROTOCOLS, Family, Field, Protocol
from nfp_analyzer.formats.iptables.cases import Case, Cases, merged, unsettled
from nfp_analyzer.formats.iptables.ipsets import Entry, IpSet
from nfp_analyzer.formats.iptables.spec import Module, Spec, spell_module
from nfp_analyzer.match import Match, Range, Values, both, one_of, ranges
from nfp_analyzer.partition import TooIntricateError, longest_prefix, outside

MAX_ALTERNATIVES = 4096
"""A set that takes more matches than this to write is unknown."""

_HARMLESS = ("--update-counters", "--update-subcounters")


class Sets:
    def __init__(self, sets: Mapping[str, IpSet], specs: Iterable[Spec]) -> None:
        """`specs` are all the rules: one for the function's own traffic may fill a set as well."""
        self.sets = sets
        edited = (name for spec in specs if spec.target == "SET" for name in self.edited(spec))
        self.dynamic = {*edited, *(name for name, each in sets.items() if each.expires)}

    def edited(self, spec: Spec) -> tuple[str, ...]:
        """The sets that a SET rule adds to or deletes from."""
        return tuple(
            each
            for option, arguments, _ in spec.target_options
            if arguments and not option.startswith(("--map", "--timeout"))
            for each in self._with_members(arguments[0])
        )

    def cases(self, module: Module, family: Family) -> Cases:
        text = spell_module(module)
        clauses = [clause for clause in module[1] if clause[0] not in _HARMLESS]
        if [clause[0] for clause in clauses] != ["--match-set"] or clauses[0][1][
            0
        ] not in self.sets:
            return unsettled(text)
        _, (name, flags), negated = clauses[0]
        sources = [flag == "src" for flag in flags.lower().split(",")]
        names = self._with_members(name)
        changing = dict.fromkeys(each for each in names if self.dynamic & {name, each})
        sure: list[Match] = []
        listed: list[Match] = []
        vague = False
        try:
            for each in names:
                ipset = self.sets[each]
                if ipset.family in (None, family) and len(sources) >= len(ipset.dimensions):
                    vague |= not ipset.understood
                    if ipset.understood:
                        (listed if each in changing else sure).extend(_held(ipset, sources, family))
            if len(sure) + len(listed) > MAX_ALTERNATIVES:
                return unsettled(text)
            rest = outside(sure) if negated or vague or changing else ()
            # While idle, a set holds no more than its file lists, and those entries may be gone.
            absent = outside(sure + listed) if changing and not vague else ()
            if len(rest) + len(absent) > MAX_ALTERNATIVES or len(rest) * len(listed) > 1 << 16:
                return unsettled(text)
        except TooIntricateError:
            return unsettled(text)
        cases = [] if negated else [Case(tuple(sure))]
        if vague:
            cases.append(Case(rest, unknown=(text,)))
        elif changing:
            idle = Idle(negated, checks=tuple((_list_name(each), 1) for each in changing))
            cases += [Case(absent, (), (text,), idle), Case(both(rest, listed), unknown=(text,))]
        elif negated:
            cases.append(Case(rest))
        return merged(cases)

    def entered(self, spec: Spec) -> tuple[str, ...]:
        return tuple(map(_list_name, self.edited(spec)))

    def _with_members(self, name: str) -> list[str]:
        return [name, *(self.sets[name].members if name in self.sets else ())]


def _list_name(name: str) -> str:
    """Apart from the lists of `-m recent`."""
    return f"ipset {name}"


def _held(ipset: IpSet, sources: list[bool], family: Family) -> Iterator[Match]:
    dimensions = ipset.dimensions
    if ipset.kind == "bitmap:port":
        if ports := one_of(*(port for ((_, port),) in ipset.entries)):
            field = Field.TP_SRC if sources[0] else Field.TP_DST
            yield {Field.NW_PROTO: one_of(Protocol.TCP, Protocol.UDP), field: ports}
        return
    main = dimensions.index("net") if "net" in dimensions else 0
    if dimensions.count("net") == 2 and not all(ipset.entries.values()):
        raise TooIntricateError("an exception to two networks")
    fields = [family.source if source else family.destination for source in sources]
    for (addresses, other), services in _grouped(ipset, main).items():
        matches: tuple[Match, ...] = ({fields[main]: addresses},)
        if other:
            index = len(dimensions) - 1 if main == 0 else 0
            matches = both(matches, [{fields[index]: (other,)}])
        if "port" in dimensions:
            matches = both(matches, _services(services, sources[1], family))
        yield from matches


def _grouped(ipset: IpSet, main: int) -> dict[tuple[Values, Range | None], list[Range]]:
    """The services that are open to the same addresses of dimension `main`, and of the other."""
    dimensions = ipset.dimensions
    prefixes: dict[Entry, dict[Range, bool]] = defaultdict(dict)
    for entry, matches in ipset.entries.items():
        prefixes[entry[:main] + entry[main + 1 :]][entry[main]] = matches
    rest = dimensions[:main] + dimensions[main + 1 :]
    groups: dict[tuple[Values, Range | None], list[Range]] = defaultdict(list)
    for key, each in prefixes.items():
        values = ranges(each) if all(each.values()) else longest_prefix(each).get(True, ())
        named = {name == "port": part for name, part in zip(rest, key, strict=True)}
        if values:
            groups[values, named.get(False)].append(named.get(True, (0, 0)))
    return groups


def _services(services: list[Range], source: bool, family: Family) -> Iterator[Match]:
    ports: dict[int, list[int]] = defaultdict(list)
    for protocol, port in services:
        ports[protocol].append(port)
    for protocol, numbers in ports.items():
        match = {Field.NW_PROTO: one_of(protocol)}
        if protocol in PORT_PROTOCOLS:
            yield {**match, Field.TP_SRC if source else Field.TP_DST: one_of(*numbers)}
        elif protocol == family.icmp:
            for kind, code in (divmod(number, 256) for number in numbers):
                yield {**match, Field.ICMP_TYPE: one_of(kind), Field.ICMP_CODE: one_of(code)}
        elif 0 in numbers:
            yield match
