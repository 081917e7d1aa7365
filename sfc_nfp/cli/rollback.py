"""`rollback`: put a chain's previous version back."""

import argparse

from sfc_nfp import settings
from sfc_nfp.cli import bridge, output
from sfc_nfp.cli.apply import report
from sfc_nfp.switch.apply import apply
from sfc_nfp.switch.history import Cause, History
from sfc_nfp.switch.lock import only_writer
from sfc_nfp.switch.rollback import Rollback, prepare


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the chain's name")
    parser.add_argument("--to", type=int, metavar="N", help="a version that `history` lists")
    parser.add_argument(
        "--trust-rules",
        action="store_true",
        help="the functions themselves run that version's rules again, so the switch may too",
    )
    parser.add_argument("--dry-run", action="store_true", help="only show the flows that change")
    parser.add_argument("--force", action="store_true", help="go on where connections may break")
    bridge.add_options(parser)


def run(args: argparse.Namespace) -> int:
    options = settings.load(args)
    switch = bridge.switch(options)
    history = History(switch, options.state_path, warn=output.warn)
    with only_writer(switch):
        back = prepare(history, args.name, args.to, trust_rules=args.trust_rules, force=args.force)
        host = options.host()
        change = apply(switch, back.chain, host=host, dry_run=args.dry_run, force=args.force)
        if not args.dry_run:
            history.note(back.chain, change, Cause.ROLLBACK, restored=back.version)
    _warn(back, args.name)
    if args.format != "json":
        output.print_line(f"{args.name}: back to version {back.version.number}")
    more = {"restored": back.version.number, "doubted": back.doubted}
    report([change], options.bridge, args, more)
    return 0


def _warn(back: Rollback, name: str) -> None:
    number = back.version.number
    for function in back.doubted:
        output.warn(
            f"{function} may not be running the rules of version {number}, and a rollback "
            "does not change it: its traffic visits it, and its own rules decide"
        )
    if back.doubted:
        output.progress(
            f"`sfc-nfp history {name} --show {number} FILE` prints the saved rules. Once they are "
            f"loaded there, run `sfc-nfp rollback {name} --to {number} --trust-rules`."
        )
