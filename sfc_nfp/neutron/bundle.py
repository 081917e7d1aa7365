"""A profile's rule files: text by name. A name is a label, and is never opened."""

import json
import re
import zlib
from collections.abc import Mapping
from pathlib import PurePosixPath

from nfp_analyzer.errors import InputError
from sfc_nfp.neutron.translation import ROOT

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


def pack(files: Mapping[str, object], max_bytes: int) -> bytes:
    if len(files) > MAX_FILES:
        raise InputError(f"a profile holds at most {MAX_FILES} files")
    size = 0
    for name, text in files.items():
        check_name(name)
        if not isinstance(text, str):
            raise InputError(f"{name}: expected the file's text")
        try:
            size += len(text.encode())
        except UnicodeEncodeError:
            raise InputError(f"{name}: it is not UTF-8 text") from None
    if size > max_bytes:
        raise InputError(f"the files hold more than the limit of {max_bytes >> 20} MiB")
    packed = zlib.compress(json.dumps(files).encode())
    if len(packed) > MAX_PACKED:
        raise InputError(f"compressed, the files pass the limit of {MAX_PACKED >> 20} MiB")
    return packed


def unpack(packed: bytes) -> dict[str, str]:
    return json.loads(zlib.decompress(packed))
