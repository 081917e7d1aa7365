"""Takes traffic past a function with `on_failure: bypass`, for a limited time."""

from sfc_nfp.openflow import pipeline
from sfc_nfp.openflow.pipeline import Table
from sfc_nfp.openflow.site import timed_flow
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.record import Record

TABLE = Table.DISPATCH
_PRIORITY = 65_510
"""Above every move of the hop."""


def begin(switch: Switch, record: Record, function: str, seconds: int) -> None:
    """It times out, so that a function that has recovered is never left out for good."""
    slot = record.functions[function].slot
    flow = timed_flow(record.id, slot, TABLE, _PRIORITY, seconds, actions=Table.ONWARD.go)
    switch.ofctl("add-flow", flow)


def end(switch: Switch, record: Record, function: str) -> None:
    cookie = pipeline.transient_cookie(record.id, record.functions[function].slot)
    switch.bundle([f"flow delete table={TABLE.value},cookie={cookie:#x}/-1"])
