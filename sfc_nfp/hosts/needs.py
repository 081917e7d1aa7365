"""What each function of a policy takes of a host at a load: instances and cores."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from nfp_analyzer.errors import InputError
from nfp_analyzer.pipelet import alone, steered
from nfp_queueing.models import ModelError
from nfp_queueing.sizing import size
from sfc_nfp.chain import Chain, Deployment
from sfc_nfp.chainfile.wiring import MAX_INSTANCES
from sfc_nfp.hosts import copies
from sfc_nfp.sizing import demand
from sfc_nfp.sizing.demand import Station
from sfc_nfp.sizing.needs import dispatch_of, instances_for, load_of


@dataclass(frozen=True, slots=True)
class Sized:
    chain: Chain
    """With the instances that it needs."""
    notes: tuple[str, ...]


def sized(chain: Chain, rates: Mapping[str, float], wait: float | None) -> Sized:
    """`rates` are by function. None loses an instance that its file lists."""
    stations = {each.name: each for each in demand.of(chain).stations}
    graph, deployments, notes = chain.policy.shape, dict(chain.deployments), []
    for function in chain.policy.functions:
        name, listed = function.name, chain.deployments[function.name]
        if name not in stations:
            notes += [f"{name} has no `service_rate`, so it is not sized"] * (not function.native)
            continue
        why = alone(function, graph) and steered(function, graph)
        try:
            its = deployments[name] = _sized(listed, stations[name], rates[name], wait, bool(why))
        except ModelError as error:
            raise InputError(f"{name}: {error}", function.origin) from error
        if its.workers > listed.workers:
            notes.append(
                f"{name} runs as one instance, since it is routed and {why}: "
                f"give it {its.workers} `workers`"
            )
    return Sized(chain.having(deployments), tuple(notes))


def _sized(
    listed: Deployment, station: Station, rate: float, wait: float | None, single: bool
) -> Deployment:
    if single:
        workers = size(load_of(station, rate), dispatch_of(station), wait=wait).state.servers
        return replace(listed, workers=max(workers, listed.workers))
    count = instances_for(station, rate, wait)
    standbys = sum(each.standby for each in listed.instances)
    if count is None or count + standbys > MAX_INSTANCES:
        raise ModelError(
            f"{rate:,.0f} packets a second take {count or 'too many'} instances, and a function "
            f"has at most {MAX_INSTANCES}, standbys included; give it more `workers`"
        )
    return copies.numbered(listed, count + standbys)
