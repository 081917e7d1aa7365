"""Installs and configures by the DevStack plug-in's own phases, so that the lab tests them."""

import fcntl
import hashlib
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from sfc_nfp.lab.namespace import LabError

CHECKOUT = Path(__file__).resolve().parents[3]
VENV = CHECKOUT / ".venv-openstack"
"""OpenStack has a venv of its own: its hundreds of packages would slow every other command."""


def install(progress: Callable[[str], None]) -> None:
    """Do nothing when the venv is as setup.cfg asks, and of this Python."""
    if not (CHECKOUT / "devstack/plugin.sh").exists():
        raise LabError("the OpenStack lab runs from a clone of sfc-nfp, since it uses devstack/")
    stamp = VENV / ".installed"
    with (CHECKOUT / "setup.cfg").open("rb") as requirements:
        fcntl.flock(requirements, fcntl.LOCK_EX)
        wanted = hashlib.file_digest(requirements, "sha256").hexdigest() + sys.version
        if not stamp.exists() or stamp.read_text() != wanted:
            progress(f"installing OpenStack into {VENV}")
            phase("install", PYTHON=sys.executable, PYTHON_VENV=VENV)
            stamp.write_text(wanted)


def phase(name: str, **variables: str | Path) -> None:
    """`variables` are DevStack's, and those of devstack/settings."""
    fixed = {"SFC_NFP_DIR": str(CHECKOUT), "Q_AGENT": "openvswitch", "ENABLED_SERVICES": ""}
    done = subprocess.run(
        ["bash", Path(__file__).with_suffix(".sh"), name],
        env={**os.environ, **fixed, **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        cause = " | ".join(done.stderr.strip().splitlines()[-6:])
        raise LabError(f"the DevStack plug-in's {name} phase failed: {cause}")
