"""The look-up of shared sets, which a packet gets only on reaching a rule that needs it.

A flow beside the first such rule takes every packet that has not had the look-up, makes it, and
searches again. No earlier rule can match then, as none did before. So the cached flow of a packet
that an earlier rule settles does not depend on the sets.
"""

from collections.abc import Iterator

from nfp_analyzer.cover import masks
from nfp_analyzer.match import Match
from nfp_analyzer.notation import protocol_text, terms
from nfp_analyzer.shared_sets import MAX_SHARED, FieldSet, SharedSets
from sfc_nfp.openflow.pipeline import Register

_FOUND = Register("metadata")
_DONE = 1 << MAX_SHARED
PENDING, BEGIN = _FOUND.has(0, _DONE), _FOUND.set(_DONE)


def forget(shared: SharedSets) -> str:
    """Comes before a search, since the header may have changed."""
    return _FOUND.set(0) if shared.sets else ""


def split(shared: SharedSets, match: Match) -> tuple[Match, str]:
    """The rest of the match, and what it asks of the look-up."""
    rest, value, mask = shared.split(match)
    return rest, _FOUND.has(value | _DONE, mask | _DONE) if mask else ""


def found(number: int) -> str:
    return _FOUND.set(1 << number, 1 << number)


def members(each: FieldSet) -> Iterator[str]:
    family = protocol_text(each.family)
    return (f"{family},{term}" for bits in masks(*each) for term in terms(bits))
