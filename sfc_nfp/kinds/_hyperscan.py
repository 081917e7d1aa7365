"""Tries patterns on the library that the switch compiles them with.

The compiler can take any time and memory, so it runs in a process of its own: this file.
"""

import ctypes
import json
import resource
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

SECONDS = 10
LARGEST_STREAM = 2048
"""As in dataplane/modules/dpi/dpi.c."""
_MEMORY = 1 << 30
_LIBRARY = "libhs.so.5"
_STREAM_MODE = 2


class _CompileError(ctypes.Structure):
    _fields_ = (("message", ctypes.c_char_p), ("expression", ctypes.c_int))


@lru_cache(maxsize=8)
def refusal(expressions: tuple[str, ...], flags: int) -> tuple[int, str] | None:
    """The index of the expression to blame, or -1 for all of them, and the cause."""
    try:
        done = subprocess.run(
            [sys.executable, "-I", "-S", __file__],
            input=json.dumps([expressions, flags]).encode(),
            capture_output=True,
            timeout=SECONDS,
            check=True,
        )
    except subprocess.TimeoutExpired:
        return -1, f"the patterns take more than the limit of {SECONDS} s to compile"
    except subprocess.CalledProcessError:
        return -1, "Hyperscan failed while compiling the patterns"
    answer = json.loads(done.stdout)
    return (answer[0], answer[1]) if answer else None


def _compile(expressions: Sequence[str], flags: int) -> tuple[int, str] | None:
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError:
        return -1, f"checking regular expressions needs Hyperscan's {_LIBRARY} (libhyperscan5)"
    count = len(expressions)
    database, error, size = ctypes.c_void_p(), ctypes.POINTER(_CompileError)(), ctypes.c_size_t()
    if library.hs_compile_multi(
        (ctypes.c_char_p * count)(*(each.encode() for each in expressions)),
        (ctypes.c_uint * count)(*[flags] * count),
        (ctypes.c_uint * count)(*range(1, count + 1)),
        count,
        _STREAM_MODE,
        None,
        ctypes.byref(database),
        ctypes.byref(error),
    ):
        message = error.contents.message.decode(errors="replace").split(";")[0].rstrip(".")
        return error.contents.expression, message[:1].lower() + message[1:]
    library.hs_stream_size(database, ctypes.byref(size))
    if size.value > LARGEST_STREAM:
        return -1, f"the patterns need {size.value} bytes a stream; the limit is {LARGEST_STREAM}"
    return None


if __name__ == "__main__":
    with suppress(ValueError):  # A lower limit is in force.
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    json.dump(_compile(*json.load(sys.stdin)), sys.stdout)
