"""DPX's horizontal scan detector: probes of one port on many hosts."""

from nfp_analyzer.native import Response
from sfc_nfp.kinds import Params, Spec, _scans, _subjects

KEYS = ("hosts", "time", *_subjects.KEYS)
POLICY = Response.ALERT


def read(params: Params) -> Spec:
    grouping = _subjects.grouping(params, ["source"], ["source"])
    return _scans.spec(params, "hscan", grouping, "hosts", 200)
