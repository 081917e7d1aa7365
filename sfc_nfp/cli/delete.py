"""`delete`: take a chain off a switch."""

import argparse

from sfc_nfp import settings
from sfc_nfp.cli import bridge, output
from sfc_nfp.switch import instances, launched
from sfc_nfp.switch.apply import delete
from sfc_nfp.switch.history import History
from sfc_nfp.switch.lock import only_writer


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the chain's name")
    bridge.add_odl(parser)
    bridge.add_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.odl is not None:
        from sfc_nfp.cli import through_odl

        return through_odl.delete(args)
    options = settings.load(args)
    switch = bridge.switch(options)
    with only_writer(switch):
        delete(switch, args.name)
        History(switch, options.state_path, warn=output.warn).deleted(args.name)
    if left := launched.decode(instances.external_ids(switch), args.name):
        names = ", ".join(each.name for each in left)
        output.warn(f"only a `run` of this chain stops what was launched for it: {names}")
    if args.format == "json":
        output.print_json({"name": args.name, "bridge": switch.bridge, "deleted": True})
    else:
        output.print_line(f"{args.name} on {switch.bridge}: deleted")
    return 0
