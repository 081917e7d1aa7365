"""A function's rule files: text by name. A name is a label, and is never opened."""

import json
import re
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.source import Files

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
    return json.loads(zlib.decompress(packed))


def placed(function: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Checked settings, with each file named as the chain file at PATH must name it."""
    return {
        key: [str(Path(function, name)) for name in value] if key in FILE_KEYS else value
        for key, value in settings.items()
    }


def files(document: Mapping[str, Any], bundles: Mapping[str, Mapping[str, str]]) -> Files:
    """For `chainfile.load(PATH, files=...)`: a chain file, and the bundles by function."""
    contents: dict[Path, bytes] = {}
    for function, texts in bundles.items():
        for name, text in texts.items():
            data = text.encode()
            if contents.setdefault(ROOT / function / name, data) != data:
                raise InputError(f"two functions of the chain hold different files named {name}")
    return Files(contents | {PATH: yaml.safe_dump(dict(document), sort_keys=False).encode()})


def as_uploaded(error: InputError, function: str = "") -> InputError:
    """With files named as in that function's bundle, or else as FUNCTION/NAME."""
    folder = f"{ROOT / function}/"
    cause = error.cause.replace(folder, "")
    if not error.origin or error.origin.file == str(PATH):
        return InputError(cause)
    return InputError(cause, Origin(error.origin.file.removeprefix(folder), error.origin.line))
