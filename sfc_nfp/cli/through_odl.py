"""`apply`, `status`, `delete` and `run`, with `--odl`."""

import argparse
import json
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from nfp_analyzer.errors import InputError
from sfc_nfp import settings
from sfc_nfp.cli import bridge, output
from sfc_nfp.odl.client import Client, Status

_WATCH_SECONDS = 1.0
_RUNNING = ("ACTIVE", "DEGRADED")


def apply(args: argparse.Namespace) -> int:
    from sfc_nfp.odl import model

    if args.odl is None:
        raise InputError("--switch needs --odl")
    if args.dry_run:
        raise InputError("--dry-run needs the switch itself; `plan` shows what it would run")
    client, patience = _client(args)
    chains = [model.read(p, switches=args.switch or (), force=args.force) for p in args.chains]
    names = [each["name"] for each in chains]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"the chain {repeated[0]} is given twice")
    client.put(*chains)
    deadline = time.monotonic() + patience
    found = {name: client.settled(name, deadline - time.monotonic()) or {} for name in names}
    if args.format == "json":
        documents = [{"name": name, **status} for name, status in found.items()]
        output.print_json(documents if len(documents) > 1 else documents[0])
    else:
        for name, status in found.items():
            output.print_line(f"{name}: {_standing(status)}")
    return int(any(each.get("state") not in _RUNNING for each in found.values()))


def delete(args: argparse.Namespace) -> int:
    client, patience = _client(args)
    if not client.delete(args.name) and not client.status(args.name):
        raise InputError(f"OpenDaylight has no chain {args.name}")
    left = client.settled(args.name, patience)
    if args.format == "json":
        output.print_json({"name": args.name, "deleted": not left, **(left or {})})
    else:
        output.print_line(f"{args.name}: {_standing(left or {})}")
    return int(bool(left))


def status(args: argparse.Namespace) -> int:
    client, _ = _client(args)
    while True:
        found = {args.name: client.status(args.name) or {}} if args.name else client.statuses()
        if not all(found.values()):
            raise InputError(f"OpenDaylight has no chain {args.name}")
        report = {"chains": [{"name": name, **found[name]} for name in sorted(found)]}
        if args.format != "json":
            _print(report["chains"])
        elif args.watch:
            print(json.dumps(report))
        else:
            output.print_json(report)
        if not args.watch:
            return int(any(each["state"] not in _RUNNING for each in found.values()))
        sys.stdout.flush()
        try:
            time.sleep(_WATCH_SECONDS)
        except KeyboardInterrupt:
            return 0


def run(args: argparse.Namespace) -> int:
    from sfc_nfp.odl.follower import Follower
    from sfc_nfp.supervisor import metrics

    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    options = settings.load(args)
    with (
        Follower(bridge.switch(options), options, Client.of(options, args.odl)) as follower,
        metrics.serve(follower.supervisor, options.metrics_port) as port,
        suppress(KeyboardInterrupt),
    ):
        url = f"http://{metrics.LOOPBACK}:{port}/metrics"
        output.progress(f"Supervising {options.bridge} as {follower.name}; metrics at {url}")
        follower.supervisor.wait()
    return 0


def _client(args: argparse.Namespace) -> tuple[Client, float]:
    """With the seconds to wait for the switches."""
    if args.bridge:
        raise InputError("--bridge does not go with --odl")
    options = settings.load(args)
    return Client.of(options, args.odl), options.ovs_timeout


def _standing(status: Status) -> str:
    reason = f" ({status['reason']})" if "reason" in status else ""
    return f"{status.get('state', 'deleted')}{reason}"


def _print(chains: list[Status]) -> None:
    if not chains:
        output.print_line("OpenDaylight has no chains")
    for chain in chains:
        output.print_line(f"Chain {chain['name']}: {_standing(chain)}")
        for switch in chain.get("switch", ()):
            counters = switch.get("counters", {})
            totals = ""
            if "flows" in counters:
                totals = (
                    f", {counters['flows']:,} flows, {int(counters['entered']):,} packets entered"
                )
            output.print_line(f"On {switch['name']}: {_standing(switch)}{totals}")
            if rows := [*map(_function, counters.get("functions", ()))]:
                output.print_table(["function", "moves", "instances", "packets"], rows)


def _function(function: Mapping[str, Any]) -> list[str]:
    counts = ((each["name"], int(each["value"])) for each in function.get("packets", ()))
    return [
        function["name"],
        ", ".join(function.get("moves", ())),
        ", ".join(f"{each['name']} {each['state']}" for each in function.get("instances", ())),
        ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts if count),
    ]
