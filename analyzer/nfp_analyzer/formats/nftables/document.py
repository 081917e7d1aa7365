"""Replays nft's JSON: the objects of `nft --json list ruleset`, and commands."""

import json
import re
from collections.abc import Iterator
from functools import reduce
from typing import Any

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.formats.nftables.expressions import MAX_TERMS, is_field
from nfp_analyzer.formats.nftables.includes import Piece
from nfp_analyzer.formats.nftables.ruleset import (
    OBJECTS,
    Hook,
    Ruleset,
    Set,
    Table,
    needs_the_kernel,
    priority_of,
    set_policy,
)
from nfp_analyzer.formats.nftables.script import Script
from nfp_analyzer.formats.nftables.statements import MAX_STATEMENTS
from nfp_analyzer.formats.nftables.tree import (
    VERDICTS,
    Assign,
    Binary,
    Compare,
    Concat,
    Does,
    Element,
    Elements,
    Expression,
    Key,
    Line,
    Lookup,
    Named,
    Nat,
    Simple,
    Statement,
    Verdict,
    Word,
)

_ARRAY = re.compile(r'"nftables"\s*:\s*\[')
_GAP = re.compile(r"[\s,]*")
_COMMANDS = ("add", "create", "insert", "flush", "delete", "destroy")
_RELATIONS = ("==", "!=", "<", ">", "<=", ">=", "!", "in")
_LIMITS = ("limit", "quota", "ct count")
_KEY_PARTS = ("dir", "family", "name", "field", "key", "mode", "mod")
_MAX_DEPTH = 16


def replay(ruleset: Ruleset, file: str, text: str) -> None:
    for origin, entry in _entries(file, text):
        try:
            verb, body = _tagged(entry)
            kind, body = _tagged(body) if verb in _COMMANDS else (verb, body)
            _Entry(ruleset, origin).apply(verb if verb in _COMMANDS else "", kind, body)
        except ValueError as error:
            raise InputError(str(error), origin) from None


def _entries(file: str, text: str) -> Iterator[tuple[Origin, object]]:
    """Each member of the array, with the line on which it starts."""
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"it is not JSON: {error.msg}", Origin(file, error.lineno)) from None
    except RecursionError, ValueError:
        raise InputError(
            "its JSON nests too deep, or has too long a number", Origin(file)
        ) from None
    start = _ARRAY.search(text)
    if (
        not start
        or list(document) != ["nftables"]
        or not isinstance(document["nftables"], list)
        or len(_ARRAY.findall(text)) > 1
    ):
        raise InputError('nft\'s JSON is one object, {"nftables": [...]}', Origin(file, 1))
    decoder = json.JSONDecoder()
    counted, line, end = 0, 1, start.end()
    while (gap := _GAP.match(text, end)) and text[gap.end()] != "]":
        line += text.count("\n", counted, gap.end())
        counted = gap.end()
        entry, end = decoder.raw_decode(text, counted)
        yield Origin(file, line), entry


def _checked[T](value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        names: dict[type, str] = {dict: "an object", list: "an array", str: "a string"}
        raise ValueError(f"{what} must be {names.get(kind, 'a number')}")
    return value


def _member[T](body: object, name: str, kind: type[T]) -> T:
    return _checked(_get(body, name), kind, f'"{name}"')


def _get(body: object, name: str) -> Any:
    return body.get(name) if isinstance(body, dict) else None


def _tagged(value: object) -> tuple[str, Any]:
    if not isinstance(value, dict) or len(value) != 1:
        raise ValueError("expected an object with one member")
    return next(iter(value.items()))


def _listed(value: object) -> list[Any]:
    """nft writes an array of one as its member."""
    return value if isinstance(value, list) else [] if value is None else [value]


def _names(value: object, what: str) -> tuple[str, ...]:
    return tuple(_checked(each, str, what) for each in _listed(value))


def _pair(value: object, what: str) -> list[Any]:
    if not isinstance(value, list) or len(value) != 2:
        raise ValueError(f"{what} must be an array of two")
    return value


class _Entry:
    def __init__(self, ruleset: Ruleset, origin: Origin) -> None:
        self.ruleset, self.origin = ruleset, origin

    def apply(self, verb: str, kind: str, body: object) -> None:
        if kind in ("metainfo", "list", "reset", "meter") or kind.partition(" ")[0] in OBJECTS:
            return
        if kind in ("replace", "rename"):
            raise needs_the_kernel(f"`{kind}`")
        if (verb, kind) == ("flush", "ruleset"):
            self.ruleset.flush(_member(body, "family", str) if _get(body, "family") else None)
            return
        if kind not in ("table", "chain", "set", "map", "element", "rule"):
            raise ValueError(f"{kind[:60]!r} is not an nft command or object")
        family = _member(body, "family", str)
        table_name = _member(body, "name" if kind == "table" else "table", str)
        name = _member(body, "chain" if kind == "rule" else "name", str)
        removes = verb in ("flush", "delete", "destroy")
        if kind == "rule" and (removes or (verb and _get(body, "handle") is not None)):
            raise needs_the_kernel("a rule's handle")
        if removes and kind != "element":
            self.ruleset.clear(verb, kind, family, table_name, name)
            return
        flags = _names(_get(body, "flags"), "a flag")
        if kind == "table":
            self.ruleset.add_table(family, name).dormant = "dormant" in flags
            return
        table = self.ruleset.table(family, table_name)
        if kind == "chain":
            self._chain(table, name, body)
        elif kind == "rule":
            index = None if _get(body, "index") is None else _member(body, "index", int)
            self.ruleset.add_rule(
                table.chain(name), self._rule(table, body), verb == "insert", index
            )
        elif removes:
            table.remove_elements(name, self._elements(_get(body, "elem"), 0))
        else:
            held = table.set(name) if kind == "element" else table.sets.setdefault(name, Set())
            held.elements += self._elements(_get(body, "elem"), 0)
            held.volatile |= bool({"dynamic", "timeout"} & set(flags)) or _is_volatile(body)

    def _chain(self, table: Table, name: str, body: object) -> None:
        chain = table.add_chain(name, self.origin)
        if _get(body, "hook") is not None:
            priority = priority_of(str(_get(body, "prio")), table.family)
            kind, hook = _member(body, "type", str), _member(body, "hook", str)
            devices = _names(_get(body, "dev"), "a device")
            self.ruleset.hook(table, chain, Hook(kind, hook, priority, devices))
        if _get(body, "policy") is not None:
            set_policy(chain, _member(body, "policy", str), self.origin)

    def _rule(self, table: Table, body: object) -> Line:
        statements: list[Statement] = []
        for each in _member(body, "expr", list):
            if isinstance(each, str):
                # nft lists what it has no JSON for, such as `jump { ... }`, as text.
                piece = Piece(self.origin, each.replace("\n", ";"))
                statements += Script(self.ruleset, [piece]).rule(table).statements
            else:
                statements.append(self._statement(*_tagged(each)))
        if len(statements) > MAX_STATEMENTS:
            raise ValueError(f"a rule has more than the limit of {MAX_STATEMENTS} statements")
        words = [str(each) for each in statements]
        if _get(body, "handle") is not None:
            words.append(f"# handle {_member(body, 'handle', int)}")
        return Line(self.origin, " ".join(words), tuple(statements))

    def _statement(self, kind: str, body: object) -> Statement:
        def part(name: str) -> Expression:
            return self._expression(_get(body, name), 0)

        if kind in VERDICTS:
            return _verdict(kind, body)
        if kind == "match":
            operator = _get(body, "op") or "in"
            if operator not in _RELATIONS:
                raise ValueError(f'"op" must be one of {" ".join(_RELATIONS)}')
            return Compare(part("left"), "" if operator == "in" else operator, part("right"))
        if kind == "vmap":
            return Lookup(part("key"), part("data"))
        if kind == "mangle":
            return Assign(_checked(part("key"), Key, "what is mangled"), part("value"))
        if kind in ("ct helper", "ct timeout", "ct expectation", "secmark"):
            return Assign(Key("meta secmark" if kind == "secmark" else kind), Word("an object"))
        if kind == "reset":
            return Assign(Key("tcp option"), Word("0"))
        if kind in ("snat", "dnat", "masquerade", "redirect"):
            address, port = (None if _get(body, n) is None else part(n) for n in ("addr", "port"))
            family = _member(body, "family", str) if _get(body, "family") else None
            flags = _names(_get(body, "flags"), "a flag")
            flags += ("netmap",) * ("prefix" in _listed(_get(body, "type_flags")))
            return Nat(kind, family, address, port, flags)
        return _simple(kind, body)

    def _elements(self, value: object, depth: int) -> Iterator[Element]:
        for each in _listed(value):
            if nested := _get(each, "set"):
                yield from self._elements(nested, _deeper(depth))
                continue
            key, data = _pair(each, "a map's element") if isinstance(each, list) else (each, None)
            options = _get(key, "elem")
            yield Element(
                self._expression(_get(options, "val") if options else key, depth),
                None if data is None else self._expression(data, depth),
                self.origin,
                _is_volatile(options),
            )

    def _expression(self, value: object, depth: int) -> Expression:
        depth = _deeper(depth)

        def several(values: object) -> list[Expression]:
            if not isinstance(values, list) or not 0 < len(values) <= MAX_TERMS // depth:
                raise ValueError("an array of operands is empty or too long")
            return [self._expression(each, depth) for each in values]

        if isinstance(value, str):
            return Named(value[1:]) if value[:1] == "@" else Word(value)
        if isinstance(value, bool):
            return Word("exists" if value else "missing")
        if isinstance(value, int):
            return Word(str(value))
        kind, body = (",", value) if isinstance(value, list) else _tagged(value)
        if kind in (",", "|", "^", "&", "<<", ">>"):
            return reduce(lambda left, right: Binary(kind, left, right), several(body))
        if kind == "range":
            return Binary("-", *several(_pair(body, "a range")))
        if kind == "prefix":
            return Binary("/", *several([_get(body, "addr"), _get(body, "len")]))
        if kind == "concat":
            return Concat(tuple(several(body)))
        if kind == "set":
            return Elements(tuple(self._elements(body, depth)))
        if kind == "map":
            return Lookup(*several([_get(body, "key"), _get(body, "data")]))
        if kind == "elem":
            return self._expression(_get(body, "val"), depth)
        return _verdict(kind, body) if kind in VERDICTS else _key(kind, body)


def _deeper(depth: int) -> int:
    if depth >= _MAX_DEPTH:
        raise ValueError(f"an expression nests deeper than the limit of {_MAX_DEPTH}")
    return depth + 1


def _is_volatile(body: object) -> bool:
    stateful = [body, *_listed(_get(body, "stmt"))]
    return any(_get(each, name) for each in stateful for name in ("timeout", "expires", *_LIMITS))


def _verdict(kind: str, body: object) -> Verdict:
    return Verdict(kind, _member(body, "target", str) if kind in ("jump", "goto") else "")


def _key(kind: str, body: object) -> Key:
    if kind == "payload" and _get(body, "base"):
        place = (_member(body, "base", str), *(_member(body, n, int) for n in ("offset", "len")))
        return Key("@{},{},{}".format(*place))
    if kind == "fib":
        flags = " . ".join(_names(_get(body, "flags"), "a flag"))
        return Key(f"fib {flags} {_member(body, 'result', str)}")
    head = [kind]
    if kind == "payload":
        head = [*_names(_get(body, "tunnel"), "a tunnel"), _member(body, "protocol", str)]
    if kind in ("payload", "meta"):
        field = _member(body, "field" if kind == "payload" else "key", str)
        if not is_field(head[-1], field):
            raise ValueError(f"nft has no field {f'{head[-1]} {field}'[:60]!r}")
    parts = (each for name in _KEY_PARTS for each in _listed(_get(body, name)))
    return Key(" ".join((*head, *(str(each) for each in parts if isinstance(each, str | int)))))


def _simple(kind: str, body: object) -> Simple:
    if kind in ("counter", "last"):
        return Simple(Does.METER if _get(body, "map") else Does.COUNT, kind)
    if kind == "log":
        prefix = _member(body, "prefix", str) if _get(body, "prefix") else ""
        text = f'log prefix "{prefix}"' if prefix else kind
        return Simple(Does.LOG, text, prefix)
    if kind == "reject":
        answer = _member(body, "type", str) if _get(body, "type") else ""
        text = f"reject with {answer}" if answer else kind
        return Simple(Does.REJECT, text, answer.partition(" ")[0])
    if kind in _LIMITS:
        return Simple(Does.METER, _spelled_limit(kind, body), idle=_when_idle(kind, body))
    if kind in ("set", "map", "meter"):
        name = _member(body, "name" if kind == "meter" else kind, str).lstrip("@")
        limits = [_tagged(each) for each in _listed(_get(body, "stmt"))]
        limits = [each for each in limits if each[0] in _LIMITS]
        idle = {_when_idle(*each) for each in limits}
        text = " ".join((f"update @{name}", *(_spelled_limit(*each) for each in limits)))
        return Simple(Does.METER, text, name, None if None in idle else False not in idle)
    if kind == "xt" and _get(body, "type") == "match":
        return Simple(Does.METER, f"xt match {_member(body, 'name', str)}")
    return Simple(Does.NOTRACK if kind == "notrack" else Does.OPAQUE, kind[:60])


def _spelled_limit(kind: str, body: object) -> str:
    words = [kind, _get(body, "inv") and "over", *(_get(body, n) for n in ("val", "rate", "per"))]
    return " ".join(str(each) for each in words if each and isinstance(each, str | int))


def _when_idle(kind: str, body: object) -> bool | None:
    if kind == "quota" or _get(body, "val" if kind == "ct count" else "rate") is None:
        return None
    return bool(_get(body, "inv")) == bool(_get(body, "val") == 0)
