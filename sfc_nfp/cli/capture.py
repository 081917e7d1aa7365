"""`capture`: the packets at one function of a running chain, as a pcap."""

import argparse
import os
import stat
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.match_syntax import parse_match
from nfp_analyzer.notation import spell_matches
from sfc_nfp import settings
from sfc_nfp.cli import bridge, output
from sfc_nfp.openflow.tap import Side
from sfc_nfp.switch.capture import WHOLE_FRAME, Request, capture, locate

_MAX_RATE = 50_000
_MAX_MATCHES = 256
_SIDES = {"both": tuple(Side), **{side.name.lower(): (side,) for side in Side}}


def _within(kind: Callable[[str], float], low: float, high: int) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not from {low} to {high:,}")
        return kind(text)

    return number


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help="a chain on the switch")
    add("--at", required=True, metavar="FUNCTION", help="one of its functions")
    add("-o", "--output", type=Path, metavar="FILE", help="default, or -: standard output")
    add("--side", choices=_SIDES, default="both", help="of the function; default: %(default)s")
    add("--match", action="append", metavar="M", help="as in a classifier; repeat it for 'or'")
    add("--count", type=_within(int, 1, 10**12), metavar="N", help="stop after so many packets")
    add("--seconds", type=_within(float, 0.001, 10**9), metavar="S", help="stop after so long")
    add(
        "--snaplen",
        type=_within(int, 14, 262_144),
        default=WHOLE_FRAME,
        metavar="BYTES",
        help="keep so much of each frame; default: all",
    )
    add(
        "--rate",
        type=_within(int, 1, _MAX_RATE),
        default=Request("", "").rate,
        metavar="N",
        help="copy at most so many packets a second; default: %(default)s",
    )
    bridge.add_options(parser)


def run(args: argparse.Namespace) -> int:
    limits = args.count, args.seconds, args.snaplen, args.rate
    request = Request(args.name, args.at, _SIDES[args.side], _matches(args.match), *limits)
    path = None if args.output == Path("-") else args.output
    if path is None and args.format == "json":
        raise InputError("--format json needs --output, since the pcap takes standard output")
    if path is None and sys.stdout.isatty():
        raise InputError("a pcap is not for a terminal: give --output, or pipe it to tcpdump -r -")
    switch = bridge.switch(settings.load(args))
    locate(switch, request)  # A wrong name is not to cost the file that is there.
    with _opened(path) as file:
        begun = f"capturing at {args.at} of {args.name}"
        outcome = capture(switch, request, file, lambda: output.progress(begun))
    if outcome.cut_short:
        output.warn(f"the capture ended early: {outcome.cut_short}")
    if outcome.lapsed:
        output.warn("the tap was off for a while, and what went by then is not counted")
    if args.format == "json":
        output.print_json({"file": str(path), "packets": outcome.written, "missed": outcome.missed})
    else:
        output.progress(f"{outcome.written:,} packets captured, {outcome.missed:,} missed")
    return int(bool(outcome.cut_short))


def _matches(texts: list[str] | None) -> tuple[str, ...]:
    if not texts:
        return ("",)
    spelled = spell_matches(m for text in texts for m in parse_match(text, Origin("--match")))
    if len(spelled) > _MAX_MATCHES:
        raise InputError(f"it needs over {_MAX_MATCHES} flows", Origin("--match"))
    return tuple(spelled)


def _opened(path: Path | None) -> AbstractContextManager[BinaryIO]:
    if path is None:
        return nullcontext(sys.stdout.buffer)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError as error:
        cause = "it is a symbolic link" if path.is_symlink() else error.strerror
        raise InputError(f"cannot write it: {cause}", Origin(str(path))) from None
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.fchmod(descriptor, 0o600)
        os.ftruncate(descriptor, 0)
    return open(descriptor, "wb")
