"""Finds the packet that entered a function for each one that leaves it.

Nothing marks a packet, and two may look alike. So one that leaves is first taken for a packet that
was to leave just so, next for one that the function may treat as it likes, and only then for one
that it has treated wrongly.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import islice

from nfp_analyzer.fields import Field
from nfp_analyzer.match import Packet
from nfp_analyzer.plan import Move
from sfc_nfp.shadow.connections import key
from sfc_nfp.shadow.forecast import Forecast
from sfc_nfp.shadow.frames import Frame

_RIVALS = 64


@dataclass(eq=False, slots=True)
class Entry:
    frame: Frame
    forecast: Forecast | None
    time: float


class Inside:
    """The packets that have entered and not left."""

    def __init__(self) -> None:
        self._entries: dict[Entry, list[Hashable]] = {}
        self._index: dict[Hashable, dict[Entry, None]] = {}

    def add(self, entry: Entry) -> None:
        frame, forecast = entry.frame, entry.forecast
        leaving = forecast and forecast.leaving
        exact, any_port, unbound, *loose = _clues(frame, leaving or frame.packet)
        if (
            forecast is None
            or forecast.move is None
            or (forecast.move is Move.JOIN and forecast.free)
        ):
            clues = [exact, unbound]
        elif leaving:
            clues = [exact, any_port] if forecast.free else [exact]
        else:
            clues = []
        self._entries[entry] = clues + loose
        for clue in clues + loose:
            self._index.setdefault(clue, {})[entry] = None

    def take(self, left: Frame) -> Entry | None:
        found = (self._index.get(clue) for clue in _clues(left, left.packet))
        alike = list(islice(next(filter(None, found), ()), _RIVALS))
        if len({key(each.frame.packet) for each in alike}) > 1:
            # It may be of either connection.
            for each in alike:
                each.forecast = None
        if not alike:
            return None
        self._remove(alike[0])
        return alike[0]

    def older(self, time: float) -> Iterator[Entry]:
        """Takes those that entered before then."""
        while (entry := next(iter(self._entries), None)) and entry.time < time:
            self._remove(entry)
            yield entry

    def _remove(self, entry: Entry) -> None:
        for clue in self._entries.pop(entry):
            del self._index[clue][entry]
            if not self._index[clue]:
                del self._index[clue]


def _clues(frame: Frame, header: Packet) -> list[Hashable]:
    """The surest first."""
    same = frame.content, frame.ident
    rest = tuple(map(header.get, (Field.NW_TTL, Field.NW_TOS, Field.TCP_FLAGS, Field.ICMP_TYPE)))
    clues = [
        (same, rest, key(header)),
        (same, rest, key({**header, Field.TP_SRC: 0})),
        same,
        (same, key(frame.packet)),
        same,
        (key(frame.packet), frame.ident, frame.sequence),
        (key(frame.packet), frame.content),
    ]
    return list(enumerate(clues))
