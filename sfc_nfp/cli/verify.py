"""`verify`: the same traffic through the serial chain and the plan, compared in the lab."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path

from nfp_analyzer.capture import stream_packets
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.match import Packet
from sfc_nfp import chainfile
from sfc_nfp.cli import output
from sfc_nfp.lab import hosts
from sfc_nfp.lab.ids import ENGINES, Alert
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.verify.compare import Difference
from sfc_nfp.lab.verify.packets import Header
from sfc_nfp.lab.verify.player import Arrival, Run
from sfc_nfp.lab.verify.report import COUNTERS, VISITED, Report, verify
from sfc_nfp.lab.vswitch import SwitchOptions
from sfc_nfp.lab.wiring import CLIENT, SERVER

MAX_PACKETS = 20_000
_ROWS = 30
_BYTES_SHOWN = 8


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("chain", type=Path, metavar="CHAIN", help="a chain file")
    parser.add_argument(
        "--packets",
        type=Path,
        metavar="FILE",
        help="send these in place of generated traffic: one on each line as for trace, or a pcap",
    )
    parser.add_argument("--seed", type=int, default=1, metavar="N", help="default: %(default)s")
    for end in (CLIENT, SERVER):
        parser.add_argument(
            f"--{end}",
            action="append",
            default=[],
            metavar="ADDRESS",
            help=f"the {end}'s, once for each IP version; default: one that the rules admit",
        )
    parser.add_argument("--ids", choices=list(ENGINES), help="default: the first that is installed")
    parser.add_argument("--no-plugin", action="store_true", help="use a switch with no plug-in")
    parser.add_argument("--vhost-user", action="store_true", help="use vhost-user ports")
    parser.add_argument("--hugepages", action="store_true", help="use the host's reserved ones")
    output.add_format(parser)


def run(args: argparse.Namespace) -> int:
    chain = chainfile.load(args.chain)
    packets = _read(args.packets) if args.packets else None
    options = SwitchOptions(
        plugin=not args.no_plugin, vhost_user=args.vhost_user, hugepages=args.hugepages
    )
    if chain.placement:
        options = replace(options, mtu=hosts.MTU)
    with ExitStack() as stack:

        def start(kind: type[Lab]) -> Lab:
            ends = {"client": args.client, "server": args.server}
            made = kind(chain, options, **ends, ids=args.ids, progress=output.progress)
            return stack.enter_context(made)

        # The serial chain of a placement runs on one switch, and shares no fault of the tunnels.
        lab = start(hosts.Cluster if chain.placement else Lab)
        reference = start(Lab) if chain.placement else None
        report = verify(
            lab, reference=reference, packets=packets, seed=args.seed, progress=output.progress
        )
    warnings = [*lab.notes, *report.blind_spots()]
    for text in warnings:
        output.warn(text)
    if args.format == "json":
        output.print_json(
            _document(report) | {"ids": lab.ids_name, "seed": args.seed, "warnings": warnings}
        )
    else:
        _print(report)
    return 1 if report.differences else 0


def _read(path: Path) -> list[Packet]:
    packets = list(islice(filter(None, stream_packets(path)), MAX_PACKETS + 1))
    if not 0 < len(packets) <= MAX_PACKETS:
        found = "more" if packets else "none"
        cause = f"verify sends 1 to {MAX_PACKETS:,} IP packets, and this has {found}"
        raise InputError(cause, Origin(str(path)))
    return packets


def _totals(run: Run) -> dict[str, int]:
    return {
        "packets": run.sent,
        "delivered": run.delivered,
        "dropped": run.sent - run.delivered,
        "alerts": len(run.alerts),
    }


def _by_function(report: Report) -> dict[str, dict[str, int]]:
    names = (VISITED, *COUNTERS.values())
    return {
        f: {name: counts[name] for name in names} for f, counts in report.planned.counters.items()
    }


def _document(report: Report) -> dict[str, object]:
    return {
        **_totals(report.serial.run),
        "differences": report.differences,
        "conversations": len(report.conversations),
        "plan": _totals(report.planned.run),
        "moves": report.moves,
        "functions": _by_function(report),
        "fragments_dropped": report.fragments_dropped,
        "unrepeatable": report.unrepeatable,
        "packet_differences": [
            {
                "kind": each.kind,
                "conversation": report.title(each),
                "at": _end(each),
                "serial": each.serial and _packet_document(each.serial),
                "plan": each.planned and _packet_document(each.planned),
            }
            for each in report.packet_differences
        ],
        "missing_alerts": [each._asdict() for each in report.missing_alerts],
        "extra_alerts": [each._asdict() for each in report.extra_alerts],
    }


def _packet_document(arrival: Arrival) -> dict[str, str]:
    return {"packet": _describe(arrival), "hex": arrival.data.hex()}


def _print(report: Report) -> None:
    runs = {"serial": report.serial.run, "plan": report.planned.run}
    rows = [(name, *_totals(each).values()) for name, each in runs.items()]
    output.print_table(("", "sent", "delivered", "dropped", "alerts"), rows)
    if counts := _by_function(report):
        moves = [(name, *each.values()) for name, each in counts.items()]
        output.print_table(
            ("function", VISITED, *COUNTERS.values()), moves, title="Packets under the plan"
        )
    for difference in report.packet_differences[:_ROWS]:
        output.print_line("\n".join(_lines(report, difference)))
    speculative = report.planned.plan.policy.speculate
    moved = ", as reorder allows" * report.reordered
    _print_alerts("Alerts that the plan missed" + moved, list(report.missing_alerts))
    allowed = moved or ", as speculate allows" * speculative
    _print_alerts("Extra alerts" + allowed, list(report.extra_alerts))
    if (
        max(map(len, (report.packet_differences, report.missing_alerts, report.extra_alerts)))
        > _ROWS
    ):
        output.print_line(f"Each list stops at {_ROWS}; --format json has them whole.")
    if report.fragments_dropped:
        output.print_line(
            f"With no plug-in, the switch dropped {report.fragments_dropped} fragments. "
            "What is missing for that reason is not counted as a difference."
        )
    if report.unrepeatable:
        output.print_line(
            f"In {report.unrepeatable} conversations or alerts the serial chain differs from "
            "itself, and the plan agrees with one of its two runs; or a rate limit decides."
        )
    count = report.differences
    verdict = f"{count or 'No'} difference{'s' * (count > 1)}"
    output.print_line(f"{verdict} from the serial chain in {report.serial.run.sent} packets.")


def _print_alerts(title: str, alerts: list[Alert]) -> None:
    if alerts:
        output.print_table(
            [name.replace("_", " ") for name in Alert._fields], alerts[:_ROWS], title=title
        )


def _end(difference: Difference) -> str:
    return (SERVER, CLIENT)[difference.direction]


def _lines(report: Report, difference: Difference) -> Iterator[str]:
    yield f"{difference.kind} at the {_end(difference)}: {report.title(difference)}"
    serial, planned = difference.serial, difference.planned
    for name, arrival in (("serial", serial), ("plan", planned)):
        yield f"  {name:6}  {_describe(arrival) if arrival else 'nothing'}"
    if serial and planned and difference.kind == "changed":
        pairs = enumerate(zip(serial.data, planned.data, strict=False))
        changes = [f"{at}: {old:02x}>{new:02x}" for at, (old, new) in pairs if old != new]
        if changes:
            yield f"  bytes   {', '.join(changes[:_BYTES_SHOWN])}" + ", ..." * (
                len(changes) > _BYTES_SHOWN
            )
    yield ""


def _describe(arrival: Arrival) -> str:
    try:
        header = Header(arrival.data)
        text = f"{header} about {header.quoted}" if header.quoted else str(header)
    except ValueError:
        text = arrival.data[:32].hex()
    return f"{text} ({len(arrival.data)} bytes{f', with {arrival.fault}' if arrival.fault else ''})"
