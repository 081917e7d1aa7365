"""Wires the branches of a join to the plug-in."""

from collections.abc import Sequence

from nfp_analyzer import traffic
from nfp_analyzer.notation import spell_matches
from sfc_nfp.openflow.pipeline import Counter, Table
from sfc_nfp.openflow.site import Site
from sfc_nfp.plugin.apps import Join

_ABOVE_THE_COVER = 65_500


def write(app: Join, members: Sequence[tuple[Site, Site]]) -> None:
    """`members` has each branch's site in the join's direction, and in the opposite one."""
    branches = members[0][0].hop.branches
    for index, (site, opposite) in enumerate(members):
        site.deliver(app.to_branch(index), site.members[0], Counter.JOINED)
        outcomes = {
            0: (site.send(app.from_branch(index)), Counter.NONE),
            None: (Table.EMITTED.go, Counter.NONE),
        }
        site.add_cover(Table.BRANCHES, branches[index].returns, outcomes)
        # An ICMP error about a copy quotes its stamp.
        errors = spell_matches(traffic.ERRORS)
        opposite.add(Table.BRANCHES, _ABOVE_THE_COVER, errors, site.send(app.restore_in(index)))
        opposite.receive(app.restore_out(index), Table.EMITTED.go)
    members[-1][0].receive(app.release, Table.ONWARD.go)
