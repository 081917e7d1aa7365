"""`compile`: one rule file in OpenFlow form."""

import argparse
from pathlib import Path

from nfp_analyzer import formats
from nfp_analyzer.behaviour import Opaque
from nfp_analyzer.effects import rule_footprint
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction
from nfp_analyzer.function import Interface, Mode, Sides
from sfc_nfp.cli import output
from sfc_nfp.openflow import standalone

_ENDPOINT = ("file", "line", "use", "protocol", "address", "ports")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a rule file")
    parser.add_argument("--kind", choices=formats.KINDS, help="default: told from the content")
    parser.add_argument(
        "--interfaces", metavar="IN,OUT", help="what the rules call port 1 and port 2"
    )
    parser.add_argument(
        "--var", action="append", default=[], metavar="NAME=VALUE", help="a Snort variable"
    )
    parser.add_argument(
        "--ipsets", action="append", default=[], type=Path, metavar="FILE", help="from ipset save"
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="snort.conf or snort.lua")
    output.add_format(parser, default="flows")


def run(args: argparse.Namespace) -> int:
    kind = args.kind or formats.detect(args.file)
    variables = dict(_split(each, "=", "--var takes NAME=VALUE") for each in args.var)
    sides = Sides()
    if args.interfaces is not None:
        names = _split(args.interfaces, ",", "--interfaces takes two names, as in eth0,eth1")
        sides = Sides(*((Interface(name),) for name in names))
    if args.config and kind != "snort":
        raise InputError(f"--config is for Snort rules, and these are {kind} rules")
    paths = [path for path in (args.config, args.file) if path]
    behaviour = formats.read(
        kind, paths, sides=sides, mode=Mode.ROUTED, variables=variables, ipsets=args.ipsets
    )
    flows = standalone.program(behaviour)
    if args.format == "flows":
        print("\n".join(flows))
        return 0

    footprint = rule_footprint(behaviour, Direction.FORWARD)
    unknown = {
        rule.origin.line: rule.text
        for rule in behaviour.rules()
        if rule.matches and (rule.unknown or rule.action == Opaque())
    }
    summary = {
        "kind": kind,
        "rules": behaviour.rule_count,
        "flows": len(flows),
        "reads": sorted(footprint.reads),
        "writes": sorted(footprint.writes),
        "drops": footprint.drops,
    }
    lines = sorted(unknown.items())
    endpoints = [
        (*each.origin, each.use, each.protocol, each.address, _ports(each.ports))
        for each in behaviour.endpoints
    ]
    if args.format == "json":
        summary["unknown"] = [{"line": n, "text": text} for n, text in lines]
        if behaviour.touches is not None:
            summary["endpoints"] = [dict(zip(_ENDPOINT, row, strict=True)) for row in endpoints]
        output.print_json(summary)
        return 0
    shown = {k: ", ".join(v) if isinstance(v, list) else v for k, v in summary.items()}
    output.print_table(["", ""], shown.items())
    if endpoints:
        rows = [[cell or "any" for cell in row] for row in endpoints]
        output.print_table(_ENDPOINT, rows, title="Listeners, upstreams and networks")
    if lines:
        output.print_table(["line", "rule"], lines, title="Rules that headers do not settle")
    return 0


def _ports(ports: tuple[int, int] | None) -> str | None:
    return "-".join(map(str, dict.fromkeys(ports))) if ports else None


def _split(text: str, separator: str, usage: str) -> tuple[str, str]:
    first, _, second = (part.strip() for part in text.partition(separator))
    if not first or not second or (separator == "," and "," in second):
        raise InputError(usage)
    return first, second
