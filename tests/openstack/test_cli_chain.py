"""NAT, firewall and IDS, made and planned with the real `openstack` command."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from sfc_nfp.lab.openstack import edge
from sfc_nfp.lab.openstack.cloud import eventually
from sfc_nfp.lab.openstack.edge import CLIENT, DENIED_PORT, OPEN_PORTS, SERVER, TRANSLATED
from sfc_nfp.lab.openstack.tenancy import Tenancy

FUNCTIONS = ("nat", "fw", "ids")
PLACES = {"one host": {}, "two hosts": {"ids": "compute2", "server": "compute2"}}


def through_nat(built):
    """How many packets the NAT itself forwards while one datagram is echoed."""

    def count():
        nat = built.appliances["nat"].instance.namespace
        names, values = map(str.split, nat.run("grep", "^Ip:", "/proc/net/snmp").splitlines())
        return int(values[names.index("ForwDatagrams")])

    before = count()
    assert built.seen_from(OPEN_PORTS[0], wait=30) == TRANSLATED
    return count() - before


def assert_takes_the_chain(built):
    eventually(lambda: built.seen_from(OPEN_PORTS[0]) == TRANSLATED, "the NAT's address")
    assert built.seen_from(DENIED_PORT) is None
    built.ids.clear_alerts()
    assert built.seen_from(OPEN_PORTS[0], edge.SIGNATURE, wait=30) == TRANSLATED
    alert = eventually(built.ids.alerts, "the IDS's alert")[0]
    assert (alert.sid, alert.source) == (edge.SID, TRANSLATED)


@pytest.mark.parametrize("hosts", PLACES.values(), ids=PLACES)
def test_traffic_takes_the_plan(cloud, tmp_path, hosts):
    with Tenancy(cloud) as tenancy:
        built = edge.build(tenancy, edge.write_chain(tmp_path), hosts)
        eventually(lambda: built.seen_from(DENIED_PORT) == CLIENT, "the way with no chain")

        def openstack(*lines, project=tenancy.project):
            with ThreadPoolExecutor(2) as pool:
                return list(
                    pool.map(
                        lambda line: cloud.openstack(*shlex.split(line), project=project), lines
                    )
                )

        def create(collection, *lines, **options):
            command = "sfc " + collection.replace("_", " ").removesuffix("s")
            answers = openstack(*(f"{command} create -f json {each}" for each in lines), **options)
            made = [{key.lower(): value for key, value in json.loads(a).items()} for a in answers]
            return [tenancy.adopt(f"sfc/{collection}", each) for each in made]

        create("port_pairs", *(f"--ingress {n}-in --egress {n}-out {n}" for n in FUNCTIONS))
        nat, fw, _ = create("port_pair_groups", *(f"--port-pair {n} {n}" for n in FUNCTIONS))
        create(
            "flow_classifiers",
            "--logical-source-port client --logical-destination-port server "
            f"--source-ip-prefix {CLIENT}/32 --destination-ip-prefix {SERVER}/32 out",
        )
        groups = " ".join(f"--port-pair-group {each}" for each in FUNCTIONS)
        [chain] = create(
            "port_chains", f"{groups} --flow-classifier out --chain-parameters symmetric=true edge"
        )
        create("vnf_profiles", f"--port-pair-group ids --profile {tmp_path}/ids.yaml ids")
        create(
            "vnf_profiles",
            *(
                f"--port-pair-group {each['id']} --profile {tmp_path}/{each['name']}.yaml "
                f"--authoritative {each['name']}"
                for each in (nat, fw)
            ),
            project=cloud.admin,
        )
        tenancy.wait_for_plan(chain)
        [shown] = openstack("sfc port chain plan show -f json edge")
        classes = json.loads(shown)["plan"]["classes"]
        assert all(each["mirrored"] == ["ids"] for each in classes)
        offloaded = {name for each in classes for name in each["offloaded"]}
        assert offloaded >= ({"nat"} if hosts else {"nat", "fw"})
        assert_takes_the_chain(built)
        eventually(lambda: through_nat(built) == 0, "the switch to stand in for the NAT")
