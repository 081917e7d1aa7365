"""`plan`: what happens to which packets at each function, and why."""

import argparse
import sys
from dataclasses import asdict
from pathlib import Path

from nfp_analyzer.errors import Origin
from nfp_analyzer.plan import Move, Plan, TrafficClass
from nfp_analyzer.planner import plan as make_plan
from sfc_nfp import chainfile, settings
from sfc_nfp.cli import output

_MOVED = {
    Move.MIRROR: "mirrored",
    Move.OFFLOAD: "offloaded",
    Move.SHORTCUT: "shortcut",
    Move.SKIP: "skipped",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("chain", type=Path, metavar="CHAIN", help="a chain file")
    parser.add_argument(
        "--no-plugin", action="store_true", help="plan for a switch that lacks the plug-in"
    )
    output.add_format(parser, "dot", "svg")


def run(args: argparse.Namespace) -> int:
    host = settings.load(args).host(plugin=not args.no_plugin)
    plan = make_plan(chainfile.load(args.chain).policy, host)
    if args.format == "table":
        print_plan(plan)
    elif args.format == "json":
        output.print_json(document(plan))
    else:
        from sfc_nfp.cli import picture

        sys.stdout.write(picture.dot(plan) if args.format == "dot" else picture.svg(plan))
    return 0


def document(plan: Plan) -> dict[str, object]:
    return {
        "name": plan.policy.name,
        "functions": [function.name for function in plan.policy.functions],
        "dependencies": [asdict(dependency) for dependency in plan.dependencies],
        "classes": [_class_document(each) for each in plan.classes],
        "findings": [
            {"kind": each.kind, "function": each.function}
            | _place(each.origin)
            | {"message": each.message}
            for each in plan.findings
        ],
        "gives_up": plan.gives_up,
    }


def print_plan(plan: Plan) -> None:
    serial = " → ".join(function.name for function in plan.policy.functions)
    output.print_line(f"Chain {plan.policy.name}: {serial or 'no functions'}\n")
    if plan.dependencies:
        output.print_table(
            ["first", "second", "hazards", "fields"],
            [
                [each.first, each.second, " ".join(each.hazards), " ".join(each.fields)]
                for each in plan.dependencies
            ],
            title="Dependencies",
        )
    for number, traffic in enumerate(plan.classes, 1):
        _print_class(number, traffic)
    if plan.findings:
        output.print_table(
            ["kind", "function", "where", "finding"],
            [[each.kind, each.function, each.origin, each.message] for each in plan.findings],
            title="Findings",
        )
    if plan.gives_up:
        output.print_table(
            ["", ""], [["-", sentence] for sentence in plan.gives_up], title="This plan gives up"
        )


def _print_class(number: int, traffic: TrafficClass) -> None:
    stages = (f"({' | '.join(stage)})" if len(stage) > 1 else stage[0] for stage in traffic.stages)
    summary = [["match", "\n".join(traffic.match)]]
    if traffic.excepted:
        summary.append(["except", "\n".join(traffic.excepted)])
    summary.append(["waits for", " → ".join(stages) or "no function"])
    title = f"Class {number}, {traffic.direction.name.lower()}"
    output.print_table(["", ""], summary, title=title + " (matches abridged)" * traffic.abridged)
    if traffic.reasons:
        output.print_table(
            ["function", "move", "reason"],
            [
                [
                    each.function,
                    each.move or "in turn",
                    f"{each.text} ({each.origin})" if each.origin else each.text,
                ]
                for each in traffic.reasons
            ],
        )


def _class_document(traffic: TrafficClass) -> dict[str, object]:
    return {
        "match": traffic.match,
        "except": traffic.excepted,
        "abridged": traffic.abridged,
        "direction": traffic.direction.name.lower(),
        "stages": traffic.stages,
        **{key: traffic.moved(move) for move, key in _MOVED.items()},
        "reasons": [
            {"function": each.function, "move": each.move, "text": each.text} | _place(each.origin)
            for each in traffic.reasons
        ],
        "dependencies": [asdict(dependency) for dependency in traffic.dependencies],
    }


def _place(origin: Origin | None) -> dict[str, str | int | None]:
    return {"file": origin.file if origin else None, "line": origin.line if origin else None}
