"""What a benchmark measured: every round's values, and the figures that follow from them."""

import os
import platform
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from sfc_nfp.lab.bench.signatures import Coverage
from sfc_nfp.lab.lab import Lab


@dataclass(frozen=True, slots=True)
class Sample:
    """One run of one test."""

    values: Mapping[str, float]
    """Named with their unit: `p50_us`."""
    coverage: Coverage


@dataclass(slots=True)
class Series:
    """One test of one way to run the chain, over all rounds."""

    samples: list[Sample] = field(default_factory=list)

    def median(self, name: str) -> float:
        return median(sample.values[name] for sample in self.samples)

    def rounds(self) -> dict[str, list[float]]:
        names = self.samples[0].values
        return {name: [sample.values[name] for sample in self.samples] for name in names}

    @property
    def coverage(self) -> Coverage:
        return sum((sample.coverage for sample in self.samples), Coverage())

    def shares(self) -> Iterator[float]:
        """The coverage of each run in which an IDS had something to match."""
        return (each.coverage.share for each in self.samples if each.coverage.share is not None)


@dataclass(slots=True)
class Result:
    name: str
    rounds: int
    seed: int
    machine: dict[str, object] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    series: defaultdict[tuple[str, str], Series] = field(
        default_factory=lambda: defaultdict(Series)
    )
    """By test and way."""
    notes: list[str] = field(default_factory=list)

    def record(self, test: str, way: str, sample: Sample) -> None:
        self.series[test, way].samples.append(sample)

    def ratio(self, test: str, name: str, first: str, second: str) -> float:
        return self.series[test, first].median(name) / self.series[test, second].median(name)

    def document(self) -> dict[str, object]:
        raw: dict[str, dict[str, object]] = {}
        for (test, way), series in self.series.items():
            spreads = {
                name: {"median": median(each), "min": min(each), "max": max(each), "rounds": each}
                for name, each in series.rounds().items()
            }
            coverage = series.coverage
            raw.setdefault(test, {})[way] = spreads | {
                "planted": coverage.planted,
                "matched": coverage.matched,
                "coverage": coverage.share,
            }
        return {
            "name": self.name,
            "machine": self.machine,
            "rounds": self.rounds,
            "seed": self.seed,
            "figures": self.figures,
            "raw": raw,
            "notes": self.notes,
        }


def computer() -> dict[str, object]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "load_average": round(os.getloadavg()[0], 2),
        "kernel": platform.release(),
    }


def machine(lab: Lab) -> dict[str, object]:
    versions = lab.switch.vsctl("get", "Open_vSwitch", ".", "dpdk_version").strip('"\n')
    return {
        **computer(),
        "cores": len({*lab.vswitch.poll_cores, *lab.vswitch.other_cores}),
        "switch": f"{lab.switch.appctl('version').splitlines()[0]}, {versions}",
        "ids": lab.ids_name,
    }


def in_turn(ways: Mapping[str, object], round_number: int) -> list[str]:
    """Each round starts one way further on, so that no way always follows a pause or comes last."""
    names = list(ways)
    start = round_number % len(names)
    return names[start:] + names[:start]
