"""How commands print: results to standard output, progress and warnings to standard error.

Names and rules come from users' files, so nothing here is read as markup or as a terminal's
control sequence.
"""

import argparse
import json
import sys
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

# Into a file or a pipe, rows stay on one line for grep unless they are very long.
_PIPE_WIDTH = 240
_PIECES_A_WRITE = 100_000
_GAP = "   "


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
    from rich.console import Console

    cells = [["" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    head, title = [*map(printable, columns)], title and printable(title)
    numeric = [all(_is_number(row[index]) for row in cells) for index in range(len(head))]
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    lines = _plain(console, title, head, cells, numeric)
    lines = lines or _rendered(console, title, head, cells, numeric)
    print(*(line.rstrip() for line in lines), "", sep="\n")


def _plain(
    console: Console,
    title: str | None,
    head: list[str],
    cells: list[list[str]],
    numeric: list[bool],
) -> list[str]:
    """What `_rendered` gives, if nothing needs styling or folding. That takes 0.1 ms a cell."""
    rows = [head, *cells] if any(head) else cells
    texts = (text for row in (*rows, [title or ""]) for text in row)
    if console.is_terminal or console.options.ascii_only or not cells:
        return []
    if not all(text.isascii() and text.isprintable() and text == text.strip() for text in texts):
        return []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    total = sum(widths) + len(_GAP) * (len(widths) - 1)
    if not all(widths) or max(total, len(title or "")) > console.width:
        return []
    form = _GAP.join(f"{{:{'<>'[right]}{n}}}" for right, n in zip(numeric, widths, strict=True))
    top = [form.format(*head), "─" * total] if any(head) else []
    return [*filter(None, [title]), *top, *(form.format(*row) for row in cells)]


def _rendered(
    console: Console,
    title: str | None,
    head: list[str],
    cells: list[list[str]],
    numeric: list[bool],
) -> list[str]:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=any(head))
    for column, right in zip(head, numeric, strict=True):
        table.add_column(Text(column), overflow="fold", justify="right" if right else "left")
    for row in cells:
        table.add_row(*map(Text, row))
    with console.capture() as captured:
        if title:
            console.print(Text(title, style="bold"))
        console.print(table)
    return captured.get().splitlines()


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
