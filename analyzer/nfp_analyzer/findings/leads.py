"""Findings before they have words and an example, which only those that are shown need."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from nfp_analyzer.errors import Origin
from nfp_analyzer.findings.example import spell
from nfp_analyzer.findings.paths import Arrival
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.plan import Citation, Finding, Policy
from nfp_analyzer.trace import trace

MAX_OTHERS = 8
_NAMED = 3


class Lead(NamedTuple):
    kind: str
    subject: Citation
    tell: Callable[[], Story]

    def finding(self, check_in: Policy | None) -> Finding:
        """With `check_in`, the example is traced through that chain."""
        message, others, example, meets_subject = self.tell()
        subject = self.subject
        cited = tuple(
            replace(each, via=tuple(jump for jump in each.via if jump not in subject.via))
            for each in others[:MAX_OTHERS]
        )
        packet = spell(example.entering) if example else None
        arrives = example is None or example.arrives
        if packet and arrives and check_in:
            steps = trace(check_in, parse_packet(packet, subject.origin)).steps
            taker = subject if meets_subject else others[0]
            arrives = any(step.origin == taker.origin for step in steps)
        if not arrives:
            message += " (in this chain the example does not get that far)"
        return Finding(
            self.kind, subject.function, subject.origin, message, subject.rule, cited, packet
        )


class Story(NamedTuple):
    message: str
    others: Sequence[Citation]
    example: Arrival | None
    meets_subject: bool = False
    """Otherwise the example meets the first of `others`."""


def distinct(citations: Iterable[Citation]) -> list[Citation]:
    return list(dict.fromkeys(citations))


def places(citations: Sequence[Citation], beside: Citation) -> str:
    """Such as "line 4, line 9 and 2 more", for someone who is looking at `beside`."""
    named = [_place(each, beside) for each in citations[:_NAMED]]
    if more := len(citations) - len(named):
        named.append(f"{more:,} more")
    return " and ".join(filter(None, (", ".join(named[:-1]), named[-1])))


def _place(citation: Citation, beside: Citation) -> str:
    def short(origin: Origin) -> str:
        if origin.file == beside.origin.file and origin.line:
            return f"line {origin.line}"
        return str(Origin(PurePath(origin.file).name, origin.line))

    text = short(citation.origin)
    if citation.via and citation.via[0] not in beside.via:
        text += f" via {short(citation.via[0].origin)}"
    return text if citation.function == beside.function else f"{citation.function} ({text})"
