"""What makes a chain file a graph: `edges`, `ends`, and a function's `outputs`."""

from collections.abc import Mapping
from dataclasses import replace

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import Direction
from nfp_analyzer.function import Output
from nfp_analyzer.graph import INGRESS, SINKS, Edge, End, Graph, Outlet, line
from nfp_analyzer.pcap_syntax import parse_filter
from nfp_analyzer.pipelet import with_graph
from nfp_analyzer.plan import Policy
from sfc_nfp.chainfile.document import Value
from sfc_nfp.chainfile.traffic import read_matches
from sfc_nfp.chainfile.wiring import read_mac, read_port

MAX_OUTPUTS = 16
_NAME_LENGTH, _HOST_LENGTH = 32, 63
_LAST_TAG = 4094


def read_host(keys: Mapping[str, Value]) -> str | None:
    return keys["host"].name(_HOST_LENGTH) if "host" in keys else None


def read_outputs(value: Value) -> tuple[Output, ...]:
    if not 2 <= len(value.items()) <= MAX_OUTPUTS:
        raise value.expected(f"a list of 2 to {MAX_OUTPUTS}")
    found: list[Output] = []
    for item in value.items():
        keys = item.mapping(("name", "tag"), required=("name",)) if item.is_mapping else {}
        output = Output(keys.get("name", item).name(_NAME_LENGTH), _tag(keys))
        if output.name in (INGRESS, *(each.name for each in found)):
            raise item.error(f"the name {output.name!r} is taken")
        if output.tag and output.tag in (each.tag for each in found):
            raise item.error(f"the tag {output.tag} is taken")
        if output.tag and not found:
            raise item.error("the first has no tag: it is the port from which tagged packets leave")
        found.append(output)
    return tuple(found)


def read_graph(
    keys: Mapping[str, Value], policy: Policy
) -> tuple[Policy, dict[str, tuple[str, Origin]]]:
    """The policy with its graph, if the file has one, and the ports of the further ends."""
    if "edges" not in keys:
        if "ends" in keys:
            raise keys["ends"].error("only a file with `edges` has them")
        for function in policy.functions:
            if function.outputs:
                raise InputError("`outputs` need `edges` that start at them", function.origin)
        return policy, {}
    if not keys["edges"].is_list:
        raise keys["edges"].expected("a list, with '- ' before each edge")
    edges = tuple(map(_edge, keys["edges"].items()))
    sources = {edge.source.node for edge in edges}
    ends, ports = dict(line({}, Origin("")).end), {}
    places = dict.fromkeys(ends, keys["edges"].origin)
    for name, value in keys["ends"].entries().items() if "ends" in keys else ():
        replace(value, content=name, key="ends").name(_NAME_LENGTH)
        if name in SINKS:
            raise value.error("that name is taken")
        given = value.mapping(("mac", "host") if name in ends else ("port", "mac", "host"))
        end = ends.get(name) or End(name, Direction(name not in sources))
        mac = read_mac(given["mac"]) if "mac" in given else None
        ends[name], places[name] = replace(end, mac=mac, host=read_host(given)), value.origin
        if "port" in given:
            ports[name] = read_port(given["port"]), value.origin
    policy = with_graph(policy, Graph(tuple(ends.values()), edges))
    used = sources | {edge.target for edge in edges}
    for name in (each for each in ends if each not in used):
        raise InputError(f"no edge starts or stops at the end {name}", places[name])
    return policy, ports


def _tag(keys: Mapping[str, Value]) -> int | None:
    return keys["tag"].integer(1, _LAST_TAG) if "tag" in keys else None


def _edge(value: Value) -> Edge:
    keys = value.mapping(("from", "to", "filter", "match", "rate", "tag"), required=("from", "to"))
    name = rf"\w[\w.-]{{0,{_NAME_LENGTH - 1}}}"
    source = keys["from"].matching(f"{name}(/{name})?", "an end, a function, or FUNCTION/OUTPUT")
    matches, text = None, ""
    if "filter" in keys:
        if "match" in keys:
            raise keys["match"].error("an edge has either `filter` or `match`")
        text = " ".join(keys["filter"].text("a pcap filter such as tcp dst port 80").split())
        matches = parse_filter(text, keys["filter"].origin)
    elif "match" in keys:
        matches = read_matches(keys["match"])
        text = " or ".join(each.text() for each in keys["match"].items())
    return Edge(
        Outlet(*source.split("/")),
        keys["to"].name(_NAME_LENGTH),
        value.origin,
        matches,
        text,
        keys["rate"].number(0, 1e12, "packets per second") if "rate" in keys else None,
        _tag(keys),
    )
