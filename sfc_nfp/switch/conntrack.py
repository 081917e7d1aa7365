"""Sets up and tears down the conntrack zones of offloaded functions."""

import re
from collections.abc import Collection
from typing import Any

from sfc_nfp.openflow.pipeline import Mark
from sfc_nfp.openflow.program import Zone
from sfc_nfp.switch.bridge import Bridge, Operation
from sfc_nfp.switch.client import Switch

_OPEN = re.compile(r",mark=(\d+)(?!\d|.*state=(?:TIME_WAIT|CLOSED))")


def timeout_operations(
    switch: Switch, bridge: Bridge, old: Collection[Zone], new: Collection[Zone]
) -> list[Operation]:
    """For OVSDB, so that they share a transaction with the chains' records."""
    before, after = ({zone.number: zone.timeouts for zone in each} for each in (old, new))
    changed = [n for n in before.keys() | after.keys() if before.get(n) != after.get(n)]
    if not changed:
        return []
    operations: list[Operation] = []
    policies: dict[str, list[str]] = {}
    rows = []

    def insert(table: str, row: dict[str, Any]) -> list[str]:
        name = f"row{len(operations)}"
        operations.append({"op": "insert", "table": table, "uuid-name": name, "row": row})
        return ["named-uuid", name]

    for number in filter(after.__contains__, changed):
        timeouts = sorted(after[number].items())
        if str(timeouts) not in policies:
            policies[str(timeouts)] = insert("CT_Timeout_Policy", {"timeouts": ["map", timeouts]})
        rows.append([number, insert("CT_Zone", {"timeout_policy": policies[str(timeouts)]})])
    mutations = [["ct_zones", "delete", ["set", changed]], ["ct_zones", "insert", ["map", rows]]]
    where = [["_uuid", "==", _datapath_row(switch, bridge.datapath)]]
    return [
        *operations,
        {"op": "mutate", "table": "Datapath", "where": where, "mutations": mutations},
    ]


def _datapath_row(switch: Switch, kind: str) -> Any:
    """Timeouts hang from it. It is made if there is none."""
    root = {"table": "Open_vSwitch", "where": []}
    entry = ["map", [[kind, ["named-uuid", "made"]]]]
    # An insert leaves a key that is there, and the database then drops the row that none names.
    *_, selected = switch.transact(
        {"op": "insert", "table": "Datapath", "uuid-name": "made", "row": {}},
        {"op": "mutate", **root, "mutations": [["datapaths", "insert", entry]]},
        {"op": "select", **root, "columns": ["datapaths"]},
    )
    return dict(selected["rows"][0]["datapaths"][1])[kind]


def _datapath(bridge: Bridge) -> str:
    return f"{bridge.datapath}@ovs-{bridge.datapath}"


def set_limits(switch: Switch, bridge: Bridge, zones: Collection[Zone]) -> None:
    """The switch forgets these when it restarts."""
    if zones:
        limits = (f"zone={zone.number},limit={zone.limit}" for zone in zones)
        switch.appctl("dpctl/ct-set-limits", _datapath(bridge), *limits)


def release(switch: Switch, bridge: Bridge, numbers: Collection[int]) -> None:
    """Forget the zones' connections and limits."""
    for number in numbers:
        switch.ofctl("ct-flush-zone", str(number))
    if numbers:
        switch.appctl(
            "dpctl/ct-del-limits", _datapath(bridge), f"zone={','.join(map(str, numbers))}"
        )


def carried(switch: Switch, bridge: Bridge, zone: int) -> int:
    """How many open connections of the zone are the switch's own."""
    listed = switch.appctl("dpctl/dump-conntrack", _datapath(bridge), f"zone={zone}")
    return sum(bool(int(mark) & Mark.SWITCH) for mark in _OPEN.findall(listed))
