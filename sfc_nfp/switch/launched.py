"""The instances that the supervisor has launched, beside those that a chain file lists.

They are noted in the bridge's `external_ids` before they are started and until they are stopped, so
none is forgotten. Every `apply` adds them to its chain, whoever runs it. How to start or stop one
is never stored there, since whoever may write the database must not get to run a command.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass, replace
from enum import StrEnum

from nfp_analyzer.errors import InputError
from sfc_nfp.chain import Chain, Instance, Ports
from sfc_nfp.chainfile.wiring import MAX_INSTANCES
from sfc_nfp.switch.bridge import Bridge
from sfc_nfp.switch.client import SwitchError

KEY_PREFIX = "sfc-nfp-launched-"


class Phase(StrEnum):
    STARTING = "starting"
    WARMING = "warming"
    """It is in the program, and gets probes alone."""
    SERVING = "serving"
    DRAINING = "draining"
    STOPPING = "stopping"


@dataclass(frozen=True, slots=True)
class Launched:
    function: str
    name: str
    """Never used again, so a launcher can tell a repeated request from a new one."""
    ports: tuple[str, ...]
    """As `Ports.names`."""
    phase: Phase = Phase.STARTING

    @property
    def programmed(self) -> bool:
        return self.phase not in (Phase.STARTING, Phase.STOPPING)


def encode(instances: Iterable[Launched]) -> str | None:
    rows = [astuple(each) for each in instances]
    return json.dumps(rows, separators=(",", ":")) if rows else None


def decode(entries: Mapping[str, str], chain: str) -> list[Launched]:
    """From a bridge's `external_ids`."""
    key = KEY_PREFIX + chain
    try:
        rows = json.loads(entries.get(key, "[]"))
        return [Launched(f, name, tuple(ports), Phase(phase)) for f, name, ports, phase in rows]
    except (ValueError, TypeError) as error:
        raise SwitchError(f"external_ids:{key} is damaged: {error}") from error


def listed_ports(chain: Chain) -> set[str]:
    pairs = (each.ports for its in chain.deployments.values() for each in its.instances)
    return {port for each in pairs if each for port in each.names}


def with_launched(chain: Chain, found: Bridge, *, force: bool) -> Chain:
    """The chain with those of its launched instances whose ports are on the bridge."""
    launched = decode(found.external_ids, chain.policy.name)
    if not launched:
        return chain
    deployments, listed = dict(chain.deployments), listed_ports(chain)
    for each in launched:
        its = deployments.get(each.function)
        if listed.intersection(each.ports):
            continue
        if not (its and its.scale):
            if force:
                continue
            raise InputError(
                f"nothing would stop {each.name}, which was launched for {each.function}; lower "
                "that function's `scale.max` until `run` has stopped it, or use --force",
                chain.origin,
            )
        if (first := its.instances[0].ports) and len(first.names) != len(each.ports):
            if force:
                continue
            cause = f"{each.name} was launched with other ports than {each.function} now has"
            raise InputError(f"{cause}; lower its `scale.max` first", its.scale.origin)
        if each.programmed and found.ports.keys() >= {*each.ports}:
            if len(its.instances) >= MAX_INSTANCES:
                cause = f"with those that were launched, {each.function} has over {MAX_INSTANCES}"
                raise InputError(f"{cause} instances; lower its `max` first", its.scale.origin)
            weight = next(listed.weight for listed in its.instances if not listed.standby)
            more = Instance(Ports.of(each.ports, its.scale.origin), weight)
            deployments[each.function] = replace(its, instances=(*its.instances, more))
    return chain.having(deployments)
