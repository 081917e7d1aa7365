"""`apply`: program a running switch with chains."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from nfp_analyzer.offload import COULD_COLLIDE
from sfc_nfp import chainfile, settings
from sfc_nfp.cli import bridge, output
from sfc_nfp.switch.apply import Change, apply_all
from sfc_nfp.switch.history import Cause, History
from sfc_nfp.switch.lock import only_writer

_SHOWN_FLOWS = 20


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("chains", type=Path, nargs="+", metavar="CHAIN", help="chain files, applied as one change")
    add("--dry-run", action="store_true", help="only show the flows that change")
    add(
        "--force",
        action="store_true",
        help="go on where open connections may break, or a function does not answer",
    )
    bridge.add_odl(parser)
    add(
        "--switch",
        action="append",
        metavar="NAME",
        help="with --odl, a switch that runs them; default: all",
    )
    bridge.add_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.odl is not None or args.switch:
        from sfc_nfp.cli import through_odl

        return through_odl.apply(args)
    chains = chainfile.load_all(args.chains)
    options = settings.load(args)
    switch = bridge.switch(options)
    with only_writer(switch):
        host = options.host()
        changes = apply_all(switch, chains, host=host, dry_run=args.dry_run, force=args.force)
        if not args.dry_run:
            history = History(switch, options.state_path, warn=output.warn)
            history.note_all(zip(chains, changes, strict=True), Cause.APPLY)
    report(changes, options.bridge, args)
    return 0


def report(
    changes: Sequence[Change],
    bridge_name: str,
    args: argparse.Namespace,
    more: Mapping[str, object] | None = None,
) -> None:
    """Several chains give a JSON list. `more` adds keys to each document."""
    for warning in dict.fromkeys(each for change in changes for each in _warnings(change)):
        output.warn(warning)
    if args.format == "json":
        documents = [
            {**_document(each, bridge_name, args.dry_run), **(more or {})} for each in changes
        ]
        output.print_json(documents if len(changes) > 1 else documents[0])
        return
    for each in changes:
        _print(each, f"{each.record.name} on {bridge_name}", args.dry_run)


def _warnings(change: Change) -> Iterator[str]:
    plan = change.plan
    costs = [each for each in plan.findings if each.kind == "no-plugin"]
    if costs:
        yield str(change.no_plugin)
    for finding in costs:
        yield f"{finding.function}: {finding.message}"
    yield from change.notes
    for name in sorted(plan.host.untracked):
        yield f"{name} is not offloaded: {COULD_COLLIDE}"
    for name, count in change.draining.items():
        yield (
            f"{name}: the switch carries {count:,} open connection(s) until they end; "
            "`run`, or a later `apply`, then completes the change"
        )
    for name, function in change.record.functions.items():
        if function.leased:
            yield f"{name} has `refresh`, so it is offloaded only while `run` rereads its rules"


def _document(change: Change, bridge_name: str, dry_run: bool) -> dict[str, object]:
    return {
        "name": change.record.name,
        "bridge": bridge_name,
        "dry_run": dry_run,
        "changed": change.changed,
        "flows": len(change.program.flows),
        "added": change.difference.added,
        "removed": change.difference.removed,
        "draining": change.draining,
    }


def _print(change: Change, what: str, dry_run: bool) -> None:
    added, removed = change.difference.added, change.difference.removed
    if dry_run or len(added) + len(removed) <= _SHOWN_FLOWS:
        for line in [f"- {flow}" for flow in removed] + [f"+ {flow}" for flow in added]:
            output.print_line(line)
    for sentence in change.plan.gives_up:
        output.print_line(sentence)
    if not change.changed:
        output.print_line(f"{what}: unchanged")
        return
    counts = f"{len(added):,} flows added, {len(removed):,} removed"
    output.print_line(f"{what}: {counts}{' (dry run: nothing was changed)' if dry_run else ''}")
