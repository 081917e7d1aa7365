"""Loads a function's nftables rules into the kernel, as its files have them."""

from nfp_analyzer.errors import Origin
from nfp_analyzer.formats import nftables
from nfp_analyzer.formats.nftables.includes import is_json
from nfp_analyzer.function import Function, Mode
from sfc_nfp.chain import Deployment
from sfc_nfp.lab import netfilter
from sfc_nfp.lab.namespace import LabError, Namespace


def load_rules(namespace: Namespace, function: Function, deployment: Deployment) -> None:
    """Loading them again empties their counters, rate limits and dynamic sets."""
    runs = nftables.scripts(deployment.rules)
    ruleset = nftables.load(runs)
    families = {family for family, _ in ruleset.tables}
    if function.mode is Mode.BRIDGED and families.isdisjoint(("bridge", "netdev")):
        netfilter.filter_bridged_frames(namespace)
    presumed = "".join(f"add table {family} {name}\n" for family, name in sorted(ruleset.presumed))
    namespace.run("nft", "-f", "-", stdin=f"flush ruleset\n{presumed}")
    for run in runs:
        # With its includes in place, so that nft reads the very files that were analysed.
        text = "".join(piece.text for piece in run)
        try:
            namespace.run("nft", *["--json"] * is_json(text), "-f", "-", stdin=text)
        except LabError as error:
            raise LabError(error.cause, Origin(run[0].origin.file)) from None
    netfilter.set_timeouts(namespace, deployment)
