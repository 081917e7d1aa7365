"""The moves of docs/openstack.md: from the stock driver with a chain in place, and back."""

import re
import time

import yaml

from sfc_nfp.lab.openstack import edge
from sfc_nfp.lab.openstack.cloud import eventually
from sfc_nfp.lab.openstack.devstack import CHECKOUT
from sfc_nfp.lab.openstack.edge import DENIED_PORT, OPEN_PORTS, TRANSLATED
from sfc_nfp.lab.openstack.site import NFP, STOCK
from sfc_nfp.lab.openstack.stream import stream
from sfc_nfp.lab.openstack.tenancy import Tenancy


def documented_clean_up():
    text = (CHECKOUT / "docs/openstack.md").read_text()
    return re.search(r"```sh\n(.*?)```", text, re.DOTALL)[1]


def assert_steered(built):
    eventually(lambda: built.seen_from(OPEN_PORTS[0]) == TRANSLATED, "the NAT's address")
    assert built.seen_from(DENIED_PORT) is None


def test_a_stock_chain_moves_to_our_driver_and_back(cloud, tmp_path):
    with Tenancy(cloud) as tenancy:
        built = edge.build(tenancy, edge.write_chain(tmp_path))
        built.suit_stock_driver()
        cloud.use_driver(STOCK)
        groups = built.groups()
        chain = built.chain(groups, built.classifier())
        assert_steered(built)
        exported = cloud.openstack("sfc", "port", "chain", "export", chain["id"])
        assert [each["name"] for each in yaml.safe_load(exported)["functions"]] == list(
            built.appliances
        )

        with stream(built, (OPEN_PORTS[1], DENIED_PORT)) as traffic:
            cloud.use_driver(NFP)
            tenancy.wait_for_plan(chain)
            traffic.wait_steered(time.monotonic())
            sent = traffic.since(0)
        print("FORWARD", len(sent), sum(e.bypassed for e in sent), sum(e.lost for e in sent))
        assert_steered(built)

        cloud.use_driver(STOCK)
        for host in cloud.hosts:
            assert cloud.popen("sh", "-ec", documented_clean_up(), host=host).wait() == 0
            assert "nfp" not in cloud.hosts[host].switch.vsctl("show")
        assert_steered(built)
