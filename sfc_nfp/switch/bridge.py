"""One bridge in the switch's database: a snapshot of it, and changes to its `external_ids`."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from sfc_nfp.openflow.program import Port
from sfc_nfp.switch.client import Switch, SwitchError
from sfc_nfp.switch.record import KEY_PREFIX, LEFTOVER_PREFIX, Holdings, Record, decode

Operation: TypeAlias = dict[str, Any]

_COLUMNS = {
    "Bridge": ["_uuid", "name", "ports", "fail_mode", "datapath_type", "external_ids"],
    "Port": ["_uuid", "interfaces"],
    "Interface": ["_uuid", "name", "ofport", "mtu", "mtu_request"],
    "Open_vSwitch": ["other_config"],
}
_ROOT = {"table": "Open_vSwitch", "where": []}
_POLL = 0.002


@dataclass(frozen=True, slots=True)
class Bridge:
    uuid: str
    secure: bool
    datapath: str
    ports: Mapping[str, Port]
    """Those that are up."""
    records: Mapping[str, Record]
    leftovers: Mapping[str, Holdings]
    """Of the chains whose last update has not ended."""
    ids_elsewhere: frozenset[int]
    """Of the chains on other bridges, which share the conntrack zones."""
    external_ids: Mapping[str, str] = field(default_factory=dict)


def read(switch: Switch) -> Bridge:
    switch.require()
    selects = ({"op": "select", "table": t, "where": [], "columns": c} for t, c in _COLUMNS.items())
    bridges, ports, interfaces, [root] = (each["rows"] for each in switch.transact(*selects))
    row = next((each for each in bridges if each["name"] == switch.bridge), None)
    if row is None:
        raise SwitchError(f"the switch has no bridge {switch.bridge}")
    if dict(root["other_config"][1]).get("vlan-limit", "1") != "1":
        # With two tags parsed, pushing a third loses one, and cached flows ignore the second.
        raise SwitchError("chains need Open vSwitch's default of other_config:vlan-limit=1")
    own = set(_uuids(row["ports"]))
    ours = {u for port in ports if port["_uuid"][1] in own for u in _uuids(port["interfaces"])}
    return Bridge(
        row["_uuid"][1],
        row["fail_mode"] == "secure",
        row["datapath_type"] or "system",
        {
            each["name"]: Port(
                each["ofport"], _number(each["mtu"]) or _number(each["mtu_request"]) or 1500
            )
            for each in interfaces
            if each["_uuid"][1] in ours and _number(each["ofport"]) > 0
        },
        _Records(row),
        {
            key.removeprefix(LEFTOVER_PREFIX): Holdings.decode(key, text)
            for key, text in _entries(row, LEFTOVER_PREFIX)
        },
        frozenset(r.id for other in bridges if other is not row for r in _Records(other).values()),
        dict(row["external_ids"][1]),
    )


def _uuids(cell: list[Any]) -> list[str]:
    """OVSDB writes a set of one as its member."""
    return [uuid for _, uuid in (cell[1] if cell[0] == "set" else [cell])]


def _number(cell: object) -> int:
    return cell if isinstance(cell, int) else 0


def _entries(row: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    return ((key, text) for key, text in row["external_ids"][1] if key.startswith(prefix))


class _Records(Mapping[str, Record]):
    """Each is decoded when it is first asked for, since most commands need only one."""

    def __init__(self, row: Mapping[str, Any]) -> None:
        self._texts = {
            key.removeprefix(KEY_PREFIX): text for key, text in _entries(row, KEY_PREFIX)
        }
        self._decoded: dict[str, Record] = {}

    def __getitem__(self, name: str) -> Record:
        if name not in self._decoded:
            self._decoded[name] = decode(KEY_PREFIX + name, self._texts[name])
        return self._decoded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)


def write(
    switch: Switch, found: Bridge, entries: Mapping[str, str | None], settings: Sequence[Operation]
) -> None:
    """Set `external_ids`, or remove those that are None. Waits until the settings are in force."""
    if not entries:
        return
    mutations = [
        ["external_ids", "delete", ["set", list(entries)]],
        ["external_ids", "insert", ["map", [each for each in entries.items() if each[1]]]],
    ]
    where = [["_uuid", "==", ["uuid", found.uuid]]]
    mutation = {"op": "mutate", "table": "Bridge", "where": where, "mutations": mutations}
    if settings:
        configure(switch, [mutation, *settings])
    else:
        switch.transact(mutation)


def configure(switch: Switch, operations: Sequence[Operation]) -> None:
    """One transaction, which ovs-vswitchd has carried out when this returns."""
    serials = {"op": "select", **_ROOT, "columns": ["cur_cfg", "next_cfg"]}
    count = {"op": "mutate", **_ROOT, "mutations": [["next_cfg", "+=", 1]]}
    wanted = switch.transact(*operations, count, serials)[-1]["rows"][0]["next_cfg"]
    deadline = time.monotonic() + switch.timeout
    while switch.transact(serials)[0]["rows"][0]["cur_cfg"] < wanted:
        if time.monotonic() > deadline:
            raise SwitchError(f"ovs-vswitchd did not take its settings within {switch.timeout} s")
        time.sleep(_POLL)
