"""DPX's DoS detector: traffic above a rate."""

import struct

from nfp_analyzer.native import Code, Response
from sfc_nfp.kinds import Params, Spec, _subjects

KEYS = ("mbps", "pps", "time", *_subjects.KEYS)
POLICY = Response.ALERT
LONGEST_WINDOW = 10
"""A slice of it counts bytes in 32 bits."""
BYTES_PER_MEGABIT = 125_000


def read(params: Params) -> Spec:
    packets = "pps" in params.keys
    if packets and "mbps" in params.keys:
        raise params.keys["pps"].error("give either mbps or pps; for both, use two functions")
    grouping, seconds = _subjects.grouping(params, ()), _subjects.window(params, 1, LONGEST_WINDOW)
    if packets:
        rate = params.number("pps", 0.1, 1e9, "packets a second", 0)
    else:
        rate = params.number("mbps", 0.001, 100_000, "Mb/s", 1000)
    most = round(rate * seconds * (1 if packets else BYTES_PER_MEGABIT))
    setup = bytes(grouping) + struct.pack("=QQ", _subjects.nanoseconds(seconds), packets)
    return Spec(
        f"detects more than {rate:g} {'packets/s' if packets else 'Mb/s'} {grouping}",
        _subjects.FOOTPRINT,
        Code("dos", setup, struct.pack("=Q", most)),
    )
