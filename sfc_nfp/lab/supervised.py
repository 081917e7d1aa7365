"""`sfc-nfp run` and the other commands, as processes, against a lab's switch."""

import sys
from collections.abc import Sequence
from pathlib import Path

from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.namespace import Daemon
from sfc_nfp.lab.vswitch import VSwitch


def environment(lab: Lab, vswitch: VSwitch | None = None) -> dict[str, str]:
    """State is kept in the lab's folder, whatever the host's settings say."""
    folder = (vswitch or lab.vswitch).folder
    values = {
        "BRIDGE": lab.switch.bridge,
        "OVS_RUNDIR": folder,
        "STATE_PATH": folder / "state",
        "METRICS_PORT": 0,
    }
    return {f"OS_SFC_NFP__{key}": str(value) for key, value in values.items()}


def command(lab: Lab, *words: str | Path, vswitch: VSwitch | None = None) -> list[str]:
    settings = (f"{key}={value}" for key, value in environment(lab, vswitch).items())
    return ["env", *settings, sys.executable, "-m", "sfc_nfp", *map(str, words)]


def supervise(lab: Lab, chains: Sequence[Path], vswitch: VSwitch | None = None) -> Daemon:
    """It runs in the switch's namespace, and has applied the chains when this returns."""
    vswitch = vswitch or lab.vswitch
    namespace = vswitch.namespace
    namespace.ip(["link set lo up"])
    log = vswitch.folder / "supervisor.log"
    words = command(lab, "run", *chains, vswitch=vswitch)
    daemon = namespace.spawn(*words, log=log, name="the supervisor")
    daemon.wait_until(lambda: "Supervising" in daemon.output())
    return daemon
