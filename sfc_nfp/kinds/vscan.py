"""DPX's vertical scan detector: probes of many ports."""

from nfp_analyzer.native import Response
from sfc_nfp.kinds import Params, Spec, _scans, _subjects

KEYS = ("ports", "time", *_subjects.KEYS)
POLICY = Response.ALERT


def read(params: Params) -> Spec:
    grouping = _subjects.grouping(params, _subjects.ADDRESSES, _subjects.ADDRESSES)
    return _scans.spec(params, "vscan", grouping, "ports", 100)
