"""A plan as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterator, Sequence
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from nfp_analyzer.errors import Origin
from nfp_analyzer.findings.review import Review
from nfp_analyzer.plan import Dependency, Finding, Plan, Reason, TrafficClass
from nfp_analyzer.shares import Shares
from sfc_nfp.cli import summary
from sfc_nfp.cli.page import graph
from sfc_nfp.cli.page.markup import Content, match, prose, table, tag
from sfc_nfp.prediction import Prediction

_OPEN_CLASSES = 1
"""For each direction."""
_OPEN_FINDINGS = 3
_CHARTED_CLASSES = 8
_FITS_A_LINE = 32
_HOLDBACKS = 50
_RULE_WIDTH = 400
_KINDS = {
    "order": "The chain would do better in another order.",
    "blind": "IDS rules whose packets are dropped, translated or encrypted before they get there.",
    "shadowed": "Rules that never match, where something else happens to their packets.",
    "redundant": "Rules that can be deleted with no change to any verdict.",
    "conflict": "One rule accepts and another drops, and their order settles it.",
    "no-plugin": "What the switch's plug-in would gain.",
    "unknown": "Rules that only the function itself can judge.",
}


def page(plan: Plan, found: Review, prediction: Prediction, captured: Shares | None) -> str:
    sections: dict[str, Content] = {
        "Graph": _graph(plan),
        "Predicted latency": _latency(plan, prediction),
        **({"Your traffic": _capture(captured)} if captured else {}),
        "Findings": _findings(found),
        "Classes": _classes(plan),
        "Dependencies": _matrix(plan),
        **({"What it gives up": _sentences(plan.gives_up)} if plan.gives_up else {}),
    }
    anchors = {title: title.lower().replace(" ", "-") for title in sections}
    style = Element("style")
    style.text = resources.files(__package__).joinpath("style.css").read_text()
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag(
            "meta",
            http_equiv="Content-Security-Policy",
            content="default-src 'none'; style-src 'unsafe-inline'",
        ),
        tag("title", f"Plan for {plan.policy.name}"),
        style,
    )
    body = tag(
        "body",
        tag("header", tag("h1", f"Plan for {plan.policy.name}"), _headline(plan, found)),
        tag("nav", (tag("a", title, href=f"#{anchor}") for title, anchor in anchors.items())),
        tag("main", (tag("section", tag("h2", t), c, id=anchors[t]) for t, c in sections.items())),
    )
    html = tostring(tag("html", head, body, lang="en"), encoding="us-ascii", method="html")
    return f"<!DOCTYPE html>\n{html.decode()}\n"


def _headline(plan: Plan, found: Review) -> Element:
    rules = sum(each.behaviour.rule_count for each in plan.policy.functions if each.behaviour)
    facts = [
        summary.order(plan.written),
        *[f"reordered to {summary.order(plan.policy)}"] * summary.is_reordered(plan),
        summary.counted(rules, "rule"),
        summary.counted(len(plan.classes), "class"),
        summary.counted(sum(found.totals.values()), "finding"),
    ]
    return tag("p.quiet", " · ".join(facts))


def _sentences(sentences: Sequence[str]) -> Element:
    return tag("ul", (tag("li", prose(each)) for each in sentences))


def _title(number: int, traffic: TrafficClass) -> str:
    return f"Class {number}, {traffic.direction.name.lower()}"


def _link(number: int, traffic: TrafficClass) -> Element:
    return tag("a", _title(number, traffic), href=f"#class-{number}")


def _matches(traffic: TrafficClass, most: int | None) -> Element:
    inside, outside = summary.matches(traffic, most)
    return tag(
        "span.matches",
        map(match, inside),
        [tag("i", "except"), *map(match, outside)] if outside else None,
        tag("i", "abridged") if traffic.abridged else None,
        tag("i", summary.way(traffic)) if traffic.way else None,
    )


def _graph(plan: Plan) -> Iterator[Element]:
    def row(label: Content, picture: Element) -> Element:
        return tag("div.graph", tag("p", label), tag("div.scroll", picture))

    written = graph.whole(plan.written) if plan.written.graph else graph.serial(plan.written)
    yield row([tag("b", "As written"), tag("span.quiet", "in series")], written)
    for number, traffic in summary.main_classes(plan, 1).items():
        label = [tag("b", _link(number, traffic)), _matches(traffic, 2)]
        yield row(label, graph.planned(traffic))
    yield tag("p.quiet", "Each direction's main class. A packet waits only for the blue functions.")


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.0f} µs"


def _latency(plan: Plan, prediction: Prediction) -> Iterator[Element]:
    longest = max([prediction.serial, *prediction.classes]) or 1

    def row(label: Content, way: str, seconds: float, look: str) -> list[Content]:
        bar = tag(f"div.bar.{look}", style=f"width:{100 * seconds / longest:.1f}%")
        return [label, way, bar, _microseconds(seconds)]

    charted = summary.main_classes(plan, _CHARTED_CLASSES)
    rows = [row(tag("b", "In series"), " → ".join(prediction.way), prediction.serial, "before")]
    rows += [
        row(_link(number, each), summary.waits_for(each), prediction.classes[number - 1], "after")
        for number, each in charted.items()
    ]
    yield tag(
        "p",
        tag("b", "A prediction, not a measurement: "),
        "the mean time for which a packet waits for functions, one way. The switch's own work is "
        "not counted, nor a shortcut's first packet, and a mirrored reader is taken to keep up. ",
        tag("code", "sfc-nfp demo"),
        " measures.",
    )
    yield table(["", "waits for", "", "predicted"], rows, "chart")
    if more := len(plan.classes) - len(charted):
        yield tag("p.quiet", f"Not shown: {summary.counted(more, 'smaller class')}.")
    parts = (
        [name, *(_microseconds(part) if part else "not given" for part in (v.hop, v.work, v.queue))]
        for name, v in prediction.visits.items()
    )
    rate = prediction.arrival_rate
    queues = f" Queues are those of `size`, at {rate:,.0f} packets a second." if rate else ""
    yield tag(
        "details",
        tag("summary", "What it assumes"),
        tag("p", f"Work comes from a function's latency or service_rate.{queues}"),
        table(["function", "there and back", "work", "queue"], parts),
    )


def _capture(captured: Shares) -> Iterator[Element]:
    yield tag("p", summary.capture_line(captured))
    if captured.entered and captured.functions:
        yield table(*summary.capture_moves(captured))
    if captured.held_back:
        columns, rows = summary.capture_holdbacks(captured, _HOLDBACKS)
        yield table(columns, ([*r[:-1], summary.clipped(r[-1], _RULE_WIDTH)] for r in rows))


def _place(origin: Origin) -> Element:
    return tag("span.place", summary.short(origin), title=origin)


def _findings(found: Review) -> Iterator[Element]:
    if not found.totals:
        yield tag("p", "None.")
    for kind, total in found.totals.items():
        shown = [_finding(each) for each in found.findings if each.kind == kind]
        title = tag("h3", tag(f"span.badge.{kind}", f"{kind}: {total:,}"), _KINDS.get(kind))
        folded = shown[_OPEN_FINDINGS:]
        left = f", of {total - _OPEN_FINDINGS:,}" * (total > len(shown))
        more = tag("details", tag("summary", f"{len(folded):,} more{left}"), folded)
        yield tag("div.kind", title, shown[:_OPEN_FINDINGS], more if folded else None)
    yield from (tag("p.quiet", note) for note in summary.notes(found))


def _finding(finding: Finding) -> Element:
    lines = [
        [_place(origin), tag("code", summary.clipped(text, _RULE_WIDTH))]
        for origin, text in summary.quoted(finding)
    ]
    if finding.packet:
        lines.append([tag("span.place", "example"), tag("span.packet", match(finding.packet))])
    return tag(
        "article",
        tag(
            "p",
            tag("b", finding.function),
            " ",
            _place(finding.origin),
            tag("br"),
            prose(finding.message),
        ),
        tag("div.cited", lines) if lines else None,
    )


def _classes(plan: Plan) -> Iterator[Element]:
    main = summary.main_classes(plan, _OPEN_CLASSES)
    for number, traffic in enumerate(plan.classes, 1):
        is_long = len("".join(traffic.match + traffic.excepted)) > _FITS_A_LINE
        yield tag(
            "details.class",
            tag("summary", tag("b", _title(number, traffic)), _matches(traffic, 2)),
            tag("p", _matches(traffic, None)) if is_long else None,
            tag("div.scroll", graph.planned(traffic), id=f"class-{number}"),
            table([], map(_reason, traffic.reasons)),
            **({"open": ""} if number in main else {}),
        )


def _reason(reason: Reason) -> list[Content]:
    return [
        tag("b", reason.function),
        tag(f"span.badge.{reason.move or 'visit'}", reason.move or summary.IN_TURN),
        [prose(reason.text), " ", _place(reason.origin) if reason.origin else None],
    ]


def _matrix(plan: Plan) -> Iterator[Element]:
    names = [function.name for function in plan.policy.functions]
    if len(names) < 2:
        yield tag("p", "A dependency takes two functions.")
        return
    pairs = {(each.first, each.second): each for each in plan.dependencies}
    head = tag("tr", tag("th", "first ╲ second"), (tag("th", n, scope="col") for n in names[1:]))
    rows = (
        tag(
            "tr",
            tag("th", first, scope="row"),
            (tag("td") for _ in range(row)),
            (_hazards(pairs.get((first, second))) for second in names[row + 1 :]),
        )
        for row, first in enumerate(names[:-1])
    )
    yield tag("div.scroll", tag("table.matrix", head, rows))
    yield tag(
        "p.quiet",
        "For forward packets. RAW (the second reads what the first writes) and WAW keep a pair in "
        "order; RAR and WAR do not. A class may have fewer.",
    )


def _hazards(dependency: Dependency | None) -> Element:
    if dependency is None:
        return tag("td.free", "none")
    look = "bound" if {"RAW", "WAW"} & set(dependency.hazards) else "free"
    fields = tag("small", " ".join(dependency.fields))
    return tag(f"td.{look}", tag("b", " ".join(dependency.hazards)), fields)
