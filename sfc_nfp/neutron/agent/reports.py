"""Tells the server how the chains stand."""

import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from sfc_nfp.neutron import rpc
from sfc_nfp.neutron.description import Report
from sfc_nfp.shadow import process as shadow
from sfc_nfp.switch import bridge, status
from sfc_nfp.switch.client import Switch

_COUNT_SECONDS = 10
_QUIET_SECONDS = 1
_ALERTS = 20
_OPERATORS = ("cause", "pid", "no_clock")
"""Of what a shadow's watcher says, these are about the host."""


class Reports:
    def __init__(self, server: rpc.Server, switch: Switch, changing: threading.Lock) -> None:
        """Counting makes the switch revalidate, which must not meet a change's purge."""
        self._server, self._switch, self._changing = server, switch, changing
        self._states: Mapping[str, Report] = {}
        self._names: Mapping[str, str] = {}
        self._sent: Mapping[str, Report] = {}
        self._changed = threading.Event()
        self._count_at = self._overdue_at = 0.0

    def publish(self, states: Mapping[str, Report], names: Mapping[str, str]) -> None:
        """From any thread. Both are by chain id, and `names` are those in the switch."""
        if states != self._states:
            self._states, self._names = states, names
            self._changed.set()

    def step(self) -> None:
        """A change goes out at once. Counters take longer to read, and wait for a quiet moment."""
        self._changed.wait(_QUIET_SECONDS)
        self._changed.clear()
        states, now = self._states, time.monotonic()
        if changed := [each for i, each in states.items() if each != self._sent.get(i)]:
            self._server.report(changed)
            self._count_at = min(now + _QUIET_SECONDS, self._overdue_at or now + _QUIET_SECONDS)
        self._sent = states
        if states and now >= self._count_at:
            self._server.report([*self._counted(states)])
            self._count_at = self._overdue_at = time.monotonic() + _COUNT_SECONDS

    def _counted(self, states: Mapping[str, Report]) -> Iterator[Report]:
        anchored = any(each.plan for each in states.values())
        with self._changing:
            counted = {c["name"]: c for c in status.status(self._switch)} if anchored else {}
        records = bridge.read(self._switch).records if anchored else {}
        for identity, report in states.items():
            name = self._names.get(identity, "")
            if not (report.plan and name in counted and name in records):
                yield report
                continue
            listed = counted[name]["functions"]
            functions = {e["name"]: e["packets"] | e.get("counters", {}) for e in listed}
            counters = {"entered": counted[name]["entered"], "functions": functions}
            if trial := shadow.report(self._switch, records[name]):
                counters["shadow"] = {k: each for k, each in trial.items() if k not in _OPERATORS}
            alerts = [{"function": e["name"], **a} for e in listed for a in e.get("alerts", ())]
            latest = sorted(alerts, key=lambda alert: alert["time"])[-_ALERTS:]
            yield replace(report, counters=counters, alerts=latest)
