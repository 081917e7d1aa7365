"""The functions that run inside a switch, as its records and its plug-in know them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nfp_analyzer import passes
from nfp_analyzer.plan import Policy
from sfc_nfp.plugin import functions
from sfc_nfp.plugin.control import Control
from sfc_nfp.plugin.functions import Running
from sfc_nfp.switch.record import Record


def clusters(policy: Policy) -> dict[str, str]:
    """For a record: a digest of each cluster's setup."""
    return {
        name: hashlib.sha256(setup).hexdigest()[:16] for name, setup, _ in passes.clusters(policy)
    }


def refuse_split_clusters(policies: Iterable[Policy], records: Mapping[str, Record]) -> None:
    """Members with different setups would each count alone. The records are of all chains."""
    for policy in policies:
        for cluster, _, function in passes.clusters(policy):
            own = records[policy.name].clusters[cluster]
            for other in records.values():
                if other.clusters.get(cluster, own) != own:
                    raise passes.disagreement(cluster, function, f"chain {other.name}")


def passes_of(record: Record) -> list[int]:
    return [app.base for name, app in record.apps.items() if "/pass/" in name]


def pass_ends(record: Record, function: str) -> tuple[str, str]:
    """The first and the last function of its pass; or itself twice."""
    order = list(record.functions)
    for first, _, last in (name.partition("/pass/") for name in record.apps):
        if last in order and function in order[order.index(first) : order.index(last) + 1]:
            return first, last
    return function, function


def running(plugin: Control, records: Iterable[Record]) -> dict[tuple[str, str], list[Running]]:
    """Each function's steps, by chain and function."""
    chains = {base: record.name for record in records for base in passes_of(record)}
    found = defaultdict(list)
    for step in functions.steps(plugin, plugin.instances(chains)):
        found[chains[step.base], step.label.function].append(step)
    return dict(found)


def with_fates(packets: Mapping[str, int], counters: Mapping[str, int]) -> dict[str, int]:
    """Adds to what a function's flows have counted what its module has decided."""
    denied, redirected = counters["discarded"], counters["redirected"]
    let_on = max(counters["packets"] - denied - redirected, 0)
    fates = {"offloaded": let_on, "denied": denied, "redirected": redirected}
    return {name: count + fates.get(name, 0) for name, count in packets.items()}


def report(plugin: Control, steps: Sequence[Running]) -> dict[str, Any]:
    """For `status`."""
    own = next(each for each in steps if each.primary)
    alerts = [each.document() for each in functions.recent_alerts(plugin, own)]
    needed = {
        f"{each.module}_{name}": value
        for each in steps
        if each.serves
        for name, value in each.counters.items()
        if name not in functions.COUNTERS
    }
    return {"module": own.module, "counters": own.counters | needed, "alerts": alerts}
