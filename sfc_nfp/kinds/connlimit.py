"""NEWS's connlimit: at most so many TCP connections at once."""

import struct
from dataclasses import replace

from nfp_analyzer.native import Code, Response
from sfc_nfp.kinds import Params, Spec, _subjects
from sfc_nfp.kinds._subjects import Grouping

KEYS, REQUIRED = ("limit", "reset", "timeout", "fast_path", *_subjects.KEYS), ("limit",)
POLICY = Response.DISCARD
NETFILTER_TIMEOUT = 5 * 24 * 3600


def code(
    grouping: Grouping, limit: int, timeout: int, *, reset: bool = False, fast: bool = False
) -> Code:
    setup = bytes(grouping) + struct.pack("=Q", _subjects.nanoseconds(timeout))
    return Code("connlimit", setup, struct.pack("=IHH", limit, reset, fast), settles=fast)


def read(params: Params) -> Spec:
    grouping = _subjects.grouping(params, ["destination"])
    limit, reset = params.keys["limit"].integer(0, 1 << 20), params.boolean("reset", True)
    if limit >= grouping.size:
        raise params.keys["limit"].error(f"it must be below `size`, which is {grouping.size}")
    timeout = params.integer("timeout", 1, 365 * 24 * 3600, NETFILTER_TIMEOUT)
    return Spec(
        f"allows {limit} TCP connections at once {grouping}",
        replace(_subjects.FOOTPRINT, answers=reset and params.response is Response.DISCARD),
        code(grouping, limit, timeout, reset=reset, fast=params.boolean("fast_path")),
    )
