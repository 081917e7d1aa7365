"""`apply`: program a running switch with a chain."""

import argparse
from pathlib import Path

from sfc_nfp import chainfile, settings
from sfc_nfp.cli import bridge, output
from sfc_nfp.switch.apply import Change, apply

_SHOWN_FLOWS = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("chain", type=Path, metavar="CHAIN", help="a chain file")
    parser.add_argument("--dry-run", action="store_true", help="only show the flows that change")
    bridge.add_options(parser)


def run(args: argparse.Namespace) -> int:
    chain = chainfile.load(args.chain)
    options = settings.load(args)
    change = apply(bridge.switch(options), chain, host=options.host(), dry_run=args.dry_run)
    costs = [each for each in change.plan.findings if each.kind == "no-plugin"]
    if costs:
        output.warn(str(change.no_plugin))
    for finding in costs:
        output.warn(f"{finding.function}: {finding.message}")
    if args.format == "json":
        output.print_json(
            {
                "name": chain.policy.name,
                "bridge": options.bridge,
                "dry_run": args.dry_run,
                "changed": change.changed,
                "flows": len(change.program.flows),
                "added": change.added,
                "removed": change.removed,
            }
        )
    else:
        _print(change, f"{chain.policy.name} on {options.bridge}", args.dry_run)
    return 0


def _print(change: Change, what: str, dry_run: bool) -> None:
    lines = [f"- {flow}" for flow in change.removed] + [f"+ {flow}" for flow in change.added]
    if dry_run or len(lines) <= _SHOWN_FLOWS:
        for line in lines:
            output.print_line(line)
    for sentence in change.plan.gives_up:
        output.print_line(sentence)
    if not change.changed:
        output.print_line(f"{what}: unchanged")
        return
    counts = f"{len(change.added):,} flows added, {len(change.removed):,} removed"
    output.print_line(f"{what}: {counts}{' (dry run: nothing was changed)' if dry_run else ''}")
