"""The moves of docs/openstack.md: from the stock driver with a chain in place, and back."""

from sfc_nfp.lab.openstack import edge
from sfc_nfp.lab.openstack.cloud import eventually
from sfc_nfp.lab.openstack.edge import DENIED_PORT, OPEN_PORTS, TRANSLATED
from sfc_nfp.lab.openstack.site import NFP, STOCK
from sfc_nfp.lab.openstack.tenancy import Tenancy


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

        cloud.use_driver(NFP)
        tenancy.wait_for_plan(chain)
        assert_steered(built)

        cloud.use_driver(STOCK)
        assert_steered(built)
