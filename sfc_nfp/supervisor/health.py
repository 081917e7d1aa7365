"""Whether one instance is up, from rounds of probes.

Silence counts only against a side that has answered before, in a round in which the switch could
have carried the answer and the instance sent nothing else. Time plays no part, so a stall of the
supervisor is at most one round.
"""

from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Round:
    """What was seen of an instance. The sets hold sides: 0 for its ingress, 1 for its egress."""

    link: bool = True
    answered: Set[int] = frozenset()
    emitting: Set[int] = frozenset()
    """Those whose traffic still comes out."""
    carried: bool = True
    """The switch was forwarding, and had the flows that catch an answer."""


@dataclass(slots=True)
class Health:
    limit: int
    """How many rounds in a row take it down, or bring it back."""
    down: bool = False
    proven: set[int] = field(default_factory=set)
    """The sides that have ever answered. With none, its link alone decides."""
    cause: str = ""
    _misses: Counter[int] = field(default_factory=Counter)
    _good: int = 0

    def suspect(self, answered: Set[int]) -> bool:
        """Whether the rest of a `Round` is worth finding out."""
        return not self.down and not self.proven <= answered

    def observe(self, seen: Round) -> None:
        self.proven |= seen.answered
        silent = self.proven - seen.answered
        self._good = self._good + 1 if seen.link and not silent else 0
        for side in self.proven:
            missed = side in silent and side not in seen.emitting
            self._misses[side] = self._misses[side] + seen.carried if missed else 0
        if self.down:
            self.down = self._good < self.limit
        elif not seen.link:
            self.down, self.cause = True, "it has lost a link"
        elif max(self._misses.values(), default=0) >= self.limit:
            self.down, self.cause = True, f"it has missed {self.limit} probes"
