"""What a bridge's database says of OpenDaylight: its controller, and the chains that it gave."""

import json
import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress

from sfc_nfp.odl.restconf import bracketed
from sfc_nfp.switch import bridge
from sfc_nfp.switch.client import Switch, SwitchError

_MARK = "sfc-nfp-odl-"
_OURS = ["map", [["sfc-nfp", "odl"]]]
_NEW = ["named-uuid", "odl"]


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
    old = _controllers(switch)
    if list(old.values()) == [to]:
        return
    controller = {
        "target": to,
        "type": "service",
        "connection_mode": "out-of-band",
        "enable_async_messages": False,
        "max_backoff": 1000,
        "external_ids": _OURS,
    }
    insert = {"op": "insert", "table": "Controller", "row": controller, "uuid-name": "odl"}
    added = {"op": "mutate", **_row(switch), "mutations": [["controller", "insert", _NEW]]}
    bridge.configure(switch, [_removal(switch, old), insert, added])


def disconnect(switch: Switch) -> None:
    """The switch has closed the connection when this returns."""
    if ours := _controllers(switch):
        bridge.configure(switch, [_removal(switch, ours)])


def _row(switch: Switch) -> bridge.Operation:
    return {"table": "Bridge", "where": [["name", "==", switch.bridge]]}


def _controllers(switch: Switch) -> dict[str, str]:
    """The target of each that `connect` has given this bridge, by UUID."""
    ours = {"table": "Controller", "where": [["external_ids", "includes", _OURS]]}
    bridges, controllers = switch.transact(
        {"op": "select", **_row(switch), "columns": ["controller"]},
        {"op": "select", **ours, "columns": ["_uuid", "target"]},
    )
    held = json.dumps(bridges["rows"])
    return {e["_uuid"][1]: e["target"] for e in controllers["rows"] if e["_uuid"][1] in held}


def _removal(switch: Switch, controllers: Iterable[str]) -> bridge.Operation:
    going = ["set", [["uuid", each] for each in controllers]]
    return {"op": "mutate", **_row(switch), "mutations": [["controller", "delete", going]]}


def datapath_id(switch: Switch) -> str:
    """In decimal, as in the name of its node."""
    select = {"op": "select", **_row(switch), "columns": ["datapath_id"]}
    with suppress(IndexError, TypeError):
        return str(int(switch.transact(select)[0]["rows"][0]["datapath_id"], 16))
    raise SwitchError(f"the switch does not run a bridge {switch.bridge}")


def revisions(switch: Switch) -> dict[str, str | None]:
    """For each chain that came from OpenDaylight, the `revision` that the switch has committed.

    Empty for one without that leaf, and None before the first commit.
    """
    select = {"op": "select", **_row(switch), "columns": ["external_ids"]}
    return {
        key.removeprefix(_MARK): json.loads(text)
        for row in switch.transact(select)[0]["rows"]
        for key, text in row["external_ids"][1]
        if key.startswith(_MARK)
    }


def mark(switch: Switch, chains: Mapping[str, str | None]) -> None:
    _write(switch, {_MARK + name: json.dumps(revision) for name, revision in chains.items()})


def unmark(switch: Switch, names: Iterable[str]) -> None:
    _write(switch, {_MARK + name: None for name in names})


def _write(switch: Switch, entries: Mapping[str, str | None]) -> None:
    if entries:
        bridge.write(switch, bridge.read(switch), entries, ())
