"""The lines of `ovs-ofctl dump-flows` and `add-flows`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.literals import parse_number
from nfp_analyzer.source import read_text

MAX_FLOWS = 200_000
MAX_LINE = 65_536
DEFAULT_PRIORITY = 32_768
LAST_TABLE = 254

_HEADER = re.compile(r"(?:NXST|OFPST)_FLOW reply\b")
_ACTIONS = re.compile(r"(?:^|[\s,])actions?=")
_COMMAND = re.compile(r"(add|modify|delete)(_strict)?\s")
_TERM = re.compile(r'(?:[^\s,"(]++|"[^"]*+"|\([^)]*+\))++')
_ACTION_PIECE = re.compile(r'"[^"]*+"|[()]|[\s,]++|[^\s,"()]++|"')
# fmt: off
_BOOKKEEPING = frozenset({
    "cookie", "duration", "n_packets", "n_bytes", "n_offload_packets", "n_offload_bytes",
    "idle_age", "hard_age", "importance", "send_flow_rem", "check_overlap", "reset_counts",
    "no_packet_counts", "no_byte_counts", "out_port", "out_group",
})
# fmt: on


class Flow(NamedTuple):
    origin: Origin
    text: str
    """Without its statistics."""
    table: int
    priority: int
    terms: tuple[tuple[str, str], ...]
    """The name and value of each field that it matches. A shorthand such as `tcp` has no value."""
    actions: tuple[str, ...]
    expires: bool


def flows(paths: Sequence[Path]) -> Iterator[Flow]:
    count, is_dump = 0, False
    for path in paths:
        name = str(path)
        for number, line in enumerate(read_text(path).split("\n"), 1):
            if not (text := line.partition("#")[0].strip()):
                continue
            if _HEADER.match(text):
                is_dump = True
                continue
            count += 1
            origin = Origin(name, number)
            try:
                if count > MAX_FLOWS:
                    raise ValueError(f"more than the limit of {MAX_FLOWS:,} flows")
                yield _flow(origin, text)
            except ValueError as error:
                raise InputError(str(error), origin) from None
    if not (count or is_dump):
        raise InputError("it holds no flow", Origin(str(paths[0])))


def parse_table(text: str) -> int:
    if not text[:1].isdigit():
        raise ValueError(f"table {text[:60]!r} is not a number; dump the flows with --no-names")
    return parse_number(text, LAST_TABLE)


def _flow(origin: Origin, text: str) -> Flow:
    if len(text) > MAX_LINE:
        raise ValueError(f"the line is longer than the limit of {MAX_LINE:,} characters")
    if command := _COMMAND.match(text):
        if command[1] != "add":
            raise ValueError(f"{command[1]} depends on the flows already there; give a dump")
        text = text[command.end() :]
    start = _ACTIONS.search(text)
    if not start:
        raise ValueError(f"not a flow, as it has no `actions=`: {text[:60]!r}")
    table, priority, expires = 0, DEFAULT_PRIORITY, False
    terms, shown = [], []
    for word in _TERM.findall(text, 0, start.start()):
        name, value = (*re.split("[=:]", word, maxsplit=1), "")[:2]
        if name in _BOOKKEEPING:
            continue
        shown.append(word)
        if name in ("table", "table_id"):
            table = parse_table(value)
        elif name == "priority":
            priority = parse_number(value, 0xFFFF)
        elif name in ("idle_timeout", "hard_timeout"):
            expires |= parse_number(value, 0xFFFF) > 0
        elif value != "*":
            terms.append((name, value))
    actions = text[start.end() :].strip()
    shown_text = f"{','.join(shown)} actions={actions}".lstrip()
    return Flow(origin, shown_text, table, priority, tuple(terms), _split(actions), expires)


def _split(text: str) -> tuple[str, ...]:
    """At the commas and blanks that no parenthesis encloses."""
    actions, depth = [""], 0
    for piece in _ACTION_PIECE.findall(text):
        depth += (piece == "(") - (piece == ")")
        if depth < 0 or piece == '"':
            raise ValueError(f"a {piece!r} too many in the actions")
        if depth or not (piece[0] == "," or piece[0].isspace()):
            actions[-1] += piece
        else:
            actions.append("")
    if depth:
        raise ValueError("a ')' is missing in the actions")
    return tuple(filter(None, actions))
