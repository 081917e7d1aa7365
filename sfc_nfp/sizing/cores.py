"""Which cores the switch polls on."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

_CPUS = Path("/sys/devices/system/cpu")


@dataclass(frozen=True, slots=True)
class Core:
    node: int
    siblings: frozenset[int]
    """The hardware threads of its physical core, itself included."""


def topology(folder: Path = _CPUS) -> dict[int, Core]:
    def core(number: int) -> Core:
        own = folder / f"cpu{number}"
        node = next((int(each.name[4:]) for each in own.glob("node[0-9]*")), 0)
        return Core(node, frozenset(_listed(own / "topology/thread_siblings_list")))

    return {number: core(number) for number in _listed(folder / "online")}


def place(
    count: int, present: Collection[int], nodes: Collection[int], cores: Mapping[int, Core]
) -> frozenset[int]:
    """Up to `count` cores for ports on the NUMA `nodes`.

    Those that poll now come first, then the ports' own nodes in turn, and whole cores before
    second hardware threads. Core 0 is the system's, and comes last.
    """
    chosen: set[int] = set()

    def cost(number: int) -> tuple[int, ...]:
        core = cores[number]
        beside = sum(cores[each].node == core.node for each in chosen)
        shared = bool(core.siblings & (chosen | {0}))
        return number not in present, number == 0, core.node not in nodes, shared, beside, number

    while len(chosen) < min(count, len(cores)):
        chosen.add(min(cores.keys() - chosen, key=cost))
    return frozenset(chosen)


def mask(cores: Iterable[int]) -> str:
    return hex(sum(1 << each for each in cores))


def _listed(path: Path) -> list[int]:
    """The kernel's `0-3,8`."""
    parts = (part.split("-") for part in path.read_text().strip().split(","))
    return [number for part in parts for number in range(int(part[0]), int(part[-1]) + 1)]
