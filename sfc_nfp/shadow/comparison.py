"""Holds what one function does against the forecasts.

Whatever is found here counts only once the tap has shown that it lost nothing up to then.
"""

from collections.abc import Iterator
from typing import NamedTuple

from nfp_analyzer.fields import Direction
from nfp_analyzer.match import Packet
from nfp_analyzer.plan import Move
from sfc_nfp.shadow import frames
from sfc_nfp.shadow.forecast import Forecast, Forecaster, doubted
from sfc_nfp.shadow.frames import Frame
from sfc_nfp.shadow.pairing import Entry, Inside
from sfc_nfp.shadow.sample import Sample

HOLD_SECONDS = 2
"""A packet that has not left by then counts as dropped."""


class Difference(NamedTuple):
    kind: str
    """What the function did: it `dropped`, `delivered` or `rewrote` the packet."""
    fields: tuple[str, ...] = ()
    left: Packet | None = None


class Outcome(NamedTuple):
    forecast: Forecast
    difference: Difference | None = None


class Comparison:
    """For one unbroken run of the tap."""

    def __init__(self, forecaster: Forecaster, sample: Sample, now: float) -> None:
        forecaster.restart(now)
        self._forecaster, self._sample = forecaster, sample
        self._inside = Inside()
        self._outcomes: list[Outcome] = []

    def entering(self, data: bytes, direction: Direction, now: float, trusted: bool = True) -> None:
        """Not `trusted` while the tap may yet be missing from the other side."""
        if frame := frames.read(data, direction):
            forecast = self._forecaster.entering(frame, now) if trusted else None
            if forecast and forecast.move and not self._stays_in_sample(forecast):
                forecast = None
            self._inside.add(Entry(frame, forecast, now))

    def leaving(self, data: bytes, direction: Direction, now: float) -> None:
        if (left := frames.read(data, direction)) is None:
            return
        entry = self._inside.take(left)
        forecast = entry.forecast if entry else None
        self._forecaster.left(entry.frame if entry else None, forecast, left, now)
        if entry and forecast:
            self._outcomes += _delivered(entry.frame, forecast, left)

    def settle(self, now: float) -> list[Outcome]:
        """Call when every packet that left before `now` has been given."""
        for entry in self._inside.older(now - HOLD_SECONDS):
            if entry.forecast:
                self._outcomes += self._dropped(entry.forecast)
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def _stays_in_sample(self, forecast: Forecast) -> bool:
        field = self._sample.field(forecast.packet)
        leaving = forecast.leaving or forecast.packet
        return field is None or leaving.get(field) == forecast.packet.get(field)

    def _dropped(self, forecast: Forecast) -> Iterator[Outcome]:
        if forecast.move in (None, Move.JOIN) or forecast.leaving is None:
            yield Outcome(forecast)
            return
        # The function may have given it a value with which the tap does not see it.
        hidden = self._sample.field(forecast.packet) in forecast.free | doubted(forecast)
        if forecast.firm and not hidden:
            yield Outcome(forecast, Difference("dropped"))


def _delivered(entered: Frame, forecast: Forecast, left: Frame) -> Iterator[Outcome]:
    if forecast.move is None:
        yield Outcome(forecast)
    elif forecast.leaving is None:
        if forecast.firm:
            yield Outcome(forecast, Difference("delivered", left=left.packet))
    elif not (changed := frames.changes(entered, forecast.leaving, left) - forecast.free):
        yield Outcome(forecast)
    elif changed := changed - doubted(forecast):
        fields = tuple(sorted(map(str, changed)))
        yield Outcome(forecast, Difference("rewrote", fields, left.packet))
