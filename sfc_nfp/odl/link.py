"""What a bridge's database says of OpenDaylight: its controller, and the chains that it gave."""

import json
import socket
from collections.abc import Mapping

from sfc_nfp.odl.restconf import bracketed
from sfc_nfp.switch import bridge
from sfc_nfp.switch.client import Switch, SwitchError

_MARK = "sfc-nfp-odl-"
_OURS = ["map", [["sfc-nfp", "odl"]]]


def target(host: str, port: int, *, tls: bool) -> str:
    try:
        address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))[4][0]
    except OSError as error:
        raise SwitchError(f"{host}: {error.strerror}") from None
    return f"{'ssl' if tls else 'tcp'}:{bracketed(str(address))}:{port}"


def connect(switch: Switch, to: str) -> None:
    """Give the bridge that controller, in place of any that this has given it before.

    It is of the type `service`. A primary one would flush the bridge, get every probe as a
    packet-in, and bring hidden in-band flows that lead past the chains.
    """
    row = {"table": "Bridge", "where": [["name", "==", switch.bridge]]}
    ours = {"table": "Controller", "where": [["external_ids", "includes", _OURS]]}
    bridges, controllers = switch.transact(
        {"op": "select", **row, "columns": ["controller"]},
        {"op": "select", **ours, "columns": ["_uuid", "target"]},
    )
    held = json.dumps(bridges["rows"])
    old = [each for each in controllers["rows"] if each["_uuid"][1] in held]
    if [each["target"] for each in old] == [to]:
        return
    controller = {
        "target": to,
        "type": "service",
        "connection_mode": "out-of-band",
        "enable_async_messages": False,
        "max_backoff": 1000,
        "external_ids": _OURS,
    }
    mutations = [
        ["controller", "delete", ["set", [each["_uuid"] for each in old]]],
        ["controller", "insert", ["named-uuid", "odl"]],
    ]
    insert = {"op": "insert", "table": "Controller", "row": controller, "uuid-name": "odl"}
    bridge.configure(switch, [insert, {"op": "mutate", **row, "mutations": mutations}])


def revisions(switch: Switch) -> dict[str, str | None]:
    """For each chain that came from OpenDaylight, the `revision` that the switch has committed.

    Empty for one without that leaf, and None before the first commit.
    """
    where = [["name", "==", switch.bridge]]
    select = {"op": "select", "table": "Bridge", "where": where, "columns": ["external_ids"]}
    return {
        key.removeprefix(_MARK): json.loads(text)
        for row in switch.transact(select)[0]["rows"]
        for key, text in row["external_ids"][1]
        if key.startswith(_MARK)
    }


def mark(switch: Switch, chains: Mapping[str, str | None]) -> None:
    _write(switch, {_MARK + name: json.dumps(revision) for name, revision in chains.items()})


def unmark(switch: Switch, name: str) -> None:
    _write(switch, {_MARK + name: None})


def _write(switch: Switch, entries: Mapping[str, str | None]) -> None:
    if entries:
        bridge.write(switch, bridge.read(switch), entries, ())
