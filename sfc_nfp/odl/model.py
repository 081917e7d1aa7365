"""A chain between the chain file's form and the JSON of the YANG model.

The two have the same names. They differ where YANG has no map, no empty list and no float, and
where the model holds a file's text.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from nfp_analyzer.errors import InputError
from sfc_nfp import chainfile
from sfc_nfp.chain import Chain, Placement
from sfc_nfp.chainfile import document as yaml_document
from sfc_nfp.remote import bundle, keys, upload

DELIVERY = ("switches", "revision", "sequence", "force")
"""The leaves of a chain that are not keys of its file."""
MAX_BYTES = 64 << 20
"""Of a function's files."""

_WORDS = ("moves", "reads", "writes")
_LISTS = ("classifier", "watches", "spread_by", "address", "match")
_MAPS = ("vars", "params", "timeouts")
_DECIMALS = {"arrival_rate": 3, "rate": 3, "service_rate": 3, "variability": 6, "latency": 9}
_JSON = ("[", "{", '"')
_OWN = (*keys.PLACING_KEYS, "kind", "authoritative", "outputs", "host", *keys.WIRING_KEYS)
_PLACEMENT, _HOST = bundle.ROOT / "placement.yaml", bundle.ROOT / "host.yaml"
_SIDES = ("ingress", "egress")

Data = dict[str, Any]
Texts = Mapping[str, Mapping[str, str]]
"""By function, and then by the file's name."""


def read(path: Path, **delivery: Any) -> Data:
    """A chain file, with every file that it reads."""
    placed = chainfile.load(path).placement
    entries = yaml_document.read(path).entries()
    if "placement" in entries:
        raise entries["placement"].error("give OpenDaylight that file, for all the hosts at once")
    if placed:
        policy = path.parent / entries["policy"].text()
        chain = read(policy, **{**delivery, "switches": hosts(placed)})
        return chain | {"placement": _placement(entries)}
    if "pipelets" in entries:
        listed = (path.parent / each.text() for each in entries["pipelets"].items())
        pipelets = [encode(*_uploaded(each)) for each in listed]
        return encode({"name": entries["name"].text()}, {}, **delivery) | {"pipelets": pipelets}
    return encode(*_uploaded(path), **delivery)


def _uploaded(path: Path) -> tuple[Data, Texts]:
    entries = yaml_document.read(path).entries()
    document = {key: upload.plain(value) for key, value in entries.items()}
    document["name"], document["functions"], texts = entries["name"].text(), [], {}
    for entry in entries["functions"].items():
        made, name = upload.resource(upload.from_entry(entry, path.parent)), entry.entries()["name"]
        given = {key: upload.plain(value) for key, value in entry.entries().items()}
        document["functions"].append(given | made["settings"] | {"name": name.text()})
        texts[name.text()] = made["files"]
    return document, texts


def encode(
    document: Mapping[str, Any],
    texts: Texts,
    *,
    switches: Sequence[str] = (),
    revision: str = "",
    sequence: int | None = None,
    force: bool = False,
) -> Data:
    """From a chain file as data, whose functions name files in their `texts`."""
    chain = _encoded(_without(document, "functions"))
    if "functions" in document:
        chain["functions"] = [
            _with_files(each, texts.get(each["name"], {})) for each in document["functions"]
        ]
    given = list(switches), revision, "" if sequence is None else str(sequence), force
    return chain | {key: each for key, each in zip(DELIVERY, given, strict=True) if each}


def load(chain: Mapping[str, Any], switch: str | None = None) -> Chain:
    """Whole, or that switch's part of it. It opens no file, but parses rules: confine it first."""
    texts: dict[str, dict[str, str]] = {}
    pipelets = {_pipelet(each): _document(each, texts) for each in chain.get("pipelets", ())}
    own = _without(chain, *DELIVERY, "placement", "pipelets")
    if not pipelets:
        document = _document(own, texts)
    elif stray := sorted(key for key, each in own.items() if key != "name" and each != {}):
        raise InputError(f"with `pipelets`, `{stray[0]}` belongs in each of them")
    else:
        document = {"name": chain["name"], "pipelets": [each.name for each in pipelets]}
    path, files = bundle.PATH, bundle.files(document, texts)
    files = files.replacing({at: bundle.written(each) for at, each in pipelets.items()})
    if placement := chain.get("placement"):
        path = _HOST if switch else _PLACEMENT
        more = {
            _PLACEMENT: _saved(placement),
            _HOST: {"placement": _PLACEMENT.name, "host": switch},
        }
        files = files.replacing({at: json.dumps(each).encode() for at, each in more.items()})
    try:
        return chainfile.load(path, files=files)
    except InputError as error:
        raise _located(error, files.contents, {bundle.PATH, *pipelets}) from None


def _pipelet(given: Mapping[str, Any]) -> Path:
    """Beside the others, so that a shared function's files have one name. No function has it."""
    return bundle.ROOT / f"pipelet {given['name']}"


def _document(policy: Mapping[str, Any], texts: dict[str, dict[str, str]]) -> Data:
    """As a chain file. Adds its functions' files to `texts`."""
    document: Data = _decoded(_without(policy, "functions")) | {"functions": []}
    for each in policy.get("functions", ()):
        try:
            function, own = _function(each)
            if texts.setdefault(each["name"], own) != own:
                raise InputError("an earlier pipelet gives it other files")
        except InputError as error:
            raise InputError(f"{each['name']}: {error.cause}") from None
        document["functions"].append({"name": each["name"], **function})
    return document


def _located(error: InputError, contents: Mapping[Path, bytes], made: set[Path]) -> InputError:
    """Nobody has seen the files that were `made`, so a line is given as its function's name."""
    if error.origin and (path := Path(error.origin.file)) in made:
        before = "\n".join(contents[path].decode().splitlines()[: error.origin.line or 0])
        names = re.findall(r"(?m)^- name: '?([^'\n]*)", before.partition("\nfunctions:")[2])
        places = [path.name] * (path != bundle.PATH) + names[-1:]
        error = InputError(": ".join([*places, error.cause]))
    return bundle.as_uploaded(error)


def hosts(placement: Placement) -> list[str]:
    """Those that have a part."""
    return sorted({*placement.ends.values(), *sum(placement.instances.values(), ())})


def _placement(entries: Mapping[str, yaml_document.Value]) -> Data:
    given = {key: upload.plain(value) for key, value in entries.items()}
    functions = [{"name": n, "instances": _pairs(each)} for n, each in given["functions"].items()]
    lists = {"hosts": _pairs(given["hosts"]), "ends": _pairs(given["ends"]), "functions": functions}
    return _without(given, "policy") | lists


def _saved(placement: Mapping[str, Any]) -> Data:
    functions = {e["name"]: _map(e.get("instances", ())) for e in placement.get("functions", ())}
    maps = {key: _map(placement.get(key, ())) for key in ("hosts", "ends")}
    return {**placement, **maps, "policy": bundle.PATH.name, "functions": functions}


def _pairs(mapping: Mapping[str, Any], key: str = "") -> list[Data]:
    return [{"name": name, "value": _text(key, each)} for name, each in mapping.items()]


def _map(pairs: Iterable[Mapping[str, str]], key: str = "") -> Data:
    return {each["name"]: _setting(key, each["name"], each["value"]) for each in pairs}


def _with_files(function: Mapping[str, Any], texts: Mapping[str, str]) -> Data:
    uses = {name: key for key in bundle.FILE_KEYS for name in _items(function.get(key, []))}
    files = [{"name": name, "use": use, "text": texts[name]} for name, use in uses.items()]
    files += [{"name": name, "text": text} for name, text in texts.items() if name not in uses]
    rest = _encoded(_without(function, *bundle.FILE_KEYS))
    return rest | ({"files": files} if files else {})


def _function(given: Mapping[str, Any]) -> tuple[Data, dict[str, str]]:
    inline = [{"name": k, "use": k, "text": given[k]} for k in bundle.FILE_KEYS if k in given]
    files = [*inline, *given.get("files", ())]
    texts = {each["name"]: each["text"] for each in files}
    if len(texts) < len(files):
        raise InputError("one of `files` has the name of the leaf `rules` or `ipsets`")
    bundle.check(texts, MAX_BYTES)
    function = _decoded(_without(given, "files", *bundle.FILE_KEYS))
    for each in files:
        if "use" in each:
            function.setdefault(each["use"], []).append(each["name"])
    settings = keys.check_settings(_without(function, *_OWN), texts)
    return function | bundle.placed(given["name"], settings), texts


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _mappings(value: Any, key: str) -> list[Data]:
    """Of a list in which a bare value stands for a mapping with that key alone."""
    given = (each if isinstance(each, Mapping) else {key: each} for each in _items(value))
    made = [_encoded({key: "", **each}) for each in given]
    # OpenDaylight would keep the last, and say nothing.
    if len({each[key] for each in made}) < len(made):
        raise InputError(f"for OpenDaylight, each in a list needs its own `{key}`: {value}")
    return made


def _encoded(mapping: Mapping[str, Any]) -> Data:
    return {key: _encode(key, value) for key, value in mapping.items()}


def _encode(key: str, value: Any) -> Any:
    if key in _WORDS:
        return " ".join(dict.fromkeys(_items(value)))
    if key in _LISTS:
        return list(dict.fromkeys(_items(value)))
    if key in _DECIMALS:
        return f"{Decimal(str(value)):.{_DECIMALS[key]}f}"
    if key in _MAPS:
        return _pairs(value, key)
    if key == "interfaces":
        return {side: _mappings(each, "name") for side, each in value.items()}
    if key == "routes":
        return _mappings(value, "to")
    if key == "outputs":
        return _mappings(value, "name")
    if key == "ends":
        return [{"name": name, **each} for name, each in value.items()]
    if key == "edges":
        return [{"id": number, **_encoded(each)} for number, each in enumerate(value, 1)]
    if key == "ports":
        ports = dict(value) if isinstance(value, Mapping) else {"ingress": value}
        sides: Data = {side: str(ports.pop(side)) for side in _SIDES if side in ports}
        return sides | ({"outputs": _pairs(ports)} if ports else {})
    if key == "instances":
        return [made.pop("ports", {}) | made for made in map(_encoded, value)]
    return _encoded(value) if isinstance(value, Mapping) else value


def _text(key: str, value: Any) -> str:
    if key == "vars" and isinstance(value, list):
        return f"[{','.join(_text(key, each) for each in value)}]"
    plain = isinstance(value, str) and not (key == "params" and value.startswith(_JSON))
    return value if plain else json.dumps(value)


def _decoded(mapping: Mapping[str, Any]) -> Data:
    return {k: _decode(k, v) for k, v in mapping.items() if v != {} and (k, v) != ("name", "")}


def _decode(key: str, value: Any) -> Any:
    if key in _WORDS:
        return value.split()
    if key in _MAPS:
        return _map(value, key)
    if key == "instances":
        return [_instance(each) for each in value]
    if key == "ports":
        sides = {side: value[side] for side in _SIDES if side in value}
        return sides | _map(value.get("outputs", ()))
    if key == "ends":
        return {each["name"]: _without(each, "name") for each in value}
    if key == "edges":
        return [_without(each, "id") for each in value]
    if isinstance(value, list):
        return [_decoded(each) if isinstance(each, Mapping) else each for each in value]
    return _decoded(value) if isinstance(value, Mapping) else value


def _instance(given: Mapping[str, Any]) -> Data:
    rest = {key: given[key] for key in ("weight", "standby") if key in given}
    return {"ports": _decode("ports", given), **rest}


def _without(mapping: Mapping[str, Any], *names: str) -> Data:
    return {key: each for key, each in mapping.items() if key not in names}


def _setting(key: str, name: str, text: str) -> Any:
    if key != "params" or not text.startswith(_JSON):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"params: the value of {name[:60]!r} is not JSON: {error}") from None
