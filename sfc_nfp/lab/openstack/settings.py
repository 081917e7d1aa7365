"""Writes each service's settings. What concerns service chains is the DevStack plug-in's to add."""

from collections.abc import Mapping
from configparser import ConfigParser
from pathlib import Path

from sfc_nfp import kinds
from sfc_nfp.lab.openstack import devstack
from sfc_nfp.lab.openstack.site import (
    ADDRESS,
    ADMIN,
    AUTH_URL,
    NFP,
    RABBIT_PORT,
    Site,
    tunnel_address,
)

Sections = Mapping[str, Mapping[str, object]]

_RECONNECT = {"rabbit_retry_backoff": 0}
_UNLIMITED = ("network", "subnet", "port", "security_group", "security_group_rule")


def write_ini(path: Path, sections: Sections) -> Path:
    parser = ConfigParser(interpolation=None)
    parser.read_dict(
        {name: {k: str(v) for k, v in keys.items()} for name, keys in sections.items()}
    )
    with path.open("w") as file:
        parser.write(file)
    return path


def keystone(site: Site) -> None:
    sections: Sections = {
        "database": _database(site, "keystone"),
        "identity": {"password_hash_rounds": 4},
        "token": {"expiration": 7 * 24 * 3600},
        "fernet_tokens": {"key_repository": site.folder / "keys"},
        "fernet_receipts": {"key_repository": site.folder / "keys"},
        "credential": {"key_repository": site.folder / "keys"},
    }
    write_ini(site.folder / "keystone.conf", sections)


def rabbitmq(site: Site, password: str) -> None:
    lines = {
        "listeners.tcp.1": f"{ADDRESS}:{RABBIT_PORT}",
        "default_user": "openstack",
        "default_pass": password,
        "log.console": "true",
        "log.file": "false",
    }
    (site.folder / "rabbitmq.conf").write_text("".join(f"{k} = {v}\n" for k, v in lines.items()))


def neutron(site: Site, driver: str, bus_password: str, odl: Mapping[str, str]) -> None:
    """The server's file, and one for each compute host's agent. `odl` is its login, if it runs."""
    chosen = {"SFC_NFP_DRIVER": NFP if odl else driver}
    chosen |= {f"SFC_NFP_{key.upper()}": value for key, value in odl.items()}
    shared = {
        "debug": site.options.debug,
        "transport_url": f"rabbit://openstack:{bus_password}@{ADDRESS}:{RABBIT_PORT}/",
        "state_path": site.folder,
    }
    locks = {"lock_path": site.folder / "locks"}
    server: Sections = {
        "DEFAULT": {
            **shared,
            "core_plugin": "ml2",
            "api_paste_config": devstack.VENV / "etc/neutron/api-paste.ini",
            "rpc_workers": 2 if odl else 1,
            "rpc_state_report_workers": 0,
            "dhcp_agent_notification": False,
            "notify_nova_on_port_status_changes": False,
            "notify_nova_on_port_data_changes": False,
        },
        "database": _database(site, "neutron"),
        "oslo_concurrency": locks,
        "oslo_messaging_rabbit": _RECONNECT,
        "keystone_authtoken": {
            "www_authenticate_uri": AUTH_URL,
            "auth_url": AUTH_URL,
            "auth_type": "password",
            "username": ADMIN,
            "password": site.password,
            "project_name": ADMIN,
            "user_domain_id": "default",
            "project_domain_id": "default",
            "interface": "public",
        },
        "quotas": {f"quota_{each}": -1 for each in _UNLIMITED},
        "ml2": {
            "type_drivers": "vxlan",
            "project_network_types": "vxlan",
            "mechanism_drivers": "openvswitch",
            "extension_drivers": "port_security",
        },
        "ml2_type_vxlan": {"vni_ranges": "1:200"},
    }
    devstack.phase("pre-install", **chosen)
    devstack.phase(
        "post-config",
        ENABLED_SERVICES="q-svc",
        NEUTRON_CONF=write_ini(site.folder / "neutron.conf", server),
        Q_SERVICE_PLUGIN_CLASSES="router",
        SFC_NFP_IN_SWITCH_KINDS=",".join(each for each in kinds.names() if each != "module"),
        **chosen,
    )
    for host, rundir in site.rundirs.items():
        agent: Sections = {
            "DEFAULT": {**shared, "host": host},
            "oslo_concurrency": {"lock_path": rundir / "locks"},
            "oslo_messaging_rabbit": _RECONNECT,
            "agent": {"tunnel_types": "vxlan", "root_helper": "env"},
            "ovs": {
                "datapath_type": "netdev",
                "ovsdb_connection": f"unix:{rundir}/db.sock",
                "vhostuser_socket_dir": rundir,
                "local_ip": tunnel_address(host),
            },
            "securitygroup": {"firewall_driver": "openvswitch"},
        }
        devstack.phase(
            "post-config",
            ENABLED_SERVICES="q-agt",
            Q_PLUGIN_CONF_FILE=write_ini(site.folder / f"{host}.conf", agent),
            SFC_NFP_OVS_RUNDIR=rundir,
            SFC_NFP_STATE_PATH=rundir / "state",
            **chosen,
        )


def tempest(site: Site) -> None:
    absent = ("nova", "glance", "cinder", "swift", "horizon")
    sections: Sections = {
        "DEFAULT": {"log_dir": site.folder, "log_file": "tempest.log"},
        "oslo_concurrency": {"lock_path": site.folder / "locks"},
        "auth": {
            "admin_username": ADMIN,
            "admin_password": site.password,
            "admin_project_name": ADMIN,
            "admin_domain_name": "Default",
            "create_isolated_networks": False,
        },
        "identity": {"uri_v3": AUTH_URL, "region": ""},
        "service_available": {"neutron": True, **dict.fromkeys(absent, False)},
    }
    write_ini(site.folder / "tempest.conf", sections)


def _database(site: Site, name: str) -> dict[str, object]:
    """MariaDB has no TCP port, and knows root by its socket."""
    return {"connection": f"mysql+pymysql://root@/{name}?unix_socket={site.folder}/mariadb.sock"}
