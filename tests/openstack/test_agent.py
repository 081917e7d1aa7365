"""Packets through port chains, on the real agents and switches."""

import socket
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from sfc_nfp.lab.openstack import edge as paper
from sfc_nfp.lab.openstack.cloud import eventually
from sfc_nfp.lab.openstack.edge import CLIENT, DENIED_PORT, OPEN_PORTS, SID, SIGNATURE, TRANSLATED
from sfc_nfp.switch.status import status

OPEN = OPEN_PORTS[0]
PATIENCE = 60


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("edge")


@pytest.fixture(scope="module")
def edge(tenancy, folder):
    """The server and the IDS are on another host than the rest."""
    hosts = {"server": "compute2", "ids": "compute2"}
    return paper.build(tenancy, paper.write_chain(folder), hosts)


@pytest.fixture(scope="module")
def groups(edge):
    return edge.groups()


@pytest.fixture
def made(cloud):
    """Deletes the resources that it is given, as the test ends."""
    with ExitStack() as stack:

        def keep(collection, resource):
            stack.callback(cloud.admin.neutron.delete, f"sfc/{collection}", resource["id"])
            return resource

        yield keep
    for host in cloud.hosts.values():
        eventually(
            lambda host=host: "nfp-" not in host.integration.vsctl("list-ports", "br-int"),
            "the links to go",
            PATIENCE,
        )
        assert status(host.switch) == []


def chain_of(edge, made, groups, **fields):
    classifier = made("flow_classifiers", edge.classifier(**fields))
    return made("port_chains", edge.chain(groups, classifier))


def add_profiles(cloud, made, groups, folder, *, authoritative=()):
    for group in groups:
        settings = yaml.safe_load((folder / f"{group['name']}.yaml").read_text())
        name, kind, rules = (settings.pop(key) for key in ("name", "kind", "rules"))
        profile = cloud.admin.neutron.create(
            "sfc/vnf_profiles",
            project_id=group["project_id"],
            port_pair_group_id=group["id"],
            kind=kind,
            authoritative=name in authoritative,
            settings={**settings, "rules": [rules]},
            files={rules: (folder / rules).read_text()},
        )
        made("vnf_profiles", profile)


def plan_of(edge, chain, state="ACTIVE", holds=lambda _: True):
    def found():
        plan = edge.tenancy.project.neutron.show("sfc/port_chain_plans", chain["id"])
        return plan if plan["state"] == state and holds(plan) else None

    return eventually(found, f"the plan to be {state}", PATIENCE)


def passes(edge, port=OPEN, payload=b"hello"):
    """The first packets may wait for ARP, also between the hosts."""
    return eventually(lambda: edge.seen_from(port, payload), "an echo", PATIENCE)


def counted(cloud):
    [chain] = status(cloud.hosts["compute1"].switch)
    return [each["packets"] for each in chain["functions"]]


@contextmanager
def listening(edge, port):
    with (
        edge.server.namespace.socket(kind=socket.SOCK_DGRAM) as far,
        edge.client.namespace.socket(kind=socket.SOCK_DGRAM) as near,
    ):
        far.bind((paper.SERVER, port))
        far.setblocking(False)
        yield near, far


def test_without_profiles_the_chain_is_serial_and_takes_only_its_classifier(edge, made, groups):
    assert passes(edge, DENIED_PORT) == CLIENT
    chain = chain_of(
        edge,
        made,
        groups,
        protocol="udp",
        destination_port_range_min=1,
        destination_port_range_max=OPEN,
    )
    plan_of(edge, chain)
    assert passes(edge) == TRANSLATED
    assert edge.seen_from(DENIED_PORT) is None
    assert passes(edge, OPEN + 1) == CLIENT


def test_with_profiles_packets_take_the_plan(cloud, edge, made, groups, folder):
    add_profiles(cloud, made, groups, folder, authoritative=("nat", "fw"))
    plan = plan_of(edge, chain_of(edge, made, groups))["plan"]
    assert plan["classes"][0]["mirrored"] == ["ids"]
    assert "nat" in plan["classes"][0]["offloaded"]
    assert passes(edge) == TRANSLATED
    before = counted(cloud)
    assert passes(edge, OPEN + 1, SIGNATURE) == TRANSLATED
    nat, _, ids = (
        {k: n - old[k] for k, n in new.items()}
        for old, new in zip(before, counted(cloud), strict=True)
    )
    assert (nat["visited"], ids["visited"]) == (0, 0)
    assert nat["offloaded"] >= 2 and ids["mirrored"] >= 2
    assert edge.seen_from(DENIED_PORT) is None
    engine = edge.appliances["ids"].instance.ids
    eventually(lambda: SID in [each.sid for each in engine.alerts()], "the alert", PATIENCE)
