"""Loads a saved version of a chain, for the ordinary `apply`.

A rollback changes the switch and not the functions. Saved rules that a function may no longer run
are *doubted*: the plan ignores them, so traffic visits the function and gets its verdict.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

from nfp_analyzer.footprint import OPAQUE
from nfp_analyzer.function import Function, Mode
from sfc_nfp import chainfile
from sfc_nfp.chain import Chain
from sfc_nfp.openflow.pipeline import zone
from sfc_nfp.switch import bridge, conntrack
from sfc_nfp.switch.bridge import Bridge
from sfc_nfp.switch.client import Switch, SwitchError
from sfc_nfp.switch.entry import Entry, HistoryError, Version
from sfc_nfp.switch.history import History, role_without_rules


@dataclass(frozen=True, slots=True)
class Rollback:
    version: Version
    chain: Chain
    doubted: tuple[str, ...]


def prepare(
    history: History,
    name: str,
    number: int | None = None,
    *,
    trust_rules: bool = False,
    force: bool = False,
) -> Rollback:
    """Version `number`, or else the one before that on the switch."""
    latest = history.entries(name)[-1]
    found = bridge.read(history.switch)
    record = found.records.get(name)
    noted = record is None or (latest.version and record.source == latest.version.source)
    if number is None:
        number = _previous(name, latest, present=record is not None, noted=bool(noted))
    entry = history.made(name, number)
    assert entry.version
    chain = _load(history, name, entry.version)
    roles = {} if trust_rules else _doubts(chain, latest if noted else None)
    if not force:
        _refuse_breaking(history.switch, found, name, number, roles)
    return Rollback(entry.version, _doubting(chain, roles), tuple(roles))


def restore(history: History, name: str, number: int) -> Chain:
    """A version as it was applied, with the doubts that it had."""
    entry = history.made(name, number)
    assert entry.version
    roles = {each.name: each.role for each in entry.functions if each.doubted}
    return _doubting(_load(history, name, entry.version), roles)


def keep_doubts(chain: Chain, before: Chain) -> Chain:
    """For `chain`, which is `before` loaded again."""
    roles = {
        each.name: each.role
        for each in before.policy.functions
        if not (each.behaviour or each.native) and before.deployments[each.name].sources
    }
    return _doubting(chain, roles)


def _previous(name: str, latest: Entry, *, present: bool, noted: bool) -> int:
    if latest.version is None:
        raise HistoryError(f"the history of chain {name} has no version")
    if not present:
        return latest.version.number
    if not noted:
        raise HistoryError(
            f"the switch holds a version of chain {name} that is not in its history, so the "
            f"previous one is not known; the last noted is `--to {latest.version.number}`"
        )
    if latest.version.previous is None:
        raise HistoryError(f"chain {name} has no earlier program to go back to")
    return latest.version.previous


def _load(history: History, name: str, version: Version) -> Chain:
    journal = history.journal(name)
    manifest = journal.manifest(version.manifest)
    return chainfile.load(manifest.chain, files=journal.files(manifest))


def _doubts(chain: Chain, latest: Entry | None) -> dict[str, str]:
    """The functions whose saved rules are doubted, each with the role that it can be given."""
    running = {each.name: each for each in latest.functions} if latest else {}
    # A file that is gone says nothing of the function; one that differs does.
    edited = {path for path in chain.files.changed() if os.path.exists(path)}
    listings = edited - chain.files.contents.keys()
    roles = {}
    for function in chain.policy.functions:
        # The switch runs refreshed rules only while the supervisor has just read them.
        if function.behaviour is None or function.refreshed or function.native:
            continue
        sources, known = chain.deployments[function.name].sources, running.get(function.name)
        same = known and not known.doubted and known.rules == chain.files.digest(sources)
        if same and edited.isdisjoint(sources) and not listings:
            continue
        role = role_without_rules(function)
        agreed = (known and known.role == role) or function.mode is Mode.TAP
        roles[function.name] = role if agreed else "opaque"
    return roles


def _refuse_breaking(
    switch: Switch, found: Bridge, name: str, number: int, roles: Mapping[str, str]
) -> None:
    """The function cannot take over a connection to which the switch has given an address."""
    record = found.records.get(name)
    if record is None:
        return
    for each, function in record.functions.items():
        at_risk = roles.get(each) == "opaque" and function.carried
        if at_risk and (count := conntrack.carried(switch, found, zone(record.id, function.slot))):
            raise SwitchError(
                f"{each} may not be running the rules of version {number}, and without them the "
                f"{count:,} connection(s) that the switch carries for it could break; load them "
                f"there (`sfc-nfp history {name} --show {number} FILE`) and add --trust-rules, "
                "or add --force"
            )


def _doubting(chain: Chain, roles: Mapping[str, str]) -> Chain:
    def doubted(function: Function, role: str) -> Function:
        if role == "opaque":
            function = replace(function, declared=OPAQUE, watches=None)
        return replace(function, role=role, behaviour=None, authoritative=False)

    functions = (
        doubted(f, roles[f.name]) if f.name in roles else f for f in chain.policy.functions
    )
    return replace(chain, policy=replace(chain.policy, functions=tuple(functions)))
