"""Large pipelets, for timing a merge."""

from collections.abc import Callable, Iterator, Sequence
from random import Random

from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import Family, Field, Protocol
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.graph import EGRESS, INGRESS, Edge, Graph, Outlet, line
from nfp_analyzer.match import Match, one_of
from nfp_analyzer.pipelet import with_graph
from nfp_analyzer.plan import Policy

_HERE = Origin("generated")
_SHARED = 20
_FIRST_ADDRESS = 10 << 24


def tenants(edges: int, draw: Random) -> list[Policy]:
    """Of 10 edges each, with four of 20 shared functions around a branch of their own."""
    found = []
    for n in range(edges // 10):
        shared = [f"shared{each}" for each in sorted(draw.sample(range(_SHARED), 4))]
        ways = [
            (INGRESS, shared[0]),
            shared[:2],
            *_diamond(shared[1], shared[2], f"t{n}-", 3),
            shared[2:],
        ]
        found.append(_pipelet(f"t{n}", _subnet(n), [*ways, (shared[3], EGRESS)], draw))
    return found


def apart(edges: int, draw: Random) -> list[Policy]:
    """Two with classifiers apart, which share every function at which they branch."""
    return _pair(edges, draw, 8, _subnet)


def overlapping(edges: int, draw: Random) -> list[Policy]:
    """Two that take some of the same traffic, and share a few functions."""
    return _pair(edges, draw, 250, lambda n: _subnet(0, (Field.NW_SRC, Field.NW_DST)[n]))


SHAPES = {"500 tenants": tenants, "two, apart": apart, "two, overlapping": overlapping}


def _pair(edges: int, draw: Random, width: int, traffic: Callable[[int], Match]) -> list[Policy]:
    hubs = [f"shared{each}" for each in range(-(-edges // (4 * width)) + 1)]
    found = []
    for n in range(2):
        ways: list[Sequence[str]] = [(INGRESS, hubs[0]), (hubs[-1], EGRESS)]
        for at in range(len(hubs) - 1):
            ways += _diamond(hubs[at], hubs[at + 1], f"p{n}-{at}-", width)
        found.append(_pipelet(f"p{n}", traffic(n), ways, draw))
    return found


def _diamond(near: str, far: str, prefix: str, width: int) -> Iterator[tuple[str, str]]:
    for n in range(width):
        yield from ((near, f"{prefix}{n}"), (f"{prefix}{n}", far))


def _subnet(n: int, field: Field = Field.NW_SRC) -> Match:
    low = _FIRST_ADDRESS + 256 * n
    return {Field.FAMILY: one_of(Family.IPV4), field: ((low, low + 255),)}


def _port(port: int) -> Match:
    return {Field.NW_PROTO: one_of(Protocol.TCP), Field.TP_DST: one_of(port)}


def _pipelet(name: str, traffic: Match, ways: Sequence[Sequence[str]], draw: Random) -> Policy:
    """Of the edges from one node, all but the first have a port each."""
    ports, seen = iter(draw.sample(range(1024, 65536), len(ways))), set[str]()
    edges = []
    for near, far in ways:
        edges.append(
            Edge(Outlet(near), far, _HERE, (_port(next(ports)),) if near in seen else None)
        )
        seen.add(near)
    functions = (Function(each, _HERE, "ids", Mode.BRIDGED, "ids") for each in seen - {INGRESS})
    graph = Graph(line({}, _HERE).ends, tuple(edges))
    return with_graph(Policy(name, tuple(functions), (traffic,)), graph)
