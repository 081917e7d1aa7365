"""How commands print: results to standard output, progress and warnings to standard error.

Names and rules come from users' files, so nothing here is read as markup or as a terminal's
control sequence.
"""

import argparse
import json
import sys
from collections.abc import Iterable, Sequence
from itertools import islice

# Into a file or a pipe, rows stay on one line for grep unless they are very long.
_PIPE_WIDTH = 240
_PIECES_A_WRITE = 100_000


def add_format(parser: argparse.ArgumentParser, *others: str, default: str = "table") -> None:
    """Add `--format`, which takes table, json and any `others`."""
    parser.add_argument(
        "--format",
        choices=list(dict.fromkeys(("table", "json", *others, default))),
        default=default,
        help="default: %(default)s",
    )


def print_json(document: object) -> None:
    """`dumps` would hold every piece at once, at fifteen times the size of the text."""
    pieces = json.JSONEncoder(indent=2, allow_nan=False).iterencode(document)
    while text := "".join(islice(pieces, _PIECES_A_WRITE)):
        print(text, end="")
    print()


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], *, title: str | None = None
) -> None:
    """Print a table and a blank line. Columns that hold only numbers are aligned to the right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [["" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=any(columns))
    for index, column in enumerate(columns):
        numeric = all(_is_number(row[index]) for row in cells)
        table.add_column(
            Text(printable(column)), overflow="fold", justify="right" if numeric else "left"
        )
    for row in cells:
        table.add_row(*map(Text, row))
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as captured:
        if title:
            console.print(Text(printable(title), style="bold"))
        console.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), "", sep="\n")


def print_line(text: str = "") -> None:
    print(printable(text))


def progress(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    progress(f"sfc-nfp: warning: {text}")


def error(text: str) -> None:
    progress(f"sfc-nfp: {text}")


def printable(text: str) -> str:
    """`text` with each control character but the line feed spelled out as an escape."""
    if text.isprintable():
        return text
    return "".join(
        each if each.isprintable() or each == "\n" else each.encode("unicode_escape").decode()
        for each in text.replace("\t", " ")
    )


def _is_number(cell: str) -> bool:
    return not cell.rstrip("%×x ").strip("0123456789,-").replace(".", "", 1)
