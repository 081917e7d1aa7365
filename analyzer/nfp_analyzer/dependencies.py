"""Read and write hazards between two functions, and what they forbid."""

from collections.abc import Iterable
from itertools import combinations

from nfp_analyzer.footprint import Footprint
from nfp_analyzer.plan import Dependency

Named = tuple[str, Footprint]


def _hazards(first: Footprint, second: Footprint) -> dict[str, frozenset[str]]:
    shared = {
        "RAR": first.reads & second.reads,
        "WAR": first.reads & second.writes,
        "RAW": first.writes & second.reads,
        "WAW": first.writes & second.writes,
    }
    return {hazard: fields for hazard, fields in shared.items() if fields}


def _dependency(first: Named, second: Named) -> Dependency:
    hazards = _hazards(first[1], second[1])
    ordering = [hazards[each] for each in ("RAW", "WAW") if each in hazards]
    fields = {str(field) for each in ordering or hazards.values() for field in each}
    return Dependency(first[0], second[0], tuple(hazards), tuple(sorted(fields)))


def dependencies(functions: Iterable[Named]) -> tuple[Dependency, ...]:
    """For each pair in chain order that shares a field."""
    pairs = (_dependency(first, second) for first, second in combinations(functions, 2))
    return tuple(pair for pair in pairs if pair.hazards)


def obstacle(first: Named, second: Named, speculate: bool) -> str | None:
    """Why `second` must wait for `first`, as words about `second`; None if it need not."""
    (name, earlier), later = first, second[1]
    found = _dependency(first, second)
    ordering = [hazard for hazard in found.hazards if hazard in ("RAW", "WAW")]
    if ordering:
        return f"{' and '.join(ordering)} after {name} on {', '.join(found.fields)}"
    if earlier.writes and later.writes:
        return f"both it and {name} write, and only one copy can be released"
    if earlier.drops and later.answers:
        return f"it may answer, or admit replies to, a packet that {name} drops"
    if earlier.drops and later.stateful and not speculate:
        return f"it would see packets that {name} drops, which only `speculate` allows"
    return None
