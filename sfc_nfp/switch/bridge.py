"""One bridge in the switch's database: a snapshot of it, and changes to its `external_ids`."""

import time
from collections import ChainMap
from collections.abc import Iterable, Iterator, KeysView, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, cast

from nfp_analyzer.fields import ETHERNET_MTU
from sfc_nfp.openflow.program import Port
from sfc_nfp.switch.client import Switch, SwitchError
from sfc_nfp.switch.record import KEY_PREFIX, LEFTOVER_PREFIX, Holdings, Record, decode

type Operation = dict[str, Any]

_COLUMNS = {
    "Bridge": ["_uuid", "name", "fail_mode", "datapath_type", "external_ids"],
    "Port": ["_uuid", "interfaces"],
    "Interface": ["_uuid", "name", "ofport", "mtu", "mtu_request"],
    "Open_vSwitch": ["other_config"],
}
_ROOT = {"table": "Open_vSwitch", "where": []}
_POLL = 0.002
_MANY_CHAINS = 100
_MOST_LOOK_UPS = 32
"""Past these it is quicker to read every port."""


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

    def records_with(self, newer: Iterable[Record]) -> Mapping[str, Record]:
        """Unlike a copy, it decodes only those that are asked for."""
        return ChainMap({each.name: each for each in newer}, cast(dict[str, Record], self.records))


def read(switch: Switch, *, lazily: bool = False) -> Bridge:
    """`lazily`, a crowded bridge's ports are each read when first asked for, and not as of now."""
    switch.require()
    bridges, [root] = _rows(switch, _select("Bridge"), _select("Open_vSwitch"))
    row = next((each for each in bridges if each["name"] == switch.bridge), None)
    if row is None:
        raise SwitchError(f"the switch has no bridge {switch.bridge}")
    if dict(root["other_config"][1]).get("vlan-limit", "1") != "1":
        # With two tags parsed, pushing a third loses one, and cached flows ignore the second.
        raise SwitchError("chains need Open vSwitch's default of other_config:vlan-limit=1")
    records, ports = _Records(row), _Ports(switch, row["_uuid"])
    return Bridge(
        row["_uuid"][1],
        row["fail_mode"] == "secure",
        row["datapath_type"] or "system",
        ports if lazily and len(records) > _MANY_CHAINS else ports.every(),
        records,
        {
            key.removeprefix(LEFTOVER_PREFIX): Holdings.decode(key, text)
            for key, text in _entries(row, LEFTOVER_PREFIX)
        },
        frozenset(r.id for other in bridges if other is not row for r in _Records(other).values()),
        dict(row["external_ids"][1]),
    )


def _select(table: str, *where: list[Any], columns: Sequence[str] = ()) -> Operation:
    return {"op": "select", "table": table, "where": where, "columns": columns or _COLUMNS[table]}


def _rows(switch: Switch, *selects: Operation) -> list[list[dict[str, Any]]]:
    return [each["rows"] for each in switch.transact(*selects)]


class _Ports(Mapping[str, Port]):
    """A name keeps its first answer."""

    def __init__(self, switch: Switch, bridge: list[str]) -> None:
        self._switch, self._bridge = switch, ["_uuid", "==", bridge]
        self._known: dict[str, Port | None] = {}
        self._every: dict[str, Port] | None = None

    def every(self) -> dict[str, Port]:
        if self._every is None:
            listed = _select("Bridge", self._bridge, columns=["ports"])
            rows, ports, interfaces = _rows(
                self._switch, listed, _select("Port"), _select("Interface")
            )
            own = {uuid for row in rows for uuid in _uuids(row["ports"])}
            ours = {u for p in ports if p["_uuid"][1] in own for u in _uuids(p["interfaces"])}
            found = {each["name"]: _port(each) for each in interfaces if each["_uuid"][1] in ours}
            self._every = {name: port for name, port in (found | self._known).items() if port}
        return self._every

    def _look_up(self, name: str) -> Port | None:
        def rows(table: str, *where: list[Any]) -> list[dict[str, Any]]:
            columns = () if table == "Interface" else ["_uuid"]
            return _rows(self._switch, _select(table, *where, columns=columns))[0]

        for interface in rows("Interface", ["name", "==", name]):
            for port in rows("Port", ["interfaces", "includes", interface["_uuid"]]):
                if rows("Bridge", self._bridge, ["ports", "includes", port["_uuid"]]):
                    return _port(interface)
        return None

    def __getitem__(self, name: str) -> Port:
        if self._every is not None or len(self._known) >= _MOST_LOOK_UPS:
            return self.every()[name]
        if name not in self._known:
            self._known[name] = self._look_up(name)
        if port := self._known[name]:
            return port
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.every())

    def __len__(self) -> int:
        return len(self.every())

    def keys(self) -> KeysView[str]:
        return _Names(self)


class _Names(KeysView[str]):
    def __ge__(self, other: Set[Any]) -> bool:
        """The inherited one counts its own members first."""
        return all(name in self for name in other)


def _port(interface: Mapping[str, Any]) -> Port | None:
    mtu = _number(interface["mtu"]) or _number(interface["mtu_request"]) or ETHERNET_MTU
    return Port(interface["ofport"], mtu) if _number(interface["ofport"]) > 0 else None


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
