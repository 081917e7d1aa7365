"""Keys for OpenDaylight and for the lab's switches, each from a private authority of its own."""

import subprocess
from dataclasses import replace
from pathlib import Path

from sfc_nfp.lab.namespace import require
from sfc_nfp.odl.server import Options
from sfc_nfp.switch.client import Switch

_AUTHORITY = "-addext", "keyUsage=critical,keyCertSign"


def secure(options: Options, folder: Path) -> Options:
    """With TLS on both ports, by keys that this makes in a new folder."""
    folder.mkdir(mode=0o700)
    addresses = dict.fromkeys((options.address, options.openflow_address))
    named = "-addext", f"subjectAltName={','.join(f'IP:{each}' for each in addresses)}"
    for name, more in (
        ("ca", _AUTHORITY),
        ("odl", (*_signed("ca"), *named)),
        ("switches-ca", _AUTHORITY),
        ("switch", _signed("switches-ca")),
    ):
        key = "-newkey", "rsa:2048", "-noenc", "-keyout", f"{name}.key"
        made = "-subj", f"/CN={name}", "-out", f"{name}.pem", *more
        command = require("openssl"), "req", "-x509", *key, *made
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return replace(
        options,
        certificate=folder / "odl.pem",
        key=folder / "odl.key",
        switch_ca=folder / "switches-ca.pem",
    )


def _signed(by: str) -> tuple[str, ...]:
    return "-CA", f"{by}.pem", "-CAkey", f"{by}.key", "-addext", "basicConstraints=CA:FALSE"


def authority(options: Options) -> str:
    """The file of the one that signed OpenDaylight's certificate, if `secure` has made that."""
    return str(options.certificate.with_name("ca.pem")) if options.certificate else ""


def give(switch: Switch, folder: Path) -> None:
    """The keys that `secure` made there."""
    switch.vsctl("set-ssl", *(str(folder / e) for e in ("switch.key", "switch.pem", "ca.pem")))
