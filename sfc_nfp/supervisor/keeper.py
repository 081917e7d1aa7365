"""Keeps one chain's program in step with its files, its history and its functions' live rules.

Whatever fails leaves the running program as it is. A lease is renewed only while the switch holds
the very rules that were last read.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.plan import Host
from sfc_nfp import chainfile
from sfc_nfp.chain import Chain
from sfc_nfp.supervisor import files
from sfc_nfp.supervisor.events import Events
from sfc_nfp.supervisor.monitor import Watch
from sfc_nfp.supervisor.refresh import Reader, Reading, refuse_shared_files, with_outputs
from sfc_nfp.supervisor.scaler import Charge, Scaler
from sfc_nfp.switch import bridge, lease, logger, rollback
from sfc_nfp.switch.apply import Change, apply
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.history import Cause, History
from sfc_nfp.switch.lock import only_writer

RETRY_SECONDS = 2.0
DRAINING_SECONDS = 5.0
_UNNOTED = False, None
_LONGEST_WAIT = 60.0
"""Waits double up to this, since an update may hold traffic before it is refused."""


@dataclass(frozen=True, slots=True)
class Surroundings:
    switch: Switch
    host: Host
    history: History
    events: Events


@dataclass(frozen=True, slots=True)
class Edition:
    """A chain as it is written, and as it is with its functions' live rules."""

    written: Chain
    live: Chain
    readers: Mapping[str, Reader]
    readings: Mapping[str, Reading]
    """Those that `live` has."""


class _OvertakenError(Exception):
    """An operator has changed the chain since the keeper looked, and is not to be undone."""


class Keeper:
    """Only the holder of `lock` may call its methods. Any thread may set the three requests."""

    def __init__(
        self, chain: Chain, around: Surroundings, wake: Callable[[], None], *, watch: bool
    ) -> None:
        self.name = chain.policy.name
        self.lock = threading.Lock()
        self.called = False
        self.reload_wanted = False
        self.fault: str | None = None
        """What the switch has wrong."""
        self.problems: dict[str, str] = {}
        self.watch: Watch | None = None
        """None until it is applied, and while an operator has deleted it."""
        self.draining: Mapping[str, int] = {}
        self._around, self._wake = around, wake
        self._path = Path(chain.origin.file)
        self._watcher = files.Watcher(chain.files) if watch else None
        self._tried: files.Watcher | None = None
        """Of the files that could be read, but not applied."""
        self._version: int | None = None
        self._seen: tuple[bool, int | None] = _UNNOTED
        self._serial = 0
        self._applied_at = 0.0
        self._retries: dict[str, tuple[float, float]] = {}
        """When each problem is tried again, and after how long a wait."""
        self._leases: dict[str, tuple[float, float]] = {}
        """When each one's rules were read, and when it ends."""
        self._refused: dict[str, bytes] = {}
        self._scalers: dict[str, Scaler] = {}
        self.edition = self._prepare(chain, {})

    def begin(self, change: Change) -> None:
        """Its first edition has been applied."""
        self._adopt(self.edition, change, {})
        self._note(Cause.APPLY, change, "applied" if change.changed else "already in the switch")
        self._renew()

    def recovered(self, change: Change) -> None:
        """Its edition has been applied again, because of its `fault`."""
        text = f"applied again, since {self.fault}"
        self._adopt(self.edition, change, self.edition.readers)
        self._around.events.tell(self.name, "recovery", text)

    def close(self) -> None:
        self._let_go()
        for scaler in self._scalers.values():
            scaler.close()

    def _let_go(self) -> None:
        self.watch = None
        for reader in self.edition.readers.values():
            reader.stop()

    def tend(self) -> None:
        self.called = False
        self._seen = self._standing()
        with suppress(_OvertakenError):
            self._follow()
            if self.fault and self.watch:
                self._repair()
            self._reload()
            if self.watch:
                self._refresh()
                self._renew()
                self._finish_draining()
                with self._reporting("logger"):
                    logger.start(self._around.switch, self.watch.record)
            self._scale()

    def superseded(self) -> bool:
        """An operator has applied, rolled back or deleted the chain since."""
        deleted, version = self._standing()
        return self.watch is not None if deleted else version not in (None, self._version)

    def _standing(self) -> tuple[bool, int | None]:
        """Whether the history has the chain as deleted, and its latest version."""
        latest = self._around.history.latest(self.name)
        if latest is None:
            return _UNNOTED
        return latest.deleted, latest.version.number if latest.version else None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with only_writer(self._around.switch):
            if self._standing() != self._seen:
                raise _OvertakenError
            yield

    def _follow(self) -> None:
        history = self._around.history
        if not (self.watch is None or self.superseded()) or self._waits("follow"):
            return
        latest = history.latest(self.name)
        if latest and latest.deleted and self.watch:
            self._let_go()
            self.problems, self.draining = {}, {}
            self._around.events.tell(self.name, "follow", "it was deleted", noted=True)
        elif latest and latest.version and not latest.deleted:
            with self._reporting("follow"):
                chain = rollback.restore(history, self.name, latest.version.number)
                self._install(self._next(chain))
                self._version = latest.version.number
                text = f"following version {self._version}, from {latest.who}"
                self._around.events.tell(self.name, "follow", text, noted=True)

    def _repair(self) -> None:
        # An operator's version that cannot be followed is still not to be undone.
        if "follow" not in self.problems and not self._waits("repair"):
            with self._reporting("repair"):
                self.recovered(self._program(self.edition))

    def _reload(self) -> None:
        if self._watcher is None:
            return
        asked, self.reload_wanted = self.reload_wanted, False
        if not asked and not self._reload_is_due(self._watcher):
            return
        chain = None
        with self._reporting("reload", longest_wait=RETRY_SECONDS):
            chain = self._load(0 if asked else files.QUIET_SECONDS)
        if chain:
            self._tried = files.Watcher(chain.files)
            with self._reporting("update"):
                edition = self._next(chain)
                with self._writing():
                    change = self._install(edition)
                    self._watcher, self._tried = self._tried, None
                    self._note(Cause.RELOAD, change, "reloaded")

    def _reload_is_due(self, watcher: files.Watcher) -> bool:
        if self._waits("reload"):
            return False
        if self._tried and self._waits("update"):
            return self._tried.changed()
        if watcher.changed():
            return True
        failing = self.problems.keys() & {"reload", "update"}
        if failing and not files.unsettled(watcher.files.contents, files.QUIET_SECONDS):
            self._solved(*failing)
        return False

    def _load(self, quiet: float) -> Chain:
        chain = chainfile.load(self._path)
        path = files.unsettled(chain.files.contents, quiet) or next(
            iter(chain.files.changed()), None
        )
        if path:
            raise InputError("it is still being written", Origin(str(path)))
        if chain.policy.name != self.name:
            raise InputError(f"`run` must be restarted to rename {self.name}", chain.origin)
        return chain

    def _refresh(self) -> None:
        for name, reader in self.edition.readers.items():
            topic, latest, edition = f"refresh of {name}", reader.latest, self.edition
            held = edition.readings.get(name)
            refused = isinstance(latest, Reading) and self._refused.get(name) == latest.essence
            if refused and self._waits(topic):
                continue
            with self._reporting(topic):
                if isinstance(latest, InputError):
                    raise latest.with_traceback(None)
                readings = {**edition.readings, name: latest}
                if held and held.essence == latest.essence:
                    self.edition = Edition(edition.written, edition.live, edition.readers, readings)
                    continue
                self._refused[name] = latest.essence
                live = with_outputs(edition.written, readings)
                with self._writing():
                    change = self._apply(Edition(edition.written, live, edition.readers, readings))
                    del self._refused[name]
                    self._around.history.note(live, change, Cause.REFRESH)
                text = f"{name}: its rules have changed: {_counts(change)}"
                self._around.events.tell(self.name, "refresh", text, noted=True)

    def _renew(self) -> None:
        assert self.watch
        switch, record, events = self._around.switch, self.watch.record, self._around.events
        for name, reading in self.edition.readings.items():
            read_at, ends = self._leases.get(name, (0.0, 0.0))
            max_age = self.edition.readers[name].refresh.max_age
            left = reading.started + max_age - time.monotonic()
            if reading.started > read_at and left > 0 and record.functions[name].leased:
                with self._reporting(f"lease of {name}"):
                    if not record.same_as(bridge.read(switch).records.get(self.name)):
                        continue
                    seconds = max(1, round(left))
                    lease.renew(switch, record, name, seconds)
                    self._leases[name] = reading.started, time.monotonic() + seconds
                    if read_at and not ends:
                        events.tell(self.name, "return", f"{name}: the switch runs its rules again")
            elif ends and time.monotonic() > ends:
                self._leases[name] = read_at, 0.0
                text = f"{name}: its rules are older than {max_age} s, so traffic visits it"
                events.tell(self.name, "fallback", text)

    def _finish_draining(self) -> None:
        due = self.draining and time.monotonic() > self._applied_at + DRAINING_SECONDS
        if due and not self._waits("hand-back"):
            with self._reporting("hand-back"):
                self._apply(self.edition)

    def _scale(self) -> None:
        around, deployments = self._around, self.edition.live.deployments
        scaled = [name for name, each in deployments.items() if each.scale]
        for name in self._scalers.keys() - scaled:
            self._scalers.pop(name).close()
            self._solved(f"scaling of {name}")
        # Applying again would undo an operator's version that cannot be followed.
        for name in scaled if "follow" not in self.problems else ():
            if name not in self._scalers:
                self._scalers[name] = Scaler(around.switch, around.events, self.name, name)
            record = self.watch.record if self.watch else None
            charge = Charge(self.edition.live, record, lambda: self._apply(self.edition).record)
            with self._reporting(f"scaling of {name}"):
                self._scalers[name].tend(charge)

    def _prepare(self, chain: Chain, readers: Mapping[str, Reader]) -> Edition:
        """A function whose command fails has its files' rules, and no lease."""
        refuse_shared_files(chain)
        now = {}
        live, readings = chain, dict[str, Reading]()
        for function in chain.policy.functions:
            if refresh := chain.deployments[name := function.name].refresh:
                folder = Path(function.origin.file).absolute().parent
                old, wanted = readers.get(name), (refresh, function.kind, folder)
                same = old and (old.refresh, old.kind, old.folder) == wanted
                reader = now[name] = old if old and same else Reader(*wanted)
                with self._reporting(f"refresh of {name}"):
                    if isinstance(latest := reader.latest, InputError):
                        raise latest.with_traceback(None)
                    live = with_outputs(chain, {**readings, name: latest})
                    readings[name] = latest
        return Edition(chain, live, now, readings)

    def _next(self, chain: Chain) -> Edition:
        return self._prepare(chain, self._running)

    @property
    def _running(self) -> Mapping[str, Reader]:
        return self.edition.readers if self.watch else {}

    def _install(self, edition: Edition) -> Change:
        before = self._running
        change = self._apply(edition)
        gone = before.keys() - self.edition.readers.keys()
        self._solved(*(f"{what} of {name}" for name in gone for what in ("refresh", "lease")))
        return change

    def _program(self, edition: Edition) -> Change:
        around = self._around
        with self._writing():
            fresh = {edition.live.policy.name: edition.readings}
            return apply(around.switch, edition.live, host=around.host, fresh=fresh)

    def _apply(self, edition: Edition) -> Change:
        change = self._program(edition)
        self._adopt(edition, change, self._running)
        return change

    def _adopt(self, edition: Edition, change: Change, running: Mapping[str, Reader]) -> None:
        for reader in {*running.values()} - {*edition.readers.values()}:
            reader.stop()
        for reader in {*edition.readers.values()} - {*running.values()}:
            reader.start(self._call)
        self._serial += 1
        self.edition, self.watch = edition, Watch(change.record, self._serial)
        self.draining, self.fault, self._leases = change.draining, None, {}
        self._solved("repair", "follow", "hand-back")
        self._applied_at = time.monotonic()
        self._wake()

    def _call(self) -> None:
        self.called = True
        self._wake()

    def _note(self, cause: Cause, change: Change, text: str) -> None:
        entry = self._around.history.note(self.edition.written, change, cause)
        # Without a note, the version that is there must not be taken for an operator's new one.
        entry = entry or self._around.history.latest(self.name)
        self._version = entry.version.number if entry and entry.version else None
        self._around.events.tell(self.name, cause, f"{text}: {_counts(change)}", noted=True)

    def _waits(self, topic: str) -> bool:
        return topic in self.problems and time.monotonic() < self._retries.get(topic, (0, 0))[0]

    def hurry(self) -> None:
        """The switch or its ports have changed, so what has failed may now succeed."""
        self._retries.clear()

    @contextmanager
    def _reporting(self, topic: str, longest_wait: float = _LONGEST_WAIT) -> Iterator[None]:
        """An error ends the block, and is told once. `problems` is replaced, never changed."""
        try:
            yield
        except (InputError, OSError) as error:
            if self.problems.get(topic) != str(error):
                self._around.events.tell(self.name, "error", f"{topic} failed: {error}")
            waited = self._retries.get(topic, (0, 0))[1] if topic in self.problems else 0
            wait = min(max(2 * waited, RETRY_SECONDS), longest_wait)
            self._retries[topic] = time.monotonic() + wait, wait
            self.problems = {**self.problems, topic: str(error)}
        else:
            self._solved(topic)

    def _solved(self, *topics: str) -> None:
        self.problems = {k: v for k, v in self.problems.items() if k not in topics}


def _counts(change: Change) -> str:
    difference = change.difference
    return f"{len(difference.added):,} flows added, {len(difference.removed):,} removed"
