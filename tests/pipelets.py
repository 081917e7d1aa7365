"""What the tests of graphs and of their merging share."""

import yaml

from nfp_analyzer.errors import Origin
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.passage import look_up
from nfp_analyzer.trace import trace
from sfc_nfp import chainfile

HERE = Origin("here")
STATEFUL = "*filter\n:FORWARD DROP\n-A FORWARD -m state --state ESTABLISHED -j ACCEPT\n"
STATEFUL += "-A FORWARD -s 10.0.0.0/8 -j ACCEPT\nCOMMIT\n"
FILTER = {"reads": "header", "writes": [], "drops": True, "stateful": False, "latency": 1e-3}


def edge(text):
    """`a b` or `a b: FILTER`."""
    ends, _, words = text.partition(": ")
    return dict(zip(("from", "to"), ends.split(), strict=True)) | (
        {"filter": words} if words else {}
    )


def merged(*paths):
    whole = paths[0].with_name("merged")
    whole.write_text(yaml.safe_dump({"name": "m", "pipelets": [each.name for each in paths]}))
    return chainfile.load(whole)


def met(policy, packet):
    """The functions that `trace` takes a packet through."""
    packet = parse_packet(packet, HERE) if isinstance(packet, str) else packet
    steps = trace(policy, packet).steps
    return [each.function for each in steps if each.function and each.action == "accept"]


def chosen(cover, text):
    return look_up(cover, parse_packet(text, HERE))


def way_out(junction, text):
    """With nothing to recall."""
    index = chosen(junction.choice, text)
    return None if index is None else junction.edges[index].link
