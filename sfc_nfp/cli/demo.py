"""`demo`: a chain in the lab, serial against parallel."""

import argparse
from dataclasses import asdict
from importlib import resources
from pathlib import Path

from sfc_nfp import chainfile
from sfc_nfp.cli import bench, output, plan
from sfc_nfp.lab.bench import demo
from sfc_nfp.lab.bench.rig import rig

_VERDICTS = {True: "ok", False: "FAILED", None: "not checked"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "chain", nargs="?", type=Path, metavar="CHAIN", help="default: NAT, firewall and IDS"
    )
    output.add_format(parser)


def run(args: argparse.Namespace) -> int:
    example = Path(str(resources.files("sfc_nfp.examples"))) / "edge/chain.yaml"
    chain = chainfile.load(args.chain or example)
    with rig(lambda _folder: chain, output.progress) as running:
        planned = running.use(running.lab.chain)
        if args.format == "table":
            plan.print_plan(planned)
        result, checks = demo.run(running, output.progress)

    if args.format == "json":
        extras = {"plan": plan.document(planned), "checks": [asdict(each) for each in checks]}
        output.print_json(result.document() | extras)
    else:
        output.print_line()
        bench.print_runs(result)
        output.print_line(f"Median round trip, serial ÷ parallel: {result.figures['gain']:.2f}\n")
        output.print_table(
            ["check", "result", "detail"],
            [[each.name, _VERDICTS[each.passed], each.detail] for each in checks],
        )
    return int(any(each.passed is False for each in checks))
