"""`status`: the chains on a switch, and their counters."""

import argparse
from typing import Any

from sfc_nfp import settings
from sfc_nfp.cli import bridge, output
from sfc_nfp.switch.status import FUNCTION_COUNTERS, status


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="default: every chain")
    bridge.add_options(parser)


def run(args: argparse.Namespace) -> int:
    switch = bridge.switch(settings.load(args))
    chains = status(switch, args.name)
    if args.format == "json":
        output.print_json({"bridge": switch.bridge, "chains": chains})
    elif not chains:
        output.print_line(f"{switch.bridge} has no chains")
    else:
        for chain in chains:
            _print(chain)
        totals = ", ".join(f"{count:,} {name}" for name, count in chains[0]["bridge"].items())
        output.print_line(f"Packets of no chain on {switch.bridge}: {totals}")
    return int(any(chain["state"] != "active" for chain in chains))


def _print(chain: dict[str, Any]) -> None:
    state = chain["state"] if chain["state"] == "active" else f"{chain['state']}; apply it again"
    ports = " → ".join(chain["ports"].values())
    output.print_line(
        f"Chain {chain['name']} ({ports}): {state}, "
        f"{chain['flows']:,} flows, {chain['entered']:,} packets entered"
    )
    output.print_table(
        ["function", "moves", *(c.name.lower().replace("_", " ") for c in FUNCTION_COUNTERS)],
        [
            [each["name"], ", ".join(each["moves"]), *(f"{n:,}" for n in each["packets"].values())]
            for each in chain["functions"]
        ],
    )
    hits = [
        [each["name"], f"{rule['file']}:{rule['line']}", f"{rule['packets']:,}"]
        for each in chain["functions"]
        for rule in each["rules"]
        if rule["packets"]
    ]
    if hits:
        output.print_table(["function", "offloaded rule", "packets"], hits)
    if chain["apps"]:
        output.print_table(
            ["app", "counters"],
            [
                [name, ", ".join(f"{key} {value}" for key, value in counters.items())]
                for name, counters in chain["apps"].items()
            ],
        )
