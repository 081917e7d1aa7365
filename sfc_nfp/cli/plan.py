"""`plan`: what happens to which packets at each function, and why."""

import argparse
import math
import sys
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.findings.review import Review, review
from nfp_analyzer.plan import Citation, Finding, Plan, Reason, TrafficClass
from nfp_analyzer.planner import plan as make_plan
from sfc_nfp import chainfile, settings
from sfc_nfp.cli import output, shape, summary

if TYPE_CHECKING:
    from nfp_analyzer.shares import Shares

FINDINGS_PER_KIND = {"table": 5, "json": 100, "html": 100}
_CLASSES_PER_DIRECTION = 6
_MATCHES = 3
_MATCH_WIDTH = 56
_HOLDBACKS = 10
_RULE_WIDTH = 120


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("chain", type=Path, metavar="CHAIN", help="a chain file")
    parser.add_argument(
        "--traffic",
        type=Path,
        metavar="PCAP",
        help="a capture from the ingress side: its share under each move, and what holds it back",
    )
    parser.add_argument("--all", action="store_true", help="leave out no class or finding")
    parser.add_argument(
        "--no-plugin", action="store_true", help="plan for a switch that lacks the plug-in"
    )
    parser.add_argument(
        "--arrival-rate",
        type=float,
        metavar="L",
        help="packets a second, for the page's prediction; default: half the lowest service_rate",
    )
    output.add_format(parser, "dot", "svg", "html")


def run(args: argparse.Namespace) -> int:
    _check(args)
    host = settings.load(args).host(plugin=not args.no_plugin)
    chain = chainfile.load(args.chain)
    plan = make_plan(chain.policy, host)
    if args.format not in FINDINGS_PER_KIND:
        from sfc_nfp.cli import picture

        sys.stdout.write(picture.dot(plan) if args.format == "dot" else picture.svg(plan))
        return 0
    captured = None
    if args.traffic:
        from nfp_analyzer.capture import stream_packets
        from nfp_analyzer.shares import shares

        captured = shares(plan, stream_packets(args.traffic))
    found = review(plan, None if args.all else FINDINGS_PER_KIND[args.format])
    if args.format == "table":
        print_plan(plan, found, captured, whole=args.all)
    elif args.format == "json":
        output.print_json(document(plan, found, captured))
    else:
        from sfc_nfp.cli.page import page
        from sfc_nfp.prediction import predict
        from sfc_nfp.sizing import demand

        predicted = predict(plan, args.arrival_rate, demand.of(chain).stations)
        sys.stdout.write(page(plan, found, predicted, captured))
    return 0


def _check(args: argparse.Namespace) -> None:
    if args.traffic and args.format not in FINDINGS_PER_KIND:
        raise InputError("--traffic needs --format table, json or html")
    if args.arrival_rate is not None:
        if args.format != "html":
            raise InputError("--arrival-rate needs --format html")
        if not 0 < args.arrival_rate < math.inf:
            raise InputError("--arrival-rate must be above 0")


def document(
    plan: Plan, found: Review | None = None, captured: Shares | None = None
) -> dict[str, object]:
    found = found or review(plan, FINDINGS_PER_KIND["json"])
    return {
        "name": plan.policy.name,
        "functions": [function.name for function in plan.written.functions],
        "order": [function.name for function in plan.policy.functions],
        "shadow": plan.written.shadow,
        "dependencies": [asdict(dependency) for dependency in plan.dependencies],
        "classes": [_class_document(each) for each in plan.classes],
        "findings": [_finding_document(each) for each in found.findings],
        "findings_left_out": found.left_out,
        "rules_not_judged": found.left_open,
        "gives_up": plan.gives_up,
        **shape.document(plan),
        **({"traffic": captured.document()} if captured else {}),
    }


def print_plan(
    plan: Plan, found: Review | None = None, captured: Shares | None = None, *, whole: bool = False
) -> None:
    noun = "Graph" if plan.policy.graph else "Chain"
    moved = f", reordered to {summary.order(plan.policy)}" * summary.is_reordered(plan)
    output.print_line(f"{noun} {plan.policy.name}: {summary.order(plan.written)}{moved}\n")
    shape.print_tables(plan)
    if plan.written.shadow:
        output.print_line(
            "It is in shadow: `apply` forwards serially, and `status` shows where this plan "
            "would have differed.\n"
        )
    classes = summary.main_classes(plan, None if whole else _CLASSES_PER_DIRECTION)
    output.print_table(
        ["class", "direction", "traffic", "moves", "waits for"],
        [_class_row(number, each, whole) for number, each in classes.items()],
    )
    if more := len(plan.classes) - len(classes):
        output.print_line(
            f"Not shown: {summary.counted(more, 'smaller class')}. --all shows them.\n"
        )
    if reasons := _reason_rows(plan, classes):
        output.print_table(["function", "move", "classes", "reason"], reasons, title="Reasons")
    if plan.dependencies:
        output.print_table(
            ["first", "second", "hazards", "fields"],
            [
                [each.first, each.second, " ".join(each.hazards), " ".join(each.fields)]
                for each in plan.dependencies
            ],
            title="Dependencies",
        )
    if captured:
        _print_capture(captured, whole)
    _print_findings(found or review(plan, FINDINGS_PER_KIND["table"]))
    if plan.gives_up:
        output.print_table(
            ["", ""], [["-", sentence] for sentence in plan.gives_up], title="This plan gives up"
        )


def _class_row(number: int, traffic: TrafficClass, whole: bool) -> list[object]:
    inside, outside = summary.matches(traffic, None if whole else _MATCHES)
    parts = [[*inside, *["(abridged)"] * traffic.abridged], ["except"] * bool(outside) + outside]
    lines = [
        line
        for words in parts
        for line in textwrap.wrap(" ".join(words), _MATCH_WIDTH, break_long_words=False)
    ]
    lines += textwrap.wrap(summary.way(traffic), _MATCH_WIDTH)
    moves = (
        f"{move} {', '.join(names)}" for move in summary.MOVED if (names := traffic.moved(move))
    )
    direction = traffic.direction.name.lower()
    return [number, direction, "\n".join(lines), "; ".join(moves), summary.waits_for(traffic)]


def _reason_rows(plan: Plan, classes: Mapping[int, TrafficClass]) -> list[list[str]]:
    numbers: dict[Reason, list[str]] = defaultdict(list)
    for number, traffic in classes.items():
        for reason in traffic.reasons:
            numbers[reason].append(str(number))
    return [
        [
            each.function,
            each.move or summary.IN_TURN,
            "all" if len(listed) == len(plan.classes) else " ".join(listed),
            f"{each.text} ({each.origin})" if each.origin else each.text,
        ]
        for function in plan.policy.functions
        for each, listed in numbers.items()
        if each.function == function.name
    ]


def _print_capture(captured: Shares, whole: bool) -> None:
    output.print_line(summary.capture_line(captured) + "\n")
    if captured.entered and captured.functions:
        output.print_table(*summary.capture_moves(captured))
    if captured.held_back:
        columns, rows = summary.capture_holdbacks(captured, None if whole else _HOLDBACKS)
        output.print_table(columns, [[*r[:-1], summary.clipped(r[-1], _RULE_WIDTH)] for r in rows])


def _print_findings(found: Review) -> None:
    rows = []
    for each in found.findings:
        lines = [f"{each.function}, {each.origin}: {each.message}"]
        lines += [
            f"  {summary.short(origin)}  {summary.clipped(' '.join(text.split()), _RULE_WIDTH)}"
            for origin, text in summary.quoted(each, 1)
        ]
        lines += [f"  example  {each.packet}"] * bool(each.packet)
        rows.append([each.kind, "\n".join(lines)])
    if rows:
        output.print_table(["", ""], rows, title="Findings")
    if notes := list(summary.notes(found)):
        output.print_line("\n".join(notes) + "\n")


def _class_document(traffic: TrafficClass) -> dict[str, object]:
    return {
        "match": traffic.match,
        "except": traffic.excepted,
        "abridged": traffic.abridged,
        "direction": traffic.direction.name.lower(),
        "stages": traffic.stages,
        **({"way": traffic.way} if traffic.way else {}),
        **{key: traffic.moved(move) for move, key in summary.MOVED.items()},
        "reasons": [
            {"function": each.function, "move": each.move, "text": each.text} | _place(each.origin)
            for each in traffic.reasons
        ],
        "dependencies": [asdict(dependency) for dependency in traffic.dependencies],
    }


def _finding_document(finding: Finding) -> dict[str, object]:
    return {
        "kind": finding.kind,
        "function": finding.function,
        **_place(finding.origin),
        "message": finding.message,
        "rule": finding.rule or None,
        "others": [_citation_document(each) for each in finding.others],
        "packet": finding.packet,
    }


def _citation_document(citation: Citation) -> dict[str, object]:
    return {
        "function": citation.function,
        **_place(citation.origin),
        "rule": citation.rule or None,
        "via": [_place(jump.origin) for jump in citation.via],
    }


def _place(origin: Origin | None) -> dict[str, str | int | None]:
    return {"file": origin.file if origin else None, "line": origin.line if origin else None}
