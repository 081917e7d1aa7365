"""Applies chains to one bridge, and keeps them right.

    with Supervisor(switch, settings) as supervisor:
        supervisor.add([chain])
        supervisor.wait()

One thread compares the switch with what was applied, a few workers tend the chains, and a process
of its own probes the functions. When it ends, however that happens, the programs stay.
"""

import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any, Self

from nfp_analyzer.errors import InputError
from sfc_nfp.chain import Chain
from sfc_nfp.settings import Settings
from sfc_nfp.shadow import process as shadow
from sfc_nfp.supervisor.alerts import AlertLog
from sfc_nfp.supervisor.events import LOG, Events
from sfc_nfp.supervisor.garbage import Collector
from sfc_nfp.supervisor.keeper import RETRY_SECONDS, Keeper, Surroundings
from sfc_nfp.supervisor.monitor import Link, Notice, Verdicts
from sfc_nfp.supervisor.presence import Presence
from sfc_nfp.supervisor.watchman import Watchman
from sfc_nfp.switch import bridge, status
from sfc_nfp.switch.apply import Change, apply_all
from sfc_nfp.switch.bridge import Bridge
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.history import History
from sfc_nfp.switch.lock import no_writer, only_writer

_WORKERS = 4
_TICK = 0.25
_CHAINS_A_SECOND = 200
_SURVEY_SECONDS = 1.0
_SURVEY_SHARE = 0.1
"""Of the time, at most, on a bridge with many chains."""
_UNWATCHED = "its shadow's watcher had ended"
_OTHER_WRITER = "another writer had changed it"


class Supervisor:
    """Use as a context manager. Its methods may be called from any thread."""

    def __init__(self, switch: Switch, settings: Settings) -> None:
        self.switch = switch
        self.connected = False
        self.verdicts: Verdicts = ()
        self._settings = settings
        history = History(switch, settings.state_path, who="supervisor", warn=LOG.warning)
        self.events = Events(history)
        self._alerts = AlertLog(switch, self.events)
        self._around = Surroundings(switch, settings.host(), history, self.events)
        self._keepers: Mapping[str, Keeper] = {}
        self._changing = threading.Lock()
        self._wake, self._stopped = threading.Event(), threading.Event()
        self._failure: BaseException | None = None
        self._survey_at = self._tick_at = self._watchman_at = 0.0
        self._link_changed = False
        self._overwritten: dict[str, float] = {}

    def __enter__(self) -> Self:
        self.switch.require()
        with ExitStack() as stack:
            self._presence = Presence(self.switch)
            stack.callback(self._presence.close)
            stack.callback(self._close_keepers)
            self._watchman = Watchman(self.switch, self._settings, self._hear)
            stack.callback(lambda: self._watchman.close())
            self._workers = ThreadPoolExecutor(_WORKERS, "keeper")
            stack.callback(self._workers.shutdown)
            thread = threading.Thread(target=self._run, name="supervisor")
            thread.start()
            stack.callback(thread.join)
            stack.callback(self.stop)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def add(
        self, chains: Sequence[Chain], *, watch: bool = True, force: bool = False
    ) -> list[Change]:
        """Apply all the chains or none, in the place of any with the same names.

        With `watch`, each is loaded again when one of its files changes. `force` is `apply`'s.
        """
        new = [Keeper(chain, self._around, self._wake.set, watch=watch) for chain in chains]
        with self._changing, ExitStack() as stack:
            old = [self._keepers[name] for name in {k.name for k in new} & self._keepers.keys()]
            for keeper in old:
                stack.enter_context(keeper.lock)
            stack.enter_context(only_writer(self.switch))
            changes = self._apply(new, force)
            for keeper in old:
                keeper.close()
            for keeper, change in zip(new, changes, strict=True):
                keeper.begin(change)
            self._keepers = {**self._keepers, **{keeper.name: keeper for keeper in new}}
        self._wake.set()
        return changes

    def remove(self, name: str) -> None:
        """Stop supervising a chain. Its program stays."""
        with self._changing, self._keepers[name].lock:
            self._keepers[name].close()
            self._keepers = {each: k for each, k in self._keepers.items() if each != name}
        self._wake.set()

    def reload(self) -> None:
        """Load every watched chain again, soon. A signal handler may call it."""
        for keeper in self._keepers.values():
            keeper.reload_wanted = True

    def stop(self) -> None:
        self._stopped.set()
        self._wake.set()

    def wait(self) -> None:
        """Until `stop`. Raises whatever has ended it otherwise."""
        # A signal that lands on another thread is handled only once this one wakes.
        while not self._stopped.wait(_TICK):
            pass
        if self._failure:
            raise self._failure

    def report(self) -> dict[str, Any]:
        """For each chain, what cannot be read from the switch."""
        chains: dict[str, Any] = {
            name: {"problems": keeper.problems, "draining": keeper.draining, "checks": {}}
            for name, keeper in self._keepers.items()
            if keeper.watch
        }
        for verdict in self.verdicts:
            if verdict.chain in chains:
                check = "probe" if verdict.probed else "link"
                chains[verdict.chain]["checks"][verdict.instance] = check
        return chains

    def _close_keepers(self) -> None:
        for keeper in self._keepers.values():
            keeper.close()

    def _apply(self, keepers: Sequence[Keeper], force: bool = False) -> list[Change]:
        chains = [keeper.edition.live for keeper in keepers]
        fresh = {keeper.name: [*keeper.edition.readings] for keeper in keepers}
        return apply_all(self.switch, chains, host=self._around.host, force=force, fresh=fresh)

    def _hear(self, message: Link | Notice | Verdicts) -> None:
        if isinstance(message, Link):
            if self.connected and not message.connected:
                LOG.warning("the switch has gone; waiting for it")
            self.connected, self._link_changed = message.connected, True
        elif isinstance(message, Notice):
            self.events.tell(*message)
        else:
            self.verdicts = message
        self._wake.set()

    def _run(self) -> None:
        collector = Collector()
        try:
            while not self._stopped.is_set():
                self._wake.clear()
                self._step()
                if not self._wake.wait(_TICK):
                    collector.poll()
        except BaseException as error:
            self._failure = error
            self.stop()

    def _step(self) -> None:
        now, keepers = time.monotonic(), [*self._keepers.values()]
        if not self._watchman.alive and now > self._watchman_at:
            LOG.warning("the health monitor has ended; starting another")
            self._watchman.close()
            self._watchman = Watchman(self.switch, self._settings, self._hear)
            self._watchman_at = now + RETRY_SECONDS
        self._watchman.watch({each.name: watch for each in keepers if (watch := each.watch)})
        if self.connected:
            if self._link_changed or now > self._survey_at:
                self._survey(keepers)
            ticks = now >= self._tick_at
            if ticks:
                self._tick_at = now + max(_TICK, len(keepers) / _CHAINS_A_SECOND)
            for keeper in keepers:
                due = ticks or keeper.called or keeper.reload_wanted
                if due and keeper.lock.acquire(blocking=False):
                    self._workers.submit(self._tend, keeper)
            self._alerts.poll([watch.record for each in keepers if (watch := each.watch)])
        self._presence.publish(self.report())

    def _tend(self, keeper: Keeper) -> None:
        try:
            if self._keepers.get(keeper.name) is keeper and not self._stopped.is_set():
                keeper.tend()
        except Exception:
            # One chain's rules must not cost the others their supervisor.
            LOG.exception("%s: unexpected failure", keeper.name)
            self._stopped.wait(RETRY_SECONDS)
        finally:
            keeper.lock.release()
        if keeper.called:
            self._wake.set()

    def _survey(self, keepers: Sequence[Keeper]) -> None:
        """What cannot be surveyed now is tried again at the next step."""
        start, hurry, self._link_changed = time.monotonic(), self._link_changed, False
        with ExitStack() as stack, suppress(InputError, OSError):
            idle = [each for each in keepers if each.lock.acquire(blocking=False)]
            for keeper in idle:
                stack.callback(keeper.lock.release)
                if hurry:
                    keeper.hurry()
            found, programmed = _snapshot(self.switch)
            took = time.monotonic() - start
            self._survey_at = start + max(_SURVEY_SECONDS, min(took / _SURVEY_SHARE, 10))
            for keeper in idle:
                keeper.fault = self._fault(keeper, found, programmed)
                keeper.called |= keeper.fault is not None
            lost = [k for k in idle if hurry and k.fault == status.LOST and not k.superseded()]
            if len(lost) > 1:
                for keeper, change in zip(lost, self._apply(lost), strict=True):
                    keeper.recovered(change)
            if not hurry or len(idle) == len(keepers):
                return
        self._survey_at = min(self._survey_at, start)

    def _fault(self, keeper: Keeper, found: Bridge, programmed: set[int]) -> str | None:
        name, now = keeper.name, time.monotonic()
        record = keeper.watch.record if keeper.watch else None
        if record is None or (
            record.same_as(found.records.get(name)) and name not in found.leftovers
        ):
            self._overwritten.pop(name, None)
            if record is None:
                return None
            unwatched = keeper.edition.live.policy.shadow and shadow.stopped(self.switch, record)
            return status.fault(found, record, programmed) or (_UNWATCHED if unwatched else None)
        # The keeper follows an operator's change only at its next turn.
        waited = now - self._overwritten.setdefault(name, now)
        return _OTHER_WRITER if waited > _SURVEY_SECONDS else None


def _snapshot(switch: Switch) -> tuple[Bridge, set[int]]:
    """Raises BlockingIOError during any writer's update, whose steps would look like faults."""
    with no_writer(switch):
        return bridge.read(switch), status.programmed(switch)
