"""Sets up and tears down the conntrack zones of offloaded functions."""

from collections.abc import Collection

from sfc_nfp.openflow.program import Zone
from sfc_nfp.switch.bridge import Bridge
from sfc_nfp.switch.client import Switch


def list_datapath(switch: Switch, bridge: Bridge) -> None:
    """Make the database row that timeouts hang from."""
    if not bridge.datapath_listed:
        switch.vsctl(
            *("--", "--id=@datapath", "create", "Datapath", "datapath_version=0"),
            *("--", "set", "Open_vSwitch", ".", f"datapaths:{bridge.datapath}=@datapath"),
        )


def timeout_commands(bridge: Bridge, old: Collection[Zone], new: Collection[Zone]) -> list[str]:
    """For ovs-vsctl, so that they share a transaction with the chain's record."""
    commands = []
    for zone in old:
        if zone not in new:
            commands += ["--", "--if-exists", "del-zone-tp", bridge.datapath, f"zone={zone.number}"]
    for zone in new:
        if zone not in old:
            commands += ["--", "--may-exist", "add-zone-tp", bridge.datapath, f"zone={zone.number}"]
            commands += [f"{name}={seconds}" for name, seconds in zone.timeouts.items()]
    return commands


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
