"""The Open vSwitch settings that load the plug-in and give it a ring port."""

import json
import os
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Any

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import ETHERNET_MTU
from sfc_nfp.plugin import control, leave
from sfc_nfp.plugin.apps import PORT
from sfc_nfp.plugin.build import LIBRARY
from sfc_nfp.switch.client import Switch

DEVICE = "net_ring_nfp"
"""The plug-in attaches to the DPDK device of this name, or to the next."""
OFFLOAD_DEVICE = "net_failsafe_nfp,dev(ffff:ff:1f.7),hotplug_poll=31536000000"
"""The driver wants a sub-device, so it gets one that no machine has, and looks for it yearly.

dataplane/src/intake.c says why.
"""
_TAG_ROOM = 12
_LARGEST_RING_MTU = 9702


def lasting_place(built: Path) -> Path:
    """Builds are in a cache, which may be emptied, and without its library the switch aborts."""
    prefix = Path("/usr/local") if os.geteuid() == 0 else Path.home() / ".local"
    return prefix / "lib/sfc-nfp" / built.parent.name / LIBRARY


def copy(built: Path, library: Path) -> None:
    """With its modules. A folder's name is a digest, so one that exists is left alone."""
    if library.parent.exists():
        return
    folder = library.parents[1]
    try:
        leave.make(folder)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, "draft")
            shutil.copytree(built.parent, draft, ignore=shutil.ignore_patterns("*-bench"))
            draft.rename(library.parent)
    except OSError as error:
        raise InputError(f"cannot put the plug-in in {folder}: {error}; give --folder") from error


def eal_arguments(library: Path | None, existing: str = "") -> str:
    """`dpdk-extra` with this build of the plug-in, or none, in place of any other."""
    words: list[str] = []
    for word in shlex.split(existing):
        if Path(word).name == LIBRARY and words[-1:] == ["-d"]:
            words.pop()
        else:
            words.append(word)
    return shlex.join([*words, "-d", str(library)] if library else words)


def port_commands(bridge: str, mtu: int = ETHERNET_MTU, *, tso: bool = False) -> list[str]:
    """Arguments for ovs-vsctl. `mtu` is the largest of the ports that chains use."""
    if not 68 <= mtu <= _LARGEST_RING_MTU - _TAG_ROOM:
        raise InputError(f"the ring port carries MTUs from 68 to {_LARGEST_RING_MTU - _TAG_ROOM}")
    device = json.dumps(OFFLOAD_DEVICE) if tso else DEVICE
    return [
        *("--", "--may-exist", "add-port", bridge, PORT),
        *("--", "set", "Interface", PORT, "type=dpdk", f"options:dpdk-devargs={device}"),
        *("options:n_rxq=1", f"mtu_request={mtu + _TAG_ROOM}"),
    ]


def _loading(switch: Switch, library: Path | None) -> list[str]:
    existing = dict(_rows(switch, "Open_vSwitch", "other_config")[0][0][1]).get("dpdk-extra", "")
    extra = json.dumps(eal_arguments(library, existing), ensure_ascii=False)
    return ["--", "set", "Open_vSwitch", ".", f"other_config:dpdk-extra={extra}"]


def removal(switch: Switch) -> list[str]:
    """Arguments for one ovs-vsctl transaction that undoes `commands_for`."""
    return [*_loading(switch, None), "--", "--if-exists", "del-port", switch.bridge, PORT]


def commands_for(switch: Switch, library: Path, mtu: int | None = None) -> list[str]:
    """Arguments for one ovs-vsctl transaction. By default the ring fits the bridge's largest MTU.

    DPDK loads a library only when ovs-vswitchd starts.
    """
    if mtu is None:
        others = set(switch.vsctl("list-ifaces", switch.bridge).split()) - {PORT}
        sizes = _rows(switch, "Interface", "name,mtu")
        mtu = max(
            [ETHERNET_MTU, *(size for name, size in sizes if name in others and type(size) is int)]
        )
    # A switch keeps TSO on until it restarts, whatever the setting has become.
    tso = control.tso_enabled(switch) or port_takes_tso(switch)
    return _loading(switch, library) + port_commands(switch.bridge, mtu, tso=tso)


def port_takes_tso(switch: Switch) -> bool:
    if switch.release() >= (3, 2):
        key = "status:tx_tcp_seg_offload"
        return "true" in switch.vsctl("--if-exists", "get", "Interface", PORT, key)
    ports = switch.appctl("dpif/show").splitlines()
    return any(line.split()[:1] == [PORT] and "tx_tso_offload=true" in line for line in ports)


def _rows(switch: Switch, table: str, columns: str) -> list[list[Any]]:
    listing = switch.vsctl("--format=json", f"--columns={columns}", "list", table)
    rows: list[list[Any]] = json.loads(listing)["data"]
    return rows
