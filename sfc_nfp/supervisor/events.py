"""What befalls chains. Each event is logged, counted, and noted in the chain's history."""

import logging
import threading
from collections import Counter
from collections.abc import Callable

from sfc_nfp.switch.history import History

LOG = logging.getLogger("sfc_nfp.supervisor")
_ORDINARY = ("apply", "reload", "refresh", "return", "recovery", "follow", "scale")


class Events:
    def __init__(self, history: History) -> None:
        self.history = history
        self.listeners: list[Callable[[str, str, str], None]] = []
        """Each is given the chain, the kind and the text, and must not wait."""
        self._lock = threading.Lock()
        self._counts: Counter[tuple[str, str]] = Counter()

    def tell(self, chain: str, kind: str, text: str, *, noted: bool = False) -> None:
        """`noted`: the history has an entry for it already."""
        LOG.log(logging.INFO if kind in _ORDINARY else logging.WARNING, "%s: %s", chain, text)
        with self._lock:
            self._counts[chain, kind] += 1
        for listener in self.listeners:
            listener(chain, kind, text)
        if not noted:
            self.history.event(chain, kind, text)

    def counts(self) -> dict[tuple[str, str], int]:
        """By chain and kind."""
        with self._lock:
            return dict(self._counts)
