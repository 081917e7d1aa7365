"""A change that the message bus and the servers fail in the middle of reaches the switch."""

from sfc_nfp.lab.openstack import edge
from sfc_nfp.lab.openstack.cloud import eventually
from sfc_nfp.lab.openstack.edge import DENIED_PORT, OPEN_PORTS, TRANSLATED
from sfc_nfp.lab.openstack.rest import CHAINS, PLANS


def test_a_change_that_no_agent_heard_of_converges(cloud, tenancy, tmp_path):
    built, api = edge.build(tenancy, edge.write_chain(tmp_path)), tenancy.project.neutron
    groups = built.groups()
    chain = built.chain([groups[0], groups[2]], built.classifier())
    tenancy.wait_for_plan(chain)
    eventually(lambda: built.seen_from(DENIED_PORT) == TRANSLATED, "the way with no firewall")

    log = cloud.site.folder / "neutron-api.log"
    try:
        cloud.stop("rabbitmq")
        eventually(lambda: b"trying to reconnect" in log.read_bytes(), "a heartbeat to fail", 120)
        api.update(CHAINS, chain["id"], port_pair_groups=[each["id"] for each in groups])
        assert api.show(PLANS, chain["id"])["state"] == "PENDING"
        cloud.stop("neutron-api", "neutron-rpc")
        assert built.seen_from(DENIED_PORT, wait=30) == TRANSLATED
    finally:
        cloud.start("rabbitmq", "neutron-api", "neutron-rpc")

    tenancy.wait_for_plan(chain)
    assert built.seen_from(OPEN_PORTS[0], wait=30) == TRANSLATED
    assert built.seen_from(DENIED_PORT) is None
