"""A function's rule files: text by name. A name is a label, and is never opened."""

import json
import re
import zlib
from collections.abc import Callable, Collection, Mapping
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.source import Files
from sfc_nfp import kinds

ROOT = Path("/port-chain")
"""Where the files seem to lie. Nothing is ever looked for on the disk."""
PATH = ROOT / "chain.yaml"
FILE_KEYS = ("config", "rules", "ipsets")
MAX_FILES = 1024
MAX_PACKED = 7 << 20
"""Escaped, it must fit in one packet of MariaDB and one message of RabbitMQ: 16 MiB."""

_PART = r"(?!\.\.?(?:/|\Z))[^/\x00-\x1f\x7f\ud800-\udfff]{1,255}"
_NAME = re.compile(rf"/?{_PART}(?:/{_PART}){{0,31}}")


def check_name(name: str) -> None:
    if len(name) > 1024 or not _NAME.fullmatch(name) or name != name.strip():
        raise InputError(f"{name[:80]!r} is not a file's name: write it with no '.' or '..'")
    if PurePosixPath(name).is_relative_to(ROOT):
        raise InputError(f"{name}: names under {ROOT} are reserved")


def check(texts: Mapping[str, object], max_bytes: int) -> None:
    if len(texts) > MAX_FILES:
        raise InputError(f"a function has at most {MAX_FILES} files")
    size = 0
    for name, text in texts.items():
        check_name(name)
        if not isinstance(text, str):
            raise InputError(f"{name}: expected the file's text")
        try:
            size += len(text.encode())
        except UnicodeEncodeError:
            raise InputError(f"{name}: it is not UTF-8 text") from None
    if size > max_bytes:
        raise InputError(f"the files hold more than the limit of {max_bytes >> 20} MiB")


def pack(texts: Mapping[str, object], max_bytes: int) -> bytes:
    check(texts, max_bytes)
    packed = zlib.compress(json.dumps(texts).encode())
    if len(packed) > MAX_PACKED:
        raise InputError(f"compressed, the files pass the limit of {MAX_PACKED >> 20} MiB")
    return packed


def unpack(packed: bytes) -> dict[str, str]:
    texts: dict[str, str] = json.loads(zlib.decompress(packed))
    return texts


def renamed(settings: Mapping[str, Any], rename: Callable[[Any], Any]) -> dict[str, Any]:
    """A function's keys, with `rename` applied to all that stands for a file's name."""

    def within(keys: Mapping[str, Any], naming: Collection[str]) -> dict[str, Any]:
        return {key: one(value) if key in naming else value for key, value in keys.items()}

    def one(value: Any) -> Any:
        return list(map(rename, value)) if isinstance(value, list) else rename(value)

    changed = within(settings, FILE_KEYS)
    if isinstance(params := settings.get("params"), Mapping):
        changed["params"] = within(params, file_params())
    return changed


@cache
def file_params() -> frozenset[str]:
    """The keys of any kind's `params` that name files."""
    return frozenset(
        key for each in kinds.names() for key in getattr(kinds.load(each), "FILES", ())
    )


def placed(function: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Checked settings, with each file named as the chain file at PATH must name it."""
    return renamed(settings, lambda name: str(Path(function, name)))


def files(document: Mapping[str, Any], bundles: Mapping[str, Mapping[str, str]]) -> Files:
    """For `chainfile.load(PATH, files=...)`: a chain file, and the bundles by function."""
    contents: dict[Path, bytes] = {}
    for function, texts in bundles.items():
        for name, text in texts.items():
            data = text.encode()
            if contents.setdefault(ROOT / function / name, data) != data:
                raise InputError(f"two functions of the chain hold different files named {name}")
    return Files(contents | {PATH: written(document)})


def written(document: Mapping[str, Any]) -> bytes:
    return yaml.safe_dump(dict(document), sort_keys=False).encode()


def as_uploaded(error: InputError, function: str = "") -> InputError:
    """With files named as in that function's bundle, or else as FUNCTION/NAME."""
    folder = f"{ROOT / function}/"
    cause = error.cause.replace(folder, "")
    if not error.origin or error.origin.file == str(PATH):
        return InputError(cause)
    return InputError(cause, Origin(error.origin.file.removeprefix(folder), error.origin.line))
