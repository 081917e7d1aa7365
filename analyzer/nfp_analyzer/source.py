"""Reads an input file, within a limit on its size."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nfp_analyzer.errors import InputError, Origin

MAX_BYTES = 64 << 20
"""After decompression, so that a small archive cannot fill the memory."""


@contextmanager
def opened(path: Path) -> Iterator[io.BufferedIOBase]:
    """A file, decompressed if its name ends in `.gz`."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            yield stream
    except (OSError, EOFError, ValueError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read it: {cause}", Origin(str(path))) from None


def read_bytes(path: Path) -> bytes:
    origin = Origin(str(path))
    with opened(path) as stream:
        data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"it holds more than the limit of {MAX_BYTES >> 20} MiB", origin)
    return data


def decode(data: bytes, path: Path) -> str:
    """UTF-8 with every line ending as a newline. Stray bytes can only matter in comments."""
    if b"\0" in data:
        raise InputError("it is not UTF-8 text; save it as UTF-8", Origin(str(path)))
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="replace").read()


def read_text(path: Path) -> str:
    return decode(read_bytes(path), path)
