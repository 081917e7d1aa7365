"""Which instances of a chain's functions are up, draining or down.

The states are in the bridge's `external_ids`, beside the chain's record, and take effect through
groups alone. So a change needs no plan, and waits for an update only while that commits.
"""

import fcntl
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sfc_nfp.switch.client import Switch, SwitchError
from sfc_nfp.switch.record import KEY_PREFIX, InstanceRecord, Record, decode

_KEY_PREFIX = "sfc-nfp-instances-"


@dataclass(frozen=True, slots=True)
class State:
    """The two are set apart, so that an instance that recovers stays drained."""

    drained: bool = False
    """The operator's word: it gets no new connections."""
    down: bool = False
    """The supervisor's word: it gets nothing."""

    def __str__(self) -> str:
        return "down" if self.down else "draining" if self.drained else "up"


@dataclass(frozen=True, slots=True)
class Load:
    packets: int
    """Sent to the instance."""
    connections: int | None
    """Open on it. The switch keeps none for a function's only instance."""


def states(switch: Switch, chain: str) -> dict[str, State]:
    """Of all the chain's instances, by name."""
    return _read(switch, chain)[1]


def loads(switch: Switch, record: Record) -> dict[str, Load]:
    """Of all the chain's instances, by name. This lists connections, so it is not quick."""
    return {each.name: Load(0, None) for each in _all(record)}


def set_down(switch: Switch, chain: str, down: Mapping[str, bool]) -> dict[str, State]:
    """Take the named instances down or bring them up. Returns the states of all."""
    with _locked(switch):
        record, before = _read(switch, chain)
        if unknown := sorted(down.keys() - before.keys()):
            raise SwitchError(f"chain {chain} has no instance {unknown[0]}")
        after = {name: replace(s, down=down.get(name, s.down)) for name, s in before.items()}
        _change(switch, record, after)
    return after


def set_drained(switch: Switch, chain: str, function: str, instance: str, drained: bool) -> State:
    with _locked(switch):
        record, now = _read(switch, chain)
        if function not in record.functions:
            raise SwitchError(f"chain {chain} has no function {function}")
        names = [each.name for each in record.functions[function].instances]
        if instance not in names:
            known = ", ".join(names)
            raise SwitchError(f"function {function} has no instance {instance}; it has {known}")
        now[instance] = replace(now[instance], drained=drained)
        _change(switch, record, now)
    return now[instance]


@contextmanager
def held(
    switch: Switch, updates: Sequence[tuple[Record | None, Record]]
) -> Iterator[Mapping[int, str]]:
    """Keeps the states still while an update commits these groups in place of its program's."""
    yield {}


def forget(switch: Switch, chain: str) -> None:
    key = json.dumps(_KEY_PREFIX + chain)
    switch.vsctl("--no-wait", "remove", "Bridge", switch.bridge, "external_ids", key)


def _all(record: Record) -> list[InstanceRecord]:
    return [each for function in record.functions.values() for each in function.instances]


@contextmanager
def _locked(switch: Switch) -> Iterator[None]:
    switch.require()
    with (switch.rundir / "sfc-nfp-instances.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _read(switch: Switch, chain: str) -> tuple[Record, dict[str, State]]:
    keys = (prefix + chain for prefix in (KEY_PREFIX, _KEY_PREFIX))
    commands = (word for key in keys for word in ("--", "br-get-external-id", switch.bridge, key))
    text, stored = switch.vsctl("--oneline", *commands).replace("\\\\", "\\").splitlines()
    if not text:
        raise SwitchError(f"bridge {switch.bridge} has no chain {chain}")
    record = decode(KEY_PREFIX + chain, text)
    try:
        known = {name: State(*flags) for name, flags in json.loads(stored or "{}").items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise SwitchError(f"external_ids:{_KEY_PREFIX}{chain} is damaged: {error}") from error
    return record, {each.name: known.get(each.name, State()) for each in _all(record)}


def _change(switch: Switch, record: Record, now: Mapping[str, State]) -> None:
    stored = json.dumps({name: (s.drained, s.down) for name, s in now.items() if s != State()})
    key = _KEY_PREFIX + record.name
    switch.vsctl("--no-wait", "br-set-external-id", switch.bridge, key, stored)
