"""Writes the alerts of the functions inside the switch to the log."""

import time
from collections.abc import Sequence
from contextlib import suppress

from sfc_nfp.plugin import control, functions
from sfc_nfp.supervisor.events import Events
from sfc_nfp.switch import natives
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.record import Record

_SECONDS = 1.0
"""A function keeps more alerts than it may raise in this time."""
_SHARE = 0.1
"""Of the time, at most, on a bridge with many such functions."""


class AlertLog:
    def __init__(self, switch: Switch, events: Events) -> None:
        self._switch, self._events = switch, events
        self._due = 0.0
        self._since = time.time_ns()
        self._logged: dict[tuple[str, str], int] = {}
        """The time of each function's latest. Numbers start again when the function does."""

    def poll(self, records: Sequence[Record]) -> None:
        """What cannot be read now is read at the next call."""
        start = time.monotonic()
        if start < self._due or not any(map(natives.passes_of, records)):
            return
        with suppress(control.PluginError), control.connect(self._switch, _SECONDS) as plugin:
            found = natives.running(plugin, records)
            self._logged = {key: self._logged.get(key, self._since) for key in found}
            for key, steps in found.items():
                self._log(plugin, key, next(each for each in steps if each.primary))
        self._due = start + max(_SECONDS, (time.monotonic() - start) / _SHARE)

    def _log(self, plugin: control.Control, key: tuple[str, str], step: functions.Running) -> None:
        for alert in functions.recent_alerts(plugin, step):
            if alert.time_ns > self._logged[key]:
                self._events.tell(key[0], "alert", f"alert from {alert}", noted=True)
                self._logged[key] = alert.time_ns
