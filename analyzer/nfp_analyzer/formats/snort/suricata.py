"""What suricata.yaml says of variables, rule files, tunnels and drops."""

from collections.abc import Iterator
from typing import NamedTuple

import yaml

from nfp_analyzer.errors import InputError, Origin

MAX_NESTING = 32
MAX_BYTES = 1 << 20


class Configuration(NamedTuple):
    variables: dict[str, str]
    includes: list[tuple[Origin, str]]
    rule_folder: str
    rule_files: list[tuple[Origin, str]]
    reordered: Origin | None
    """Where it sets the order in which actions count."""
    decoder: dict[tuple[str, ...], tuple[Origin, str]]
    """Such as ("teredo", "ports")."""
    dropping: list[tuple[Origin, str]]
    """The exception policies that it sets to drop."""


def parse(text: str, file: str) -> Configuration:
    if len(text) > MAX_BYTES:
        raise InputError(f"it holds more than the limit of {MAX_BYTES >> 20} MiB", Origin(file))
    groups: dict[str, list[str]] = {}
    lists: dict[str, list[tuple[Origin, str]]] = {"include": [], "rule-files": []}
    decoder: dict[tuple[str, ...], tuple[Origin, str]] = {}
    folder, order, dropping = "", [], []
    for path, origin, value, tag in _scalars(text, file):
        if tag == "!include" or path == ("threshold-file",):
            lists["include"].append((origin, value))
        elif path[-2:-1] in (("address-groups",), ("port-groups",)) and value:
            # Items of a YAML list come one by one, under the same key.
            groups[path[-1]] = [*groups.get(path[-1], ()), value] if tag == "item" else [value]
        elif len(path) == 1 and path[0] in lists and value:
            lists[path[0]].append((origin, value))
        elif path == ("default-rule-path",):
            folder = value
        elif path == ("action-order",):
            order.append((origin, value))
        elif len(path) == 3 and path[0] == "decoder":
            earlier = [decoder[path[1:]][1]] if tag == "item" and path[1:] in decoder else []
            decoder[path[1:]] = origin, ",".join([*earlier, value])
        elif path and path[-1].endswith("-policy") and value.startswith(("drop", "reject")):
            dropping.append((origin, f"{path[-1]}: {value}"))
    variables = {name: f"[{','.join(v)}]" if v[1:] else v[0] for name, v in groups.items()}
    reordered = order[0][0] if order and order[0][1] != "pass" else None
    return Configuration(
        variables, lists["include"], folder, lists["rule-files"], reordered, decoder, dropping
    )


def _scalars(text: str, file: str) -> Iterator[tuple[tuple[str, ...], Origin, str, str | None]]:
    """Each value with the keys that lead to it and its tag. Like Suricata, it follows no alias."""
    keys: list[str | None] = []
    in_list: list[bool] = []
    try:
        for event in yaml.parse(text, yaml.SafeLoader):
            origin = Origin(file, event.start_mark.line + 1 if event.start_mark else 0)
            if isinstance(event, yaml.CollectionStartEvent):
                if len(keys) == MAX_NESTING:
                    raise InputError(f"it nests deeper than the limit of {MAX_NESTING}", origin)
                keys.append(None)
                in_list.append(isinstance(event, yaml.SequenceStartEvent))
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                del keys[-1], in_list[-1]
            elif isinstance(event, yaml.ScalarEvent) and keys:
                if keys[-1] is None and not in_list[-1]:
                    keys[-1] = event.value
                    continue
                path = tuple(part for key in keys if key for part in key.split("."))
                yield (
                    path,
                    origin,
                    event.value.strip(),
                    event.tag or ("item" if in_list[-1] else None),
                )
            if keys:
                keys[-1] = None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or "it is not YAML"
        raise InputError(cause, Origin(file, mark.line + 1 if mark else 0)) from None
