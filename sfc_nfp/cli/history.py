"""`history`: who changed a chain, and when."""

import argparse
import sys
from pathlib import PurePath

from nfp_analyzer.errors import InputError
from sfc_nfp import settings
from sfc_nfp.cli import bridge, output
from sfc_nfp.switch.bridge import read
from sfc_nfp.switch.entry import Entry, FunctionEntry
from sfc_nfp.switch.history import SHORT_DIGEST, History


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the chain's name")
    parser.add_argument(
        "--show", nargs=2, metavar=("N", "FILE"), help="print a file as version N had it"
    )
    bridge.add_options(parser)


def run(args: argparse.Namespace) -> int:
    options = settings.load(args)
    switch = bridge.switch(options)
    record = read(switch).records.get(args.name)
    history = History(switch, options.state_path)
    if args.show:
        _show(history, args.name, *args.show)
        return 0
    entries = history.entries(args.name)
    version = entries[-1].version
    current = version if version and record and record.source == version.source else None
    if args.format == "json":
        output.print_json(
            {
                "name": args.name,
                "bridge": switch.bridge,
                "applied": record is not None,
                "current": current and current.number,
                "previous": current and current.previous,
                "entries": list(map(_document, entries)),
            }
        )
        return 0
    columns = ["version", "time (UTC)", "who", "cause", "functions", "changes"]
    output.print_table(columns, map(_row, entries))
    if current:
        state = f"version {current.number}"
        state += f"; `rollback` goes to version {current.previous}" if current.previous else ""
    else:
        state = "a version that is not in this history" if record else "not applied"
    output.print_line(f"{args.name} on {switch.bridge}: {state}")
    return 0


def _document(entry: Entry) -> dict[str, object]:
    return {
        "version": entry.version and entry.version.number,
        "new_version": entry.new,
        "time": entry.time,
        "who": entry.who,
        "cause": entry.cause,
        "functions": [
            {"name": f.name, "moves": f.moves, "rules": f.rules, "doubted": f.doubted}
            for f in (() if entry.deleted else entry.functions)
        ],
        "changes": entry.changes,
    }


def _row(entry: Entry) -> list[object]:
    return [
        entry.version.number if entry.new and entry.version else None,
        entry.time[:19].replace("T", " "),
        entry.who,
        entry.cause,
        "\n".join(map(_function, entry.functions)) if entry.new else None,
        "\n".join(entry.changes),
    ]


def _function(function: FunctionEntry) -> str:
    rules = f" {function.rules[:SHORT_DIGEST]}" if function.rules else ""
    doubt = " (rules doubted)" if function.doubted else ""
    return f"{function.name}{rules} {'+'.join(function.moves) or 'serial'}{doubt}"


def _show(history: History, name: str, number: str, file: str) -> None:
    if not number.isdecimal() or len(number) > 18:
        raise InputError(f"--show: {number!r} is not the number of a version")
    version = history.made(name, int(number)).version
    assert version
    journal, parts = history.journal(name), PurePath(file).parts
    digests = journal.manifest(version.manifest).digests
    found = [path for path in digests if path.parts[-len(parts) :] == parts]
    if len(found) != 1:
        known = ", ".join(map(str, (found or list(digests))[:20]))
        raise InputError(f"--show: name one of the files of version {number}: {known}")
    data = journal.read(digests[found[0]])
    if sys.stdout.isatty():
        output.print_line(data.decode(errors="replace").removesuffix("\n"))
    else:
        sys.stdout.buffer.write(data)
