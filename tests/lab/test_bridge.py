"""A crowded bridge's ports, read one by one, against the same read all at once."""

import pytest

from sfc_nfp.lab.vswitch import SwitchOptions, vswitch
from sfc_nfp.switch import bridge
from sfc_nfp.switch.client import Switch

NAMES = ["plain", "jumbo", "left", "bond", "broken", "elsewhere", "missing"]


@pytest.fixture(scope="module")
def switch():
    with vswitch(SwitchOptions(plugin=False)) as running:
        internal = ("plain", "jumbo", "left", "right", "elsewhere")
        command = (
            "add-port br-nfp plain -- add-port br-nfp jumbo -- add-bond br-nfp bond left right"
            " -- add-br other -- set Bridge other datapath_type=netdev -- add-port other elsewhere"
            " -- add-port br-nfp broken -- set Interface jumbo mtu_request=2000"
            + "".join(f" -- set Interface {name} type=internal" for name in internal)
        )
        running.switch.vsctl(*command.split())
        yield running.switch


def test_ports_are_looked_up_without_reading_them_all(switch, monkeypatch):
    whole = bridge.read(switch).ports
    assert [name for name in NAMES if name in whole] == ["plain", "jumbo", "left"]
    asked, transact = [], Switch.transact
    monkeypatch.setattr(bridge, "_MANY_CHAINS", -1)
    monkeypatch.setattr(Switch, "transact", lambda s, *ops: asked.extend(ops) or transact(s, *ops))
    ports = bridge.read(switch, lazily=True).ports
    assert [ports.get(name) for name in NAMES] == [whole.get(name) for name in NAMES]
    assert ports.keys() >= {"plain", "right"}
    assert not ports.keys() >= {"plain", "elsewhere"}
    assert all(each["where"] for each in asked if each["table"] in ("Port", "Interface"))
    assert dict(ports) == whole
