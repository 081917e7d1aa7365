"""The addrtype match, from the addresses that the chain file declares."""

from nfp_analyzer.exits import MULTICAST, own_addresses, subnets
from nfp_analyzer.fields import Family
from nfp_analyzer.formats.iptables.cases import HOLDS, Cases, conjoin, either, unsettled
from nfp_analyzer.formats.iptables.spec import Module, spell, spell_module
from nfp_analyzer.function import Sides
from nfp_analyzer.match import Range, Values, complement, one_of, ranges
from nfp_analyzer.partition import longest_prefix

_Types = frozenset[str]
_UNICAST, _LOCAL, _BROADCAST = (frozenset({each}) for each in ("UNICAST", "LOCAL", "BROADCAST"))
_LOOPBACK = (127 << 24, (128 << 24) - 1)


def address_type(module: Module, sides: Sides, family: Family, routed: bool) -> Cases:
    """`routed`: the kernel has chosen to forward the packet, which tells of its addresses."""
    cases = HOLDS
    for clause in module[1]:
        option, arguments, negated = clause
        wanted = frozenset("".join(arguments).upper().split(","))
        source = option == "--src-type"
        if not arguments or (family is Family.IPV6 and not _is_plain_ipv6(wanted)):
            return unsettled(spell_module(module))
        answers: dict[bool | None, list[Range]] = {True: [], False: [], None: []}
        if family is Family.IPV6 and wanted != _LOCAL:
            multicast = wanted != _UNICAST
            answers[multicast].append(MULTICAST[family])
            answers[not multicast].append((1 << 48, MULTICAST[family][0] - 1))
            answers[None].append((0, (1 << 48) - 1))
        else:
            # A router forwards nothing to itself, and no IPv4 packet from itself.
            foreign = routed and (family is Family.IPV4 or not source)
            for types, values in _types(sides, family, foreign).items():
                answers[True if types <= wanted else None if types & wanted else False] += values
        field = family.source if source else family.destination
        sure, possible = (
            [{field: values} if complement(field, values) else {}] * bool(values)
            for values in (ranges(answers[not negated]), ranges(answers[None]))
        )
        cases = conjoin(cases, either(sure, possible, spell(clause)))
    return cases


def _is_plain_ipv6(wanted: _Types) -> bool:
    return len(wanted) == 1 and wanted <= {"LOCAL", "UNICAST", "MULTICAST"}


def _types(sides: Sides, family: Family, foreign: bool) -> dict[_Types, Values]:
    """All addresses, by the types that they may have."""
    table = {(0, family.source.top): _UNICAST, MULTICAST[family]: frozenset({"MULTICAST"})}
    if foreign:
        return longest_prefix(table)
    declared = bool(sides.ingress and sides.egress) and all(
        any(Family.of(address.version) is family for address in interface.addresses)
        for interface in sides.ingress + sides.egress
    )
    if not declared:
        table[0, family.source.top] = _UNICAST | _LOCAL | _BROADCAST
    if family is Family.IPV4:
        table[_LOOPBACK] = _LOCAL
        # Older kernels take 0.0.0.0/8, and the first address of a subnet, for broadcasts too.
        table[0, (1 << 24) - 1] = _UNICAST | _BROADCAST
        for first, last in (*subnets(sides), _LOOPBACK):
            table[first, first] = table.get((first, last), _UNICAST) | _BROADCAST
            table[last, last] = _BROADCAST
        table |= dict.fromkeys(one_of(0, family.source.top), _BROADCAST)
    else:
        table[0xFE80 << 112, (0xFEC0 << 112) - 1] = _UNICAST | _LOCAL
        table[1, 1] = _LOCAL
    table |= {(each, each): _LOCAL for each in own_addresses(sides, family)}
    return longest_prefix(table)
