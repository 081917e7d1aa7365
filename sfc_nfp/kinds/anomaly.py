"""DPX's anomaly detector: traffic far above its usual rate."""

import struct

from nfp_analyzer.native import Code, Response
from sfc_nfp.kinds import Params, Spec, _subjects
from sfc_nfp.kinds.dos import BYTES_PER_MEGABIT, LONGEST_WINDOW

KEYS = ("percent", "floor_mbps", "time", "history")
POLICY = Response.ALERT


def read(params: Params) -> Spec:
    seconds = _subjects.window(params, 1, LONGEST_WINDOW)
    percent = params.integer("percent", 1, 1_000_000, 200)
    floor = params.number("floor_mbps", 0.001, 100_000, "Mb/s", 10)
    history = params.integer("history", 3, 1 << 16, 60)
    return Spec(
        f"detects traffic more than {percent} % above its usual rate",
        _subjects.FOOTPRINT,
        Code(
            "anomaly",
            struct.pack("=QQ", _subjects.nanoseconds(seconds), history),
            struct.pack("=QQ", percent, round(floor * BYTES_PER_MEGABIT * seconds)),
        ),
    )
