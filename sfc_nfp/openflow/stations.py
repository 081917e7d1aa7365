"""The numbers of a graph's junctions, links and ends, which take slots above its functions'."""

from collections.abc import Collection, Mapping

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import Direction
from nfp_analyzer.graph import End, Graph, Link
from sfc_nfp.openflow.pipeline import SLOTS, START, instance_zone

MAX_FUNCTIONS = SLOTS - 1
"""The last slot's zone is the junctions'."""
MAX_ENDS = 16
"""On each side."""
MAX_EXITS = 32
LINK_BITS = 7
"""Each junction has so many of a connection's label, for its link's slot."""
JUNCTION_SLOTS = range(SLOTS, SLOTS + 128 // LINK_BITS)
LINK_SLOTS = range(JUNCTION_SLOTS.stop, START + 1 - MAX_ENDS)


def memory_zone(chain: int) -> int:
    return instance_zone(chain, MAX_FUNCTIONS)


def junction_key(name: str, direction: Direction) -> str:
    return f"{name}/{direction.name.lower()}"


def links(graph: Graph) -> list[Link]:
    """Those that are not inside a run."""
    edges = (e for e in graph.edges if (e.source.node, e.target) not in graph.neighbouring)
    return list(dict.fromkeys(edge.link for edge in edges))


def start(graph: Graph, end: End) -> int:
    """The slot of the hop that stands at the end."""
    return START - graph.side(end.direction).index(end)


def number(graph: Graph | None, old: Mapping[str, int], origin: Origin) -> dict[str, int]:
    """Connections' labels hold these slots, so each junction and link keeps its own.

    So does one that has gone, for as long as others are free: a label may outlive many updates.
    """
    if graph is None:
        return {}

    def limit(things: Collection[object], most: int, what: str) -> None:
        if len(things) > most:
            cause = f"a graph on one switch has at most {most} {what}, and this has {len(things)}"
            raise InputError(cause, origin)

    for direction in Direction:
        limit(graph.side(direction), MAX_ENDS, "ends on a side")
    for _, name, edges in graph.forks:
        limit({edge.link for edge in edges}, MAX_EXITS, f"links at {name}")
    found: dict[str, int] = {}
    for keys, slots, what in (
        ([junction_key(name, way) for way, name, _ in graph.forks], JUNCTION_SLOTS, "junctions"),
        ([*map(str, links(graph))], LINK_SLOTS, "links"),
    ):
        limit(keys, len(slots), what)
        kept = {key: old[key] for key in keys if key in old}
        free = sorted(set(slots) - set(kept.values()), key=lambda s: (s in old.values(), s))
        found |= kept | dict(zip((key for key in keys if key not in kept), free, strict=False))
    return {key: slot for key, slot in old.items() if slot not in found.values()} | found
