"""A graph's edges and junctions, as `plan` shows them. A chain has none to show."""

from nfp_analyzer.fields import Direction
from nfp_analyzer.graph import Edge, Junction
from nfp_analyzer.plan import Plan
from sfc_nfp.cli import output, summary

_FILTER_WIDTH = 48


def caption(edge: Edge) -> str:
    owners = f"({', '.join(edge.owners)})" * bool(edge.owners)
    words = filter(None, [edge.text, owners, edge.tag and f"tag {edge.tag}"])
    return summary.clipped(" ".join(map(str, words)), _FILTER_WIDTH)


def method(junction: Junction, plugin: bool) -> str:
    """How it chooses a packet's link, and what that costs."""
    how = "its filters" if junction.direction is Direction.FORWARD else "the filters, turned round"
    if junction.doubtful:
        how += "; where several links fit, the connection's last, for one recirculation"
        how += "; without one, a reply is dropped"
    if junction.reassembles:
        how += "; fragments are " + ("reassembled" if plugin else "dropped, with no plug-in")
    return how


def print_tables(plan: Plan) -> None:
    if graph := plan.policy.graph:
        rows = [
            [str(e.source), e.target, caption(e), "" if e.rate is None else f"{e.rate:,.0f}"]
            for e in graph.edges
        ]
        output.print_table(["from", "to", "takes", "packets/s"], rows, title="Edges")
    if plan.junctions:
        rows = [
            [each.name, each.direction.name.lower(), method(each, plan.host.plugin)]
            for each in plan.junctions
        ]
        output.print_table(["leaving", "direction", "chooses by"], rows, title="Junctions")


def document(plan: Plan) -> dict[str, object]:
    if (graph := plan.policy.graph) is None:
        return {}
    return {
        "edges": [
            {
                "from": str(each.source),
                "to": each.target,
                "filter": each.text or None,
                "rate": each.rate,
                "tag": each.tag,
                "owners": each.owners,
            }
            for each in graph.edges
        ],
        "junctions": [
            {
                "leaving": each.name,
                "direction": each.direction.name.lower(),
                "recalls": each.doubtful,
                "reassembles": each.reassembles,
            }
            for each in plan.junctions
        ],
    }
