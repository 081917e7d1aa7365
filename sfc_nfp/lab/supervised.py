"""`sfc-nfp run` and the other commands, as processes, against a lab's switch."""

import sys
from collections.abc import Sequence
from pathlib import Path

from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.namespace import Daemon


def command(lab: Lab, *words: str | Path) -> list[str]:
    """Its settings and state are in the lab's folder."""
    folder = lab.vswitch.folder
    settings = folder / "sfc-nfp.conf"
    values = {
        "bridge": lab.switch.bridge,
        "ovs_rundir": folder,
        "state_path": folder / "state",
        "metrics_port": 0,
    }
    if not settings.exists():
        settings.write_text("[sfc_nfp]\n" + "".join(f"{k} = {v}\n" for k, v in values.items()))
    return [sys.executable, "-m", "sfc_nfp", *map(str, words), "--config-file", str(settings)]


def supervise(lab: Lab, chains: Sequence[Path]) -> Daemon:
    """It runs in the switch's namespace, and has applied the chains when this returns."""
    namespace = lab.vswitch.namespace
    namespace.ip(["link set lo up"])
    log = lab.vswitch.folder / "supervisor.log"
    daemon = namespace.spawn(*command(lab, "run", *chains), log=log, name="the supervisor")
    daemon.wait_until(lambda: "Supervising" in daemon.output())
    return daemon
