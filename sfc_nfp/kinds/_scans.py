"""What vscan and hscan share."""

import struct

from nfp_analyzer.native import Code
from sfc_nfp.kinds import Params, Spec, _subjects
from sfc_nfp.kinds._subjects import Grouping


def spec(params: Params, module: str, grouping: Grouping, key: str, default: int) -> Spec:
    """`key` names the threshold, and what it counts."""
    seconds, most = _subjects.window(params, 5), params.integer(key, 1, 1 << 20, default)
    if most >= grouping.size:
        culprit = params.keys.get(key) or params.keys["size"]
        raise culprit.error(f"a table of size {grouping.size} cannot count more than {most} {key}")
    return Spec(
        f"detects probes of more than {most} {key} in {seconds:g} s {grouping}",
        _subjects.FOOTPRINT,
        Code(module, bytes(grouping), struct.pack("=QQ", _subjects.nanoseconds(seconds), most)),
    )
