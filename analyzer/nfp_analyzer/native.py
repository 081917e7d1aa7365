"""A function that the switch runs itself, and that therefore has no ports."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import StrEnum

from nfp_analyzer.fields import Direction

DEFAULT_MEMORY_MIB = 256


class Response(StrEnum):
    """A function's `policy`: what becomes of a packet that it detects."""

    ALERT = "alert"
    DISCARD = "discard"
    REDIRECT = "redirect"


@dataclass(frozen=True, slots=True)
class Code:
    """A use of one of the plug-in's modules. dataplane/src/module.h has the terms."""

    module: str
    setup: bytes = b""
    """What its state is made from, up to 16 MiB. The state lasts for as long as this is equal."""
    rule: bytes = b""
    """What may change, or differ within a cluster, while the state stays. Up to 1 MiB."""
    settles: bool = False
    """It calls verdicts final often enough to be worth a connection lookup for each packet."""
    needs: tuple[Code, ...] = ()
    """Modules that prepare packets for it. Each runs once in a pass, and sees both directions."""


@dataclass(frozen=True, slots=True)
class Use:
    """A function's part in one state."""

    code: Code
    cluster: str | None = None
    judges: bool = True
    """If not, its packets only count there."""


@dataclass(frozen=True, slots=True)
class Native:
    summary: str
    uses: tuple[Use, ...] = ()
    response: Response = Response.ALERT
    directions: frozenset[Direction] = frozenset(Direction)
    settings: Hashable = None
    """With any, its kind writes flows of its own from them."""
    recirculations: int = 0
    """The most that those flows need."""
    reassembles: bool = False
    offloaded: bool = False
    """Like `reassembles`, as in `sfc_nfp.kinds.Spec`."""
    memory_mib: int = DEFAULT_MEMORY_MIB
    """The most that each of its states may take."""
    redirect: str | None = None
    """A switch port."""
