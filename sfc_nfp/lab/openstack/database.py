"""MariaDB's options and Neutron's and Keystone's tables.

Migrations take a third of the start, so what they make is kept in the venv, for as long as its
packages and our own migrations stay the same.
"""

import hashlib
import os
from pathlib import Path

from sfc_nfp.lab.namespace import Namespace
from sfc_nfp.lab.openstack.devstack import CHECKOUT, VENV
from sfc_nfp.lab.openstack.site import Site

_MIGRATE = {
    "keystone": ("keystone-manage", "db_sync"),
    "neutron": ("neutron-db-manage", "upgrade", "heads"),
}
_TIMEOUT = 600


def server_options(folder: Path) -> tuple[str, ...]:
    places = (f"--datadir={folder}/mariadb", f"--socket={folder}/mariadb.sock")
    # The data need not outlast the machine.
    quick = ("--debug-no-sync", "--innodb-flush-log-at-trx-commit=2", "--innodb-doublewrite=0")
    small = ("--innodb-file-per-table=0", "--innodb-log-file-size=16M")
    return ("--no-defaults", "--user=root", *places, *quick, *small)


def create(controller: Namespace, site: Site, name: str) -> None:
    def run(*command: str | Path, stdin: str = "") -> str:
        return controller.run(*command, stdin=stdin, timeout=_TIMEOUT, env=site.environment())

    client = ("--no-defaults", f"--socket={site.folder}/mariadb.sock")
    run("mariadb", *client, stdin=f"create database {name} character set utf8")
    kept, key = VENV / f"{name}.sql", f"-- {_inputs()}\n"
    if kept.exists() and (dump := kept.read_text()).startswith(key):
        run("mariadb", *client, name, stdin=dump)
        return
    program, *arguments = _MIGRATE[name]
    run(VENV / "bin" / program, "--config-file", site.folder / f"{name}.conf", *arguments)
    partial = kept.with_suffix(f".{os.getpid()}")
    partial.write_text(key + run("mariadb-dump", *client, name))
    partial.replace(kept)


def _inputs() -> str:
    packages = sorted(each.name for each in VENV.glob("lib/*/site-packages/*.dist-info"))
    digest = hashlib.sha256(" ".join(packages).encode() + (CHECKOUT / "setup.cfg").read_bytes())
    for migration in sorted((CHECKOUT / "sfc_nfp").glob("**/versions/**/*.py")):
        digest.update(migration.read_bytes())
    return digest.hexdigest()
