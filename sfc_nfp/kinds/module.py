"""`kind: module`: a module of the operator's own, which needs no Python."""

import struct

from nfp_analyzer.fields import Direction
from nfp_analyzer.footprint import ROLES
from nfp_analyzer.native import Code, Response
from sfc_nfp.kinds import Params, Spec, dpi
from sfc_nfp.plugin.leave import NAME

KEYS, REQUIRED = ("name", "setup", "rule", "settles", "stream"), ("name",)
POLICY = Response.ALERT
DIRECTIONS = frozenset(Direction)
FOOTPRINT = True


def read(params: Params) -> Spec:
    name = params.keys["name"].matching(NAME, "up to 31 small letters, digits and '-'")
    setup, rule = _bytes(params, "setup"), _bytes(params, "rule")
    code = Code(
        name, setup, rule, params.boolean("settles"), (dpi.stream(),) * params.boolean("stream")
    )
    return Spec(f"runs the module {name}", ROLES["opaque"], code, role="opaque")


def _bytes(params: Params, key: str) -> bytes:
    """A list is of 64-bit numbers. Text gets a zero byte at its end."""
    if (value := params.keys.get(key)) is None:
        return b""
    if value.is_list:
        return b"".join(struct.pack("<Q", each.integer(0, 2**63 - 1)) for each in value.items())
    return value.text("text or a list of numbers").encode() + b"\0"
