"""Where the parts of a running stack are. It is all that another process needs to use them."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sfc_nfp.lab.openstack.devstack import VENV
from sfc_nfp.lab.vswitch import SwitchOptions

NFP, STOCK, ODL = "nfp", "ovs", "odl"
DRIVERS = (NFP, STOCK, ODL)
"""The last is ours with `backend = odl`."""
CONTROLLER = "controller"
HOSTS = ("compute1", "compute2")

# These addresses exist only inside the lab's namespaces.
ADDRESS = "100.126.0.1"
KEYSTONE_PORT, NEUTRON_PORT, RABBIT_PORT = 5000, 9696, 5672
AUTH_URL = f"http://{ADDRESS}:{KEYSTONE_PORT}/v3"
ADMIN = "admin"
_PORTS_A_HOST = 32


def management_address(host: str) -> str:
    return f"100.126.0.{11 + HOSTS.index(host)}"


def tunnel_address(host: str) -> str:
    return f"100.126.1.{11 + HOSTS.index(host)}"


@dataclass(frozen=True, slots=True)
class Options:
    driver: str = NFP
    hosts: int = 1
    plugin: bool = True
    """Whether the switches load the plug-in."""
    debug: bool = False

    @property
    def switch(self) -> SwitchOptions:
        return SwitchOptions(plugin=self.plugin, ports=_PORTS_A_HOST)


@dataclass(frozen=True, slots=True)
class Site:
    options: Options
    folder: Path
    """Holds each service's settings, and its log as NAME.log."""
    password: str
    """The admin user's."""
    namespaces: Mapping[str, Path]
    rundirs: Mapping[str, Path]
    """Of each compute host's switch."""

    def environment(self) -> dict[str, str]:
        """For OpenStack's programs. What they write stays in the stack's folder."""
        places = dict.fromkeys(("HOME", "TMPDIR", "XDG_RUNTIME_DIR"), str(self.folder))
        # `make` runs the lab as root in a user's clone, where Python must write nothing.
        elsewhere = "/var/cache/sfc-nfp/bytecode" if sys.dont_write_bytecode else ""
        return {
            **places,
            "PATH": f"{VENV}/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "PYTHONWARNINGS": "ignore",
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": elsewhere,
            "TEMPEST_CONFIG_DIR": str(self.folder),
            "no_proxy": ADDRESS,
        }
