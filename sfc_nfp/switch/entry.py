"""One entry of a chain's history. Each holds the state after it, so a note reads only the last."""

import json
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from nfp_analyzer.errors import InputError

FORMAT = 1


class HistoryError(InputError):
    """The history lacks what was asked for, or cannot be read."""


class Cause(StrEnum):
    """Any other word is an event of the supervisor's."""

    APPLY = "apply"
    RELOAD = "reload"
    REFRESH = "refresh"
    ROLLBACK = "rollback"
    DELETE = "delete"


@dataclass(frozen=True, slots=True)
class FunctionEntry:
    name: str
    role: str
    """One that describes it without its rules."""
    moves: tuple[str, ...]
    rules: str | None
    """A digest of its rule files."""
    doubted: bool
    """The plan ignores those files, since the real function may run others."""


@dataclass(frozen=True, slots=True)
class Version:
    number: int
    previous: int | None
    """Where a rollback from it goes."""
    manifest: str
    """The digest of the saved file that lists the others."""
    content: str
    """A digest of all its files."""
    source: str
    """As the switch's record of the chain has it."""


@dataclass(frozen=True, slots=True)
class Entry:
    serial: int
    time: str
    who: str
    cause: str
    changes: tuple[str, ...] = ()
    functions: tuple[FunctionEntry, ...] = ()
    version: Version | None = None
    """The newest, even once the chain is deleted."""
    new: bool = False
    """This entry made `version`."""
    deleted: bool = False

    def encode(self) -> bytes:
        return json.dumps({"format": FORMAT, **_fields(self)}, default=_fields).encode()


def _fields(value: Entry | Version | FunctionEntry) -> dict[str, object]:
    return {name: getattr(value, name) for name in value.__slots__}


def _version(stored: dict[str, Any]) -> Version:
    previous = None if stored["previous"] is None else int(stored["previous"])
    digests = (str(stored[key]) for key in ("manifest", "content", "source"))
    return Version(int(stored["number"]), previous, *digests)


def _function(stored: dict[str, Any]) -> FunctionEntry:
    rules = None if stored["rules"] is None else str(stored["rules"])
    moves = tuple(map(str, stored["moves"]))
    return FunctionEntry(str(stored["name"]), str(stored["role"]), moves, rules, stored["doubted"])


def decode(line: bytes) -> Entry | None:
    """None for a line that a crash has torn, or that is damaged."""
    try:
        stored = json.loads(line)
        if stored["format"] > FORMAT:
            raise HistoryError("the history was written by a newer sfc-nfp")
        return Entry(
            int(stored["serial"]),
            str(stored["time"]),
            str(stored["who"]),
            str(stored["cause"]),
            tuple(map(str, stored["changes"])),
            tuple(map(_function, stored["functions"])),
            _version(stored["version"]) if stored["version"] else None,
            stored["new"],
            stored["deleted"],
        )
    except ValueError, KeyError, TypeError:
        return None
