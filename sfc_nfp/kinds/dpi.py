"""DPX's deep packet inspector: literals and regular expressions in payloads and TCP streams."""

import re
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.footprint import ROLES
from nfp_analyzer.function import Function
from nfp_analyzer.native import Code, Response
from nfp_analyzer.plan import Policy
from nfp_analyzer.source import read_text
from sfc_nfp.kinds import Params, Spec, _hyperscan, _subjects

FILES = ("literals_file", "regexes_file")
_SOURCES = ("literals", "regexes", *FILES)
KEYS = (*_SOURCES, "caseless", "size", "buffer_mib")
POLICY = Response.ALERT
MAX_PATTERNS = 20_000
LONGEST = 1024
MAX_BYTES = 1 << 20
_CASELESS = 1
_PIECE = re.compile(rb"\\x[0-9A-Fa-f]{2}|\\\\|(\\)|.", re.DOTALL)


class Pattern(NamedTuple):
    number: int
    """What an alert calls it."""
    expression: str
    origin: Origin


def stream(size: int = _subjects.DEFAULT_SIZE, buffer_mib: int = 64) -> Code:
    """What a reader of TCP streams `needs`. Readers in one pass share it if it is equal."""
    return Code("stream", struct.pack("=II", size, buffer_mib << 10))


def read(params: Params) -> Spec:
    patterns, flags = _patterns(params), _CASELESS * params.boolean("caseless")
    if not patterns:
        raise InputError(f"dpi needs a pattern in one of {', '.join(_SOURCES)}", params.origin)
    size, buffer_mib = _subjects.table_size(params), params.integer("buffer_mib", 1, 4096, 64)
    if any(key.startswith("regexes") for key in params.keys):
        _check(patterns, flags, params.origin)
    packed = (struct.pack("=II", p.number, flags) + p.expression.encode() + b"\0" for p in patterns)
    setup = struct.pack("=II", size, len(patterns)) + b"".join(packed)
    return Spec(
        f"detects {len(patterns)} pattern{'s' * (len(patterns) > 1)} in payloads",
        ROLES["dpi"],
        Code("dpi", setup, needs=(stream(size, buffer_mib),)),
        role="dpi",
    )


def check(function: Function, policy: Policy) -> None:
    """With no acknowledgements to see, a forged reset and SYN would cut a pattern in two."""
    if function.native and function.native.response is not Response.ALERT and not policy.symmetric:
        cause = f"{function.name} must see replies to stop a pattern"
        advice = "make the chain `symmetric`, or the policy `alert`"
        raise InputError(f"{cause}; {advice}", function.origin)


def _patterns(params: Params) -> list[Pattern]:
    patterns: list[Pattern] = []
    total = 0
    for key in (each for each in _SOURCES if each in params.keys):
        before = patterns[-1].number if patterns else 0
        for number, text, origin in _written(params, key):
            total += len(text)
            if len(text) > LONGEST:
                raise InputError(f"a pattern has at most {LONGEST:,} characters", origin)
            if len(patterns) == MAX_PATTERNS or total > MAX_BYTES:
                limit = f"{MAX_PATTERNS:,} patterns or {MAX_BYTES >> 20} MiB"
                raise InputError(f"more than the limit of {limit}", origin)
            if re.search("[\ud800-\udfff\ufffd]", text):
                raise InputError(r"this is not UTF-8; write other bytes as \xHH", origin)
            expression = (_literal if key.startswith("literals") else _regex)(text, origin)
            patterns.append(Pattern(before + number, expression, origin))
    return patterns


def _written(params: Params, key: str) -> Iterator[Pattern]:
    value = params.keys[key]
    if key in FILES:
        path = params.folder / value.text("a path")
        for number, line in enumerate(read_text(path).split("\n"), 1):
            if (text := line.strip(" \t")) and not text.startswith("#"):
                yield Pattern(number, text, Origin(str(path), number))
        return
    for number, item in enumerate(value.items(), 1):
        if not item.content or not isinstance(item.content, str):
            raise item.expected("a pattern")
        yield Pattern(number, item.content, item.origin)


def _literal(text: str, origin: Origin) -> str:
    def escaped(piece: re.Match[bytes]) -> bytes:
        if piece[1]:
            raise InputError(r"in a literal, write a backslash as \\ and a byte as \xHH", origin)
        return piece[0] if len(piece[0]) > 1 or piece[0].isalnum() else rb"\x%02x" % piece[0][0]

    return _PIECE.sub(escaped, text.encode()).decode()


def _regex(text: str, origin: Origin) -> str:
    # In UTF-8 mode, what Hyperscan does with other bytes is undefined.
    if text.startswith("(*"):
        raise InputError("payloads are bytes, so (*UTF8) and the like are not allowed", origin)
    return text.replace("\0", r"\x00")


def _check(patterns: Sequence[Pattern], flags: int, origin: Origin) -> None:
    if refusal := _hyperscan.refusal(tuple(each.expression for each in patterns), flags):
        index, cause = refusal
        if index >= 0:
            raise InputError(f"not a usable pattern: {cause}", patterns[index].origin)
        raise InputError(cause, origin)
