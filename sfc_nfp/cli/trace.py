"""`trace`: what the serial chain does to packets, from its rule files alone."""

import argparse
from functools import lru_cache
from pathlib import Path
from typing import Any

from nfp_analyzer.capture import stream_packets
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import Field
from nfp_analyzer.literals import format_value
from nfp_analyzer.match import Packet
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.trace import Step, Trace, Verdict, trace, tracer
from sfc_nfp import chainfile
from sfc_nfp.cli import output

_REPORTED = (
    Field.NW_SRC,
    Field.NW_DST,
    Field.IPV6_SRC,
    Field.IPV6_DST,
    Field.TP_SRC,
    Field.TP_DST,
    Field.NW_TOS,
)
_RULE_WIDTH = 160
_SHOWN_OBSERVERS = 5
"""Thousands of an IDS's rules may fit one header. JSON lists them all."""
_REMEMBERED = 1 << 17
"""A capture repeats its headers."""

type _Result = tuple[Verdict, dict[str, str]]
_UNREAD: _Result = (Verdict.UNKNOWN, {})


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("chain", type=Path, metavar="CHAIN", help="a chain file")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--packet", metavar="P", help="one packet: tcp,nw_src=10.0.0.1,nw_dst=10.1.0.5,tp_dst=80"
    )
    source.add_argument(
        "--packets", type=Path, metavar="FILE", help="one packet to a line, or a pcap or pcapng"
    )
    parser.add_argument(
        "--idle",
        action="store_true",
        help="assume that dynamic lists are empty and no rate limit is reached",
    )
    parser.add_argument("--end", metavar="END", help="where the packets enter a graph")
    output.add_format(parser)


def run(args: argparse.Namespace) -> int:
    chain = chainfile.load(args.chain)
    policy, ports = chain.policy, (chain.ports.ingress, chain.ports.egress) if chain.ports else ()
    if args.end and args.end not in policy.shape.end:
        raise InputError(f"--end: {policy.name} has the ends {', '.join(policy.shape.end)}")
    there = {Field.DIRECTION: policy.shape.end[args.end].direction} if args.end else {}
    if args.packets is None:
        packet = {**parse_packet(args.packet, Origin("--packet"), ports), **there}
        _one(packet, trace(policy, packet, idle=args.idle, start_at=args.end), args.format)
        return 0
    follow = tracer(policy, idle=args.idle, start_at=args.end)

    @lru_cache(_REMEMBERED)
    def judged(fields: tuple[Field, ...], values: tuple[int, ...]) -> _Result:
        packet = dict(zip(fields, values, strict=True))
        return _result(packet, follow({**packet, **there}))

    # Nothing is printed until the whole file has proved sound.
    results = [
        _UNREAD if each is None else judged(tuple(each), tuple(each.values()))
        for each in stream_packets(args.packets, ports)
    ]
    if unread := sum(each is _UNREAD for each in results):
        output.warn(f"{unread} frames are not IP, or are cut short; their verdict is unknown")
    if args.format == "json":
        rows = [{"verdict": verdict, "changes": changes} for verdict, changes in results]
        output.print_json({"packets": rows})
    else:
        for result in results:
            output.print_line(_line(*result))
    return 0


def _result(packet: Packet, traced: Trace) -> _Result:
    changes: dict[str, str] = {}
    for field in _REPORTED if traced.verdict is Verdict.ACCEPT else ():
        if field in traced.unsettled:
            changes[field] = "unknown"
        elif traced.packet.get(field, 0) != packet.get(field, 0):
            changes[field] = format_value(field, traced.packet[field])
    return traced.verdict, changes


def _line(verdict: Verdict, changes: dict[str, str]) -> str:
    return " ".join([verdict, *(f"{field}={value}" for field, value in changes.items())])


def document(packet: Packet, traced: Trace) -> dict[str, Any]:
    verdict, changes = _result(packet, traced)
    return {"verdict": verdict, "changes": changes, "steps": [*map(_step_json, traced.steps)]}


def _one(packet: Packet, traced: Trace, form: str) -> None:
    if form == "json":
        output.print_json(document(packet, traced))
        return
    verdict, changes = _result(packet, traced)
    observers = [step for step in traced.steps if step.action == "observe" and not step.sure]
    hidden = set(observers[_SHOWN_OBSERVERS:])
    if rows := [_row(step) for step in traced.steps if step not in hidden]:
        output.print_table(("function", "table", "at", "action", "rule", "depends on"), rows)
    if hidden:
        output.print_line(f"{len(hidden)} more rules may log or alert; --format json lists them")
    output.print_line(_line(verdict, changes))


def _row(step: Step) -> tuple[str, ...]:
    origin = step.origin._replace(file=Path(step.origin.file).name) if step.origin else ""
    action = step.action if step.sure or step.action == "unknown" else f"may {step.action}"
    text = step.text if len(step.text) <= _RULE_WIDTH else step.text[: _RULE_WIDTH - 3] + "..."
    return step.function, step.table, str(origin), action, text, ", ".join(step.unknown)


def _step_json(step: Step) -> dict[str, object]:
    file, line = step.origin or (None, None)
    return {
        "function": step.function,
        "table": step.table,
        "file": file,
        "line": line,
        "text": step.text,
        "action": step.action,
        "sure": step.sure,
        "unknown": list(step.unknown),
    }
