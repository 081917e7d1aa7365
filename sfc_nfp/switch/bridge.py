"""A snapshot of one bridge in the switch's database."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sfc_nfp.openflow.program import Port
from sfc_nfp.switch.client import Switch, SwitchError
from sfc_nfp.switch.record import KEY_PREFIX, Record, decode

_COLUMNS = {
    "Bridge": "name,ports,fail_mode,datapath_type,external_ids",
    "Port": "_uuid,interfaces",
    "Interface": "_uuid,name,ofport,mtu",
    "Open_vSwitch": "datapaths,other_config",
}


@dataclass(frozen=True, slots=True)
class Bridge:
    secure: bool
    datapath: str
    datapath_listed: bool
    """The database has the row that holds this datapath's conntrack timeouts."""
    ports: Mapping[str, Port]
    """Those that are up."""
    records: Mapping[str, Record]
    ids_elsewhere: frozenset[int]
    """Of the chains on other bridges, which share the conntrack zones."""


def read(switch: Switch) -> Bridge:
    switch.require()
    commands = (("--", f"--columns={columns}", "list", name) for name, columns in _COLUMNS.items())
    output = switch.vsctl("--format=json", *(word for command in commands for word in command))
    bridges, ports, interfaces, [root] = (list(_rows(line)) for line in output.splitlines())
    row = next((each for each in bridges if each["name"] == switch.bridge), None)
    if row is None:
        raise SwitchError(f"the switch has no bridge {switch.bridge}")
    if root["other_config"].get("vlan-limit", "1") != "1":
        # With two tags parsed, pushing a third loses one, and cached flows ignore the second.
        raise SwitchError("chains need Open vSwitch's default of other_config:vlan-limit=1")
    ours = {
        uuid for port in ports if port["_uuid"][0] in row["ports"] for uuid in port["interfaces"]
    }
    datapath = row["datapath_type"] or "system"
    return Bridge(
        row["fail_mode"] == "secure",
        datapath,
        datapath in root["datapaths"],
        {
            each["name"]: Port(each["ofport"], each["mtu"] or 1500)
            for each in interfaces
            if each["_uuid"][0] in ours and each["ofport"] and each["ofport"] > 0
        },
        {record.name: record for record in _records(row)},
        frozenset(r.id for other in bridges if other is not row for r in _records(other)),
    )


def _rows(table: str) -> Iterator[dict[str, Any]]:
    document = json.loads(table)
    for row in document["data"]:
        yield dict(zip(document["headings"], map(_value, row), strict=True))


def _value(cell: Any) -> Any:
    """OVSDB writes a set of one as its member. UUIDs come out as lists, like sets of them."""
    match cell:
        case ["uuid", uuid]:
            return [uuid]
        case ["set", members]:
            return [uuid for _, uuid in members]
        case ["map", pairs]:
            return dict(pairs)
    return cell


def _records(row: Mapping[str, Any]) -> list[Record]:
    stored = row["external_ids"].items()
    return [decode(key, text) for key, text in stored if key.startswith(KEY_PREFIX)]
