"""`bench`: measurements in the lab."""

import argparse
import math
from importlib import import_module
from pathlib import Path
from statistics import median

from nfp_analyzer.errors import InputError
from sfc_nfp import chart
from sfc_nfp.cli import output
from sfc_nfp.lab.bench.samples import Result, Series

_BENCHMARKS = {
    "latency": "NAT, firewall and IDS: round trips and throughput, serial against each plan",
    "throughput": "loss-free packet rates by size, connections and length of chain",
    "join": "the mirror's window at full speed, and the join",
    "compile": "reading, compiling and planning large rule files; needs no root",
    "queueing": "the queue model against measured delay and loss",
    "paper": "the SFC-NFP paper's Figure 3: latency against the number of hosts",
    "faults": "updates, failures and restarts under traffic",
    "soak": "random updates, kills and restarts under traffic; a round is a minute",
    "openstack": "networking-sfc's stock driver against ours, on a real Neutron",
    "odl": "a chain through a real OpenDaylight, and its flow model against our bundle",
    "apps": "functions inside the switch: detectors, DPI, balancers, flows saved, loading",
    "scale": "1,000 chains on one bridge",
    "policy": "merged firewalls against chained ones; merging, placing and scaling graphs",
}
_MODULES = {"compile": "compiling"}
"""In `sfc_nfp.lab.bench`, where it is not the benchmark's name. Each has `ROUNDS` and `run`,
and some have `plot`."""
_MAX_ROUNDS = 100
_COLUMNS = {
    "p50_us": "p50 µs",
    "p99_us": "p99 µs",
    "mean_us": "mean µs",
    "mbit_s": "Mb/s",
    "per_second": "per second",
    "lost": "lost",
    "bypassed": "bypassed",
    "wall_ms": "ms",
    "cpu_ms": "CPU ms",
    "peak_mb": "MB",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="?", choices=_BENCHMARKS, help="without it, list the benchmarks")
    add("--chain", type=Path, help="for latency: measure this chain, not the generated one")
    add("--seed", type=int, default=1, help="for rules and traffic; default: %(default)s")
    add("--rounds", type=int, help="default: the benchmark's own")
    add("--plot", type=Path, metavar="FILE", help="for paper and queueing: .svg, .png or .pdf")
    output.add_format(parser)


def run(args: argparse.Namespace) -> int:
    if not args.name:
        if args.format == "json":
            output.print_json({"benchmarks": _BENCHMARKS})
        else:
            output.print_table(["name", "measures"], _BENCHMARKS.items())
        return 0
    benchmark = import_module(f"sfc_nfp.lab.bench.{_MODULES.get(args.name, args.name)}")
    rounds = benchmark.ROUNDS if args.rounds is None else args.rounds
    if not 1 <= rounds <= _MAX_ROUNDS:
        raise InputError(f"--rounds takes 1 to {_MAX_ROUNDS}")
    if args.plot:
        if not hasattr(benchmark, "plot"):
            raise InputError(f"bench {args.name} has no plot")
        chart.check(args.plot)
    if args.name == "latency":
        result = benchmark.run(args.chain, rounds, args.seed, output.progress)
    elif args.chain:
        raise InputError(f"bench {args.name} runs chains of its own; --chain is for bench latency")
    else:
        result = benchmark.run(rounds, args.seed, output.progress)

    if args.format == "json":
        output.print_json(result.document())
    else:
        _print(result)
    if args.plot:
        chart.save(benchmark.plot(result), args.plot)
    return 0


def _print(result: Result) -> None:
    output.print_table(["", ""], list(result.machine.items()), title="Machine")
    print_runs(result)
    figures = [[name, _figure(name, value)] for name, value in result.figures.items()]
    output.print_table(["", ""], figures, title="Figures")
    for note in result.notes:
        output.print_line(note)


def print_runs(result: Result) -> None:
    """A table for each test: medians over the rounds, and the range of the first column."""
    for test in dict.fromkeys(test for test, _ in result.series):
        ways = {way: series for (each, way), series in result.series.items() if each == test}
        names = [name for name in next(iter(ways.values())).rounds() if name in _COLUMNS]
        head = ["", *(_COLUMNS[name] for name in names)]
        planted = any(series.coverage.planted for series in ways.values())
        head += ["IDS coverage"] * (planted or result.name not in ("compile", "odl", "openstack"))
        output.print_table(
            head,
            [[way, *_cells(series, names)][: len(head)] for way, series in ways.items()],
            title=test,
        )


def _cells(series: Series, names: list[str]) -> list[str]:
    rounds, coverage = series.rounds(), series.coverage
    cells = [f"{median(rounds[name]):,.0f}" if name in rounds else "" for name in names]
    if len(series.samples) > 1:
        cells[0] += f" ({min(rounds[names[0]]):,.0f}–{max(rounds[names[0]]):,.0f})"
    absent = "no IDS" if all(cells) else ""  # A row from the model has gaps, and no coverage.
    return [*cells, f"{coverage.matched} of {coverage.planted}" if coverage.planted else absent]


def _figure(name: str, value: float) -> str:
    if name.endswith("coverage"):
        return f"{math.floor(value * 10_000) / 10_000:.4f}"  # never rounded up to a target
    if value >= 1000 or isinstance(value, int):
        return f"{value:,.0f}"
    return f"{value:.2g}" if 0 < value < 0.1 else f"{value:.2f}"
