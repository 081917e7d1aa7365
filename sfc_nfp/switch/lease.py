"""Keeps the switch running the rules of a function with `refresh`, for a limited time."""

from sfc_nfp.openflow import rules
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.record import Record


def renew(switch: Switch, record: Record, function: str, seconds: int) -> None:
    """Call it only when the switch holds the rules that were just read from the function."""
    switch.ofctl("add-flow", rules.lease(record.id, record.functions[function].slot, seconds))
