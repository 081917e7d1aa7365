"""A plan as a Graphviz picture: one box for each class, with a packet's way from left to right."""

import graphviz

from nfp_analyzer.errors import InputError
from nfp_analyzer.plan import Move, Plan, TrafficClass
from sfc_nfp.cli import shape, summary
from sfc_nfp.cli.output import printable

_FONT = "Helvetica"
_SHOWN_MATCHES = 3
VISITED = {"fillcolor": "#dbe9f6"}
_IN_SWITCH = {"fillcolor": "#dff0d8"}
_MIRRORED = {"fillcolor": "#fdf3d7", "style": "filled,rounded,dashed"}
_JOIN = {"shape": "circle", "fillcolor": "white", "fontsize": "9", "margin": "0.02", "width": "0.3"}
END = {"shape": "plaintext", "style": "", "width": "0.4"}


def dot(plan: Plan) -> str:
    return str(_graph(plan).source)


def svg(plan: Plan) -> str:
    return rendered(_graph(plan))


def rendered(graph: graphviz.Digraph) -> str:
    try:
        return str(graph.pipe(format="svg", encoding="utf-8"))
    except graphviz.ExecutableNotFound as error:
        raise InputError("svg needs Graphviz's `dot`; install it, or use --format dot") from error


def blank(name: str) -> graphviz.Digraph:
    return graphviz.Digraph(
        name,
        graph_attr={"rankdir": "LR", "fontname": _FONT, "labelloc": "t", "nodesep": "0.15"},
        node_attr={"shape": "box", "style": "filled,rounded", "fontname": _FONT, "fontsize": "11"},
        edge_attr={"arrowsize": "0.7", "fontname": _FONT, "fontsize": "9"},
    )


def _graph(plan: Plan) -> graphviz.Digraph:
    graph = blank(plan.policy.name)
    graph.attr(label=label(f"{plan.policy.name}: {summary.order(plan.policy)}", end=r"\n"))
    # Laid out from left to right, the last cluster is drawn at the top.
    for number, traffic in reversed(list(enumerate(plan.classes, 1))):
        with graph.subgraph(name=f"cluster_{number}") as box:
            box.attr(label=_caption(number, traffic), labeljust="l", fontsize="10", color="gray70")
            _draw_way(box, f"class{number}", traffic)
    if plan.policy.graph:
        with graph.subgraph(name="cluster_graph") as box:
            box.attr(label="The graph", labeljust="l", fontsize="10", color="gray70")
            _draw_graph(box, plan)
    return graph


def _draw_graph(box: graphviz.Digraph, plan: Plan) -> None:
    used = {hop.function.name: hop.used for hop in plan.hops}
    for node in plan.policy.shape.order:
        moves = used.get(node)
        look = _IN_SWITCH if moves else END if moves is None else VISITED
        look = _MIRRORED if moves == frozenset({Move.MIRROR}) else look
        box.node(node, label(node, *sorted(moves or ()), end=r"\n"), **look)
    for edge in plan.policy.shape.edges:
        lines = filter(None, [edge.source.output, shape.caption(edge)])
        box.edge(edge.source.node, edge.target, label(*lines, end=r"\n"))


def _draw_way(box: graphviz.Digraph, prefix: str, traffic: TrafficClass) -> None:
    def node(name: str, look: dict[str, str], *lines: str) -> str:
        box.node(f"{prefix} {name}", label(*lines, end=r"\n"), **look)
        return f"{prefix} {name}"

    def step(tails: list[str], heads: list[str]) -> list[str]:
        for tail in tails:
            for head in heads:
                box.edge(tail, head, weight="10")
        return heads

    stage_from = {stage[0]: stage for stage in traffic.stages}
    tails = [node("(in)", END, traffic.way[0] if traffic.way else "in")]
    for reason in traffic.reasons:
        name = reason.function
        if stage := stage_from.get(name):
            tails = step(tails, [node(each, VISITED, each) for each in stage])
            if len(stage) > 1:
                tails = step(tails, [node(f"{name} (join)", _JOIN, "join")])
        elif reason.move is Move.MIRROR:
            box.edge(tails[0], node(name, _MIRRORED, name, "gets a copy"), style="dashed")
        elif reason.move in (Move.OFFLOAD, Move.SHORTCUT):
            tails = step(tails, [node(name, _IN_SWITCH, name, "in the switch")])
    step(tails, [node("(out)", END, traffic.way[-1] if traffic.way else "out")])


def _caption(number: int, traffic: TrafficClass) -> str:
    inside, outside = summary.matches(traffic, _SHOWN_MATCHES)
    lines = [
        f"Class {number}, {traffic.direction.name.lower()}" + " (abridged)" * traffic.abridged,
        *inside,
        *(f"except {match}" for match in outside),
    ]
    lines += [summary.way(traffic)] * bool(traffic.way)
    if skipped := traffic.moved(Move.SKIP):
        lines.append(f"skips {', '.join(skipped)}")
    return label(*lines, end=r"\l")


def label(*lines: str, end: str) -> str:
    """Graphviz reads backslashes, entities and <...> in a label; `end` sets the alignment."""
    escaped = (graphviz.escape(printable(line).replace("&", "&amp;")) for line in lines)
    return str(graphviz.nohtml("".join(line + end for line in escaped)))
