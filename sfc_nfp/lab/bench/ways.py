"""The ways to run one chain that the benchmarks compare."""

from collections.abc import Iterable

from nfp_analyzer.plan import Move
from sfc_nfp.chain import Chain
from sfc_nfp.lab.lab import Lab

BARE, SERIAL, DEFAULT, AUTHORITATIVE = "no functions", "serial", "default", "authoritative"


def bare(lab: Lab) -> Chain:
    return lab.variant(only=())


def default(lab: Lab) -> Chain:
    return lab.variant(authoritative=())


def authoritative(lab: Lab, moves: Iterable[Move] | None = None) -> Chain:
    """The switch may run every iptables function itself."""
    functions = lab.chain.policy.functions
    names = [each.name for each in functions if each.kind == "iptables" or each.authoritative]
    return lab.variant(authoritative=names, moves=moves)
