"""`drain`: give an instance of a function no new connections."""

import argparse
import time

from sfc_nfp import settings
from sfc_nfp.cli import bridge, output
from sfc_nfp.switch import instances

_POLL_SECONDS = 1


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the chain's name")
    parser.add_argument("function", metavar="FUNCTION")
    parser.add_argument("instance", metavar="INSTANCE", help="the name of its ingress port")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--undo", action="store_true", help="give it new connections again")
    either.add_argument("--wait", action="store_true", help="end once it has no open connection")
    bridge.add_options(parser)


def run(args: argparse.Namespace) -> int:
    switch = bridge.switch(settings.load(args))
    instances.set_drained(switch, args.name, args.function, args.instance, not args.undo)
    # Until cached flows have followed, the instance may still get a new connection.
    switch.settle()
    states, opened = instances.survey(switch, args.name, args.function, args.instance)
    if instances.State() not in states.values():
        output.warn(f"no instance of {args.function} takes new connections, so they are dropped")
    told = None
    while args.wait and opened:
        if opened != told:
            output.progress(f"{args.instance}: waiting for {opened:,} open connection(s)")
        told = opened
        time.sleep(_POLL_SECONDS)
        states, opened = instances.survey(switch, args.name, args.function, args.instance)
        if not states[args.instance].drained:
            output.error(f"{args.instance} is no longer draining")
            return 1
    state = str(states[args.instance])
    if args.format == "json":
        names = {"name": args.name, "function": args.function, "instance": args.instance}
        output.print_json({**names, "state": state, "connections": opened})
    else:
        output.print_line(f"{args.instance}: {state}, {opened:,} open connection(s)")
    return 0
