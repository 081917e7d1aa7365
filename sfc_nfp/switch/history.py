"""Who changed each chain of a bridge, when, and to which files.

A note comes after the change that it tells of, and never raises: a full disk must not stand
between an operator and a firewall.
"""

import os
import pwd
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from pathlib import Path

from nfp_analyzer.behaviour import Opaque, Translate
from nfp_analyzer.errors import InputError
from nfp_analyzer.function import Function
from nfp_analyzer.source import Files
from sfc_nfp.chain import Chain
from sfc_nfp.switch.apply import Change
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.entry import Cause, Entry, FunctionEntry, HistoryError, Version
from sfc_nfp.switch.journal import Journal

__all__ = ["SHORT_DIGEST", "Cause", "History", "role_without_rules"]

SHORT_DIGEST = 8
_MOST_SYNCED = 8
_MOST_CHANGES = 24
_LONGEST_DETAIL = 500


class History:
    def __init__(
        self,
        switch: Switch,
        state_path: Path,
        *,
        who: str | None = None,
        warn: Callable[[str], object] = lambda _: None,
    ) -> None:
        self.switch = switch
        self._state_path = state_path
        self._who = who or _user()
        self._warn = warn
        self._failing = False

    def journal(self, name: str, *, sync: bool = True) -> Journal:
        if not re.fullmatch(r"\w[\w.-]{0,254}", name, re.ASCII):
            raise HistoryError(f"{name!r} is not a chain's name")
        return Journal(self._folder / name, sync)

    def entries(self, name: str) -> list[Entry]:
        """Oldest first."""
        if entries := self.journal(name).entries():
            return entries
        raise HistoryError(
            f"{self._state_path} holds no history of chain {name} on bridge {self.switch.bridge}"
        )

    def made(self, name: str, number: int) -> Entry:
        """The entry that made a version."""
        found = {e.version.number: e for e in self.entries(name) if e.new and e.version}
        if number not in found:
            raise HistoryError(
                f"the history of chain {name} has no version {number}; see `sfc-nfp history {name}`"
            )
        return found[number]

    def latest(self, name: str) -> Entry | None:
        """None too if the history cannot be read."""
        with suppress(OSError, InputError):
            return self.journal(name).latest()
        return None

    def note(
        self, chain: Chain, change: Change, cause: Cause, *, restored: Version | None = None
    ) -> Entry | None:
        """The entry that is now the latest, which is an old one if nothing has changed."""
        return self._note(chain, change, cause, restored, sync=cause is not Cause.REFRESH)

    def note_all(self, applied: Iterable[tuple[Chain, Change]], cause: Cause) -> None:
        pairs = list(applied)
        for chain, change in pairs:
            self._note(chain, change, cause, None, sync=len(pairs) <= _MOST_SYNCED)

    def event(self, name: str, cause: str, detail: str) -> Entry | None:
        """Something that befell the chain, such as a failover, and that makes no version."""
        changes = (detail[:_LONGEST_DETAIL],)
        return self._append(name, cause, lambda _, entry: replace(entry, changes=changes))

    def deleted(self, name: str) -> Entry | None:
        return self._append(name, Cause.DELETE, lambda _, entry: replace(entry, deleted=True))

    @cached_property
    def _folder(self) -> Path:
        where = [["name", "==", self.switch.bridge]]
        [found] = self.switch.transact(
            {"op": "select", "table": "Bridge", "where": where, "columns": ["_uuid"]}
        )
        if not found["rows"]:
            raise HistoryError(f"the switch has no bridge {self.switch.bridge}")
        return self._state_path / "history" / str(found["rows"][0]["_uuid"][1])

    def _note(
        self, chain: Chain, change: Change, cause: Cause, restored: Version | None, *, sync: bool
    ) -> Entry | None:
        def fill(journal: Journal, entry: Entry) -> Entry | None:
            return _applied(journal, entry, chain, change, restored)

        return self._append(chain.policy.name, cause, fill, sync=sync)

    def _append(
        self,
        name: str,
        cause: str,
        fill: Callable[[Journal, Entry], Entry | None],
        *,
        sync: bool = True,
    ) -> Entry | None:
        """`fill` gets an entry that still has the state of the one before."""
        try:
            journal = self.journal(name, sync=sync)
            with journal.writing():
                last = journal.latest()
                now = datetime.now(UTC).isoformat(timespec="milliseconds")
                entry = Entry(1, now, self._who, cause)
                if last:
                    state = last.functions, last.version, False, last.deleted
                    entry = Entry(last.serial + 1, now, self._who, cause, (), *state)
                if filled := fill(journal, entry):
                    journal.append(filled)
        except (OSError, InputError) as error:
            if not self._failing:
                why = getattr(error, "strerror", None) or error
                self._warn(f"cannot keep the history of chain {name} in {self._state_path}: {why}")
            self._failing = True
            return None
        self._failing = False
        return filled or last


def role_without_rules(function: Function) -> str:
    """Only its rules say which addresses a NAT or a proxy gives to a connection."""
    if rules := function.behaviour:
        actions = (rule.action for rule in rules.rules())
        if rules.touches is not None or any(isinstance(a, Translate | Opaque) for a in actions):
            return "opaque"
    return function.role


def _user() -> str:
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        name = f"uid {os.getuid()}"
    sudoer = os.environ.get("SUDO_USER", name)
    return name if sudoer == name else f"{sudoer[:64]} (as {name})"


def _applied(
    journal: Journal, before: Entry, chain: Chain, change: Change, restored: Version | None
) -> Entry | None:
    functions = _functions(chain, change)
    changes = list(_function_changes(before.functions, functions)) if before.version else []
    entry = replace(before, functions=functions, changes=tuple(changes), deleted=False)
    if before.cause == Cause.REFRESH:
        return replace(entry, deleted=before.deleted) if changes else None

    last, files = before.version, chain.files
    content = files.digest(files.contents)
    unnoted = change.old is not None and (
        last is None or before.deleted or change.old.source != last.source
    )
    if unnoted and (last or change.changed):
        changes.append("replaces a version that was not noted")
    doubts = [
        {each.name for each in state if each.doubted} for state in (before.functions, functions)
    ]
    same = last is not None and last.content == content and doubts[0] == doubts[1]
    if last and same and not restored:
        if not (change.changed or before.deleted):
            return None
        changes.append(f"programs version {last.number} again")
        # The files' rules have displaced live ones, and a supervisor follows only new versions.
        if not any(each.refreshed for each in chain.policy.functions):
            return replace(entry, changes=tuple(changes))

    if restored:
        previous = restored.previous
    elif last and (same or not (change.changed or unnoted)):
        # A rollback that changed no flow would be of no use to anyone.
        previous = last.previous
    else:
        previous = last.number if last else None
    path = Path(chain.origin.file).absolute()
    changes = [
        *([f"back to version {restored.number}"] if restored else []),
        *islice(_file_changes(journal, last, path, files), _MOST_CHANGES),
        *changes,
    ]
    manifest = journal.save(path, files)
    version = Version(last.number + 1 if last else 1, previous, manifest, content, chain.digest)
    return replace(entry, changes=tuple(changes), version=version, new=True)


def _functions(chain: Chain, change: Change) -> tuple[FunctionEntry, ...]:
    return tuple(
        FunctionEntry(
            function.name,
            role_without_rules(function),
            change.record.functions[function.name].moves,
            chain.files.digest(sources) if sources else None,
            bool(sources) and not (function.behaviour or function.native),
        )
        for function in chain.policy.functions
        for sources in [chain.deployments[function.name].sources]
    )


def _function_changes(old: Sequence[FunctionEntry], new: Sequence[FunctionEntry]) -> Iterator[str]:
    was, now = ({each.name: each for each in state} for state in (old, new))
    yield from (f"{name}: removed" for name in was if name not in now)
    yield from (f"{name}: added" for name in now if name not in was)
    staying = [name for name in now if name in was]
    if staying != [name for name in was if name in now]:
        yield f"order: {', '.join(now)}"
    for name in staying:
        pair = was[name], now[name]
        if pair[0].rules != pair[1].rules:
            yield f"{name}: rules " + " → ".join((f.rules or "none")[:SHORT_DIGEST] for f in pair)
        if pair[0].moves != pair[1].moves:
            yield f"{name}: " + " → ".join("+".join(f.moves) or "serial" for f in pair)


def _file_changes(
    journal: Journal, last: Version | None, path: Path, files: Files
) -> Iterator[str]:
    if last is None:
        yield f"from {path}"
        return
    # Damage to the version before must not keep this one from being saved.
    with suppress(HistoryError):
        manifest = journal.manifest(last.manifest)
        if path != manifest.chain:
            yield f"from {path}"
        old = {_seen_from(manifest.chain, each): d for each, d in manifest.digests.items()}
        for each, data in files.contents.items():
            name = _seen_from(path, each)
            digest, name = old.pop(name, None), name or path.name
            if digest is None:
                yield f"{name}: new file"
            elif digest != files.digest([each]):
                yield f"{name}: {_line_changes(journal.read(digest), data)}"
        yield from (f"{name}: no longer read" for name in old)


def _seen_from(chain: Path, path: Path) -> str:
    """Empty for the chain file itself, which stays the same file under another name."""
    return "" if path == chain else str(path).removeprefix(str(chain).removesuffix(chain.name))


def _line_changes(old: bytes, new: bytes) -> str:
    was, now = Counter(old.splitlines()), Counter(new.splitlines())
    if was == now:
        return "lines reordered"
    return f"+{(now - was).total():,} -{(was - now).total():,} lines"
