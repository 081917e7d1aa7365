"""What a program needs besides its flows: its record, conntrack zones, meters, apps and loggers.

While an update runs, the database also lists what both programs have. So if the update is killed,
the next one knows not to trust the record, and what to free.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from sfc_nfp.plugin import control
from sfc_nfp.plugin.apps import PORT
from sfc_nfp.switch import bridge, conntrack, drain, logger, meters
from sfc_nfp.switch.bridge import Bridge
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.record import KEY_PREFIX, LEFTOVER_PREFIX, Holdings, Record
from sfc_nfp.switch.update import Update

type _Swap = tuple[Record | None, Record | None]


class Steps(NamedTuple):
    record: Callable[[], object]
    """Before the bundle. Until then a chain that is held has the record of what it still runs."""
    keep: Callable[[], object]
    """After the bundle."""


@contextmanager
def provided(switch: Switch, found: Bridge, updates: Sequence[Update]) -> Iterator[Steps]:
    """All is undone unless the block calls `keep`. If it does, what was replaced is freed."""
    for each in updates:
        logger.check(each.new)
    stored = [u for u in updates if u.changed or (u.old and u.old.source != u.new.source)]
    swaps = [(each.old, each.new) for each in stored]
    had = {u.new.name: _holdings(found, u.old) for u in stored if u.old}
    held = {each.new.name for each in stored if each.needs_hold()}
    at_stake = {new.name: had[new.name] | Holdings.of(new) for old, new in swaps if old}
    with ExitStack() as undo:
        if not found.secure:
            switch.vsctl("set-fail-mode", switch.bridge, "secure")
            undo.callback(switch.vsctl, "del-fail-mode", switch.bridge)
        _store(switch, found, [each for each in swaps if each[1].name not in held], at_stake)
        undone = [(new, old) for old, new in swaps]
        undo.callback(_store, switch, found, undone, {n: found.leftovers.get(n) for n in had})
        undo.callback(
            conntrack.set_limits, switch, found, [z for old, _ in swaps if old for z in old.zones]
        )
        undo.callback(_free, switch, found, [(Holdings.of(new), old) for old, new in swaps])
        conntrack.release(switch, found, {zone for each in updates for zone in _inherited(each)})
        conntrack.set_limits(switch, found, [zone for each in updates for zone in each.new.zones])
        before = {n: meter for old, _ in swaps if old for n, meter in old.meters.items()}
        after = {n: meter for _, new in swaps for n, meter in new.meters.items()}
        undo.callback(meters.set_all, switch, before, after)
        meters.set_all(switch, after, {} if found.leftovers else before)
        if wanted := [app for each in updates for app in each.program.apps.values()]:
            with control.connect(switch, port=found.ports[PORT].number) as plugin:
                plugin.create_all(wanted)
        late = [each for each in swaps if each[1].name in held]
        yield Steps(partial(_store, switch, found, late, {}), undo.pop_all)
    for old, new in swaps:
        if old:
            logger.stop(switch, old, new, found.leftovers.get(old.name))
    _free(switch, found, [(had[new.name], new) for old, new in swaps if old])
    _store(switch, found, [], dict.fromkeys(had))


def remove(switch: Switch, found: Bridge, records: Sequence[Record]) -> None:
    for record in records:
        logger.stop(switch, record, None, found.leftovers.get(record.name))
    _free(switch, found, [(_holdings(found, each), None) for each in records])
    _store(switch, found, [(each, None) for each in records], {e.name: None for e in records})


def _inherited(update: Update) -> frozenset[int]:
    """The new program's zones that a killed update left, perhaps with another function's state."""
    if not (update.old and update.leftovers):
        return frozenset()
    return (update.leftovers.zones - Holdings.of(update.old).zones) & Holdings.of(update.new).zones


def _holdings(found: Bridge, record: Record) -> Holdings:
    return Holdings.of(record) | found.leftovers.get(record.name, Holdings())


def _store(
    switch: Switch, found: Bridge, swaps: Sequence[_Swap], leftovers: Mapping[str, Holdings | None]
) -> None:
    entries = {
        LEFTOVER_PREFIX + name: each.encode() if each else None for name, each in leftovers.items()
    }
    for old, new in swaps:
        entries |= {
            KEY_PREFIX + each.name: new.encode() if new else None for each in (old, new) if each
        }
    before, after = (
        [z for swap in swaps for r in [swap[side]] if r for z in r.zones] for side in (0, 1)
    )
    operations = conntrack.timeout_operations(switch, found, before, after)
    bridge.write(switch, found, entries, operations)
    # A zone's new row has no limit, and some releases pass over its timeouts.
    conntrack.set_limits(switch, found, after if operations else ())


def _free(switch: Switch, found: Bridge, pairs: Iterable[tuple[Holdings, Record | None]]) -> None:
    """What each of the holdings has, and its record does not."""
    zones: set[int] = set()
    bases = set(drain.HOLDS if found.leftovers else ())
    for had, record in pairs:
        kept = Holdings.of(record) if record else Holdings()
        zones |= had.zones - kept.zones
        meters.remove(switch, had.meters - kept.meters)
        bases |= {base for base, _ in had.blocks} - {base for base, _ in kept.blocks}
    conntrack.release(switch, found, zones)
    if bases and PORT in found.ports:
        # A plug-in that is no longer there has no instances either.
        with (
            suppress(control.PluginError),
            control.connect(switch, port=found.ports[PORT].number) as plugin,
        ):
            plugin.destroy(*bases)
