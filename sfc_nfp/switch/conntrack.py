"""Sets up and tears down the conntrack zones of offloaded functions."""

import re
from collections.abc import Collection
from typing import Any

from sfc_nfp.openflow.pipeline import Mark
from sfc_nfp.openflow.program import Zone
from sfc_nfp.openflow.timeouts import SWITCH_NAMES
from sfc_nfp.switch.bridge import Bridge, Operation, configure
from sfc_nfp.switch.client import Switch, SwitchError

_OPEN = re.compile(r",mark=(\d+)(?!\d|.*state=(?:TIME_WAIT|CLOSED))")
_IGNORES_NEW_POLICIES = (3, 3)
_NEUTRAL, _ITS_DEFAULT = "tcp_unack", 300
"""A timeout that the userspace datapath lacks, at the kernel's own value."""
_LIMITS_IN_DATABASE = "limits are set via database"
"""From 3.3, once anything has put a limit there, the switch takes none in any other way."""
_WHOLE_TABLE = 3_000_000
"""The userspace datapath's default for all zones together."""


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
    """Of the zones' sizes and times. The switch forgets them when it restarts."""
    if not zones:
        return
    limits = (f"zone={zone.number},limit={zone.limit}" for zone in zones)
    if not _took(switch, "dpctl/ct-set-limits", _datapath(bridge), *limits):
        settings = (("--", "set-zone-limit", bridge.datapath, z.number, z.limit) for z in zones)
        switch.vsctl(*(str(word) for each in settings for word in each))
    largest = max(zone.limit for zone in zones)
    if largest > _WHOLE_TABLE and bridge.datapath == "netdev":
        present = int(switch.appctl("dpctl/ct-get-maxconns", _datapath(bridge)))
        # One zone must not be able to leave the others no room.
        wanted = max(present, largest + _WHOLE_TABLE)
        switch.appctl("dpctl/ct-set-maxconns", _datapath(bridge), str(wanted))
    if switch.release() >= _IGNORES_NEW_POLICIES:
        _stir_policies(switch)


def _took(switch: Switch, *command: str) -> bool:
    try:
        switch.appctl(*command)
    except SwitchError as error:
        if _LIMITS_IN_DATABASE not in error.cause:
            raise
        return False
    return True


def _stir_policies(switch: Switch) -> None:
    """From 3.3, ct_zones_reconfigure() hands on a zone's timeouts only when it sees them change.

    A new zone, and every zone after a restart, would keep the defaults. So each policy is changed
    in a way that means nothing. That is done once a run, since open connections lose the old one.
    """
    stirred = ["map", [["sfc-nfp-run", switch.run_id()]]]
    table = {"table": "CT_Timeout_Policy"}
    [found] = switch.transact(
        {"op": "select", **table, "where": [["external_ids", "excludes", stirred]]}
    )
    updates: list[Operation] = []
    for row in found["rows"]:
        timeouts = dict(row["timeouts"][1])
        if timeouts.keys() - {_NEUTRAL} == SWITCH_NAMES.keys():
            if timeouts.pop(_NEUTRAL, None) is None:
                timeouts[_NEUTRAL] = _ITS_DEFAULT
            changed = {"timeouts": ["map", [*timeouts.items()]], "external_ids": stirred}
            where = [["_uuid", "==", row["_uuid"]]]
            updates.append({"op": "update", **table, "where": where, "row": changed})
    if updates:
        configure(switch, updates)


def release(switch: Switch, bridge: Bridge, numbers: Collection[int]) -> None:
    """Forget the zones' connections and limits."""
    for number in numbers:
        switch.ofctl("ct-flush-zone", str(number))
    if numbers:
        # A limit in the database goes with its zone's row.
        zones = f"zone={','.join(map(str, numbers))}"
        _took(switch, "dpctl/ct-del-limits", _datapath(bridge), zones)


def listing(switch: Switch, bridge: Bridge, zone: int, *options: str) -> str:
    """One connection a line. A host may have both kinds of datapath, so it is named."""
    return switch.appctl("dpctl/dump-conntrack", *options, _datapath(bridge), f"zone={zone}")


def carried(switch: Switch, bridge: Bridge, zone: int) -> int:
    """How many open connections of the zone are the switch's own."""
    marks = _OPEN.findall(listing(switch, bridge, zone))
    return sum(bool(int(mark) & Mark.SWITCH) for mark in marks)
