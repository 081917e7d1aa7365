"""`doctor`: check this host, and say what to fix."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict, astuple
from functools import partial
from pathlib import Path

from sfc_nfp import settings
from sfc_nfp.cli import bridge, output
from sfc_nfp.doctor import Check, Level, attempt, examine
from sfc_nfp.lab import namespace, vswitch
from sfc_nfp.lab.ids import engine_named


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("chains", type=Path, nargs="*", metavar="CHAIN", help="check that the switch can take it")
    add("--lab", action="store_true", help="check what verify, demo and bench need instead")
    bridge.add_options(parser)


def run(args: argparse.Namespace) -> int:
    options = settings.load(args)
    checks = list(_lab() if args.lab else examine(bridge.switch(options), options, args.chains))
    if args.format == "json":
        output.print_json({"checks": [asdict(each) for each in checks]})
    else:
        output.print_table(["check", "", "found", "fix"], map(astuple, checks))
    return int(any(each.level is Level.FAILED for each in checks))


def _lab() -> Iterator[Check]:
    yield attempt("namespaces", _makes_namespaces, "run it with sudo")
    fix = "scripts/install-packages base lab, in a clone"
    for program in namespace.PACKAGES:
        yield attempt(program, partial(namespace.require, program, vswitch.DPDK_FOLDER), fix)
    yield attempt("IDS", lambda: engine_named(None).__name__, fix)


def _makes_namespaces() -> str:
    with namespace.Namespace("doctor"):
        return "this user can make them"
