"""A function of a chain file as an API takes it: its keys, and every file that its rules read."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nfp_analyzer import source
from nfp_analyzer.errors import InputError, Origin
from sfc_nfp import chainfile
from sfc_nfp.chainfile.document import Value
from sfc_nfp.chainfile.functions import read_function
from sfc_nfp.remote import bundle
from sfc_nfp.remote.bundle import FILE_KEYS
from sfc_nfp.remote.keys import LOCAL_KEYS, PLACING_KEYS

Keys = dict[str, Value]

_OPTIONS = Origin("the command line")
_NAME = "it"
_SECRET = re.compile(
    r"(?<=-----)(BEGIN [A-Z ]*(?:PRIVATE KEY|OpenVPN [\w -]+?)-----)(.*?)(?=-----END )", re.DOTALL
)


def from_entry(function: Value, folder: Path) -> Keys:
    """Of an entry of `functions` in a file in that folder, less its PLACING_KEYS."""
    keys = function.entries()
    for key in keys.keys() & LOCAL_KEYS:
        raise keys[key].error("a key that names a command or a path is never accepted over an API")
    kept = {key: value for key, value in keys.items() if key not in PLACING_KEYS}
    if "params" in kept and kept["params"].is_mapping:
        params = _seen_from(folder, kept["params"].entries(), bundle.file_params())
        kept["params"] = replace(kept["params"], content=params)
    return _seen_from(folder, kept, FILE_KEYS)


def _seen_from(folder: Path, keys: Keys, naming: Collection[str]) -> Keys:
    def paths(value: Value) -> Value:
        if value.is_list:
            return replace(value, content=list(map(paths, value.items())))
        return replace(value, content=str(folder / value.text()))

    return {key: paths(value) if key in naming else value for key, value in keys.items()}


def from_data(given: Mapping[str, Any]) -> Keys:
    return {key: _value(key, data) for key, data in given.items()}


def resource(keys: Keys) -> dict[str, Any]:
    """The API's `kind`, `settings` and `files`, and `authoritative` if the keys have it."""
    whole = Value({**keys, "name": _value("name", _NAME)}, _OPTIONS, "", _OPTIONS)
    with source.reading() as reading:
        function, deployment = read_function(whole, Path())
    read = reading.files().contents
    texts = {path: _public(source.decode(read[path], path)) for path in deployment.sources}
    settings = {key: plain(keys[key]) for key in keys if key not in ("kind", "authoritative")}
    settings |= {
        key: [each.text() for each in keys[key].items()] for key in FILE_KEYS if key in keys
    }
    listed: list[str] = []
    bundle.renamed(settings, listed.append)

    def named(name: Callable[[Path], str]) -> dict[str, Any]:
        stated = bundle.renamed(settings, lambda path: name(Path(str(path))))
        files = {name(path): text for path, text in texts.items()}
        return {"kind": function.kind, "settings": stated, "files": files}

    folder = os.path.commonpath([os.path.dirname(os.path.abspath(each)) for each in texts] or ["/"])
    ways = (named(lambda path: os.path.relpath(path, folder)), named(os.path.abspath))
    has_includes = len(texts) > len(listed)
    for way in ways:
        if not has_includes or _reads_all(way):
            stated = {"authoritative": function.authoritative} if "authoritative" in keys else {}
            return way | stated
    raise InputError(
        "an include goes through a symbolic link and then '..'; name its file directly"
    )


def _reads_all(candidate: Mapping[str, Any]) -> bool:
    """Relative names will not do if an include is absolute."""
    function = {"name": _NAME, "kind": candidate["kind"]}
    function |= bundle.placed(_NAME, candidate["settings"])
    files = bundle.files({"name": _NAME, "functions": [function]}, {_NAME: candidate["files"]})
    try:
        [deployment] = chainfile.load(bundle.PATH, files=files).deployments.values()
    except InputError:
        return False
    return len(set(map(os.path.normpath, deployment.sources))) == len(candidate["files"])


def _public(text: str) -> str:
    """Without the private keys that a configuration may hold. Every line keeps its number."""
    return _SECRET.sub(lambda found: found[1] + "\n" * found[2].count("\n"), text)


def _value(key: str, data: Any) -> Value:
    if isinstance(data, Mapping):
        return Value(from_data(data), _OPTIONS, key, _OPTIONS)
    if isinstance(data, list):
        return Value([_value(key, each) for each in data], _OPTIONS, key, _OPTIONS)
    text = str(data).lower() if isinstance(data, bool) else str(data)
    return Value(text, _OPTIONS, key, _OPTIONS)


def plain(value: Value) -> Any:
    match value.content:
        case dict(entries):
            return {key: plain(each) for key, each in entries.items()}
        case list(items):
            return list(map(plain, items))
        case "true" | "false":
            return value.content == "true"
        case str(text) if re.fullmatch("0|[1-9][0-9]{0,14}", text):
            return int(text)
    return value.content
