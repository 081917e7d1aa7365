"""Empties a chain of the packets inside it, while new ones wait at its entry."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial

from sfc_nfp.openflow import hold
from sfc_nfp.openflow.apps import window_of
from sfc_nfp.openflow.probe import STAND_IN
from sfc_nfp.plugin import control
from sfc_nfp.plugin.apps import GATE_LIMIT, PORT, Hold
from sfc_nfp.switch import flows, instances, probe
from sfc_nfp.switch.bridge import Bridge
from sfc_nfp.switch.client import Switch, SwitchError
from sfc_nfp.switch.record import FunctionRecord, InstanceRecord, Record

MAX_HOLDS = 64
FIRST_HOLD = GATE_LIMIT - MAX_HOLDS * Hold.gate_count
HOLDS = range(FIRST_HOLD, GATE_LIMIT, Hold.gate_count)
"""A switch has one writer at a time, so these gates serve every update."""
PATIENCE = 2.0
"""Seconds for a function to answer, or a queue to empty."""
UNPROBED = 0.2
"""Seconds allowed for a function that cannot be probed."""
_MARGIN = 0.02
"""For a function with several queues, of which a probe passes one."""
_POLL = 0.002


@contextmanager
def closed(
    switch: Switch, found: Bridge, closures: Sequence[hold.Closure], seconds: int
) -> Iterator[None]:
    """No packet enters the chains until the block has ended and cached flows follow its change."""
    if len(closures) > MAX_HOLDS:
        raise SwitchError(f"one `apply` can reroute at most {MAX_HOLDS} chains")
    chains = list(dict.fromkeys(each.chain for each in closures))
    keeping = (each for each in closures if each.keeps)
    holds = {each: Hold(base=base) for each, base in zip(keeping, HOLDS, strict=False)}
    ring = found.ports[PORT].number if holds else 0
    # A killed update may have left a chain that feeds one of these gates.
    if stale := [found.records[name].id for name in found.leftovers if name in found.records]:
        switch.bundle(map(hold.dropping, stale))
        switch.settle()
    with ExitStack() as stack:
        stack.callback(switch.bundle, [each for chain in chains for each in hold.removal(chain)])
        if holds:
            connection = stack.enter_context(control.connect(switch, port=ring))
            for app in holds.values():
                connection.destroy(app.base)
                connection.create(app)
                stack.callback(connection.destroy, app.base)
            stack.callback(_release, switch, connection, chains, HOLDS[: len(holds)])
        stack.callback(switch.settle)
        for early in (True, False) if holds else (False,):
            switch.bundle(
                line
                for each in closures
                for line in hold.closing(each, holds.get(each), ring, seconds, early=early)
            )
            switch.settle()
        time.sleep(Hold.grace * bool(holds))
        yield


def _release(
    switch: Switch, plugin: control.Control, chains: Collection[int], bases: Sequence[int]
) -> None:
    for base in bases:
        plugin.open(base)
    _wait(lambda: not any(_counted(plugin, base, "held") for base in bases), 5 * PATIENCE)
    switch.bundle(map(hold.opening, chains))
    switch.settle()


def _counted(plugin: control.Control, base: int, *names: str) -> bool:
    counters = plugin.counters(base) or {}
    return any(counters.get(name) for name in names)


def _wait(done: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (happened := done()) and time.monotonic() < deadline:
        time.sleep(_POLL)
    return happened


def used(switch: Switch, record: Record) -> bool:
    """Whether a packet may ever have entered the chain, by the counts that the switch has taken."""
    return record.restored or not flows.unused(switch, record.id)


def flush(switch: Switch, found: Bridge, record: Record) -> list[str]:
    """Wait until what had entered the chain has left it.

    Returns the instances that did not answer, and so may still hold packets.
    """
    if not used(switch, record):
        return []
    targets, windows, probed = {}, [], set()
    proofs = cache(partial(probe.proofs, switch))
    for name, function, each in _working(switch, found, record):
        if each.ports[0] != each.ports[1]:
            near, far = (found.ports[port].number for port in each.ports)
            targets[target := probe.Target((near, far), function.questions)] = each.name
            asked = zip(each.ports, function.questions, strict=True)
            # Nobody has declared that it answers for the stand-in, so it must have done so once.
            if all(q and (q != STAND_IN or (port, q) in proofs()) for port, q in asked):
                probed.add(target)
        # A join is not asked: it keeps a packet that a branch has dropped until that times out.
        if window := record.apps.get(window_of(name, each.id)):
            windows.append(window.base)
    answering = probed
    time.sleep(UNPROBED * (len(probed) < len(targets)))
    # Each round moves a packet on by a function, and one that is refused comes back through them.
    for _ in range(2 * len(record.functions)):
        windows = _emptied(switch, found, windows)
        answering = probe.passes(switch, answering, PATIENCE)
    time.sleep(_MARGIN)
    return sorted(targets[each] for each in probed - answering)


def forget_fragments(switch: Switch, found: Bridge, record: Record) -> None:
    """Completed in a new order, they would skip each function that has moved ahead of them."""
    if record.apps and PORT in found.ports:
        with control.connect(switch, port=found.ports[PORT].number) as plugin:
            plugin.forget_fragments(app.base for app in record.apps.values())


def _working(
    switch: Switch, found: Bridge, record: Record
) -> Iterator[tuple[str, FunctionRecord, InstanceRecord]]:
    """What leaves one of several instances is dropped while it is down."""
    several = any(len(each.instances) > 1 for each in record.functions.values())
    states = instances.states(switch, record.name) if several else {}
    for name, function in record.functions.items():
        for each in function.instances:
            down = len(function.instances) > 1 and states.get(each.name, instances.State()).down
            if not down and all(port in found.ports for port in each.ports):
                yield name, function, each


def _emptied(switch: Switch, found: Bridge, windows: Sequence[int]) -> list[int]:
    """Wait for the windows, and return those that are not stuck."""
    if not windows or PORT not in found.ports:
        return []
    with (
        suppress(control.PluginError),
        control.connect(switch, port=found.ports[PORT].number) as plugin,
    ):

        def empty() -> list[int]:
            return [base for base in windows if not _counted(plugin, base, "held", "lag")]

        return list(windows) if _wait(lambda: empty() == windows, PATIENCE) else empty()
    return []
