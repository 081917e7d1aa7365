"""Documents in a table's cell. `-f json` and `-f yaml` give them whole."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import yaml
from cliff.columns import FormattableColumn

from sfc_nfp.cli.output import printable

Shown = tuple[list[str], list[Any]]

_WIDTH = 96
_MATCHES = 3
_MOVED = ("mirrored", "offloaded", "shortcut", "skipped")


def shown(resource: Mapping[str, Any]) -> Shown:
    keys = sorted(resource.keys() - {"tenant_id"})
    return keys, [cell(key, resource[key]) for key in keys]


def cell(key: str, value: Any) -> Any:
    if key == "moves":
        return _Moves(value)
    if isinstance(value, dict | list):
        return (_Plan if key == "plan" else _Document)(value)
    return _Text(value) if isinstance(value, str) and not value.isprintable() else value


class _Text(FormattableColumn):
    def human_readable(self) -> str:
        return printable(self._value)


class _Moves(FormattableColumn):
    def human_readable(self) -> str:
        return "all" if self._value is None else ",".join(self._value) or "none (serial)"


class _Document(FormattableColumn):
    def human_readable(self) -> str:
        text = yaml.safe_dump(self._value, default_flow_style=None, sort_keys=False, width=_WIDTH)
        return text.rstrip()


class _Plan(FormattableColumn):
    def human_readable(self) -> str:
        plan = self._value
        reasons = (reason for each in plan["classes"] for reason in each["reasons"])
        sections = {
            "Stages": map(_traffic, plan["classes"]),
            "Reasons": (f"{each['function']}: {each['text']}{_place(each)}" for each in reasons),
            "Findings": (f"{each['message']}{_place(each)}" for each in plan["findings"]),
            "Gives up": plan["gives_up"],
        }
        return "\n".join(line for each in sections.items() for line in _section(*each))


def _section(title: str, items: Iterable[str]) -> Iterator[str]:
    if distinct := dict.fromkeys(items):
        yield f"{title}:"
    for item in distinct:
        yield from textwrap.wrap(
            printable(item), _WIDTH, initial_indent="- ", subsequent_indent="  "
        )


def _traffic(traffic: Mapping[str, Any]) -> str:
    stages = [f"({' | '.join(each)})" if len(each) > 1 else each[0] for each in traffic["stages"]]
    moves = "".join(f"; {key} {', '.join(traffic[key])}" for key in _MOVED if traffic[key])
    outside = f" except {_some(traffic['except'])}" if traffic["except"] else ""
    waits = " → ".join(stages) or "no function"
    return f"{traffic['direction']} {_some(traffic['match'])}{outside}: waits for {waits}{moves}"


def _some(matches: list[str]) -> str:
    more = len(matches) - _MATCHES
    return " ".join(matches[:_MATCHES]) + (f" and {more} more" if more > 0 else "")


def _place(cited: Mapping[str, Any]) -> str:
    return f" ({cited['file']}:{cited['line']})" if cited["file"] else ""
