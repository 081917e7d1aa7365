"""A port chain made ready to run: loaded, planned, with its traffic known, and within its share."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nfp_analyzer import planner
from nfp_analyzer.errors import InputError
from nfp_analyzer.plan import Host, Move
from sfc_nfp.chain import Chain
from sfc_nfp.cli.plan import document
from sfc_nfp.neutron import sizing
from sfc_nfp.neutron.agent import traffic
from sfc_nfp.neutron.agent.layout import Layout
from sfc_nfp.neutron.agent.wiring import Steered
from sfc_nfp.neutron.description import PortChain
from sfc_nfp.openflow import rules

LOG = logging.getLogger(__name__)

MAX_RULE_FLOWS = 50_000
"""For one chain. Past it, the switch runs none of the chain's rules."""
MAX_HOOKS = 20_000
MAX_CONNECTIONS = 131_072
"""For the functions of one chain that have several pairs, and are not authoritative, together."""
_TOO_MANY = f"its rules need more than {MAX_RULE_FLOWS:,} flows, so no function is offloaded"


@dataclass(frozen=True, slots=True)
class Prepared:
    revision: str
    steered: Steered
    problem: str = ""
    """Why it cannot run, if it is `blocked`, and else why it is slower than it might be."""
    chain: Chain | None = None
    """For the anchor's switch. It takes all that the hooks send it, so it has no classifier."""
    plan: Mapping[str, Any] | None = None
    sizing: Mapping[str, Any] | None = None

    @property
    def layout(self) -> Layout:
        return self.steered.layout

    @property
    def id(self) -> str:
        return self.layout.chain.id

    @property
    def blocked(self) -> bool:
        return self.steered.modes is None


def blocked(described: PortChain, problem: str = "") -> Prepared:
    layout = Layout.of(described.with_files({}))
    return Prepared(described.revision, Steered(layout, traffic.of(layout, None), None), problem)


def prepare(described: Sequence[PortChain], name: str, host: Host) -> list[Prepared]:
    """For the host of that name. This parses tenants' rules."""

    def one(chain: PortChain) -> Prepared:
        try:
            return _prepared(chain, name, host)
        except InputError as error:
            return blocked(chain, str(error))
        except Exception:
            # One tenant's chain must not stop the others.
            LOG.exception("port chain %s: unexpected failure", chain.id)
            return blocked(chain, "the analysis failed; the agent's log has the cause")

    return [*map(one, described)]


def _prepared(described: PortChain, name: str, host: Host) -> Prepared:
    layout = Layout.of(described)
    layout.check()
    chain = layout.load()
    claimed = traffic.of(layout, chain.policy)
    if claimed.size() > MAX_HOOKS:
        raise InputError(f"steering its flow classifiers takes more than {MAX_HOOKS:,} flows")
    modes = {each.name: each.mode for each in chain.policy.functions}
    steered = Steered(Layout(layout.chain.with_files({})), claimed, modes)
    if layout.anchor.host != name:
        return Prepared(described.revision, steered)
    plan, problem = planner.plan(chain.policy, host), ""
    if sum(map(rules.flow_count, plan.hops[: len(modes)])) > MAX_RULE_FLOWS:
        moves = chain.policy.moves - {Move.OFFLOAD, Move.SHORTCUT}
        chain = replace(chain, policy=replace(chain.policy, moves=moves))
        plan, problem = planner.plan(chain.policy, host), _TOO_MANY
    return Prepared(
        described.revision, steered, problem, _for_switch(chain), document(plan), sizing.of(chain)
    )


def _for_switch(chain: Chain) -> Chain:
    """Without its arrival rate, for which `apply` would give it the switch's cores."""
    tracked = [f.name for f in chain.policy.functions if f.instances > 1 and not f.authoritative]
    deployments = dict(chain.deployments)
    for name in tracked:
        table = deployments[name].conntrack
        size = min(table.size, MAX_CONNECTIONS // len(tracked))
        deployments[name] = replace(deployments[name], conntrack=replace(table, size=size))
    policy = replace(chain.policy, classifier=({},))
    return replace(chain, policy=policy, deployments=deployments, arrival_rate=None)
