"""A function's instances in a placement: those that its file lists, then numbered copies."""

from collections.abc import Sequence
from dataclasses import replace

from sfc_nfp.chain import Deployment, Instance, Ports


def numbered(deployment: Deployment, count: int) -> Deployment:
    """With `count` instances in all. The nth has the first one's ports, with `-n` after them."""
    listed = deployment.instances
    if not listed:
        return deployment
    weight = next(each.weight for each in listed if not each.standby)
    more = (Instance(_ports(listed[0].ports, n + 1), weight) for n in range(len(listed), count))
    return replace(deployment, instances=(*listed, *more))


def names(function: str, instances: Sequence[Instance]) -> list[str]:
    """A function inside the switch has none, and is placed under its own name."""
    named = [
        each.ports.ingress if each.ports else f"{function}-{number}"
        for number, each in enumerate(instances, 1)
    ]
    return named or [function]


def _ports(first: Ports | None, number: int) -> Ports | None:
    return first and Ports.of((f"{port}-{number}" for port in first.names), first.origin)
