"""The moves of docs/openstack.md: from the stock driver with a chain in place, and back."""

import re

import yaml

from sfc_nfp.lab.openstack import edge
from sfc_nfp.lab.openstack.cloud import eventually
from sfc_nfp.lab.openstack.devstack import CHECKOUT
from sfc_nfp.lab.openstack.edge import DENIED_PORT, OPEN_PORTS, TRANSLATED
from sfc_nfp.lab.openstack.site import NFP, STOCK
from sfc_nfp.lab.openstack.tenancy import Tenancy
from sfc_nfp.odl import link


def clean_up(cloud, step):
    """Run the page's first or second script on every compute host."""
    scripts = re.findall(r"```sh\n(.*?)```", (CHECKOUT / "docs/openstack.md").read_text(), re.S)
    for host in cloud.hosts:
        assert cloud.popen("sh", "-ec", scripts[step], host=host).wait() == 0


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

        switch = cloud.hosts["compute1"].switch
        link.connect(switch, "tcp:127.0.0.1:1")  # As `backend = odl` leaves it.
        cloud.use_driver(NFP)
        tenancy.wait_for_plan(chain)
        assert not switch.vsctl("get-controller", switch.bridge)
        clean_up(cloud, 0)
        assert "group:" not in cloud.hosts["compute1"].integration.ofctl("dump-flows", "table=0")
        assert_steered(built)

        cloud.use_driver(STOCK)
        clean_up(cloud, 1)
        assert "nfp" not in cloud.hosts["compute1"].switch.vsctl("--columns=name", "list", "Port")
        assert_steered(built)
