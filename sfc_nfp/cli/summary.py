"""The words and rows that a plan's table, picture and page have in common."""

from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import Direction
from nfp_analyzer.findings.review import Review
from nfp_analyzer.plan import Finding, Move, Plan, Policy, TrafficClass

if TYPE_CHECKING:
    from nfp_analyzer.shares import Shares

MOVED = {
    Move.MIRROR: "mirrored",
    Move.OFFLOAD: "offloaded",
    Move.SHORTCUT: "shortcut",
    Move.SKIP: "skipped",
}
"""The moves by which a packet does not wait for a function."""
IN_TURN = "in turn"


def order(policy: Policy) -> str:
    runs = (" → ".join(each.name for each in run.functions) for run in policy.runs())
    return ", ".join(runs) or "no functions"


def is_reordered(plan: Plan) -> bool:
    return order(plan.policy) != order(plan.written)


def waits_for(traffic: TrafficClass) -> str:
    stages = (f"({' | '.join(stage)})" if len(stage) > 1 else stage[0] for stage in traffic.stages)
    return " → ".join(stages) or "no function"


def way(traffic: TrafficClass) -> str:
    return f"by {' → '.join(traffic.way)}" if traffic.way else ""


def matches(traffic: TrafficClass, most: int | None) -> tuple[list[str], list[str]]:
    """Its matches and their exceptions, with up to `most` of each spelled out."""
    return _some(traffic.match, most), _some(traffic.excepted, most)


def _some(texts: Sequence[str], most: int | None) -> list[str]:
    if most is None or len(texts) <= most + 1:
        return list(texts)
    return [*texts[:most], f"{len(texts) - most} more"]


def main_classes(plan: Plan, most: int | None) -> dict[int, TrafficClass]:
    """By number: the first `most` of each direction."""
    numbered = list(enumerate(plan.classes, 1))
    return dict(
        pair
        for direction in Direction
        for pair in [each for each in numbered if each[1].direction is direction][:most]
    )


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{('es' if noun.endswith('s') else 's') * (count != 1)}"


def quoted(finding: Finding, most: int | None = None) -> list[tuple[Origin, str]]:
    """Its own rule, then up to `most` others, each after the jump that leads to it."""
    own = [(finding.origin, finding.rule)] * bool(finding.rule)
    others = (each for other in finding.others[:most] for each in (*other.via[:1], other))
    return own + [(each.origin, each.rule or each.function) for each in others]


def short(origin: Origin) -> str:
    return str(Origin(PurePath(origin.file).name, origin.line))


def notes(found: Review) -> Iterable[str]:
    if left_out := found.left_out:
        counts = ", ".join(f"{count:,} {kind}" for kind, count in left_out.items())
        yield f"Not shown: {counts}. --all shows them."
    if found.left_open:
        yield (
            f"{counted(found.left_open, 'rule')} could not be judged: "
            "behind a target that is not understood, or too intricate."
        )


def percent(part: int, whole: int) -> str:
    """Never 100 % or 0 % by rounding alone."""
    share = 100 * part / whole if whole else 0
    return f"{min(max(share, 0.1), 99.9) if 0 < part < whole else share:.1f} %"


def capture_line(shares: Shares) -> str:
    line = f"{shares.entered:,} of the capture's {shares.packets:,} frames enter the chain"
    if not shares.entered:
        return f"{line}."
    return f"{line}, and {percent(shares.unhindered, shares.entered)} of them wait for no function."


def capture_moves(shares: Shares) -> tuple[list[str], list[list[str]]]:
    """Columns, and a row for each function."""
    taken = [move for move in (None, *Move) if any(f.moves.get(move) for f in shares.functions)]
    return ["function", "packets", *(move or IN_TURN for move in taken)], [
        [each.name, f"{each.reached:,}"]
        + [percent(each.moves.get(move, 0), each.reached) for move in taken]
        for each in shares.functions
    ]


def capture_holdbacks(shares: Shares, most: int | None) -> tuple[list[str], list[list[str]]]:
    rows = [
        [
            percent(each.packets, shares.entered),
            each.function,
            short(each.origin) if each.origin else "",
            each.text,
        ]
        for each in shares.held_back[:most]
    ]
    if more := len(shares.held_back) - len(rows):
        rows.append(["", "", "", f"and {more:,} more"])
    return ["share", "function", "where", "held back by"], rows
