"""`sfc-nfp lab openstack`: it keeps to itself, and `down` leaves nothing."""

import json
import socket
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from sfc_nfp.lab.namespace import LabError
from sfc_nfp.lab.openstack import devstack
from sfc_nfp.lab.openstack.cloud import control_of, eventually


def lab(action, name, *arguments):
    command = [sys.executable, "-m", "sfc_nfp", "lab", "openstack", action, f"--name={name}"]
    return subprocess.run(
        [*command, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )


def processes_naming(paths):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            said = (entry / "cmdline").read_bytes() + (entry / "environ").read_bytes()
            if any(bytes(path) in said for path in paths):
                found.append((entry / "comm").read_text().strip())
    return found


def test_the_devstack_plugin_refuses_ovn():
    with pytest.raises(LabError, match="needs ML2/OVS"):
        devstack.phase("pre-install", Q_AGENT="ovn")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("up",), "up already"),
        (("restart", "nova"), "no service 'nova'"),
        (("run", "--name=../x", "true"), "not a lab's name"),
        (("down", "--name=never-started"), "no such OpenStack lab"),
    ],
)
def test_bad_input_gets_one_line(cloud, lab_name, arguments, said):
    cloud.check()  # Were it down, `up` would start a stack that nothing ends.
    done = lab(arguments[0], lab_name, *arguments[1:])
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert said in done.stderr


def test_it_has_no_way_out_and_only_root_has_a_way_in(cloud, lab_name):
    routes = json.loads(lab("run", lab_name, "--", "ip", "-json", "route").stdout)
    assert [each["dst"] for each in routes] == ["100.126.0.0/24"]
    assert not {"management", "underlay", *cloud.hosts} & {
        name for _, name in socket.if_nameindex()
    }
    for path in (control_of(lab_name), cloud.site.folder):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077


def test_down_leaves_nothing(cloud, lab_name):
    folders = [cloud.site.folder, *cloud.site.rundirs.values()]
    assert {"mariadbd", "beam.smp", "ovs-vswitchd"} <= set(processes_naming(folders))
    assert lab("down", lab_name).returncode == 0
    assert not [each for each in (*folders, control_of(lab_name)) if each.exists()]
    eventually(lambda: not processes_naming(folders), "its processes to end")
