"""A port chain made ready to run: loaded, planned under limits, and with its traffic known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nfp_analyzer import planner
from nfp_analyzer.errors import InputError
from nfp_analyzer.plan import Host, Move
from sfc_nfp.chain import Chain
from sfc_nfp.cli.plan import document
from sfc_nfp.neutron import confine
from sfc_nfp.neutron.agent import traffic
from sfc_nfp.neutron.agent.hooks import Steered
from sfc_nfp.neutron.agent.layout import Layout
from sfc_nfp.openflow import rules

SECONDS, MEMORY_MIB = 60, 2048
MAX_RULE_FLOWS = 50_000
"""For one chain. Past it, the switch runs none of the chain's rules."""
_TOO_MANY = f"its rules need more than {MAX_RULE_FLOWS:,} flows, so no function is offloaded"


@dataclass(frozen=True, slots=True)
class Prepared:
    revision: str
    steered: Steered
    chain: Chain | None = None
    """For the switch. It takes all that the hooks send it, so it has no classifier."""
    plan: Mapping[str, Any] | None = None
    problem: str = ""
    """Why it cannot run, if there is no `chain`, and else why it is slower than it might be."""


@dataclass(frozen=True, slots=True)
class _Analysis:
    plan: Mapping[str, Any] | None
    problem: str = ""


def blocked(layout: Layout, revision: str = "", problem: str = "") -> Prepared:
    return Prepared(revision, Steered(layout, traffic.of(layout, None), None), problem=problem)


def prepare(layouts: Mapping[str, Layout], host: Host) -> list[Prepared]:
    """`layouts` are by revision. Rules are read here only once a child has survived them."""
    plain = {r: each for r, each in layouts.items() if not _has_rules(each)}
    ruled = {r: each for r, each in layouts.items() if r not in plain}
    analyses = [*_analyse([*plain.values()], host), *_confined([*ruled.values()], host)]
    return [
        _ready(*pair, analysis)
        for pair, analysis in zip((plain | ruled).items(), analyses, strict=True)
    ]


def _has_rules(layout: Layout) -> bool:
    return any(group.profile and group.profile.files for group in layout.chain.groups)


def _confined(layouts: Sequence[Layout], host: Host) -> list[_Analysis]:
    try:
        return (
            confine.call(_analyse, layouts, host, seconds=SECONDS, memory=MEMORY_MIB)
            if layouts
            else []
        )
    except confine.Failed as error:
        if len(layouts) == 1:
            return [_Analysis(None, str(error))]
        return [each for layout in layouts for each in _confined([layout], host)]


def _analyse(layouts: Sequence[Layout], host: Host) -> list[_Analysis]:
    def one(layout: Layout) -> _Analysis:
        try:
            layout.check()
            chain, problem = layout.load(), ""
            plan = planner.plan(chain.policy, host)
            if (
                sum(map(rules.flow_count, plan.hops[: len(chain.policy.functions)]))
                > MAX_RULE_FLOWS
            ):
                plan, problem = planner.plan(_in_line(chain).policy, host), _TOO_MANY
            return _Analysis(document(plan), problem)
        except InputError as error:
            return _Analysis(None, str(error))

    return [*map(one, layouts)]


def _in_line(chain: Chain) -> Chain:
    moves = chain.policy.moves - {Move.OFFLOAD, Move.SHORTCUT}
    return replace(chain, policy=replace(chain.policy, moves=moves))


def _ready(revision: str, layout: Layout, analysis: _Analysis) -> Prepared:
    if analysis.plan is None:
        return blocked(layout, revision, analysis.problem)
    chain = _in_line(layout.load()) if analysis.problem else layout.load()
    modes = {each.name: each.mode for each in chain.policy.functions}
    steered = Steered(layout, traffic.of(layout, chain.policy), modes)
    whole = replace(chain, policy=replace(chain.policy, classifier=({},)))
    return Prepared(revision, steered, whole, analysis.plan, analysis.problem)
