"""A YAML document as values that know their line, and that are given a type when they are read.

Scalars stay text until then. YAML's own typing would turn the name `no` into false and the MAC
address 52:54:00:12:34:56 into a number in base 60.
"""

import math
import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

import yaml

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.source import read_text

MAX_CHARACTERS = 1 << 20
MAX_VALUES = 20_000
"""An alias counts as all that it stands for."""
MAX_DEPTH = 12

_MERGE = "<<"
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_QUOTED_LENGTH = 60


@dataclass(frozen=True, slots=True)
class Value:
    content: str | list[Value] | dict[str, Value] | None
    origin: Origin
    key: str
    """What messages call it."""
    key_origin: Origin

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.key}: {cause}", self.origin)

    def expected(self, what: str) -> InputError:
        match self.content:
            case str():
                found = _quoted(self.content)
            case list():
                found = "a list"
            case dict():
                found = "a mapping"
            case None:
                found = "nothing"
        return self.error(f"expected {what}, found {found}")

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.content, dict)

    @property
    def is_list(self) -> bool:
        return isinstance(self.content, list)

    def text(self, what: str = "text") -> str:
        if not isinstance(self.content, str) or not self.content.strip():
            raise self.expected(what)
        return self.content.strip()

    def matching(self, pattern: str, what: str) -> str:
        text = self.text(what)
        if not re.fullmatch(pattern, text, re.ASCII):
            raise self.expected(what)
        return text

    def name(self, longest: int) -> str:
        """A name that means nothing but itself in a flow, a command line or a path."""
        return self.matching(
            rf"\w[\w.-]{{0,{longest - 1}}}",
            f"a name of up to {longest} letters, digits, '_', '.' and '-'",
        )

    def choice(self, known: Collection[str], later: Collection[str] = ()) -> str:
        text = self.text(f"one of {', '.join(known)}")
        if text not in known:
            raise self.error(_refusal("value", text, known, later))
        return text

    def boolean(self) -> bool:
        word = self.text("true or false").lower()
        if word not in _BOOLEANS:
            raise self.expected("true or false")
        return _BOOLEANS[word]

    def integer(self, low: int, high: int) -> int:
        what = f"a whole number from {low} to {high}"
        number = int(self.matching(r"\d(_?\d){0,18}", what))
        if not low <= number <= high:
            raise self.expected(what)
        return number

    def number(self, low: float, high: float, unit: str) -> float:
        what = f"a number of {unit} from {low:g} to {high:g}"
        try:
            number = float(self.text(what))
        except ValueError:
            number = math.nan
        if not low <= number <= high:
            raise self.expected(what)
        return number

    def command(self) -> tuple[str, ...]:
        """A list of words, or one text that is split as a shell would."""
        words = [item.matching(r"[^\0]+", "a command") for item in self.items()]
        if not self.is_list:
            try:
                words = shlex.split(words[0])
            except ValueError as error:
                raise self.error(str(error).lower()) from error
        if not words:
            raise self.error("the command is empty")
        return tuple(words)

    def items(self) -> list[Value]:
        """The items of a list. Anything else stands for a list of one."""
        if self.content is None:
            raise self.expected("a value or a list")
        return self.content if isinstance(self.content, list) else [self]

    def entries(self) -> dict[str, Value]:
        if not isinstance(self.content, dict):
            raise self.expected("a mapping")
        return self.content

    def mapping(
        self, known: Collection[str], *, required: Collection[str] = (), later: Collection[str] = ()
    ) -> dict[str, Value]:
        """The entries, all with `known` keys. Those in `later` are reserved for a later version."""
        if not self.is_mapping:
            raise self.expected(f"a mapping with {' and '.join(required) or ', '.join(known)}")
        entries = self.entries()
        for key, value in entries.items():
            if key not in known:
                raise InputError(_refusal("key", key, known, later), value.key_origin)
        for key in required:
            if key not in entries:
                raise self.error(f"the key {key!r} is missing")
        return entries


def read(path: Path, noun: str = "chain") -> Value:
    text = read_text(path)
    file = str(path)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"a {noun} file holds at most {MAX_CHARACTERS} characters", Origin(file))
    if pasted := re.search(r"^[^#\n]*\xa0", text, re.MULTILINE):
        line = text.count("\n", 0, pasted.end()) + 1
        raise InputError("replace the no-break space with a plain one", Origin(file, line))
    try:
        return _Composer(file, yaml.parse(text, yaml.CSafeLoader)).document(noun)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        cause = f"not valid YAML: {error.problem}"
        if re.match(r" *\t", "".join(text.split("\n")[line - 1 : line])):
            cause = "not valid YAML: indent with spaces, not tabs"
        elif error.context and error.context_mark:
            cause += f" ({error.context} from line {error.context_mark.line + 1})"
        raise InputError(cause, Origin(file, line)) from error
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise InputError(f"not valid YAML: {error.reason}", Origin(file, line)) from error


def refuse_repeats(noun: str, uses: Iterable[tuple[str, Origin]]) -> None:
    first: dict[str, Origin] = {}
    for name, origin in uses:
        if name in first:
            used = first[name]
            place = f"on line {used.line}" if used.file == origin.file else f"in {used}"
            raise InputError(f"the {noun} {name!r} is already used {place}", origin)
        first[name] = origin


class _Composer:
    """Builds values from the parser's events, and stops at the first one past a limit."""

    def __init__(self, file: str, events: Iterator[yaml.Event]) -> None:
        self._file = file
        self._events = events
        self._anchors: dict[str | None, tuple[Value, int]] = {}
        self._count = 0

    def document(self, noun: str) -> Value:
        values = (
            self._value(next(self._events), noun, 0)
            for event in self._events
            if isinstance(event, yaml.DocumentStartEvent)
        )
        documents = [value for value in values if value.content is not None]
        if not documents:
            raise InputError(f"the {noun} file is empty", Origin(self._file))
        if len(documents) > 1:
            raise InputError(f"a {noun} file holds one YAML document", documents[1].origin)
        return documents[0]

    def _value(self, event: yaml.Event, key: str, depth: int) -> Value:
        assert isinstance(event, yaml.NodeEvent) and event.start_mark
        origin = Origin(self._file, event.start_mark.line + 1)
        if depth > MAX_DEPTH:
            raise InputError(f"nested more than {MAX_DEPTH} deep", origin)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise InputError(f"the alias *{event.anchor} has no anchor before it", origin)
            value, size = self._anchors[event.anchor]
            self._add(size, origin)
            return replace(value, key=key)
        if getattr(event, "tag", None) is not None:
            raise InputError("put a value that starts with '!' in quotes", origin)
        before = self._count
        self._add(1, origin)
        value = Value(self._content(event, key, depth), origin, key, origin)
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _content(
        self, event: yaml.Event, key: str, depth: int
    ) -> str | list[Value] | dict[str, Value] | None:
        if isinstance(event, yaml.ScalarEvent):
            return None if not event.style and event.value in _NULLS else event.value
        if isinstance(event, yaml.SequenceStartEvent):
            return [self._value(item, key, depth + 1) for item in self._members()]
        entries: dict[str, Value] = {}
        for member in self._members():
            name = self._value(member, "key", depth + 1)
            text = name.text("a word")
            if text in entries:
                first = entries[text].key_origin.line
                raise InputError(f"the key {_quoted(text)} is already on line {first}", name.origin)
            value = self._value(next(self._events), text, depth + 1)
            entries[text] = replace(value, key_origin=name.origin)
        if _MERGE in entries:
            for defaults in entries.pop(_MERGE).items():
                entries = defaults.entries() | entries
        return entries

    def _members(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _add(self, count: int, origin: Origin) -> None:
        self._count += count
        if self._count > MAX_VALUES:
            raise InputError(f"more than {MAX_VALUES} values, with aliases expanded", origin)


def _refusal(noun: str, word: str, known: Collection[str], later: Collection[str]) -> str:
    if word in later:
        return f"{word!r} is not supported by this version"
    unknown = f"unknown {noun} {_quoted(word)}"
    if noun == "key" and "=" in word:
        return f"{unknown}; inside {{...}}, put a match that has commas in quotes"
    probe = word[:_QUOTED_LENGTH].lower()
    if close := get_close_matches(probe, list(known), n=1):
        return f"{unknown}; did you mean {close[0]!r}?"
    nearest = get_close_matches(probe, list(known), n=1, cutoff=0)[0]
    return f"{unknown}; the nearest is {nearest!r}, of {', '.join(known)}"


def _quoted(text: str) -> str:
    return repr(text if len(text) <= _QUOTED_LENGTH else text[:_QUOTED_LENGTH] + "...")
