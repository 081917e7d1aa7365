"""Splits a Snort or Suricata file into rules and other statements."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nfp_analyzer.errors import InputError, Origin

# A backslash at the end of a line becomes "\r", which the text cannot otherwise hold: a blank
# to the grammar, and still a line to count.
_GAP = r"\s*+(?:\#[^\r\n]*+\s*+|/\*(?s:.*?)\*/\s*+)*+"
_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
# Snort 2 and Suricata let a regular expression hold a bare quotation mark.
_PATTERN = r'"(?:[^"\\\n]++|\\.|"(?!\s*[;,)]))*+"'
# A line break that is not next to a separator is a rule that was cut off, not one that goes on.
_PLAIN = r"[^;,\\)\n]*+"
_BARE = rf"{_PLAIN}(?:(?:,\s*+|\\.|\)(?![ \t\r]*+(?:\n|\Z)|\s++\#)|\n\s*+(?=[;,)])){_PLAIN})*+"
# Were a ';' missing after one of these, the next option would pass for a part of its value.
_ONE_WORD = r"(?:sid|rev|gid|classtype|priority)\b"
_OPTION = (
    rf"(?=([\w.-]++))(?>{_ONE_WORD}\s*+(?::\s*+[\w-]++\s*+)?"
    rf"|(?:pcre|regex)\s*+:\s*+!?\s*+{_PATTERN}{_BARE}"
    rf'|[\w.-]++\s*+(?::\s*+!?\s*+(?:{_STRING}\s*+(?:,\s*+{_BARE})?|(?!"){_BARE}))?)'
    r"(?:;|(?=\)))"
)
_SKIP = re.compile(_GAP)
_BLOCK_MARK = re.compile(r"^#(begin|end)", re.IGNORECASE | re.MULTILINE)
_RULE_START = re.compile(r"(?:alert|log|pass|s?drop|block|reject\w*|react|rewrite)\s.*(?:->|<>)")
_SETTING = re.compile(
    r"(var|ipvar|portvar|include|config|preprocessor|output|dynamic(?:engine|detection|preprocessor)"
    r"|event_filter|threshold|suppress|rate_filter|attribute_table)[ \t\r]++([^#\n]*+).*+"
)
_HEADER = re.compile(r"([^(\n]*+(?:\n[^(\n]*+){0,16}+)\(")
# The last alternative takes the end of the rule, or whatever is damaged.
_OPTIONS = re.compile(rf"{_GAP}(?:{_OPTION}|(\)|[^\n]{{0,40}}))")

IN_BLOCK = "#begin"
"""Stands among the options of a rule between #begin and #end, which only Snort 3 leaves out."""


class Setting(NamedTuple):
    origin: Origin
    keyword: str
    value: str


class Signature(NamedTuple):
    origin: Origin
    text: str
    header: str
    options: frozenset[str]
    """Their names."""


def statements(text: str, name: str, line: int = 1) -> Iterator[Setting | Signature]:
    """`text` starts at that line of the file `name`."""
    text = re.sub(r"\\[ \t]*\n", "\r", text)
    counted = position = 0
    in_block = False
    while (skipped := _SKIP.match(text, position)) and (start := skipped.end()) < len(text):
        line += text.count("\n", counted, start) + text.count("\r", counted, start)
        origin, counted = Origin(name, line), start
        for mark in _BLOCK_MARK.findall(text, position, start):
            in_block = mark.lower() == "begin"
        if setting := _SETTING.match(text, start):
            position = setting.end()
            yield Setting(origin, setting[1], setting[2].strip())
            continue
        if in_block and not _RULE_START.match(text, start):
            position = text.find("\n", start) + 1 or len(text)
            continue
        header = _HEADER.match(text, start)
        if not header:
            first = text[start : start + 60].partition("\n")[0]
            raise InputError(f"not a rule with its options in parentheses: {first!r}", origin)
        options = [IN_BLOCK] if in_block else []
        for option in _OPTIONS.finditer(text, header.end()):
            if not (key := option[1]):
                break
            options.append(key)
        if option[2] != ")":
            cause = f"a quotation mark, ';' or ')' is missing at {option[2]!r}"
            raise InputError(cause if option[2] else "the rule has no closing ')'", origin)
        position = option.end()
        source = text[start:position]
        if "\n" in source or "\r" in source:
            source = " ".join(source.split())
        yield Signature(origin, source, header[1], frozenset(options))
