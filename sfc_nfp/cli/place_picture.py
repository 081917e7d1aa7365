"""A placement as a Graphviz picture: a box for each host, and in red what crosses between them."""

import graphviz

from sfc_nfp.cli import picture
from sfc_nfp.hosts.placing import Placed

_CROSSING = {"color": "#c0392b", "fontcolor": "#c0392b", "penwidth": "2"}


def draw(placed: Placed) -> graphviz.Digraph:
    graph = picture.blank(placed.chain.policy.name)
    for number, host in enumerate(placed.inventory.hosts):
        caption = f"{host.name}: {placed.found.used[number].cores} of {host.cores} cores"
        with graph.subgraph(name=f"cluster_{number}") as box:
            box.attr(label=picture.label(caption, end=r"\l"), labeljust="l", color="gray70")
            for at, each in enumerate(placed.items):
                if placed.found.hosts[at] == number:
                    look = picture.VISITED if each.function else picture.END
                    lines = dict.fromkeys([each.function or each.name, each.name])
                    box.node(str(at), picture.label(*lines, end=r"\n"), **look)
    for source, target, rate in placed.links:
        look = _CROSSING if placed.host(source) != placed.host(target) else {}
        function = placed.items[source].function
        if function is None or function != placed.items[target].function:
            graph.edge(str(source), str(target), f"{rate:,.0f}", **look)
        elif source < target:
            graph.edge(str(source), str(target), f"{rate:,.0f}", dir="both", style="dashed", **look)
    return graph
