"""NEWS's hashlimit: a token bucket for each source, destination or port."""

import struct
from typing import TYPE_CHECKING

from nfp_analyzer.fields import Direction
from nfp_analyzer.limits import Bucket
from nfp_analyzer.native import Code, Response
from sfc_nfp.kinds import Params, Spec, _subjects
from sfc_nfp.kinds._subjects import Grouping

if TYPE_CHECKING:
    from sfc_nfp.openflow.place import Place

KEYS, REQUIRED = ("rate", "burst", "syn", *_subjects.KEYS), ("rate",)
POLICY = Response.DISCARD
DIRECTIONS = frozenset({Direction.FORWARD})


def code(grouping: Grouping, bucket: Bucket, *, syn: bool = False) -> Code:
    cost = _subjects.nanoseconds(1 / bucket.rate)
    return Code("hashlimit", bytes(grouping) + struct.pack("=QII", cost, bucket.burst, syn))


def meter(bucket: Bucket) -> str:
    return f"pktps,burst,stats,band=type=drop,rate={bucket.rate:.0f},burst_size={bucket.burst}"


def read(params: Params) -> Spec:
    grouping, syn = _subjects.grouping(params, ["source"]), params.boolean("syn")
    rate = params.keys["rate"].number(1e-5, 1e7, "packets a second")
    bucket = Bucket(rate, params.integer("burst", 1, 10_000, 5))
    counted = "SYNs" if syn else "packets"
    summary = f"allows {rate:g} {counted}/s {grouping}, in bursts of {bucket.burst}"
    plain = params.response is Response.DISCARD and not (grouping.fields or syn or params.clustered)
    if plain and bucket.fits_a_meter:
        return Spec(summary, _subjects.FOOTPRINT, settings=bucket)
    return Spec(summary, _subjects.FOOTPRINT, code(grouping, bucket, syn=syn))


def write(place: Place, bucket: Bucket) -> None:
    from sfc_nfp.openflow.pipeline import Table

    metered = place.meter(0, meter(bucket))
    place.site.add(Table.KIND, 10, place.site.with_ip(), metered, place.onward)
