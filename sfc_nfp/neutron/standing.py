"""A chain's state and plan as its tenant sees them, made from the reports of its hosts."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from sfc_nfp.neutron.description import PortChain, Report, State
from sfc_nfp.remote.bundle import ROOT

PARTS = ("plan", "sizing", "counters", "alerts")
_RANK = {state: rank for rank, state in enumerate(State)}


def of(
    chain: PortChain,
    reports: Mapping[str, Report],
    silent: frozenset[str],
    names: Mapping[str, str],
    more: Iterable[tuple[State, str]] = (),
) -> dict[str, Any]:
    """`reports` is by host. `names` has the user's for the chain and its functions.

    `more` is what others than the hosts say of it.
    """
    places = _places(chain)
    current = [
        report
        for host in places
        if (report := reports.get(host)) and report.revision == chain.revision
    ]
    found = [*_faults(chain, places, reports, silent), *more]
    found += [(each.state, each.reason) for each in current]
    state = max((state for state, _ in found), key=_RANK.__getitem__, default=State.ACTIVE)
    reasons = dict.fromkeys(reason for each, reason in found if each == state and reason)
    shown = {
        "reason": "; ".join(reasons),
        **{
            part: _merged([getattr(each, part) for each in current], add=part == "counters")
            for part in PARTS
        },
    }
    swaps = {f"{ROOT}/": "", **names}
    pattern = re.compile("|".join(map(re.escape, swaps)))
    return {"state": state.value, "revision": chain.revision, **_renamed(shown, pattern, swaps)}


def _places(chain: PortChain) -> dict[str, str]:
    """Each host, functions' first, with what to call it: its name is not a tenant's to know."""
    places: dict[str | None, str] = {}
    for group in chain.groups:
        for pair in group.pairs:
            places.setdefault(pair.ingress.host, f"the host of {group.name}")
    for port in chain.ports():
        places.setdefault(port.host, f"the host of port {port.id}")
    return {host: place for host, place in places.items() if host}


def _faults(
    chain: PortChain,
    places: Mapping[str, str],
    reports: Mapping[str, Report],
    silent: frozenset[str],
) -> Iterator[tuple[State, str]]:
    if chain.refusal:
        yield State.ERROR, f"{chain.refusal}, so its traffic is dropped"
    for group in chain.groups:
        bound = [pair for pair in group.pairs if pair.ingress.host and pair.egress.host]
        if not bound and not group.in_switch:
            yield State.ERROR, f"{group.name} has no port pair that is bound to a host"
        elif len(bound) < len(group.pairs):
            yield State.DEGRADED, f"{group.name} has a port pair that is not bound to a host"
    for classifier in chain.classifiers:
        for port in filter(None, (classifier.source, classifier.destination)):
            if not port.host:
                yield State.DEGRADED, f"port {port.id} is not bound to a host"
    for host, place in places.items():
        if host in silent:
            yield State.UNKNOWN, f"the agent on {place} has stopped reporting"
        elif host not in reports or reports[host].revision != chain.revision:
            yield State.PENDING, f"the agent on {place} has not applied this revision yet"


def _merged(parts: list[Any], *, add: bool) -> Any:
    """One document from several hosts'. With `add`, numbers are summed."""
    parts = [each for each in parts if each is not None]
    if len(parts) < 2:
        return parts[0] if parts else None
    if all(isinstance(each, Mapping) for each in parts):
        keys = dict.fromkeys(key for each in parts for key in each)
        return {key: _merged([each.get(key) for each in parts], add=add) for key in keys}
    if all(isinstance(each, list) for each in parts):
        return [item for n, each in enumerate(parts) if each not in parts[:n] for item in each]
    return sum(parts) if add and all(type(each) in (int, float) for each in parts) else parts[0]


def _renamed(value: Any, pattern: re.Pattern[str], swaps: Mapping[str, str]) -> Any:
    if isinstance(value, str):
        return pattern.sub(lambda found: swaps[found[0]], value)
    if isinstance(value, Mapping):
        return dict(_renamed(list(value.items()), pattern, swaps))
    if isinstance(value, list | tuple):
        return [_renamed(each, pattern, swaps) for each in value]
    return value
