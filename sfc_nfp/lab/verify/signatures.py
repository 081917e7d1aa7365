"""Payloads that a Snort rule's `content` options look for."""

import re
from typing import NamedTuple

_CONTENT = re.compile(r'\bcontent\s*:\s*(!?)\s*"((?:[^"\\]|\\.)*)"(.*?)(?=\bcontent\s*:|$)')
_GAP = re.compile(r"\b(offset|distance)\s*[:\s]\s*(\d+)")
_FROM_RESPONDER = re.compile(r"\bflow\s*:[^;]*\b(?:to_client|from_server)\b")
_LONGEST = 1000


class Bait(NamedTuple):
    payload: bytes
    from_responder: bool


def bait(rule: str) -> Bait | None:
    """None for a rule with no content. One that also asks for a pattern may still not fire."""
    payload = b""
    for negated, text, modifiers in _CONTENT.findall(rule):
        if negated:
            continue
        for name, digits in _GAP.findall(modifiers):
            start = len(payload) if name == "distance" else 0
            payload = payload.ljust(min(start + int(digits[:6]), _LONGEST + 1), b".")
        try:
            payload += _decoded(text)
        except ValueError:
            return None
    if not 0 < len(payload) <= _LONGEST:
        return None
    return Bait(payload, bool(_FROM_RESPONDER.search(rule)))


def _decoded(text: str) -> bytes:
    parts = re.split(r"(?<!\\)\|", text)
    return b"".join(
        bytes.fromhex(part) if index % 2 else re.sub(r"\\(.)", r"\1", part).encode()
        for index, part in enumerate(parts)
    )
