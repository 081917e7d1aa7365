"""Keeps a standby off the hosts whose death it is there for.

A function's home is not one of those, since its traffic stops there whatever else is up.
"""

from collections.abc import Sequence

from nfp_queueing.placement.problem import Placement, Problem


def kept_apart(
    problem: Problem, found: Placement, instances: Sequence[int], standbys: Sequence[int]
) -> tuple[Placement, list[int]]:
    """Also gives those that could not move. `instances` are one function's, its home's first.

    A standby has no traffic, so moving it takes only cores.
    """
    home, exposed = found.hosts[instances[0]], []
    risky = {found.hosts[each] for each in instances if each not in standbys} - {home}
    for standby in (each for each in standbys if found.hosts[each] in risky):
        node, hosts = problem.nodes[standby], list(found.hosts)
        for host in (home, *range(len(problem.hosts))) if node.host is None else ():
            room = problem.hosts[host].cores - found.used[host].cores
            if host not in risky and node.cores <= room:
                hosts[standby] = host
                found = Placement.of(problem, hosts, optimal=found.optimal)
                break
        else:
            exposed.append(standby)
    return found, exposed
