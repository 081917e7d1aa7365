"""Random graphs, and a slow, obvious account of where their packets go."""

from itertools import product
from typing import NamedTuple

PORTS = 22, 80, 9
SOURCES = "10.1.0.10", "10.1.0.11"


class Call(NamedTuple):
    protocol: str
    source: str
    port: int


CALLS = [Call(*each) for each in product(("tcp", "udp"), SOURCES, PORTS)]
# The filters of one list do not overlap.
_FILTERS = [
    {},
    {"tcp": lambda c: c.protocol == "tcp"},
    {f"dst port {n}": lambda c, n=n: c.port == n for n in PORTS[:2]},
    {f"src host {SOURCES[0]}": lambda c: c.source == SOURCES[0]},
    {
        "udp and not dst port 22": lambda c: c.protocol == "udp" and c.port != 22,
        f"tcp and src host {SOURCES[1]}": lambda c: c[:2] == ("tcp", SOURCES[1]),
    },
]
_FITS = {text: fits for each in _FILTERS for text, fits in each.items()}


def random_edges(draw, names, choosers=()):
    """As in a chain file. Each of the `choosers` has the outputs x and y."""
    nodes = ["ingress", *names, "egress"]
    while True:
        edges = []
        for at, node in enumerate(nodes[:-1]):
            for outlet in [f"{node}/x", f"{node}/y"] if node in choosers else [node]:
                keys = [{"filter": text} for text in draw.choice(_FILTERS)]
                keys += [{}] * (not keys or draw.random() < 0.8)
                edges += [{"from": outlet, "to": draw.choice(nodes[at + 1 :]), **k} for k in keys]
        if {each["to"] for each in edges} == set(nodes[1:]):
            return edges


def onward(edges, outlet, call):
    """The next node, or None."""
    own = [each for each in edges if each["from"] == outlet]
    fitting = [each for each in own if "filter" in each and _FITS[each["filter"]](call)]
    return next((e["to"] for e in fitting + [e for e in own if "filter" not in e]), None)


def crossings(edges, call, node="ingress", renamers=()):
    """Each (outlet, target, call) that may come of it. `renamers` may give it any port."""
    calls = [call._replace(port=port) for port in PORTS] if node in renamers else [call]
    outlets = {each["from"] for each in edges if each["from"].split("/")[0] == node}
    found = set()
    for outlet, each in product(outlets, calls):
        if target := onward(edges, outlet, each):
            found |= {(outlet, target, each), *crossings(edges, each, target, renamers)}
    return found
