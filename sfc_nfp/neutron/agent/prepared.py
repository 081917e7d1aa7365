"""A port chain made ready to run: loaded, planned, with its traffic known, and within its share."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from nfp_analyzer import planner
from nfp_analyzer.errors import InputError
from nfp_analyzer.plan import Host, Plan
from nfp_analyzer.space import Space
from sfc_nfp.chain import Chain
from sfc_nfp.cli.plan import document
from sfc_nfp.neutron import sizing, translation
from sfc_nfp.neutron.agent import share, traffic
from sfc_nfp.neutron.agent.layout import Layout
from sfc_nfp.neutron.agent.wiring import Steered
from sfc_nfp.neutron.description import PortChain

LOG = logging.getLogger(__name__)

MAX_HOOKS = 50_000
LONG_RULES = 1 << 18
"""Characters. With more, the search for findings would keep the traffic waiting."""


class Order(NamedTuple):
    chain: PortChain
    host: Host
    watched: bool = True
    """It may have a watcher, if it is in shadow."""
    zones: bool = True
    """The conntrack zones of offloaded functions are free."""


@dataclass(frozen=True, slots=True)
class Prepared:
    steered: Steered
    problem: str = ""
    """Why it cannot run, if it is `blocked`, and else why it is slower than it might be."""
    chain: Chain | None = None
    """For the anchor's switch. It takes all that the hooks send it, so it has no classifier."""
    running: Plan | None = None
    """That chain's plan, made here so that the agent's own process need not make it."""
    plan: Mapping[str, Any] | None = None
    """For its tenant. If its rules are long, this is left to `explain`."""
    sizing: Mapping[str, Any] | None = None
    provisional: bool = False
    """It only keeps the chain's hooks until the chain is ready, so nothing is reported of it."""

    @property
    def revision(self) -> str:
        return self.steered.revision

    @property
    def layout(self) -> Layout:
        return self.steered.layout

    @property
    def id(self) -> str:
        return self.layout.chain.id

    @property
    def name(self) -> str:
        return self.layout.chain.name

    @property
    def blocked(self) -> bool:
        return self.steered.modes is None

    @property
    def anchored(self) -> bool:
        return self.steered.anchored


def blocked(described: PortChain, problem: str = "") -> Prepared:
    layout = Layout.of(described.with_files({}))
    return Prepared(Steered(described.revision, layout, traffic.of(layout, None), None), problem)


def prepare(orders: Sequence[Order], name: str) -> list[Prepared]:
    """For the host of that name. This parses tenants' rules."""
    space = Space()

    def one(order: Order) -> Prepared:
        try:
            return _prepared(order, name, space)
        except InputError as error:
            return blocked(order.chain, str(error))
        except Exception:
            # One tenant's chain must not stop the others.
            LOG.exception("port chain %s: unexpected failure", order.chain.id)
            return blocked(order.chain, "the analysis failed; the agent's log has the cause")

    return [*map(one, orders)]


def _prepared(order: Order, name: str, space: Space) -> Prepared:
    described, host = order.chain, order.host
    layout = Layout.of(described)
    layout.check()
    if traffic.address_count(layout.chain) > traffic.MAX_ADDRESSES:
        raise InputError(f"its ports have more than {traffic.MAX_ADDRESSES:,} addresses")
    chain = translation.load(layout.chain, layout.document())
    claimed = traffic.of(layout, chain.policy)
    if claimed.size(layout) > MAX_HOOKS:
        raise InputError(f"steering its flow classifiers takes more than {MAX_HOOKS:,} flows")
    modes = {each.name: each.mode for each in chain.policy.functions}
    steered = Steered(described.revision, Layout(layout.chain.with_files({})), claimed, modes)
    if layout.anchor.host != name:
        return Prepared(steered)
    given = share.of(chain, host, space, watched=order.watched, zones=order.zones)
    files = (each.profile.files for each in described.groups if each.profile)
    long = sum(len(text) for its in files for text in its.values()) > LONG_RULES
    return Prepared(
        replace(steered, anchored=True, plugged=given.plugged),
        "; ".join(given.cuts),
        given.chain,
        given.plan,
        None if long else _shown(chain, given, host, space),
        sizing.of(chain),
    )


def explain(order: Order) -> Mapping[str, Any]:
    """The plan of a chain that has been prepared without it. This parses tenants' rules too."""
    layout, space = Layout.of(order.chain), Space()
    chain = translation.load(layout.chain, layout.document())
    given = share.of(chain, order.host, space, watched=order.watched, zones=order.zones)
    return _shown(chain, given, order.host, space)


def _shown(chain: Chain, given: share.Share, host: Host, space: Space) -> Mapping[str, Any]:
    policy = replace(given.chain.policy, classifier=chain.policy.classifier)
    return document(planner.plan(policy, host, space=space))
