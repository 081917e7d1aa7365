"""Frees the cycles that replaced plans leave.

The command line has Python collect seldom, which suits planning. A supervisor would then keep
every old plan's cycles for days.
"""

import gc
import time

_NEW_OBJECTS = 1000
_LEAST_SECONDS = 10.0
_SHARE = 0.01
"""Of the time, at most."""


class Collector:
    def __init__(self) -> None:
        self._next = 0.0

    def poll(self) -> None:
        """Does nothing while the chains stay as they are."""
        start = time.monotonic()
        if start >= self._next and gc.get_count()[0] > _NEW_OBJECTS:
            gc.collect()
            self._next = start + max(_LEAST_SECONDS, (time.monotonic() - start) / _SHARE)
