"""Refuses the jumps that the kernel would: to no chain, to a base chain, in a loop, too deep."""

from collections.abc import Iterator

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.formats.iptables import refuse_loops
from nfp_analyzer.formats.nftables.ruleset import Chain, Table
from nfp_analyzer.formats.nftables.tree import Elements, Lookup, Named, Verdict


def check(table: Table) -> None:
    jumps = {name: list(_jumps(table, chain)) for name, chain in table.chains.items()}
    for target, origin in (jump for each in jumps.values() for jump in each):
        if target not in table.chains or table.chains[target].hook:
            cause = f"table {table.name} has no regular chain {target[:60]!r} to go to"
            raise InputError(cause, origin)
    refuse_loops(jumps)


def _jumps(table: Table, chain: Chain) -> Iterator[tuple[str, Origin]]:
    for line in chain.rules:
        for statement in line.statements:
            found: list[tuple[object, Origin]] = [(statement, line.origin)]
            source = statement.source if isinstance(statement, Lookup) else None
            if isinstance(source, Elements):
                found = [(each.value, each.origin) for each in source.items]
            elif isinstance(source, Named) and source.name in table.sets:
                found = [(each.value, each.origin) for each in table.sets[source.name].elements]
            for verdict, origin in found:
                if isinstance(verdict, Verdict) and verdict.kind in ("jump", "goto"):
                    yield verdict.chain, origin
