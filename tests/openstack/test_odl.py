"""`backend = odl`: from the `openstack` command through Neutron and Karaf to packets."""

import json
from contextlib import contextmanager

import pytest

from sfc_nfp.lab.namespace import LabError
from sfc_nfp.lab.openstack import edge
from sfc_nfp.lab.openstack.cloud import eventually
from sfc_nfp.lab.openstack.edge import CLIENT, DENIED_PORT, OPEN_PORTS, TRANSLATED
from sfc_nfp.lab.openstack.rest import CHAINS, PLANS, Refused
from sfc_nfp.lab.openstack.site import ODL
from sfc_nfp.neutron.server.catalogue import chain_name
from sfc_nfp.switch import bridge


@pytest.fixture(scope="module")
def built(cloud, tenancy, tmp_path_factory):
    if cloud.driver != ODL:
        cloud.use_driver(ODL)
    chain = edge.write_chain(tmp_path_factory.mktemp("edge"))
    return edge.build(tenancy, chain, {"server": list(cloud.hosts)[-1]})


@pytest.fixture(scope="module")
def groups(built):
    made = built.groups()
    built.add_profiles(made)
    return made


@pytest.fixture(scope="module")
def chain(cloud, tenancy, built, groups):
    said = cloud.openstack(
        *("sfc", "port", "chain", "create", "-f", "json", "--chain-parameters", "symmetric=true"),
        *(word for each in groups for word in ("--port-pair-group", each["name"])),
        *("--flow-classifier", built.classifier()["id"], "edge"),
        project=tenancy.project,
    )
    return tenancy.adopt(CHAINS, {"id": json.loads(said)["ID"]})


@contextmanager
def outage(cloud):
    """Of RESTCONF, in the lab's controller."""
    rule = "type filter hook input priority 0; tcp dport 8181 reject with tcp reset;"
    cloud.controller.run("nft", "-f", "-", stdin=f"table ip outage {{ chain in {{ {rule} }}; }}")
    try:
        yield
    finally:
        cloud.controller.run("nft", "delete", "table", "ip", "outage")


def test_a_chain_goes_through_opendaylight_to_the_switch(cloud, tenancy, built, chain):
    plan = tenancy.wait_for_plan(chain)
    status = cloud.odl("status", chain_name(chain["id"]))
    assert (status["state"], status["revision"]) == ("ACTIVE", plan["revision"])
    eventually(lambda: built.seen_from(OPEN_PORTS[0]) == TRANSLATED, "the NAT's address")
    assert built.seen_from(DENIED_PORT) is None
    assert built.seen_from(OPEN_PORTS[0], edge.SIGNATURE, wait=30) == TRANSLATED
    assert eventually(built.ids.alerts, "the IDS's alert")[0].sid == edge.SID

    def offloaded():
        counters = tenancy.project.neutron.show(PLANS, chain["id"])["counters"]
        return counters and counters["functions"]["nat"].get("offloaded")

    eventually(offloaded, "the switch to count what it has translated")
    with pytest.raises(Refused, match="create the chain again"):
        tenancy.project.neutron.update(PLANS, chain["id"], move_nat=True)


def test_the_last_change_of_an_outage_arrives_and_no_earlier_one_can(
    cloud, tenancy, built, groups, chain
):
    api, name = tenancy.project.neutron, chain_name(chain["id"])
    nat, fw, ids = (each["id"] for each in groups)
    tenancy.wait_for_plan(chain)
    first = cloud.odl("chains")[name]

    def waits():
        plan = api.show(PLANS, chain["id"])
        return plan["state"] == "PENDING" and "OpenDaylight cannot be reached" in plan["reason"]

    with outage(cloud):
        for order in ([nat, fw], [nat, ids]):
            api.update(CHAINS, chain["id"], port_pair_groups=order)
            eventually(waits, "the plan to tell of the outage")
        cloud.stop("neutron-rpc")
        assert built.seen_from(OPEN_PORTS[0], wait=30) == TRANSLATED
        assert built.seen_from(DENIED_PORT) is None
    cloud.start("neutron-rpc")
    plan = tenancy.wait_for_plan(chain)
    eventually(lambda: built.seen_from(DENIED_PORT) == TRANSLATED, "the way with no firewall")
    with pytest.raises(LabError, match="sequence"):
        cloud.odl("put", first)
    assert cloud.odl("status", name)["revision"] == plan["revision"]


def test_a_chain_that_opendaylight_loses_comes_back(cloud, tenancy, chain):
    name, revision = chain_name(chain["id"]), tenancy.wait_for_plan(chain)["revision"]
    assert cloud.odl("delete", name)
    eventually(lambda: name in cloud.odl("chains"), "Neutron to write it again")
    status = cloud.odl("settled", name, 120)
    assert (status["state"], status["revision"]) == ("ACTIVE", revision)


def test_a_chain_deleted_in_an_outage_leaves_nothing(cloud, tenancy, built, chain):
    host = built.client.host
    with outage(cloud):
        tenancy.project.neutron.delete(CHAINS, chain["id"])
        eventually(lambda: built.seen_from(DENIED_PORT) == CLIENT, "the way with no chain")
        assert chain_name(chain["id"]) in bridge.read(host.switch).records
    eventually(lambda: not cloud.odl("statuses"), "OpenDaylight to forget it")
    assert not bridge.read(host.switch).records
    eventually(lambda: chain["id"][:8] not in host.switch.vsctl("show"), "its links to go")
