"""A file with `pipelets`: several chain files as one graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os.path import normpath
from pathlib import Path

from nfp_analyzer import source
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import Direction
from nfp_analyzer.function import Function
from nfp_analyzer.graph import End, Graph
from nfp_analyzer.merging import merge
from nfp_analyzer.pipelet import refuse_reserved_names
from sfc_nfp.chain import Chain, Deployment, Ports
from sfc_nfp.chainfile.document import Value
from sfc_nfp.chainfile.functions import NAME_LENGTH
from sfc_nfp.hosts import rates

MAX_PIPELETS = 1024
_WAYPOINT = Deployment(instances=())


def read_pipelets(value: Value, path: Path, read: Callable[[Path], Chain]) -> Chain:
    keys = value.mapping(("name", "pipelets"), required=("name", "pipelets"))
    name, items = keys["name"].name(NAME_LENGTH), keys["pipelets"].items()
    if not 1 <= len(items) <= MAX_PIPELETS:
        raise keys["pipelets"].expected(f"1 to {MAX_PIPELETS} chain files")
    chains: dict[str, Chain] = {}
    for item in items:
        file = path.parent / item.matching(r"[^\0\n]+", "a path")
        try:
            source.require(file)
        except OSError as error:
            raise item.error(f"{file}: {error.strerror}") from error
        chain = read(file)
        first = next(iter(chains.values()), chain)
        refuse_reserved_names(chain.policy)
        if chain.policy.name in chains:
            raise item.error(f"a pipelet called {chain.policy.name} is already listed")
        if chain.policy.symmetric != first.policy.symmetric:
            raise item.error("pipelets must agree on `symmetric`")
        chains[chain.policy.name] = chain
    return _merged(name, list(chains.values()), Origin(str(path)))


def _merged(name: str, chains: Sequence[Chain], origin: Origin) -> Chain:
    functions: dict[str, tuple[Function, Deployment]] = {}
    for chain in chains:
        for function in chain.policy.functions:
            given = function, chain.deployments[function.name]
            first = functions.setdefault(function.name, given)
            if first is not given and _essence(*first) != _essence(*given):
                cause = f"{function.name} is another function in {first[0].origin}"
                raise InputError(f"{cause}; describe it alike, or rename one", function.origin)
    ends = _Ends(functions)
    chains = [replace(e, policy=replace(e.policy, graph=ends.named(e))) for e in chains]
    if all(map(rates.known, chains)):
        chains = [*map(rates.spelled_out, chains)]
    policy = merge(name, [each.policy for each in chains])
    near, far = (ends.ports.get(policy.shape.side(way)[0].name) for way in Direction)
    return Chain(
        origin,
        policy,
        Ports(near, far, origin) if near and far else None,
        {
            each.name: functions[each.name][1] if each.name in functions else _WAYPOINT
            for each in policy.functions
        },
        sum(each.arrival_rate or 0 for each in chains) or None,
        ends=ends.ports,
    )


def _essence(function: Function, deployment: Deployment) -> object:
    """Without where it was written."""
    nowhere = Origin("")
    instances = tuple(
        replace(each, ports=each.ports and replace(each.ports, origin=nowhere))
        for each in deployment.instances
    )
    paths = (*deployment.rules, *deployment.ipsets, *filter(None, [deployment.log]))
    rest = replace(deployment, instances=instances, rules=(), ipsets=(), sources=(), log=None)
    return replace(function, origin=nowhere, behaviour=None), rest, [*map(normpath, paths)]


class _Ends:
    """Ends are the same if their ports are, or else, with no ports, their names."""

    def __init__(self, functions: Mapping[str, object]) -> None:
        self.ports: dict[str, str] = {}
        self._taken = set(functions)
        self._known: dict[tuple[str | None, str], End] = {}

    def named(self, chain: Chain) -> Graph:
        graph, ports = chain.policy.shape, chain.end_ports
        names = {end.name: self._name(end, ports.get(end.name), chain) for end in graph.ends}
        if all(old == new for old, new in names.items()):
            return graph
        ends = (
            replace(end, name=names[end.name], opposite=names.get(end.opposite or ""))
            for end in graph.ends
        )
        return replace(graph.renamed(names), ends=tuple(ends))

    def _name(self, end: End, port: str | None, chain: Chain) -> str:
        key = port, "" if port else end.name
        if key not in self._known:
            name = end.name
            while name in self._taken:
                name = f"{chain.policy.name}.{name}"
            self._taken.add(name)
            self._known[key] = replace(end, name=name)
            self.ports |= {name: port} if port else {}
        known = self._known[key]
        if (known.direction, known.mac, known.host) != (end.direction, end.mac, end.host):
            cause = f"an earlier pipelet gives {port or end.name} another side, `mac` or `host`"
            raise InputError(cause, chain.origin)
        return known.name
