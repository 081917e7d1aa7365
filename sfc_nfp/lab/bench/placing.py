"""The figures of `bench policy` that are about placement and scaling."""

from collections.abc import Callable

from sfc_nfp.lab.bench import placement, ramp


def measure(rounds: int, seed: int, progress: Callable[[str], None]) -> dict[str, float]:
    return placement.measure(rounds, seed, progress) | ramp.measure(seed, progress)
