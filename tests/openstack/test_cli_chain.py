"""NAT, firewall and IDS, made and planned with the real `openstack` command."""

import json
import re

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

        def create(*lines, project=tenancy.project):
            """In one run of the command, which takes seconds to start."""
            script = "".join(f"sfc {noun} create -f json {rest}\n" for noun, rest in lines)
            answers = re.findall(r"(?ms)^\{.*?^\}", cloud.script(script, project))
            made = [{key.lower(): value for key, value in json.loads(a).items()} for a in answers]
            return [
                tenancy.adopt(f"sfc/{noun.replace(' ', '_')}s", each)
                for (noun, _), each in zip(lines, made, strict=True)
            ]

        groups = " ".join(f"--port-pair-group {each}" for each in FUNCTIONS)
        *_, nat, fw, _, _, chain, _ = create(
            *(("port pair", f"--ingress {n}-in --egress {n}-out {n}") for n in FUNCTIONS),
            *(("port pair group", f"--port-pair {n} {n}") for n in FUNCTIONS),
            (
                "flow classifier",
                "--logical-source-port client --logical-destination-port server "
                f"--source-ip-prefix {CLIENT}/32 --destination-ip-prefix {SERVER}/32 out",
            ),
            (
                "port chain",
                f"{groups} --flow-classifier out --chain-parameters symmetric=true edge",
            ),
            ("vnf profile", f"--port-pair-group ids --profile {tmp_path}/ids.yaml ids"),
        )
        vouched = "--port-pair-group {id} --profile {folder}/{name}.yaml --authoritative {name}"
        create(
            *(("vnf profile", vouched.format(folder=tmp_path, **each)) for each in (nat, fw)),
            project=cloud.admin,
        )
        tenancy.wait_for_plan(chain)
        shown = cloud.openstack(
            "sfc", "port", "chain", "plan", "show", "-f", "json", "edge", project=tenancy.project
        )
        classes = json.loads(shown)["plan"]["classes"]
        assert all(each["mirrored"] == ["ids"] for each in classes)
        offloaded = {name for each in classes for name in each["offloaded"]}
        assert offloaded >= ({"nat"} if hosts else {"nat", "fw"})
        assert_takes_the_chain(built)
        eventually(lambda: through_nat(built) == 0, "the switch to stand in for the NAT")
