"""The example chain on vhost-user ports, with DPDK's virtio-user driver as the guest."""

import os

from nfp_analyzer.plan import Move
from sfc_nfp import chainfile
from sfc_nfp.lab.verify.report import verify
from sfc_nfp.lab.vswitch import SwitchOptions


def test_the_plan_agrees_with_the_serial_chain(start_lab, examples):
    options = SwitchOptions(vhost_user=True, hugepages="SFC_NFP_HUGEPAGES" in os.environ)
    lab = start_lab(chainfile.load(examples / "edge/chain.yaml"), options)
    assert lab.switch.vsctl("get", "Interface", "ids-in", "type").strip() == "dpdkvhostuserclient"
    report = verify(lab)
    assert report.differences == 0
    assert report.serial.run.delivered > 1000
    assert all(report.moves[each] for each in (Move.OFFLOAD, Move.MIRROR))
