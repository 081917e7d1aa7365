"""All of a plan's findings, those that compare rules included. `apply` does not pay for these."""

from collections.abc import Mapping
from dataclasses import dataclass

from nfp_analyzer.findings import order
from nfp_analyzer.findings.across import Across
from nfp_analyzer.findings.conflicts import Conflicts
from nfp_analyzer.findings.leads import Lead
from nfp_analyzer.findings.paths import Paths
from nfp_analyzer.findings.within import Ruleset
from nfp_analyzer.function import Function
from nfp_analyzer.plan import Finding, Plan, Policy

KINDS = ("order", "blind", "shadowed", "redundant", "conflict", "no-plugin", "unknown")


@dataclass(frozen=True, slots=True)
class Review:
    findings: tuple[Finding, ...]
    """By kind, then in the order of the chain and its files."""
    totals: Mapping[str, int]
    """For each kind of which there are any, shown or not."""
    left_open: int
    """Rules of which nothing is claimed: behind an unknown target, or too intricate."""

    @property
    def left_out(self) -> dict[str, int]:
        shown = [finding.kind for finding in self.findings]
        counts = {kind: total - shown.count(kind) for kind, total in self.totals.items()}
        return {kind: count for kind, count in counts.items() if count}


def review(plan: Plan, per_kind: int | None = None) -> Review:
    """Of the chain as it is written, which is the one that `trace` follows.

    Only the first `per_kind` of each kind get words and an example. The rest are counted.
    """
    runs = [_leads(run) for run in plan.written.runs()]
    leads = [lead for found, _ in runs for lead in found]
    names = [function.name for function in plan.written.functions]
    leads.sort(key=lambda lead: (names.index(lead.subject.function), lead.subject.origin))
    by_kind: dict[str, list[Lead | Finding]] = {kind: [] for kind in KINDS}
    found: list[Lead | Finding] = [*leads, *dict.fromkeys(plan.findings)]
    for each in found:
        by_kind.setdefault(each.kind, []).append(each)
    steering = (run for run in plan.written.runs() if any(map(_steers, run.functions)))
    check_in = {function.name: run for run in steering for function in run.functions}
    return Review(
        tuple(
            each.finding(check_in.get(each.subject.function)) if isinstance(each, Lead) else each
            for alike in by_kind.values()
            for each in alike[:per_kind]
        ),
        {kind: len(alike) for kind, alike in by_kind.items() if alike},
        sum(left_open for _, left_open in runs),
    )


def _leads(policy: Policy) -> tuple[list[Lead], int]:
    """Of one chain or run, and how many of its rules are left open."""
    paths = Paths(policy)
    # Neither `params` nor the lines of a proxy's or a VPN's files are rules that take turns.
    outside = (each for each in policy.functions if not each.native)
    ruled = (f for f in outside if f.behaviour and f.behaviour.touches is None)
    rulesets = [Ruleset(paths, function) for function in ruled]
    across = Across(paths)
    leads = [*order.leads(paths), *(lead for each in rulesets for lead in each.leads)]
    reported = {lead.subject for lead in leads if lead.kind != "order"}
    origins = {subject.origin for subject in reported}
    reached = []
    for uses in (uses for each in rulesets for uses in each.live):
        if uses[0][1].rule.origin in origins and uses[0][0].cite(uses[0][1]) in reported:
            continue
        if lead := across.lead(uses):
            leads.append(lead)
        else:
            reached.append(uses)
    leads += Conflicts(paths, rulesets).leads(reached)
    return leads, across.left_open + sum(each.left_open for each in rulesets)


def _steers(function: Function) -> bool:
    """Whether a packet's way depends on marks or tags, which the search takes both ways."""
    rules = function.behaviour.rules() if function.behaviour else ()
    sides = function.sides.ingress + function.sides.egress
    return any(each.vlan for each in sides) or any(rule.marked for rule in rules)
