"""`status`: the chains on a switch, their health and their counters."""

import argparse
import io
import json
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout, suppress
from typing import Any

from sfc_nfp import settings
from sfc_nfp.cli import bridge, output, shadow_report
from sfc_nfp.shadow import process as shadow
from sfc_nfp.sizing import advice
from sfc_nfp.supervisor import presence
from sfc_nfp.switch import instances
from sfc_nfp.switch.bridge import read
from sfc_nfp.switch.client import Switch, SwitchError
from sfc_nfp.switch.record import Record
from sfc_nfp.switch.status import status

_WATCH_SECONDS = 1.0
_CHECKS = {"probe": "probes", "link": "link only: no probe has come back", None: "nothing"}
_ALERT = ("time", "reason", "value", "cluster", "packet", "policy")
_ALERTS_SHOWN = 3
_OWNED = ("owner", "function", "direction", "in", "out", "dropped")

_Report = dict[str, Any]


class _Screen(io.StringIO):
    """Tables that are printed into it are as wide as the terminal."""

    def isatty(self) -> bool:
        return True


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="default: every chain")
    parser.add_argument("--watch", action="store_true", help="show it anew each second")
    bridge.add_odl(parser)
    bridge.add_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.odl is not None:
        from sfc_nfp.cli import through_odl

        return through_odl.status(args)
    options = settings.load(args)
    if args.watch:
        with suppress(KeyboardInterrupt):
            _watch(_reports(options, args.name), args.format)
        return 0
    report = _report(options, args.name, {})
    if args.format == "json":
        output.print_json(report)
    else:
        _print(report)
    return int(any(chain["state"] != "active" for chain in report["chains"]))


def _report(
    options: settings.Settings, name: str | None, before: dict[str, tuple[float, int]]
) -> _Report:
    """`before` keeps when each chain was last read and what had entered it, for its rate."""
    switch = bridge.switch(options)
    chains, now = status(switch, name), time.monotonic()
    records, supervisor = read(switch).records, presence.read(switch)
    for chain in chains:
        then, entered = before.get(chain["name"], (None, 0))
        before[chain["name"]] = now, chain["entered"]
        if then and chain["entered"] >= entered:
            chain["rate"] = (chain["entered"] - entered) / (now - then)
        _add_supervision(chain, supervisor["chains"].get(chain["name"]) if supervisor else None)
        if (record := records.get(chain["name"])) and chain["state"] != "lost":
            _add_details(chain, switch, record, options.core_budget)
    running = {"pid": supervisor["pid"]} if supervisor else None
    return {"bridge": switch.bridge, "supervisor": running, "chains": chains}


def _add_supervision(chain: _Report, said: Mapping[str, Any] | None) -> None:
    chain["supervised"] = said is not None
    chain["problems"] = said["problems"] if said else {}
    chain["draining"] = said["draining"] if said else {}
    for function in chain["functions"]:
        for each in function["instances"]:
            each["check"] = said["checks"].get(each["name"]) if said else None


def _add_details(chain: _Report, switch: Switch, record: Record, core_budget: int) -> None:
    chain["advice"] = advice(switch, record, core_budget, chain.get("rate"))
    chain["shadow"] = shadow.report(switch, record)
    if any(len(function.instances) > 1 for function in record.functions.values()):
        loads = instances.loads(switch, record)
        for each in (each for function in chain["functions"] for each in function["instances"]):
            if load := loads.get(each["name"]):
                each |= {"packets": load.packets, "connections": load.connections}


def _reports(options: settings.Settings, name: str | None) -> Iterator[_Report]:
    """Only the first may fail: a switch that restarts is what one watches for."""
    before: dict[str, tuple[float, int]] = {}
    yield _report(options, name, before)
    while True:
        time.sleep(_WATCH_SECONDS)
        try:
            yield _report(options, name, before)
        except SwitchError as error:
            yield {"bridge": options.bridge, "error": str(error)}


def _watch(reports: Iterator[_Report], form: str) -> None:
    if form == "json" or not sys.stdout.isatty():
        for report in reports:
            if form == "json":
                print(json.dumps(report))
            else:
                _print(report)
            sys.stdout.flush()
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(console=Console(file=sys.stdout), auto_refresh=False) as live:
        for report in reports:
            with redirect_stdout(_Screen()) as screen:
                _print(report)
            live.update(Text.from_ansi(screen.getvalue()), refresh=True)


def _print(report: _Report) -> None:
    name, chains = report["bridge"], report.get("chains")
    if not chains:
        output.print_line(report.get("error", f"{name} has no chains"))
        return
    for chain in chains:
        _print_chain(chain)
    totals = ", ".join(f"{count:,} {what}" for what, count in chains[0]["bridge"].items())
    output.print_line(f"Packets of no chain on {name}: {totals}")
    if tso := chains[0].get("tso"):
        counts = ", ".join(f"{what} {count:,}" for what, count in tso.items())
        output.print_line(f"Segmentation offload in the plug-in: {counts}")
    running = report["supervisor"]
    output.print_line(f"Supervisor: process {running['pid']}" if running else "Supervisor: none")


def _print_chain(chain: _Report) -> None:
    state, functions = chain["state"], chain["functions"]
    if chain["fault"]:
        state += f"; apply it again ({chain['fault']})"
    rate = f", {chain['rate']:,.0f} a second" if "rate" in chain else ""
    output.print_line(
        f"Chain {chain['name']} ({' → '.join(chain['ports'].values())}): {state}, "
        f"{'supervised, ' * chain['supervised']}"
        f"{chain['flows']:,} flows, {chain['entered']:,} packets entered{rate}"
    )
    used = {name: None for f in functions for name, n in f["packets"].items() if n}
    counters = [c for f in functions[:1] for c in f["packets"] if c in used or c == "visited"]
    _table(
        ["function", "moves", *(name.replace("_", " ") for name in counters)],
        [
            [f["name"], ", ".join(f["moves"]), *(f["packets"][c] for c in counters)]
            for f in functions
        ],
    )
    _table(
        ["function", "instance", "state", "checked by", "packets", "connections"],
        [_instance(f["name"], each) for f in functions for each in f["instances"]],
    )
    dropped = chain.get("junctions", {}).items()
    _table(
        ["edge", "packets"],
        [[each["edge"], each["packets"]] for each in chain.get("edges", ())]
        + [[name.replace("_", " "), count] for name, count in dropped if count],
    )
    _table(list(_OWNED), [[each[key] for key in _OWNED] for each in chain.get("owners", ())])
    _table(
        ["function", "offloaded rule", "packets"],
        [
            [each["name"], f"{rule['file']}:{rule['line']}", rule["packets"]]
            for each in functions
            for rule in each["rules"]
            if rule["packets"]
        ],
    )
    counted = chain["apps"] | {f["name"]: f["counters"] for f in functions if "counters" in f}
    _table(
        ["app", "counters"],
        [
            [name, ", ".join(f"{key} {value}" for key, value in values.items() if value)]
            for name, values in counted.items()
            if any(values.values())
        ],
    )
    _table(
        ["function", "latest alerts", *_ALERT[1:]],
        [
            [f["name"], *(alert[key] for key in _ALERT)]
            for f in functions
            for alert in f.get("alerts", ())[-_ALERTS_SHOWN:]
        ],
    )
    if chain.get("shadow"):
        shadow_report.show(chain["shadow"])
    for line in _notes(chain):
        output.print_line(line)


def _instance(function: str, each: _Report) -> list[object]:
    state = each["state"] + ", standby" * each["standby"]
    load = each.get("packets"), each.get("connections")
    return [function, each["name"], state, _CHECKS[each["check"]], *load]


def _table(columns: list[str], rows: list[list[object]]) -> None:
    """Without the columns that are empty."""
    kept = [at for at in range(len(columns)) if any(row[at] is not None for row in rows)]
    cells = [
        [f"{row[at]:,}" if isinstance(row[at], int) else row[at] for at in kept] for row in rows
    ]
    if rows:
        output.print_table([columns[at] for at in kept], cells)


def _notes(chain: _Report) -> Iterator[str]:
    for function in chain["functions"]:
        name, lease = function["name"], function["lease_s"]
        if function["bypassed"]:
            yield f"{name}: no instance is up, and traffic goes past it"
        if lease:
            yield f"{name}: its refreshed rules hold for {lease:g} s more"
        elif lease is not None:
            yield f"{name}: its rules are not fresh, so traffic visits it"
    for name, connections in chain["draining"].items():
        yield f"{name}: the switch still carries {connections:,} of its connections"
    yield from (f"{topic} failed: {why}" for topic, why in chain["problems"].items())
    yield from chain.get("advice", ())
