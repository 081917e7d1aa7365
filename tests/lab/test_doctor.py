"""`doctor` finds what is wrong with a real switch, and its fixes work as printed."""

import json
import shlex

import pytest

from sfc_nfp.cli.main import main

CHAIN = """\
name: edge
ports: {ingress: a, egress: b}
functions:
  - {name: fw, ports: {ingress: c, egress: d}}
"""


@pytest.fixture
def doctor(capsys):
    def run(*words):
        capsys.readouterr()
        code = main(["doctor", *map(str, words), "--format", "json"])
        checks = {each["name"]: each for each in json.loads(capsys.readouterr().out)["checks"]}
        failed = {name for name, each in checks.items() if each["level"] == "failed"}
        assert code == bool(failed)
        return checks, failed

    return run


def test_it_leads_from_a_bare_switch_to_a_running_chain(bare_switch, doctor, monkeypatch, tmp_path):
    switch, chain = bare_switch.switch, tmp_path / "chain.yaml"
    chain.write_text(CHAIN)

    def mend(name, *words):
        checks, failed = doctor(*words)
        assert failed == {name}
        switch.vsctl(*shlex.split(checks[name]["fix"].partition("ovs-vsctl")[2]))

    monkeypatch.setenv("OVS_RUNDIR", str(tmp_path))
    assert doctor()[1] == {"switch"}
    # Too deep for a socket's address.
    (deep := tmp_path / ("deep" * 30)).symlink_to(switch.rundir)
    monkeypatch.setenv("OVS_RUNDIR", str(deep))
    checks, failed = doctor()
    assert not failed
    assert [checks[each]["level"] for each in ("plug-in", "polling")] == ["ok", "warning"]
    switch.vsctl(*shlex.split(checks["polling"]["fix"])[1:])
    assert "polling" not in doctor()[0]
    switch.vsctl("set", "Open_vSwitch", ".", 'other_config:pmd-sleep-max="0,1:300"')
    assert ("polling" in doctor()[0]) == (switch.release() >= (3, 2))
    switch.vsctl("set", "Open_vSwitch", ".", "other_config:pmd-maxsleep=500")
    switch.vsctl("remove", "Open_vSwitch", ".", "other_config", "pmd-sleep-max")

    mend("bridge", "--bridge", "br-new")
    checks, failed = doctor("--bridge", "br-new")
    assert not failed
    assert checks["plug-in"]["level"] == "warning"
    switch.vsctl("set", "Open_vSwitch", ".", "other_config:vlan-limit=2")
    mend("bridge")
    switch.vsctl("set", "Bridge", switch.bridge, "protocols=OpenFlow13")
    assert "`protocols`" in doctor()[0]["OpenFlow"]["found"]
    mend("OpenFlow")
    switch.vsctl("add-port", switch.bridge, "no-such-device")
    mend("port no-such-device")
    switch.ofctl("add-flow", "actions=drop")
    assert doctor()[1] == {"flows"}
    switch.ofctl("del-flows")

    checks, failed = doctor(chain)
    assert failed == {"chain files"}
    assert "chain.yaml:2" in checks["chain files"]["found"]
    for port in "abcd":
        switch.vsctl(
            "add-port", switch.bridge, port, "--", "set", "Interface", port, "type=internal"
        )
    assert not doctor(chain)[1]
    assert switch.total("flow") == 0
    assert main(["apply", str(chain)]) == 0
    checks, failed = doctor()
    assert not failed
    assert checks["supervisor"]["level"] == "warning"
    switch.ofctl("del-flows")
    assert doctor()[1] == {"edge"}

    gone = f'other_config:dpdk-extra="-d {tmp_path}/libsfc_nfp.so"'
    switch.vsctl("set", "Open_vSwitch", ".", gone)
    bare_switch.daemon.stop()
    assert doctor()[1] == {"switch", "library"}


def test_it_checks_the_lab(doctor, monkeypatch):
    assert not doctor("--lab")[1]
    monkeypatch.setattr("sfc_nfp.lab.vswitch.DPDK_FOLDER", "/nowhere")
    checks, failed = doctor("--lab")
    assert failed == {"ovs-vswitchd-dpdk"}
    assert "openvswitch-switch-dpdk" in checks["ovs-vswitchd-dpdk"]["found"]
