"""A packet's way through a chain, as inline SVG. The layouts are simple, and need no Graphviz."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from nfp_analyzer.function import Mode
from nfp_analyzer.plan import Move, Policy, TrafficClass
from sfc_nfp.cli import summary
from sfc_nfp.cli.page.markup import tag
from sfc_nfp.cli.shape import caption

_Column = tuple[Move | None, Sequence[str]]

_GAP, _END, _HEIGHT, _ROW, _MARGIN = 34, 30, 40, 50, 4
_LETTER, _NARROWEST = 8.6, 104
_CAPTIONS = {
    None: "visited",
    Move.JOIN: "side by side",
    Move.MIRROR: "gets a copy",
    Move.OFFLOAD: "in the switch",
    Move.SHORTCUT: "first packet only",
    Move.SKIP: "skipped",
}


def serial(policy: Policy) -> Element:
    columns: list[_Column] = [
        (Move.MIRROR if each.mode is Mode.TAP else None, [each.name]) for each in policy.functions
    ]
    return _draw(columns, f"In series: {summary.order(policy)}")


def whole(policy: Policy) -> Element:
    """A graph, with each node one column beyond all that lead to it, and in a row of its own."""
    shape, functions = policy.shape, {each.name for each in policy.functions}
    width = max(_NARROWEST, round(_LETTER * max(map(len, shape.order))) + 20)
    column: dict[str, int] = {}
    for node in shape.order:
        column[node] = max((column[e.source.node] + 1 for e in shape.entering[node]), default=0)
    x = {node: _MARGIN + at * (width + _GAP) for node, at in column.items()}
    y = {node: _MARGIN + _HEIGHT // 2 + row * _ROW for row, node in enumerate(shape.order)}
    parts = []
    for edge in shape.edges:
        near, far = edge.source.node, edge.target
        words = " ".join(filter(None, [edge.source.output, caption(edge)]))
        wire = f"M{x[near] + width // 2},{y[near] + _HEIGHT // 2} V{y[far]} H{x[far]}"
        parts.append(tag("path.wire", tag("title", f"{edge} {words}"), d=wire))
        parts.append(tag("circle.point", cx=x[near] + width // 2, cy=y[far], r=3))
    for node in shape.order:
        move = None if node in functions else Move.SKIP
        words = ", ".join(filter(None, (e.text or e.source.output for e in shape.entering[node])))
        parts.append(_box(x[node], y[node], width, node, move, summary.clipped(words, 20)))
    right, bottom = max(x.values()) + width + _MARGIN, max(y.values()) + _HEIGHT // 2 + _MARGIN
    size = {"viewBox": f"0 0 {right} {bottom}", "width": right, "height": bottom}
    return tag("svg.way", parts, **size, role="img", aria_label=summary.order(policy))


def planned(traffic: TrafficClass) -> Element:
    opened = {stage[0]: stage for stage in traffic.stages}
    columns: list[_Column] = [
        (each.move, opened.get(each.function, [each.function]))
        for each in traffic.reasons
        if each.move is not Move.JOIN or each.function in opened
    ]
    return _draw(columns, f"Waits for {summary.waits_for(traffic)}")


def _draw(columns: Sequence[_Column], description: str) -> Element:
    line = _MARGIN + _HEIGHT // 2
    wires, boxes = [], []
    x, rows = _END + _GAP, 1
    for move, names in columns:
        width = max(_NARROWEST, round(_LETTER * max(map(len, names))) + 20)
        aside = move in (Move.MIRROR, Move.SKIP)
        for row, name in enumerate(names, aside):
            y = line + row * _ROW
            turn = f"M{x - _GAP // 2},{line} V{y} H{x}"
            if move is Move.MIRROR:
                wires.append(tag("path.wire.copy", d=turn))
            elif move is Move.JOIN and row:
                wires.append(tag("path.wire", d=f"{turn} h{width + _GAP // 2} V{line}"))
            boxes.append(_box(x, y, width, name, move))
            rows = max(rows, row + 1)
        if move is Move.JOIN:
            boxes.append(tag("circle.point", cx=x + width + _GAP // 2, cy=line, r=5))
        if move in (Move.JOIN, Move.MIRROR):
            boxes.append(tag("circle.point", cx=x - _GAP // 2, cy=line, r=3))
        x += width + _GAP + (_GAP // 2 if move is Move.JOIN else 0)
    width, height = x + _END + _MARGIN, (rows - 1) * _ROW + _HEIGHT + 2 * _MARGIN
    return tag(
        "svg.way",
        tag("path.wire", d=f"M{_END - 8},{line} H{x - 4}"),
        tag("path.point", d=f"M{x},{line} l-9,-5 v10 z"),
        wires,
        boxes,
        tag("text.end", "in", x=10, y=line + 4),
        tag("text.end", "out", x=x + 18, y=line + 4),
        viewBox=f"0 0 {width} {height}",
        width=width,
        height=height,
        role="img",
        aria_label=description,
    )


def _box(
    x: int, y: int, width: int, name: str, move: Move | None, words: str | None = None
) -> Element:
    return tag(
        f"g.{move or 'visit'}",
        tag("rect", x=x, y=y - _HEIGHT // 2, width=width, height=_HEIGHT, rx=7),
        tag("text.name", name, x=x + width // 2, y=y - 2),
        tag(
            "text.caption", _CAPTIONS[move] if words is None else words, x=x + width // 2, y=y + 13
        ),
    )
