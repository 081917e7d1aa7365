"""`sfc-nfp run` and the other commands, as processes, against a lab's switch."""

import sys
from collections.abc import Sequence
from pathlib import Path

from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.namespace import Daemon


def environment(lab: Lab) -> dict[str, str]:
    """State is kept in the lab's folder, whatever the host's settings say."""
    folder = lab.vswitch.folder
    values = {
        "BRIDGE": lab.switch.bridge,
        "OVS_RUNDIR": folder,
        "STATE_PATH": folder / "state",
        "METRICS_PORT": 0,
    }
    return {f"OS_SFC_NFP__{key}": str(value) for key, value in values.items()}


def command(lab: Lab, *words: str | Path) -> list[str]:
    settings = (f"{key}={value}" for key, value in environment(lab).items())
    return ["env", *settings, sys.executable, "-m", "sfc_nfp", *map(str, words)]


def supervise(lab: Lab, chains: Sequence[Path]) -> Daemon:
    """It runs in the switch's namespace, and has applied the chains when this returns."""
    namespace = lab.vswitch.namespace
    namespace.ip(["link set lo up"])
    log = lab.vswitch.folder / "supervisor.log"
    daemon = namespace.spawn(*command(lab, "run", *chains), log=log, name="the supervisor")
    daemon.wait_until(lambda: "Supervising" in daemon.output())
    return daemon
