"""`place`: size a policy's functions, and put their instances on hosts."""

import argparse
import math
import sys
from pathlib import Path
from typing import Any

from nfp_analyzer.errors import InputError
from sfc_nfp import chainfile, settings
from sfc_nfp.cli import output
from sfc_nfp.hosts import inventory, placing, saved
from sfc_nfp.hosts.placing import Placed


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("policy", type=Path, metavar="POLICY", help="a chain file")
    add("hosts", type=Path, metavar="HOSTS", help="a hosts file")
    add("--arrival-rate", type=float, metavar="PPS", help="default: the policy's own rates")
    add("--wait", type=float, metavar="SECONDS", help="in a queue; default: one service time")
    add(
        "--write",
        type=Path,
        metavar="FOLDER",
        help="save a file for each host to apply; what is already placed there stays in place",
    )
    add("--afresh", action="store_true", help="let placed instances move")
    output.add_format(parser, "dot", "svg")


def run(args: argparse.Namespace) -> int:
    if args.arrival_rate is not None and not 1 <= args.arrival_rate <= 1e12:
        raise InputError("--arrival-rate takes 1 to 1e12 packets per second")
    chain, hosts = chainfile.load(args.policy), inventory.load(args.hosts)
    if chain.placement or chain.tunnels:
        raise InputError("this is a placement; give the policy that it names", chain.origin)
    placed = placing.place(
        chain,
        hosts,
        settings.load(args).host(),
        before=saved.earlier(args.write) if args.write and not args.afresh else None,
        arrival_rate=args.arrival_rate,
        wait=args.wait,
    )
    report = _report(placed)
    if args.format in ("dot", "svg"):
        from sfc_nfp.cli import picture, place_picture

        drawn = place_picture.draw(placed)
        sys.stdout.write(drawn.source if args.format == "dot" else picture.rendered(drawn))
    files = saved.write(args.write, placed.chain) if args.write else []
    for note in placed.notes:
        output.warn(note)
    if args.format == "json":
        output.print_json(report | {"files": [str(each) for each in files]})
    elif args.format == "table":
        _print(report)
        for each in files:
            output.print_line(f"On host {each.stem.removeprefix('host-')}: sfc-nfp apply {each}")
    return 0


def _report(placed: Placed) -> dict[str, Any]:
    def limit(amount: float) -> float | None:
        return None if math.isinf(amount) else amount

    items, gigabits = placed.items, placed.inventory.gigabits
    return {
        "name": placed.chain.policy.name,
        "ends": {e.name: placed.host(at) for at, e in enumerate(items) if not e.function},
        "instances": [
            {
                "function": each.function,
                "name": each.name,
                "host": placed.host(at),
                "cores": each.cores,
                "rate": each.rate,
            }
            for at, each in enumerate(items)
            if each.function
        ],
        "hosts": [
            {
                "name": host.name,
                "cores": {"used": used.cores, "of": host.cores},
                "bandwidth": {"used": gigabits(used.bandwidth), "of": limit(host.bandwidth)},
                "flows": {"used": placed.flows.get(host.name, 0), "of": limit(host.flows)},
            }
            for host, used in zip(placed.inventory.hosts, placed.found.used, strict=True)
        ],
        "crossings": [
            {"from": items[source].name, "to": items[target].name, "rate": rate}
            for source, target, rate in placed.links
            if placed.host(source) != placed.host(target)
        ],
        "crossing_rate": placed.found.crossing,
        "optimal": placed.found.optimal,
        "warnings": list(placed.notes),
    }


def _print(report: dict[str, Any]) -> None:
    def share(part: dict[str, float | None], form: str) -> str:
        return " of ".join(format(each, form) for each in part.values() if each is not None)

    rows = [
        [each["function"], each["name"], each["host"], each["cores"], f"{each['rate']:,.0f}"]
        for each in report["instances"]
    ]
    output.print_table(["function", "instance", "host", "cores", "packets/s"], rows)
    rows = [
        [
            each["name"],
            share(each["cores"], ","),
            share(each["bandwidth"], ".3g"),
            share(each["flows"], ","),
            ", ".join(end for end, host in report["ends"].items() if host == each["name"]),
        ]
        for each in report["hosts"]
    ]
    output.print_table(["host", "cores", "Gb/s", "flows", "ends"], rows)
    if rows := [[e["from"], e["to"], f"{e['rate']:,.0f}"] for e in report["crossings"]]:
        output.print_table(["from", "to", "packets/s"], rows, title="Between hosts")
    least = ", the least possible" * (report["optimal"] and bool(rows))
    output.print_line(f"{report['crossing_rate']:,.0f} packets a second cross hosts{least}.")
