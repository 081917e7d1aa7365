"""`calibrate`: each function's service time and the cost of a hop, measured in the lab."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from statistics import median

from nfp_analyzer.errors import InputError
from sfc_nfp import chainfile, settings
from sfc_nfp.cli import output
from sfc_nfp.lab.bench.calibration import Calibration, calibrate
from sfc_nfp.lab.bench.oneway import Unreachable
from sfc_nfp.lab.bench.samples import machine
from sfc_nfp.lab.bench.timing import timing_lab

_SECONDS = (0.1, 60)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("chain", type=Path, metavar="CHAIN", help="a chain file")
    add("--seconds", type=float, default=2, metavar="S", help="for each function; default: 2")
    output.add_format(parser)


def run(args: argparse.Namespace) -> int:
    if not _SECONDS[0] <= args.seconds <= _SECONDS[1]:
        raise InputError(f"--seconds takes {_SECONDS[0]} to {_SECONDS[1]}")
    chain, shared_cores = chainfile.load(args.chain), settings.load(args).shared_cores
    measured, missed = {}, {}
    for function in chain.policy.functions:
        if function.native:
            missed[function.name] = "it runs inside the switch"
        elif not (function.behaviour or chain.deployments[function.name].lab_command):
            missed[function.name] = (
                "it has no rules and no `lab.command`, so the lab only has a wire"
            )
    if len(missed) == len(chain.policy.functions):
        raise InputError("no function has rules or a `lab.command` to measure", chain.origin)
    with timing_lab(chain, output.progress) as lab:
        ran_on = machine(lab)
        for name in [each for each in lab.functions if each not in missed]:
            output.progress(f"measuring {name}")
            try:
                measured[name] = calibrate(lab, name, args.seconds)
            except Unreachable as error:
                missed[name] = error.cause
        lab.check()

    keys = {name: _keys(each, shared_cores) for name, each in measured.items()}
    hops = [each.hop_cost for each in measured.values()]
    options = {"hop_cost": _rounded(median(hops))} if hops else {}
    if args.format == "json":
        functions = [
            {"name": name, **keys[name], "packets": each.packets, "protocol": each.protocol}
            for name, each in measured.items()
        ]
        document = {"machine": ran_on, "functions": functions, **options, "not_measured": missed}
        output.print_json(document)
    elif measured:
        _print(measured, keys, options["hop_cost"])
    for name, why in missed.items():
        output.warn(f"{name} was not measured: {why}")
    return int(not measured)


def _keys(found: Calibration, shared_cores: bool) -> dict[str, float]:
    keys = {
        "service_rate": max(1, round(_rounded(found.service_rate))),
        "variability": round(found.variability, 2),
    }
    # With shared cores the planner takes `latency` for time off the CPU, which this is not.
    return keys if shared_cores else keys | {"latency": _rounded(found.latency)}


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _decimal(value: float) -> str:
    return f"{value:.9f}".rstrip("0").rstrip(".")


def _print(
    measured: Mapping[str, Calibration], keys: Mapping[str, Mapping[str, float]], hop_cost: float
) -> None:
    output.print_line("# For the chain file")
    output.print_line("functions:")
    for name, each in measured.items():
        output.print_line(f"  - name: {name}  # from {each.packets:,} {each.protocol} packets")
        for key, value in keys[name].items():
            output.print_line(f"    {key}: {_decimal(value)}")
    output.print_line(f"\n# For the settings file\n[sfc_nfp]\nhop_cost = {_decimal(hop_cost)}")
