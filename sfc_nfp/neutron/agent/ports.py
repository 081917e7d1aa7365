"""The ports of br-int: Neutron's, and those that the agent adds for the chains."""

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from sfc_nfp.neutron.agent.layout import PREFIX
from sfc_nfp.plugin import apps
from sfc_nfp.switch import bridge, rpc
from sfc_nfp.switch.client import Switch, SwitchError
from sfc_nfp.switch.tunnels import UDP_PORT, ports_mutation

TUNNEL = f"{PREFIX}vxlan"
OUTLET = f"{PREFIX}outlet-int"
"""Packets that leave a chain seem to come from it. What br-int floods to it is dropped."""
_NUMBERS = {TUNNEL: 65_200, OUTLET: 65_201}
"""Neutron takes a name that comes back under another number for one of its own that has moved."""
_DEAD_VLAN = 4095
"""Neutron's tag for a port that it has not wired. br-int floods nothing to such a port."""
_OURS = "sfc-nfp"
REMOVED_AT_ONCE = 64
_WATCHED = {
    "Interface": {"columns": ["name", "ofport", "external_ids"]},
    "Port": {"columns": ["name", "tag", "external_ids"]},
}


@dataclass(frozen=True, slots=True)
class Ports:
    named: Mapping[str, int]
    """The OpenFlow numbers of our own, on either bridge."""
    plugged: Mapping[str, int]
    """Those of Neutron's, by id."""
    vlans: Mapping[str, int]
    """The local VLAN of each of Neutron's ports that has been wired."""
    rows: Mapping[str, Any]
    """Our own ports' UUIDs."""
    ring: bool = False
    """The switch has the plug-in's port."""


class Watch:
    """The database sends only changes, since a few hundred chains have thousands of ports."""

    def __init__(self, switch: Switch) -> None:
        self._switch, self._lock = switch, threading.Lock()
        self._readings = _readings(switch)

    def read(self) -> Ports:
        """From any thread. It has every change that was committed before the call."""
        with self._lock:
            with suppress(OSError, StopIteration):  # The database has been away.
                return next(self._readings)
            self._switch.require()
            self._readings = _readings(self._switch)
            try:
                return next(self._readings)
            except OSError as error:
                raise SwitchError(f"the switch's database: {error.strerror or error}") from error


def _readings(switch: Switch) -> Iterator[Ports]:
    """ovsdb-server sends the updates that it owes before any answer, so an echo collects them."""
    tables: dict[str, dict[str, Any]] = {name: {} for name in _WATCHED}
    monitor = "Open_vSwitch", None, _WATCHED
    with rpc.request(switch.rundir / "db.sock", "monitor", monitor, switch.timeout) as connection:
        found = None
        for message in rpc.messages(connection):
            if message.get("error"):
                raise SwitchError(f"the database refused: {message['error']}")
            answered = "method" not in message
            updates = message["result"] if answered else message["params"][1]
            for table, rows in (updates or {}).items():
                found = None
                for uuid, row in rows.items():
                    if "new" in row:
                        tables[table][uuid] = row["new"]
                    else:
                        del tables[table][uuid]
            if answered:
                yield (found := found or _ports(tables["Interface"].values(), tables["Port"]))
                rpc.send(connection, "echo", [])


def _ports(interfaces: Collection[Any], ports: Mapping[str, Any]) -> Ports:
    rows = {e["name"]: ["uuid", u] for u, e in ports.items() if _OURS in dict(e["external_ids"][1])}
    tags = {each["name"]: each["tag"] for each in ports.values() if isinstance(each["tag"], int)}
    named, plugged, vlans = {}, {}, {}
    for each in interfaces:
        name, number = each["name"], each["ofport"]
        if not isinstance(number, int) or number < 1:
            continue
        if name in rows:
            named[name] = number
        elif identity := dict(each["external_ids"][1]).get("iface-id"):
            plugged[identity] = number
            if tags.get(name, _DEAD_VLAN) != _DEAD_VLAN:
                vlans[identity] = tags[name]
    ring = any(each["name"] == apps.PORT for each in interfaces)
    return Ports(named, plugged, vlans, rows, ring)


def add(
    chains: Switch, integration: Switch, present: Ports, patches: Mapping[str, int], *, tunnel: bool
) -> bool:
    """`patches` has each one's name on the chains' bridge, and its MTU. Says if any was missing."""
    operations: list[bridge.Operation] = []
    added: dict[str, list[list[str]]] = {chains.bridge: [], integration.bridge: []}

    def port(on: Switch, name: str, kind: str, options: Mapping[str, str], **more: int) -> None:
        if name in present.rows:
            return
        row = f"row{len(operations)}"
        interface = {"name": name, "type": kind, "options": ["map", [*options.items()]], **more}
        interface |= {"ofport_request": _NUMBERS[name]} if name in _NUMBERS else {}
        values: dict[str, Any] = {"name": name, "interfaces": ["named-uuid", f"i{row}"]}
        values["external_ids"] = ["map", [[_OURS, "true"]]]
        if on is integration and name != OUTLET:
            # As access ports they would flood to each other whatever came before its hook did.
            values |= {"tag": _DEAD_VLAN, "vlan_mode": "trunk", "trunks": _DEAD_VLAN}
        operations.append(
            {"op": "insert", "table": "Interface", "uuid-name": f"i{row}", "row": interface}
        )
        operations.append({"op": "insert", "table": "Port", "uuid-name": row, "row": values})
        added[on.bridge].append(["named-uuid", row])

    for name, mtu in patches.items():
        port(
            chains, name, "patch", {"peer": f"{name}-int"}, **({"mtu_request": mtu} if mtu else {})
        )
        port(integration, f"{name}-int", "patch", {"peer": name})
    if tunnel:
        options = {"remote_ip": "flow", "key": "flow", "dst_port": str(UDP_PORT)}
        port(integration, TUNNEL, "vxlan", options)
    if operations:
        bridge.configure(
            chains,
            [*operations, *(ports_mutation(name, "insert", rows) for name, rows in added.items())],
        )
    return bool(operations)


def remove(chains: Switch, integration: Switch, rows: Iterable[Any]) -> None:
    """Only the first few. For each, ovs-vswitchd copies all its ports, and answers nobody."""
    if going := list(islice(rows, REMOVED_AT_ONCE)):
        bridge.configure(
            chains, [ports_mutation(each.bridge, "delete", going) for each in (chains, integration)]
        )
