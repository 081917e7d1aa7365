"""Tells OpenDaylight how a bridge's chains stand. A state never waits for a plan or a count."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from nfp_analyzer.errors import InputError
from nfp_analyzer.plan import Host
from sfc_nfp.chain import Chain
from sfc_nfp.odl import answers
from sfc_nfp.odl.model import Data
from sfc_nfp.odl.restconf import Refused
from sfc_nfp.remote import confine
from sfc_nfp.supervisor.events import LOG
from sfc_nfp.supervisor.supervisor import Supervisor
from sfc_nfp.switch import bridge, status
from sfc_nfp.switch.client import Switch

_TICK = 0.25
_QUIET_SECONDS = 0.5
"""After a change, since another may follow."""
_COUNT_SECONDS, _COUNT_SHARE = 2.0, 0.1
_MOST_EVENTS = 1000
"""Kept while OpenDaylight is away. The oldest go first."""
_BATCH_CHARACTERS = 1 << 15
"""Short chains are planned together, since starting a process takes longer than each does."""

_Asked = tuple[str, Host]


@dataclass(frozen=True, slots=True, eq=False)
class Outcome:
    """Of the last attempt at one chain."""

    digest: str = ""
    """Of the configuration that was tried. Empty if none has been in this session."""
    text: str = ""
    """This and the next two are of the last one that was applied."""
    chain: Chain | None = None
    host: Host | None = None
    error: str = ""


@dataclass(frozen=True, slots=True)
class _Count:
    outcome: Outcome
    counters: Data
    fault: str | None
    displaced: bool


class Reporter:
    """`send`, `count` and `explain` are each one step, for a thread of their own to repeat."""

    def __init__(
        self,
        name: str,
        switch: Switch,
        supervisor: Supervisor,
        call: Callable[[str, Mapping[str, Any]], object],
        changing: threading.Lock,
    ) -> None:
        """Counting makes the switch revalidate, so it waits while `changing` is held."""
        self._switch, self._supervisor, self._call = switch, supervisor, call
        self._name, self._changing = name, changing
        self._published: tuple[str, Mapping[str, Outcome]] = "", {}
        self._sent: tuple[str, Mapping[str, Data]] = "", {}
        self._changed_at = self._count_at = 0.0
        self._counts: Mapping[str, _Count] = {}
        self._plans: Mapping[str, tuple[_Asked, Data]] = {}
        self._events: deque[Data] = deque(maxlen=_MOST_EVENTS)
        self._wake = threading.Event()
        supervisor.events.listeners.append(self._hear)

    def publish(self, session: str, outcomes: Mapping[str, Outcome]) -> None:
        if (session, outcomes) != self._published:
            self._published, self._changed_at = (session, dict(outcomes)), time.monotonic()
            self._wake.set()

    def displaced(self, outcome: Outcome) -> bool:
        """Someone at the switch has since applied another version, or deleted it."""
        count = self._counts.get(outcome.chain.policy.name) if outcome.chain else None
        return bool(count and count.outcome is outcome and count.displaced)

    def send(self) -> None:
        self._wake.wait(_TICK)
        self._wake.clear()
        session, outcomes = self._published
        now = {name: self._report(name, outcome) for name, outcome in outcomes.items()}
        if not session or ((session, now) == self._sent and not self._events):
            return
        sent = self._sent[1] if self._sent[0] == session else {}
        changed = [each for name, each in now.items() if each != sent.get(name)]
        events = [self._events.popleft() for _ in range(len(self._events))]
        report = {"session": session, "present": [*now]}
        # A report with no answer may have been taken, so the next one says everything.
        self._sent = "", {}
        try:
            self._call("report", report | {"chains": changed, "events": events})
        except Refused as error:
            LOG.warning("OpenDaylight gets only the states, since it refused more: %s", error)
            states = [answers.only(each, "name", "digest", "state", "reason") for each in changed]
            self._call("report", report | {"chains": states})
        except InputError:
            self._events.extendleft(reversed(events[len(self._events) - _MOST_EVENTS :]))
            raise
        self._sent = session, now

    def count(self) -> None:
        time.sleep(_TICK)
        start = time.monotonic()
        if start < self._count_at or (self._is_busy() and start < self._count_at + _COUNT_SECONDS):
            return
        with self._changing:
            outcomes = self._published[1]
            found = {each["name"]: each for each in status.status(self._switch)} if outcomes else {}
            records = bridge.read(self._switch).records
        self._counts = {
            name: _Count(
                outcome,
                _counters(found[name]) if name in found else {},
                found[name]["fault"] if name in found else status.LOST,
                name not in records or records[name].source != outcome.chain.digest,
            )
            for name, outcome in outcomes.items()
            if outcome.chain
        }
        self._count_at = start + max(_COUNT_SECONDS, (time.monotonic() - start) / _COUNT_SHARE)
        self._wake.set()

    def explain(self) -> None:
        """Findings take long to search for, so a process of its own plans the chains again."""
        outcomes = self._published[1]
        plans = {name: each for name, each in self._plans.items() if name in outcomes}
        due, room = dict[str, _Asked](), _BATCH_CHARACTERS
        for name, outcome in outcomes.items() if not self._is_busy() else ():
            asked = outcome.host and (outcome.text, outcome.host)
            if asked and (name not in plans or plans[name][0] != asked):
                due[name] = asked
                room -= len(outcome.text)
                if room < 0:
                    break
        found = _plans(due, self._name) if due else []
        self._plans = plans | {name: (due[name], e) for name, e in zip(due, found, strict=True)}
        if due:
            self._wake.set()
        else:
            time.sleep(_TICK)

    def _is_busy(self) -> bool:
        return self._changing.locked() or time.monotonic() < self._changed_at + _QUIET_SECONDS

    def _hear(self, chain: str, kind: str, text: str) -> None:
        self._events.append({"chain": chain, "kind": kind, "text": text})
        if kind != "apply":
            self._wake.set()

    def _report(self, name: str, outcome: Outcome) -> Data:
        report: Data = {"name": name, "digest": outcome.digest}
        count, (asked, plan) = self._counts.get(name), self._plans.get(name, (None, {}))
        count = count if count and count.outcome is outcome else None
        if asked == (outcome.text, outcome.host):
            report |= plan
        if count:
            report["counters"] = count.counters
        if outcome.error:
            return report | {"state": "ERROR", "reason": outcome.error}
        if not self._supervisor.connected:
            return report | {"state": "PENDING", "reason": "its supervisor waits for the switch"}
        if count and (count.fault or count.displaced):
            reason = count.fault or "it was changed at the switch"
            return report | {"state": "ERROR", "reason": reason}
        down = [
            f"instance {each.instance} of {each.function} is down{', and bypassed' * each.bypassed}"
            for each in self._supervisor.verdicts
            if each.chain == name and each.down
        ]
        state = {"state": "DEGRADED", "reason": "; ".join(down)} if down else {"state": "ACTIVE"}
        return report | state


def _plans(due: Mapping[str, _Asked], switch: str) -> list[Data]:
    asked = [*due.values()]
    try:
        return confine.call(
            answers.plans, asked, switch, seconds=answers.SECONDS, memory=answers.MEMORY_MIB
        )
    except InputError as error:
        if len(due) > 1:
            return [each for name in due for each in _plans({name: due[name]}, switch)]
        LOG.warning("%s: its plan cannot be shown: %s", *due, error)
        return [{}]


def _counters(chain: Mapping[str, Any]) -> Data:
    functions = [
        answers.only(each, "name", "moves")
        | {
            "packets": answers.pairs(each["packets"]),
            "instances": [answers.only(one, "name", "state") for one in each["instances"]],
        }
        for each in chain["functions"]
    ]
    inside = {each["name"]: each["counters"] for each in chain["functions"] if "counters" in each}
    apps = [{"name": n, "counters": answers.pairs(c)} for n, c in (chain["apps"] | inside).items()]
    totals = {"flows": chain["flows"], "entered": str(chain["entered"])}
    return totals | {"functions": functions, "apps": apps}
