"""DPX's session monitor: too many invalid TCP connections."""

import struct

from nfp_analyzer.native import Code, Response
from sfc_nfp.kinds import Params, Spec, _subjects

KEYS = ("invalid", "time", *_subjects.KEYS)
POLICY = Response.ALERT


def read(params: Params) -> Spec:
    grouping, seconds = _subjects.grouping(params, ["source"]), _subjects.window(params, 10)
    most = params.integer("invalid", 0, 10**9, 100)
    setup = bytes(grouping) + struct.pack("=Q", _subjects.nanoseconds(seconds))
    return Spec(
        f"detects more than {most} invalid TCP connections in {seconds:g} s {grouping}",
        _subjects.FOOTPRINT,
        Code("session", setup, struct.pack("=Q", most)),
    )
